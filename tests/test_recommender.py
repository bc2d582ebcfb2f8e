"""Raw ids in and out."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import as_text, sessions_text

import dglsess
from dglsess import DglsessError, Event, Recommender
from dglsess.recommendation_export import write_recommendations
from dglsess.recommender import Recommendation


@pytest.fixture(scope="module")
def recommender(run):
    return Recommender.load(run.path)


def read_raw_sessions(log):
    sessions = {}
    for row in csv.DictReader(log.read_text().splitlines()):
        event = {
            "item": row["item_id"],
            "behavior": row["behavior"],
            "time": row["timestamp"],
            "context": {"device": row["device"]},
        }
        sessions.setdefault(row["session_id"], []).append(event)
    return sessions


def test_recommend_and_eval_agree():
    log = dglsess.simulate("sparse.csv", sessions=300, items=600)
    dataset = dglsess.preprocess(log, context="device", timezone="Asia/Kolkata")
    run = dglsess.train("hicg", dataset, epochs=2, batch_size=128, dim=16)
    recommender, sessions, samples = (Recommender(run), list(read_raw_sessions(log).values()), dataset.samples("test"))
    ranks, unknown_hits = [], 0
    for session, length in zip(samples.session, samples.length, strict=True):
        answer, label = recommender.recommend(sessions[session][:length]), sessions[session][length]["item"]
        tied = label in answer.items and answer.popular and label not in answer.unknown_items
        ranks.append(None if tied else answer.items.index(label) + 1 if label in answer.items else 21)
        unknown_hits += label in answer.items and label in answer.unknown_items
    expected = dglsess.evaluate(run).rank.clip(max=21).tolist()
    assert [rank or other for rank, other in zip(ranks, expected, strict=True)] == expected
    assert unknown_hits > 0 and ranks.count(None) < 5


def test_a_log_gets_the_answers_of_its_single_sessions(recommender, shop_log):
    sessions, answers = (read_raw_sessions(shop_log), list(recommender.recommend_log(shop_log, k=5, exclude_seen=True)))
    assert [answer.session for answer in answers] == list(sessions)
    for answer in answers[-40:]:
        single = recommender.recommend(sessions[answer.session], k=5, exclude_seen=True)
        assert (answer.items, answer.scores) == (single.items, pytest.approx(single.scores, abs=1e-4))


def test_a_log_needs_only_sessions_and_items(recommender):
    Path("new.csv").write_text("session_id,item_id\n007,sku-1\nb,novel\n007,sku-2\nc,\n")
    dropped = {}
    first, second = recommender.recommend_log("new.csv", dropped=dropped)
    assert (first.session, first.items) == ("007", recommender.recommend(["sku-1", "sku-2"]).items)
    assert (second.popular, second.unknown_items, dropped) == (True, ["novel"], {"no item": 1})


def test_a_log_may_leave_times_and_behaviors_empty(recommender):
    Path("new.csv").write_text("session,item,behavior,time\na,sku-1,,\na,sku-2,cart,1767225600\nb,sku-3,view,\n")
    first, _ = recommender.recommend_log("new.csv")
    assert first.items == recommender.recommend(["sku-1", ("sku-2", "cart")]).items


def test_events_come_in_any_form(recommender):
    forms = [
        [("sku-1", "view", 1767225600), ("sku-2", "CART ", "2026-01-01T00:01:00Z")],
        [Event("sku-2", "cart", 1767225660000), {"item": "sku-1", "time": "2026-01-01 01:00:00+01:00"}],
    ]
    assert recommender.recommend(forms[0]) == recommender.recommend(forms[1])


def test_exclusions_and_candidates(recommender):
    session = ["sku-1", "novel", "sku-2"]
    everything = recommender.recommend(session, k=1000).items
    assert sorted(everything) == sorted([*recommender.items, "novel"])
    assert recommender.recommend(session, 5, exclude=everything[:2]).items == everything[2:7]
    assert recommender.recommend(session, 1000, exclude_seen=True).items == [i for i in everything if i not in session]
    chosen = recommender.recommend(session, candidates=[everything[30], "absent", everything[9]])
    assert (chosen.items, chosen.unknown_items) == ([everything[9], everything[30]], ["novel", "absent"])
    assert recommender.recommend(session, candidates=[]).items == []
    assert "sku-1" not in recommender.recommend(["sku-1"] + ["sku-2"] * 80, 1000, exclude_seen=True).items


def test_cold_starts_share_a_batch_with_other_requests(recommender):
    sessions = [[], ["x", "y"], ["sku-1"]]
    answers = recommender.answer([recommender.request(events, 3) for events in sessions])
    assert [answer.items for answer in answers] == [recommender.recommend(events, 3).items for events in sessions]
    assert [(answer.popular, answer.unknown_items) for answer in answers] == [
        (True, []),
        (True, ["x", "y"]),
        (False, []),
    ]


def test_unknown_items_obey_exclude_and_candidates(recommender):
    session = ["x", "sku-1", "y"]
    assert {"x", "y"} & set(recommender.recommend(session, 1000, exclude="x").items) == {"y"}
    assert sorted(recommender.recommend(session, candidates=["x", "sku-2", "z"]).items) == ["sku-2", "x"]


def test_numeric_ids_in_any_type_mean_the_item(preprocess_text):
    recommender = Recommender(dglsess.train("s-pop", preprocess_text(sessions_text([[1005, 1006, 1007]] * 10))).path)
    expected = recommender.recommend(["1005"], exclude=["1006"])
    for convert in (
        np.float32,
        torch.tensor,
        lambda ids: torch.tensor(ids).float(),
        pd.Series,
        lambda ids: [f"{ids[0]}.0"],
    ):
        assert recommender.recommend(convert([1005]), exclude=convert([1006])) == expected
    assert recommender.recommend([1005], exclude=torch.tensor(1006)) == expected


def test_unknown_behavior_is_ignored_and_reported_for_every_session(recommender):
    answer = recommender.recommend(["sku-1", ("sku-2", "wishlist")])
    assert answer.items == recommender.recommend(["sku-1"]).items
    assert answer.ignored_events == [{"item": "sku-2", "behavior": "wishlist"}]
    Path("new.csv").write_text("session,item,event\nb,sku-3,wishlist\na,sku-1,view\na,sku-2,wishlist\n")
    only_ignored, partly_ignored = recommender.recommend_log("new.csv")
    assert (only_ignored.session, only_ignored.items) == ("b", recommender.recommend([]).items)
    assert (partly_ignored.items, partly_ignored.ignored_events) == (answer.items, answer.ignored_events)


def test_colons_in_ids_and_behaviors_are_resolved(preprocess_text):
    rows = [[s, "urn:a", behavior] for s in range(10) for behavior in ("ec:view", "ec:view", "ec:add")]
    recommender = Recommender(dglsess.train("pop", preprocess_text(as_text(rows, ["session", "item", "event"]))))
    texts = ["urn:a", "urn:a:ec:add", "new:ec:add", "urn:a:wish", "urn:new"]
    expected = [
        Event("urn:a"),
        Event("urn:a", "ec:add"),
        Event("new", "ec:add"),
        Event("urn:a", "wish"),
        Event("urn:new"),
    ]
    assert list(map(recommender.parse_event, texts)) == expected


def test_device_applies_to_a_run_object(run, monkeypatch):
    with pytest.raises(DglsessError, match="no device cuda:99"):
        Recommender.load(run, device="cuda:99")
    monkeypatch.setattr("dglsess.runs.run.parse_device", torch.device)
    assert Recommender.load(run, device="meta").model.items.weight.is_meta
    assert run.model.items.weight.is_cpu


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("sku-1", "list of events"),
        ([[1005, 1006]], "one flat list"),
        ([["sku-1", "sku-2"]], "one flat list"),
        (pd.DataFrame({"item": ["sku-1"]}), "recommend_log"),
        (np.ones((2, 2)), "flat list"),
        ([np.float32(2**24 + 2)], "may be rounded"),
        ([{"item": "sku-1", "time": "01/02/2026"}], "neither ISO 8601"),
        ([{"product": "sku-1"}], "not an event"),
        ([{"item": "sku-1", "context": {"color": "red"}}], "context column 'color'"),
        ([""], "no item"),
    ],
)
def test_bad_events_get_a_message(recommender, events, message):
    with pytest.raises(DglsessError, match=message):
        recommender.recommend(events)


def test_threads_can_share_one(run):
    fresh, sessions = (Recommender.load(run.path), [[f"sku-{i}", f"new-{i}", f"sku-{i + 1}"] for i in range(60)])
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(fresh.recommend, sessions)) == list(map(fresh.recommend, sessions))


def test_similar_items_and_vectors(recommender):
    items, vectors = recommender.item_vectors()
    cosines = vectors @ vectors[items.index("sku-0")]
    assert recommender.similar("sku-0", 3).items == [items[i] for i in np.argsort(-cosines)[1:4]]
    recommender.export_vectors("vectors.parquet")
    assert duckdb.sql("FROM 'vectors.parquet'").fetchall()[5] == (items[5], *vectors[5])


def test_files_keep_ids_as_text(preprocess_text):
    recommender = Recommender(dglsess.train("s-pop", preprocess_text(sessions_text([["007", "=1+1", "007"]] * 10))))
    Path("new.csv").write_text(as_text([["01", "007"]], ["session", "item"]))
    for name in ("out.csv", "out.parquet"):
        write_recommendations(recommender.recommend_log("new.csv"), name)
    assert duckdb.sql("SELECT session, rank, item FROM 'out.parquet'").fetchall() == [
        ("01", 1, "007"),
        ("01", 2, "=1+1"),
    ]
    assert [row[2] for row in csv.reader(Path("out.csv").read_text().splitlines())] == ["item", "007", "'=1+1"]


def test_every_format_holds_the_same_rows_in_order(monkeypatch):
    monkeypatch.setattr("dglsess.recommendation_export.ROW_CHUNK_SIZE", 5)
    plain = ["-1.5", "nan", "NULL", "2024-01-01", 'a,"b"\nc', "naïve 猫", "it's", "a=b"]
    formulas = ["=1", "+1", "@a", "-", "-1+1", "-1\n=2", "\tx", "\rx"]
    answers = [Recommendation([item, "007"], [1.5, -2.0], [], item in plain, item) for item in plain + formulas]
    answers[3:3] = [Recommendation([], [], session="empty")]
    answers.append(Recommendation(["1"], [0.25]))
    expected = [
        (answer.session, rank + 1, answer.items[rank], answer.scores[rank], answer.popular)
        for answer in answers
        for rank in range(len(answer.items))
    ]
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        write_recommendations(answers, name)
    assert duckdb.sql("FROM 'out.parquet'").fetchall() == expected
    assert [tuple(json.loads(line).values()) for line in Path("out.jsonl").read_bytes().splitlines()] == expected
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file))[1:] == [
            ["" if cell is None else "'" * (cell in formulas) + str(cell) for cell in row] for row in expected
        ]


def test_no_recommendations_make_a_file_without_rows():
    write_recommendations([], "out.csv")
    assert Path("out.csv").read_text() == "session,rank,item,score,popular\n"


@pytest.mark.parametrize("behavior", [5, "5", "sku-3", "wishlist"])
def test_ignored_event_fails_no_request_and_counts_as_seen(recommender, behavior):
    answer = recommender.recommend([("sku-1", "view"), ("sku-2", behavior)], k=10**6, exclude_seen=True)
    assert answer.ignored_events == [{"item": "sku-2", "behavior": str(behavior)}]
    assert set(recommender.items) - set(answer.items) == {"sku-1", "sku-2"}
