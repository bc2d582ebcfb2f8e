"""HICG-CL's contrastive loss (Eq. 14) on the components of a union graph."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dglsess.data.ragged import compute_offsets, concat_ranges
from dglsess.graph.union import Union
from dglsess.nn.batch import TensorGroup, to_float_tensor, to_index_tensor
from dglsess.nn.fused import normalize_rows
from dglsess.nn.ops import gather_rows, round_up_size
from dglsess.nn.partition import LOG2_E


def draw_positives(component: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw for each node another node of its `component` [nodes] with `rng`. An isolated node gets itself."""
    order, sizes = component.argsort(kind="stable"), np.bincount(component)
    start, size = compute_offsets(sizes)[component], sizes[component]
    step = 1 + (rng.random(len(component)) * (size - 1)).astype(np.int64)
    return order[start + (order.argsort() - start + step) % size]


def draw_negatives(group: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a `fraction` of the nodes of each `group` [nodes] with `rng`. Return [groups, negatives], padded with -1.

    A component's negatives are those of them that lie in the group's other components.
    """
    sizes = np.bincount(group)
    counts = np.ceil(sizes * fraction).astype(np.int64)
    shuffled = (group + rng.random(len(group))).argsort()
    return _pad_rows(shuffled[concat_ranges(compute_offsets(sizes)[:-1], counts)], counts)


@dataclass(frozen=True)
class ContrastiveInput(TensorGroup):
    """The pairs of the contrastive loss. Each merged node of the union graph is an anchor."""

    node: Tensor  # [merged nodes] one of the batch's nodes that holds its item
    positive: Tensor  # [merged nodes]
    weight: Tensor  # [merged nodes] in the loss
    anchor_index: Tensor  # [merged nodes] its index in the flattened `anchors`
    anchors: Tensor  # [groups, anchors] merged nodes, padded with 0
    negatives: Tensor  # [groups, negatives] merged nodes, padded with 0
    is_excluded: Tensor  # [groups, anchors, negatives] padding, or a pair within one component

    @classmethod
    def collate(cls, union: Union, fraction: float, mean: bool, dtype: torch.dtype, rng: np.random.Generator) -> Self:
        """Draw the pairs on the host.

        Args:
            union: The batch's union graph.
            fraction: Of each group's nodes, to draw as negatives.
            mean: Average the losses of a group's components; otherwise sum them, as Eq. 14 is printed.
            dtype: That of the item vectors.
            rng: The source of the draws.
        """
        component, sizes = union.component, np.bincount(union.component)
        positive, negatives = draw_positives(component, rng), draw_negatives(union.group, fraction, rng)
        anchors = _pad_rows(np.arange(len(component)), np.bincount(union.group))
        codes = component.astype(np.int32)
        is_excluded = codes[anchors][:, :, None] == codes[negatives][:, None, :]
        group, padding = (negatives < 0).nonzero()
        is_excluded[group, :, padding] = True
        weight = (sizes[component] > 1) / sizes[component]  # 1/|P|; an isolated item has no positive
        if mean:
            weight /= np.bincount(union.group, weight).clip(min=1)[union.group]
        return cls(
            to_index_tensor(union.node),
            to_index_tensor(positive),
            to_float_tensor(weight / len(anchors), dtype),
            to_index_tensor(np.flatnonzero(anchors >= 0)),
            to_index_tensor(anchors.clip(min=0)),
            to_index_tensor(negatives.clip(min=0)),
            torch.from_numpy(is_excluded),
        )


def compute_contrastive_loss(
    pairs: ContrastiveInput, vectors: Tensor, temperature: float, precision: torch.dtype
) -> Tensor:
    """Return InfoNCE with cosine similarity, averaged over groups.

    Args:
        pairs: The anchors, positives and negatives.
        vectors: [nodes, dim] The item vectors of the batch's nodes.
        temperature: Divides the cosines.
        precision: The dtype of the products with the negatives.
    """
    normalized = normalize_rows(gather_rows(vectors, pairs.node))  # [merged nodes, dim]
    anchors, negatives = (
        gather_rows(normalized, index.flatten()).unflatten(0, index.shape) for index in (pairs.anchors, pairs.negatives)
    )
    negative_sums = SumNegativePowers.apply(anchors, negatives, pairs.is_excluded, temperature, precision)
    negative_sums = gather_rows(negative_sums.flatten(), pairs.anchor_index)
    positive_logits = ((normalized * gather_rows(normalized, pairs.positive)).sum(1) - 1) / temperature
    return ((positive_logits.exp() + negative_sums).log() - positive_logits) @ pairs.weight


def sum_negative_powers_reference(
    anchors: Tensor, negatives: Tensor, is_excluded: Tensor, temperature: float
) -> Tensor:
    """Return Σ exp((cosine − 1) / `temperature`) [groups, anchors] over the pairs that `is_excluded` leaves.

    `anchors` and `negatives` are [groups, count, dim], with rows of length 1.
    """
    return ((anchors @ negatives.mT - 1) / temperature).exp().masked_fill(is_excluded, 0).sum(2)


class SumNegativePowers(torch.autograd.Function):
    """`sum_negative_powers_reference` with one buffer, of dtype `precision`, for all pairs.

    Cosines are at most 1, so the powers fit in float32 down to the lowest temperature allowed.
    """

    @staticmethod
    def forward(
        ctx: Any, anchors: Tensor, negatives: Tensor, is_excluded: Tensor, temperature: float, precision: torch.dtype
    ) -> Tensor:
        scale = LOG2_E / temperature
        right = negatives.to(precision)
        powers = torch.bmm((anchors * scale).to(precision), right.mT).exp2_().masked_fill_(is_excluded, 0)
        ctx.save_for_backward(anchors, right, powers)
        ctx.temperature, ctx.shift = temperature, 2**-scale
        return powers.sum(2).to(anchors.dtype) * ctx.shift

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        anchors, negatives, powers = ctx.saved_tensors
        factor = gradient[:, :, None] * (ctx.shift / ctx.temperature)
        negative_gradient = torch.bmm(powers.mT, (anchors * factor).to(powers.dtype))
        return torch.bmm(powers, negatives) * factor, negative_gradient.to(anchors.dtype), None, None, None


def _pad_rows(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    table = np.full((len(lengths), round_up_size(lengths.max(), 16)), -1)
    table[np.arange(table.shape[1]) < lengths[:, None]] = values
    return table
