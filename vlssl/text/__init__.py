"""The text bank: one frozen embedding for each class.

bank.py        The texts of each class, their pooling and centring, and the file of a saved bank.
models.py      Embedding texts with any text model.
vectors.py     Reading a user's own vectors.
geometry.py    The cosines between classes, and how far two sets of them agree.
review.py      A bank with its nearest names, and its comparison with the images.
describing.py  Writing descriptions with an instruction-tuned model.
"""
