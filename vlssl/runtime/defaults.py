"""Defaults that the command line and Python share. Nothing heavy is imported, so `--help` stays quick."""

import re
from pathlib import Path

DEVICE = "auto"
SEED = 0
STUDIES = Path("runs/studies")  # where `vlssl study` writes
REPORT_HEATMAPS = 48  # the most that a report draws

# The limits of `vlssl serve`.
MAX_MEGABYTES = 100  # of one request
MAX_MEGAPIXELS = 70  # of one image
MAX_WAITING = 64  # requests at once

# The probe that `vlssl fit` makes.
PROBE_ENCODERS = ("google/siglip2-base-patch16-224", "facebook/dinov2-small")
PROBE_PROMPT = "this is a photo of {}"
PROBE_DETAILS = f"details:{PROBE_ENCODERS[1]}"  # the encoder that is added if the images look alike
PATCHES_ENCODER = PROBE_ENCODERS[1]  # whose patches are then tried too, as `patches:RESOLUTION:NAME`
PATCHES_PREFIX = re.compile(r"^patches:\d+:")
PATCH_RESOLUTION = 280  # the patch model sees as many pixels as a square of this side holds
LARGE_FRAME_RESOLUTION = 420  # in place of that, for frames of at least twice this size
FAST_LARGE_FRAME_RESOLUTION = 350  # for those under --fast, so that embedding takes at most twice as long
SMALL_FRAME_RESOLUTION = 168  # for frames of well under this size
MIN_PATCH_RESOLUTION, MAX_PATCH_RESOLUTION = 56, 1120
