"""Image encoders, text banks and the classifier that is saved."""
