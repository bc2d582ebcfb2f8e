"""What the models on session graphs share: their cells and the settings of those."""

from dataclasses import dataclass

from torch import Tensor

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.graph.builder import build_graph
from dglsess.graph.relations import Relations
from dglsess.models.config import setting
from dglsess.models.neural import NeuralConfig, NeuralModel
from dglsess.nn.cells import CellSpec, GraphInput, SessionConv


@dataclass(frozen=True)
class GatedConfig(NeuralConfig):
    """The settings of a model with gated cells."""

    steps: int = setting(1, "propagation steps", 1, 10)


@dataclass(frozen=True)
class ContextConfig(GatedConfig):
    """The settings of a model whose cells are conditioned on context."""

    input_context: bool = setting(True, "condition the cells on the calendar and the context columns")
    interval: bool = setting(True, "condition the cells on the time between events")
    factored: bool = setting(True, "context rescales one matrix; false keeps a matrix for each context")

    def get_inputs(self) -> set[str]:
        """Return the inputs that these settings turn on, for `Model.uses`."""
        return {name for name, used in (("context", self.input_context), ("times", self.interval)) if used}


class GatedModel[G: GatedConfig](NeuralModel[G]):
    """A model whose events get their states from gated cells on the session's heterograph.

    Args:
        config: Its settings.
        schema: The behaviors and context of the dataset.
        crossing: A relation for each behavior; otherwise one for the chain behavior and one for all others.
        factored: Context rescales one matrix; otherwise each context has its own.

    Example:
        >>> class LastState(GatedModel):
        ...     defaults = GatedConfig()
        ...     def encode(self, prefixes, vectors):
        ...         return self.compute_event_states(prefixes, vectors)[prefixes.last]
    """

    def __init__(self, config: G, schema: Schema, crossing: bool = True, factored: bool = True) -> None:
        super().__init__(config, schema)
        self.relations = Relations.of(self.schema, crossing)
        spec = CellSpec(config.dim, config.steps, tuple(self.schema.factors.values()), self.schema.timed, factored)
        self.conv = SessionConv(self.relations, spec)

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> GraphInput:
        """Return the heterograph of `prefixes`, with its edges as tensors."""
        return self.conv.collate(build_graph(prefixes, self.relations), prefixes, is_training)

    def compute_event_states(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """Return each event's state [events, dim] with its position encoded. Pass the arguments of `encode`."""
        batch = self.ensure_batch(prefixes)
        return self.encode_positions(batch, self.conv(batch.encoder_input, vectors))
