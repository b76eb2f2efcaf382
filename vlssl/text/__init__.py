"""The text bank: one frozen embedding for each class."""
