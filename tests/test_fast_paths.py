"""Each fast path against its reference implementation."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import SCHEMA, make_prefixes, make_sessions
from scipy.sparse import csr_array
from torch.nn.functional import cross_entropy

from dglsess.models.registry import get_model_class
from dglsess.nn import contrastive, fused, ops, partition, target_aware
from dglsess.nn.context import FactoredLinear
from dglsess.nn.items import GatherWithTable, ItemSampler, gather_with_table_reference
from dglsess.nn.ops import select_top_scores
from dglsess.nn.queries import PairIndex, Query, RoutedQuery
from dglsess.nn.recurrent import GRU, StepOrder
from dglsess.nn.target_aware import KeyIndex, TargetAwareQuery
from dglsess.ranking.batching import map_batches

LISTS = [[(1, 0), (2, 1), (1, 0)], [(7, 0)], [(3, 0), (4, 0), (5, 2), (6, 0)]]
LABELS = np.array([1, 30, 2])
NO_EXCLUSIONS = torch.empty(2, 0, dtype=torch.int64)


@pytest.fixture(params=["host", "accelerator"])
def branching_mode(request, monkeypatch):
    """Run the test with the CPU's overflow checks, and with the unconditional shifts that replace them elsewhere."""
    for module in (partition, target_aware):
        monkeypatch.setattr(module, "can_branch_on", lambda values: request.param == "host")


@pytest.fixture
def model():
    torch.manual_seed(0)
    model_class = get_model_class("hicg")
    model = model_class(
        model_class.configure(settings={"dim": 8, "dropout": 0, "neighbors": 0, "precision": "float32"}), SCHEMA
    )
    model.resize_catalog(60)
    model.update_counts(make_sessions(LISTS), 0)
    torch.nn.init.normal_(model.repeat_bonus)
    return model


def compute_loss_and_gradient(model, seed=0, **settings):
    model = copy.deepcopy(model)
    model.config = model.config.with_settings(settings)
    loss = model.loss(make_prefixes(LISTS, 60), LABELS, np.random.default_rng(seed))
    loss.backward()
    return loss.detach(), model.items.weight.grad.to_dense()


def test_loss_equals_cross_entropy_for_any_tile_size(model, monkeypatch):
    prefixes = make_prefixes(LISTS, 60)
    scores = model.score_items(prefixes)
    scores.catalog[prefixes.nodes.owner, prefixes.nodes.item] += scores.repeat_bonus
    expected = cross_entropy(scores.catalog, torch.from_numpy(LABELS))
    loss, gradient = compute_loss_and_gradient(model)
    torch.testing.assert_close(loss, expected)
    monkeypatch.setattr(partition, "MAX_BLOCK_WIDTH", 7)
    monkeypatch.setattr(partition, "TILE_SIZE", 100)
    torch.testing.assert_close(compute_loss_and_gradient(model), (loss, gradient))


def test_bfloat16_is_close_to_float32(model):
    (loss, gradient), (bfloat16_loss, bfloat16_gradient) = (
        compute_loss_and_gradient(model),
        compute_loss_and_gradient(model, precision="bfloat16"),
    )
    assert 0 < abs(bfloat16_loss - loss) < 0.05
    assert (bfloat16_gradient - gradient).norm() < 0.05 * gradient.norm()


def test_sampled_sums_are_unbiased():
    rng = np.random.default_rng(0)
    sampler, values = ItemSampler(rng.zipf(2, 200)), rng.random(200)
    estimates = [
        np.exp(log_weight) @ values[item] for item, log_weight in (sampler.draw_items(20, rng) for _ in range(3000))
    ]
    assert np.mean(estimates) == pytest.approx(values.sum(), rel=0.01)


def test_sampled_loss_approximates_full_loss(model):
    sampled = np.mean([compute_loss_and_gradient(model, seed, negatives=55, cosine=3)[0] for seed in range(20)])
    assert sampled == pytest.approx(compute_loss_and_gradient(model, cosine=3)[0].item(), abs=0.03)


@pytest.mark.parametrize("width", [10, 6400, 6423])
def test_select_top_scores_equals_topk(width):
    scores = torch.randn(9, width, generator=torch.Generator().manual_seed(0))
    scores[0, -1] = scores[1, 0] = 9
    torch.testing.assert_close(select_top_scores(scores, 21), [top.numpy() for top in scores.topk(min(21, width))])


def test_select_top_scores_handles_adjacent_maxima():
    scores = torch.arange(64_000.0).view(10, -1).roll(100, 1)
    torch.testing.assert_close(select_top_scores(scores, 21), [top.numpy() for top in scores.topk(21)])


def test_map_batches_preserves_order_and_thread_count():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        actual = list(map_batches(lambda part: (part.start, torch.get_num_threads()), 50, 7))
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 4
    finally:
        torch.set_num_threads(before)
    assert actual == [(start, 2) for start in range(0, 50, 7)]


