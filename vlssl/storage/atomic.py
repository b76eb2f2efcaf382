"""The one way to write a result: as a draft, which takes the old one's place once all of it is on disk.

A file is renamed into place, and a folder is exchanged with the old one. Several entries of a folder cannot
change in one step, and not every file system has the exchange. There one rename turns the draft into a
commit, and `settle` carries it out. If the writer dies in between, the next reader or writer does.
"""

import ctypes
import errno
import os
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vlssl.runtime.errors import WriteError, writing

PARTIAL = ".partial"
# The number is its format. Its one folder has the new entries, an empty file for each name that changes, and
# a place for the old entries, which is renamed once they are all there.
COMMIT = ".vlssl-commit-1"
_NEW, _NAMES, _OLD, _CLEARED = "new", "names", "old", "cleared"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_UMASK = os.umask(0o077)  # setting it is the only way to read it
os.umask(_UMASK)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or folder, which becomes `target` only once it is on disk."""
    target = Path(os.path.realpath(target))
    settle_around(target)
    with _draft(target.parent, target) as draft:
        yield draft
        _flush(draft)
        if not (draft.is_dir() and target.is_dir()):
            draft.replace(target)
        elif not _exchange(draft, target):
            with together(target.parent) as entries:
                draft.rename(entries / target.name)


@contextmanager
def together(folder: Path, obsolete: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose entries replace their namesakes in `folder`: all of them or none.

    The `obsolete` names go at the same time. Everything else in `folder` stays.
    """
    settle_around(folder)
    with _draft(folder if os.path.isdir(folder) else folder.parent, folder) as draft:
        own = draft / draft.name
        for part in (_NEW, _NAMES, _OLD):
            (own / part).mkdir(parents=True)
        yield own / _NEW
        for name in {*obsolete, *os.listdir(own / _NEW)}:
            (own / _NAMES / name).touch()
        _flush(draft)
        if not os.path.lexists(folder) and _renamed(own / _NEW, folder):
            return
        with _signals_postponed():
            while not _renamed(draft, folder / COMMIT):
                settle(folder)
            settle(folder)


def settle(folder: Path) -> None:
    """Carry out the commit in `folder`, if it has one."""
    for name in _listed(folder / COMMIT):
        own = folder / COMMIT / name
        with writing(folder):
            # A folder may come from anybody, and its links must not steer the moves elsewhere.
            if any(map(os.path.islink, (own.parent, own, own / _NEW, own / _OLD))):
                raise OSError(f"{own.parent} was not made by vlssl, so delete it")
            for entry in _listed(own / _NAMES):  # all first, so that old and new never lie together
                _move(folder / entry, own / _OLD / entry)
            _move(own / _OLD, own / _CLEARED)
            for entry in _listed(own / _NEW):
                _move(own / _NEW / entry, folder / entry)
            _move(own, spent := folder / _draft_name())
        with suppress(OSError):
            remove(spent)
    with suppress(OSError, ValueError):  # another writer's commit may be here by now
        (folder / COMMIT).rmdir()


def _listed(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return os.listdir(folder)
    return []


def _move(source: Path, target: Path) -> None:
    """A step that has been taken finds no source or no place to put it, and does nothing.

    So a commit can be cut short anywhere, and several processes can carry it out at once with no lock.
    """
    with suppress(FileNotFoundError):
        source.replace(target)


def settle_around(path: Path) -> None:
    """Before `path` is read or replaced. It may hold a commit, or one may name it or its folder."""
    real = Path(os.path.realpath(path))
    for entry in (real.parent, real):
        commit = entry.parent / COMMIT
        if any(entry.name in _listed(commit / own / _NAMES) for own in _listed(commit)):
            settle(entry.parent)
    settle(real)


def _draft_name() -> str:
    return f".{uuid.uuid4().hex[:12]}{PARTIAL}"


@contextmanager
def _draft(folder: Path, result: Path) -> Iterator[Path]:
    """An unused path in `folder`, cleared afterwards. Any failure to write there is put down to `result`."""
    draft = folder / _draft_name()
    try:
        with writing(result):
            folder.mkdir(parents=True, exist_ok=True)
            yield draft
    except WriteError as error:
        if draft.name in error.path.parts:
            error.path = result
        raise
    finally:
        with suppress(OSError):
            remove(draft)


def _flush(draft: Path) -> None:
    for path in [draft, *draft.rglob("*")]:
        if path.is_file() and not path.is_symlink():
            path.chmod(0o666 & ~_UMASK)  # safetensors would keep its files from every other user
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, if the system can. Linux can on local disks."""
    call = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    return call is not None and call(*paths, _RENAME_EXCHANGE) == 0


def _renamed(draft: Path, target: Path) -> bool:
    """False if another writer's folder is in the way."""
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


@contextmanager
def _signals_postponed() -> Iterator[None]:
    """So that only SIGKILL or a power cut leaves a commit behind."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1") if is_main_thread else ()
    numbers = [n for name in names if (n := getattr(signal, name, None)) and signal.getsignal(n) is not None]
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda got, _: received.append(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)
