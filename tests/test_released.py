"""Compatibility with commit ac1b300: its stored datasets and runs, and the interface in its user docs.

The files under `released/` are frozen. A change that fails a test here needs a migration, not a new fixture.
"""

import inspect
import json
import pkgutil
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

import dglsess
from dglsess.server import create_app
from dglsess_cli.main import main

FORMAT1 = Path(__file__).parent / "released" / "format1"
LOG = FORMAT1 / "synthetic-events.csv"
EXPECTED = json.loads((FORMAT1 / "expected.json").read_text())
TOLERANCE = {"rel": 1e-4, "abs": 1e-4}  # float32 sums differ between CPUs and torch versions


@pytest.fixture
def in_fixture_copy(tmp_path):
    shutil.copytree(FORMAT1, tmp_path, dirs_exist_ok=True)


def assert_contains(actual, expected):
    """`actual` has every key of `expected`, at any depth, with an equal value. It may have more keys."""
    if not isinstance(expected, dict):
        assert actual == expected
        return
    for key, value in expected.items():
        assert_contains(actual[key], value)


def is_released_answer_right(run, request, answer):
    """A cold start got all-time popularity, and `candidates` were applied after the reranker's cut."""
    is_cold_start = answer["popular"] and not ("pop" in run.name and request["events"])
    return not is_cold_start and not (run.recipe == "best" and "candidates" in request)


def assert_same_answer(actual, expected):
    """Equal scores, and equal items up to the order of ties."""
    assert (actual.unknown_items, actual.popular) == (expected["unknown_items"], expected["popular"])
    assert actual.scores == pytest.approx(expected["scores"], **TOLERANCE)
    assert len(set(actual.items)) == len(actual.items)
    expected_scores = dict(zip(expected["items"], expected["scores"], strict=True))
    for item, score in zip(actual.items, actual.scores, strict=True):
        assert score == pytest.approx(expected_scores.get(item, expected["scores"][-1]), **TOLERANCE)


@pytest.mark.usefixtures("in_fixture_copy")
@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_format1_dataset_opens_and_equals_a_new_dataset(name):
    expected, stored = EXPECTED["datasets"][name], dglsess.Dataset.load(f"datasets/{name}")
    assert_contains(stored.describe(), expected["description"])
    rebuilt = dglsess.preprocess(LOG, **expected["options"])
    assert (stored.items, stored.schema, stored.ends) == (rebuilt.items, rebuilt.schema, rebuilt.ends)
    for field in ("offsets", "item", "behavior", "time", "context"):
        np.testing.assert_array_equal(getattr(stored.sessions, field), getattr(rebuilt.sessions, field))
    for field in ("session", "length", "label"):
        np.testing.assert_array_equal(getattr(stored.samples("test"), field), getattr(rebuilt.samples("test"), field))


@pytest.mark.usefixtures("in_fixture_copy")
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_format1_run_gives_released_answers(name):
    expected, run = EXPECTED["runs"][name], dglsess.Run.load(f"runs/{name}")
    assert_contains(run.describe(), expected["description"])
    recommender = dglsess.Recommender(run)
    for request, answer in zip(EXPECTED["requests"], expected["answers"], strict=True):
        if is_released_answer_right(run, request, answer):
            assert_same_answer(recommender.recommend(k=12, **request), answer)
    dataset = run.dataset()
    prefixes = run.model.build_prefixes(dataset.sessions, dataset.samples("test"))
    has_known_item = np.bincount(prefixes.owner, prefixes.item < len(run.items)) > 0
    assert has_known_item.mean() > 0.9
    assert (dglsess.evaluate(run).rank.clip(max=21) == expected["ranks"])[has_known_item].all()
    if expected["valid_metrics"]:
        metrics = dglsess.compare([run], split="valid").entries[0].metrics
        assert {key: metrics[key] for key in expected["valid_metrics"]} == pytest.approx(expected["valid_metrics"])


