"""Opening sources whose columns have types: Parquet files and data frames."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database, quote_identifier, quote_literal
from dglsess.ingestion.read_errors import EmptySourceError
from dglsess.ingestion.source_columns import Column
from dglsess.ingestion.source_table import Scan, SourceTable, build_source_table, create_relation_name
from dglsess.ingestion.text_files import DECOMPRESSORS, quote_path

FRAME_SOURCE = "the data frame"
MIN_INEXACT_INTEGERS = {"float": 2**24, "double": 2**53}
# The groups that Parquet writers put around a list's elements.
LIST_WRAPPERS = {"list", "element", "item", "array", "bag", "array_element"}
JSON_LIKE_TYPES = ("map", "union", "variant")


def open_parquet(database: Database, file: Path) -> SourceTable:
    """Open a Parquet file, whose metadata gives the expected row count."""
    path = quote_path(_decompress_parquet(database, file))
    row_count = database.fetch_value(f"SELECT num_rows FROM parquet_file_metadata({path})")
    int96_paths = database.fetch_column(
        f"SELECT DISTINCT path_in_schema FROM parquet_metadata({path}) WHERE type = 'INT96'"
    )
    scan = Scan(f"FROM read_parquet({path}, hive_partitioning = false)", row_count)
    return _open_scan(database, str(file), scan, {_remove_list_wrappers(path.split(", ")) for path in int96_paths})


def open_frame(database: Database, frame: Any) -> SourceTable:
    """Open a pandas, Polars or Arrow frame. A column of a type that DuckDB lacks is converted or left out."""
    if _is_instance(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if _is_instance(frame, "pyarrow", "RecordBatchReader"):  # it can be read only once
        frame = frame.read_all()
    row_count = frame.shape[0] if hasattr(frame, "columns") and hasattr(frame, "shape") else None
    view = create_relation_name("frame")
    if _is_instance(frame, "polars", "DataFrame"):
        frame = frame.drop([name for name, dtype in frame.schema.items() if dtype.is_object()])
    if not _register_frame(database, view, frame) and not (
        row_count is not None and _register_frame(database, view, _remove_unsupported_types(database, view, frame))
    ):
        raise DglsessError(f"A log is a path or a pandas, Polars or Arrow frame, not {type(frame).__name__}.")
    return _open_scan(database, FRAME_SOURCE, Scan(f"FROM {view}", row_count), ())


class _ArrowStream:
    """Exposes only the Arrow C stream interface of a Polars frame, because DuckDB's own path imports pyarrow."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.frame.__arrow_c_stream__()


def _is_instance(value: object, module: str, class_name: str) -> bool:
    """Test a type without importing its optional library."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _register_frame(database: Database, view: str, frame: Any) -> bool:
    try:
        database.connection.register(view, _ArrowStream(frame) if _is_instance(frame, "polars", "DataFrame") else frame)
    except duckdb.Error:
        return False
    return True


def _remove_unsupported_types(database: Database, view: str, frame: Any) -> Any:
    if _is_instance(frame, "pandas", "DataFrame"):
        frame = frame.copy(deep=False)
        for index in range(frame.shape[1]):
            if not _register_frame(database, view, frame.iloc[:, [index]]):
                frame.isetitem(index, frame.iloc[:, index].astype(object).astype("string"))
        return frame
    if _is_instance(frame, "polars", "DataFrame"):
        return frame[[name for name in frame.columns if _register_frame(database, view, frame[[name]])]]
    if _is_instance(frame, "pyarrow", "Table"):
        indices = range(frame.num_columns)
        return frame.select([index for index in indices if _register_frame(database, view, frame.select([index]))])
    return frame


def _decompress_parquet(database: Database, file: Path) -> Path:
    """Return `file`, or a decompressed copy. A suffix such as `.gzip` usually names only the codec of the pages."""
    with file.open("rb") as stream:
        magic = stream.read(4)
    if not magic:
        raise EmptySourceError(str(file))
    if magic == b"PAR1" or file.suffix.lower() not in DECOMPRESSORS:
        return file
    with (
        DECOMPRESSORS[file.suffix.lower()](file, "rb") as original,
        tempfile.NamedTemporaryFile(dir=database.temp_directory, delete=False) as copy,
    ):
        shutil.copyfileobj(original, copy)
    return Path(copy.name)


def _remove_list_wrappers(path: list[str]) -> tuple[str, ...]:
    return path[0], *(key for key in path[1:] if key not in LIST_WRAPPERS)


def _open_scan(database: Database, source: str, scan: Scan, utc_paths: Collection[tuple[str, ...]]) -> SourceTable:
    relation = database.connection.sql(scan.sql)
    columns = [
        column
        for name, sql_type in zip(relation.columns, relation.types, strict=True)
        for column in _find_leaves(quote_identifier(name), sql_type, [name], utc_paths)
    ]
    return build_source_table(source, scan, columns)


def _find_leaves(
    value: str, sql_type: DuckDBPyType, path: list[str], utc_paths: Collection[tuple[str, ...]], depth: int = 0
) -> Iterator[Column]:
    """Yield a column for each scalar in the expression `value`, which lies inside `depth` lists."""
    if sql_type.id == "struct":
        for key, child in sql_type.children:
            assert isinstance(child, DuckDBPyType)
            field = f"struct_extract({value}, {quote_literal(key)})"
            yield from _find_leaves(field, child, [*path, key], utc_paths, depth)
    elif sql_type.id in ("list", "array"):
        variable, child = f"element{depth}", sql_type.children[0][1]
        assert isinstance(child, DuckDBPyType)
        for leaf in _find_leaves(variable, child, path, utc_paths, depth + 1):
            yield Column(leaf.name, f"list_transform({value}, lambda {variable}: {leaf.sql})", leaf.depth)
    elif sql_type.id in JSON_LIKE_TYPES or str(sql_type) == "JSON":
        if not depth:
            text = f"json_extract_string({value}::JSON, '$')"
            yield Column(".".join(path), text, may_hold_json=True)
    else:
        text = _build_text_sql(value, sql_type.id, _remove_list_wrappers(path) in utc_paths)
        yield Column(".".join(path), text, depth, may_hold_json=not depth and sql_type.id in ("varchar", "enum"))


def _build_text_sql(value: str, type_id: str, is_utc: bool) -> str:
    if type_id in MIN_INEXACT_INTEGERS:
        # A float this large has lost an id's digits. Written as 1.2e+18, it is refused if it is an id.
        return f"if(abs({value}) >= {MIN_INEXACT_INTEGERS[type_id]}, printf('%.17e', {value}), {value}::VARCHAR)"
    if type_id == "timestamp with time zone":
        return f"(make_timestamp(epoch_us({value}))::VARCHAR || 'Z')"
    if type_id.startswith("timestamp"):  # Spark and Hive write INT96 in UTC, and DuckDB reads it as naive
        return f"({value}::TIMESTAMP::VARCHAR || '{'Z' * is_utc}')"
    if type_id == "blob":
        return f"""CASE WHEN NOT regexp_matches(try(decode({value})), '[\\x00-\\x08\\x0e-\\x1f]')
            THEN try(decode({value})) WHEN octet_length({value}) = 16 THEN {value}::UUID::VARCHAR
            ELSE lower(hex({value})) END"""
    return f"{value}::VARCHAR"
