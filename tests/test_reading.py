"""However a log is saved, it gives the same dataset or a message that names the cause."""

import bz2
import gzip
import json
import lzma
import random
import time
from compression import zstd
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import HEADER, START, as_text, decoded, items_of, plain_rows, sessions_text
from hypothesis import given
from hypothesis import strategies as st

import dglsess
from dglsess import DglsessError

ROWS = plain_rows()
CLEAN = as_text(ROWS)


def with_column(index, change):
    return as_text([[*row[:index], change(row[index]), *row[index + 1 :]] for row in ROWS])


def with_times(spell):
    return with_column(3, lambda seconds: spell(datetime.fromtimestamp(seconds, UTC)))


SPELLINGS = {
    "semicolons": as_text(ROWS, delimiter=";"),
    "tabs": as_text(ROWS, delimiter="\t"),
    "byte-order mark and CRLF": "\ufeff" + as_text(ROWS, lineterminator="\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 40),
    "all quoted": as_text(ROWS, quoting=1),
    "title rows": "Shop export, week 3\nItem report,,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\ns3,", "\n\n,,,\ns3,") + "\n\n",
    "no final newline": CLEAN.rstrip(),
    "header spelling": as_text(ROWS, [" Session ID", "ITEM_ID ", "Behaviour", "TimeStamp"]),
    "column order": as_text([row[::-1] for row in ROWS], HEADER[::-1]),
    "files joined end to end": as_text(ROWS[:50]) + as_text(ROWS[50:]),
    "behavior spelling": with_column(2, lambda name: f" {name.upper()} "),
    "float ids": with_column(1, lambda item: f"{item}.0"),
    "fractional seconds": with_column(3, float),
    "milliseconds": with_column(3, lambda t: t * 10**3),
    "microseconds": with_column(3, lambda t: t * 10**6),
    "nanoseconds": with_column(3, lambda t: t * 10**9),
    "iso without a zone": with_times(lambda t: f"{t:%Y-%m-%d %H:%M:%S}"),
    "iso in UTC": with_times(lambda t: f"{t:%Y-%m-%dT%H:%M:%S}Z"),
    "iso with an offset": with_times(lambda t: t.astimezone(timezone(timedelta(hours=2))).isoformat()),
}


@pytest.fixture
def clean(preprocess_text):
    return preprocess_text(CLEAN)


def test_a_clean_log_comes_back_as_written(clean):
    assert [event for session in decoded(clean) for event in session] == [(row[1], row[2]) for row in ROWS]
    assert clean.sessions.time.tolist() == [row[3] for row in ROWS]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_does_not_change_the_dataset(spelling, clean, preprocess_text):
    assert preprocess_text(SPELLINGS[spelling]).fingerprint == clean.fingerprint


def test_containers_do_not_change_the_dataset(clean, preprocess_text):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    dated = frame.assign(timestamp=pd.to_datetime(frame["timestamp"], unit="s"))
    dated.to_parquet("log[1].parquet")
    duckdb.sql("COPY (FROM frame) TO 'log.csv.zst'")
    lines = "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS)
    datasets = [
        *map(
            dglsess.preprocess, [frame, dated, pl.from_pandas(frame), pa.table(frame), "log[1].parquet", "log.csv.zst"]
        ),
        preprocess_text(lines, "log.jsonl"),
        preprocess_text(gzip.compress(lines.encode()), "log.jsonl.gz"),
        preprocess_text(gzip.compress(CLEAN.encode()), "it's.csv.gz"),
        preprocess_text(bz2.compress(CLEAN.encode()), "log.csv.bz2"),
        preprocess_text(lzma.compress(CLEAN.encode()), "log.csv.xz"),
        preprocess_text(CLEAN.encode("utf-16"), encoding="utf-16"),
        preprocess_text(as_text(ROWS, None), header=HEADER),
        preprocess_text(with_times(lambda t: f"{t:%d/%m/%Y %H:%M:%S}"), time_format="%d/%m/%Y %H:%M:%S"),
        preprocess_text(with_column(3, lambda t: t / 86400 + 25569), time_format="days"),
    ]
    assert [dataset.fingerprint for dataset in datasets] == [clean.fingerprint] * len(datasets)


