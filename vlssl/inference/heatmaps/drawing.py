"""A heat map as a picture. Brightness rises with the evidence, so it needs no colour vision."""

import numpy as np
from PIL import Image

# The colours of no, half and full heat. The pages' legends repeat them.
COLOURS = np.array([(235, 115, 20), (255, 170, 30), (255, 245, 120)], np.float32)
MAX_OPACITY = 0.8  # of full heat, so that the image still shows through
# The image is drawn in this range of greys, so that nothing in it, such as glare, is as bright as heat.
DARKEST, BRIGHTEST = 10, 115
STRIPES = 40  # across the longer side, where the model saw nothing
STRIPE_COLOUR = (70, 130, 220)
STRIPE_SHARE = 0.3  # of the striped area


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """The image in dim grey, lit by `heat` (height, width) from 0 to 1, and striped where that is NaN."""
    grey = DARKEST + np.asarray(image.convert("L"), np.float32) * ((BRIGHTEST - DARKEST) / 255)
    level = np.nan_to_num(heat)
    stops = np.linspace(0, 1, len(COLOURS))
    colour = np.stack([np.interp(level, stops, channel) for channel in COLOURS.T], 2)
    opacity = MAX_OPACITY * level[..., None]
    pixels = (1 - opacity) * grey[..., None] + opacity * colour

    rows, columns = np.nonzero(np.isnan(heat))
    is_stripe = (rows + columns) * (STRIPES / max(image.size)) % 1 < STRIPE_SHARE
    pixels[rows[is_stripe], columns[is_stripe]] = STRIPE_COLOUR
    return Image.fromarray(pixels.round().astype(np.uint8))
