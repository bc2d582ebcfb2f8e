"""The counting models, on worked examples."""

from math import exp, sqrt

import numpy as np
import pytest
from helpers import sessions_text
from scipy.sparse import csr_array

import dglsess
from dglsess import Recommender, Run
from dglsess.models import item_knn, registry, vstan
from dglsess.models.counting import CountingModel, Demotion

TRAIN_SESSIONS = ["abc", "ac", "bd", "ad"]


@pytest.fixture
def recommend(preprocess_text):
    dataset = preprocess_text(sessions_text([*TRAIN_SESSIONS, "xy", "xy"]))

    def train_and_recommend(model, events, **settings):
        answer = dglsess.Recommender(dglsess.train(model, dataset, refit=False, **settings)).recommend(list(events))
        return {item: score for item, score in zip(answer.items, answer.scores, strict=True) if score > 0}, answer.items

    return train_and_recommend


def test_pop_and_session_pop(recommend):
    assert recommend("pop", "d")[1][0] == "a"
    assert recommend("s-pop", "bdzzzda")[1] == list("zdabc")


def test_rules_weigh_by_distance(recommend):
    assert recommend("rules", "ca")[0] == pytest.approx({"b": 1, "c": 1.5, "d": 1}, rel=1e-4)


def test_item_knn_is_the_cosine_over_sessions(recommend):
    expected = {"b": 1 / sqrt(3 * 2), "c": 2 / sqrt(3 * 2), "d": 1 / sqrt(3 * 2)}
    assert recommend("item-knn", "da", shrinkage=0, itself=False)[0] == pytest.approx(expected, rel=1e-4)


def test_vstan_matches_reference_loops(recommend):
    prefix, expected = "ab", dict.fromkeys("abcd", 0)
    for index, session in enumerate(TRAIN_SESSIONS):
        ages = {item: len(prefix) - 1 - prefix.index(item) for item in prefix if item in session}
        similarity = (
            sum(exp(-age / 3) for age in ages.values()) / sqrt(len(session)) * exp(index / len(TRAIN_SESSIONS) - 1)
        )
        shared = min(ages, key=ages.get)
        for item in session:
            expected[item] += (
                similarity * exp(-ages[shared] / 5) * exp(-abs(session.index(item) - session.index(shared)) / 3)
            )
    settings = {"position_decay": 3, "age_decay": 1, "distance_decay": 3, "shared_decay": 5, "idf": 0}
    assert recommend("vstan", prefix, **settings)[0] == pytest.approx(expected, rel=1e-4)


STEPS = {Demotion.NONE: [0, 0, 0, 1, 1, 1], Demotion.LAST_ITEM: [0, 1, 0, 1, 0, 1], Demotion.ALL_ITEMS: [0, 1, 2, 3]}


def generate_walks(steps, session_count=100):
    """Sessions over 40 items, at the offsets `steps` from a random start."""
    return ((np.random.default_rng(0).integers(40, size=(session_count, 1)) + steps) % 40).tolist()


@pytest.mark.parametrize("demotion", Demotion)
@pytest.mark.parametrize("name", ["item-knn", "rules", "vstan"])
def test_demotion_is_chosen_on_validation_and_stored(name, demotion, preprocess_text):
    sessions = generate_walks([0, 0, 1, 1, 0, 0, 1, 0], 300) + generate_walks(STEPS[demotion])
    run = Run.load(dglsess.train(name, preprocess_text(sessions_text(sessions))).path)
    assert run.model.demotion is demotion
    items = Recommender(run).recommend(["3", "4"], k=40).items
    assert len(items) == 40
    assert [item for item in items[-2:] if item in ("3", "4")] == ["4", "3"][:demotion]


def test_explicit_repeats_and_paper_recipe_skip_selection(preprocess_text):
    dataset = preprocess_text(sessions_text(generate_walks(STEPS[Demotion.LAST_ITEM])))
    assert dglsess.train("item-knn", dataset, repeats=True).model.demotion is Demotion.NONE
    assert dglsess.train("item-knn", dataset, repeats="false").model.demotion is Demotion.ALL_ITEMS
    for name in ("item-knn", "rules", "vstan"):
        assert dglsess.train(name, dataset, recipe="paper").model.demotion is Demotion.NONE


def test_item_knn_counts_long_sessions_in_segments(preprocess_text, monkeypatch):
    dataset = preprocess_text(sessions_text([range(1000), range(1000, 1150), *[[0, 1]] * 20]))
    monkeypatch.setattr(item_knn, "PAIR_CHUNK_SIZE", 5000)
    run = dglsess.train("item-knn", dataset, neighbors=1000)
    neighbor_counts = dict(zip(run.items, np.diff(run.model.similarity.indptr), strict=True))
    assert (neighbor_counts["500"], neighbor_counts["1100"]) == (item_knn.SEGMENT_LENGTH, 150)


@pytest.fixture
def long_session_run(preprocess_text):
    rng = np.random.default_rng(0)
    sessions = [rng.integers(600, size=length) for length in [5, 300, 20, 100] * 6]
    return dglsess.train("vstan", preprocess_text(sessions_text(sessions)), refit=False, repeats=True)


def compute_votes(run):
    dataset, model = run.dataset(), Run.load(run.path).model
    return model.evidence(model.build_prefixes(dataset.sessions, dataset.samples("test")[::5])).toarray()


def test_vstan_long_session_path_matches_short_session_path(long_session_run, monkeypatch):
    actual = compute_votes(long_session_run)
    monkeypatch.setattr(vstan, "MAX_SHORT_SESSION_SIZE", 1000)
    np.testing.assert_allclose(actual, compute_votes(long_session_run), rtol=1e-4, atol=1e-30)


def test_vstan_drops_only_distant_votes_over_budget(long_session_run, monkeypatch):
    expected = compute_votes(long_session_run)
    monkeypatch.setattr(vstan, "LONG_SESSION_VOTE_BUDGET", 200)
    actual = compute_votes(long_session_run)
    assert np.count_nonzero(actual) < 0.6 * np.count_nonzero(expected)
    assert (abs(actual - expected).max(1) <= 0.03 * expected.max(1)).all()


class Successor(CountingModel):
    """Counts incrementally without `super()`, in arrays that `__init__` does not assign."""

    def count(self, history, since):
        new, shape = history.select_range(since, len(history)), (self.item_count, self.item_count)
        first = np.flatnonzero(np.diff(new.owner) == 0)
        pairs = csr_array((np.ones(len(first)), (new.item[first], new.item[first + 1])), shape=shape)
        if since:
            self.pairs.resize(shape)
        self.pairs = self.pairs + pairs if since else pairs
        self.session_counts = np.append(self.session_counts if since else [], len(new))

    def evidence(self, prefixes):
        return self.pairs[prefixes.item[prefixes.last].clip(max=self.item_count - 1)]


def test_third_party_counts_survive_load_and_update(shop, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    registry.register("successor", Successor)
    parent = dglsess.train("successor", shop, refit=False)
    assert dglsess.evaluate(parent.path).metrics == dglsess.evaluate(parent).metrics
    updated = Run.load(dglsess.train("successor", shop, start_from=parent.path, all_data=True).path).model
    assert updated.session_counts.sum() == len(shop.sessions)
    assert updated.pairs.sum() == len(shop.sessions.item) - len(shop.sessions)