@given(seed=st.integers(0, 2**32), files=st.integers(1, 4))
def test_row_order_and_partitioning_do_not_change_the_dataset(clean, tmp_path_factory, seed, files):
    rows, directory = random.Random(seed).sample(ROWS, len(ROWS)), tmp_path_factory.mktemp("parts")
    for part in range(files):
        step = -1 if part % 2 else 1  # each file has its own order of columns
        (directory / f"part-{part}.csv").write_text(as_text([row[::step] for row in rows[part::files]], HEADER[::step]))
    (directory / "_SUCCESS").touch()
    assert dglsess.preprocess(directory if seed % 2 else directory / "part-*.csv").fingerprint == clean.fingerprint


MESS = [
    ["s1", "", "view", START],
    ["", "100", "view", START],
    ["NULL", "100", "view", START],
    ["s1", "100", "", START],
    ["s1", "100", "view", ""],
    ["s1", "100"],
    ["s1", "100", "view", START, "more", "cells"],
    ["alone", "100", "view", START],
    ["s29", "100", "wish", START + 3600 * 29 + 5],
]


@given(mess=st.lists(st.tuples(st.integers(0, len(ROWS)), st.sampled_from(MESS)), max_size=12))
def test_rows_in_are_events_kept_plus_rows_dropped(preprocess_text, mess):
    rows = list(ROWS)
    for place, row in mess:
        rows.insert(place, row)
    summary = preprocess_text(as_text(rows)).summary
    assert len(rows) == summary.rows == summary.events + sum(summary.dropped.values())


def test_each_dropped_row_is_counted_under_its_reason(clean, preprocess_text):
    crawler = [["bot", "100", "view", START + i] for i in range(60)]
    dataset = preprocess_text(as_text([*MESS, ["s4", "100", "view", 5], *ROWS, *crawler]), max_session_events=50)
    assert dataset.fingerprint == clean.fingerprint
    assert dataset.summary.dropped == {
        "session of over 50 events (--max-session-events)": 60,
        "ragged row": 2,
        "no session": 2,
        "no item": 1,
        "no time": 1,
        "no behavior": 1,
        "stray time": 1,
        "session of one event": 1,
        "behavior absent from training": 1,
    }


def test_ids_are_opaque_text(preprocess_text):
    ids = [
        "007",
        "7",
        "0",
        "1487580005268456287",
        "1487580005268456288",
        "1.6",
        "2.0",
        "#5",
        "a'; DROP --",
        'é,"',
    ]
    assert preprocess_text(sessions_text([ids] * 10)).items == ids


def test_tied_times_keep_the_order_of_the_file(preprocess_text):
    rows = [[f"s{s}", item, "view", "2024-03-01"] for item in "zamb" for s in range(20)]
    dataset = preprocess_text(as_text(rows))
    assert items_of(dataset) == [list("zamb")] * 20
    assert dataset.schema.calendar == ["weekday", "part of month"]


def test_sessions_are_cut_by_inactivity(preprocess_text):
    offsets = [0, 600, 1200, 1801, 1900]
    rows = [[f"u{u}", item, START + 9000 * u + t] for u in range(10) for item, t in zip("abcde", offsets, strict=True)]
    text = as_text(rows[::-1], ["visitorid", "sku", "ts"])
    assert items_of(preprocess_text(text, gap="10m")) == [list("abc"), list("de")] * 10
    assert items_of(preprocess_text(text)) == [list("abcde")] * 10


def test_behaviors_are_renamed_merged_and_ignored(preprocess_text):
    rows = [
        [f"s{s}", "1", name, START + 99 * s + i]
        for s in range(10)
        for i, name in enumerate(["look", "Zoom", "add", "ping"])
    ]
    dataset = preprocess_text(as_text(rows), rename={"look": "view", "zoom": "view"}, ignore=["PING"])
    assert dataset.summary.behaviors == {"view": 20, "add": 10}
    assert dataset.summary.dropped == {"ignored behavior": 10}


