"""The networks of the two rescorers. Each maps features [features, candidates] to score corrections [candidates]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class RescorerNetwork(nn.Module):
    """Its last layer starts at zero, so an unfitted network changes no score."""

    def initialize_normalization(self, feature_batches: Sequence[Tensor]) -> None:
        """Set any feature normalization from the first batches, before they are fitted."""


class MixerNetwork(RescorerNetwork):
    """One small hidden layer beside a linear term."""

    def __init__(self, feature_count: int, hidden_size: int = 32) -> None:
        super().__init__()
        self.hidden = nn.Linear(feature_count, hidden_size)
        self.output = nn.Parameter(torch.zeros(hidden_size))
        self.direct = nn.Parameter(torch.zeros(feature_count))

    def forward(self, features: Tensor) -> Tensor:
        hidden = torch.addmm(self.hidden.bias[:, None], self.hidden.weight, features).relu_()
        return (self.output[None] @ hidden + self.direct[None] @ features)[0]


class RerankerNetwork(RescorerNetwork):
    """Two wider layers with a residual connection, on centered features."""

    center: Tensor

    def __init__(self, feature_count: int, hidden_size: int = 128) -> None:
        super().__init__()
        self.first = nn.Linear(feature_count, hidden_size)
        self.second = nn.Linear(hidden_size, hidden_size)
        self.output = nn.Parameter(torch.zeros(hidden_size))
        self.register_buffer("center", torch.zeros(feature_count))

    def initialize_normalization(self, feature_batches: Sequence[Tensor]) -> None:
        """Features far from zero would cost it about half its gain in so short a training."""
        total = torch.stack([batch.sum(1, dtype=self.center.dtype) for batch in feature_batches]).sum(0)
        self.center = total / max(sum(batch.shape[1] for batch in feature_batches), 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features.T - self.center).relu_()
        return (hidden + self.second(hidden).relu_()) @ self.output
