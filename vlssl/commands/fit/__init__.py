"""`vlssl fit`: from the user's images to a folder with a model, its accuracy and a label for every image."""
