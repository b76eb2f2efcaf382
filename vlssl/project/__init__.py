"""A fit's folder as a project: its source, its options, and every label and class added since."""
