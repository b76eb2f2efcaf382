"""The probe: a head on frozen encoders, learnt from a few labels, the class names and unlabelled images.

`pipeline` leads from data to a head, and is what commands call. `solvers` holds the maths, on arrays alone.
"""
