"""The paper recipes' scores, losses and gradients equal those of the dense equations, in float64."""

import dense
import numpy as np
import pytest
import torch
from helpers import SCHEMA, make_sessions, prefix_lists
from hypothesis import example, given, settings
from torch.nn.functional import cross_entropy

from dglsess.data.sessions import Samples
from dglsess.graph.backend import dgl
from dglsess.graph.builder import build_graph
from dglsess.graph.union import union_graph
from dglsess.models.registry import get_model_class
from dglsess.nn.contrastive import draw_negatives, draw_positives

EDGE_CASES = [[(3, 0)], [(3, 1), (4, 2)], [(1, 0), (1, 0), (1, 1), (1, 2), (5, 0)], [(6, 0), (7, 0)]]
SINGLE_COMPONENT = [[(i, 0), (i + 1, 0)] for i in range(7)]
few_examples = settings(max_examples=8)


def build_paper_model(name, **changes):
    torch.manual_seed(0)
    model_class = get_model_class(name)
    model = model_class(model_class.configure("paper", {"dim": 5, "dropout": 0, **changes}), SCHEMA)
    model.resize_catalog(9)
    for parameter in model.double().parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return model


def build_whole_prefixes(model, sessions):
    index = np.arange(len(sessions))
    return model.build_prefixes(sessions, Samples(index, sessions.lengths, index))


def assert_matches_dense(model, sessions, expected_scores, extra_loss=0):
    prefixes, label = build_whole_prefixes(model, sessions), np.arange(len(sessions)) * 5 % 9
    torch.testing.assert_close(model.score_items(prefixes).catalog, expected_scores)
    loss = model.loss(prefixes, label, np.random.default_rng(0))
    expected = cross_entropy(expected_scores, torch.from_numpy(label)) + extra_loss
    torch.testing.assert_close(loss, expected)
    gradients = (
        torch.autograd.grad(each, list(model.parameters()), materialize_grads=True) for each in (loss, expected)
    )
    for actual, reference in zip(*gradients, strict=True):
        torch.testing.assert_close(actual.to_dense(), reference)


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"intra": False},
        {"inter": False},
        {"intra": False, "inter": False},
        {"crossing": False},
        {"behaviors": False},
        {"steps": 3},
    ],
    ids=str,
)
@few_examples
@given(lists=prefix_lists)
@example(lists=EDGE_CASES)
def test_hicg_matches_dense_equations(variant, lists):
    model = build_paper_model("hicg", **variant)
    assert_matches_dense(
        model, make_sessions(lists), torch.stack([dense.compute_hicg_scores(model, events) for events in lists])
    )


@pytest.mark.parametrize("variant", [{"cl_beta": 1}, {"cl_beta": 0.5}, {"cl_beta": 1, "cl_mean": False}], ids=str)
@few_examples
@given(lists=prefix_lists)
@example(lists=EDGE_CASES)
@example(lists=SINGLE_COMPONENT)
def test_hicg_cl_matches_dense_equations(variant, lists):
    model, sessions = build_paper_model("hicg-cl", **variant), make_sessions(lists)
    union, rng = (
        union_graph(build_graph(build_whole_prefixes(model, sessions), model.relations)),
        np.random.default_rng(0),
    )
    positives = dict(zip(union.item, union.item[draw_positives(union.component, rng)], strict=True))
    (negatives,) = draw_negatives(union.group, model.config.cl_beta, rng)
    drawn = union.item[negatives[negatives >= 0]]
    contrastive = dense.compute_contrastive_loss(model, lists, positives, drawn)
    assert_matches_dense(
        model, sessions, torch.stack([dense.compute_hicg_scores(model, events) for events in lists]), 0.1 * contrastive
    )
    if lists == SINGLE_COMPONENT:
        assert contrastive == 0


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *(("ca-ggnn", {"input_context": a, "interval": b}) for a in (True, False) for b in (True, False)),
        ("sr-gnn", {}),
        ("tagnn", {}),
    ],
    ids=str,
)
@few_examples
@given(lists=prefix_lists)
@example(lists=EDGE_CASES)
def test_single_relation_models_match_dense_equations(name, variant, lists):
    model, sessions = build_paper_model(name, **variant), make_sessions(lists)
    each = [sessions.select_range(i, i + 1) for i in range(len(lists))]
    states = [
        dense.compute_session_states(model, e, s.time.tolist(), s.context.tolist())
        for e, s in zip(lists, each, strict=True)
    ]
    assert_matches_dense(model, sessions, torch.stack([dense.compute_hybrid_scores(model, h) for h in states]))


def test_convolution_accepts_dgl_batch_of_single_graphs():
    model, sessions = build_paper_model("hicg"), make_sessions(EDGE_CASES)
    prefixes = build_whole_prefixes(model, sessions)
    singles = [
        build_graph(build_whole_prefixes(model, sessions.select_range(i, i + 1)), model.relations)
        for i in range(len(sessions))
    ]
    vectors = model.items(prefixes.nodes.item)
    states = model.conv(model.conv.collate(dgl.batch(singles), prefixes, is_training=False), vectors)
    assert torch.equal(states, model.compute_event_states(prefixes, vectors))
