"""Features on disk, by an image's content and an encoder's identity.

The cache is a folder of small files that are written once and appear whole. It needs no lock, so any number
of runs can share it, on a network drive too, and a run that is killed loses only its last few seconds.
"""

import time
import uuid
import zlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vlssl.data.collection import DIGEST
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import cache_folder

FORMAT = 1
SAVE_SECONDS = 5.0


def _checksum(digests: np.ndarray, features: np.ndarray) -> str:
    return str(zlib.crc32(features.data, zlib.crc32(digests.data)))


class FeatureCache:
    """One encoder's features. `add` collects rows, and writes them every few seconds and at `flush`."""

    def __init__(self, identity: str, width: int) -> None:
        self.folder = cache_folder() / f"features-{FORMAT}" / identity
        self.width = width
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._saved_at = time.monotonic()
        self._writable = True

    def look_up(self, digests: np.ndarray, into: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The features of these distinct digests, zero where unknown, and a mask of the known ones."""
        features = np.zeros((len(digests), self.width), np.float32) if into is None else into
        known = np.zeros(len(digests), bool)
        wanted = {digest: place for place, digest in enumerate(digests.tolist())}
        for path in sorted(self.folder.glob("*.safetensors")):
            if not wanted:
                break
            try:
                places, rows = self._read(path, wanted)
            except (OSError, SafetensorError, ValueError, KeyError, TypeError):
                continue  # a damaged file only costs the time to embed its images again
            features[places], known[places] = rows, True
            for digest in digests[places].tolist():
                wanted.pop(digest, None)
        return features, known

    def _read(self, path: Path, wanted: dict[bytes, int]) -> tuple[np.ndarray, np.ndarray]:
        with safe_open(path, "numpy") as file:
            stored = file.get_tensor("digests")
            places = np.array([wanted.get(digest, -1) for digest in stored.view(DIGEST).tolist()], np.int64)
            if (places < 0).all():
                return places[:0], np.zeros((0, self.width), np.float32)
            rows = file.get_tensor("features")
            if rows.shape != (len(places), self.width) or _checksum(stored, rows) != file.metadata()["crc32"]:
                raise ValueError(f"{path} is damaged")
        return places[places >= 0], rows[places >= 0]

    def add(self, digests: np.ndarray, features: np.ndarray) -> None:
        self._waiting.append((digests, features))
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._waiting and self._writable:
            digests = np.concatenate([part[0] for part in self._waiting], dtype=DIGEST).view(np.uint8)
            features = np.concatenate([part[1] for part in self._waiting], dtype=np.float32)
            notes = {"format": str(FORMAT), "crc32": _checksum(digests, features)}
            try:
                with replacing(self.folder / f"{uuid.uuid4().hex}.safetensors") as draft:
                    draft.write_bytes(save({"digests": digests, "features": features}, notes))
            except (VlsslError, OSError):
                self._writable = False
                warn(
                    f"Could not write to {self.folder}, so the next run will embed these images again. "
                    "Free some space, or set VLSSL_CACHE to another folder."
                )
        self._waiting, self._saved_at = [], time.monotonic()
