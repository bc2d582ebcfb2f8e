"""TAGNN: target attentive graph neural networks (Yu et al., 2020)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.gated import GatedConfig
from dglsess.models.sr_gnn import SRGNN
from dglsess.nn.cells import GraphInput
from dglsess.nn.target_aware import KeyIndex, PairKeyIndex, TargetAwareQuery


@dataclass(frozen=True)
class TargetGraphInput(GraphInput):
    """The graph, and the events that the target attention takes as keys."""

    keys: KeyIndex


class TAGNN(SRGNN):
    """SR-GNN, where each candidate also attends over the session."""

    def __init__(self, config: GatedConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.key = nn.Linear(config.dim, config.dim, bias=False)
        self.value = nn.Linear(config.dim, config.dim, bias=False)  # the target part of the paper's W_3

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> TargetGraphInput:
        """Return the graph of `prefixes` and the index of their keys."""
        base = super().collate_encoder_input(prefixes, is_training)
        return TargetGraphInput(base.graph, base.cells, base.event_row, KeyIndex.collate(prefixes.lengths))

    def collate_pairs(self, prefixes: Prefixes, prefix: np.ndarray) -> PairKeyIndex:
        """As `NeuralModel.collate_pairs`, with the keys of each pair."""
        return PairKeyIndex.collate(prefixes.lengths, prefix)

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> TargetAwareQuery:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        states = self.compute_event_states(batch, vectors)  # [events, dim]
        return TargetAwareQuery(
            self.readout(batch, states), batch.encoder_input.keys, self.key(states), self.value(states)
        )
