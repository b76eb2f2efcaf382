"""The error that users are meant to read."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from pathlib import Path


class VlsslError(Exception):
    """A fault in the input or the set-up. Its message names the cause and the cure."""


@dataclass(eq=False)
class SettingError(VlsslError):
    """A fault that one setting cures. A command that has its own name for `setting` can put that in."""

    fault: str
    setting: str
    cure: str = "Check {}."

    def __str__(self) -> str:
        return f"{self.fault} {self.cure.format(self.setting)}"


@dataclass(eq=False)
class WriteError(VlsslError):
    """The system would not write `path`. Further work on the same disk is pointless."""

    path: Path
    cause: OSError

    def __str__(self) -> str:
        full = self.cause.errno in (errno.ENOSPC, errno.EDQUOT, None)
        cure = "Free some space or choose" if full else "Choose"
        place = "a shorter name" if self.cause.errno == errno.ENAMETOOLONG else "another place"
        return f"Could not write {self.path}: {self.cause.strerror or self.cause}. {cure} {place}."


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, error) from error


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turns a GPU's lack of memory into a message. CUDA's allocator, its driver and MPS share only words."""
    try:
        yield
    except RuntimeError as error:
        if not re.match(r"(CUDA|CUDA error:|HIP|MPS backend) out of memory", str(error)):
            raise
        raise VlsslError(
            "The GPU ran out of memory. Close other programs that use it, or choose a smaller encoder or the "
            "device cpu. In a recipe, train.accumulate=2 or train.gradient_checkpointing=true needs less."
        ) from error


def check_whole(name: str, value: object, least: int) -> None:
    """For an argument from Python, which no command line has checked."""
    if not isinstance(value, Integral) or int(value) < least:
        raise VlsslError(f"{name} cannot be {value!r}. Give a whole number from {least}.")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to `word`, or all of them if none is near."""
    options = sorted(choices)
    nearest = get_close_matches(word, options, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"The choices are: {', '.join(options)}."


def download_failed(what: str, error: BaseException, setting: str) -> VlsslError:
    """The one short message for a model or data set that could not be fetched."""
    lines = str(error).strip().splitlines()
    why = lines[0][:200].rstrip(". ") if lines else type(error).__name__
    return SettingError(
        f"Could not load {what}: {why}.", setting, "Check the name, or point {} at a local copy."
    )
