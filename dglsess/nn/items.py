"""Item vectors, and the sampling of negatives for a softmax."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from dglsess.nn.fused import normalize_rows
from dglsess.nn.ops import tensor


class ItemEmbedding(nn.Module):
    """A vector for each known item, and zeros for an unknown one. Gradients touch only the rows used.

    A model resizes each of its `ItemEmbedding` modules along with its catalog.

    Args:
        dim: The width of a vector.
        spread: The standard deviation of a new item's vector.
        unit: Whether vectors are normalized to length 1.

    Example:
        >>> items = ItemEmbedding(dim=4, spread=0.1, unit=True)
        >>> items.resize_catalog(3)
        >>> items(torch.tensor([0, 7])).norm(dim=1).round().tolist()
        [1.0, 0.0]
    """

    history: Tensor

    def __init__(self, dim: int, spread: float, unit: bool) -> None:
        super().__init__()
        self.spread, self.unit = spread, unit
        self.weight = nn.Parameter(torch.zeros(1, dim))  # [items + 1, dim]; the last row is the unknown item's
        self.register_buffer("history", torch.zeros(1))  # [items + 1] each row's accumulated squared gradients

    def __len__(self) -> int:
        return len(self.weight) - 1

    def resize_catalog(self, item_count: int) -> None:
        """Extend the table to `item_count` items. Existing items keep their vectors."""
        new_count = item_count - len(self)
        new_rows = (torch.randn(new_count, self.weight.shape[1]) * self.spread).to(self.weight)
        self.weight = nn.Parameter(torch.cat([self.weight.data[:-1], new_rows, self.weight.data[-1:]]))
        self.history = torch.cat([self.history, self.history.new_zeros(new_count)])

    def forward(self, item: Tensor | np.ndarray) -> Tensor:
        """Return the vectors [..., dim] of the indices `item`. An index past the catalog gives zeros."""
        item_count = len(self)
        index = (item if isinstance(item, Tensor) else tensor(item, self.weight)).clamp_max(item_count)
        return self._normalize_vectors(embedding(index, self.weight, padding_idx=item_count, sparse=True))

    def embed_catalog(self) -> Tensor:
        """Return every vector [items + 1, dim], the unknown item's last."""
        return self._normalize_vectors(self.weight)

    def embed_with_catalog(self, item: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors of `item` and the result of `embed_catalog`, with one dense gradient for both."""
        rows, table = GatherWithTable.apply(self.weight, item.clamp_max(len(self)))
        return self._normalize_vectors(rows), self._normalize_vectors(table)

    def _normalize_vectors(self, vectors: Tensor) -> Tensor:
        return normalize_rows(vectors) if self.unit else vectors


def gather_with_table_reference(table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Return `table[index]` and `table`. The last row, which is the unknown item's, gets no gradient."""
    table = torch.cat([table[:-1], table[-1:].detach()])
    return table[index], table


class GatherWithTable(torch.autograd.Function):
    """`gather_with_table_reference`, adding the rows' gradient to the table's in place instead of copying it."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        ctx.index = index
        return table.index_select(0, index), table.detach()

    @staticmethod
    def backward(ctx: Any, row_gradient: Tensor, table_gradient: Tensor) -> tuple[Tensor, None]:
        table_gradient.index_add_(0, ctx.index, row_gradient)[-1].zero_()
        return table_gradient, None


class ItemSampler:
    """Draws negatives for a sampled softmax, in proportion to the square root of their popularity.

    Args:
        popularity: [items] How often each item was a label.
    """

    def __init__(self, popularity: np.ndarray) -> None:
        weight = np.sqrt(popularity + 1)
        self.probability = weight / weight.sum()
        self.cumulative = self.probability.cumsum()

    def draw_items(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` items with `rng`. Return the sorted distinct ones, and their log-Q correction."""
        # One draw from each of `count` equal strata covers the catalog better than independent ones.
        points = (np.arange(count) + rng.random(count)) / count
        item, draws = np.unique(self.cumulative[:-1].searchsorted(points), return_counts=True)
        return item, np.log(draws / (count * self.probability[item]))
