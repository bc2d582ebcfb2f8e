"""A sparse table that keeps each row's most frequent items."""

from dataclasses import dataclass

import numpy as np

from dglsess.counts.table import StoredState
from dglsess.data.ragged import (
    compute_offsets,
    concat_ranges,
    get_segment_ids,
    pack_pairs,
    select_top_k_per_row,
    unpack_pairs,
)

RESERVE_DECAY = 0.8  # of a reserve entry, in each update that adds to its row but not to it


@dataclass(frozen=True)
class NeighborEntries:
    """The result of a lookup, grouped by the requested row, with the largest counts first."""

    source: np.ndarray  # [entries] the position of the row in the request
    item: np.ndarray  # [entries]
    counts: np.ndarray  # [entries, channels]


class NeighborTable(StoredState):
    """Several counts for each (row, item). A lookup sees a row's `size` largest entries.

    Behind those, a row keeps a reserve whose entries decay unless they recur. An item that recurs in small updates
    therefore accumulates there, until it displaces an older one.

    Example:
        >>> table, zero = NeighborTable(channel_count=1, size=1), np.array([0])
        >>> for item, count in [(5, 10), (6, 9), (6, 9)]:
        ...     table.add_counts(zero, np.array([item]), np.array([[count]]), row_count=1)
        >>> table.lookup_rows(zero).item.tolist()
        [6]
    """

    STORED_KEYS = {"offsets": "offsets", "item": "item", "counts": "counts"}

    def __init__(self, channel_count: int, size: int) -> None:
        self.size = size
        self.offsets = np.zeros(1, dtype=np.int64)  # [rows + 1]
        self.item = np.zeros(0, dtype=np.int32)  # [entries]
        self.counts = np.zeros((0, channel_count), dtype=np.float32)  # [entries, channels]

    def add_counts(self, row: np.ndarray, item: np.ndarray, counts: np.ndarray, row_count: int) -> None:
        """Add `counts` [pairs, channels] to the table, which grows to `row_count` rows."""
        old_keys = pack_pairs(get_segment_ids(np.diff(self.offsets)), self.item)
        keys, entry = np.unique(np.concatenate([old_keys, pack_pairs(row, item)]), return_inverse=True)
        totals = np.empty((len(keys), counts.shape[1]), dtype=np.float32)
        for channel, (old, new) in enumerate(zip(self.counts.T, counts.T, strict=True)):
            totals[:, channel] = np.bincount(entry, np.concatenate([old, new]), len(keys))
        row, item = unpack_pairs(keys)
        is_updated = np.bincount(entry[len(old_keys) :], minlength=len(keys)) > 0
        kept = self._select_entries(row, totals, is_updated)
        self.offsets = compute_offsets(np.bincount(row[kept], minlength=row_count))
        self.item, self.counts = item[kept].astype(np.int32), totals[kept]

    def lookup_rows(self, rows: np.ndarray, max_count: np.ndarray | None = None) -> NeighborEntries:
        """Return the largest entries of `rows`: up to `max_count` [rows] each, and none for an unknown row."""
        start, stop = self.offsets.take(rows, mode="clip"), self.offsets.take(rows + 1, mode="clip")
        lengths = np.minimum(stop - start, self.size if max_count is None else np.minimum(max_count, self.size))
        entries = concat_ranges(start, lengths)
        return NeighborEntries(get_segment_ids(lengths), self.item[entries], self.counts.take(entries, axis=0))

    def _select_entries(self, row: np.ndarray, totals: np.ndarray, is_updated: np.ndarray) -> np.ndarray:
        """Return the entries to keep: each row's largest, and then its reserve, whose `totals` decay in place."""
        top, is_rest = select_top_k_per_row(row, totals.sum(1), self.size), np.ones(len(row), dtype=bool)
        is_rest[top] = False
        is_row_updated = np.bincount(row, is_updated) > 0
        totals[is_rest & ~is_updated & is_row_updated[row]] *= RESERVE_DECAY
        rest = np.flatnonzero(is_rest)
        kept = np.append(top, rest[select_top_k_per_row(row[rest], totals[rest].sum(1), self.size // 2 + 1)])
        return kept[row[kept].argsort(kind="stable")]
