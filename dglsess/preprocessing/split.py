"""Ordering sessions, and dividing them into the training, validation and test periods."""

from dataclasses import dataclass, replace

import numpy as np

from dglsess.data.options import SplitOptions
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.events import EventLog
from dglsess.ingestion.tables import DAY, SessionTable
from dglsess.preprocessing.paper import select_paper_sessions

TEST_FRACTION = 0.1
MAX_LONG_SESSION_FRACTION = 0.2  # of the events, in sessions that last over a day


@dataclass(frozen=True)
class SplitBoundaries:
    """The index of the first session of each period."""

    train: int  # above 0 under --fraction
    valid: int
    test: int
    skipped_sample_count: int  # of the first training session, under --fraction


def split_sessions(
    database: Database,
    log: EventLog,
    options: SplitOptions,
    chain: str,
    target: str,
    log_end: int | None,
    has_dates_only: bool,
) -> tuple[SessionTable, SplitBoundaries]:
    """Select and order the sessions, and place the periods. --test-days counts back from `log_end` if it is given."""
    if options.test_days and (log.has_test or not log.events.is_timed):
        raise DglsessError("--test-days needs a log with times, and cannot be combined with given test data.")
    is_paper = options.protocol == "paper" and "is_label" not in log.events.optional_columns
    if is_paper:
        sessions, test = select_paper_sessions(database, log, options, chain)
    else:
        # Within a day, the order of rows is the best evidence of time. Otherwise that order must not matter.
        sessions = _select_sessions(
            database, log, options, "row" if has_dates_only and not log.reading.baskets else "session"
        )
        test = _find_test_start(database, sessions, log, options, log_end)
    if test == database.fetch_value(f"SELECT count(*) FROM {sessions}"):
        raise database.build_insufficient_data_error("No session falls in the test period.")

    train, skipped_count = 0, 0
    if options.exact_fraction < 1:
        train, skipped_count = _find_fraction_start(database, sessions, log, options, test, target)
    # A tenth of a small log, and a twentieth of a large one, is enough to choose settings on.
    valid = test - max(1, round(np.clip(5000, (test - train) * 0.05, (test - train) * 0.1)))
    if valid <= train:
        raise database.build_insufficient_data_error(
            f"Too few sessions are left before the test period to train and validate: {test - train}."
        )
    boundaries = SplitBoundaries(train, valid, test, skipped_count)
    return sessions, boundaries if options.protocol == "paper" else _cut_at_boundaries(
        database, sessions, log, boundaries
    )


def _select_sessions(database: Database, log: EventLog, options: SplitOptions, tie_breaker: str) -> SessionTable:
    """Order the sessions of a usable length by their start, with a given test log's last."""
    events, sessions, max_length = log.events, SessionTable("sessions"), int(options.max_session_events)
    database.execute(
        f"""CREATE TABLE spans AS SELECT session, {"bool_or(is_test)" if log.has_test else "false"} AS is_test,
            min({events.order_key}) AS start, max({events.order_key}) AS finish, count(*)::INTEGER AS length
            {", min(rowid) AS row" * (tie_breaker == "row")}
        FROM {events} GROUP BY session"""
    )
    short_count, long_count, kept_count, multi_day_count = database.fetch_row(
        f"""SELECT sum(length) FILTER (length < 2), sum(length) FILTER (length > {max_length}),
            sum(length) FILTER (length BETWEEN 2 AND {max_length}), sum(length) FILTER (finish - start > {DAY})
                FROM spans"""
    )
    database.count_dropped("session of one event", short_count)
    database.count_dropped(f"session of over {max_length:,} events (--max-session-events)", long_count)
    if not kept_count:
        raise database.build_insufficient_data_error("No session has two events, so there is nothing to predict.")
    if log.reading.session and (multi_day_count or 0) > MAX_LONG_SESSION_FRACTION * kept_count:
        database.warnings.append(
            f"{min(multi_day_count / kept_count, 1):.0%} of the events are in sessions that last over a day. "
            f"If {log.reading.session!r} identifies users, give --user {log.reading.session} "
            "to cut sessions by inactivity."
        )
    database.execute(
        f"""CREATE TABLE {sessions} AS SELECT *, row_number() OVER ()::INTEGER - 1 AS session_index FROM (
            SELECT session, is_test, start, finish FROM spans WHERE length BETWEEN 2 AND {max_length}
            ORDER BY is_test, start, {tie_breaker});
        DROP TABLE spans"""
    )
    return sessions


