"""A query in which each scored item also attends over the prefix, as in TAGNN."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dglsess.data.ragged import compute_offsets, concat_ranges, get_segment_ids
from dglsess.nn.batch import TensorGroup, to_index_tensor
from dglsess.nn.ops import can_branch_on, gather_rows, round_up_size, segment_mean, segment_softmax, segment_sum
from dglsess.nn.partition import LOG2_E, LogPartition, Negatives, Scoring, iterate_tiles
from dglsess.nn.queries import PairIndex, Query

MAX_SAFE_EXPONENT = 100  # sums of powers of 2 up to this one fit in float32


@dataclass(frozen=True)
class KeyIndex(TensorGroup):
    """The keys of each prefix. A later key is any but its prefix's first."""

    key_prefix: Tensor  # [keys]
    first_key: Tensor  # [prefixes]
    later_key: Tensor  # [later keys]
    later_prefix: Tensor  # [later keys]
    later_start: Tensor  # [prefixes] the index of each one's first entry in `later_key`

    @classmethod
    def collate(cls, lengths: np.ndarray) -> Self:
        """Build it on the host from `lengths` [prefixes], the numbers of keys."""
        first = compute_offsets(lengths)[:-1]
        later = concat_ranges(first + 1, lengths - 1), get_segment_ids(lengths - 1), compute_offsets(lengths - 1)[:-1]
        return cls(*map(to_index_tensor, (get_segment_ids(lengths), first, *later)))


@dataclass(frozen=True)
class PairKeyIndex(PairIndex):
    """Pairs to score, with one entry for each pair and each key of its prefix."""

    entry_pair: Tensor  # [entries]
    entry_key: Tensor  # [entries]

    @classmethod
    def collate(cls, lengths: np.ndarray, prefix: np.ndarray) -> Self:
        """Build it on the host from `lengths` [prefixes], the numbers of keys, and each pair's `prefix`."""
        key = concat_ranges(compute_offsets(lengths)[prefix], lengths[prefix])
        return cls(*map(to_index_tensor, (prefix, get_segment_ids(lengths[prefix]), key)))


@dataclass(frozen=True)
class TargetAwareQuery(Query):
    """An item v scores v·q + Σ_t softmax_t(v·key_t) v·value_t.

    Both sums run over products with the item vectors, so no prefixes × items × dim tensor arises.
    """

    index: KeyIndex
    keys: Tensor  # [keys, dim]
    values: Tensor  # [keys, dim]

    def with_length(self, length: float) -> TargetAwareQuery:
        """Return the queries scaled so that, under uniform attention, they have the norm `length`."""
        uniform = self.vectors + segment_mean(self.values, self.index.key_prefix, len(self.vectors))
        factor = length / uniform.norm(dim=1, keepdim=True).clamp(min=1e-6)
        values = self.values * gather_rows(factor, self.index.key_prefix)
        return replace(self, vectors=self.vectors * factor, values=values)

    @torch.no_grad()
    def score_items(self, items: Tensor) -> Tensor:
        """As `Query.score_items`, without a gradient."""
        rows, attention = self._stack_rows() * LOG2_E, TargetAttention(self.index)
        scores = items.new_empty(len(self.vectors), len(items))
        for tile in iterate_tiles(items, len(rows)):
            base_scores, keys, values = attention.split_products(tile.compute_products(rows, items))
            _, attended = attention.attend_keys(keys, values)
            torch.div(attended.add_(base_scores), LOG2_E, out=tile.get_view(scores.T).mT)
        return scores

    def score_pairs(self, pairs: PairIndex, items: Tensor) -> Tensor:
        """As `Query.score_pairs`.

        Raises:
            TypeError: `pairs` is not a `PairKeyIndex`.
        """
        if not isinstance(pairs, PairKeyIndex):
            raise TypeError("A model that returns a TargetAwareQuery must return a PairKeyIndex from collate_pairs.")
        segment, entry_items = pairs.entry_pair, gather_rows(items, pairs.entry_pair)
        keys, values = ((gather_rows(side, pairs.entry_key) * entry_items).sum(1) for side in (self.keys, self.values))
        attended = segment_sum(segment_softmax(keys, segment, len(items)) * values, segment, len(items))
        return super().score_pairs(pairs, items) + attended

    def compute_log_partition(self, negatives: Negatives, precision: torch.dtype) -> Tensor:
        """As `Query.compute_log_partition`."""
        rows, attention = self._stack_rows(), TargetAttention(self.index)
        return LogPartition.apply(rows, negatives.vectors, negatives, precision, attention)

    def _stack_rows(self) -> Tensor:
        """Return queries, keys and values, the last two relative to their prefix's first, which then needs no row."""
        index = self.index
        base = gather_rows(index.first_key, index.later_prefix)
        keys, values = (
            gather_rows(side, index.later_key) - gather_rows(side, base) for side in (self.keys, self.values)
        )
        return _concatenate_padded([self.vectors + gather_rows(self.values, index.first_key), keys, values])


