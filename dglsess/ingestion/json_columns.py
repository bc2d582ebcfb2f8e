"""The leaves of JSON documents as columns, for JSON files and for text cells that hold JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dglsess.data.names import find_column
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.source_columns import Column, build_projection
from dglsess.ingestion.source_table import SourceTable

SAMPLE_ROW_COUNT = 10_000
MAX_NESTED_KEYS = 1000  # an object with more keys is a map keyed by data, not a record
MAX_NESTING = 16
CONTAINER_PATTERN = r"'^\s*[\[{]'"
PYTHON_LIST_PATTERN = quote_literal(r"^\['.*'\]$")  # how pandas writes a list of strings to CSV
NULL_TEXTS = "('', 'NA', 'N/A', 'NULL', 'null', 'NaN', 'nan', 'None', '\\N')"
# The numbers whose text changes in a round trip through DOUBLE, such as 1.10 or 1487580005268456287.0.
INEXACT_NUMBER_PATTERN = r"'[:,\[]\s*-?(\d+\.\d+0|[\d.]+[eE][+-]?\d+|\d{16,}\.\d+|\d+\.\d{12,})\s*[,}\]]'"
NEXT_NUMBER_PATTERN = r"""'((?:"(?:[^"\\]|\\.)*"|[^"\d-])*)(-?\d[\d.eE+-]*)'"""


@dataclass
class _Node:
    """The union of the values seen at one path."""

    scalar_types: set[str] = field(default_factory=set)
    fields: dict[str, _Node] | None = None
    element: _Node | None = None

    def add_structure(self, structure: Any, level: int = 0) -> None:
        """Merge in one result of DuckDB's `json_structure`."""
        if isinstance(structure, str):
            self.scalar_types |= {structure} - {"NULL"}
        elif isinstance(structure, list):
            self.element = self.element or _Node()
            self.element.add_structure(structure[0] if level < MAX_NESTING else {}, level + 1)
        else:
            self.fields = self.fields or {}
            for key, value in structure.items():
                if level < MAX_NESTING and (not level or key in self.fields or len(self.fields) < MAX_NESTED_KEYS):
                    self.fields.setdefault(key, _Node()).add_structure(value, level + 1)


type _Path = tuple[str | None, ...]  # object keys, with None for the elements of a list


def infer_json_columns(database: Database, documents: str, document: str, name: str | None) -> list[Column]:
    """Return a column of the expression `document` for each leaf in the column `json` of the query `documents`.

    `name` prefixes the columns' names. Without one, each document is a record and only its fields count.
    """
    root = _Node()
    # The order makes the order of the columns deterministic.
    result = database.execute(f"SELECT json_structure(json) FROM ({documents}) GROUP BY 1 ORDER BY count(*) DESC, 1")
    while structures := result.fetchmany(2048):
        for (structure,) in structures:
            root.add_structure(json.loads(structure))
    columns = []
    for path, leaf in _find_leaves(root if name is not None else _Node(fields=root.fields or {}), ()):
        full_name = ".".join(key for key in (name, *path) if key is not None)
        has_floats = bool(leaf.scalar_types & {"DOUBLE", "JSON"})
        pointer, rest = _split_path(path)
        # A sample does not show all values, and DuckDB reports a mixture within one list as JSON.
        is_guarded = name is not None or leaf.fields is not None or "JSON" in leaf.scalar_types
        convert = partial(_build_value_sql, path=rest, name=full_name, is_guarded=is_guarded)
        sql = _quote_numbers(document) if has_floats else document
        may_hold_json = name is None and None not in path and leaf.scalar_types == {"VARCHAR"} and not is_guarded
        columns.append(Column(full_name, sql, path.count(None), may_hold_json, pointer or "$", convert))
    return columns


