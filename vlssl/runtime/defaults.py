"""Defaults that the command line and Python share. Nothing heavy is imported, so `--help` stays quick."""

from pathlib import Path

DEVICE = "auto"
SEED = 0
MAX_MEGABYTES, MAX_MEGAPIXELS, MAX_WAITING = 100, 70, 64  # the limits of `vlssl serve`
STUDIES = Path("runs/studies")
PROBE_ENCODERS = ("google/siglip2-base-patch16-224", "facebook/dinov2-small")
PROBE_PROMPT = "this is a photo of {}"
PROBE_DETAILS = f"details:{PROBE_ENCODERS[1]}"  # joins them where the images look alike
