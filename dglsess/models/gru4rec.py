"""GRU4Rec: session-based recommendations with recurrent neural networks (Hidasi et al., 2016 and 2018)."""

from torch import Tensor

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.neural import BEST, PAPER, NeuralConfig, NeuralModel
from dglsess.nn.ops import gather_rows
from dglsess.nn.recurrent import GRU, StepOrder


class GRU4Rec(NeuralModel[NeuralConfig]):
    """A GRU over the prefix; its last state is the query."""

    # The 2018 form: shared input and output vectors, and cross-entropy over 2,048 sampled items.
    recipes = {"best": BEST, "paper": PAPER | {"negatives": 2048, "dropout": 0.25}}

    def __init__(self, config: NeuralConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.gru = GRU(config.dim, config.dim)

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> StepOrder:
        """Return the events of `prefixes` in the order of the recurrence."""
        return StepOrder.collate(prefixes)

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        states = self.gru(batch.encoder_input, self.event_vectors(batch, vectors))  # [events, dim]
        return gather_rows(states, batch.tensors.last_event)
