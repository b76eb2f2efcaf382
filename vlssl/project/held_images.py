"""The images of a project's open audits. Nothing else may ask about them, or show a guess for them.

A person who has seen the model's guess tends to agree with it, and the audit would then flatter the model.
"""

import threading
from contextlib import suppress
from pathlib import Path

from vlssl.project.audit_folder import (
    AUDIT_RECORD,
    BATCH,
    Batch,
    audit_folders,
    audits_folder,
    read_audit_record,
)
from vlssl.runtime.errors import VlsslError


class HeldImages:
    """Follows the audits on disk. While none changes, a look costs one `stat` for each."""

    def __init__(self, project: Path) -> None:
        self._home = audits_folder(project)
        self._lock = threading.Lock()
        self._stamps: dict[Path, tuple[int, int]] = {}  # of each audit's record
        self._samples: dict[Path, tuple[object, frozenset[str]]] = {}  # what each depends on, and its digests

    def digests(self) -> frozenset[str]:
        """Those of every sample that has not been released."""
        with self._lock:
            folders = audit_folders(self._home)
            for folder in folders:
                with suppress(VlsslError, OSError):  # a damaged audit must not stop the labelling
                    self._follow(folder)
            return frozenset().union(*(self._samples[each][1] for each in folders if each in self._samples))

    def _follow(self, folder: Path) -> None:
        status = (folder / AUDIT_RECORD).stat()
        stamp = status.st_ino, status.st_mtime_ns
        if stamp == self._stamps.get(folder):
            return
        record = read_audit_record(folder)
        size = 0 if record.released else record.size
        if folder not in self._samples or self._samples[folder][0] != (record.drawn, size):
            digests = Batch.read(folder / BATCH).digests[:size].astype(str).tolist() if size else []
            self._samples[folder] = (record.drawn, size), frozenset(digests)
        self._stamps[folder] = stamp
