"""What the stages of ranking pass to each other: for each prefix, some items with scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dglsess.data.ragged import get_segment_ids, pack_pairs, unpack_pairs


@dataclass(frozen=True)
class Candidates:
    """A ragged list of (prefix, item index, score), grouped by prefix. A score of -inf marks a removed candidate.

    Example:
        >>> candidates = Candidates(np.array([0, 3]), np.array([7, 8, 9]), np.array([0.1, 0.9, 0.5]))
        >>> candidates.item[candidates.find_top(2)].tolist()
        [8, 9]
    """

    offsets: np.ndarray  # [prefixes + 1]
    item: np.ndarray  # [candidates]
    score: np.ndarray  # [candidates]

    @classmethod
    def from_keys(cls, keys: np.ndarray, prefix_count: int) -> Self:
        """Return the distinct pairs among the packed (prefix, item) `keys`, sorted, with scores of 0."""
        keys = np.sort(keys)
        is_first = np.ones(len(keys), dtype=bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        keys = keys[is_first]
        prefix, item = unpack_pairs(keys)
        candidates = cls(prefix.searchsorted(np.arange(prefix_count + 1)), item, np.zeros(len(keys), np.float32))
        vars(candidates).update(prefix=prefix, keys=keys)
        return candidates

    def __len__(self) -> int:
        return len(self.item)

    @cached_property
    def lengths(self) -> np.ndarray:
        """[prefixes] The number of candidates of each prefix."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def prefix(self) -> np.ndarray:
        """[candidates] The prefix of each candidate."""
        return get_segment_ids(self.lengths)

    @cached_property
    def keys(self) -> np.ndarray:
        """[candidates] The packed (prefix, item) pairs."""
        return pack_pairs(self.prefix, self.item)

    @cached_property
    def mask(self) -> np.ndarray:
        """[prefixes, the most candidates] True where `pad` puts a candidate."""
        return np.arange(self.lengths.max(initial=0)) < self.lengths[:, None]

    def with_scores(self, score: np.ndarray) -> Self:
        """Return the same candidates with other scores."""
        result = object.__new__(type(self))  # keeps the cached properties
        vars(result).update(vars(self), score=score)
        return result

    def pad(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Return `values` [candidates] with a row for each prefix."""
        padded = np.full(self.mask.shape, fill_value, dtype=values.dtype)
        padded[self.mask] = values
        return padded

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the index of each packed pair, or -1. The candidates must be sorted, as `from_keys` leaves them."""
        if not len(self):
            return np.full(keys.shape, -1)
        index = self.keys.searchsorted(keys)
        return np.where(self.keys.take(index, mode="clip") == keys, index, -1)

    def find_top(self, k: int) -> np.ndarray:
        """Return the indices of each prefix's `k` best candidates that are not removed, best first."""
        negated = self.pad(-self.score, np.inf)
        rows = np.arange(len(negated))[:, None]
        if negated.shape[1] > 2 * k:
            columns = negated.argpartition(k - 1)[:, :k]
            columns = columns[rows, negated[rows, columns].argsort()]
        else:
            columns = negated.argsort()[:, :k]
        return (columns + self.offsets[:-1, None])[negated[rows, columns] < np.inf]

    def select(self, indices: np.ndarray) -> Self:
        """Return the candidates at `indices`, which must be grouped by prefix."""
        offsets = self.prefix[indices].searchsorted(np.arange(len(self.offsets)))
        return type(self)(offsets, self.item[indices], self.score[indices])

    def concatenate(self, other: Self) -> Self:
        """Return, for each prefix, these candidates followed by those of `other`."""
        own = np.arange(len(self)) + other.offsets[self.prefix]
        others = np.arange(len(other)) + self.offsets[1:][other.prefix]
        item, score = (np.empty(len(self) + len(other), dtype) for dtype in (np.int64, np.float32))
        item[own], item[others], score[own], score[others] = self.item, other.item, self.score, other.score
        return type(self)(self.offsets + other.offsets, item, score)
