"""Sessions as flat arrays, and samples as indices into them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dglsess.data.ragged import compute_offsets, concat_ranges, get_segment_ids


@dataclass(frozen=True)
class Sessions:
    """Events, session after session, each session in the order of time."""

    offsets: np.ndarray  # [sessions + 1] where each session starts
    item: np.ndarray  # [events]
    behavior: np.ndarray  # [events]
    time: np.ndarray  # [events] seconds since 1970, NaN where missing
    context: np.ndarray  # [events, factors] 0 where missing

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        """[sessions] The number of events in each."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owner(self) -> np.ndarray:
        """[events] The session that each event belongs to."""
        return get_segment_ids(self.lengths)

    def select_range(self, first: int, stop: int) -> Sessions:
        """Return the sessions from index `first` up to `stop`, without copying their events."""
        events = slice(self.offsets[first], self.offsets[stop])
        return self._select(self.offsets[first : stop + 1] - events.start, events)

    def gather_windows(self, session: np.ndarray, length: np.ndarray, limit: int) -> Sessions:
        """Return, for each index in `session`, the last `limit` of its first `length` events."""
        kept = np.minimum(length, limit).astype(np.int64)
        return self._select(compute_offsets(kept), concat_ranges(self.offsets[session] + length - kept, kept))

    def select_newest(self, events: int) -> Sessions:
        """Return the latest whole sessions that together hold at most `events` events."""
        return self.select_range(int(self.offsets.searchsorted(self.offsets[-1] - events)), len(self))

    def _select(self, offsets: np.ndarray, events: np.ndarray | slice) -> Sessions:
        return Sessions(offsets, self.item[events], self.behavior[events], self.time[events], self.context[events])


@dataclass(frozen=True)
class Samples:
    """Prefixes with their labels, ordered by session."""

    session: np.ndarray  # [samples]
    length: np.ndarray  # [samples] the prefix is this many events from the session's start
    label: np.ndarray  # [samples] the item to predict

    def __len__(self) -> int:
        return len(self.session)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(self.session[index], self.length[index], self.label[index])

    def select_range(self, first: int, stop: int) -> Self:
        """Return the samples of the sessions from index `first` up to `stop`."""
        start, end = self.session.searchsorted(np.array([first, stop], dtype=self.session.dtype))
        return self[start:end]

    def subsample_evenly(self, max_count: int) -> Self:
        """Return at most `max_count` samples, at evenly spaced indices."""
        return self if len(self) <= max_count else self[np.linspace(0, len(self) - 1, max_count).astype(np.int64)]
