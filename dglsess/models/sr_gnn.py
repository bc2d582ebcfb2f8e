"""SR-GNN: session-based recommendation with graph neural networks (Wu et al., 2019)."""

from torch import Tensor

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.gated import GatedConfig, GatedModel
from dglsess.models.neural import BEST, PAPER
from dglsess.nn.attention import HybridReadout
from dglsess.nn.queries import Query


class SRGNN(GatedModel[GatedConfig]):
    """A gated cell on the session graph; the last state and an attended sum make the query."""

    defaults = GatedConfig()
    recipes = {"best": BEST, "paper": PAPER | {"schedule": "step", "weight_decay": 1e-5}}

    def __init__(self, config: GatedConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.readout = HybridReadout(config.dim)

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor | Query:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        return self.readout(batch, self.compute_event_states(batch, vectors))
