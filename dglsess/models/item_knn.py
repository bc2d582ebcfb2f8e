"""Item-KNN, as Hidasi et al. (2016) define it for sessions."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, vstack

from dglsess.counts.matrices import build_incidence, build_prefix_matrix, get_entry_rows, select_top_k
from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.models.config import setting
from dglsess.models.counting import RepeatAwareModel, RepeatConfig

MAX_SESSION_ITEM_COUNT = 200  # a session's pairs grow with the square of its distinct items
SEGMENT_LENGTH = 50  # a session with more distinct items than that is counted in segments of this many events
PAIR_CHUNK_SIZE = 2_000_000


@dataclass(frozen=True)
class ItemKNNConfig(RepeatConfig):
    """The settings of `item-knn`."""

    neighbors: int = setting(100, "similar items kept for each item", 1)
    shrinkage: float = setting(20.0, "added to each item's session count, against chance matches of rare items")
    itself: bool = setting(True, "an item counts as its own neighbor, so the last item can come again")


class ItemKNN(RepeatAwareModel[ItemKNNConfig]):
    """The items most like the last one, by the cosine of the sessions that they occur in.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> run = dglsess.train("item-knn", dataset, repeats=False)  # doctest: +SKIP
    """

    defaults = ItemKNNConfig()
    STORED_KEYS = {"similarity": "similarity"}
    recipes = {"paper": {"itself": False, "repeats": "true"}}

    def __init__(self, config: ItemKNNConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.similarity = csr_array((0, 0))

    def count(self, history: Sessions, since: int) -> None:
        """Recompute each item's neighbors from all of `history`."""
        incidence = _build_segment_incidence(history, self.item_count)  # [segments, items]
        item_segments = incidence.T.tocsr()
        norm = np.sqrt(item_segments.sum(1) + self.config.shrinkage)
        pair_count = (item_segments @ np.diff(incidence.indptr)).clip(max=self.item_count)  # [items] an upper bound
        chunk_starts = np.unique(pair_count.cumsum() // PAIR_CHUNK_SIZE, return_index=True)[1]
        chunks = []
        for start, stop in pairwise([*chunk_starts, self.item_count]):
            cosine = item_segments[start:stop] @ incidence
            item, other = get_entry_rows(cosine) + start, cosine.indices
            cosine.data *= ((item != other) | self.config.itself) / (norm[item] * norm[other])
            cosine.eliminate_zeros()
            chunks.append(select_top_k(cosine, self.config.neighbors))
        self.similarity = vstack(chunks, format="csr")

    def evidence(self, prefixes: Prefixes) -> csr_array:
        """Return the cosines of the neighbors of each prefix's last item."""
        return build_prefix_matrix(prefixes, prefixes.age[prefixes.nodes.latest] == 0) @ self.similarity


def _build_segment_incidence(sessions: Sessions, item_count: int) -> csr_array:
    """Return [segments, items]. A segment is a whole session, or a part of one with too many distinct items."""
    incidence = build_incidence(sessions, item_count)
    is_long = np.diff(incidence.indptr) > MAX_SESSION_ITEM_COUNT
    if not is_long.any():
        return incidence
    position = np.arange(len(sessions.item)) - sessions.offsets[sessions.owner]
    is_start = (position == 0) | (is_long[sessions.owner] & (position % SEGMENT_LENGTH == 0))
    return build_incidence(replace(sessions, offsets=np.append(np.flatnonzero(is_start), len(position))), item_count)
