"""The training loss. `loss.py` writes it as a sum, and `terms/` holds the terms."""