@pytest.mark.usefixtures("in_fixture_copy")
@pytest.mark.parametrize("name", ["default", "best", "paper", "untimed", "rules", "vstan", "dgtn", "mgnn-spred"])
def test_format1_run_can_be_updated(name):
    parent = dglsess.Run.load(f"runs/{name}")
    updated = dglsess.train(parent.name, parent.dataset(), "updated", start_from=parent, all_data=True)
    assert dglsess.Run.load("updated").items[: len(parent.items)] == parent.items
    with pytest.raises(dglsess.DglsessError, match="test period"):
        dglsess.evaluate(updated)


@pytest.mark.usefixtures("in_fixture_copy")
def test_format1_run_recognizes_its_sessions_in_a_new_dataset():
    dataset = dglsess.preprocess(LOG, context=["device"], test_days=3)
    with pytest.raises(dglsess.DglsessError, match="test period"):
        dglsess.evaluate("runs/default", dataset)


# Each command of the released docs, with the text that it must print. They run in order.
COMMANDS = [
    ("preprocess events.csv", "Kept"),
    ("train hicg", "Validation"),
    ("eval --by-length --plot length.png", "Length"),
    ("eval runs/hicg -k 10 --by-behavior --by-repeat --exclude-seen --json", '"hr@10"'),
    ("recommend runs/hicg 42 17 17:cart -k 10 --exclude-seen --exclude 99", "Rank"),
    ("recommend runs/hicg 42 --candidate 0 --candidate 1 --json", '"unknown_items": []'),
    ("recommend runs/hicg --input events.csv -o recommendations.parquet", "Wrote recommendations.parquet"),
    ("train s-pop --seed 1 --no-refit", "s-pop"),
    ("train hicg --recipe paper --epochs 1 --batch-size 200 --set dim=8", "paper recipe"),
    ("compare runs/hicg runs/s-pop runs/hicg-2 --report report.html", "hicg [paper]"),
    ("compare runs/hicg runs/s-pop --split valid --format latex", "tabular"),
    ("graph phone case phone:cart earbuds phone:purchase -o session.png", "view_to_cart"),
    ("graph --data datasets/events --session 12", "view_to_view"),
    ("models", "mgnn-spred"),
    ("models hicg", "mixer_samples"),
    ("preprocess 'exports/*.parquet' --user customer --gap 45m --context device --timezone Europe/Berlin", "45 min"),
    ("preprocess events.csv --target purchase --rename add_to_cart=cart --ignore scroll", "purchase events"),
    ("preprocess events.csv --protocol paper --test-days 1 --fraction 1/2 --min-item-count 2", "--fraction"),
    ("preprocess events.csv --time none --behavior none --format table --memory-limit 500MB", "order of rows"),
    ("preprocess 'events.*' -o data", "Wrote data"),
    ("train hicg data -o trial --epochs 1", "Wrote trial"),
    ("eval trial", "HR@20"),
    ("train hicg data -o live --from trial --all-data", "Wrote live"),
    ("preprocess events.csv later.csv -o data --overwrite --test-days 0.5", "Wrote data"),
    ("eval live --data data", "HR@20"),
    ("train hicg data --from live -o live --overwrite --all-data --resume", "Wrote live"),
]


def test_released_commands_run():
    events = pd.read_csv(LOG, parse_dates=["timestamp"])
    events["item_id"] = events["item_id"].str.removeprefix("sku-")
    events.to_csv("events.csv", index=False)
    later = {"session_id": "later-" + events["session_id"], "timestamp": events["timestamp"] + pd.Timedelta(days=7)}
    events.assign(**later).to_csv("later.csv", index=False)
    Path("exports").mkdir()
    events.rename(columns={"session_id": "customer"}).to_parquet("exports/day1.parquet")
    for command, expected_text in COMMANDS:
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, f"{command}: {result.output}"
        assert expected_text in result.output, command


