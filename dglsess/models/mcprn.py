"""MCPRN: mixture-channel purpose routing networks (Wang et al., 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.config import setting
from dglsess.models.neural import NeuralConfig, NeuralModel
from dglsess.nn.ops import gather_rows
from dglsess.nn.queries import RoutedQuery
from dglsess.nn.recurrent import StepOrder, compute_gru_update, scan_events


@dataclass(frozen=True)
class MCPRNConfig(NeuralConfig):
    """The settings of `mcprn`."""

    channels: int = setting(3, "purposes that a session can have", 1, 16)
    temperature: float = setting(0.1, "of the router's softmax", 1e-3)


class MCPRN(NeuralModel[MCPRNConfig]):
    """A router spreads items over GRU channels; a candidate mixes the channels by its own routing."""

    defaults = MCPRNConfig()
    STORED_KEYS = {"input_projection": "of_input", "state_projection": "of_state"}

    def __init__(self, config: MCPRNConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        dim, channels = config.dim, config.channels
        self.router = nn.Linear(dim, channels, bias=False)
        self.input_projection = nn.Linear(dim, channels * 3 * dim)
        self.state_projection = nn.Parameter(torch.empty(channels, dim, 3 * dim).uniform_(-1, 1) / dim**0.5)

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> StepOrder:
        """Return the events of `prefixes` in the order of the recurrence."""
        return StepOrder.collate(prefixes)

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> RoutedQuery:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        channels, dim = self.config.channels, self.config.dim
        purposes = self.router.weight / self.config.temperature  # [channels, dim]
        routing = (gather_rows(vectors, batch.tensors.event_node) @ purposes.T).softmax(1)  # [events, channels]
        inputs = torch.cat([routing, self.input_projection(self.event_vectors(batch, vectors))], dim=1)
        states = scan_events(batch.encoder_input, inputs, channels * dim, self._update_states)
        states = gather_rows(states, batch.tensors.last_event)
        return RoutedQuery(states, self.scale_embeddings(purposes))  # so that a candidate is routed as an input is

    def _update_states(self, inputs: Tensor, states: Tensor) -> Tensor:
        channels = self.config.channels
        routing, projected = inputs[:, :channels, None], inputs[:, channels:].unflatten(1, (channels, -1))
        states = states.unflatten(1, (channels, -1))  # [active prefixes, channels, dim]
        update, change = compute_gru_update(
            projected, torch.einsum("rcd,cde->rce", states, self.state_projection), states
        )
        return (states + routing * update * change).flatten(1)
