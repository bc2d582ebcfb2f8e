"""Copies of rows, and the order of events that share a time."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import items_of
from logs import START, generate_log, preprocess_frames

from dglsess import DglsessError

LOG = generate_log()
BY_TIME = LOG.sort_values("timestamp", kind="stable")
WITH_REPEATS = LOG.loc[sorted([*LOG.index, 5, 300, 700])]  # isolated identical rows


def add_event_ids(frame):
    return frame.assign(event_id=[f"e{index}" for index in range(len(frame))])


def retry_some_events(frame):
    identified = add_event_ids(frame)
    retried = identified.iloc[::40]
    return [pd.concat([identified, retried.assign(timestamp=retried["timestamp"] + 3)])]


COPIED_LOGS = {
    "exported twice": lambda log: [pd.concat([log, log])],
    "each row three times": lambda log: [log.iloc[np.arange(len(log)).repeat(3)]],
    "one file twice": lambda log: [log, log],
    "overlapping files": lambda log: [log[:500], log[400:900], log[897:]],
    "overlap within one file": lambda log: [pd.concat([log[:600], log[450:]])],
    "loaded twice with new event ids": lambda log: [add_event_ids(pd.concat([log, log]))],
    "overlap with another resolution": lambda log: [log, log[:300].assign(timestamp=log["timestamp"][:300] + 0.25)],
    "retries with an event id": retry_some_events,
}


@pytest.mark.parametrize("case", COPIED_LOGS)
def test_copies_are_dropped_and_isolated_repeats_kept(case):
    clean = WITH_REPEATS.sort_values("timestamp", kind="stable")
    dataset = preprocess_frames(*COPIED_LOGS[case](clean))
    assert dataset.fingerprint == preprocess_frames(clean).fingerprint
    assert dataset.summary.events == len(clean)
    assert all(reason.startswith("copy of") for reason in dataset.summary.dropped)


@pytest.mark.parametrize("case", ["exported twice", "each row three times", "one file twice", "half appended"])
def test_copies_are_dropped_without_times(case):
    clean = LOG.drop(columns="timestamp")
    half_appended = [pd.concat([clean, clean[clean["session_id"] < "s3"]])]
    frames = half_appended if case == "half appended" else COPIED_LOGS[case](clean)
    assert preprocess_frames(*frames).fingerprint == preprocess_frames(clean).fingerprint


def test_scattered_copies_are_dropped_when_frequent_and_reported_when_rarer():
    def repeat_rows(fraction):
        return pd.concat([LOG, LOG.sample(frac=fraction, random_state=0)])

    clean = preprocess_frames(LOG).fingerprint
    assert preprocess_frames(repeat_rows(0.2)).fingerprint == clean
    assert "--duplicates drop" in preprocess_frames(repeat_rows(0.05)).warnings[0]
    assert preprocess_frames(repeat_rows(0.05), duplicates="drop").fingerprint == clean


def test_identical_rows_stay_across_interleaved_files_and_with_distinct_event_ids():
    assert not preprocess_frames(WITH_REPEATS[::2], WITH_REPEATS[1::2]).summary.dropped
    assert not preprocess_frames(add_event_ids(pd.concat([LOG, LOG.sample(frac=0.2, random_state=0)]))).summary.dropped
    behavior_codes = WITH_REPEATS["event_type"].map({"view": 1, "cart": 2})
    assert not preprocess_frames(WITH_REPEATS.assign(event_id=behavior_codes)).summary.dropped


@pytest.mark.parametrize("options", [{"duplicates": "keep"}, {"protocol": "paper", "test_days": 1}])
def test_copies_stay_on_request(options):
    assert not any("copy" in reason for reason in preprocess_frames(LOG, LOG, **options).summary.dropped)


def generate_baskets(sort_key=None, sorted_every=1):
    rng, rows = np.random.default_rng(0), []
    for order in range(300):
        items = [f"p{item}" for item in rng.choice(120, rng.integers(3, 9), replace=False)]
        items = sorted(items, key=sort_key) if sort_key and order % sorted_every == 0 else items
        rows += [(f"o{order}", item, START + 3600 * order) for item in items]
    return pd.DataFrame(rows, columns=["session_id", "item_id", "timestamp"])


def measure_ascending_fraction(sessions, key):
    return np.mean([key(a) < key(b) for items in sessions for a, b in itertools.pairwise(items)])


def get_number(item):
    return int(item[1:])


@pytest.mark.parametrize("key", [str, get_number, lambda item: -get_number(item)])
def test_ties_sorted_by_id_are_shuffled(key):
    log = generate_baskets(key)
    sessions = items_of(preprocess_frames(log))
    assert measure_ascending_fraction(sessions, key) == pytest.approx(0.5, abs=0.04)
    assert list(map(sorted, sessions)) == [sorted(items) for _, items in log.groupby("timestamp")["item_id"]]


def test_sessions_sorted_by_id_are_shuffled_without_times_and_reported_with_distinct_times():
    log = generate_baskets(get_number)
    sessions = items_of(preprocess_frames(log.drop(columns="timestamp")))
    assert measure_ascending_fraction(sessions, get_number) == pytest.approx(0.5, abs=0.04)
    assert "--baskets" in preprocess_frames(log.assign(timestamp=log["timestamp"] + log.index / 1000)).warnings[0]


def test_ties_in_any_other_order_stay():
    for log in (generate_baskets(), generate_baskets(get_number, sorted_every=2)):
        expected = [list(items) for _, items in log.groupby("timestamp")["item_id"]]
        sessions = items_of(preprocess_frames(log))
        unsorted = [index for index, items in enumerate(expected) if items != sorted(items, key=get_number)]
        assert [sessions[index] for index in unsorted] == [expected[index] for index in unsorted]
        assert measure_ascending_fraction(sessions, get_number) < 0.55


def test_baskets_do_not_depend_on_row_order_or_repeated_lines():
    log = generate_baskets()
    dataset = preprocess_frames(log, baskets=True)
    shuffled = pd.concat([log, log[:7]]).sample(frac=1, random_state=0)
    assert preprocess_frames(shuffled, baskets=True).fingerprint == dataset.fingerprint
    assert measure_ascending_fraction(items_of(dataset), get_number) == pytest.approx(0.5, abs=0.04)


def tie_sessions(log):
    return log.assign(timestamp=log.groupby("session_id")["timestamp"].transform("min"))


VIEWS = LOG[LOG["event_type"] == "view"]
LOGS_WITH_DIRECTION = {
    "transitions": VIEWS.assign(timestamp=VIEWS["timestamp"] // 60 * 60),
    "carts follow views": tie_sessions(LOG),
    "event ids": add_event_ids(tie_sessions(VIEWS)),
}


@pytest.mark.parametrize("evidence", LOGS_WITH_DIRECTION)
def test_newest_first_log_gives_the_same_dataset_where_it_shows_its_direction(evidence):
    log = LOGS_WITH_DIRECTION[evidence]
    expected = preprocess_frames(log).fingerprint
    assert preprocess_frames(log[::-1]).fingerprint == expected
    assert preprocess_frames(log.sort_values("timestamp", ascending=False, kind="stable")).fingerprint == expected


def test_newest_first_log_without_evidence_is_refused_until_ties_is_given():
    log = tie_sessions(VIEWS)
    with pytest.raises(DglsessError, match=r"--ties reversed.*--ties file"):
        preprocess_frames(log[::-1])
    expected = preprocess_frames(log)
    assert preprocess_frames(log[::-1], ties="reversed").fingerprint == expected.fingerprint
    assert items_of(preprocess_frames(log[::-1], ties="file")) == [items[::-1] for items in items_of(expected)]


def test_view_precedes_its_simultaneous_cart_from_another_file():
    log = LOG.assign(timestamp=LOG["timestamp"].where(LOG["event_type"] == "view").ffill().astype(int))
    by_behavior = [frame for _, frame in log.groupby("event_type")]
    assert preprocess_frames(*by_behavior).fingerprint == preprocess_frames(log).fingerprint
