"""What holds for every model in the registry."""

import dataclasses

import numpy as np
import pytest
import torch
from helpers import sessions_text

import dglsess
from dglsess import Recommender, Run
from dglsess.models.neural import NeuralModel
from dglsess.models.registry import get_model_class, list_model_names

NAMES = list_model_names()
NEURAL = [name for name in NAMES if issubclass(get_model_class(name), NeuralModel)]


def get_quick_settings(name, **settings):
    return {"dim": 16, "epochs": 1, "batch_size": 256} | settings if name in NEURAL else {}


@pytest.fixture(scope="module", params=NAMES)
def trained(request, shop, tmp_path_factory):
    return dglsess.train(
        request.param, shop, tmp_path_factory.mktemp("run"), refit=False, **get_quick_settings(request.param)
    )


def score_samples(run, sessions, samples):
    """Return the final scores [samples, items + 1]. The last column has the best unknown item's."""
    item_count = len(run.items)
    top = run.pipeline.rank(run.model.build_prefixes(sessions, samples), item_count + 50).select_top()
    scores = np.full((len(samples), item_count + 1), -np.inf)
    np.maximum.at(scores, (top.prefix, np.minimum(top.item, item_count)), top.score)
    return torch.from_numpy(scores)


def test_scores_ignore_batch_size_order_and_other_samples(trained, shop):
    samples = shop.samples("test")[:40]
    together = score_samples(trained, shop.sessions, samples)
    alone = torch.cat([score_samples(trained, shop.sessions, samples[i : i + 1]) for i in range(40)])
    backward = score_samples(trained, shop.sessions, samples[::-1]).flip(0)
    assert together[:, :-1].isfinite().all()
    torch.testing.assert_close(alone, together, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(backward, together, atol=1e-4, rtol=1e-4)


def test_nothing_at_or_after_the_label_changes_the_scores(trained, shop):
    samples, sessions = shop.samples("test"), shop.sessions
    samples = samples[samples.length == 3]
    position = np.arange(len(sessions.item)) - sessions.offsets[sessions.owner]
    future = position >= 3
    changed = dataclasses.replace(
        sessions,
        item=np.where(future, 0, sessions.item),
        behavior=np.where(future, 1, sessions.behavior),
        time=sessions.time + 9999 * future,
        context=np.where(future[:, None], 1, sessions.context),
    )
    relabeled = dataclasses.replace(samples, label=samples.label * 0)
    assert torch.equal(score_samples(trained, changed, relabeled), score_samples(trained, sessions, samples))


def test_a_saved_run_gives_the_same_answers(trained, shop):
    samples, loaded = shop.samples("test"), Run.load(trained.path)
    assert torch.equal(score_samples(loaded, shop.sessions, samples), score_samples(trained, shop.sessions, samples))
    assert len(Recommender(loaded).recommend(["sku-1", "never seen", ("sku-2", "cart")], k=7).items) == 7


def test_model_can_be_updated(trained, shop):
    updated = dglsess.train(trained.name, shop, start_from=trained.path, all_data=True)
    assert updated.items == shop.items
    assert updated.model.popularity.sum() > trained.model.popularity.sum()


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Two logs of 200 items: in one each item leads to the next, and in the other items are random."""
    directory, rng = tmp_path_factory.mktemp("walks"), np.random.default_rng(0)
    logs = {
        "planted": (rng.integers(200, size=(1500, 1)) + np.arange(3)) % 200,
        "random": rng.integers(200, size=(1500, 3)),
    }
    for name, sessions in logs.items():
        (directory / f"{name}.csv").write_text(sessions_text(sessions))
    return {name: dglsess.preprocess(directory / f"{name}.csv", directory / name) for name in logs}


@pytest.mark.parametrize("name", [name for name in NAMES if "pop" not in name])
def test_model_learns_a_planted_pattern(name, walks):
    run = dglsess.train(
        name, walks["planted"], refit=False, **get_quick_settings(name, epochs=5, neighbors=0, learning_rate=0.02)
    )
    assert run.report.valid["hr@5"] > 0.8


@pytest.mark.parametrize("name", NAMES)
def test_model_learns_nothing_from_random_labels(name, walks):
    run = dglsess.train(name, walks["random"], **get_quick_settings(name, epochs=2))
    assert dglsess.evaluate(run).metrics["hr@20"] < 0.17  # chance is 0.1, give or take 0.017


@pytest.mark.parametrize("name", ["dgtn", "mgnn-spred"])
def test_a_global_graph_leaves_out_the_samples_own_session(name, preprocess_text):
    """Every item occurs once, so only its own session could link a prefix to its label."""
    dataset = preprocess_text(sessions_text(np.arange(200).reshape(-1, 2)))
    model = dglsess.train(name, dataset, refit=False, **get_quick_settings(name, neighbors=0)).model
    samples = dataset.samples("train")
    prefixes = dataclasses.replace(model.build_prefixes(dataset.sessions, samples), origin=samples.session)
    for training in (True, False):
        query = model.train(training).encode(prefixes, model.items(prefixes.nodes.item))
        (gradient,) = torch.autograd.grad(query.sum(), model.items.weight)
        assert bool(gradient.to_dense()[samples.label].any()) != training


@pytest.mark.parametrize("name", NEURAL)
def test_the_paper_recipe_trains(name, shop):
    run = dglsess.train(name, shop, recipe="paper", refit=False, dim=16, epochs=2, learning_rate=0.01)
    assert run.report.history[1]["loss"] < run.report.history[0]["loss"]
