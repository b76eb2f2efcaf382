"""The speed of `vlssl serve` and of the labelling page, and the page's screenshot."""
