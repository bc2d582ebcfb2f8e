"""A run recognizes its training sessions in another dataset, and an update trains on the others once."""

import dataclasses
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from helpers import START, as_text, sessions_text

import dglsess
from dglsess import DglsessError, Run
from dglsess.runs import session_keys

FORMAT1 = Path(__file__).parent / "released" / "format1"
TIME_FORMATS = {
    "seconds": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}",
    "milliseconds": lambda time: time * 1000 + 250,
    "rounded down": lambda time: time * 1000 - 250,
    "local": lambda time: TIME_FORMATS["seconds"](time + 19800),
    "dates": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}",
    "next week": lambda time: time + 7 * 86400,
}


def build_log(indices=range(600), time_format="seconds", item_count=500, length=4, interval=900, gap=20):
    """Return the sessions with these `indices`, out of 600 with random items."""
    items = np.random.default_rng(0).integers(item_count, size=(600, length))
    if time_format is None:
        return sessions_text(items[indices].tolist())
    rows = [
        [f"s{index:03}", item, TIME_FORMATS[time_format](START + interval * index + gap * position)]
        for index in indices
        for position, item in enumerate(items[index])
    ]
    return as_text(rows, ["session_id", "item_id", "timestamp"])


def find_trained(run, dataset):
    return Run.load(run.path).learned.find_trained(dataset.reindex(run.schema, run.items))


def count_events(run):
    return round(run.model.popularity.sum() / (1 + 1 / 1024))


@pytest.mark.parametrize(
    ("time_format", "options"),
    [
        ("milliseconds", {}),
        ("rounded down", {}),
        ("local", {}),
        ("dates", {}),
        ("seconds", {"timezone": "America/Los_Angeles"}),
        ("milliseconds", {"min_item_count": 4, "test_days": 1}),
    ],
)
def test_trained_sessions_are_recognized_under_another_reading(preprocess_text, time_format, options):
    run = dglsess.train("pop", preprocess_text(build_log()), all_data=True)
    dataset = preprocess_text(build_log(time_format=time_format), **options)
    assert find_trained(run, dataset).all()
    with pytest.raises(DglsessError, match="test period"):
        dglsess.evaluate(run.path, dataset)


def test_time_zone_is_recognized_when_all_sessions_recur(preprocess_text):
    log = build_log(item_count=3)
    run = dglsess.train("pop", preprocess_text(log), all_data=True)
    assert find_trained(run, preprocess_text(log, timezone="Asia/Tokyo")).all()


@pytest.mark.parametrize("time_format", ["seconds", "dates", None])
def test_sessions_trained_with_min_item_count_are_recognized_without_it(preprocess_text, time_format):
    log = build_log(time_format=time_format)
    run = dglsess.train("pop", preprocess_text(log, min_item_count=3), all_data=True)
    assert find_trained(run, preprocess_text(log)).mean() > 0.97


def test_parts_of_split_sessions_are_recognized(preprocess_text):
    log = build_log(length=6, interval=300, gap=4000)
    run = dglsess.train("pop", preprocess_text(log), all_data=True)
    dataset = preprocess_text(log, test_days=1)
    assert len(dataset.sessions) > 700
    assert find_trained(run, dataset).all()


@pytest.mark.parametrize("time_format", ["seconds", "dates", None])
@pytest.mark.parametrize(("item_count", "length"), [(30, 4), (5, 2)])
def test_unseen_sessions_that_recur_by_chance_are_accepted(preprocess_text, time_format, item_count, length):
    log = build_log(time_format=time_format, item_count=item_count, length=length)
    run = dglsess.train("pop", preprocess_text(log))
    dataset = dataclasses.replace(preprocess_text(log, min_item_count=2), fingerprint="another")
    assert find_trained(run, dataset).tolist() == [True] * 540 + [False] * 60
    assert dglsess.evaluate(run, dataset).samples


def test_interleaved_sessions_of_a_busy_log_are_accepted(preprocess_text):
    options = {"item_count": 12, "length": 2, "interval": 1, "gap": 2}
    run = dglsess.train("pop", preprocess_text(build_log(range(0, 600, 2), **options)), all_data=True)
    dataset = preprocess_text(build_log(range(1, 600, 2), **options)).reindex(run.schema, run.items)
    assert run.learned.find_trained(dataset).any()
    assert not run.learned.overlaps(dataset, "train")


