"""Atomic export of tables to CSV, JSON Lines or Parquet, in bounded memory."""

import csv
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database, open_database, quote_identifier, quote_literal
from dglsess.storage.errors import DISK_FULL_CODES, format_path
from dglsess.storage.files import write_file

FORMATS = {".csv": "csv", ".jsonl": "json", ".parquet": "parquet"}
# A spreadsheet evaluates a CSV cell that matches, so it is prefixed with an apostrophe.
FORMULA_PATTERN = r"^([=+@\t\r]|-$|-[0-9.]*[^0-9.])"
BASE_MEMORY_BYTES = 10**9
COLUMN_MEMORY_BYTES = 5 * 10**6  # DuckDB buffers about 100,000 rows, whatever their width


def write_table(path: Path, types: Mapping[str, str], chunks: Iterable[Sequence[np.ndarray]]) -> None:
    """Write `chunks` to `path`, whose suffix selects the format.

    `types` maps each column name to its SQL type, and a chunk has one array for each column.
    """
    file_format = FORMATS.get(path.suffix.lower())
    if file_format is None:
        raise DglsessError(f"Cannot tell the format of {path}. End its name in {', '.join(FORMATS)}.")
    columns = {quote_identifier(name): sql_type for name, sql_type in types.items()}
    memory_bytes = BASE_MEMORY_BYTES + COLUMN_MEMORY_BYTES * len(types)
    with write_file(path) as temp_path, open_database("UTC", memory_bytes) as database:
        database.execute(f"CREATE TABLE result ({', '.join(map(' '.join, columns.items()))})")
        for chunk in chunks:
            database.connection.register("chunk", dict(zip(types, chunk, strict=True)))
            database.execute("INSERT INTO result FROM chunk")
        csv_cells = ", ".join(f"{_build_csv_expression(*column)} AS {column[0]}" for column in columns.items())
        query = f"SELECT {csv_cells if file_format == 'csv' else '*'} FROM result"
        _copy_query(database, query, temp_path.absolute(), file_format)


def _copy_query(database: Database, query: str, path: Path, file_format: str) -> None:
    is_utf8 = format_path(path) == str(path)
    destination = path if is_utf8 else database.temp_directory / "result"  # DuckDB opens only UTF-8 paths
    try:
        database.execute(f"COPY ({query}) TO {quote_literal(destination)} (FORMAT {file_format})")
    except duckdb.IOException as error:
        for code in DISK_FULL_CODES:
            if os.strerror(code) in str(error) and str(destination) in str(error):
                raise OSError(code, os.strerror(code), destination) from error
        raise
    if not is_utf8:
        with destination.open("rb") as source, path.open("wb") as file:
            shutil.copyfileobj(source, file)


def write_csv(file: IO[str], names: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write the header `names` and a small number of `rows` to `file`."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([re.sub(FORMULA_PATTERN, r"'\1", c) if isinstance(c, str) else c for c in row] for row in rows)


def _build_csv_expression(column: str, sql_type: str) -> str:
    if sql_type == "VARCHAR":
        return rf"regexp_replace({column}, {quote_literal(FORMULA_PATTERN)}, '''\1')"
    return f"if({column}, 'True', 'False')" if sql_type == "BOOLEAN" else column
