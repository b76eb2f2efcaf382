"""Heat maps: where in an image the evidence for a class lies.

`attribution` finds the evidence in an encoder's views, `frame` puts it back on the image, and `drawing`
colours it. `heat_map` joins the three.
"""
