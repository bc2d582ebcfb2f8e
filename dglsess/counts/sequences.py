"""The newest sessions, and the tables that are recomputed from them for the reranker."""

import numpy as np
from scipy.sparse import csr_array, vstack

from dglsess.counts.item_statistics import ITEM_STATISTICS, compute_item_statistics
from dglsess.counts.matrices import build_csr, get_entry_rows, select_top_k
from dglsess.counts.table import CountTable, iterate_event_pairs
from dglsess.data.ragged import compute_offsets, pack_pairs
from dglsess.data.sessions import Sessions

MAX_EVENTS = 1_000_000
ROW_SIZE = 100  # entries in a row of an affinity table
WALK_DEGREE = 20  # the strongest neighbors that a two-step walk may use
ROW_CHUNK_SIZE = 10_000  # of a product of tables, which is large until it is pruned


class SequenceCounts(CountTable):
    """Every table has one more row and column than there are items. Those are the unknown item's, and empty."""

    STORED_KEYS = {
        "lengths": "lengths",
        "item": "item",
        "item_statistics": "habits",
        "short_term": "just_now",
        "long_term": "lately",
        "same_session": "together",
        "two_steps": "two_steps",
        "bigrams": "bigrams",
        "after_bigram": "after_bigram",
    }

    def __init__(self) -> None:
        self.lengths, self.item = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int32)
        self.item_statistics = np.zeros((len(ITEM_STATISTICS), 1), dtype=np.float32)  # [statistics, items + 1]
        # Each item's fraction of what came near the row's item: soon after it, or anywhere around it.
        self.short_term, self.long_term, self.same_session = (csr_array((1, 1)) for _ in range(3))
        self.two_steps = csr_array((1, 1))  # the neighbors of its neighbors
        self.bigrams = np.zeros(0, dtype=np.int64)  # sorted; two consecutive items, packed
        self.after_bigram = csr_array((1, 1))  # [bigrams + 1, items + 1] counts

    @property
    def affinities(self) -> dict[str, csr_array]:
        """The item-to-item tables, by name."""
        return {
            "short_term": self.short_term,
            "long_term": self.long_term,
            "same_session": self.same_session,
            "two_steps": self.two_steps,
        }

    def update_counts(self, sessions: Sessions, item_count: int) -> None:
        self._rebuild_tables(np.append(self.lengths, sessions.lengths), np.append(self.item, sessions.item), item_count)

    def backfill_counts(self, sessions: Sessions, item_count: int) -> None:
        self._rebuild_tables(np.append(sessions.lengths, self.lengths), np.append(sessions.item, self.item), item_count)

    def _rebuild_tables(self, lengths: np.ndarray, item: np.ndarray, item_count: int) -> None:
        unused = np.broadcast_to(0, len(item))  # for behaviors, times and context
        sessions = Sessions(compute_offsets(lengths), item, unused, unused, unused).select_newest(MAX_EVENTS)
        self.lengths, self.item, size = sessions.lengths, sessions.item.copy(), item_count + 1

        self.item_statistics = compute_item_statistics(sessions, size)
        self.short_term = _normalize_rows(_count_following(sessions, size, half_life=1 / 50))
        self.long_term = _normalize_rows(_count_following(sessions, size, half_life=1 / 8))
        self.same_session = _normalize_rows(_count_surrounding(sessions, size, half_life=1 / 10))
        self.two_steps = _walk_two_steps(_count_surrounding(sessions, size, half_life=np.inf))

        first = (sessions.owner[2:] == sessions.owner[:-2]).nonzero()[0]
        self.bigrams, row = np.unique(pack_pairs(self.item[first], self.item[first + 1]), return_inverse=True)
        self.after_bigram = build_csr(row, self.item[first + 2], 1, (len(self.bigrams) + 1, size))

    def lookup_counts(self, keys: np.ndarray) -> csr_array:
        """Return [keys, items + 1]: how often each item came right after two items, given as packed pairs."""
        row = self.bigrams.searchsorted(keys)
        is_known = self.bigrams.searchsorted(keys, side="right") > row
        return self.after_bigram[np.where(is_known, row, len(self.bigrams))]


def _count_following(sessions: Sessions, size: int, half_life: float) -> csr_array:
    counts = _count_pairs(sessions, size, 1 / np.arange(1, 6), half_life)
    return counts + counts.T / 2


def _count_surrounding(sessions: Sessions, size: int, half_life: float) -> csr_array:
    counts = _count_pairs(sessions, size, np.ones(16), half_life)
    return counts + counts.T


def _count_pairs(sessions: Sessions, size: int, distance_weights: np.ndarray, half_life: float) -> csr_array:
    """Return [size, size]: how often an item came after the row's. `half_life` is a fraction of the events."""
    item, counts = sessions.item, csr_array((size, size), dtype=np.float32)
    recency = 0.5 ** (np.linspace(1, 0, len(item)) / half_life)
    for distance, events in iterate_event_pairs(sessions, len(distance_weights)):
        weight = recency[events] * distance_weights[distance - 1]
        counts += build_csr(item[events], item[events + distance], weight, counts.shape)
    return counts


def _normalize_rows(counts: csr_array) -> csr_array:
    counts.data /= (counts.sum(1) + 1)[get_entry_rows(counts)]
    return select_top_k(counts, ROW_SIZE)


def _walk_two_steps(counts: csr_array) -> csr_array:
    scale = (counts.sum(1) + 1) ** -0.5
    counts.data *= scale[get_entry_rows(counts)] * scale[counts.indices]
    step = select_top_k(counts, WALK_DEGREE)
    chunks = (step[first : first + ROW_CHUNK_SIZE] for first in range(0, len(scale), ROW_CHUNK_SIZE))
    return vstack([select_top_k(chunk @ step, ROW_SIZE) for chunk in chunks], "csr")
