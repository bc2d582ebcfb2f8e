"""VSTAN: nearest sessions with decay (Ludewig et al., 2021, after Garg et al.'s STAN)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from dglsess.counts.matrices import build_csr, build_prefix_matrix, get_entry_rows, select_last_k, select_top_k
from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import compute_offsets, concat_ranges, get_segment_ids, pack_pairs, unpack_pairs
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.models.config import setting
from dglsess.models.counting import RepeatAwareModel, RepeatConfig

MAX_SHORT_SESSION_SIZE = 64  # in distinct items; a neighbor of up to this size always votes for all its items
LONG_SESSION_VOTE_BUDGET = 4096  # for each prefix; beyond it, longer neighbors vote only near the shared item
MIN_WINDOW_DECAYS = 8  # that window spans at least this many times `distance_decay`


@dataclass(frozen=True)
class VSTANConfig(RepeatConfig):
    """The settings of `vstan`."""

    neighbors: int = setting(200, "the most similar sessions that vote", 1)
    recent: int = setting(500, "only an item's latest so many sessions can be neighbors through it", 1)
    position_decay: float = setting(
        3.0, "in the similarity, a prefix item's weight falls by e in this many events", 0.05
    )
    age_decay: float = setting(1.0, "a session's weight falls by e in this fraction of all sessions", 0.02)
    distance_decay: float = setting(3.0, "a vote falls by e at this distance from the latest shared item", 0.05)
    shared_decay: float = setting(5.0, "a session's votes fall by e if that item is this far back in the prefix", 0.05)
    idf: float = setting(1.0, "how much rare items gain")


class _SearchIndex:
    """Derived from a model's stored arrays, so that a batch costs neither a pass over them nor over a long session."""

    def __init__(self, positions: csr_array, index: csr_array) -> None:
        self.positions = positions
        self.incidence = csr_array((np.ones_like(index.data), index.indices, index.indptr), shape=index.shape)
        self.sizes = np.diff(positions.indptr)  # [sessions] distinct items
        long_sizes = np.where(self.sizes > MAX_SHORT_SESSION_SIZE, self.sizes, 0)
        entry, session = concat_ranges(positions.indptr[:-1], long_sizes), get_segment_ids(long_sizes)
        self.offsets = compute_offsets(long_sizes)  # the arrays below cover the long sessions only
        self.keys = pack_pairs(session, positions.indices[entry])  # sorted
        order = np.lexsort((positions.data[entry], session))
        self.entries_by_position = entry[order]
        self.key_to_order = order.argsort()  # the index in `entries_by_position` of each key


@dataclass(frozen=True)
class _Voters:
    """Neighbor sessions, with the entries of `VSTAN.positions` that each votes for."""

    entry: np.ndarray  # [votes] grouped by neighbor
    sizes: np.ndarray  # [neighbors] its vote count
    shared_age: np.ndarray  # [neighbors] the age in the prefix of the latest item that both hold
    shared_position: np.ndarray  # [neighbors] that item's position in the neighbor