def expand_json_cells(database: Database, table: SourceTable, requested: Sequence[str] = ()) -> SourceTable:
    """Replace each text column whose first values are mostly JSON objects or lists with its leaves.

    If one of the `requested` dotted paths is not found that way, all rows of its column are searched.
    """
    scalars = {f"text{index}": column for index, column in enumerate(table.columns) if column.may_hold_json}
    if not scalars:
        return table
    votes = (
        f"""avg(if(regexp_matches({alias}, {CONTAINER_PATTERN}), 
            json_valid({alias}) OR regexp_matches({alias}, {PYTHON_LIST_PATTERN}),
            if({alias} NOT IN {NULL_TEXTS}, false, NULL))::INTEGER)"""
        for alias in scalars
    )
    sample = f"{build_projection(table.sql, scalars)} LIMIT {SAMPLE_ROW_COUNT}"
    fractions = dict(zip(scalars, database.fetch_row(f"SELECT {', '.join(votes)} FROM ({sample})"), strict=True))
    columns = []
    for index, column in enumerate(table.columns):
        leaves: list[Column] | None = None
        fraction = fractions.get(f"text{index}", 0)  # None if the sample has no values
        paths = [path for path in requested if path.lower().startswith(f"{column.name.lower()}.")]
        if fraction and fraction > 0.5:
            leaves = _infer_cell_columns(database, table, column, f"LIMIT {SAMPLE_ROW_COUNT}")
        names = [leaf.name for leaf in leaves or ()]
        if column.may_hold_json and not all(find_column([*names, *table.names], path) for path in paths):
            leaves = _infer_cell_columns(database, table, column, "") or leaves
        columns += [column] if leaves is None else leaves
    return table.replace_columns(columns)


def _infer_cell_columns(database: Database, table: SourceTable, column: Column, limit: str) -> list[Column]:
    text = column.build_expression()
    document = f"""CASE WHEN regexp_matches({text}, {PYTHON_LIST_PATTERN}) THEN to_json(TRY_CAST({text} AS VARCHAR[]))
        ::VARCHAR WHEN regexp_matches({text}, {CONTAINER_PATTERN}) THEN {text}
        WHEN {text} NOT IN {NULL_TEXTS} THEN to_json({text})::VARCHAR END"""
    documents = f"""FROM (SELECT {document} AS json FROM ({table.sql}))
        WHERE regexp_matches(json, {CONTAINER_PATTERN}) AND json_valid(json) {limit}"""
    if not database.fetch_row(f"FROM ({documents}) LIMIT 1"):
        return []
    return infer_json_columns(database, documents, document, column.name)


def _find_leaves(node: _Node, path: _Path) -> Iterator[tuple[_Path, _Node]]:
    """Yield the paths of scalars. Where a path holds both lists and single values, the latter are lists of one."""
    if node.element:
        element = node.element
        element.scalar_types |= node.scalar_types
        if node.fields is not None:
            element.fields = node.fields | (element.fields or {})
        yield from _find_leaves(element, (*path, None))
        return
    if node.scalar_types or node.fields is None:
        yield path, node
    for key, child in (node.fields or {}).items():
        yield from _find_leaves(child, (*path, key))


def _split_path(path: _Path) -> tuple[str, _Path]:
    """Return the JSON pointer of the keys before the first list, and the rest of the path."""
    length = path.index(None) if None in path else len(path)
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path[:length]), path[length:]


def _build_value_sql(value: str, path: _Path, name: str, is_guarded: bool) -> str:
    """Return SQL for the text at `path` in the JSON expression `value`, with a list for each list on the path."""
    if not path:
        text = f"json_extract_string({value}, '$')"
        if not is_guarded:
            return text
        message = quote_literal(f"column {name!r} holds an object or a list where a single value is expected: ")
        return f"if(json_type({value}) IN ('OBJECT', 'ARRAY'), error({message} || left({value}, 80)), {text})"
    pointer, rest = _split_path(path[1:])
    variable = f"element{len(path)}"
    element = f"json_extract({variable}, {quote_literal(pointer)})" if pointer else variable
    elements = f"CASE json_type({value}) WHEN 'ARRAY' THEN json_extract({value}, '$[*]') WHEN 'NULL' THEN NULL"
    elements += f" ELSE if({value} IS NULL, NULL, [{value}]) END"
    return f"list_transform({elements}, lambda {variable}: {_build_value_sql(element, rest, name, is_guarded)})"


def _quote_numbers(document: str) -> str:
    """Return `document` with its numbers as strings, in the rows where parsing would change one."""
    # The appended number gives the text after the last one a match, so that no match starts inside a string.
    quoted = f"""regexp_replace({document} || ' 0', {NEXT_NUMBER_PATTERN}, '\\1"\\2"', 'g')"""
    return f"if(regexp_matches({document}, {INEXACT_NUMBER_PATTERN}), left({quoted}, -4), {document})"
