"""The file readers return every row and value exactly, or raise an error that names the cause."""

import csv
import dataclasses
import gzip
import io
import json
import subprocess
import sys
import uuid
from compression import zstd
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dglsess import DglsessError
from dglsess.data.options import Reading
from dglsess.ingestion import csv_records
from dglsess.ingestion.database import open_database
from dglsess.ingestion.log_files import open_log_files
from dglsess.ingestion.sources import expand_sources

HEADER = "session_id,item_id,timestamp,title\n"


@pytest.fixture
def database():
    with open_database("Asia/Tokyo", 10**9) as database:
        yield database


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_json_lines(name, records):
    return write_file(name, "".join(json.dumps(record) + "\n" for record in records))


def make_lines(first, stop):
    return "".join(f"s{index // 4},i{index % 37},{1767225600 + index},plain\n" for index in range(first, stop))


def open_files(database, sources, test_sources=None, **options):
    return open_log_files(database, sources, test_sources, Reading(**options))


def insert_tables(database, tables, *names):
    columns = {f"value{index}": name for index, name in enumerate(names)}
    database.execute(f"CREATE OR REPLACE TABLE result ({', '.join(f'{alias} VARCHAR' for alias in columns)})")
    for table in tables:
        table.insert_rows(database, "result", columns, ", ".join(columns))
    return database.execute("FROM result").fetchall()


def read_rows(database, sources, *names, **options):
    return insert_tables(database, open_files(database, sources, **options).tables, *names)


def read_column(database, sources, name="item_id", **options):
    return [value for (value,) in read_rows(database, sources, name, **options)]


# Delimited text


def test_ragged_row_at_reader_buffer_boundary_loses_no_other_row(database):
    text = HEADER + make_lines(0, 330_000)
    end = text.index("\n", text.index("\n", 8_000_000 - 1) + 1)
    assert len(read_column(database, write_file("log.csv", f"{text[:end]},extra{text[end:]}"))) == 329_999
    assert database.dropped == {"ragged row": 1}


def test_row_count_mismatch_is_retried_serially_and_then_refused(database):
    (table,) = open_files(database, write_file("log.csv", HEADER + make_lines(0, 8) + "s,i\n")).tables
    lossy_sql = f"{table.scan.sql} LIMIT 5"
    lossy = dataclasses.replace(table, sql=lossy_sql, scan=dataclasses.replace(table.scan, sql=lossy_sql))
    assert insert_tables(database, [lossy], "item_id") == [(f"i{index}",) for index in range(8)]
    assert database.dropped == {"ragged row": 1}
    lossy = dataclasses.replace(lossy, scan=dataclasses.replace(lossy.scan, serial_sql=lossy_sql))
    with pytest.raises(DglsessError, match="8 well-formed records, but DuckDB read 5"):
        insert_tables(database, [lossy], "item_id")


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
def test_row_count_of_nested_files_is_verified(database, name):
    records = [{"session": "s", "item_id": ["a", "b"]}] * 3
    write_json_lines("log.jsonl", records)
    pq.write_table(pa.Table.from_pylist(records), "log.parquet")
    (table,) = open_files(database, name).tables
    with pytest.raises(DglsessError, match="3 well-formed records, but DuckDB read 2"):
        insert_tables(database, [dataclasses.replace(table, sql=f"{table.sql} LIMIT 2")], "item_id")


