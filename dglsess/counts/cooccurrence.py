"""Which items occur near an item, and with a context value."""

from collections.abc import Iterator

import numpy as np

from dglsess.counts.neighbors import NeighborEntries, NeighborTable
from dglsess.counts.table import CountTable, iterate_event_pairs
from dglsess.data.ragged import pack_pairs
from dglsess.data.schema import MISSING, Schema
from dglsess.data.sessions import Sessions

WINDOW = 16  # events this far apart still co-occur
EVENT_CHUNK_SIZE = 400_000
MAX_EVENTS = 4_000_000  # of a longer update, only the newest events are paired
# The item came after the row's item; before it; in the same session; after it, as a label.
CHANNELS = ("after", "before", "same_session", "label_after")


class CooccurrenceCounts(CountTable):
    """For each item, the `size` items that occur most often near it."""

    STORED_KEYS = {"table": "near"}

    def __init__(self, schema: Schema, size: int) -> None:
        self.target_code = schema.target_code
        self.channels = CHANNELS if len(schema.behaviors) > 1 else CHANNELS[:3]
        self.table = NeighborTable(len(self.channels), size)

    def update_counts(self, sessions: Sessions, item_count: int) -> None:
        for chunk, weight in _iterate_chunks(sessions):
            distances, groups = zip(*iterate_event_pairs(chunk, WINDOW), strict=True)
            before, distance = np.concatenate(groups), np.repeat(distances, [len(group) for group in groups])
            after, pair_count = before + distance, len(before)
            counts = np.zeros((2 * pair_count, len(self.channels)), dtype=np.float32)
            counts[:pair_count, 0] = counts[pair_count:, 1] = 1 / distance**2
            counts[:pair_count, 2] = counts[pair_count:, 2] = weight[before] * weight[after]
            counts[:pair_count, 3:] = ((chunk.behavior[after] == self.target_code) / distance)[:, None]
            rows, items = chunk.item[np.append(before, after)], chunk.item[np.append(after, before)]
            self.table.add_counts(rows, items, counts, item_count)

    def lookup_counts(self, keys: np.ndarray, max_count: np.ndarray | None = None) -> NeighborEntries:
        """Return the neighbors of the items `keys`, up to `max_count` [keys] each."""
        return self.table.lookup_rows(keys, max_count)


class ContextCounts(CountTable):
    """For each value of each context column, the `size` items that occur most often with it."""

    STORED_KEYS = {"table": "after_context", "totals": "context_frequency"}

    def __init__(self, schema: Schema, size: int) -> None:
        self.calendar_count = len(schema.calendar)
        self.first_rows = np.cumsum([0, *(len(values) + 2 for values in schema.columns.values())])
        self.table = NeighborTable(1, size)
        self.totals = np.zeros(self.first_rows[-1], dtype=np.float32)  # [rows]

    def update_counts(self, sessions: Sessions, item_count: int) -> None:
        for chunk, weight in _iterate_chunks(sessions) if len(self.totals) else ():
            rows, events = self._find_rows(chunk.context)
            self.table.add_counts(rows, chunk.item[events], weight[events, None], len(self.totals))
            self.totals = self.totals + np.bincount(rows, weight[events], len(self.totals)).astype(np.float32)

    def lookup_counts(self, keys: np.ndarray) -> NeighborEntries:
        """For the context codes `keys` [events, factors], return items with their fraction of each value's events."""
        rows, events = self._find_rows(keys)
        entries = self.table.lookup_rows(rows)
        fractions = entries.counts / self.totals[rows[entries.source], None]
        return NeighborEntries(events[entries.source], entries.item, fractions)

    def _find_rows(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the table row of each context value that is present, and its event."""
        codes = context[:, self.calendar_count :]
        events, columns = (codes != MISSING).nonzero()
        return codes[events, columns] + self.first_rows[columns], events


def _iterate_chunks(sessions: Sessions) -> Iterator[tuple[Sessions, np.ndarray]]:
    """Yield the newest sessions in chunks, with event weights that count an item once in each session."""
    sessions = sessions.select_newest(MAX_EVENTS)
    cuts = np.unique(sessions.offsets.searchsorted(np.arange(0, len(sessions.item), EVENT_CHUNK_SIZE))).tolist()
    for first, stop in zip(cuts, [*cuts[1:], len(sessions)], strict=False):
        chunk = sessions.select_range(first, stop)
        _, node, repeat_counts = np.unique(pack_pairs(chunk.owner, chunk.item), return_inverse=True, return_counts=True)
        yield chunk, (1 / repeat_counts[node]).astype(np.float32)
