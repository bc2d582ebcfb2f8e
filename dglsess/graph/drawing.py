"""One session's heterograph for inspection: as a DGL graph with its ids, as a networkx graph, and as a picture."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dglsess.data.dataset import Dataset
from dglsess.data.events import Event
from dglsess.data.options import Reading
from dglsess.data.prefixes import Prefixes
from dglsess.data.requests import Coder
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.figures import apply_style
from dglsess.graph.backend import DGLGraph
from dglsess.graph.builder import build_graph
from dglsess.graph.relations import Relations

MAX_DRAWN_EVENTS = 50


@dataclass(frozen=True)
class SessionGraph:
    """One session's heterograph with its item ids.

    Example:
        >>> SessionGraph.of_events(["a", "b", ("b", "cart")]).edges
        {'view_to_cart': [('a', 'b'), ('b', 'b')], 'view_to_view': [('a', 'b')]}
    """

    graph: DGLGraph
    items: list[str]  # the id of each node
    events: list[tuple[str, str]]  # (item, behavior)

    @classmethod
    def of_events(cls, events: Iterable[Any], chain: str | None = None, crossing: bool = True) -> Self:
        """Build the graph of the last `MAX_DRAWN_EVENTS` events.

        Args:
            events: Item ids or (item, behavior) pairs.
            chain: The behavior τ. By default it is `view`, or without views the first behavior.
            crossing: See `Relations.of`.

        Raises:
            DglsessError: `events` is empty, or no event has the behavior `chain`.
        """
        pairs = [(event.item, (event.behavior or chain or "view").strip().lower()) for event in map(Event.of, events)]
        behaviors = list(dict.fromkeys(behavior for _, behavior in pairs))
        if not pairs:
            raise DglsessError("A session needs at least one event.")
        chain = chain.lower() if chain else "view" if "view" in behaviors else behaviors[0]
        if chain not in behaviors:
            raise build_unknown_name_error("behavior", chain, behaviors)
        schema = Schema(behaviors, chain, chain)
        coder = Coder(schema, Reading(), [])
        encoded = coder.code(pairs)
        return cls._from_session(coder.sessions([encoded]), 0, schema, encoded.unknown_items, crossing)

    @classmethod
    def of_dataset(cls, dataset: Dataset, session: int | None = None, crossing: bool = True) -> Self:
        """Build the graph of a stored session.

        Args:
            dataset: The dataset that holds it.
            session: Its index. By default, a recent session with many behaviors and about ten events.
            crossing: See `Relations.of`.

        Raises:
            DglsessError: `session` is out of range.
        """
        sessions = dataset.sessions
        if session is None:
            recent = sessions.select_newest(100_000)
            behavior_counts = sum(
                np.bincount(recent.owner, recent.behavior == b) > 0 for b in range(len(dataset.schema.behaviors))
            )
            item_counts = np.minimum(np.bincount(Prefixes.of(recent).nodes.owner), 6)
            session = (
                len(sessions)
                - len(recent)
                + int((10 * behavior_counts + 2 * item_counts - abs(recent.lengths - 10)).argmax())
            )
        if not 0 <= session < len(sessions):
            raise DglsessError(f"{dataset.path} has sessions 0 to {len(sessions) - 1:,}, not {session}.")
        return cls._from_session(sessions, session, dataset.schema, dataset.items, crossing)

    @classmethod
    def _from_session(
        cls, sessions: Sessions, session: int, schema: Schema, ids: Sequence[str], crossing: bool
    ) -> Self:
        events = sessions.gather_windows(np.array([session]), sessions.lengths[[session]], MAX_DRAWN_EVENTS)
        graph = build_graph(Prefixes.of(events), Relations.of(schema, crossing))
        pairs = [(ids[item], schema.behaviors[b]) for item, b in zip(events.item, events.behavior, strict=True)]
        return cls(graph, [ids[item] for item in graph.ndata["item"].tolist()], pairs)

    @property
    def edges(self) -> dict[str, list[tuple[str, str]]]:
        """For each relation, its edges without_loops item ids."""
        ends = {relation: self.graph.edges(etype=relation) for relation in self.graph.etypes}
        return {
            relation: [
                (self.items[a], self.items[b]) for a, b in zip(source.tolist(), destination.tolist(), strict=True)
            ]
            for relation, (source, destination) in ends.items()
        }

    def to_networkx(self) -> nx.MultiDiGraph:
        """Return a multigraph of item ids in order of appearance, where an edge's key is its relation.

        `dgl.to_networkx` cannot do this: it fails on several relations, and on a graph without edges.
        """
        network = nx.MultiDiGraph()
        network.add_nodes_from(item for item, _ in self.events)
        network.add_edges_from(
            (*edge, relation, {"relation": relation}) for relation, edges in self.edges.items() for edge in edges
        )
        return network

    def draw(self) -> Figure:
        """Return a Matplotlib figure of the graph, with one color for each relation."""
        network = self.to_networkx()
        positions = {item: (-x, y) for item, (x, y) in nx.circular_layout(network).items()}  # clockwise from the left
        labels = {item: f"{item[:16]}\n{self._format_event_numbers(item)}" for item in network}
        size = 3200 if len(network) <= 14 else 1900
        with apply_style():
            figure = Figure(figsize=(max(9, len(network) * 0.4), max(7.5, len(network) * 0.4)), layout="constrained")
            axes, legend = figure.subplots(), []
            nx.draw_networkx_nodes(
                network, positions, ax=axes, node_size=size, node_color="#eef1f6", edgecolors="#566074"
            )
            nx.draw_networkx_labels(network, positions, labels, ax=axes, font_size=8)
            for index, (relation, edges) in enumerate(self.edges.items()):
                color, curvature = f"C{index % 10}", 0.08 + 0.12 * index
                without_loops = nx.DiGraph([edge for edge in edges if edge[0] != edge[1]])
                edge_style = {
                    "edge_color": color,
                    "width": 1.8,
                    "arrowsize": 18,
                    "connectionstyle": f"arc3,rad={curvature}",
                }
                nx.draw_networkx_edges(without_loops, positions, ax=axes, node_size=size, **edge_style)
                # A ring shows an edge from an item to itself; networkx's loops hide under nodes this large.
                x, y = np.reshape([positions[a] for a, b in edges if a == b], (-1, 2)).T
                ring = (size**0.5 + 7 * (index + 1)) ** 2
                axes.scatter(x, y, s=ring, facecolors="none", edgecolors=color, linewidths=1.8)
                legend.append(Line2D([], [], color=color, linewidth=2, label=f"{relation} ({len(edges)})"))
            axes.set_axis_off()
            axes.margins(0.1)
            axes.set_title("Numbers give the order of events. A ring is an edge from an item to itself.", fontsize=10)
            figure.legend(handles=legend, loc="outside lower center", ncols=min(len(legend), 4))
        return figure

    def _format_event_numbers(self, item: str) -> str:
        steps = [str(step) for step, (other, _) in enumerate(self.events, start=1) if other == item]
        return ", ".join(steps if len(steps) <= 4 else [*steps[:3], "…"])
