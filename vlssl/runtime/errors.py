"""The errors that users are meant to read, and helpers for their messages."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

# PyTorch has no one type for this: the allocator, the CUDA driver and MPS share only the wording.
_OUT_OF_MEMORY = r"(CUDA|CUDA error:|HIP|MPS backend) out of memory"
_OUT_OF_MAIN_MEMORY = "DefaultCPUAllocator"
_MAX_CAUSE_LENGTH = 200  # in characters, of a library's message that one of ours quotes


class VlsslError(Exception):
    """A fault in the input or the set-up. Its message names the cause and the cure."""


@dataclass(eq=False)
class SettingError(VlsslError):
    """A fault that one setting cures. A command can raise it again under its own name for the setting.

    Attributes:
        fault: A sentence that says what is wrong.
        setting: The recipe's key or the option to change.
        cure: A sentence with `{}` for the setting.
    """

    fault: str
    setting: str
    cure: str = "Check {}."

    def __str__(self) -> str:
        return f"{self.fault} {self.cure.format(self.setting)}"


@dataclass(eq=False)
class WriteError(VlsslError):
    """The system refused to write `path`. A study stops at this, since its other runs would fail too."""

    path: Path
    cause: OSError

    def __str__(self) -> str:
        if self.cause.errno in (errno.ENOSPC, errno.EDQUOT, None):  # libraries report a full disk with none
            cure = "Free some space or choose another place."
        elif self.cause.errno == errno.ENAMETOOLONG:
            cure = "Choose a shorter name."
        else:
            cure = "Choose another place."
        return f"Could not write {self.path}: {self.cause.strerror or self.cause}. {cure}"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` within the block into a `WriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(path, error) from error


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn an out-of-memory error within the block into a `VlsslError` that names the cures."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _OUT_OF_MAIN_MEMORY in str(error):
            raise VlsslError(
                "The computer ran out of memory. Close other programs, or use fewer images or classes. "
                "For `fit`, --max-pool limits the unlabelled images."
            ) from error
        if not re.match(_OUT_OF_MEMORY, str(error)):
            raise
        raise VlsslError(
            "The GPU ran out of memory. Close other programs that use it, or choose a smaller encoder or the "
            "device cpu. In a recipe, train.accumulate=2 or train.gradient_checkpointing=true needs less."
        ) from error


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to `word`, or all of them if none is near."""
    options = sorted(choices)
    nearest = get_close_matches(word, options, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"The choices are: {', '.join(options)}."


def download_failed(what: str, error: BaseException, setting: str) -> VlsslError:
    """The error for a model or data set that could not be fetched, with the first line of its cause."""
    lines = str(error).strip().splitlines()
    cause = lines[0][:_MAX_CAUSE_LENGTH].rstrip(". ") if lines else type(error).__name__
    return SettingError(
        f"Could not load {what}: {cause}.", setting, "Check the name, or point {} at a local copy."
    )