def _find_test_start(
    database: Database, sessions: SessionTable, log: EventLog, options: SplitOptions, log_end: int | None
) -> int:
    if log.has_test:
        return database.fetch_value(f"SELECT count(*) FROM {sessions} WHERE NOT is_test")
    count, newest_start = database.fetch_row(f"SELECT count(*), max(start) FROM {sessions}")
    if not options.test_days:
        return count - max(1, round(count * TEST_FRACTION))
    cut = min(newest_start, log_end or newest_start) - int(options.test_days * DAY)
    return database.fetch_value(f"SELECT count(*) FROM {sessions} WHERE start <= {cut}")


def _find_fraction_start(
    database: Database, sessions: SessionTable, log: EventLog, options: SplitOptions, test: int, target: str
) -> tuple[int, int]:
    """Return the session in which the newest fraction of the training samples begins, and its samples before that."""
    label_counts = database.execute(
        f"""SELECT greatest(count_if(is_target) - first(is_target ORDER BY time, e.row)::INTEGER, 0)::BIGINT AS n
        FROM (SELECT session, time, rowid AS row, list_contains($1, behavior) AS is_target FROM {log.events}) e
        JOIN {sessions} USING (session) WHERE session_index < {test} GROUP BY session_index ORDER BY session_index""",
        log.get_spellings(target),
    ).fetchnumpy()["n"]
    ends = np.append(0, label_counts.cumsum())
    older_count = int(ends[-1]) - int(int(ends[-1]) * options.exact_fraction)
    first = int(ends.searchsorted(older_count, side="right")) - 1
    return first, older_count - int(ends[first])


def _cut_at_boundaries(
    database: Database, sessions: SessionTable, log: EventLog, boundaries: SplitBoundaries
) -> SplitBoundaries:
    """Move the events after the start of a later period into a new session of that period.

    Left where they are, they would let a model learn the future of its own test.
    """
    events, time = log.events, log.events.order_key
    valid_start, test_start = (
        database.fetch_value(f"SELECT start FROM {sessions} WHERE session_index = {index}")
        for index in (boundaries.valid, boundaries.test)
    )
    test_start = 2**62 if log.has_test else test_start
    # A tab cannot end an id, so these names are new.
    database.execute(
        f"""CREATE TABLE moved_events AS SELECT {events}.rowid AS row, {time} AS moment, {time} > {test_start}
        AS is_test,
            session || repeat(chr(9), 1 + ({time} > {test_start})::INTEGER) AS part
        FROM {events} JOIN (
            SELECT session, if(session_index < {boundaries.valid}, {valid_start}, {test_start}) AS cut FROM {sessions}
            WHERE session_index >= {boundaries.train} AND session_index < {boundaries.test} AND finish > cut
        ) USING (session) WHERE {time} > {valid_start} AND {time} > cut"""
    )
    valid_part_count = database.fetch_value("SELECT count(DISTINCT part) FROM moved_events WHERE NOT is_test")
    database.execute(
        f"""UPDATE {events} SET session = part FROM moved_events WHERE {events}.rowid = row;
        CREATE TABLE later_sessions AS SELECT session, row_number() OVER ()::INTEGER - 1 + {boundaries.valid}
            AS session_index
        FROM (
            SELECT session, session_index >= {boundaries.test} AS is_test, start, session_index AS position
            FROM {sessions} WHERE session_index >= {boundaries.valid}
            UNION ALL SELECT part, is_test, min(moment), NULL FROM moved_events GROUP BY ALL
            ORDER BY is_test, start, position, session);
        DELETE FROM {sessions} WHERE session_index >= {boundaries.valid};
        INSERT INTO {sessions} BY NAME FROM later_sessions;
        DROP TABLE moved_events; DROP TABLE later_sessions"""
    )
    return replace(boundaries, test=boundaries.test + valid_part_count)
