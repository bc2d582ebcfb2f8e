"""A private DuckDB database that spills to disk, and counts the rows that are dropped in it."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from dglsess.errors import DglsessError

# Of the memory limit, a fraction and a constant are left to Python, NumPy and what DuckDB does not count.
DUCKDB_MEMORY_FRACTION, RESERVED_BYTES = 0.8, 75 * 10**6


class Database:
    """A connection, its temporary directory, and what the SQL steps report."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, temp_directory: Path) -> None:
        self.connection, self.temp_directory = connection, temp_directory
        self.dropped: Counter[str] = Counter()  # drop reason -> row count
        self.warnings: list[str] = []

    def execute(self, sql: str, *parameters: Any) -> duckdb.DuckDBPyConnection:
        """Run `sql`, with `parameters` bound to $1, $2 and so on."""
        return self.connection.execute(sql, parameters)

    def fetch_row(self, sql: str, *parameters: Any) -> tuple[Any, ...]:
        """Return the first row of a query, or an empty tuple."""
        return self.execute(sql, *parameters).fetchone() or ()

    def fetch_value(self, sql: str, *parameters: Any) -> Any:
        """Return the first value of a query's first row, or None."""
        return next(iter(self.fetch_row(sql, *parameters)), None)

    def fetch_column(self, sql: str, *parameters: Any) -> list[Any]:
        """Return the first value of each row of a query."""
        return [row[0] for row in self.execute(sql, *parameters).fetchall()]

    def drop_rows(self, reason: str, table: object, condition: str, *parameters: Any) -> int:
        """Delete the rows of `table` that meet `condition`, count them under `reason`, and return their count."""
        row_count = self.fetch_value(f"DELETE FROM {table} WHERE {condition}", *parameters)
        self.count_dropped(reason, row_count)
        return row_count

    def count_dropped(self, reason: str, row_count: int | None) -> None:
        """Add `row_count` to the rows dropped for `reason`."""
        if row_count:
            self.dropped[reason] += int(row_count)

    def build_insufficient_data_error(self, problem: str) -> DglsessError:
        """Return the error for a log with too few rows left, which lists the drop reasons."""
        causes = "; ".join(f"{reason}: {row_count:,}" for reason, row_count in self.dropped.most_common())
        return DglsessError(problem + (f" Rows dropped, by reason: {causes}." if causes else ""))


@contextmanager
def open_database(timezone: str, memory_bytes: int, parent_directory: Path | None = None) -> Iterator[Database]:
    """Open an empty database that spills under `parent_directory`, by default the system's temporary directory."""
    with tempfile.TemporaryDirectory(dir=parent_directory, prefix="dglsess-") as temp_directory:
        config: dict[str, Any] = {
            "memory_limit": f"{int(memory_bytes * DUCKDB_MEMORY_FRACTION - min(RESERVED_BYTES, memory_bytes / 4))}B",
            "temp_directory": temp_directory,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute(f"SET TimeZone = {quote_literal(timezone)}; SET enable_progress_bar = false")
            connection.execute("SET Calendar = 'gregorian'")  # otherwise it follows the machine's locale
            try:
                yield Database(connection, Path(temp_directory))
            except duckdb.OutOfMemoryException as error:
                raise DglsessError(
                    f"DuckDB ran out of memory with --memory-limit={memory_bytes / 1e9:g}GB. "
                    "Raise it or free disk space."
                ) from error
            except duckdb.IOException as error:
                raise DglsessError(get_first_line(error)) from error
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # how DuckDB reports a Ctrl-C
                    raise KeyboardInterrupt from None
                raise


def quote_literal(text: object) -> str:
    """Return `text` as an SQL string literal, for clauses that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    """Return `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def get_first_line(error: Exception) -> str:
    """Return the first line of an error's message."""
    return str(error).strip().split("\n")[0]
