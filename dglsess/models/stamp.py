"""STAMP: short-term attention/memory priority (Liu et al., 2018)."""

import torch
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.neural import BEST, PAPER, NeuralConfig, NeuralModel
from dglsess.nn.attention import AdditiveAttention
from dglsess.nn.ops import gather_rows, segment_mean, tanh


class STAMP(NeuralModel[NeuralConfig]):
    """The product of a general interest, attended from the mean and the last item, and the current one."""

    recipes = {"best": BEST, "paper": PAPER | {"batch_size": 512, "learning_rate": 0.005, "spread": 0.002}}

    def __init__(self, config: NeuralConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.attention = AdditiveAttention(config.dim, 2 * config.dim)
        self.general, self.current = nn.Linear(config.dim, config.dim), nn.Linear(config.dim, config.dim)

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        events = self.event_vectors(batch, vectors)  # [events, dim]
        last = gather_rows(events, batch.tensors.last_event)
        mean = segment_mean(events, batch.tensors.event_prefix, len(batch))
        memory = mean + self.attention(batch, events, torch.cat([last, mean], dim=1))
        return tanh(self.general(memory)) * tanh(self.current(last))
