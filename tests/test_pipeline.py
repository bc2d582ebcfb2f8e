"""The pipeline against dense scoring of the whole catalog, and what its stages add."""

import dataclasses

import numpy as np
import pytest
import torch
from helpers import sessions_text
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import dglsess
from dglsess import DglsessError, Recommender, Run
from dglsess.data.candidates import Candidates
from dglsess.data.ragged import pack_pairs
from dglsess.ranking import registry
from dglsess.ranking.context import RankingContext
from dglsess.ranking.filters import ItemFilter, Restriction
from dglsess.ranking.result import MISS

SMALL = {"dim": 16, "epochs": 1, "batch_size": 256, "mixer_samples": 2000}
DEPTH = 12


@pytest.fixture(scope="module")
def sparse_shop(tmp_path_factory):
    """Its catalog is far larger than any prefix's candidates, and its test period has unknown items."""
    log = dglsess.simulate(tmp_path_factory.mktemp("sparse") / "log.csv", sessions=400, items=900)
    return dglsess.preprocess(log, log.parent / "dataset", context="device")


@pytest.fixture(scope="module")
def best(sparse_shop):
    options = {"recipe": "best", "rerank": DEPTH, "neighbors": 6, **SMALL}
    return dglsess.train("hicg", sparse_shop, sparse_shop.path.parent / "best", **options)


@torch.inference_mode()
def score_densely(pipeline, prefix, width, is_allowed):
    """Return one prefix's scores [width] after the model, the mixer and the reranker, from a dense vector."""
    item_count, (mixer, reranker) = pipeline.model.item_count, pipeline.rescorers
    model_scores, scores = pipeline.model.score_items(prefix), np.full(width, -np.inf, dtype=np.float32)
    scores[:item_count] = model_scores.catalog[0].numpy()
    for node, item in enumerate(prefix.nodes.item):
        scores[item] = (scores[item] if item < item_count else 0) + float(model_scores.repeat_bonus[node])
    stages, context = [scores.copy()], RankingContext(prefix, pipeline.counts, pipeline.model, pipeline.item_ids)

    def build_candidates(items):
        return Candidates(np.array([0, len(items)]), items, scores[items])

    generated = np.unique(np.concatenate([np.ravel(generate(context)[1]) for generate in pipeline.generators.values()]))
    features = mixer.compute_features(context, build_candidates(generated.astype(np.int64)), {})
    scores[generated] += mixer.compute_corrections(features.values)
    stages.append(scores.copy())
    normalizer = logsumexp(np.sort(scores)[-DEPTH:])
    scores[~is_allowed] = -np.inf
    top = (-scores).argsort()[: min(DEPTH, np.isfinite(scores).sum())]
    if len(top):
        dense_features = np.zeros((len(features.names), width))
        dense_features[:, generated] = features.values
        columns = dict(zip(features.names, dense_features[:, top], strict=True))
        columns |= {"is_generated": np.isin(top, generated), "mixer_score": scores[top] / 5 - 1}
        columns["mixer_log_probability"] = (scores[top] - normalizer) / 3 + 1.5
        values = reranker.compute_features(context, build_candidates(top), columns).values
        scores[top] += reranker.compute_corrections(values)
    return [*stages, scores]


def select_warm_samples(pipeline, dataset):
    samples = dataset.samples("test")
    prefixes = pipeline.model.build_prefixes(dataset.sessions, samples)
    return samples[np.bincount(prefixes.owner, prefixes.item < prefixes.item_count) > 0]


@given(seed=st.integers(0, 2**32), k=st.sampled_from([1, 5, 30, 2000]))
def test_ranks_equal_dense_scoring_with_filters_and_both_rescorers(best, sparse_shop, seed, k):
    rng, pipeline, width = np.random.default_rng(seed), best.pipeline, len(sparse_shop.items)
    samples, item_count = select_warm_samples(pipeline, sparse_shop), len(best.items)
    samples = samples[rng.choice(len(samples), 6)]
    prefixes = pipeline.model.build_prefixes(sparse_shop.sessions, samples)
    is_excluded = rng.random((6, width)) < np.array([0, 0.3, 0.9, 0, 0, 0])[:, None]
    is_excluded[3, prefixes.select_range(3, 4).item] = True
    restrictions = [Restriction(np.array([row]), rng.choice(item_count, size)) for row, size in ((4, 20), (5, 0))]
    is_allowed = ~is_excluded
    for restriction in restrictions:
        is_allowed[restriction.prefixes, :item_count] = np.isin(np.arange(item_count), restriction.items)

    result = pipeline.rank(prefixes, k, ItemFilter(*is_excluded.nonzero(), restrictions))
    top, ranks, exact_ranks = (
        result.select_top(),
        *(result.rank_labels(samples.label, exact) for exact in (False, True)),
    )
    for row, label in enumerate(samples.label):
        prefix = pipeline.model.build_prefixes(sparse_shop.sessions, samples[row : row + 1])
        scores = score_densely(pipeline, prefix, width, is_allowed[row])[-1]
        expected = np.sort(scores[np.isfinite(scores)])[::-1][:k]
        assert top.score[top.prefix == row] == pytest.approx(expected, abs=1e-4)
        assert scores[top.item[top.prefix == row]] == pytest.approx(expected, abs=1e-4)
        if np.isfinite(scores[label]):
            assert (scores > scores[label] + 1e-4).sum() < exact_ranks[row] <= (scores >= scores[label] - 1e-4).sum()
        else:
            assert exact_ranks[row] == MISS
        assert ranks[row] == (exact_ranks[row] if exact_ranks[row] <= k else MISS)