class VSTAN(RepeatAwareModel[VSTANConfig]):
    """Similar past sessions vote for their items, weighted by recency and by position on both sides.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> run = dglsess.train("vstan", dataset, neighbors=500)  # doctest: +SKIP
    """

    defaults = VSTANConfig()
    STORED_KEYS = {"positions": "places", "index": "index", "rarity": "rarity"}
    recipes = {"paper": {"repeats": "true"}}

    def __init__(self, config: VSTANConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.positions = csr_array((0, 0))  # [sessions, items] an item's last position in a session, from 1
        self.index = csr_array((0, 0))  # [items, sessions] the same, for each item's latest sessions
        self.rarity = np.zeros(0)  # [items] inverse session frequency
        self._search_index: _SearchIndex | None = None

    def count(self, history: Sessions, since: int) -> None:
        """Rebuild the index from all of `history`."""
        key, from_end = np.unique(pack_pairs(history.owner, history.item)[::-1], return_index=True)
        session, item = unpack_pairs(key)
        position = len(history.item) - from_end - history.offsets[session]
        self.positions = build_csr(session, item, position, (len(history), self.item_count))
        self.index = select_last_k(self.positions.T.tocsr(), self.config.recent)
        self.rarity = np.log(len(history) / np.bincount(item, minlength=self.item_count).clip(min=1))

    def evidence(self, prefixes: Prefixes) -> csr_array:
        """Return the summed votes of each prefix's nearest sessions."""
        config, search = self.config, self._get_search_index()
        age = prefixes.age[prefixes.nodes.latest]
        similarity = build_prefix_matrix(prefixes, np.exp(-age / config.position_decay)) @ search.incidence
        session = similarity.indices
        similarity.data *= np.exp((session / len(search.sizes) - 1) / config.age_decay) / np.sqrt(search.sizes[session])
        similarity = select_top_k(similarity, config.neighbors)

        session, prefix = similarity.indices, get_entry_rows(similarity)
        is_long = search.sizes[session] > MAX_SHORT_SESSION_SIZE
        votes = csr_array((len(prefixes), self.item_count), dtype=np.float32)
        for is_selected, find_voters in ((~is_long, self._find_short_voters), (is_long, self._find_long_voters)):
            if is_selected.any():
                voters = find_voters(prefixes, prefix[is_selected], session[is_selected])
                votes += self._sum_votes(voters, similarity.data[is_selected], prefix[is_selected], len(prefixes))
        votes.data *= 1 + config.idf * self.rarity[votes.indices]
        return votes

    def _get_search_index(self) -> _SearchIndex:
        if self._search_index is None or self._search_index.positions is not self.positions:
            self._search_index = _SearchIndex(self.positions, self.index)
        return self._search_index

    def _find_short_voters(self, prefixes: Prefixes, prefix: np.ndarray, session: np.ndarray) -> _Voters:
        """Look up every item of each neighbor `session` in its `prefix`."""
        sizes = self._get_search_index().sizes[session]
        entry, neighbor = concat_ranges(self.positions.indptr[session], sizes), get_segment_ids(sizes)
        node = prefixes.find_nodes(self.positions.indices[entry], prefix[neighbor])
        is_shared = node >= 0
        age = prefixes.age[prefixes.nodes.latest[node[is_shared]]]
        position = self.positions.data[entry[is_shared]].astype(np.int64)
        shared = np.full(len(session), np.iinfo(np.int64).max)
        np.minimum.at(shared, neighbor[is_shared], pack_pairs(age, position))
        return _Voters(entry, sizes, *unpack_pairs(shared))

    def _find_long_voters(self, prefixes: Prefixes, prefix: np.ndarray, session: np.ndarray) -> _Voters:
        """Look up each `prefix`'s events in its neighbor `session`, latest first, and vote around the first match."""
        search = self._get_search_index()
        shared_age, shared = np.zeros((2, len(session)), dtype=np.int64)
        pending = np.arange(len(session))
        while len(pending):  # every neighbor holds an item of its prefix
            keys = pack_pairs(session[pending], prefixes.item[prefixes.last[prefix[pending]] - shared_age[pending]])
            index = search.keys.searchsorted(keys).clip(max=len(search.keys) - 1)
            shared[pending] = search.key_to_order[index]
            pending = pending[search.keys[index] != keys]
            shared_age[pending] += 1

        sizes = search.sizes[session]
        min_window = math.ceil(min(MIN_WINDOW_DECAYS * self.config.distance_decay, sizes.max()))
        window = np.maximum(LONG_SESSION_VOTE_BUDGET // np.bincount(prefix)[prefix], min_window)
        is_over_budget = np.bincount(prefix, sizes)[prefix] > LONG_SESSION_VOTE_BUDGET
        sizes = np.where(is_over_budget, np.minimum(sizes, window), sizes)
        start = (shared - sizes // 2).clip(search.offsets[session], search.offsets[session + 1] - sizes)
        shared_position = self.positions.data[search.entries_by_position[shared]]
        return _Voters(search.entries_by_position[concat_ranges(start, sizes)], sizes, shared_age, shared_position)

    def _sum_votes(self, voters: _Voters, similarity: np.ndarray, prefix: np.ndarray, prefix_count: int) -> csr_array:
        """Return [prefixes, items]. A sparse product sums the votes without sorting them."""
        shared_position = voters.shared_position.astype(np.float32).repeat(voters.sizes)
        decay = np.exp(abs(self.positions.data[voters.entry] - shared_position) / -self.config.distance_decay)
        parts = decay, self.positions.indices[voters.entry], compute_offsets(voters.sizes).astype(np.int32)
        weight = similarity * np.exp(-voters.shared_age / self.config.shared_decay)
        weights = build_csr(prefix, np.arange(len(prefix)), weight, (prefix_count, len(prefix)))
        return weights @ csr_array(parts, shape=(len(prefix), self.item_count))
