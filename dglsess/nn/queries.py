"""An encoder's output for a batch of prefixes: queries that score item vectors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglsess.nn.batch import TensorGroup
from dglsess.nn.ops import gather_rows, multiply_transposed
from dglsess.nn.partition import LogPartition, Negatives, Scoring


@dataclass(frozen=True)
class PairIndex(TensorGroup):
    """The prefixes of the (prefix, item) pairs to score."""

    prefix: Tensor  # [pairs]


@dataclass(frozen=True)
class Query:
    """One vector for each prefix. An item's score is its dot product with the item's vector.

    Example:
        >>> Query(torch.tensor([[1.0, 2.0]])).score_items(torch.eye(2)).tolist()
        [[1.0, 2.0]]
    """

    vectors: Tensor  # [prefixes, dim]

    def with_length(self, length: float) -> Query:
        """Return the queries scaled to the Euclidean norm `length`."""
        return Query(normalize(self.vectors, dim=1) * length)

    def score_items(self, items: Tensor) -> Tensor:
        """Return the scores [prefixes, items] of the vectors `items` [items, dim]."""
        return multiply_transposed(self.vectors, items)

    def score_pairs(self, pairs: PairIndex, items: Tensor) -> Tensor:
        """Return the score [pairs] of each row of `items` [pairs, dim] for its prefix in `pairs`."""
        return (gather_rows(self.vectors, pairs.prefix) * items).sum(1)

    def compute_log_partition(self, negatives: Negatives, precision: torch.dtype) -> Tensor:
        """Return log Σ exp(score) [prefixes] over `negatives`, with products of dtype `precision`."""
        return LogPartition.apply(self.vectors, negatives.vectors, negatives, precision, Scoring())


@dataclass(frozen=True)
class RoutedQuery(Query):
    """`vectors` concatenates one query for each channel, and an item v mixes them by softmax(v·route).

    That equals a dot product with concatenated copies of v, each times its channel's weight.
    """

    routes: Tensor  # [channels, dim]

    def with_length(self, length: float) -> RoutedQuery:
        """Return the queries scaled so that the mean over channels has the norm `length`."""
        mean = self.vectors.unflatten(1, self.routes.shape).mean(1)
        return RoutedQuery(self.vectors * (length / mean.norm(dim=1, keepdim=True).clamp(min=1e-6)), self.routes)

    @torch.no_grad()
    def score_items(self, items: Tensor) -> Tensor:
        """As `Query.score_items`, without a gradient."""
        scores, channels = items.new_zeros(len(self.vectors), len(items)), self.vectors.chunk(len(self.routes), dim=1)
        for channel, weight in zip(channels, self._route_items(items), strict=True):
            scores.addcmul_(multiply_transposed(channel.contiguous(), items), weight)
        return scores

    def score_pairs(self, pairs: PairIndex, items: Tensor) -> Tensor:
        """As `Query.score_pairs`."""
        return super().score_pairs(pairs, self._expand_items(items))

    def compute_log_partition(self, negatives: Negatives, precision: torch.dtype) -> Tensor:
        """As `Query.compute_log_partition`."""
        expanded = replace(negatives, vectors=self._expand_items(negatives.vectors))
        return super().compute_log_partition(expanded, precision)

    def _route_items(self, items: Tensor) -> Tensor:
        return (self.routes @ items.T).softmax(0)  # [channels, items]

    def _expand_items(self, items: Tensor) -> Tensor:
        return (self._route_items(items).T.contiguous()[:, :, None] * items[:, None]).flatten(1)