def test_map_batches_restores_the_thread_count_before_it_yields():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        for _ in map_batches(lambda part: part, 4, 1):
            with ThreadPoolExecutor(1) as other:
                assert other.submit(torch.get_num_threads).result() == 4
    finally:
        torch.set_num_threads(before)


def assert_same_values_and_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(actual)
    gradients = [torch.autograd.grad(y, leaves, upstream, materialize_grads=True) for y in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("is_training", [True, False])
def test_autograd_functions_match_their_references(is_training):
    torch.manual_seed(0)
    rng, index = np.random.default_rng(0), torch.tensor([6, 0, 0, 3])
    leaves = a, b, c = [torch.from_numpy(rng.normal(size=(7, 5))).requires_grad_() for _ in range(3)]
    matrix = csr_array(rng.random((9, 7)) * (rng.random((9, 7)) < 0.2))
    sparse = fused.SparseMatrix.from_csr(matrix, torch.float64, is_training)
    pairs = a[None], b[None], torch.rand(1, 7, 7) < 0.3, 2.0
    for actual, expected in [
        (fused.multiply_sparse(sparse, a), torch.from_numpy(matrix.toarray()) @ a),
        (fused.normalize_rows(a), fused.normalize_rows_reference(a)),
        (fused.apply_update_gate(a, b, c), fused.apply_update_gate_reference(a, b, c)),
        (torch.cat(GatherWithTable.apply(a, index)) * 2, torch.cat(gather_with_table_reference(a, index)) * 2),
        (contrastive.SumNegativePowers.apply(*pairs, torch.float64), contrastive.sum_negative_powers_reference(*pairs)),
    ]:
        assert_same_values_and_gradients(actual, expected, leaves)


@pytest.mark.usefixtures("branching_mode")
def test_log_partition_matches_reference_with_exclusions_in_every_tile(monkeypatch):
    monkeypatch.setattr(partition, "MAX_BLOCK_WIDTH", 4)
    monkeypatch.setattr(partition, "TILE_SIZE", 40)
    torch.manual_seed(0)
    leaves = vectors, items = [torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in (5, 31)]
    excluded = (torch.rand(5, 31) < 0.3).nonzero().T
    negatives = partition.Negatives(items, torch.rand(31, dtype=torch.float64), *excluded)
    actual = Query(vectors).compute_log_partition(negatives, torch.float64)
    assert_same_values_and_gradients(actual, partition.log_partition_reference(vectors @ items.T, negatives), leaves)


@pytest.mark.parametrize("row_count", [5, 200])
def test_factored_context_adds_effects_of_factors(row_count):
    torch.manual_seed(0)
    layer, values = FactoredLinear(4, [3, 2], with_vector=True), torch.randn(row_count, 4)
    torch.nn.init.normal_(layer.effects)
    codes = np.random.default_rng(0).integers([4, 3], size=(row_count, 2))
    scale, vector = (layer.effects[codes[:, 0]] + layer.effects[4 + codes[:, 1]]).chunk(2, dim=1)
    torch.testing.assert_close(layer(values, layer.collate(codes)), (layer.linear(values) * (1 + scale), vector))


def test_tanh_and_dropout():
    values = torch.linspace(-30, 30, 1001)
    torch.testing.assert_close(ops.tanh(values), values.tanh())
    torch.manual_seed(0)
    dropped = ops.dropout(torch.ones(500, 401), 0.25, training=True)
    assert (dropped == 0).float().mean(0).numpy() == pytest.approx(0.25, abs=0.1)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)


def test_gru_matches_torch():
    gru, reference, prefixes = GRU(3, 4), torch.nn.GRU(3, 4), make_prefixes(LISTS)
    flip = torch.tensor([1.0, -1, 1]).repeat_interleave(4)  # torch's update gate keeps where this one replaces
    reference.weight_ih_l0.data, reference.bias_ih_l0.data = (
        gru.input_projection.weight * flip[:, None],
        gru.input_projection.bias * flip,
    )
    reference.weight_hh_l0.data, reference.bias_hh_l0.data = (
        gru.state_projection.weight * flip[:, None],
        torch.zeros(12),
    )
    inputs = torch.randn(8, 3)
    torch.testing.assert_close(
        gru(StepOrder.collate(prefixes), inputs), torch.cat([reference(part)[0] for part in inputs.split([3, 1, 4])])
    )


