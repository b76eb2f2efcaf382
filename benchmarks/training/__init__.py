"""The speed of the trainer."""
