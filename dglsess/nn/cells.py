"""The context-gated GGNN cell, and the `HeteroGraphConv` that runs one for each relation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dglsess.data.prefixes import INTERVALS, Prefixes
from dglsess.data.ragged import pack_pairs, unpack_pairs
from dglsess.graph.backend import DGLGraph, HeteroGraphConv
from dglsess.graph.relations import NODE, Relations
from dglsess.nn.batch import TensorGroup, to_index_tensor
from dglsess.nn.context import FactoredContext, JointContext, build_conditioned_linear
from dglsess.nn.fused import SparseMatrix, apply_update_gate, multiply_sparse
from dglsess.nn.ops import gather_rows


@dataclass(frozen=True)
class CellSpec:
    """The hyperparameters of a `GatedCell`."""

    dim: int
    steps: int = 1  # propagation steps
    factors: tuple[int, ...] = ()  # the sizes of the input context's factors
    interval: bool = False  # whether to condition on the interval
    factored: bool = True  # `FactoredLinear`, or else `JointLinear`


@dataclass(frozen=True)
class NodeContext:
    """The context of each node: that of its item's latest event."""

    input: np.ndarray  # [nodes, factors]
    interval: np.ndarray  # [nodes, 1], or [nodes, 0] where intervals are not used


@dataclass(frozen=True)
class StepInput(TensorGroup):
    """One relation's edges and contexts, for the nodes that one propagation step updates."""

    node: Tensor | None  # [updated nodes]; None for all nodes
    adjacency: SparseMatrix  # [2 × updated nodes, nodes] averages each one's in-neighbors, then its out-neighbors
    input_context: FactoredContext | JointContext | None
    interval_context: FactoredContext | JointContext | None


@dataclass(frozen=True)
class CellInput(TensorGroup):
    """The input of one relation's cell."""

    inner_step: StepInput | None  # every step but the last updates all nodes
    last_step: StepInput


@dataclass(frozen=True)
class GraphInput(TensorGroup):
    """A batch's heterograph, which stays on the host, and its edges as tensors."""

    graph: DGLGraph
    cells: tuple[CellInput, ...]  # in the order of `Relations.names`
    event_row: Tensor  # [events] each event's row in the cells' concatenated outputs


