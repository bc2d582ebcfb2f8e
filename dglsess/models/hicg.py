"""HICG: Heterogeneous Information Crossing on Graphs."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.config import setting
from dglsess.models.gated import ContextConfig, GatedModel
from dglsess.models.neural import BEST, PAPER
from dglsess.nn.attention import CrossingAttention
from dglsess.nn.ops import gather_rows


@dataclass(frozen=True)
class HICGConfig(ContextConfig):
    """The settings of `hicg`."""

    behaviors: bool = setting(True, "tell behaviors apart; false treats every event as a view")
    crossing: bool = setting(True, "a relation for each behavior crossing; false has one for all others")
    intra: bool = setting(True, "attention within a behavior (Eq. 7); false takes the mean")
    inter: bool = setting(True, "attention between behaviors (Eq. 9–10)")
    last_state: bool = setting(True, "the last event's state leads the attention, and joins the query")
    gain: float = setting(0.0, "add this multiple of the identity to the initial U_o")


class HICG[H: HICGConfig](GatedModel[H]):
    """Context-gated cells on the session's heterograph, with attention within and between behaviors."""

    defaults = HICGConfig()
    recipes = {
        "best": BEST,
        "paper": PAPER
        | {"dropout": 0.2, "learning_rate": 3e-4, "weight_decay": 1e-5, "gain": 60}
        | {"input_context": False, "interval": False, "last_state": False},
    }

    def __init__(self, config: H, schema: Schema) -> None:
        super().__init__(config, schema, config.crossing, config.factored)
        behavior_count = len(self.schema.behaviors)
        self.attention = CrossingAttention(
            config.dim, behavior_count, self.schema.chain_code, config.intra, config.inter
        )
        self.combine = nn.Linear(2 * config.dim, config.dim) if config.last_state else None
        if self.combine is not None:
            # With zero weights the initial query is the mean state, a useful baseline.
            for parameter in [*self.combine.parameters(), *self.attention.keys.parameters()]:
                nn.init.zeros_(parameter)
        if config.gain:
            self.init_identity_weights()

    @torch.no_grad()
    def init_identity_weights(self) -> None:
        """Add the identity to U_o, times `gain`, and to the attention's keys.

        A state then starts as a scaled copy of its item's vector. The paper's query is a mean of states with no layer
        after it. With random weights its norm is so small that the paper's learning rate needs many epochs.
        """
        identity = torch.eye(self.config.dim)
        for cell in self.conv.conv.mods.values():
            cell.message.bias.zero_()
            cell.from_state.add_to_matrices(self.config.gain * identity)
        self.attention.keys.weight += identity.repeat(len(self.schema.behaviors), 1)

    @classmethod
    def uses(cls, config: HICGConfig) -> set[str]:
        """Return the inputs that `config` turns on."""
        return config.get_inputs() | ({"behaviors"} if config.behaviors else set())

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        states = self.compute_event_states(batch, vectors)  # Eq. 2–6 [events, dim]
        if self.combine is None:
            last_node = gather_rows(batch.tensors.event_node, batch.tensors.last_event)
            return self.attention(batch, states, gather_rows(vectors, last_node))  # Eq. 7–11
        last = gather_rows(states, batch.tensors.last_event)  # [prefixes, dim]
        query = self.attention(batch, states, last)
        return query + self.combine(torch.cat([query, last], dim=1))
