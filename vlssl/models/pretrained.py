"""Loading from transformers: quiet, without remote code, and never with weights left at random."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from vlssl.runtime.errors import SettingError, download_failed


@contextmanager
def hushed() -> Iterator[None]:
    """Hide the report on unused weights, which is long whenever one tower of two is loaded."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def fetch(loader: Any, name: str, setting: str, **options: Any) -> Any:
    """`loader.from_pretrained(name)`, with one short message if that fails."""
    try:
        with hushed():
            return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the Hub client, its HTTP library and each loader raise their own kinds
        raise download_failed(f"the model {name!r}", error, setting) from error


def fetch_network(loader: Any, name: str, setting: str, **options: Any) -> Any:
    """A network in float32 and evaluation mode, on PyTorch's own kernels.

    By default, transformers would download compiled kernels from the Hub at `.train()` on a GPU.
    """
    options |= {"dtype": torch.float32, "use_kernels": False, "output_loading_info": True}
    net, report = fetch(loader, name, setting, **options)
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise SettingError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}. Download or copy it again.", setting
        )
    return net.eval()
