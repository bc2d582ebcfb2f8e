"""The builder and the union graph, against plain loops, `dgl.batch` and networkx."""

import networkx as nx
import numpy as np
import pytest
import torch
from helpers import SCHEMA, build_reference_edges, make_prefixes, prefix_lists
from hypothesis import example, given

from dglsess.data.schema import Schema
from dglsess.graph.backend import dgl
from dglsess.graph.builder import build_graph
from dglsess.graph.drawing import SessionGraph
from dglsess.graph.relations import Relations
from dglsess.graph.union import union_graph
from dglsess.nn.contrastive import draw_negatives, draw_positives

NAMES = {0: "view_to_view", 1: "view_to_cart", 2: "view_to_buy", "others": "others"}
EDGE_CASES = [[(3, 0)], [(3, 1), (4, 2)], [(1, 0), (1, 0), (1, 1), (1, 2)]]  # one event, no view, repeats
SINGLE_COMPONENT = [[(i, 0), (i + 1, 0)] for i in range(7)]


def test_example_session_has_expected_edges():
    session = SessionGraph.of_events(["a", "b", ("b", "cart"), ("b", "buy"), "c", "a", ("d", "buy")])
    assert session.graph.canonical_etypes == [("item", f"view_to_{name}", "item") for name in ("buy", "cart", "view")]
    assert session.edges == {
        "view_to_buy": [("a", "d"), ("c", "d")],
        "view_to_cart": [("a", "b"), ("b", "b")],
        "view_to_view": [("a", "b"), ("b", "c"), ("c", "a")],
    }
    assert session.to_networkx().number_of_edges("a", "b") == 2


@pytest.mark.parametrize("crossing", [True, False])
@given(lists=prefix_lists)
@example(lists=EDGE_CASES)
def test_edges_match_reference(lists, crossing):
    graphs = dgl.unbatch(build_graph(make_prefixes(lists), Relations.of(SCHEMA, crossing)))
    for events, graph in zip(lists, graphs, strict=True):
        expected, built, item = nx.MultiDiGraph(), nx.MultiDiGraph(), graph.ndata["item"]
        expected.add_nodes_from(item for item, _ in events)
        for behavior, edges in build_reference_edges(events, crossing).items():
            expected.add_edges_from((*edge, NAMES[behavior], {}) for edge in edges)
        built.add_nodes_from(item.tolist())
        for relation in graph.etypes:
            source, destination = (item[end].tolist() for end in graph.edges(etype=relation))
            built.add_edges_from((*edge, relation, {}) for edge in zip(source, destination, strict=True))
        assert nx.utils.graphs_equal(built, expected)
        assert (graph.num_nodes(), graph.num_edges()) == (len(expected), expected.number_of_edges())


@given(lists=prefix_lists)
@example(lists=EDGE_CASES)
def test_batched_graph_equals_dgl_batch(lists):
    relations = Relations.of(SCHEMA)
    actual = build_graph(make_prefixes(lists), relations)
    expected = dgl.batch([build_graph(make_prefixes([events]), relations) for events in lists])
    assert torch.equal(actual.ndata["item"], expected.ndata["item"])
    assert torch.equal(actual.batch_num_nodes(), expected.batch_num_nodes())
    for etype in expected.canonical_etypes:
        assert torch.equal(torch.stack(actual.edges(etype=etype)), torch.stack(expected.edges(etype=etype)))
        assert torch.equal(actual.batch_num_edges(etype), expected.batch_num_edges(etype))


@pytest.mark.parametrize("group_size", [2, 100])
@given(lists=prefix_lists)
@example(lists=EDGE_CASES)
@example(lists=SINGLE_COMPONENT)
def test_components_agree_with_networkx(lists, group_size):
    network = nx.Graph()
    for index, events in enumerate(lists):
        group = index // group_size
        network.add_nodes_from((group, item) for item, _ in events)
        network.add_edges_from(
            ((group, a), (group, b)) for edges in build_reference_edges(events).values() for a, b in edges
        )

    union = union_graph(build_graph(make_prefixes(lists), Relations.of(SCHEMA)), group_size)
    nodes = list(zip(union.group.tolist(), union.item.tolist(), strict=True))
    actual = {
        frozenset(n for n, c in zip(nodes, union.component, strict=True) if c == label) for label in union.component
    }
    assert actual == set(map(frozenset, nx.connected_components(network)))


def test_positives_come_from_component_and_negatives_from_group():
    rng = np.random.default_rng(0)
    component = np.array([2, 0, 2, 1, 2, 0])
    draws = np.array([draw_positives(component, rng) for _ in range(100)])
    assert [set(column) for column in draws.T] == [{2, 4}, {5}, {0, 4}, {3}, {0, 2}, {1}]

    group = np.repeat([0, 1], [40, 10])
    first, second = (set(row) - {-1} for row in draw_negatives(group, 0.2, rng))
    assert (len(first), len(second)) == (8, 2)
    assert max(first) < 40 <= min(second)


def test_behavior_names_with_punctuation_give_distinct_relations():
    relations = Relations.of(Schema(["view", "add.cart", "add cart"], "view", "view"))
    assert len(set(relations.names)) == 3
    assert "." not in "".join(relations.names)