@settings(max_examples=60)
@given(
    rows=st.lists(st.lists(st.text('a ,"\n', max_size=5), min_size=2, max_size=6), max_size=8),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_size=st.sampled_from([7, 64, 4096]),
)
@example(rows=[["a"] * 3, ["a"] * 5], line_ending="\n", quoting=csv.QUOTE_MINIMAL, block_size=4096)
def test_records_agree_with_python_csv_writer(database, monkeypatch, rows, line_ending, quoting, block_size):
    monkeypatch.setattr(csv_records, "BLOCK_SIZE", block_size)
    rows = [["s1", "i1", "1", "plain"]] * 8 + [["1", "2", *row[2:], *row[:2]][: len(row)] for row in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator=line_ending, quoting=quoting).writerows([HEADER.strip().split(","), *rows])
    expected = [tuple(cell or None for cell in row[:4]) for row in rows if len(row) >= 4 and not any(row[4:])]
    database.dropped.clear()
    assert read_rows(database, write_file("log.csv", text.getvalue()), *HEADER.strip().split(",")) == expected
    assert database.dropped["ragged row"] == len(rows) - len(expected)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('24" monitor', '24" monitor'),
        (' "a,b" ', "a,b"),
        ("a\0b", "a\0b"),
        ('"first\nsecond"', "first\nsecond"),
        ('"good\nred, big, cheap, new"', "good\nred, big, cheap, new"),
        ('"sizes\nS,M,L,XL"', "sizes\nS,M,L,XL"),
        ('"address\nUnit 1, 12 High St, Box 7, 90210"', "address\nUnit 1, 12 High St, Box 7, 90210"),
        pytest.param("x" * 200_000, "x" * 200_000, id="200 kB"),
    ],
)
def test_valid_cell_is_read_exactly(database, cell, expected):
    path = write_file("log.csv", f"{HEADER}s1,i1,1767225600,{cell}\n{make_lines(0, 2)}")
    assert read_column(database, path, "title") == [expected, "plain", "plain"]


MALFORMED_LINES = {
    "adjacent stray quotes": ('s9,i1,1767225700,"Monitor\ns9,i2,1767225701,Monitor 24"\n', "Line 62 .*swallows"),
    "stray quotes in two columns": ('s9,"i1,1767225700,a\ns9,i2,1767225701,b"\n', "Line 62 .*swallows"),
    "distant stray quotes": (f's9,"i1\n{make_lines(0, 3)}s9,i2",1,a\n', "Line 62 .*swallows"),
    "unclosed quote": ('s9,"i1,1767225700,a\n', "Line 62 .*not closed"),
    "text after quote": ('s9,"i1" x,1767225700,a\n', "Line 62 .*text after a closing quote"),
    "long line": (f"s9,i1,1,{'a' * 2_000_000}\n", "Line 62 .*limit of 2,000,000 bytes"),
    "very long line": (f"s9,i1,1,{'a' * 5_000_000}\n", "Line 62 .*limit of 2,000,000 bytes"),
    "mostly ragged": ("a,b\n" * 100, "Most rows .* 100 of 162 .*line 62"),
}


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("case", MALFORMED_LINES)
def test_malformed_text_is_refused_with_its_line_number(database, case, line_ending):
    lines, message = MALFORMED_LINES[case]
    text = HEADER + make_lines(0, 60) + lines + make_lines(60, 62)
    with pytest.raises(DglsessError, match=message):
        read_column(database, write_file("log.csv", text.replace("\n", line_ending)))


@pytest.mark.parametrize("name", ["log.csv.zst", "log.jsonl.zst"])
def test_long_line_is_refused_during_decompression(database, name):
    with pytest.raises(DglsessError, match=r"Line 2 of .* is over the limit"):
        open_files(database, write_file(name, zstd.compress(b"{}\n" + b"a" * 60_000_000)))
    assert sum(path.stat().st_size for path in database.temp_directory.iterdir()) < 20_000_000


def test_invalid_utf8_after_the_head_is_refused(database):
    path = write_file("log.csv", (HEADER + make_lines(0, 20_000) + "s1,café,1,a\n").encode("cp1252"))
    with pytest.raises(DglsessError, match=r"Line 20,002 .*--encoding"):
        read_column(database, path)


@pytest.mark.parametrize("line_endings", [("\r",), ("\r\n",), ("\r\n", "\n"), ("\n", "\r\n")])
def test_title_rows_and_line_endings_change_nothing(database, line_endings):
    lines = ['\ufeff"Export, 24" screens', "", *(HEADER + make_lines(0, 3)).splitlines(), ""]
    text = "".join(line + line_endings[index % len(line_endings)] for index, line in enumerate(lines))
    assert read_column(database, write_file("log.csv", text), "title") == ["plain"] * 3


# Directories and paths

ONE_ROW = {"session_id": "s", "item_id": "a"}


def write_item(name, item):
    return write_file(name, f"session_id,item_id\ns,{item}\n")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "snappy.parquet"])
