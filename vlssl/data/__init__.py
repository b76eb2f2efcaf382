"""Images, labels and class names, from whatever the user has."""
