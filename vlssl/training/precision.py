"""The precision that suits a device."""

import torch

from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_precision(setting: str, device: torch.device) -> str:
    """For "auto": the launcher's choice, else bfloat16 where the hardware has it. Emulated, it is slower."""
    if setting == "fp64" and device.type == "mps":
        raise VlsslError("Apple's MPS has no float64. Set train.precision=fp32, or train.device=cpu.")
    if setting != "auto":
        return setting
    launched = processes.launched_precision()
    if launched in ("no", *_AUTOCAST):
        return "fp32" if launched == "no" else str(launched)
    if launched:
        warn(f"vlssl cannot train in {launched}, so it chooses a precision. See train.precision.")
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast_type(precision: str) -> torch.dtype | None:
    return _AUTOCAST.get(precision)
