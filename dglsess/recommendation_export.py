"""Writing recommendations to a table."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from dglsess.data.catalog import Catalog
from dglsess.data.ragged import concat_ranges
from dglsess.ingestion.export import write_table
from dglsess.recommender import Recommendation

ROW_CHUNK_SIZE = 100_000
COLUMN_TYPES = {"session": "VARCHAR", "rank": "INTEGER", "item": "VARCHAR", "score": "FLOAT", "popular": "BOOLEAN"}
FIELD_TYPES = {"category": "VARCHAR", "text": "VARCHAR", "number": "DOUBLE", "list": "JSON"}


def write_recommendations(
    recommendations: Iterable[Recommendation],
    path: str | os.PathLike[str],
    fields: Sequence[str] = (),
    catalog: Catalog | None = None,
) -> None:
    """Write a row for each recommended item to a .csv, .jsonl or .parquet file.

    Each of `fields`, which the recommendations must hold, adds a column with the type of its attribute in `catalog`.
    A field whose name is already a column's, ignoring case, gets the prefix `item_`.
    """
    attributes = {} if catalog is None else catalog.attributes
    field_types = {name: FIELD_TYPES[attributes[name].type] if name in attributes else "JSON" for name in fields}
    column_types = dict(COLUMN_TYPES)
    for name, sql_type in field_types.items():
        column_name = name
        while column_name.lower() in map(str.lower, column_types):
            column_name = f"item_{column_name}"
        column_types[column_name] = sql_type
    chunks = (
        _build_columns(answers) + [_build_field_column(answers, *field) for field in field_types.items()]
        for answers in _iterate_chunks(recommendations)
    )
    write_table(Path(path), column_types, chunks)


def _build_field_column(answers: list[Recommendation], name: str, sql_type: str) -> np.ndarray:
    values = [fields[name] for answer in answers for fields in answer.fields or ()]
    if sql_type == "JSON":
        values = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return np.array(values, dtype=np.float64 if sql_type == "DOUBLE" else object)


def _iterate_chunks(recommendations: Iterable[Recommendation]) -> Iterator[list[Recommendation]]:
    chunk, row_count = [], 0
    for answer in recommendations:
        chunk.append(answer)
        row_count += len(answer.items) + 1
        if row_count >= ROW_CHUNK_SIZE:
            yield chunk
            chunk, row_count = [], 0
    yield chunk


def _build_columns(answers: list[Recommendation]) -> list[np.ndarray]:
    lengths = np.array([len(answer.items) for answer in answers], dtype=np.int64)
    return [
        np.array([answer.session for answer in answers], dtype=object).repeat(lengths),
        concat_ranges(np.ones_like(lengths), lengths),
        np.fromiter(chain.from_iterable(answer.items for answer in answers), object),
        np.fromiter(chain.from_iterable(answer.scores for answer in answers), np.float32),
        np.array([answer.popular for answer in answers], dtype=bool).repeat(lengths),
    ]
