"""The name under which `commands/fit/tune.py` imports from `build`."""

from vlssl.training.build import build_encoder

__all__ = ["build_encoder"]
