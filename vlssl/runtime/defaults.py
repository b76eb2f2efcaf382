"""Defaults that the command line and Python share. Nothing heavy is imported, so `--help` stays quick."""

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
