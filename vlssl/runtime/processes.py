"""The choice of a device, and the collective operations of a distributed run.

A run is distributed if `accelerate launch` or `torchrun` started several processes. With one process, each
collective operation returns its input.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from threadpoolctl import threadpool_limits
from torch import Tensor

from vlssl.runtime.console import warn_once
from vlssl.runtime.cores import cores
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.importing import finish_importing_torch

T = TypeVar("T")


def _launcher() -> tuple[str, dict[str, str]]:
    """The command and environment of the `accelerate launch` that started this process, if one did.

    The launcher passes on its defaults as if the user had chosen them, so only these tell what was chosen.
    """
    with suppress(psutil.Error):
        if "ACCELERATE_MIXED_PRECISION" in os.environ:
            parent = psutil.Process(os.getppid())
            command = " ".join(parent.cmdline())
            if "accelerate" in command:
                return command, parent.environ()
    return "", {}


def share_cores(among: int) -> None:
    """Limit a worker process to its share of the cores, as one of `among` that vlssl has started.

    It sets the variable that a launcher would, so that the worker's loader processes inherit the limit.
    """
    os.environ["LOCAL_WORLD_SIZE"] = str(among)
    torch.set_num_threads(cores())


def _launcher_chose_one_thread() -> bool:
    """`accelerate launch` sets OMP_NUM_THREADS to 1 unless it is told otherwise, even for one process."""
    command, environment = _launcher()
    user_chose = "threads" in command or "OMP_NUM_THREADS" in environment
    return bool(command) and not user_chose and os.environ.get("OMP_NUM_THREADS") == "1"


def launched_precision() -> str | None:
    """The mixed precision that the user gave to `accelerate launch`, or None if they gave none."""
    precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if precision == "no":  # which is also the launcher's default
        command, _ = _launcher()
        if not re.search(r"--mixed[-_]precision[= ]no", command):
            return None
    return precision


def _refuse_sharding() -> None:
    for name in ("FSDP", "DeepSpeed", "Megatron_LM"):
        if os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true":
            raise VlsslError(
                f"vlssl keeps a whole model on each GPU, and cannot run under {name}. Use --multi_gpu. "
                "To save memory, set train.accumulate, train.gradient_checkpointing or encoder.tune=lora."
            )


def _limit_threads() -> None:
    """PyTorch and BLAS count the machine's cores, of which a job or a container may be granted few."""
    user_chose = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
    if not user_chose and torch.get_num_threads() > cores():
        threadpool_limits(cores())
        torch.set_num_threads(cores())


def _why_unusable(device: torch.device) -> str | None:
    """Why PyTorch cannot compute on a device that it lists, such as a card too old for its build."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot compute on {device} ({cause})."
    return None


def _usable_device(device: torch.device, *, required: bool) -> torch.device:
    """Return `device` if it can compute. If not, refuse a `required` one, and use the CPU for any other."""
    fault = _why_unusable(device)
    if not fault:
        return device
    cure = "Check that the GPU is free, and that this build of PyTorch supports it (see pytorch.org)"
    if required:
        raise VlsslError(f"{fault} {cure}, or use the device cpu.")
    warn_once(f"{fault} The CPU is used instead. {cure}.")
    return torch.device("cpu")


def _requested_device(name: str, accelerator: torch.device | None) -> torch.device | None:
    """The device that the user named, which must exist, or None for `auto`."""
    if name == "auto":
        return None
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise VlsslError(f"There is no device {name!r}. Use auto, cpu, cuda, cuda:1 or mps.") from error
    if device.type == "cpu":
        return device
    is_present = accelerator is not None and device.type == accelerator.type
    if not is_present or (device.index or 0) >= torch.accelerator.device_count():
        raise VlsslError(f"This machine has no device {name!r}. Use auto or cpu.")
    return device


def start(device: str = DEVICE) -> torch.device:
    """Set up this process's threads, join the distributed run if there is one, and return its device.

    Args:
        device: `auto`, which takes a GPU if one works, or a name such as `cpu`, `cuda:1` or `mps`.
    """
    _refuse_sharding()
    _limit_threads()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    requested = _requested_device(device, accelerator)
    if device == "cpu" or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        accelerator = None

    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if accelerator or is_launched:  # whose libraries may import any part of torch
        finish_importing_torch()
    if is_launched:
        from accelerate import PartialState

        state = PartialState(cpu=accelerator is None)  # which joins the process group
        return torch.device("cpu") if accelerator is None else _usable_device(state.device, required=True)

    if _launcher_chose_one_thread():
        torch.set_num_threads(cores())
    chosen = requested or accelerator or torch.device("cpu")
    if chosen.type == "cuda" and chosen.index is not None:
        torch.cuda.set_device(chosen)  # a training step seeds the generator of the current device
    return _usable_device(chosen, required=requested is not None)


def count() -> int:
    """The number of processes, or world size."""
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def is_main() -> bool:
    """Whether this is the process that writes files and prints."""
    return rank() == 0


def wait() -> None:
    """Wait until every process has got here."""
    if count() > 1:
        dist.barrier()


def local_range(items: int) -> range:
    """This process's part of `range(items)`. The parts do not overlap, and differ in length by at most 1."""
    return range(items * rank() // count(), items * (rank() + 1) // count())


def local_rows(rows: Tensor) -> Tensor:
    """This process's rows of a tensor of shape (global batch, ...)."""
    part = local_range(len(rows))
    return rows[part.start : part.stop]


def collect(value: T) -> list[T]:
    """Every process's `value`, in order of rank."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def on_main(work: Callable[..., object], *arguments: Any) -> None:
    """Call `work` on the main process while the others wait. A `VlsslError` from it is raised on all."""
    refusal = None
    try:
        if is_main():
            work(*arguments)
    except VlsslError as error:
        refusal = error
    message = collect(None if refusal is None else str(refusal))[0]
    if message:
        raise refusal or VlsslError(message)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows, memory_format=torch.contiguous_format) for _ in range(count())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return local_rows(gradient) * count()


def gather(rows: Tensor) -> Tensor:
    """Concatenate every process's (local batch, ...) into (global batch, ...). The local sizes must be equal.

    Every process goes on to compute the same global loss. Its gradient reaches a process's own rows only,
    multiplied by the number of processes, so that DDP's mean over them is exactly the gradient of one
    process with the whole batch. The backward pass exchanges nothing.
    """
    return rows if count() == 1 else _Gather.apply(rows)


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        return local_rows(rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return gather(gradient) / count()


def scatter(rows: Tensor) -> Tensor:
    """The inverse of `gather`. Like `local_rows`, but every process gets the gradient of all the rows."""
    return rows if count() == 1 else _Scatter.apply(rows)