@pytest.mark.parametrize("input_type", ["directory", "glob", "file list"])
def test_hive_partitions_are_columns(database, suffix, input_type):
    paths = []
    for value in ("__HIVE_DEFAULT_PARTITION__", "add%20to%2Fcart", "it's"):
        paths.append(path := write_item(f"user=me/log/event_type={value}/item_id=other/part.{suffix}", "a"))
        if suffix == "jsonl":
            write_json_lines(path, [ONE_ROW])
        elif suffix != "csv":
            pq.write_table(pa.Table.from_pylist([ONE_ROW]), path)
    sources = {"directory": "user=me/log", "glob": f"user=me/log/*/*/*.{suffix}", "file list": paths}[input_type]
    assert read_rows(database, sources, "event_type", "item_id") == [(None, "a"), ("add to/cart", "a"), ("it's", "a")]
    assert ("user" in open_files(database, sources).tables[0].names) == (input_type == "glob")


def test_test_file_keeps_its_partitions(database):
    paths = [write_item(f"log/day={day}/part.csv", "a") for day in (1, 2)]
    assert insert_tables(database, open_files(database, "log", paths[1]).test_tables, "day") == [("2",)]


@pytest.mark.parametrize("sources", ["lake", "lake/table", "lake/table/data/*.csv"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")],
)
def test_versioned_table_is_refused(sources, marker, name):
    write_item("lake/table/data/part.csv", "a")
    write_file(f"lake/table/{marker}", "{}")
    with pytest.raises(DglsessError, match=name):
        expand_sources(sources)


def test_directory_entries_are_read_or_listed_as_skipped(database):
    write_item("log/licensed-goods.csv", "a")
    write_item("elsewhere/part.csv", "b")
    Path("log/link").symlink_to("../elsewhere")
    Path("log/loop").symlink_to(".")
    skipped = {"README.md": "x", "LICENSE.txt": "x", "_SUCCESS": "", ".part.crc": "x", "empty.csv": "", "e.json": "[]"}
    skipped |= {"header.csv": HEADER, "empty.csv.gz": gzip.compress(b""), "items.csv": "item_id,genre\n1,a|b|c\n2,a\n"}
    for name, content in skipped.items():
        write_file(f"log/{name}", content)
    assert read_column(database, "log") == ["a", "b"]
    assert {Path(name).name for name in open_files(database, "log").skipped_files} == {*skipped, "loop"}


def test_named_item_table_and_file_without_header_are_not_skipped(database):
    paths = [write_item("log/a.csv", "a"), write_file("log/b.csv", "s,b\n"), write_file("items.csv", "item,x\n1,2\n")]
    assert len(open_files(database, "log").tables) == 2
    assert len(open_files(database, paths).tables) == 3


@pytest.mark.parametrize("sources", ["log", "log/*/*.csv"])
def test_unreadable_directory_is_refused(monkeypatch, sources):
    write_item("log/open/part.csv", "a")
    write_item("log/locked/part.csv", "b")
    list_directory = Path.iterdir

    def deny_access(path):  # permission bits do not restrict root
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return list_directory(path)

    monkeypatch.setattr(Path, "iterdir", deny_access)
    with pytest.raises(DglsessError, match="locked: Permission denied"):
        expand_sources(sources)


def test_broken_link_is_refused():
    write_item("log/a.csv", "a")
    Path("log/b.csv").symlink_to("missing.csv")
    with pytest.raises(DglsessError, match="broken link"):
        expand_sources("log")


def test_files_are_in_natural_order_unless_given_in_another(database):
    paths = {day: write_item(f"log/day{day}.csv", day) for day in ("1", "2", "10")}
    for sources in (
        "log",
        "log/*.csv",
        *([paths[day] for day in days] for days in (["1", "10", "2"], ["10", "1", "2"])),
    ):
        assert read_column(database, sources) == ["1", "2", "10"]
    assert read_column(database, [paths["2"], paths["1"], paths["10"]]) == ["2", "1", "10"]


def test_compression_suffixes(database):
    pq.write_table(pa.Table.from_pylist([ONE_ROW]), write_file("log/a.parquet.gzip", ""), compression="gzip")
    write_file("log/b.parquet.gz", gzip.compress(Path("log/a.parquet.gzip").read_bytes()))
    write_file("log/c.csv.gzip", gzip.compress(b"session_id,item_id\ns,a\n"))
    assert read_column(database, "log") == ["a"] * 3


# Nested columns

NESTED = [
    {"session": "s1", "page": {"ref": {"id": "p"}}, "items": [{"id": "a"}, {"id": None}, {"id": "b"}], "ts": [1, 2, 3]},
    {"session": "s2", "page": {"ref": {"id": None}}, "items": [], "ts": []},
    {"session": "s3", "page": None, "items": None, "ts": None},
]
NESTED = [record | {"tags": ["x", "y"]} for record in NESTED]


def write_nested(container, records):
    if container == "parquet":
        pq.write_table(pa.Table.from_pylist(records), "log.parquet")
        return "log.parquet"
    if container == "csv":
        rows = [{key: json.dumps(value).strip('"') for key, value in record.items()} for record in records]
        return write_file("log.csv", pd.DataFrame(rows).to_csv(index=False))
    writers = {
        "json lines": lambda: write_json_lines("log.jsonl", records),
        "json array": lambda: write_file("log.json", "\ufeff" + json.dumps(records, indent=1)),
        "json objects": lambda: write_file("log.json", "\n".join(json.dumps(record, indent=1) for record in records)),
        "pandas": lambda: pd.DataFrame(records),
        "polars": lambda: pl.DataFrame(records),
        "arrow": lambda: pa.Table.from_pylist(records),
    }
    return writers[container]()


CONTAINERS = ["parquet", "csv", "json lines", "json array", "json objects", "pandas", "polars", "arrow"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_nested_leaves_are_columns_and_selected_lists_are_zipped(database, container):
    (table,) = tables = open_files(database, write_nested(container, NESTED)).tables
    assert sorted(table.names) == ["items.id", "page.ref.id", "session", "tags", "ts"]
    assert insert_tables(database, tables, "session", "page.ref.id") == [("s1", "p"), ("s2", None), ("s3", None)]
    expected = [("s1", "a", "1"), ("s1", None, "2"), ("s1", "b", "3"), ("s2", None, None), ("s3", None, None)]
    assert insert_tables(database, tables, "session", "items.id", "ts") == expected
    query = table.build_query({"item": "items.id"})
    assert database.fetch_column(f"SELECT list_index FROM ({query})") == [0, 1, 2, 0, 0]
    head = table.fetch_head(database, ["session", "items.id", "tags"], 2)
    assert head == {"session": ["s1", "s2"], "items.id": ["a", "b"], "tags": ["x", "y"] * 2}
    with pytest.raises(DglsessError, match=r"'items.id' and 'tags' .* lengths differ: \[3, 2\]"):
        insert_tables(database, tables, "items.id", "tags")


@pytest.mark.parametrize("container", ["parquet", "json lines"])
def test_list_within_list_repeats_the_outer_values(database, container):
    orders = [{"ts": 1, "items": []}, {"ts": 2, "items": ["a", "b"]}]
    source = write_nested(container, [{"session": "s", "orders": orders}])
    assert read_rows(database, source, "orders.ts", "orders.items") == [("1", None), ("2", "a"), ("2", "b")]


def test_json_keys_may_differ_in_case_hold_any_character_and_appear_late(database):
    late = {"url": "a", "URL": "b", "it's/~\"*": {"0": "c"}}
    path = write_json_lines("log.jsonl", [ONE_ROW] * 25_000 + [late])
    assert read_rows(database, path, "url", "URL", "it's/~\"*.0")[-1] == ("a", "b", "c")


def test_json_numbers_keep_their_text(database):
    numbers = ["1487580005268456287", "1487580005268456287.0", "1" * 30, "1.10", "1.1", "1.48758E+18", "-0.5", "7"]
    lines = [f'{{"note": "a\\": 1.50, 2", "item_id": {number}, "ok": true, "end": "3"}}\n' for number in numbers]
    rows = read_rows(database, write_file("log.jsonl", "".join(lines)), "item_id", "end")
    assert rows == [(number, "3") for number in numbers]


def test_json_scalar_among_lists_is_a_list_of_one(database):
    path = write_json_lines("log.jsonl", [{"item_id": value} for value in ("a", ["b", 3], 4)])
    assert read_column(database, path) == ["a", "b", "3", "4"]


@pytest.mark.parametrize("values", [["a", {"id": "b"}], [["a", {"id": "b"}]]])
def test_json_object_among_scalars_is_never_a_value(database, values):
    path = write_json_lines("log.jsonl", [{"session": "s", "item_id": value} for value in values])
    (table,) = open_files(database, path).tables
    assert table.fetch_head(database, ["item_id", "session"], 9) == {"item_id": [], "session": ["s"] * len(values)}
    with pytest.raises(DglsessError, match="'item_id' holds an object"):
        read_column(database, path)


@pytest.mark.parametrize("text", ['{"item": 1}\n{"item": 2\n{"item": 3}\n', '[{"item": 1}, {"item": 2}', "[1, 2]"])
def test_malformed_json_is_refused(database, text):
    with pytest.raises(DglsessError, match=r"log\.json"):
        read_column(database, write_file("log.json", text), "item")


def test_cells_are_json_only_if_most_of_them_are(database):
    cells = {"session": ["{1-2}", "[x]", "[1]"], "item_id": [["a", "b,c"], ["d"], "e"]}  # written as Python literals
    path = write_file("log.csv", pd.DataFrame(cells).to_csv(index=False))
    expected = [("{1-2}", "a"), ("{1-2}", "b,c"), ("[x]", "d"), ("[1]", "e")]
    assert read_rows(database, path, "session", "item_id") == expected


def test_requested_key_is_found_late_in_json_cells(database):
    path = write_file("log.csv", "session,extra\n" + 's,"{""a"": 1}"\n' * 11_000 + 's,"{""sku"": 2}"\n')
    assert read_column(database, path, "extra.sku", item="extra.sku")[-2:] == [None, "2"]


# Typed columns


def test_parquet_map_keys_are_columns(database):
    properties = pa.array([[("product_id", "a")], []], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"properties": properties}), "log.parquet")
    assert read_column(database, "log.parquet", "properties.product_id") == ["a", None]


