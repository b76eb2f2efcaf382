"""Watches a folder through Python's audit events, which come just before each operation on a file."""

import errno
import os
import shutil
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

_EVENTS = {"open", *(f"os.{name}" for name in ("rename", "remove", "rmdir", "mkdir", "symlink", "truncate"))}
_listeners = []


def _hook(event, arguments):
    if _listeners and event in _EVENTS and threading.current_thread() is threading.main_thread():
        listener = _listeners.pop()  # so that its own operations do not call it again
        try:
            listener(event, arguments)
        finally:
            _listeners.append(listener)


sys.addaudithook(_hook)


@contextmanager
def listening(listener):
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def _made(event, arguments, folder):
    """The path under `folder` that this operation fills anew, if any."""
    if not isinstance(arguments[0], str | os.PathLike):
        return None
    path = Path(os.path.abspath(arguments[0]))
    fills = event == "os.mkdir" and not path.exists()
    fills |= event == "open" and bool(arguments[2] & (os.O_TRUNC | os.O_EXCL))
    return path if fills and path.is_relative_to(folder) else None


def contents(folder):
    """What a user sees: each file's bytes and each folder, without hidden ones."""
    paths = {path.relative_to(folder): path for path in folder.rglob("*")}
    shown = {name: path for name, path in paths.items() if not any(step[0] == "." for step in name.parts)}
    return {name.as_posix(): path.is_file() and path.read_bytes() for name, path in shown.items()}


def remains(work, folder, into):
    """Copies of `folder` as a kill would leave it at each file operation of `work`, and how many it filled.

    A file that is being opened for writing is also caught empty.
    """
    copies, last, filled = [], [], []

    def copy():
        copies.append(shutil.copytree(folder, into / str(len(copies)), symlinks=True))
        return copies[-1]

    def before(event, arguments):
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        state = [(path, path.lstat().st_ino, path.lstat().st_size) for path in sorted(folder.rglob("*"))]
        if state != last:
            last[:] = state
            copy()
        if path := _made(event, arguments, folder):
            filled.append(path)
            if event == "open":
                (copy() / path.relative_to(folder)).write_bytes(b"")

    with listening(before):
        work()
    copy()
    return copies, len(filled)


def full_after(room, folder, number=errno.ENOSPC):
    """Lets `room` files and folders be made under `folder`, and no more."""
    filled = []

    def before(event, arguments):
        if path := _made(event, arguments, folder):
            filled.append(path)
            if len(filled) > room:
                raise OSError(number, os.strerror(number), str(path))

    return listening(before)
