"""Opening JSON Lines, a JSON array of records, or concatenated JSON objects."""

import codecs
import json
from functools import partial
from pathlib import Path

from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.json_columns import infer_json_columns
from dglsess.ingestion.read_errors import ENCODING_ADVICE, EmptySourceError, build_long_line_error
from dglsess.ingestion.source_table import Scan, SourceTable, build_source_table
from dglsess.ingestion.text_files import copy_as_utf8, needs_copy, quote_path

MAX_RECORD_BYTES = 16_000_000


def open_json(database: Database, file: Path, encoding: str | None) -> SourceTable:
    """Open a JSON file, with a column for each leaf that occurs in any of its records.

    Raises:
        DglsessError: The file is empty or malformed, or a record is too long.
    """
    source, path = str(file), file
    if needs_copy(file, encoding) or _has_byte_order_mark(file):
        path = copy_as_utf8(database, file, encoding, MAX_RECORD_BYTES, allow_array=True)
    layout = _detect_layout(source, path)
    sql = f"""SELECT json::VARCHAR AS json FROM read_json_objects({quote_path(path)}, format = '{layout}',
        compression = 'uncompressed', hive_partitioning = false)"""
    scan = Scan(sql, _count_lines(source, path) if layout == "newline_delimited" else None)
    if columns := infer_json_columns(database, sql, "json", None):
        return build_source_table(source, scan, columns)
    if not database.fetch_row(f"{sql} LIMIT 1"):
        raise EmptySourceError(source)
    raise DglsessError(f"{source} holds no JSON objects.")


def _has_byte_order_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _detect_layout(source: str, path: Path) -> str:
    """Return the `format` argument of DuckDB's reader, from the first line that is not blank."""
    with path.open(encoding="utf-8", newline="\n") as file:
        lines = enumerate(iter(partial(file.readline, MAX_RECORD_BYTES + 1), ""), 1)
        number, line = next(((number, line) for number, line in lines if line.strip()), (0, ""))
    if not line:
        raise EmptySourceError(source)
    if "\0" in line:
        raise DglsessError(f"{source} {ENCODING_ADVICE}")
    if line.lstrip().startswith("["):
        return "array"
    if len(line) > MAX_RECORD_BYTES:
        raise build_long_line_error(source, number, MAX_RECORD_BYTES)
    try:
        json.loads(line)
    except ValueError, RecursionError:
        return "unstructured"
    return "newline_delimited"


def _count_lines(source: str, path: Path) -> int:
    """Return the count of lines that are not blank."""
    record_count = 0
    with path.open("rb", buffering=1 << 20) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_BYTES + 1), b""), 1):
            if len(line) > MAX_RECORD_BYTES:
                raise build_long_line_error(source, number, MAX_RECORD_BYTES)
            record_count += not line.isspace()
    return record_count
