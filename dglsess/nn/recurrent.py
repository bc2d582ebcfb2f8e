"""Running a recurrent cell over prefixes of unequal length, without padding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.nn.batch import TensorGroup, to_index_tensor
from dglsess.nn.ops import gather_rows, tanh


@dataclass(frozen=True)
class StepOrder(TensorGroup):
    """Events sorted by time step. The longest prefixes come first, so those active at a step are the first rows."""

    order: Tensor  # [events]
    inverse_order: Tensor  # [events]
    step_sizes: list[int]  # the number of active prefixes at each step

    @classmethod
    def collate(cls, prefixes: Prefixes) -> Self:
        """Sort the events of `prefixes` on the host."""
        length = prefixes.lengths[prefixes.owner]
        step = length - 1 - prefixes.age
        order = np.lexsort((-length, step))
        return cls(to_index_tensor(order), to_index_tensor(order.argsort()), np.bincount(step).tolist())


def scan_events(steps: StepOrder, inputs: Tensor, width: int, cell: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Return the state after each event [events, width]. The initial state is zeros.

    Args:
        steps: The order of the events.
        inputs: [events, ...]
        width: That of a state.
        cell: Maps the inputs and states of the active prefixes to their next states.
    """
    state, states = inputs.new_zeros(steps.step_sizes[0], width), []
    for step_inputs in gather_rows(inputs, steps.order).split(steps.step_sizes):
        state = cell(step_inputs, state[: len(step_inputs)])
        states.append(state)
    return gather_rows(torch.cat(states), steps.inverse_order)


def compute_gru_update(projected_input: Tensor, projected_state: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Return a GRU's update gate and its proposed change of `state` [..., dim], from projections [..., 3 dim]."""
    input_reset, input_update, input_new = projected_input.chunk(3, -1)
    state_reset, state_update, state_new = projected_state.chunk(3, -1)
    proposal = tanh(torch.addcmul(input_new, torch.sigmoid(input_reset + state_reset), state_new))
    return torch.sigmoid(input_update + state_update), proposal - state


class GRU(nn.Module):
    """A gated recurrent unit over each prefix.

    Args:
        dim: The width of an input.
        hidden_size: The width of a state.

    Example:
        >>> states = GRU(64, 64)(StepOrder.collate(prefixes), event_vectors)  # doctest: +SKIP
    """

    STORED_KEYS = {"input_projection": "of_input", "state_projection": "of_state"}

    def __init__(self, dim: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.input_projection = nn.Linear(dim, 3 * hidden_size)
        self.state_projection = nn.Linear(hidden_size, 3 * hidden_size, bias=False)

    def forward(self, steps: StepOrder, inputs: Tensor) -> Tensor:
        """Return the states [events, hidden_size], from `inputs` [events, dim] in the order `steps`."""
        return scan_events(steps, self.input_projection(inputs), self.hidden_size, self._update_state)

    def _update_state(self, projected_input: Tensor, state: Tensor) -> Tensor:
        return torch.addcmul(state, *compute_gru_update(projected_input, self.state_projection(state), state))
