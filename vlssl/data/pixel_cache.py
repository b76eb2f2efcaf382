"""The cache of pixels in memory: a pool's decoded images and, within a study, its rendered views."""

from collections.abc import Hashable
from typing import Any

from torch.utils.data import get_worker_info

BUDGET = 2**30  # bytes, for a process and its loader's workers together


class PixelCache:
    """Keeps what it is given first, until that fills `budget` bytes. Callers must not alter what they get.

    An epoch visits every image once in a new order, and a study's next run repeats the steps from the first,
    so evicting one entry for another would gain nothing.

    Args:
        keeps_views: Whether rendered views are worth keeping too. They are in a study, whose variants draw
            the same views for the same seed.
        budget: In bytes, or None for `BUDGET`.
    """

    def __init__(self, keeps_views: bool = False, budget: int | None = None) -> None:
        self.keeps_views = keeps_views
        self.budget = BUDGET if budget is None else budget
        self._scope: Any = None
        self._entries: dict[Hashable, Any] = {}
        self._size = 0

    def use_for(self, scope: Any) -> None:
        """Empty the cache unless `scope`, which stands for all that its keys leave out, is the last one."""
        if scope != self._scope:
            self._scope = scope
            self._entries = {}
            self._size = 0

    def get(self, key: Hashable) -> Any:
        return self._entries.get(key)

    def put(self, key: Hashable, value: Any, size: int) -> None:
        """Keep `value`, of `size` bytes, if there is room. Each loader worker fills a copy of its own."""
        worker = get_worker_info()
        budget = self.budget // worker.num_workers if worker else self.budget
        if self._size + size <= budget:
            self._entries[key] = value
            self._size += size
