"""The softmax's denominator over many negatives, with an explicit gradient: it is most of a training step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dglsess.nn.ops import can_branch_on

LOG2_E = math.log2(math.e)  # torch's exp2 is nearly twice as fast as its exp
MAX_BLOCK_WIDTH, MIN_BLOCK_WIDTH = 512, 128  # items in one core's product
TILE_SIZE = 2**20  # scores computed together, so that they stay in the CPU's cache
EXCLUSION_OFFSET = -1e4  # added to a score, it makes the power zero
MAX_SAFE_SUM = 2.0**64  # sums of powers between this and its inverse have neither overflowed nor underflowed


@dataclass(frozen=True)
class Negatives:
    """The items that a batch's labels compete with, and the (prefix, negative) pairs to exclude."""

    vectors: Tensor  # [negatives, dim]
    log_weight: Tensor | None  # [negatives] the log-Q correction, if they were sampled
    excluded_prefix: Tensor  # [excluded pairs]
    excluded_negative: Tensor  # [excluded pairs]


@dataclass(frozen=True)
class Tile:
    """Consecutive items in blocks of equal width.

    A batched product gives each core whole blocks, which is much faster than their sharing one thin product.
    """

    start: int
    block_count: int
    width: int

    def get_view(self, values: Tensor) -> Tensor:
        """Return this tile's part [blocks, width, ...] of `values` [items, ...]."""
        return values.narrow(0, self.start, self.block_count * self.width).unflatten(0, (self.block_count, self.width))

    def compute_products(self, rows: Tensor, items: Tensor) -> Tensor:
        """Return the products [blocks, rows, width] of `rows` [rows, dim] with this tile's part of `items`."""
        return torch.bmm(rows.expand(self.block_count, -1, -1), self.get_view(items).mT)

    def exponentiate_(self, scores: Tensor, negatives: Negatives, is_shifted: bool) -> Tensor:
        """Turn the base-2 `scores` [blocks, prefixes, width] of `negatives` into weighted powers, in place.

        Return what was subtracted first: each row's maximum if `is_shifted`, or else zero.
        """
        if negatives.log_weight is not None:
            scores.add_(self.get_view(negatives.log_weight)[:, None], alpha=LOG2_E)
        # An excluded pair of another tile adds zero. Selecting this tile's pairs would make shapes depend on data.
        index = negatives.excluded_negative - self.start
        clamped = index.clamp(0, self.block_count * self.width - 1)
        offset = (index == clamped).to(scores.dtype).mul_(EXCLUSION_OFFSET)
        block = clamped.div(self.width, rounding_mode="trunc")
        scores.index_put_((block, negatives.excluded_prefix, clamped.sub_(block, alpha=self.width)), offset, True)
        shift = scores.amax(2, keepdim=True) if is_shifted else scores.new_zeros(*scores.shape[:2], 1)
        (scores.sub_(shift) if is_shifted else scores).exp2_()
        return shift


def iterate_tiles(items: Tensor, row_count: int) -> Iterator[Tile]:
    """Yield tiles that cover `items` [items, dim], for products with `row_count` rows. An accelerator gets one."""
    item_count, thread_count = len(items), torch.get_num_threads()
    if not items.is_cpu:
        yield Tile(0, 1, item_count)
        return
    max_width = min(MAX_BLOCK_WIDTH, max(TILE_SIZE // (row_count * thread_count), MIN_BLOCK_WIDTH))
    width = max(item_count // (math.ceil(item_count / (max_width * thread_count)) * thread_count), 1)
    blocks_per_tile = max(TILE_SIZE // (row_count * max_width * thread_count), 1) * thread_count
    block_count = item_count // width
    for first in range(0, block_count, blocks_per_tile):
        yield Tile(first * width, min(blocks_per_tile, block_count - first), width)
    if remainder := item_count % width:
        yield Tile(item_count - remainder, 1, remainder)


class Scoring:
    """How the products of some rows with the items become scores. Here each row is a prefix's query."""

    row_prefix: Tensor | slice = slice(None)

    def sum_powers_(self, products: Tensor, exponentiate_: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Return each block's shift and sum of powers, both [blocks, prefixes, 1].

        Args:
            products: [blocks, rows, width] It is overwritten with the derivatives of those sums.
            exponentiate_: `Tile.exponentiate_`, given all arguments but the scores.
        """
        return exponentiate_(products), products.sum(2, keepdim=True)


def log_partition_reference(scores: Tensor, negatives: Negatives) -> Tensor:
    """Return log Σ weight × exp(score) [prefixes] over the `scores` [prefixes, negatives] that `negatives` allows."""
    weighted = scores if negatives.log_weight is None else scores + negatives.log_weight
    excluded = negatives.excluded_prefix, negatives.excluded_negative
    return weighted.index_put(excluded, scores.new_tensor(-math.inf)).logsumexp(1)


class LogPartition(torch.autograd.Function):
    """`log_partition_reference` of the scores that `scoring` makes of `rows @ items.T`, in tiles and in place."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, items: Tensor, negatives: Negatives, precision: torch.dtype, scoring: Scoring
    ) -> Tensor:
        left, right = (rows * LOG2_E).to(precision), items.to(precision)
        ctx.tiles = list(iterate_tiles(items, len(rows)))
        ctx.derivatives, parts = [], []
        for tile in ctx.tiles:
            # Few scores need the two extra passes of a shift, but an accelerator would have to wait for the check.
            for is_shifted in (False, True) if can_branch_on(rows) else (True,):
                products = tile.compute_products(left, right)
                exponentiate_ = partial(tile.exponentiate_, negatives=negatives, is_shifted=is_shifted)
                shift, sums = scoring.sum_powers_(products, exponentiate_)
                if is_shifted or (sums.min() > 1 / MAX_SAFE_SUM and sums.max() < MAX_SAFE_SUM):
                    break
            ctx.derivatives.append(products)
            parts.append((shift, sums))
        shift, sums = (torch.cat(part).to(rows.dtype) for part in zip(*parts, strict=True))
        shift = shift / LOG2_E
        total = (shift + sums.log()).logsumexp(0)
        ctx.save_for_backward(rows, right, (shift - total).exp())
        ctx.row_prefix = scoring.row_prefix
        return total.squeeze(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        # The softmax is each block's powers times a factor for each prefix. Putting the factor on
        # the narrow side of both products saves a pass over the wide one.
        rows, items, factors = ctx.saved_tensors
        factors = (factors * gradient[:, None])[:, ctx.row_prefix].split([tile.block_count for tile in ctx.tiles])
        row_gradient, item_gradient = torch.zeros_like(rows), torch.empty_like(items)
        for tile, derivatives, factor in zip(ctx.tiles, ctx.derivatives, factors, strict=True):
            row_gradient += (torch.bmm(derivatives, tile.get_view(items)) * factor).sum(0)
            torch.bmm(derivatives.mT, (rows * factor).to(items.dtype), out=tile.get_view(item_gradient))
        return row_gradient, item_gradient.to(rows.dtype), None, None, None