class GatedCell(nn.Module):
    """HICG's Eq. 2–6, with CA-GGNN's context. Without context it is the plain GGNN cell.

    Args:
        spec: Its hyperparameters.
    """

    def __init__(self, spec: CellSpec) -> None:
        super().__init__()
        dim, self.steps = spec.dim, spec.steps
        self.message = nn.Linear(2 * dim, dim)  # W_G, b
        self.update = nn.Linear(2 * dim, dim, bias=False)  # [W_z U_z]
        self.reset = nn.Linear(2 * dim, dim, bias=False)  # [W_r U_r]
        self.from_message = build_conditioned_linear(dim, list(spec.factors), spec.factored, with_vector=True)
        self.from_state = build_conditioned_linear(dim, [INTERVALS] * spec.interval, spec.factored)

    def collate(
        self, edges: tuple[Tensor, Tensor], output_nodes: np.ndarray, context: NodeContext, is_training: bool
    ) -> CellInput:
        """Build the cell's input on the host.

        Args:
            edges: The sources and destinations of its relation, from `DGLGraph.edges`.
            output_nodes: The sorted nodes whose new states `forward` returns.
            context: That of every node.
            is_training: Whether to prepare the backward pass.
        """
        source, destination = (end.numpy() for end in edges)
        node_count, dtype = len(context.input), self.message.weight.dtype

        def collate_step(nodes: np.ndarray) -> StepInput:
            index = np.full(node_count, -1)
            index[nodes] = np.arange(len(nodes))
            row = np.concatenate([2 * index[destination], 2 * index[source] + 1])
            is_used = row >= 0
            row, neighbor = row[is_used], np.concatenate([source, destination])[is_used]
            entries = row, neighbor, 1 / np.bincount(row)[row]
            return StepInput(
                None if len(nodes) == node_count else to_index_tensor(nodes),
                SparseMatrix.collate(entries, (2 * len(nodes), node_count), dtype, is_training),
                self.from_message.collate(context.input[nodes]),
                self.from_state.collate(context.interval[nodes]),
            )

        return CellInput(collate_step(np.arange(node_count)) if self.steps > 1 else None, collate_step(output_nodes))

    def forward(self, graph: DGLGraph, states: tuple[Tensor, Tensor], cell_input: CellInput) -> Tensor:
        """Return the new states [output nodes, dim].

        `HeteroGraphConv` passes the relation's `graph`, and `states` [nodes, dim] for its sources and destinations.
        `cell_input` holds that graph's edges on the device.
        """
        state = states[0]
        if cell_input.inner_step is not None:
            for _ in range(self.steps - 1):
                state = self._propagate_states(state, cell_input.inner_step)
        return self._propagate_states(state, cell_input.last_step)

    def _propagate_states(self, states: Tensor, step: StepInput) -> Tensor:
        state = states if step.node is None else gather_rows(states, step.node)  # [updated nodes, dim]
        neighbor_means = multiply_sparse(step.adjacency, states).view(len(state), 2 * states.shape[1])
        message = self.message(neighbor_means)  # Eq. 2
        gate_input = torch.cat([message, state], dim=1)
        message_term, context_vector = self.from_message(message, step.input_context)  # M_c a, V e_c
        update = self.update(gate_input)
        update = update if context_vector is None else update.add_(context_vector)  # Eq. 3, before its sigmoid
        reset = self.reset(gate_input).sigmoid_()  # Eq. 4
        state_term, _ = self.from_state(reset * state, step.interval_context)  # T_k (r ⊙ h)
        return apply_update_gate(state, update, message_term.add_(state_term))  # Eq. 5–6


class SessionConv(nn.Module):
    """A cell for each relation. An event reads its node's state from the cell of its own behavior.

    Args:
        relations: The edge types of the graphs.
        spec: The hyperparameters of every cell.
    """

    def __init__(self, relations: Relations, spec: CellSpec) -> None:
        super().__init__()
        self.relations, self.spec = relations, spec
        self.conv = HeteroGraphConv({name: GatedCell(spec) for name in relations.names}, aggregate=_concatenate_states)

    def collate(self, graph: DGLGraph, prefixes: Prefixes, is_training: bool) -> GraphInput:
        """Return the input of `forward` for the `graph` of `prefixes`. `is_training` prepares the backward pass."""
        nodes, relations = prefixes.nodes, self.relations
        # A cell updates only the nodes that some event reads from it, so more behaviors add little work.
        keys = pack_pairs(relations.behavior_to_relation[prefixes.behavior], nodes.of_event)
        keys, event_row = np.unique(keys, return_inverse=True)
        relation, output_nodes = unpack_pairs(keys)
        interval = prefixes.interval[nodes.latest, None] + 1 if self.spec.interval else np.empty((len(nodes), 0))
        context = NodeContext(prefixes.context[nodes.latest], interval)
        cells = tuple(
            self.conv.mods[name].collate(graph.edges(etype=name), output_nodes[relation == index], context, is_training)
            for index, name in enumerate(relations.names)
        )
        return GraphInput(graph, cells, to_index_tensor(event_row))

    def forward(self, graph_input: GraphInput, vectors: Tensor) -> Tensor:
        """Return the state of each event [events, dim], from `graph_input` and the nodes' `vectors` [nodes, dim]."""
        arguments = {name: (cell,) for name, cell in zip(self.relations.names, graph_input.cells, strict=True)}
        states = self.conv(graph_input.graph, {NODE: vectors}, mod_args=arguments)[NODE]
        return gather_rows(states, graph_input.event_row)


def _concatenate_states(states: list[Tensor], node_type: str) -> Tensor:
    """Concatenate the cells' outputs, in the relations' canonical order."""
    return states[0] if len(states) == 1 else torch.cat(states)
