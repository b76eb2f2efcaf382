"""Imports what tests' processes need. forks.py forks from it, and CI runs it to compile each module once."""

import gc
from importlib import import_module

from transformers import AutoImageProcessor, AutoTokenizer, CLIPModel, SiglipModel, ViTModel  # noqa: F401

for name in ("timm", "torch._dynamo", "torch.distributed.run", "scipy.optimize", "tiny"):
    import_module(name)
for name in (
    "cli",
    "training.run",
    "commands.fit.command",
    "reports.page",
    "reports.history",
):
    import_module(f"vlssl.{name}")
gc.freeze()  # or each child would search, and so copy, all of that
