"""The distinct items of whole prefixes, as ranges of one array, so that no prefix is copied."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dglsess.data.ragged import compute_offsets, concat_ranges, get_segment_ids, pack_pairs
from dglsess.data.sessions import Samples, Sessions


@dataclass(frozen=True)
class SeenItems:
    """The prefix of sample i holds the catalog items `item[start[i]:stop[i]]`, each once.

    Attributes:
        item: Each session's distinct catalog items, in the order of their first events.
        start: [samples] The index in `item` where the sample's session starts.
        stop: [samples] The index in `item` where the sample's prefix ends.
    """

    item: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_samples(cls, sessions: Sessions, samples: Samples, item_count: int) -> Self:
        """Index the prefixes of `samples`, which point into `sessions`, for a catalog of `item_count` items."""
        session, inverse = np.unique(samples.session, return_inverse=True)
        events = sessions.gather_windows(session, sessions.lengths[session], len(sessions.item))
        first_event = np.sort(np.unique(pack_pairs(events.owner, events.item), return_index=True)[1])
        first_event = first_event[events.item[first_event] < item_count]
        offset = events.offsets[inverse]
        return cls(
            events.item[first_event],
            first_event.searchsorted(offset),
            first_event.searchsorted(offset + samples.length),
        )

    def gather_pairs(self, batch: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the (prefix, item) pairs of the samples `batch`, whose prefixes are indexed from 0."""
        lengths = self.stop[batch] - self.start[batch]
        return get_segment_ids(lengths), self.item[concat_ranges(self.start[batch], lengths)]

    def count_at_least(self, item_value: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        """Count each prefix's items whose value reaches its threshold, in one pass for each bit (a wavelet matrix).

        Args:
            item_value: [items] Non-negative integers.
            threshold: [samples] Non-negative integers.
        """
        value, start, stop = item_value[self.item], self.start, self.stop
        count = np.zeros(len(threshold), dtype=np.int64)
        for bit in reversed(range(int(max(value.max(initial=0), threshold.max(initial=0))).bit_length())):
            # start..stop holds the values whose higher bits equal the threshold's. Partition them by this bit.
            is_zero, needs_one = (value >> bit) & 1 == 0, (threshold >> bit) & 1 == 1
            zeros_before = compute_offsets(is_zero)
            zero_start, zero_stop = zeros_before[start], zeros_before[stop]
            one_start, one_stop = zeros_before[-1] + start - zero_start, zeros_before[-1] + stop - zero_stop
            count += np.where(needs_one, 0, one_stop - one_start)
            start, stop = np.where(needs_one, one_start, zero_start), np.where(needs_one, one_stop, zero_stop)
            value = np.concatenate([value[is_zero], value[~is_zero]])
        return count + stop - start