def test_rescorer_loss_equals_the_softmax_over_the_whole_catalog(best, sparse_shop):
    pipeline, width = best.pipeline, len(sparse_shop.items)
    samples = select_warm_samples(pipeline, sparse_shop)
    samples = samples[samples.label < len(best.items)][:12]
    prefixes = pipeline.model.build_prefixes(sparse_shop.sessions, samples)
    singles = [pipeline.model.build_prefixes(sparse_shop.sessions, samples[row : row + 1]) for row in range(12)]
    stages = np.array([score_densely(pipeline, prefix, width, np.ones(width, bool)) for prefix in singles])
    for stage, rescorer in enumerate(pipeline.rescorers, 1):
        batch = pipeline.build_rescorer_batch(rescorer, prefixes, samples.label)
        rescored_rows = batch.prefix[batch.is_label].numpy()  # any other label's score is a constant
        label_scores = stages[rescored_rows, stage, samples.label[rescored_rows]]
        expected = (logsumexp(stages[:, stage], axis=1).sum() - label_scores.sum()) / 12
        assert rescorer.compute_loss(batch).item() == pytest.approx(expected, abs=0.02)  # features are float16


def rank_samples(pipeline, sessions, samples):
    return pipeline.rank(pipeline.model.build_prefixes(sessions, samples), 20).select_top().score


def test_nothing_at_or_after_the_label_reaches_the_rescorers(best, sparse_shop):
    samples, sessions = sparse_shop.samples("test"), sparse_shop.sessions
    samples = samples[samples.length == 2]
    is_future = np.arange(len(sessions.item)) >= sessions.offsets[sessions.owner] + 2
    expected = rank_samples(best.pipeline, sessions, samples)
    for change in ({"item": np.where(is_future, 0, sessions.item)}, {"time": sessions.time + 999 * is_future}):
        assert np.array_equal(rank_samples(best.pipeline, dataclasses.replace(sessions, **change), samples), expected)


def test_saved_pipeline_gives_the_same_scores_with_deterministic_algorithms(best, sparse_shop, request):
    expected = rank_samples(best.pipeline, sparse_shop.sessions, sparse_shop.samples("test"))
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    loaded = Run.load(best.path)
    assert np.array_equal(rank_samples(loaded.pipeline, sparse_shop.sessions, sparse_shop.samples("test")), expected)
    assert len(Recommender(loaded).recommend(["new"], 2, candidates=best.items[:5], exclude=best.items[0]).items) == 2


def test_reranker_learns_what_only_the_last_two_items_together_tell(preprocess_text):
    rng = np.random.default_rng(0)
    third = np.array([rng.permutation(15) for _ in range(15)])
    sessions = [[f"a{a}", f"b{b}", f"c{third[a, b]}"] for a, b in rng.integers(15, size=(4000, 2))]
    dataset, hit_rates = preprocess_text(sessions_text(sessions)), {}
    for rerank in (0, 64):  # more than the catalog holds
        recommender = Recommender(dglsess.train("bpr-mf", dataset, rerank=rerank, **SMALL))
        hit_rates[rerank] = np.mean([recommender.recommend(s[:2], k=1).items == s[2:] for s in sessions[-100:]])
    assert hit_rates[0] < 0.5 < 0.9 < hit_rates[64]
    (explanation,) = recommender.recommend(sessions[0][:2], k=1, explain=True).explanations
    assert any("bigram" in name and effect > 0 for name, effect in explanation.features.items())


def test_reranker_learns_nothing_from_random_labels(preprocess_text):
    dataset = preprocess_text(sessions_text(np.random.default_rng(0).integers(200, size=(1500, 3))))
    run = dglsess.train("hicg", dataset, recipe="best", **SMALL)
    assert max(run.report.valid["hr@20"], dglsess.evaluate(run).metrics["hr@20"]) < 0.17  # chance is 0.1


def test_tiny_catalog_and_unknown_items_fill_the_list(preprocess_text):
    run = dglsess.train("hicg", preprocess_text(sessions_text(["ab", "bc", "ca"] * 10)), recipe="best", **SMALL)
    for events in ([], ["a"], ["x", "y"], ["x", "a", "y"]):
        answer = Recommender(run).recommend(events)
        assert sorted(answer.items) == sorted({"a", "b", "c", *events})
        assert np.isfinite(answer.scores).all()