def _concatenate_padded(parts: list[Tensor]) -> Tensor:
    """Concatenate the rows of `parts`, padded with zeros to a multiple of 64."""
    size = sum(map(len, parts))
    return torch.cat([*parts, parts[0].new_zeros(round_up_size(size, 64) - size, *parts[0].shape[1:])])


class TargetAttention(Scoring):
    """Scores from the base-2 products of `TargetAwareQuery._stack_rows`. Each prefix also has a zero key and value.

    Args:
        index: The keys of each prefix. Only its later keys have rows.
    """

    def __init__(self, index: KeyIndex) -> None:
        self.prefix_count, self.key_prefix, self.key_start = len(index.first_key), index.later_prefix, index.later_start
        query_prefix = torch.arange(self.prefix_count, device=self.key_prefix.device)
        self.row_prefix = _concatenate_padded([query_prefix, self.key_prefix, self.key_prefix])

    def split_products(self, products: Tensor) -> tuple[Tensor, ...]:
        """Return views of `products` [blocks, rows, width] for the queries, the keys and the values."""
        sizes = [self.prefix_count, len(self.key_prefix), len(self.key_prefix)]
        return products[:, : sum(sizes)].split(sizes, dim=1)

    def attend_keys(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax of `keys` [blocks, keys, width], and the weighted `values` [blocks, prefixes, width]."""
        zero_key_power: Tensor | float = 1.0
        if keys.numel() and (not can_branch_on(keys) or keys.max() > MAX_SAFE_EXPONENT):
            maximum = keys.new_zeros(len(keys), self.prefix_count, keys.shape[2])
            maximum.scatter_reduce_(1, self.key_prefix[:, None].expand_as(keys), keys, "amax")
            keys, zero_key_power = keys - self._broadcast_to_keys(maximum), maximum.neg().exp2_()
        weights = keys.exp2()
        weights *= self._broadcast_to_keys(self._sum_keys(weights).add_(zero_key_power).reciprocal_())
        return weights, self._sum_keys(weights * values)

    def sum_powers_(self, products: Tensor, exponentiate_: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """As `Scoring.sum_powers_`."""
        scores, keys, values = self.split_products(products)
        weights, attended = self.attend_keys(keys, values)
        shift, sums = super().sum_powers_(scores.add_(attended), exponentiate_)
        torch.sub(values, self._broadcast_to_keys(attended), out=keys)
        torch.mul(weights, self._broadcast_to_keys(scores.contiguous()), out=values)
        keys.mul_(values).mul_(1 / LOG2_E)
        return shift, sums

    def _sum_keys(self, key_values: Tensor) -> Tensor:
        """Return the sum [blocks, prefixes, width] over each prefix's keys."""
        block_count, key_count, width = key_values.shape
        rows = torch.arange(block_count * key_count, device=key_values.device)
        starts = _repeat_index(self.key_start, block_count, key_count)
        sums = embedding_bag(rows, key_values.flatten(0, 1), starts, mode="sum")
        return sums.view(block_count, self.prefix_count, width)

    def _broadcast_to_keys(self, prefix_values: Tensor) -> Tensor:
        """Return each key's row [blocks, keys, width] of `prefix_values`."""
        block_count, prefix_count, width = prefix_values.shape
        index = _repeat_index(self.key_prefix, block_count, prefix_count)
        return prefix_values.flatten(0, 1).index_select(0, index).view(block_count, len(self.key_prefix), width)


def _repeat_index(index: Tensor, block_count: int, stride: int) -> Tensor:
    return (torch.arange(block_count, device=index.device)[:, None] * stride + index).flatten()