def test_released_python_calls_run():
    tasks = []
    dataset = dglsess.preprocess(pd.read_csv(LOG), context=["device"], rename={"purchase": "buy"})
    run = dglsess.train("hicg", dataset, epochs=1, dim=8, progress=lambda task, done, total: tasks.append(task))
    assert tasks
    assert run.report.samples_per_second > 0
    assert run.dataset().fingerprint == dataset.fingerprint

    evaluation = dglsess.evaluate(run.path, dataset.path, split="test", k=10, exclude_seen=False, device="cpu")
    assert evaluation.metrics["hr@10"] == pytest.approx((evaluation.rank <= 10).mean())
    assert evaluation.samples == len(dataset.samples("test")) == sum(part.samples for part in evaluation.by_length)
    assert evaluation.intervals.keys() >= {"hr@20"}
    assert evaluation.baselines.keys() >= {"pop", "s-pop"}

    baseline = dglsess.train("pop", dataset.path, "baseline", recipe="default", seed=1, refit=False, overwrite=True)
    comparison = dglsess.compare([run, baseline.path], dataset, split="test")
    entry, other = comparison.entry_of(run), comparison.entry_of(baseline.path)
    assert entry.minus(other, "hr@20").mean == pytest.approx(entry.metrics["hr@20"] - other.metrics["hr@20"])
    assert json.dumps([result.describe() for result in (dataset, run, evaluation, comparison)])

    recommender, time = dglsess.Recommender.load(run.path), "2026-01-05T10:00:00Z"
    event = {"item": "sku-1", "behavior": "cart", "time": time, "context": {"device": "mobile"}}
    forms = [event, tuple(event.values()), dglsess.Event(**event)]
    answers = recommender.answer([recommender.request([form], k=5, exclude_seen=True) for form in forms])
    assert answers[0].items == answers[1].items == answers[2].items
    assert answers[0].items == recommender.recommend([event], 5, exclude=["sku-1"]).items
    assert len(list(recommender.recommend_log(LOG, 3))) == 160
    assert len(recommender.similar("sku-1", k=4).items) == 4
    recommender.export_vectors("vectors.csv")
    assert pd.read_csv("vectors.csv")["item"].tolist() == recommender.item_vectors()[0]


def test_released_routes_answer():
    request = {"events": [{"item": "sku-0"}], "k": 12}
    with TestClient(create_app(FORMAT1 / "runs" / "default")) as client:
        answer = client.post("/recommend", json=request).json()
        assert answer["items"] == EXPECTED["runs"]["default"]["answers"][2]["items"]
        assert answer.keys() >= {"items", "scores", "unknown_items", "popular"}
        assert client.get("/health").json().keys() >= {"status", "model", "items", "version", "swap_error"}
        metrics = client.get("/metrics").text
        for name in ("request_seconds", "batch_size", "queue_length", "swap_failing"):
            assert f"dglsess_{name}" in metrics
        assert "/recommend" in client.get("/openapi.json").json()["paths"]


RELEASED_NAMES = {
    "dglsess": "Dataset DglsessError Event Recommendation Recommender Run compare evaluate preprocess simulate train",
    "dglsess.models.neural": "NeuralConfig NeuralModel.encode NeuralModel.event_vectors NeuralModel.defaults",
    "dglsess.models.counting": "CountingModel.count CountingModel.evidence",
    "dglsess.models.config": "setting",
    "dglsess.models.registry": "register",
    "dglsess.nn.ops": "tensor segment_mean",
    "dglsess.data.prefixes": "Prefixes.of Prefixes.owner Prefixes.age",
    "dglsess.data.store": "fresh_path",
    "dglsess.data.options": "Reading",
    "dglsess.data.requests": "Coder.code Coder.sessions",
    "dglsess.data.schema": "Schema",
    "dglsess.graph.backend": "dgl",
    "dglsess.graph.builder": "build_graph",
    "dglsess.graph.relations": "Relations.of",
    "dglsess.graph.union": "union_graph",
    "dglsess.graph.drawing": "SessionGraph.of_events SessionGraph.to_networkx SessionGraph.draw",
    "dglsess.evaluation.plots": "panels learning_curves lengths_compared",
    "dglsess.evaluation.tables": "as_markdown",
    "dglsess.figures": "save_figure",
    "dglsess.server": "create_app",
    "dglsess_cli.main": "main",
}


@pytest.mark.parametrize("module", RELEASED_NAMES)
def test_released_names_stay_in_their_module(module):
    for name in RELEASED_NAMES[module].split():
        value = pkgutil.resolve_name(f"{module}:{name}")
        if inspect.isfunction(value):
            assert inspect.signature(value).parameters