@pytest.mark.parametrize(
    ("zone", "is_int96", "suffix"), [(None, False, ""), (UTC, False, "Z"), (None, True, "Z"), (UTC, True, "Z")]
)
def test_parquet_instants_are_marked_as_utc(database, zone, is_int96, suffix):
    time = datetime(2026, 1, 2, 3, 4, 5, 500_000, zone)
    table = pa.Table.from_pylist([{"time": time, "events": [{"time": time}]}])
    pq.write_table(table, "log.parquet", use_deprecated_int96_timestamps=is_int96)
    assert read_rows(database, "log.parquet", "time", "events.time") == [(f"2026-01-02 03:04:05.5{suffix}",) * 2]


def test_binary_ids_are_decoded(database):
    identifiers = [uuid.UUID(int=0), uuid.UUID(int=2**127 + 5)]
    values = ["é\\1".encode(), b"sixteen letters!", *(each.bytes for each in identifiers), b"\xff\x01", None]
    expected = ["é\\1", "sixteen letters!", *map(str, identifiers), "ff01", None]
    assert read_column(database, pa.table({"item_id": values})) == expected


def test_frame_with_unsupported_column_is_read(database):
    frame = pd.DataFrame([ONE_ROW]).assign(month=pd.period_range("2026-01", periods=1, freq="M"), z=1j)
    assert read_rows(database, frame, "item_id", "month") == [("a", "2026-01")]
    assert frame["month"].dtype == "period[M]"
    polars_frame = pl.DataFrame([ONE_ROW]).with_columns(pl.Series("x", [object()]), y=pl.lit(1, pl.Int128))
    assert read_column(database, polars_frame) == read_column(database, pl.LazyFrame([ONE_ROW])) == ["a"]


def test_polars_frame_is_read_without_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import polars
from dglsess.ingestion.database import open_database
from dglsess.ingestion.typed_reader import open_frame
with open_database("UTC", 10**9) as database:
    table = open_frame(database, polars.DataFrame({"item": ["a"]}))
    assert table.fetch_head(database, ["item"], 1) == {"item": ["a"]}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
