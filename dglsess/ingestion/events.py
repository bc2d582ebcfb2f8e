"""From a log's files to one table of clean events: the steps of ingestion, in order."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dglsess.data.names import normalize_column_name
from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.behaviors import count_spellings, get_spelling_limit, is_item_attribute, name_behaviors
from dglsess.ingestion.cleaning import clean_events
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.duplicates import drop_copies
from dglsess.ingestion.item_overlap import validate_item_column
from dglsess.ingestion.loading import DEFAULT_BEHAVIOR, load_events
from dglsess.ingestion.log_files import LogFiles, open_log_files
from dglsess.ingestion.sessions import scope_sessions_by_user
from dglsess.ingestion.tables import EventTable, ReadMode, sample_sessions
from dglsess.ingestion.ties import order_ties
from dglsess.progress import Progress, silent

TEST_SUFFIX = " "  # ids are trimmed, so this keeps a test session apart from any other with its id


@dataclass(frozen=True)
class EventLog:
    """A log's clean events, and how they were read. If it has no sessions, `events.session` holds the user."""

    events: EventTable
    files: LogFiles
    reading: Reading  # with the columns that were assigned
    row_count: int  # before any row was dropped
    behaviors: dict[str | None, str]  # spelling -> name
    event_counts: Counter[str]  # by behavior name

    @property
    def sources(self) -> list[str]:
        return [table.source for table in (*self.files.tables, *self.files.test_tables)]

    @property
    def has_test(self) -> bool:
        return bool(self.files.test_tables)

    def get_spellings(self, behavior: str) -> list[str | None]:
        """Return the values of the behavior column that mean `behavior`."""
        return [spelling for spelling, name in self.behaviors.items() if name == behavior]


def read_events(
    database: Database,
    sources: Any,
    test_sources: Any,
    reading: Reading,
    mode: ReadMode,
    progress: Progress = silent,
) -> EventLog:
    """Read and clean a log. Every row that is dropped is counted in `database.dropped`.

    Raises:
        DglsessError: The log is malformed, or has two plausible readings.
    """
    files = open_log_files(database, sources, test_sources, reading)
    requested = dataclasses.replace(reading, context=list(dict.fromkeys([*reading.context, *files.format.context])))
    loaded = load_events(database, files, requested, mode, progress)
    events, reading = loaded.events, loaded.reading
    row_count = database.fetch_value(f"SELECT count(*) FROM {events}") + database.dropped.total()
    if not row_count:
        raise DglsessError(f"{files.tables[0].source} has a header but no rows.")
    if mode is ReadMode.TRAINING and reading.gap and reading.session:
        raise DglsessError(
            f"The log has the session column {reading.session!r}. For --gap, name a --user column alone."
        )
    clean_events(database, loaded, mode)

    spellings = count_spellings(database, events, get_spelling_limit(reading))
    is_detected = mode is ReadMode.TRAINING and not (requested.behavior or requested.rename or requested.ignore)
    if is_detected and is_item_attribute(database, events, spellings):
        database.execute(f"UPDATE {events} SET behavior = {quote_literal(DEFAULT_BEHAVIOR)}")
        reading = dataclasses.replace(reading, behavior="none")
        spellings = count_spellings(database, events, 1)
    behaviors, event_counts = name_behaviors(database, events, spellings, reading, mode)
    if mode is ReadMode.TRAINING and not requested.item:
        validate_item_column(database, files, loaded, behaviors, event_counts)

    if reading.session and reading.user:
        is_ga4_device = normalize_column_name(reading.user).endswith("userpseudoid")  # no login changes it
        scope_sessions_by_user(database, events, reading.gap_seconds, allow_logins=not is_ga4_device)
    if files.test_tables:
        database.execute(f"UPDATE {events} SET session = session || $1 WHERE is_test", TEST_SUFFIX)
    log = EventLog(events, files, reading, row_count, behaviors, event_counts)
    if "is_label" not in events.optional_columns:  # ready-made samples are taken as given
        sample = drop_copies(database, events, sample_sessions(database, events), reading.duplicates)
        order_ties(database, events, sample, behaviors, log.sources, reading, mode)
    return log
