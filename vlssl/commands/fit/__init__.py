"""`vlssl fit`: from the user's images to a folder with a model, its worth and a label for every image."""
