"""NARM: neural attentive session-based recommendation (Li et al., 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.config import setting
from dglsess.models.neural import BEST, PAPER, NeuralConfig, NeuralModel
from dglsess.nn.attention import AdditiveAttention
from dglsess.nn.ops import dropout, gather_rows
from dglsess.nn.recurrent import GRU, StepOrder


@dataclass(frozen=True)
class NARMConfig(NeuralConfig):
    """The settings of `narm`."""

    hidden: int = setting(64, "the width of the GRU", 1, 2048)
    output_dropout: float = setting(0.1, "dropout before the bilinear decoder", 0, 0.95)


class NARM(NeuralModel[NARMConfig]):
    """A GRU's last state beside an attended sum of its states, decoded bilinearly."""

    defaults = NARMConfig()
    recipes = {
        "best": BEST | {"hidden": 96},
        "paper": PAPER
        | {"dim": 50, "hidden": 100, "dropout": 0.25, "output_dropout": 0.5, "batch_size": 512, "max_length": 19},
    }

    def __init__(self, config: NARMConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.gru = GRU(config.dim, config.hidden)
        self.attention = AdditiveAttention(config.hidden, config.hidden)
        self.decoder = nn.Linear(2 * config.hidden, config.dim, bias=False)

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> StepOrder:
        """Return the events of `prefixes` in the order of the recurrence."""
        return StepOrder.collate(prefixes)

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        states = self.gru(batch.encoder_input, self.event_vectors(batch, vectors))  # [events, hidden]
        last = gather_rows(states, batch.tensors.last_event)
        combined = torch.cat([last, self.attention(batch, states, last)], dim=1)
        return self.decoder(dropout(combined, self.config.output_dropout, self.training))
