"""The processes of a launch, and what they exchange. With one process, each exchange is the identity."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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

T = TypeVar("T")
_ALONE = threading.Event()  # for the whole process, since worker threads ask for their share too


def _launcher() -> tuple[str, dict[str, str]]:
    """The command and environment of the `accelerate launch` that started this process, if one did.

    It hands its defaults on as if they were choices, so only these tell what the user asked for.
    """
    with suppress(psutil.Error):
        if "ACCELERATE_MIXED_PRECISION" in os.environ:
            parent = psutil.Process(os.getppid())
            if "accelerate" in (command := " ".join(parent.cmdline())):
                return command, parent.environ()
    return "", {}


def share_cores(among: int) -> None:
    """Keep to a share of the cores, as one of several independent processes."""
    os.environ["LOCAL_WORLD_SIZE"] = str(among)
    torch.set_num_threads(cores())


def _launcher_chose_one_thread() -> bool:
    """`accelerate launch` sets OMP_NUM_THREADS to 1 unless it is told otherwise, even for one process."""
    command, environment = _launcher()
    asked = "threads" in command or "OMP_NUM_THREADS" in environment
    return bool(command) and not asked and os.environ.get("OMP_NUM_THREADS") == "1"


def launched_precision() -> str | None:
    """The launcher's mixed precision. Its default is "no", which counts only from its command line."""
    precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
    return (
        precision if precision != "no" or re.search(r"--mixed[-_]precision[= ]no", _launcher()[0]) else None
    )


def _refuse_sharding() -> None:
    for name in ("FSDP", "DeepSpeed", "Megatron_LM"):
        if os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true":
            raise VlsslError(
                f"vlssl keeps a whole model on each GPU, and cannot run under {name}. Use --multi_gpu. "
                "To save memory, set train.accumulate, train.gradient_checkpointing or encoder.tune=lora."
            )


def _keep_to_own_cores() -> None:
    """The libraries count the machine's cores, of which a job or a container may own few."""
    if not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & set(os.environ) and torch.get_num_threads() > cores():
        threadpool_limits(cores())
        torch.set_num_threads(cores())


def _kernel_fault(device: torch.device) -> str | None:
    """Why PyTorch cannot compute on a device that it lists, such as a card too old for its build."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot compute on {device} ({cause})."
    return None


def _working(device: torch.device, *, required: bool) -> torch.device:
    """`device` if it computes. If not, the CPU takes the place of one that is not `required`."""
    fault = _kernel_fault(device)
    if not fault:
        return device
    cure = "Check that the GPU is free, and that this build of PyTorch supports it (see pytorch.org)"
    if required:
        raise VlsslError(f"{fault} {cure}, or use the device cpu.")
    warn_once(f"{fault} The CPU is used instead. {cure}.")
    return torch.device("cpu")


def start(device: str = DEVICE) -> torch.device:
    """Join the launch, if there is one, and give this process's device."""
    _refuse_sharding()
    _keep_to_own_cores()
    try:
        wanted = None if device == "auto" else torch.device(device)
    except RuntimeError as error:
        raise VlsslError(f"There is no device {device!r}. Use auto, cpu, cuda, cuda:1 or mps.") from error
    present = torch.accelerator.current_accelerator(check_available=True)
    devices = [f"{present.type}:{i}" for i in range(torch.accelerator.device_count())] if present else []
    if wanted and wanted.type != "cpu" and f"{wanted.type}:{wanted.index or 0}" not in devices:
        raise VlsslError(f"This machine has no device {device!r}. Use auto or cpu.")
    cpu = not present or device == "cpu" or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        if _launcher_chose_one_thread():
            torch.set_num_threads(cores())
        chosen = wanted or (torch.device("cpu") if cpu or not present else present)
        if chosen.type == "cuda" and chosen.index is not None:  # whose generator a step seeds
            torch.cuda.set_device(chosen)
        return _working(chosen, required=wanted is not None)
    from accelerate import PartialState

    state = PartialState(cpu=cpu)
    return torch.device("cpu") if cpu else _working(state.device, required=True)


@contextmanager
def alone() -> Iterator[None]:
    """Let the main process work as if there were no launch, so that no exchange waits for the others."""
    _ALONE.set()
    try:
        yield
    finally:
        _ALONE.clear()


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() and not _ALONE.is_set() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_main() -> bool:
    return rank() == 0


def wait() -> None:
    if count() > 1:
        dist.barrier()


def own_share(items: int) -> range:
    """This process's run of `items`. The runs differ in length by at most one, and nothing is repeated."""
    return range(items * rank() // count(), items * (rank() + 1) // count())


def own_rows(rows: Tensor) -> Tensor:
    """This process's part of a tensor over the global batch."""
    share = own_share(len(rows))
    return rows[share.start : share.stop]


def collect(value: T) -> list[T]:
    """Every process's `value`, in order of rank."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def on_main(work: Callable[..., object], *arguments: Any) -> None:
    """The main process does `work` while the others wait. If it refuses, they all stop with its message."""
    refusal = None
    try:
        if is_main():
            work(*arguments)
    except VlsslError as error:
        refusal = error
    if message := collect(refusal and str(refusal))[0]:
        raise refusal or VlsslError(message)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows, memory_format=torch.contiguous_format) for _ in range(count())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return own_rows(gradient) * count()


def gather(rows: Tensor) -> Tensor:
    """The rows of the global batch, from equally many on each process.

    Every process goes on to compute the same global loss. Its gradient reaches a process's own rows only,
    multiplied by the number of processes, so that DDP's mean over them is exactly the gradient of one
    process with the whole batch. The backward pass exchanges nothing.
    """
    return rows if count() == 1 else _Gather.apply(rows)


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        return own_rows(rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return gather(gradient) / count()


def scatter(rows: Tensor) -> Tensor:
    """`own_rows`, as the inverse of `gather`: every process gets the gradient of all the rows."""
    return rows if count() == 1 else _Scatter.apply(rows)
