"""`vlssl suggest`: which images to label next, and the forms in which to label them."""
