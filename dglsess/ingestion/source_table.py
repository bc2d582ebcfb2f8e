"""The interface between the file readers and the steps that load events."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import duckdb

from dglsess.data.names import find_column
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.read_errors import translate_read_errors
from dglsess.ingestion.source_columns import DROP_REASON, Column, build_projection, build_unnesting

_relation_ids = itertools.count()


def create_relation_name(prefix: str) -> str:
    """Return a table or view name that this process has not used."""
    return f"{prefix}_{next(_relation_ids)}"


@dataclass(frozen=True)
class Scan:
    """The DuckDB read that underlies a table, and what is known of its rows independently of that read."""

    sql: str
    row_count: int | None = None  # the rows that `sql` must return
    ragged_count: int = 0  # the further records, which do not fit the header
    serial_sql: str | None = None  # the same read on one thread
    diagnose: Callable[[], None] = lambda: None  # raises if it finds why rows are missing


@dataclass(frozen=True)
class SourceTable:
    """One file or data frame, as named text columns."""

    source: str  # its name in messages
    sql: str  # the query that `columns` refer to; it has one row for each row of `scan`, in order
    columns: tuple[Column, ...]
    scan: Scan
    first_row: tuple[str, ...] = ()  # of delimited text without a header
    drop_reason: Column | None = None  # NULL for a row or list element that is an event

    @property
    def names(self) -> list[str]:
        """The columns that can be selected: those of scalars or of lists of scalars. Nested ones are dotted paths."""
        return [column.name for column in self.columns]

    def get_column(self, name: str) -> Column:
        """Return the column called `name`, in any spelling."""
        return self.columns[self.names.index(find_column(self.names, name) or name)]

    def evaluate_columns(self) -> Self:
        """Return the same table with a plain column reference as each `Column.sql`, for use in further expressions."""
        columns = {f"c{index}": column for index, column in enumerate(self.columns)}
        references = tuple(Column(column.name, alias, column.depth) for alias, column in columns.items())
        return dataclasses.replace(self, sql=build_projection(self.sql, columns), columns=references)

    def replace_columns(self, columns: Iterable[Column], drop_reason: Column | None = None) -> Self:
        """Return the same rows with other columns."""
        return dataclasses.replace(self, columns=tuple(columns), drop_reason=drop_reason)

    def build_query(self, columns: Mapping[str, str]) -> str:
        """Return a query, free of side effects, for `columns` (alias -> name) as VARCHAR, and for `list_index`.

        Rows keep their order. A selected list is unnested, and `list_index` is the position in it, from 0.
        """
        selected = self._select_columns(columns)
        return self._filter_events(build_unnesting(build_projection(self.sql, selected), selected))

    def fetch_head(self, database: Database, names: list[str], row_count: int) -> dict[str, list[str]]:
        """Return each named column's values that are not NULL, among the first `row_count` rows.

        Each column's lists are flattened on their own, and a column with a malformed value gives no values.
        """
        if not names:
            return {}
        selected = self._select_columns({f"head{index}": name for index, name in enumerate(names)})
        query = f"FROM ({build_projection(self.sql, selected)})"
        if self.drop_reason:
            query += f" WHERE list_count({DROP_REASON}) < len({DROP_REASON})"
        with translate_read_errors(self.source):
            try:
                rows = database.execute(f"{query} LIMIT {row_count}").fetchall()
            except duckdb.InvalidInputException:  # `insert_rows` reports it, if the column is selected
                if len(names) == 1:
                    return {names[0]: []}
                halves = names[: len(names) // 2], names[len(names) // 2 :]
                first, second = (self.fetch_head(database, half, row_count) for half in halves)
                return first | second
        head: dict[str, list[str]] = {name: [] for name in names}
        for row in rows:
            for name, value in zip(names, row, strict=False):
                if self.drop_reason and isinstance(value, list) and len(value) == len(row[-1]):
                    value = [element for element, reason in zip(value, row[-1], strict=True) if reason is None]
                head[name] += _flatten_value(value)
        return head

    def insert_rows(self, database: Database, target: object, columns: Mapping[str, str], select_list: str) -> None:
        """Run `INSERT INTO target SELECT select_list FROM (build_query(columns))`, and count the rows left out.

        Raises:
            DglsessError: The file is malformed, or the reader's row count disagrees with an independent one.
        """
        selected = self._select_columns(columns)
        insert = f"INSERT INTO {target} SELECT {select_list} FROM"
        if not self.drop_reason and not any(column.depth for column in selected.values()):
            self._execute_verified(database, f"{insert} ({self.build_query(columns)})")
            return
        staged = self.stage_columns(database, selected)  # unnesting and filtering would hide the reader's row count
        rows = build_unnesting(f"FROM {staged}", selected)
        with translate_read_errors(self.source):
            database.execute(f"{insert} ({self._filter_events(rows)})")
            if self.drop_reason:
                counts = f"SELECT {DROP_REASON}, count(*) FROM ({rows}) WHERE {DROP_REASON} IS NOT NULL GROUP BY 1"
                for reason, row_count in sorted(database.execute(counts).fetchall()):
                    database.count_dropped(reason, row_count)
        database.execute(f"DROP TABLE {staged}")

    def stage_columns(self, database: Database, columns: Mapping[str, Column]) -> str:
        """Copy `columns` (alias -> column) into a new table, count the ragged rows, and return that table's name.

        Raises:
            DglsessError: As for `insert_rows`.
        """
        name = create_relation_name("staged")
        self._execute_verified(database, f"CREATE TABLE {name} AS {build_projection(self.sql, columns)}")
        return name

    def _select_columns(self, columns: Mapping[str, str]) -> dict[str, Column]:
        selected = {alias: self.get_column(name) for alias, name in columns.items()}
        return selected | ({DROP_REASON: self.drop_reason} if self.drop_reason else {})

    def _filter_events(self, query: str) -> str:
        if not self.drop_reason:
            return query
        return f"SELECT * EXCLUDE ({DROP_REASON}) FROM ({query}) WHERE {DROP_REASON} IS NULL"

    def _execute_verified(self, database: Database, statement: str) -> None:
        """Run a statement that writes one row for each row of the scan, and commit it only if their count is right.

        DuckDB's parallel CSV reader can lose rows without an error, so a mismatch is retried on one thread.
        """
        scan = self.scan
        attempts = [statement, statement.replace(scan.sql, scan.serial_sql)] if scan.serial_sql else [statement]
        with translate_read_errors(self.source):
            for attempt in attempts:
                is_complete = False
                database.execute("BEGIN")
                try:
                    row_count = database.fetch_value(attempt)
                    is_complete = scan.row_count in (None, row_count)
                finally:
                    database.execute("COMMIT" if is_complete else "ROLLBACK")
                if is_complete:
                    database.count_dropped("ragged row", scan.ragged_count)
                    return
            scan.diagnose()
        raise DglsessError(
            f"{self.source} holds {scan.row_count:,} well-formed records, but DuckDB read {row_count:,}. "
            "Check its quoting and line endings, or export it again."
        )


def build_source_table(source: str, scan: Scan, columns: Iterable[Column]) -> SourceTable:
    """Return the table of `columns` over the rows of `scan`."""
    return SourceTable(source, scan.sql, tuple(columns), scan)


def _flatten_value(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for element in value:
            yield from _flatten_value(element)
    elif value is not None:
        yield value
