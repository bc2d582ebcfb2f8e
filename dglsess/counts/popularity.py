"""How often each item occurs, over three horizons."""

import numpy as np

from dglsess.counts.table import CountTable
from dglsess.data.sessions import Sessions

HORIZONS = ("all_time", "long_term", "short_term")
HALF_LIVES = {1: 1 / 10, 2: 1 / 200}  # horizon index -> its half-life, as a fraction of the events so far
MAX_HISTORY_EVENTS = 4_000_000  # half-lives stop growing with a longer history
TRENDING_COUNT = 10


class ItemFrequencies(CountTable):
    """Each item's events: all of them, and decayed with a long and a short half-life."""

    STORED_KEYS = {"counts": "frequency", "trending": "trending"}

    def __init__(self) -> None:
        self.counts = np.zeros((len(HORIZONS), 1), dtype=np.float32)  # [horizons, items + 1]; the last is unknown
        self.trending = np.zeros(0, dtype=np.int64)  # the most frequent items of the short term

    def update_counts(self, sessions: Sessions, item_count: int) -> None:
        self.backfill_counts(sessions, item_count)
        counts, recent = self.counts, sessions.item[-MAX_HISTORY_EVENTS:]
        for horizon, fraction in HALF_LIVES.items():
            half_life = counts[0].sum().clip(max=MAX_HISTORY_EVENTS) * fraction + 1
            counts[horizon] *= 0.5 ** (len(sessions.item) / half_life)
            counts[horizon] += np.bincount(recent, 0.5 ** (np.arange(len(recent))[::-1] / half_life), item_count + 1)
        self.trending = (-counts[2, :item_count]).argsort(kind="stable")[:TRENDING_COUNT]

    def backfill_counts(self, sessions: Sessions, item_count: int) -> None:
        """Add `sessions` to the all-time counts only."""
        self.counts = np.pad(self.counts, [(0, 0), (0, item_count + 1 - self.counts.shape[1])])
        self.counts[0] += np.bincount(sessions.item, minlength=item_count + 1)

    def lookup_counts(self, keys: np.ndarray) -> np.ndarray:
        """Return the counts [horizons, keys]."""
        return self.counts.take(keys, axis=1, mode="clip")

    def estimate_current_shares(self) -> np.ndarray:
        """Return each item's probability [items] of being the next event, mostly from the latest events."""
        counts = self.counts[:, :-1] + 1e-6
        return np.array([0.02, 0.38, 0.6], dtype=np.float32) @ (counts / counts.sum(1, keepdims=True))
