"""The probe's maths. Everything here takes arrays, and knows nothing of images, files or encoders.

Start at `single_label.solve` or `multi_label.solve_multi_label`. These arguments recur:

    features    For each encoder, the raw features (images, width).
    text        For each encoder, its embeddings (classes, width) of the class names, or None.
    layout      For each encoder, the kind and the width of each block of its features' columns.
    labels      (images,): a class, `UNLABELLED`, or `NO_CLASS` for an example of "none of these".
"""
