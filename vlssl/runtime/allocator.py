"""Lets a training step or an encoder on the CPU reuse the memory that it has just freed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of glibc's mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# The highest values to which glibc raises them by itself, in bytes.
_USUAL_TRIM_THRESHOLD = 2**26
_USUAL_MMAP_THRESHOLD = 2**25
KEPT_BYTES = 2**30  # the most freed memory that the process keeps


def expect_large_blocks() -> None:
    """Make glibc raise its thresholds as far as it would by itself, by freeing one block that is never used.

    Until then, it hands the activations of each layer back to the kernel, and the next layer pays a page
    fault for every 4 KiB. With other C libraries, or within `keeping_freed_memory`, this does nothing.
    """
    bytes(_USUAL_MMAP_THRESHOLD - 2**16)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keep up to `KEPT_BYTES` of freed memory in the process, and give it back at the end.

    glibc returns a step's activations to the kernel once they are freed, so the next step pays a page fault
    for every 4 KiB of them. Other C libraries are left alone.

    glibc has no call that reads its thresholds or turns their adjustment back on. So at the end they are set
    to the values that the adjustment would have reached in a process that frees large tensors.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    # Setting either threshold stops glibc from adjusting both, so both are set.
    libc.mallopt(_M_MMAP_THRESHOLD, _USUAL_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, _USUAL_TRIM_THRESHOLD)
        libc.malloc_trim(0)
