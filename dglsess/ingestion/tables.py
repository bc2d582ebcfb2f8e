"""Typed handles of the DuckDB tables that the SQL steps take and return. A handle formats as its table's name."""

from dataclasses import dataclass
from enum import Enum, auto

from dglsess.ingestion.database import Database

SAMPLE_ROW_COUNT = 300_000  # about this many events decide the statistical validations
SECOND = 10**6  # times in these tables are microseconds since 1970
DAY = 86_400 * SECOND


class ReadMode(Enum):
    """Why a log is read."""

    TRAINING = auto()  # every named column is required, and an ambiguous log is refused
    INFERENCE = auto()  # for a trained run: times, behaviors and context are optional


@dataclass(frozen=True)
class TableHandle:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class EventTable(TableHandle):
    """Events with their ids as text. `rowid` is the order of the files and of their rows.

    It has the columns session, item, behavior (as spelled), time, file (an index), is_test and list_index (the
    position in an unnested list), then `context_columns`, `attribute_columns` and `optional_columns`.
    """

    is_timed: bool
    context_columns: tuple[str, ...]  # context0, context1, ...
    optional_columns: frozenset[str]  # any of user, event_id, quantity, is_label and paper_date
    attribute_columns: tuple[str, ...] = ()  # attribute0, attribute1, ...

    @property
    def order_key(self) -> str:
        """SQL for an event's position in time. Without times, the order of rows stands for it."""
        return "time" if self.is_timed else f"{self}.rowid"

    @property
    def with_row(self) -> str:
        """SQL for the table with its `rowid` as the column `row`, as an `EventSample` has it."""
        return f"(SELECT *, rowid AS row FROM {self})"


@dataclass(frozen=True)
class EventSample(TableHandle):
    """All events of a pseudo-random subset of the sessions, with their `rowid` as the column `row`."""


@dataclass(frozen=True)
class SessionTable(TableHandle):
    """The sessions to keep: session (its id) and session_index, which is consecutive from 0."""


@dataclass(frozen=True)
class IndexedEventTable(TableHandle):
    """Events in the order of the files, with every id replaced by an index.

    session is a `session_index`, behavior an index into `behaviors`, and item and each context column the `rowid`
    in their dictionary table (-1 if missing).
    """

    is_timed: bool
    context_columns: tuple[str, ...]
    behaviors: tuple[str, ...]


def get_dictionary(column: str) -> str:
    """Return the name of the table that holds at least the distinct values of an event column."""
    return f"{column}_dictionary"


def create_dictionary(database: Database, events: EventTable, column: str) -> str:
    """Write the dictionary table of `column`, and return its name."""
    distinct = f"SELECT DISTINCT {column} FROM {events} WHERE {column} IS NOT NULL"
    database.execute(f"CREATE OR REPLACE TABLE {get_dictionary(column)} AS {distinct}")
    return get_dictionary(column)


def sample_sessions(database: Database, events: EventTable) -> EventSample:
    """Copy about `SAMPLE_ROW_COUNT` events, as whole sessions. The choice does not depend on the order of rows."""
    stride = database.fetch_value(f"SELECT count(*) FROM {events}") // SAMPLE_ROW_COUNT + 1
    database.execute(
        f"CREATE OR REPLACE TABLE event_sample AS FROM {events.with_row} WHERE hash(session) % {stride} = 0"
    )
    return EventSample("event_sample")


def reorder_events(database: Database, events: EventTable, order: str, joins: str = "") -> None:
    """Rewrite `events` sorted by `order`, an SQL expression list over its columns and `row`."""
    database.execute(
        f"CREATE OR REPLACE TABLE {events} AS SELECT e.* EXCLUDE (row) FROM {events.with_row} e {joins} "
        f"ORDER BY {order}"
    )
