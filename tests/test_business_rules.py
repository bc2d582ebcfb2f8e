"""Availability, new items, filters, limits, pins, boosts and fields, against brute-force oracles."""

import dataclasses
import json
from collections import Counter

import numpy as np
import pytest

import dglsess
from dglsess import DglsessError, Recommender
from dglsess.data.catalog import Attribute, Catalog

TYPES = {"brand": "category", "tags": "list", "price": "number", "sale": "category", "title": "text", "age": "category"}
NEW_IDS = [f"new{index}" for index in range(60)]
ALL = 10_000  # a k above the number of items


def build_catalog(table):
    attributes = {
        name: Attribute.from_values(kind, [row[name] for row in table.values()]) for name, kind in TYPES.items()
    }
    is_available = np.array([row["available"] for row in table.values()])
    return Catalog(list(table), attributes, np.ones(len(table), dtype=bool), is_available)


@pytest.fixture(scope="module")
def table(shop):
    rng = np.random.default_rng(0)
    return {
        item: {
            "brand": None if index % 11 == 0 else f"brand{rng.integers(6)}",
            "tags": rng.choice(list("abcdefgh"), rng.integers(3), replace=False).tolist(),
            "price": None if index % 13 == 0 else float(rng.integers(100)),
            "sale": "true" if index % 4 == 0 else "false",
            "title": f"word{rng.integers(9)} word{rng.integers(9)}",
            "age": "new" if item in NEW_IDS else "old",
            "available": index % 7 != 3,
        }
        for index, item in enumerate([*shop.items[3:], *NEW_IDS])
    }


@pytest.fixture(scope="module", params=["neural", "counting", "trained_without_table"])
def recommender(request, shop, table):
    catalog = build_catalog(table)
    if request.param == "trained_without_table":
        return Recommender(dglsess.train("stamp", shop, epochs=1, dim=8)).with_catalog(catalog)
    dataset = dataclasses.replace(shop, catalog=catalog)
    if request.param == "counting":
        return Recommender(dglsess.train("item-knn", dataset))
    return Recommender(dglsess.train("stamp", dataset, epochs=1, dim=8))


@pytest.fixture(scope="module")
def sessions(shop):
    return [shop.items[4:8], [shop.items[6]], [], ["new1", "unknown"], [shop.items[9], "new2", "unknown"]]


def get_row(table, item):
    return table.get(item, dict.fromkeys(TYPES) | {"tags": [], "available": True})


def apply_limits(table, items, limits):
    counts, selected = Counter(), []
    for item in items:
        row = get_row(table, item)
        keys = [(name, value) for name in limits for value in (row[name] if name == "tags" else [row[name]]) if value]
        if all(counts[key] < limits[key[0]] for key in keys):
            selected.append(item)
            counts.update(keys)
    return selected


def test_full_list_has_exactly_the_available_items(recommender, table, sessions):
    expected = {item for item in [*recommender.items, *table] if get_row(table, item)["available"]}
    for session in sessions:
        answer = recommender.recommend(session, ALL)
        assert sorted(set(answer.items) - {"unknown"}) == sorted(expected)
        assert len(set(answer.items)) == len(answer.items) and answer.scores == sorted(answer.scores, reverse=True)
        assert answer.unknown_items == ["unknown"] * ("unknown" in session)
        assert not set(recommender.recommend(session, ALL, exclude_seen=True, exclude=["new5"]).items) & {
            *session,
            "new5",
        }


@pytest.mark.parametrize(
    ("condition", "predicate"),
    [
        ({"brand": "brand1"}, lambda row: row["brand"] == "brand1"),
        ({"age": "new"}, lambda row: row["age"] == "new"),
        ({"brand": None}, lambda row: row["brand"] is None),
        ({"brand": "absent"}, lambda row: False),
        (
            {"tags": {"in": ["a", "b"]}, "sale": False},
            lambda row: {"a", "b"} & {*row["tags"]} and row["sale"] == "false",
        ),
        ({"price": {"gte": 20, "lt": 60}}, lambda row: row["price"] is not None and 20 <= row["price"] < 60),
        ({"or": [{"sale": True}, {"not": {"tags": "a"}}]}, lambda row: row["sale"] == "true" or "a" not in row["tags"]),
        ({"brand": {"not_in": ["brand1", None]}}, lambda row: row["brand"] not in ("brand1", None)),
    ],
)
def test_filter_matches_oracle(recommender, table, sessions, condition, predicate):
    requests = [recommender.request(each, ALL, filter=value) for each in sessions for value in (None, condition)]
    answers = recommender.answer(requests)
    for session, unfiltered, filtered in zip(sessions, answers[::2], answers[1::2], strict=True):
        expected = [item for item in unfiltered.items if predicate(get_row(table, item))]
        assert sorted(filtered.items) == sorted(expected)
        assert recommender.recommend(session, 5, filter=condition).scores == pytest.approx(
            filtered.scores[:5], abs=1e-3
        )
    unfiltered = recommender.similar("new0", ALL).items
    expected = {item for item in unfiltered if predicate(get_row(table, item))}
    assert set(recommender.similar("new0", ALL, filter=condition).items) == expected


def test_candidates_may_be_only_new_items(recommender, table, sessions):
    for session in sessions:
        answer = recommender.recommend(session, candidates=NEW_IDS[:12])
        assert set(answer.items) == {item for item in NEW_IDS[:12] if table[item]["available"]}


