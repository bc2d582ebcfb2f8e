"""The publishers' layouts, on generated rows."""

import json
import os
import pickle
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import START, as_text, decoded, items_of

import dglsess
from dglsess import DglsessError

SESSIONS = range(1, 21)


def format_iso_time(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.000Z"


def test_yoochoose_joins_clicks_and_buys_and_has_210_contexts():
    clicks = [
        [s, format_iso_time(START + 999 * s + i), 10 + i, event_type]
        for s in SESSIONS
        for i, event_type in enumerate(["S", 0, 12, 2089300095])
    ]
    Path("clicks.dat").write_text(as_text(clicks, None))
    Path("buys.dat").write_text(
        as_text([[s, format_iso_time(START + 999 * s + 3), 11, 500, 1] for s in SESSIONS], None)
    )
    dataset = dglsess.preprocess(["buys.dat", "clicks.dat"])
    assert dataset.summary.format == "yoochoose"
    assert decoded(dataset)[0] == [("10", "view"), ("11", "view"), ("12", "view"), ("13", "view"), ("11", "purchase")]
    assert dataset.sessions.context[:5, 2].tolist() == [1, 2, 3, 4, 5]
    assert list(dataset.schema.factors.values()) == [7, 6, 5]


def test_diginetica_sorts_by_timeframe_and_has_42_contexts():
    views = [
        [s, "NA", item, frame, f"2016-05-{s:02}"] for s in SESSIONS for item, frame in [(3, 9000), (1, 20), (2, 100)]
    ]
    purchases = [[s, "NA", 5000, f"2016-05-{s:02}", 77, 2] for s in SESSIONS]
    Path("views.csv").write_text(
        as_text(views, ["session_id", "user_id", "item_id", "timeframe", "eventdate"], delimiter=";")
    )
    Path("buys.csv").write_text(
        as_text(purchases, ["sessionId", "userId", "timeframe", "eventdate", "ordernumber", "itemId"], delimiter=";")
    )
    dataset = dglsess.preprocess(["buys.csv", "views.csv"], format="diginetica")
    assert decoded(dataset)[0] == [("1", "view"), ("2", "view"), ("2", "purchase"), ("3", "view")]
    assert dataset.schema.factors == {"weekday": 7, "part of month": 6}


def make_otto_line(session):
    events = [
        {"aid": aid, "ts": (START + 999 * session + aid) * 1000, "type": event_type}
        for aid, event_type in [(0, "clicks"), (1, "carts"), (2, "clicks")]
    ]
    return json.dumps({"session": session, "events": events}) + "\n"


EVENTS = [(s, item, START + 9999 * s + item) for s in SESSIONS for item in range(3)]
LAYOUTS = {
    "otto": ("train.jsonl", "".join(map(make_otto_line, SESSIONS))),
    "taobao": ("UserBehavior.csv", as_text([[s, item, 5, "pv", t] for s, item, t in EVENTS], None)),
    "retailrocket": (
        "events.csv",
        as_text(
            [[t * 1000, s, "view", item, ""] for s, item, t in EVENTS[::-1]],
            ["timestamp", "visitorid", "event", "itemid", "transactionid"],
        ),
    ),
    "rees46": (
        "2019-Oct.csv",
        as_text(
            [[format_iso_time(t)[:19].replace("T", " ") + " UTC", "view", item, 1, f"x-{s}"] for s, item, t in EVENTS],
            ["event_time", "event_type", "product_id", "user_id", "user_session"],
        ),
    ),
    "personalize": (
        "interactions.csv",
        as_text([[*event, "watch"] for event in EVENTS], ["USER_ID", "ITEM_ID", "TIMESTAMP", "EVENT_TYPE"]),
    ),
    "recbole": (
        "shop.inter",
        as_text(EVENTS, ["session_id:token", "item_id:token", "timestamp:float"], delimiter="\t"),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_recognized_and_read(layout, preprocess_text):
    name, text = LAYOUTS[layout]
    dataset = preprocess_text(text, name)
    assert (dataset.summary.format, items_of(dataset)) == (layout, [["0", "1", "2"]] * len(SESSIONS))
    assert preprocess_text(text, name, format=layout).fingerprint == dataset.fingerprint
    with pytest.raises(DglsessError, match="not in the yoochoose format"):
        preprocess_text(text, name, format="yoochoose")


def list_samples(dataset, split):
    sessions, samples = items_of(dataset), dataset.samples(split)
    return sorted((sessions[s][:n], dataset.items[label]) for s, n, label in zip(*vars(samples).values(), strict=True))


def test_srgnn_test_samples_are_taken_as_given_and_nested_ones_are_one_session(tmp_path):
    train = [[1, 2, 3], [2, 3]] * 10
    test = ([[1, 2, 9], [1, 2], [3], [3, 1], [3], [3]], [4, 9, 1, 2, 2, 2])
    (tmp_path / "all_train_seq.txt").write_bytes(pickle.dumps(train))
    (tmp_path / "test.txt").write_bytes(pickle.dumps(test))
    dataset = dglsess.preprocess(tmp_path)
    assert list_samples(dataset, "test") == sorted(
        (list(map(str, prefix)), str(label)) for prefix, label in zip(*test, strict=True)
    )
    assert items_of(dataset, "test") == [["1", "2", "9", "4"], ["3", "1", "2"], ["3", "2"], ["3", "2"]]

    (tmp_path / "all_train_seq.txt").unlink()
    nested = [(session[:n], session[n]) for session in train for n in range(len(session) - 1, 0, -1)]
    (tmp_path / "train.txt").write_bytes(pickle.dumps(tuple(map(list, zip(*nested, strict=True)))))
    assert dglsess.preprocess(tmp_path, format="srgnn").fingerprint == dataset.fingerprint


def test_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for name in ("all_train_seq.txt", "test.txt"):
        (tmp_path / name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(DglsessError, match="only lists of item numbers"):
        dglsess.preprocess(tmp_path)
    assert not Path("ran").exists()


def test_recbole_prefix_files_become_sessions():
    header = ["session_id:token", "item_id_list:token_seq", "item_id:token"]
    Path("a.train.inter").write_text(as_text([[0, "a b", "c"], [1, "a", "b"]] * 10, header, delimiter="\t"))
    Path("a.test.inter").write_text(as_text([[0, "c 007", "a"]], header, delimiter="\t"))
    dataset = dglsess.preprocess("a.train.inter", test="a.test.inter")
    assert items_of(dataset) == [["a", "b", "c"]] * 10 + [["c", "007", "a"]]
    assert list_samples(dataset, "test") == [(["c", "007"], "a")]


def test_paper_protocol_matches_reference_implementation(shop_log):
    by_session = {}
    for line in shop_log.read_text().splitlines()[1:]:
        session, time, item, behavior, _ = line.split(",")
        if behavior == "view":
            by_session.setdefault(session, []).append((item, datetime.fromisoformat(time)))
    dated = sorted((events[-1][1], [item for item, _ in events]) for events in by_session.values() if len(events) > 1)
    all_items = [item for _, items in dated for item in items]
    dated = [(date, kept) for date, items in dated if len(kept := [i for i in items if all_items.count(i) >= 5]) > 1]
    cut = dated[-1][0] - timedelta(days=7)
    train = [items for date, items in dated if date < cut]
    seen = {item for items in train for item in items}
    test = [kept for date, items in dated if date > cut and len(kept := [i for i in items if i in seen]) > 1]

    options = {"protocol": "paper", "ignore": ["cart", "purchase"]}
    dataset = dglsess.preprocess(shop_log, **options)
    assert items_of(dataset, "train") + items_of(dataset, "valid") == train
    assert items_of(dataset, "test") == test

    samples = [items[n] for items in train for n in range(1, len(items))]
    quarter = dglsess.preprocess(shop_log, fraction="1/4", **options)
    labels = quarter.all_samples.select_range(0, quarter.ends["valid"]).label
    assert [quarter.items[label] for label in labels] == samples[-(len(samples) // 4) :]
    assert items_of(quarter, "test") == test
    assert quarter.summary.rows == quarter.summary.events + sum(quarter.summary.dropped.values())


def test_personalize_skips_metadata_tables_and_excludes_logs_with_sessions(preprocess_text):
    Path("export").mkdir()
    Path("export/interactions.csv").write_text(LAYOUTS["personalize"][1])
    Path("export/items.csv").write_text("ITEM_ID,GENRE\n1,a|b|c\n2,a|b|d\n")
    Path("export/users.csv").write_text("USER_ID,AGE\n1,30\n")
    dataset = dglsess.preprocess("export")
    assert (dataset.summary.format, dataset.summary.rows) == ("personalize", len(EVENTS))
    text = as_text([[*event, event[0]] for event in EVENTS], ["USER_ID", "ITEM_ID", "TIMESTAMP", "SESSION_ID"])
    assert preprocess_text(text).summary.format == "table"


def make_ga4_item(name, brand="(not set)", quantity=None, list_index="(not set)"):
    fields = {"item_brand": brand, "quantity": quantity, "item_list_index": list_index}
    return {"item_id": f"id-{name}", "item_name": name, **fields}


RELATED = [make_ga4_item("related1", list_index="1"), make_ga4_item("related2", list_index="2")]
# Each event's name, its entries, and the entries that it acts on. The page's title names `titled`.
GA4_EVENTS = [
    ("page_view", [], []),
    ("view_item_list", RELATED, []),
    ("view_item", [make_ga4_item("a")], ["a"]),
    ("view_item", [RELATED[0], make_ga4_item("b", "brand", list_index="3"), RELATED[1]], ["b"]),
    ("view_item", [make_ga4_item("related1", "brand", 1), make_ga4_item("titled", "brand", 1)], ["titled"]),
    ("view_item", RELATED, []),
    ("add_to_cart", [*RELATED, make_ga4_item("b", "brand", 1, "3")], ["b"]),
    ("add_to_cart", [RELATED[0], make_ga4_item("related2", quantity=1, list_index="2")], []),
    ("add_to_cart", [make_ga4_item("a", None, 1, "1"), make_ga4_item("b", "brand", 2, "2")], ["a", "b"]),
    ("add_to_wishlist", [make_ga4_item("c"), make_ga4_item("a")], ["c", "a"]),
    ("purchase", [make_ga4_item("b", "brand"), make_ga4_item("a")], ["b", "a"]),
]


def make_ga4_records():
    parameters = [
        {"key": "page_title", "value": {"string_value": "titled | Store", "int_value": None}},
        {"key": "ga_session_id", "value": {"string_value": None, "int_value": 7}},
    ]
    return [
        {
            "event_timestamp": (START + 9999 * session + index) * 10**6,
            "event_name": name,
            "event_params": parameters,
            "user_pseudo_id": f"{session}.10",
            "device": {"category": "mobile"},
            "items": items,
        }
        for session in SESSIONS
        for index, (name, items, _) in enumerate(GA4_EVENTS)
    ]


@pytest.mark.parametrize("name", ["events.parquet", "events.jsonl", "console.json"])
def test_ga4_keeps_only_the_items_that_events_act_on(name):
    records = make_ga4_records()
    pq.write_table(pa.Table.from_pylist(records), "events.parquet")
    Path("events.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    Path("console.json").write_text(json.dumps(json.loads(json.dumps(records), parse_int=str), indent=1))
    dataset = dglsess.preprocess(name, item="item_name", context=["device.category", "event_params.page_title"])
    expected = [(item, event_name) for event_name, _, items in GA4_EVENTS for item in items]
    assert (dataset.summary.format, decoded(dataset)) == ("ga4", [expected] * len(SESSIONS))
    assert dataset.summary.dropped == {
        "not an item interaction": 3 * len(SESSIONS),
        "related product listed with an event": 9 * len(SESSIONS),
    }
    assert dataset.schema.columns == {"device.category": ["mobile"], "event_params.page_title": ["titled | Store"]}
    assert items_of(dglsess.preprocess(name))[0] == [f"id-{item}" for item, _ in expected]


SNOWPLOW_ACTIONS = [
    (None, []),
    ("list_view", ["x", "y"]),
    ("product_view", ["b"]),
    ("product_view", ["a"]),
    ("checkout_step", []),
    ("transaction", ["b", "a"]),
]
SNOWPLOW_PREFIX = "com_snowplowanalytics_snowplow_ecommerce"


def write_snowplow_export(is_nested, copy_count):
    header = ["event_id", "event", "event_name", "derived_tstamp", "domain_sessionid", "domain_userid"]
    header += [f"unstruct_event_{SNOWPLOW_PREFIX}_snowplow_ecommerce_action_1", f"contexts_{SNOWPLOW_PREFIX}_product_1"]
    events, actions, products = [], [], [["orphan", "z", 5]]
    for session in SESSIONS:
        for index, (action, items) in list(enumerate(SNOWPLOW_ACTIONS)) * (copy_count if session == 3 else 1):
            event_id, time = f"{session}-{index}", format_iso_time(START + 9999 * session + index)[:-1]
            nested = [action and json.dumps({"type": action}), json.dumps([{"id": item, "price": 5} for item in items])]
            events.append([event_id, "unstruct", "schema", time, f"s{session}", "user", *nested])
            actions += [[event_id, action, ""]] * bool(action)
            products += [[event_id, item, 5] for item in items]
    column_count = len(header) if is_nested else len(header) - 2
    Path("export").mkdir()
    Path("export/events.csv").write_text(as_text([row[:column_count] for row in events], header[:column_count]))
    if not is_nested:
        Path("export/action_1.csv").write_text(as_text(actions, ["root_id", "type", "name"]))
        Path("export/product_1.csv").write_text(as_text(products, ["root_id", "id", "price"]))
        Path("export/page_1.csv").write_text(as_text([["1-2", "home", "en"]], ["root_id", "type", "language"]))


@pytest.mark.parametrize("copy_count", [1, 2])
@pytest.mark.parametrize("is_nested", [False, True])
def test_snowplow_joins_products_and_actions_to_events(is_nested, copy_count):
    write_snowplow_export(is_nested, copy_count)
    dataset = dglsess.preprocess("export", timezone="Asia/Tokyo", context="product.price")
    expected = [("b", "product_view"), ("a", "product_view"), ("b", "transaction"), ("a", "transaction")]
    assert (dataset.summary.format, decoded(dataset)) == ("snowplow", [expected] * len(SESSIONS))
    assert dataset.sessions.time[0] == START + 9999 + 2
    assert dataset.summary.dropped["not an item interaction"] == 4 * (len(SESSIONS) + copy_count - 1)
    assert dataset.summary.dropped.get("product without an event") == (None if is_nested else 1)


def test_snowplow_products_without_actions_are_refused():
    write_snowplow_export(is_nested=False, copy_count=1)
    with pytest.raises(DglsessError, match="action table too"):
        dglsess.preprocess(["export/events.csv", "export/product_1.csv"])
