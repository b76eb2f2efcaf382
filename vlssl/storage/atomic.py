"""The one way to write a result: as a draft, which replaces the old result once all of it is on disk.

A single file is renamed into place. A folder, or several entries of a folder, cannot be replaced in one
step, so they go through a commit:

1. The new entries are written into a hidden staging folder, with a list of the names that change.
2. One rename turns the staging folder into the commit. From here on, the new result counts.
3. `settle` moves the old entries out and the new ones in. If the writer dies first, then the next reader or
   writer does that, which is why readers call `settle_around`.

Whatever is replaced passes its mode on to its replacement, and no other user can read a draft.
"""

import errno
import os
import shutil
import signal
import stat
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from vlssl.runtime.errors import WriteError, writing
from vlssl.storage.permissions import inherit_mode, make_private, mode_of

PARTIAL = ".partial"  # ends the name of a staging folder. One that a dead writer left can be deleted.
COMMIT = ".vlssl-commit-1"  # the number is the format

# A commit holds one uniquely named transaction, which has these folders.
_NEW = "new"  # the new entries
_NAMES = "names"  # an empty file for each name that changes
_OLD = "old"  # receives the old entries
_CLEARED = "cleared"  # the name of `_OLD` once it has them all

_POSTPONED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")  # those that usually end a job


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or a folder, which replaces `target` once it is on disk.

    If the block raises, `target` stays as it was. A failure to write becomes a `WriteError`.
    """
    target = Path(os.path.realpath(target))
    settle_around(target)
    with _staging(target.parent, target) as staging:
        draft = staging.path / target.name
        yield draft
        if draft.is_dir() and target.is_dir():
            with together(target.parent) as entries:
                draft.rename(entries / target.name)
        else:
            _finish(draft, target, staging.folder_mode)
            draft.replace(target)


@contextmanager
def together(folder: Path, obsolete: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose entries replace those of the same names in `folder`, all or none.

    The `obsolete` names are deleted in the same commit. Everything else in `folder` stays.
    """
    settle_around(folder)
    with _staging(folder if os.path.isdir(folder) else folder.parent, folder) as staging:
        transaction = staging.path / staging.path.name
        for part in (_NEW, _NAMES, _OLD):
            (transaction / part).mkdir(parents=True)
        yield transaction / _NEW

        new_names = os.listdir(transaction / _NEW)
        for name in new_names:
            _finish(transaction / _NEW / name, folder / name, staging.folder_mode)
        for name in {*obsolete, *new_names}:
            _require_movable(folder / name)
            (transaction / _NAMES / name).touch()
            _sync(transaction / _NAMES / name)
        if not os.path.lexists(folder) and _rename_unless_taken(transaction / _NEW, folder):
            return
        staging.path.chmod(staging.folder_mode)  # whoever can write to `folder` may have to settle it
        with _signals_postponed():
            while not _rename_unless_taken(staging.path, folder / COMMIT):
                settle(folder)
            settle(folder)


def settle(folder: Path) -> None:
    """Carry out the commit in `folder`, if it has one."""
    commit = folder / COMMIT
    for transaction_name in _entries(commit):
        transaction = commit / transaction_name
        finished = folder / _staging_name()
        with writing(folder):
            # A folder may come from anybody, and its links must not steer the moves elsewhere.
            if any(map(os.path.islink, (commit, transaction, transaction / _NEW, transaction / _OLD))):
                raise OSError(f"{commit} was not made by vlssl, so delete it")
            # Every old entry leaves before any new one arrives, so that the two never lie side by side.
            for name in _entries(transaction / _NAMES):
                _move(folder / name, transaction / _OLD / name)
            _move(transaction / _OLD, transaction / _CLEARED)
            for name in _entries(transaction / _NEW):
                _move(transaction / _NEW / name, folder / name)
            _move(transaction, finished)
        with suppress(OSError):
            remove(finished)
    with suppress(OSError, ValueError):  # another writer's commit may be here by now
        commit.rmdir()


def settle_around(path: Path) -> None:
    """Carry out any commit that concerns `path`: one in it, or one that names it or its folder.

    Call this before reading a result.
    """
    path = Path(os.path.realpath(path))
    for entry in (path.parent, path):
        commit = entry.parent / COMMIT
        if any(entry.name in _entries(commit / transaction / _NAMES) for transaction in _entries(commit)):
            settle(entry.parent)
    settle(path)


@dataclass(frozen=True)
class _Staging:
    path: Path
    folder_mode: int  # what the umask gives a new folder here


@contextmanager
def _staging(parent: Path, result: Path) -> Iterator[_Staging]:
    """A private, hidden folder in `parent`, deleted afterwards. Errors name `result` in place of it."""
    path = parent / _staging_name()
    try:
        with writing(result):
            path.mkdir(parents=True)
            folder_mode = mode_of(path)
            make_private(path)
            yield _Staging(path, folder_mode)
    except WriteError as error:
        if path.name in error.path.parts:
            error.path = result
        raise
    finally:
        with suppress(OSError):
            remove(path)


def _staging_name() -> str:
    return f".{uuid.uuid4().hex[:12]}{PARTIAL}"


def _finish(draft: Path, old: Path, folder_mode: int) -> None:
    """Write a draft through to the disk, and give each of its entries the mode of the one it replaces."""
    if draft.is_symlink():
        return
    old_status = _status(old)
    if draft.is_dir():
        for entry in list(draft.iterdir()):
            _finish(entry, old / entry.name, folder_mode)
        if old_status and stat.S_ISDIR(old_status.st_mode):
            inherit_mode(draft, old_status, folder_mode & 0o777)
    elif draft.stat().st_nlink == 1:  # a hard link shares its mode with a file that is finished already
        file_mode = folder_mode & 0o666
        if draft.suffix == ".safetensors":  # that library ignores the umask, and writes private files
            draft.chmod(file_mode)
        _sync(draft)
        if old_status and stat.S_ISREG(old_status.st_mode):
            inherit_mode(draft, old_status, file_mode)


def _status(path: Path) -> os.stat_result | None:
    """The status of `path`, or None if it is absent. Another writer may move it at any moment."""
    with suppress(OSError):
        return path.stat()
    return None


def _sync(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


def _require_movable(entry: Path) -> None:
    """A read-only folder cannot be moved, so a commit that named one could never be carried out."""
    status = _status(entry)
    if status is None or not stat.S_ISDIR(status.st_mode) or entry.is_symlink():
        return
    if not os.access(entry, os.W_OK) and _status(entry) == status:  # and not because it was moved meanwhile
        raise WriteError(entry, PermissionError(errno.EACCES, os.strerror(errno.EACCES)))


def _entries(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return os.listdir(folder)
    return []


def _move(source: Path, target: Path) -> None:
    """One step of a commit. If it was taken before, its source or its target's folder is gone.

    So a commit can be interrupted anywhere, and several processes can carry it out at once with no lock.
    """
    with suppress(FileNotFoundError):
        source.replace(target)


def _rename_unless_taken(source: Path, target: Path) -> bool:
    """Rename a folder. Returns False if another writer's folder is in the way."""
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


@contextmanager
def _signals_postponed() -> Iterator[None]:
    """Hold signals until the end of the block, so that only SIGKILL or a power cut leaves a commit behind."""
    received: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for name in _POSTPONED_SIGNALS:
            number = getattr(signal, name, None)  # Windows lacks some
            if number is not None and signal.getsignal(number) is not None:
                handlers[number] = signal.signal(number, lambda caught, _: received.append(caught))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)
