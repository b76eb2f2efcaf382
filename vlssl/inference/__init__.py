"""A saved model: the `Classifier`, its folder and card, and the table of its predictions."""
