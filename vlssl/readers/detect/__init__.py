"""Stage 1: look at a source, and say in a `Layout` what it is. `dispatch.py` makes the choice."""
