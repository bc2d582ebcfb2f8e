"""Logs that come as ready samples, SR-GNN's pickles and RecBole's prefix files, converted back into sessions."""

import pickle
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from dglsess.data.ragged import compute_offsets, get_segment_ids
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.source_columns import Column
from dglsess.ingestion.source_table import Scan, SourceTable, build_source_table, create_relation_name

IS_LABEL = "is a given label"  # the column that marks which events are labels


class _RestrictedUnpickler(pickle.Unpickler):
    """Admits lists, tuples and numbers but no class, so a file cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds {module}.{name}, where only lists of item numbers belong")


def open_srgnn_tables(database: Database, directory: Path) -> tuple[SourceTable, SourceTable]:
    """Return the training and the test events of an SR-GNN directory."""
    train_path = directory / "all_train_seq.txt"
    if not train_path.exists():
        train_path = directory / "train.txt"
    return _load_pickle(database, train_path), _load_pickle(database, directory / "test.txt")


def convert_prefix_table(database: Database, table: SourceTable, prefix_name: str, label_name: str) -> SourceTable:
    """Return the events of a table that has a space-separated prefix and its label in each row."""
    columns = {"prefix": table.get_column(prefix_name), "label": table.get_column(label_name)}
    staged = table.stage_columns(database, columns)
    rows = database.execute(f"FROM {staged}").fetchall()
    database.execute(f"DROP TABLE {staged}")
    samples = [(items.split(), item) for items, item in rows if items and item]
    database.count_dropped("no item", len(rows) - len(samples))
    return _build_session_table(database, table.source, *merge_nested_samples(samples), object)


def merge_nested_samples(samples: Iterable[tuple[Sequence[Any], Any]]) -> tuple[list[list[Any]], list[list[int]]]:
    """Return sessions and the positions of their labels. Consecutive samples that nest are one session."""
    sessions: list[list[Any]] = []
    labels: list[list[int]] = []
    for prefix, label in samples:
        events, position = [*prefix, label], len(prefix)
        is_shorter = sessions and position == labels[-1][-1] - 1 and position not in labels[-1]
        if is_shorter and sessions[-1][: len(events)] == events:
            labels[-1].append(position)
        elif sessions and position == labels[-1][-1] + 1 and list(prefix) == sessions[-1]:
            sessions[-1] = events
            labels[-1].append(position)
        else:
            sessions.append(events)
            labels.append([position])
    return sessions, labels


def _load_pickle(database: Database, path: Path) -> SourceTable:
    if not path.is_file():
        raise DglsessError(
            f"There is no {path}. SR-GNN's format is a directory with test.txt and all_train_seq.txt or train.txt."
        )
    try:
        with path.open("rb") as file:
            content = _RestrictedUnpickler(file).load()
        if path.name == "all_train_seq.txt":
            sessions, labels = content, [list(range(1, len(session))) for session in content]
        else:
            sessions, labels = merge_nested_samples(zip(*content, strict=True))
        return _build_session_table(database, str(path), sessions, labels, np.int64)
    except (pickle.UnpicklingError, EOFError, TypeError, ValueError, OverflowError, LookupError) as error:
        raise DglsessError(f"{path} is not in SR-GNN's format: {error}.") from error


def _build_session_table(
    database: Database, source: str, sessions: Sequence[Any], labels: Sequence[Any], dtype: type
) -> SourceTable:
    lengths = np.array([len(session) for session in sessions], dtype=np.int64)
    is_label = np.zeros(lengths.sum(), dtype=bool)
    starts = compute_offsets(lengths)[:-1].repeat([len(positions) for positions in labels])
    is_label[starts + np.fromiter(chain.from_iterable(labels), np.int64)] = True
    view = create_relation_name("samples")
    items: np.ndarray = np.fromiter(chain.from_iterable(sessions), dtype)
    database.connection.register(view, {"session": get_segment_ids(lengths), "item": items, "is_label": is_label})
    columns = [
        Column("session", f"'{view}/' || session"),  # the numbers restart in each file
        Column("item", "item::VARCHAR"),
        Column(IS_LABEL, "is_label::VARCHAR"),
    ]
    return build_source_table(source, Scan(f"FROM {view}", len(items)), columns)
