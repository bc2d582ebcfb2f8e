"""Readouts: from the states of a prefix's events to one vector."""

import torch
from torch import Tensor, nn

from dglsess.nn.batch import Batch
from dglsess.nn.ops import gather_rows, segment_mean, segment_softmax, segment_sum


class CrossingAttention(nn.Module):
    """HICG's heterogeneous information crossing, Eq. 7–11.

    Args:
        dim: The width of a state.
        behavior_count: The number of behaviors.
        chain: The index of the behavior τ.
        intra: Attend within a behavior; otherwise take the mean.
        inter: Attend between behaviors.
    """

    STORED_KEYS = {"suppression": "satisfied"}

    def __init__(self, dim: int, behavior_count: int, chain: int, intra: bool, inter: bool) -> None:
        super().__init__()
        self.behavior_count, self.chain, self.intra = behavior_count, chain, intra
        self.keys = nn.Linear(dim, behavior_count * dim, bias=False)  # each W_υ of Eq. 7
        self.inter = InterBehaviorAttention(dim, behavior_count - 1) if inter and behavior_count > 1 else None
        self.suppression = nn.Linear(dim, dim, bias=False) if behavior_count > 1 else None  # W of Eq. 11

    def forward(self, batch: Batch, states: Tensor, last: Tensor) -> Tensor:
        """Return the query [prefixes, dim], from event `states` and the `last` event's vector [prefixes, dim]."""
        segment, segment_count = batch.tensors.event_prefix, len(batch) * self.behavior_count
        if self.behavior_count > 1:
            segment = batch.tensors.event_behavior.add(segment, alpha=self.behavior_count)  # (prefix, behavior)
        if self.intra:
            keys = gather_rows(self.keys(last).view(segment_count, -1), segment)
            weight = segment_softmax((keys * states).sum(1), segment, segment_count)  # Eq. 7
            pooled = segment_sum(weight[:, None] * states, segment, segment_count)  # Eq. 8
        else:
            pooled = segment_mean(states, segment, segment_count)
        if self.suppression is None:
            return pooled

        interest, others = self._split_behaviors(pooled)  # p' [prefixes, dim], q [prefixes, behaviors - 1, dim]
        if self.inter is not None:
            _, is_absent = self._split_behaviors(
                segment.new_ones(segment_count, dtype=torch.bool).index_fill_(0, segment, 0)
            )
            interest = interest + self.inter(interest, others, is_absent)  # Eq. 10
        return interest - self.suppression(others.sum(1))  # Eq. 11, folded into one query

    def _split_behaviors(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Split `values` [prefixes × behaviors, ...] into those of the chain behavior and those of the others."""
        sizes = [self.chain, 1, self.behavior_count - self.chain - 1]
        before, chain, after = values.view(-1, self.behavior_count, *values.shape[1:]).split_with_sizes(sizes, dim=1)
        return chain.squeeze(1), torch.cat([before, after], dim=1)


class InterBehaviorAttention(nn.Module):
    """Eq. 9, with a sigmoid inside: without one the interest cancels in the softmax.

    Args:
        dim: The width of a state.
        other_count: The number of behaviors besides τ.
    """

    STORED_KEYS = {"interest_projection": "of_interest", "behavior_projections": "of_need"}

    def __init__(self, dim: int, other_count: int) -> None:
        super().__init__()
        self.interest_projection = nn.Linear(dim, dim)  # W_τ, b
        self.behavior_projections = nn.Parameter(torch.empty(other_count, dim, dim).uniform_(-1, 1) / dim**0.5)  # W_υ
        self.score = nn.Linear(dim, 1, bias=False)  # v

    def forward(self, interest: Tensor, others: Tensor, is_absent: Tensor) -> Tensor:
        """Return the sum of `others` [prefixes, behaviors - 1, dim] as `interest` attends, skipping `is_absent`."""
        projected = torch.einsum("pbd,bed->pbe", others, self.behavior_projections)
        scores = self.score(torch.sigmoid(self.interest_projection(interest)[:, None] + projected)).squeeze(2)
        # An absent behavior's vector is zero, so a prefix without any adds nothing whatever its weights.
        weight = scores.masked_fill(is_absent, -1e9).softmax(1)
        return (weight[:, :, None] * others).sum(1)


class AdditiveAttention(nn.Module):
    """Σ_t vᵀσ(W h_t + U query + b) h_t with unnormalized weights, as in SR-GNN, NARM and STAMP.

    Args:
        dim: The width of a state.
        query_dim: The width of the query.

    Example:
        >>> pooled = AdditiveAttention(64, 64)(prefixes, states, last)  # doctest: +SKIP
    """

    STORED_KEYS = {"state_projection": "of_state", "query_projection": "of_cue"}

    def __init__(self, dim: int, query_dim: int) -> None:
        super().__init__()
        self.state_projection = nn.Linear(dim, dim)
        self.query_projection = nn.Linear(query_dim, dim, bias=False)
        self.score = nn.Linear(dim, 1, bias=False)

    def forward(self, batch: Batch, states: Tensor, query: Tensor) -> Tensor:
        """Return [prefixes, dim], from `states` [events, dim] and `query` [prefixes, query_dim]."""
        prefix = batch.tensors.event_prefix
        hidden = self.state_projection(states) + gather_rows(self.query_projection(query), prefix)
        return segment_sum(self.score(torch.sigmoid(hidden)) * states, prefix, len(batch))


class HybridReadout(nn.Module):
    """SR-GNN's readout: a linear map of the last state and the attended sum of all states.

    Args:
        dim: The width of a state.

    Example:
        >>> query = HybridReadout(64)(prefixes, self.event_vectors(prefixes, vectors))  # doctest: +SKIP
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.attention = AdditiveAttention(dim, dim)
        self.combine = nn.Linear(2 * dim, dim, bias=False)

    def forward(self, batch: Batch, states: Tensor) -> Tensor:
        """Return [prefixes, dim], from `states` [events, dim]."""
        last = gather_rows(states, batch.tensors.last_event)
        return self.combine(torch.cat([self.attention(batch, states, last), last], dim=1))