@pytest.mark.parametrize("limits", [{"brand": 1}, {"brand": 2, "tags": 1}, {"age": 3}])
def test_limits_match_oracle(recommender, table, sessions, limits):
    for session in sessions:
        ranking = recommender.recommend(session, ALL)
        answer = recommender.recommend(session, 9, max_per_attribute=limits)
        assert apply_limits(table, answer.items, limits) == answer.items
        score_of = dict(zip(ranking.items, ranking.scores, strict=True))
        expected = apply_limits(table, ranking.items, limits)[:9]
        assert len(answer.items) == len(expected)
        if len(set(ranking.scores)) == len(ranking.scores):  # otherwise the order of ties decides
            assert [score_of[item] for item in answer.items] == [score_of[item] for item in expected]


def test_pins_come_first_unless_ruled_out(recommender, table, sessions):
    unavailable = next(item for item, row in table.items() if not row["available"])
    first, second, excluded = [item for item in NEW_IDS if table[item]["available"]][:-4:-1]
    pins = [first, unavailable, "absent", excluded, second, first]
    answer = recommender.recommend(sessions[0], 8, pin=pins, exclude=[excluded], explain=True)
    others = recommender.recommend(sessions[0], 6, exclude=pins)
    assert answer.items[:2] == [first, second] and answer.scores[2:] == pytest.approx(others.scores)
    assert answer.unknown_items == ["absent"] and answer.scores == sorted(answer.scores, reverse=True)
    assert recommender.recommend([], 1, pin=pins).items == [first]


def test_boost_applies_before_the_cut(recommender, table, sessions):
    ranking = recommender.recommend(sessions[0], ALL)
    expected = []
    for item, score in zip(ranking.items, ranking.scores, strict=True):
        row = get_row(table, item)
        factor = 500 if (row["sale"], row["age"]) == ("true", "old") else 1
        if recommender.run.name == "item-knn":
            expected.append(score * factor if score > 0 else score / factor)
        else:
            expected.append(score + np.log(factor))
    answer = recommender.recommend(sessions[0], 5, boost=[{"filter": {"sale": True, "age": "old"}, "factor": 500}])
    assert answer.scores == pytest.approx(sorted(expected, reverse=True)[:5], rel=1e-4)
    assert answer.items != ranking.items[:5]


def test_fields_are_returned_only_on_request(recommender, table, sessions, shop_log):
    names = ["title", "tags", "price"]
    logged = next(recommender.recommend_log(shop_log, fields=names, max_per_attribute={"brand": 1}))
    for answer in (
        recommender.recommend(sessions[4], ALL, fields=names),
        recommender.similar("new0", fields=names),
        logged,
    ):
        assert answer.fields == [{name: get_row(table, item)[name] for name in names} for item in answer.items]
        assert "fields" in json.loads(json.dumps(answer.describe()))
    assert "fields" not in recommender.recommend(sessions[0], explain=True).describe()


def test_similar_returns_available_items(recommender, table):
    expected = {item for item in [*recommender.items, *table] if get_row(table, item)["available"]}
    for item in ("new0", recommender.items[3], recommender.items[5]):
        assert set(recommender.similar(item, ALL, exclude=["new1"]).items) == expected - {item, "new1"}


def test_with_catalog_leaves_the_original_unchanged(recommender, table, sessions):
    before = recommender.recommend(sessions[0])
    best = next(item for item in before.items if item in table)
    changed = table | {best: table[best] | {"available": False}, "newest": table[best]}
    updated = recommender.with_catalog(build_catalog(changed))
    items = updated.recommend(sessions[0], ALL).items
    assert best not in items and "newest" in items and updated.similar("newest").items
    assert recommender.recommend(sessions[0]) == before and updated.model is recommender.model


def test_with_catalog_keeps_log_attributes(recommender, table):
    catalog = build_catalog(table)
    brand = dataclasses.replace(catalog.attributes["brand"], is_from_log=True)
    first = recommender.with_catalog(dataclasses.replace(catalog, attributes=catalog.attributes | {"brand": brand}))
    smaller = build_catalog(dict(list(table.items())[5:]))
    del smaller.attributes["brand"]
    answer = first.with_catalog(smaller).recommend([], ALL, exclude=NEW_IDS, fields=["brand"])
    assert answer.fields == [{"brand": get_row(table, item)["brand"]} for item in answer.items]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": {"brnd": "a"}}, "Choose from: brand, tags, price"),
        ({"filter": "price < 3"}, "A filter is an object"),
        ({"filter": {"price": {"below": 3}}}, "Unknown filter operator"),
        ({"filter": {"price": {"lt": "cheap"}}}, "needs a number"),
        ({"filter": {"brand": {"lt": 3}}}, "needs a number attribute"),
        ({"filter": {"brand": {"in": "a"}}}, "takes a list"),
        ({"filter": {"brand": [["a"]]}}, "needs a string"),
        ({"filter": {"brand": ["a"] * 10_001}}, "at most 10000 values"),
        ({"filter": {"or": [{"brand": "a"}] * 65}}, "at most 64 conditions"),
        ({"filter": json.loads('{"not":' * 6 + "{}" + "}" * 6)}, "levels deep"),
        ({"max_per_attribute": {"brand": 0}}, "at least 1"),
        ({"max_per_attribute": ["brand"]}, "takes an object"),
        ({"boost": [{"filter": {}, "factor": 0}]}, "factor must be"),
        ({"boost": [{"factor": 2}]}, "a filter and a factor"),
        ({"fields": ["color"]}, "Unknown attribute 'color'"),
        ({"pin": {"a": 1}}, "list of item ids"),
    ],
)
def test_invalid_options_are_rejected(recommender, options, message):
    with pytest.raises(DglsessError, match=message):
        recommender.recommend([], **options)