def test_reranker_resumes_and_updates(best, sparse_shop):
    def interrupt(task, done, total):
        if task == "refit":
            raise KeyboardInterrupt

    options = {"recipe": "best", "rerank": DEPTH, "neighbors": 6, **SMALL}
    with pytest.raises(KeyboardInterrupt):
        dglsess.train("hicg", sparse_shop, "out", checkpoint_seconds=0, progress=interrupt, **options)
    resumed = dglsess.train("hicg", sparse_shop, "out", resume=True, **options)
    np.testing.assert_equal(resumed.pipeline.get_state(), best.pipeline.get_state())
    updated = dglsess.train("hicg", sparse_shop, start_from=best.path, all_data=True)
    assert np.array_equal(updated.pipeline.counts.sequences.item, sparse_shop.sessions.item)


@pytest.mark.parametrize("model", ["hicg", "rules"])
def test_cold_start_gets_what_is_popular_now(preprocess_text, model):
    sessions = [["old", "older"]] * 300 + [["new", "newer"]] * 100
    run = dglsess.train(model, preprocess_text(sessions_text(sessions)), **(SMALL if model == "hicg" else {}))
    for events in ([], ["unknown-item"]):
        answer = Recommender(run).recommend(events, 2, exclude_seen=True)
        assert (sorted(answer.items), answer.popular) == (["new", "newer"], True)


def test_cold_start_is_rescored_by_context(preprocess_text):
    rows = [f"s{s},{item},c{s % 30}\n" for s in range(1500) for item in (f"once{s}", f"usual{s % 30}")]
    dataset = preprocess_text("session,item,category\n" + "".join(rows), context="category")
    recommender = Recommender(dglsess.train("hicg", dataset, **SMALL))
    answer = recommender.recommend([{"item": "never seen", "context": {"category": "c7"}}], 1, explain=True)
    assert (answer.items, answer.popular) == (["usual7"], True)
    assert "context" in answer.explanations[0].generators


def test_custom_stages_are_stored_by_name_and_validated(shop, monkeypatch):
    monkeypatch.setattr(registry, "_generators", dict(registry._generators))
    monkeypatch.setattr(registry, "_feature_groups", dict(registry._feature_groups))
    registry.register_generator("all", lambda c: (np.arange(len(c.prefixes))[:, None], np.arange(len(c.item_ids))))
    registry.register_feature_group("parity", lambda _, candidates: {"is_odd": candidates.item % 2})
    run = dglsess.train("hicg", shop, generators="all", features="parity", **SMALL)
    answer = Recommender(run.path).recommend(["sku-1"], 1000, explain=True)
    assert all("all" in explanation.generators for explanation in answer.explanations)
    assert Run.load(run.path).pipeline.rescorers[0].feature_names[-1] == "is_odd"

    for columns, message in [({"other": [0]}, "needs the feature 'is_odd'"), ({"is_odd": [0]}, "one value for each")]:
        registry.register_feature_group("parity", lambda *_, columns=columns: columns)
        with pytest.raises(DglsessError, match=message):
            Recommender(run.path).recommend(["sku-1"])
    registry.register_feature_group("parity", lambda _, candidates: {"is_odd": candidates.score * np.nan})
    with pytest.raises(DglsessError, match=r"weights became NaN.*'is_odd'"):
        dglsess.train("hicg", shop, features="parity", **SMALL)
    registry.register_generator("all", lambda c: (0, len(c.item_ids)))
    with pytest.raises(DglsessError, match="outside the catalog"):
        dglsess.train("hicg", shop, generators="all", **SMALL)
    del registry._generators["all"]
    with pytest.raises(DglsessError, match="Unknown candidate generator 'all'"):
        Run.load(run.path)


def test_nan_weights_are_refused_on_loading_and_in_answers(run):
    broken = dataclasses.replace(Run.load(run.path), path=run.path.with_name("broken"))
    broken.pipeline.rescorers[0].network.output.data[0] = np.nan
    with pytest.raises(DglsessError, match="NaN"):
        Recommender(broken).recommend(["sku-1"])
    broken.save()
    with pytest.raises(DglsessError, match=r"NaN in its array mixer\.output"):
        Run.load(broken.path)


def test_candidates_are_found_by_key():
    candidates = Candidates.from_keys(pack_pairs(np.array([2, 0, 2, 0]), np.array([5, 7, 5, 1])), 3)
    assert (candidates.offsets.tolist(), candidates.item.tolist()) == ([0, 2, 2, 3], [1, 7, 5])
    assert candidates.find(pack_pairs(np.array([2, 1, 2]), np.array([5, 5, 9]))).tolist() == [2, -1, -1]
