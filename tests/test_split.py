"""Periods, vocabulary and samples."""

from pathlib import Path

import numpy as np
from helpers import START, as_text, items_of, plain_rows, sessions_text

import dglsess
from dglsess.ingestion import indexing

LATER_ROWS = [[f"s{s}", item, "view", START + 10**6 + s] for s in range(3) for item in "ab"]


def test_periods_follow_each_other_in_time(shop):
    train, valid, test = (shop.sessions.select_range(*shop.get_period(split)) for split in ("train", "valid", "test"))
    assert (len(train), len(valid), len(test)) == (405, 45, 50)
    assert train.time.max() <= valid.time.min()
    assert valid.time.max() <= test.time.min()


def test_the_catalog_of_a_period_is_a_range(preprocess_text):
    dataset = preprocess_text(sessions_text([["b", "a"]] * 8 + [["a", "v"], ["t", "b"]]))
    assert dataset.items == ["b", "a", "v", "t"]
    assert [dataset.count_items_before(end) for end in dataset.ends.values()] == [2, 3, 4]


def test_rare_items_are_counted_in_training_alone(preprocess_text):
    dataset = preprocess_text(sessions_text([["a", "rare", "b"]] + [["a", "b"]] * 8 + [["rare"] * 4]), min_item_count=2)
    assert items_of(dataset)[0] == ["a", "b"]
    assert items_of(dataset, "test") == [["rare"] * 4]


def test_test_days_ignore_a_thin_late_tail(preprocess_text):
    rows = [[f"s{s}", item, "view", START + 432 * s + i] for s in range(2000) for i, item in enumerate("ab")]
    late = [["late", item, "view", START + 40 * 86400] for item in "ab"]
    dataset = preprocess_text(as_text(rows + late), test_days=1)
    assert 200 <= len(dataset.samples("test")) <= 203


def test_a_given_test_file_may_reuse_session_ids():
    Path("train.csv").write_text(as_text(plain_rows(20)))
    Path("test.csv").write_text(as_text(LATER_ROWS))
    dataset = dglsess.preprocess("train.csv", test="test.csv")
    assert (dataset.summary.dropped, items_of(dataset, "test")) == ({}, [["a", "b"]] * 3)


def test_the_test_file_is_never_trained_on():
    Path("train.csv").write_text(as_text(plain_rows(20)))
    Path("test.csv").write_text(as_text(LATER_ROWS))
    assert dglsess.preprocess("*.csv", test="test.csv").ends == {"train": 18, "valid": 20, "test": 23}


def test_without_times_a_session_is_cut_by_the_order_of_rows(preprocess_text):
    dataset = preprocess_text(sessions_text(["ab"] * 10) + "s0,late\n")
    assert (dataset.items, dataset.summary.dropped) == (["a", "b", "late"], {})
    assert items_of(dataset, "test") == [["a", "b"], ["late"]]


def test_purchases_of_one_order_share_the_prefix_before_it(preprocess_text):
    events = ["x:buy", "a:view", "b:view", "a:buy", "b:buy", "c:view", "c:buy"]
    rows = [[s, *event.split(":")] for s in range(10) for event in events]
    dataset = preprocess_text(as_text(rows, ["session", "item", "event"]), target="buy")
    samples = dataset.samples("test")
    assert (dataset.schema.chain, dataset.schema.target) == ("view", "buy")
    assert [(n, dataset.items[label]) for n, label in zip(samples.length, samples.label, strict=True)] == [
        (3, "a"),
        (3, "b"),
        (6, "c"),
    ]


def test_chunks_do_not_change_the_dataset(shop, shop_log, monkeypatch):
    monkeypatch.setattr(indexing, "EVENT_CHUNK_SIZE", 97)
    again = dglsess.preprocess(shop_log, context=["device"])
    assert again.fingerprint == shop.fingerprint
    assert np.array_equal(
        again.all_samples.label,
        again.sessions.item[again.sessions.offsets[again.all_samples.session] + again.all_samples.length],
    )