@pytest.mark.usefixtures("branching_mode")
@pytest.mark.parametrize("lengths", [[1, 1], [3, 1, 5, 2]])
@pytest.mark.parametrize("sharpness", [1, 300])
def test_target_attention_matches_formula(lengths, sharpness, monkeypatch):
    monkeypatch.setattr(partition, "MAX_BLOCK_WIDTH", 4)
    monkeypatch.setattr(partition, "TILE_SIZE", 200)
    torch.manual_seed(0)
    sizes = len(lengths), sum(lengths), sum(lengths), 31
    leaves = vectors, keys, values, items = [torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in sizes]
    query = TargetAwareQuery(vectors, KeyIndex.collate(np.array(lengths)), keys * sharpness, values)
    sides = zip(vectors, (keys * sharpness).split(lengths), values.split(lengths), strict=True)
    expected = torch.stack([items @ q + ((items @ k.T).softmax(1) * (items @ v.T)).sum(1) for q, k, v in sides])
    torch.testing.assert_close(query.score_items(items), expected)

    log_weight, mix = torch.rand(31, dtype=torch.float64), torch.rand(len(lengths), dtype=torch.float64)
    actual = query.compute_log_partition(
        partition.Negatives(items, log_weight, torch.tensor([1]), torch.tensor([30])), torch.float64
    )
    weighted = expected + log_weight
    weighted[1, 30] = -torch.inf
    torch.testing.assert_close(actual, weighted.logsumexp(1))
    gradients = [torch.autograd.grad(total @ mix, leaves) for total in (actual, weighted.logsumexp(1))]
    torch.testing.assert_close(*gradients)


def test_routed_query_matches_formula():
    torch.manual_seed(0)
    leaves = channels, routes, items = [
        torch.randn(*shape, 6, dtype=torch.float64, requires_grad=True) for shape in [(4, 3), (3,), (31,)]
    ]
    query = RoutedQuery(channels.flatten(1), routes)
    expected = torch.einsum("ic,pcd,id->pi", (items @ routes.T).softmax(1), channels, items)
    torch.testing.assert_close(query.score_items(items), expected)
    torch.testing.assert_close(query.score_pairs(PairIndex(torch.tensor([3, 0])), items[:2]), expected[[3, 0], [0, 1]])
    actual = query.compute_log_partition(partition.Negatives(items, None, *NO_EXCLUSIONS), torch.float64)
    torch.testing.assert_close(actual, expected.logsumexp(1))
    torch.testing.assert_close(*[torch.autograd.grad(total.sum(), leaves) for total in (actual, expected.logsumexp(1))])


@pytest.mark.usefixtures("branching_mode")
@pytest.mark.parametrize("level", [-500, -60, 0, 60, 500])
def test_log_partition_handles_overflow_and_underflow(level):
    torch.manual_seed(0)
    vectors = torch.cat([torch.randn(4, 5), torch.tensor([[level], [0], [level], [1]])], dim=1).requires_grad_()
    items = torch.cat([torch.randn(31, 5), torch.ones(31, 1)], dim=1).requires_grad_()
    actual = Query(vectors).compute_log_partition(partition.Negatives(items, None, *NO_EXCLUSIONS), torch.float32)
    expected = (vectors.double() @ items.double().T).logsumexp(1).float()
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(total.sum(), [vectors, items]) for total in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_target_attention_in_bfloat16_is_close_to_float32():
    torch.manual_seed(0)
    lengths = np.array([3, 1, 20, 2])
    leaves = *sides, items = [torch.randn(n, 8, requires_grad=True) for n in (4, 26, 26, 300)]
    query = TargetAwareQuery(sides[0], KeyIndex.collate(lengths), *sides[1:])
    negatives = partition.Negatives(items, None, *NO_EXCLUSIONS)
    exact, approximate = (query.compute_log_partition(negatives, dtype) for dtype in (torch.float32, torch.bfloat16))
    assert 0 < (exact - approximate).abs().max() < 0.15
    for exact_gradient, approximate_gradient in zip(
        *(torch.autograd.grad(total.sum(), leaves) for total in (exact, approximate)), strict=True
    ):
        assert (exact_gradient - approximate_gradient).norm() < 0.1 * exact_gradient.norm()


def test_contrastive_loss_in_bfloat16_is_close_to_float32():
    model_class, rng = get_model_class("hicg-cl"), np.random.default_rng(0)
    prefixes = make_prefixes([[(item, 0) for item in items] for items in rng.integers(500, size=(40, 3))], 500)
    vectors = torch.from_numpy(rng.normal(size=(len(prefixes.nodes), 8))).float().requires_grad_()
    exact, approximate = (
        model_class(model_class.configure(settings={"dim": 8, "cl_beta": 1, "precision": precision}), SCHEMA).penalty(
            prefixes, vectors, np.random.default_rng(0)
        )
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(approximate - exact) < 0.01 * exact
    (exact_gradient,), (approximate_gradient,) = (torch.autograd.grad(loss, vectors) for loss in (exact, approximate))
    assert (exact_gradient - approximate_gradient).norm() < 0.05 * exact_gradient.norm()
