"""CA-GGNN: a context-aware gated graph network (Li et al., 2021)."""

import torch
from torch import Tensor

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.gated import ContextConfig, GatedModel
from dglsess.models.neural import BEST, PAPER
from dglsess.nn.attention import HybridReadout


class CAGGNN(GatedModel[ContextConfig]):
    """One relation, a cell conditioned on the input context and the interval, and SR-GNN's readout."""

    defaults = ContextConfig()
    recipes = {
        "best": BEST,
        "paper": PAPER | {"schedule": "step", "spread": 0.1, "factored": False, "weight_decay": 1e-5},
    }

    def __init__(self, config: ContextConfig, schema: Schema) -> None:
        super().__init__(config, schema, factored=config.factored)
        self.readout = HybridReadout(config.dim)
        if not config.factored:  # the paper draws every weight as it draws the item vectors
            for parameter in [*self.conv.parameters(), *self.readout.parameters()]:
                torch.nn.init.normal_(parameter, std=config.spread)

    @classmethod
    def uses(cls, config: ContextConfig) -> set[str]:
        """Return the inputs that `config` turns on."""
        return config.get_inputs()

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        return self.readout(batch, self.compute_event_states(batch, vectors))
