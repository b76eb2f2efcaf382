"""Installs USB's package, semilearn, and adapts it to run beside vlssl."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch

PACKAGES = ["semilearn==0.3.2", "ruamel.yaml", "progress"]
UNUSED_IMPORTS = ("aim", "wandb", "torchaudio", "skimage", "skimage.filters", "skimage.util")


def is_installed(folder: Path) -> bool:
    return (folder / "semilearn").is_dir()


def install(folder: Path) -> None:
    """Into a folder of its own, without its dependencies, so that it uses this environment's PyTorch."""
    if not is_installed(folder):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
        subprocess.run([*pip, "--target", str(folder), *PACKAGES], check=True)


def make_importable(folder: Path) -> None:
    """Let this process import semilearn. It patches libraries for good, so use a process of its own."""
    sys.path.append(str(folder))
    sys.modules.update({name: MagicMock(__spec__=MagicMock()) for name in UNUSED_IMPORTS})


def ignore_cuda_calls() -> None:
    """USB's loop calls CUDA whatever the machine. This lets it run on a CPU."""
    event = SimpleNamespace(record=lambda: None, elapsed_time=lambda _: 0.0)
    patch.object(torch.Tensor, "cuda", lambda self, *_, **__: self).start()
    patch.object(torch.nn.Module, "cuda", lambda self, *_, **__: self).start()
    patch.object(torch.cuda, "synchronize", lambda: None).start()
    patch.object(torch.cuda, "Event", lambda **_: event).start()


def train_with_callbacks(
    algorithm: Any, before_step: Callable[[], None], after_step: Callable[[], None] = lambda: None
) -> None:
    """Run one of semilearn's algorithms, with a call around each of its steps."""
    from semilearn.core.hooks import Hook

    class Callbacks(Hook):
        def before_train_step(self, algorithm: Any) -> None:
            before_step()

        def after_train_step(self, algorithm: Any) -> None:
            after_step()

    algorithm.register_hook(Callbacks(), None, "LOWEST")
    algorithm.train()