def test_the_calendar_follows_the_flag_and_never_the_machine(clean, preprocess_text, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        assert preprocess_text(SPELLINGS["iso without a zone"]).fingerprint == clean.fingerprint
    time.tzset()
    assert clean.sessions.context[0].tolist() == [2, 6]  # Tuesday, 22:13
    assert preprocess_text(CLEAN, timezone="Asia/Tokyo").sessions.context[0].tolist() == [3, 2]  # Wednesday, 07:13
    assert preprocess_text(SPELLINGS["iso without a zone"], timezone="Asia/Tokyo").sessions.time[0] == START - 9 * 3600


def test_rare_context_values_are_pooled(preprocess_text):
    rows = [[*row, ["phone", f"unique{i}", ""][i % 3]] for i, row in enumerate(ROWS)]
    dataset = preprocess_text(as_text(rows, [*HEADER, "Device"]), context="device")
    assert dataset.schema.columns == {"device": ["phone"]}
    assert dataset.sessions.context[:3, -1].tolist() == [1, 2, 0]
    assert dataset.summary.pooled == {"device": 40}


def test_a_role_can_be_context_too(clean, preprocess_text):
    assert decoded(preprocess_text(CLEAN, context="behavior")) == decoded(clean)


def test_floats_that_lost_digits_are_refused():
    frame = pd.DataFrame({"session": [1, 1], "item": [2**24 + 1, 2**24 + 2]}).astype({"item": "float32"})
    with pytest.raises(DglsessError, match="digits are gone"):
        dglsess.preprocess(frame)


def test_no_file_of_a_folder_is_skipped_in_silence(clean):
    assert dglsess.preprocess(".").fingerprint == clean.fingerprint  # the folder holds that dataset too
    Path("part-00001").write_text(CLEAN)
    with pytest.raises(DglsessError, match="part-00001 part of the log"):
        dglsess.preprocess(".")


REFUSALS = {
    "empty": ("", {}, "is empty"),
    "header alone": (as_text([]), {}, "no rows"),
    "no item": (as_text(ROWS, ["session", "thing", "event", "time"]), {}, "--item.*'thing'"),
    "no session": (as_text(ROWS, ["basket", "item", "event", "time"]), {}, "--session.*'basket'"),
    "ambiguous": (as_text(ROWS, ["session", "item_id", "product_id", "time"]), {}, "'item_id' or 'product_id'.*--item"),
    "missing column": (CLEAN, {"context": ["color"]}, "no column 'color' for --context"),
    "unreadable time": (CLEAN.replace(str(ROWS[70][3]), "soon"), {}, "'soon'.*row 71"),
    "day or month": (with_times(lambda t: f"{t:%d/%m/%y %H:%M}"), {}, "day or the month.*'%d/%m/%y %H:%M'"),
    "dates as numbers": (with_times(lambda t: f"{t:%Y%m%d}"), {}, "--time-format %Y%m%d"),
    "rounded ids": (with_column(1, lambda item: "1.48758E+18"), {}, "1.48758E.18: a spreadsheet"),
    "cp1252": (CLEAN.replace("105", "café").encode("cp1252"), {}, "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), {}, "--encoding"),
    "utf-16 without a mark": (CLEAN.encode("utf-16-be"), {}, "--encoding"),
    "open quote": (CLEAN.replace("s20,", '"s20,', 1), {}, "quot"),
    "two stray quotes": (CLEAN.replace("s3,", '"s3,', 1).replace("s9,", 's9",', 1), {}, "swallows the rows after"),
    "cut-off zstd": (zstd.compress(CLEAN.encode())[:-30], {"name": "log.csv.zst"}, "Cannot read"),
    "mistyped behavior": (CLEAN, {"ignore": "carts"}, "Did you mean 'cart'"),
    "gap without users": (CLEAN, {"gap": "5m"}, "name a --user"),
    "long line": (CLEAN + "s1," + "x" * 3_000_000 + ",view,1\n", {}, "limit of 2,000,000 bytes"),
    "lone events": (sessions_text([[i] for i in range(9)]), {}, "No session has two events.*one event: 9"),
    "filtered away": (CLEAN, {"min_item_count": 500}, "--min-item-count.: 96"),
    "many behaviors": (as_text([[*r[:2], f"b{i}", r[3]] for i, r in enumerate(ROWS)]), {}, "more than 16 behaviors"),
    "many context columns": (CLEAN, {"context": list("abcdefghi")}, "limit is 8"),
    "unknown target": (CLEAN, {"target": "carts"}, "Did you mean 'cart'"),
    "mistyped option": (CLEAN, {"sesion": "x"}, "Did you mean 'session'"),
    "time zone": (CLEAN, {"timezone": "Mars/Olympus"}, "--timezone"),
    "cut-off archive": (gzip.compress(CLEAN.encode())[:-30], {"name": "log.csv.gz"}, "Cannot read"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_bad_input_gets_a_message_and_leaves_nothing(case, preprocess_text):
    content, options, message = REFUSALS[case]
    with pytest.raises(DglsessError, match=message):
        preprocess_text(content, **options)
    assert not list(Path().glob("datasets/*"))
