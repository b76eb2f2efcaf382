"""File modes: what vlssl writes is no more open than what it replaces, or than what it was made from."""

import os
import stat
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def restrict_to_sources(path: Path, sources: Iterable[str | os.PathLike[str]]) -> None:
    """Close `path` to the group, and to other users, unless they can read every one of `sources`.

    Call it on the draft of any file that holds copies or thumbnails of a user's images:

        with replacing(report) as draft:
            draft.write_text(page)
            restrict_to_sources(draft, image_paths)

    Args:
        path: A file or folder. Its mode only ever loses permissions.
        sources: The files that it was made from. One is readable only if each folder above it can be
            entered. Links are followed, and a name that is no file, as of an image in memory, is ignored.
    """
    group = path.stat().st_gid

    def audience(entry: Path, group_bit: int, others_bit: int) -> int:
        """Those who have a permission on `entry`, as the bits that they would keep on `path`."""
        status = entry.stat()
        others_may = status.st_mode & others_bit
        group_may = status.st_mode & group_bit if status.st_gid == group else others_may
        return (stat.S_IRWXG if group_may else 0) | (stat.S_IRWXO if others_may else 0)

    @cache
    def may_enter(folder: Path) -> int:
        above = _GROUP_AND_OTHERS if folder == folder.parent else may_enter(folder.parent)
        return above & audience(folder, stat.S_IXGRP, stat.S_IXOTH)

    allowed = _GROUP_AND_OTHERS
    for source in sources:
        if os.path.exists(source):
            real = Path(os.path.realpath(source))
            allowed &= may_enter(real.parent) & audience(real, stat.S_IRGRP, stat.S_IROTH)
        if not allowed:
            break
    path.chmod(mode_of(path) & (allowed | ~_GROUP_AND_OTHERS))


def inherit_mode(new: Path, old: os.stat_result, default_mode: int) -> None:
    """Give `new` the mode and the group of `old`, which it is about to replace.

    Args:
        new: A file or folder.
        old: The status of an entry of the same kind.
        default_mode: The permissions that `new` got from the umask. If it has fewer, then its writer has
            restricted it, and that restriction stays.
    """
    mode = stat.S_IMODE(old.st_mode)
    if default_mode & ~mode_of(new):
        mode &= mode_of(new) | ~_GROUP_AND_OTHERS
    if new.stat().st_gid != old.st_gid:
        try:
            os.chown(new, -1, old.st_gid)
        except OSError:  # the user is not in that group, and their own must not gain its permissions
            others_as_group = (mode & stat.S_IRWXO) << 3
            mode &= others_as_group | ~stat.S_IRWXG
    new.chmod(mode)


def make_private(path: Path) -> None:
    """Close a file or folder to everybody but its owner."""
    mode = mode_of(path)
    if mode & _GROUP_AND_OTHERS:
        path.chmod(mode & ~_GROUP_AND_OTHERS)


def mode_of(path: Path) -> int:
    """The bits of a file's or folder's mode that `chmod` sets."""
    return stat.S_IMODE(path.stat().st_mode)