def test_shuffled_untimed_sessions_are_recognized(preprocess_text):
    run = dglsess.train("pop", preprocess_text(build_log(time_format=None)), all_data=True)
    shuffled = np.random.default_rng(1).permutation(600)
    assert find_trained(run, preprocess_text(build_log(shuffled, None))).all()


@pytest.mark.parametrize("time_format", ["seconds", "dates"])
def test_equal_sessions_a_week_later_are_new(preprocess_text, time_format):
    run = dglsess.train("pop", preprocess_text(build_log(time_format=time_format)), all_data=True)
    assert not find_trained(run, preprocess_text(build_log(time_format="next week"))).any()


@pytest.mark.parametrize(
    ("time_format", "trained"),
    [("seconds", range(420, 600)), ("dates", range(420, 600)), (None, range(420, 600)), ("seconds", range(0, 600, 2))],
)
def test_update_counts_each_session_once_and_validates_on_new_sessions(
    preprocess_text, monkeypatch, time_format, trained
):
    monkeypatch.setattr(session_keys, "SESSION_CHUNK_SIZE", 250)
    parent = dglsess.train("rules", preprocess_text(build_log(trained, time_format)), all_data=True)
    dataset = preprocess_text(build_log(time_format=time_format))
    updated = dglsess.train("rules", dataset, start_from=parent.path, all_data=True)
    fresh = dglsess.train("pop", dataset, all_data=True)
    actual, expected = (dict(zip(run.items, run.model.popularity, strict=True)) for run in (updated, fresh))
    assert actual == expected
    assert len(updated.learned.session_keys) == 600
    assert len(updated.learned.event_keys) == (2400 if time_format == "seconds" else 0)
    assert updated.report.valid["hr@20"] < 0.15 if trained.step == 2 else not updated.report.valid
    assert not updated.valid_ranking
    with pytest.raises(DglsessError, match="nothing new"):
        dglsess.train("rules", dataset, start_from=updated.path, all_data=True)


def test_rest_of_partly_trained_test_period_is_trained_later(preprocess_text):
    parent = dglsess.train("pop", preprocess_text(build_log(range(570, 600))), all_data=True)
    dataset = preprocess_text(build_log())
    updated = dglsess.train("pop", dataset, start_from=parent)
    assert count_events(updated) == 4 * 570
    with pytest.raises(DglsessError, match="test period"):
        dglsess.evaluate(updated.path)
    assert count_events(dglsess.train("pop", dataset, start_from=updated.path, all_data=True)) == 2400


def test_network_update_takes_labels_from_reordered_sessions(preprocess_text):
    rng = np.random.default_rng(0)
    older = [[f"a{(start + step) % 40}" for step in range(3)] for start in rng.integers(40, size=900)]
    newer = [[f"b{item}" for item in rng.integers(40, size=4)] for _ in range(300)]
    settings = {"epochs": 2, "batch_size": 64, "dim": 16, "neighbors": 0}
    parent = dglsess.train("stamp", preprocess_text(sessions_text(newer)), all_data=True, **settings)
    updated = dglsess.train("stamp", preprocess_text(sessions_text(older + newer)), start_from=parent, epochs=4)
    assert count_events(updated) == 3900
    assert dglsess.Recommender(updated).recommend(["a6", "a7"], k=1).items == ["a8"]


@pytest.mark.parametrize("name", ["rules", "untimed"])
def test_format1_keys_are_recognized_after_update(name):
    parent = Run.load(shutil.copytree(FORMAT1, Path("copy")) / "runs" / name)
    dataset = dataclasses.replace(parent.dataset(), fingerprint="another")
    expected = np.arange(len(dataset.sessions)) < parent.learned.sessions
    np.testing.assert_array_equal(find_trained(parent, dataset), expected)
    updated = dglsess.train(parent.name, dataset, start_from=parent, all_data=True)
    assert find_trained(updated, parent.dataset()).all()


def test_backfilled_sessions_do_not_become_the_current_popularity(preprocess_text):
    rows = [[s, s // 10 + step, 1767225600 + 1000 * s + 20 * step] for s in range(1000) for step in range(3)]
    header = ["session", "item", "time"]
    parent = dglsess.train("rules", preprocess_text(as_text(rows[2100:], header)), all_data=True)
    update = dglsess.train("rules", preprocess_text(as_text(rows, header)), all_data=True, start_from=parent)
    assert update.pipeline.counts.frequencies.counts[0].sum() == len(rows)
    assert min(map(int, dglsess.Recommender(update).recommend([], k=5).items)) > 90
