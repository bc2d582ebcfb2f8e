"""Dropping copies of events. Identical rows are copies only where something shows it, because repeats are real too."""

import math
from functools import cache
from itertools import accumulate

import numpy as np

from dglsess.ingestion.database import Database
from dglsess.ingestion.tables import SECOND, EventSample, EventTable, sample_sessions

MIN_OVERLAP_FRACTION = 0.8  # of a file's rows in a time range, which another file must hold too
MIN_RUN_LENGTH = 20  # consecutive repeated events, over several sessions, that show a stretch exported twice
MIN_SCATTERED_FRACTION = 0.1  # of the rows; more copies than this are log-wide
WARNING_FRACTION = 0.03
COPY_REASON = "copy of another row"


def drop_copies(database: Database, events: EventTable, sample: EventSample, action: str | None) -> EventSample:
    """Drop the copies that an event id, overlapping files or log-wide duplication shows. Return a current sample.

    `action` is --duplicates: `keep` drops none, and `drop` every row that equals an earlier one.
    """
    if action == "keep":
        return sample
    key = ", ".join(["session", "item", "behavior", "time", *events.context_columns])
    has_event_ids = "event_id" in events.optional_columns and _has_unique_event_ids(database, sample)
    dropped_count = _drop_by_event_id(database, events) if has_event_ids else 0
    if database.fetch_value(f"SELECT min(file) < max(file) FROM {events}"):
        drop_overlap = _drop_overlapping_rows if events.is_timed else _drop_overlapping_sessions
        dropped_count += drop_overlap(database, events, key)
    if dropped_count:
        sample = sample_sessions(database, events)
    # The sample decides quickly that most logs have nothing to drop.
    suspect_fraction = _select_copied_groups(database, events, str(sample), key, False, has_event_ids)
    if action == "drop" or database.fetch_value("SELECT count(*) FROM copied_groups"):
        _select_copied_groups(database, events, events.with_row, key, action == "drop", has_event_ids)
        _drop_group_copies(database, events, key)
        sample = sample_sessions(database, events)
    elif suspect_fraction >= WARNING_FRACTION:
        database.warnings.append(
            f"{suspect_fraction:.0%} of the rows equal another row, time included, and were kept. "
            "If tracking sent them twice, give --duplicates drop."
        )
    if not events.is_timed and _has_appended_sessions(database, sample):
        _drop_appended_sessions(database, events)
        sample = sample_sessions(database, events)
    database.execute("DROP TABLE IF EXISTS groups; DROP TABLE IF EXISTS copied_groups")
    return sample


def _has_unique_event_ids(database: Database, sample: EventSample) -> bool:
    """Return whether event_id identifies events, rather than their types."""
    id_count, event_count = database.fetch_row(
        f"""SELECT count(DISTINCT (session, event_id)), count(DISTINCT (session, coalesce(time::VARCHAR, item)))
        FROM {sample} WHERE event_id IS NOT NULL"""
    )
    return id_count >= 0.75 * event_count > 0


def _drop_by_event_id(database: Database, events: EventTable) -> int:
    """A retried event may have a later time. The lines of one order share an id, and differ in their item."""
    key = "session, event_id, item, behavior, list_index"
    repeated = f"SELECT hash({key}) AS key FROM {events} WHERE event_id IS NOT NULL GROUP BY key HAVING count(*) > 1"
    copies = f"""SELECT rowid FROM {events} WHERE hash({key}) IN ({repeated})
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY time, rowid) > 1"""
    return database.drop_rows(f"{COPY_REASON} (same event id)", events, f"rowid IN ({copies})")


def _drop_overlapping_rows(database: Database, events: EventTable, key: str) -> int:
    """Drop the rows that an earlier file holds too, where two files agree on most of a time range."""
    second = f"(time // {SECOND})"  # one export may have kept fractions of a second, and another not
    bounds = database.execute(
        f"""SELECT file, min({second}) AS first, max({second}) FROM {events} WHERE time IS NOT NULL
        GROUP BY file ORDER BY first"""
    ).fetchall()
    earlier_ends = [-(2**62), *accumulate((last for _, _, last in bounds), max)]
    next_starts = [*(first for _, first, _ in bounds[1:]), 2**62]
    if all(end < first for (_, first, _), end in zip(bounds, earlier_ends, strict=False)):
        return 0
    limits = [(file, end, start) for (file, _, _), end, start in zip(bounds, earlier_ends, next_starts, strict=False)]
    database.execute(
        f"""CREATE TABLE shared_period AS SELECT {events}.rowid AS row, file, {second} AS time,
            hash({key.replace("time", second)}) AS key
        FROM {events} JOIN (VALUES {", ".join(map(str, limits))}) limits (file, earlier_end, next_start) USING (file)
        WHERE {second} <= earlier_end OR {second} >= next_start;
        CREATE TABLE matches AS SELECT row, time, file, lag(file) OVER (PARTITION BY key, occurrence
            ORDER BY file) AS other
        FROM (SELECT *, row_number() OVER (PARTITION BY key, file ORDER BY row) AS occurrence FROM shared_period
            WHERE key IN (SELECT key FROM shared_period GROUP BY key HAVING min(file) < max(file)))
        QUALIFY other IS NOT NULL"""
    )

    @cache
    def get_times(file: int) -> np.ndarray:
        return np.sort(database.execute(f"SELECT time FROM shared_period WHERE file = {file}").fetchnumpy()["time"])

    overlapping = []
    pairs = "SELECT file, other, count(*), min(time), max(time) FROM matches GROUP BY ALL"
    for file, other, match_count, first, last in database.execute(pairs).fetchall():
        times = get_times(file), get_times(other)
        if match_count < MIN_RUN_LENGTH:  # a few matches show a copy only if the files share little more time
            first, last = max(each[0] for each in times), min(each[-1] for each in times)
        row_count = min(each.searchsorted(last, "right") - each.searchsorted(first) for each in times)
        if match_count >= MIN_OVERLAP_FRACTION * row_count:
            overlapping.append([file, other])
    copies = "SELECT row FROM matches WHERE [file, other] IN (SELECT unnest($1::INTEGER[][]))"
    dropped_count = database.drop_rows(
        f"{COPY_REASON} (overlapping files)", events, f"rowid IN ({copies})", overlapping
    )
    database.execute("DROP TABLE shared_period; DROP TABLE matches")
    return dropped_count


def _drop_overlapping_sessions(database: Database, events: EventTable, key: str) -> int:
    """Without times, drop a session's rows in a file if an earlier file has the same sequence under that id."""
    shared = f"SELECT session FROM {events} GROUP BY session HAVING min(file) < max(file)"
    copies = f"""SELECT (session, file) FROM (
            SELECT session, file, list(hash({key}) ORDER BY rowid) AS content FROM {events}
            WHERE session IN ({shared}) GROUP BY ALL HAVING count(*) > 1)
        QUALIFY file > min(file) OVER (PARTITION BY session, content)"""
    return database.drop_rows(f"{COPY_REASON} (overlapping files)", events, f"(session, file) IN ({copies})")


def _build_appended_query(source: object) -> str:
    """Return the second half of the rows of each session whose two halves are equal, and apart in the file."""
    return f"""SELECT session, rows[half + 1:] AS copies FROM (
            SELECT session, count(*) // 2 AS half, list(row ORDER BY row) AS rows,
                list((item, behavior) ORDER BY row) AS content
            FROM {source} GROUP BY session HAVING count(*) >= 4 AND max(row) - min(row) >= count(*))
        WHERE content[:half] = content[half + 1:] AND rows[half + 1] > rows[half] + {MIN_RUN_LENGTH}"""


def _has_appended_sessions(database: Database, sample: EventSample) -> bool:
    """Return whether part of a log without times was appended to it again."""
    count, varied_count = database.fetch_row(
        f"SELECT count(*), count_if(len(copies) > 2) FROM ({_build_appended_query(sample)})"
    )
    return count >= MIN_RUN_LENGTH and varied_count >= count / 4  # chance repeats only the shortest sequences


def _drop_appended_sessions(database: Database, events: EventTable) -> None:
    copies = f"SELECT unnest(copies) FROM ({_build_appended_query(events.with_row)})"
    database.drop_rows(COPY_REASON, events, f"rowid IN ({copies})")


def _select_copied_groups(
    database: Database, events: EventTable, source: str, key: str, drop_all: bool, has_event_ids: bool
) -> float:
    """Write `copied_groups`: the groups of identical rows that hold copies, and how often each event is repeated.

    Returns the fraction of rows that look like copies, but are too few to show it.
    """
    database.execute(
        f"""CREATE OR REPLACE TABLE groups AS SELECT hash({key}) AS key, any_value(time) AS time,
            any_value(hash(session)) AS session, count(*)::INTEGER AS size, max(row) - min(row) < size AS is_adjacent
        FROM {source} GROUP BY key"""
    )
    group_count, repeated_count, row_count, typical_size, moment_count = database.fetch_row(
        """SELECT count(*), count(*) FILTER (size > 1), sum(size), mode(size) FILTER (size > 1),
            count(DISTINCT (session, time)) FROM groups"""
    )

    def select_groups(multiple: object, condition: str = "size > 1") -> None:
        query = f"SELECT key, size, is_adjacent, {multiple} AS multiple FROM groups WHERE {condition}"
        database.execute(f"CREATE OR REPLACE TABLE copied_groups AS {query}")

    select_groups("size", "size > 1" if drop_all else "false")
    if drop_all or repeated_count < MIN_RUN_LENGTH:
        return 0
    if database.fetch_value(f"SELECT count_if(size % {typical_size} = 0) FROM groups") >= 0.98 * group_count:
        select_groups(typical_size)
        return 0
    if not events.is_timed:
        return 0
    run_query = _build_run_query(database, group_count, repeated_count)
    in_runs = database.fetch_value(f"CREATE OR REPLACE TABLE copied_groups AS {run_query}")
    # With times so fine that different events rarely tie, identical rows are no coincidence either.
    copy_count = row_count - group_count
    if has_event_ids or 2 * in_runs >= repeated_count or group_count - moment_count >= copy_count / 2:
        return 0
    if copy_count < MIN_SCATTERED_FRACTION * row_count:
        return copy_count / row_count
    select_groups("size")
    return 0


def _build_run_query(database: Database, group_count: int, repeated_count: int) -> str:
    """Return the groups in stretches of time where every event is repeated, for longer than chance explains."""
    database.execute(
        """CREATE OR REPLACE TABLE groups AS SELECT *, count_if(size = 1) OVER (ORDER BY time, session, key) AS run
        FROM groups QUALIFY size > 1"""
    )
    long_runs = "SELECT run, count(*) AS length, mode(size) AS multiple FROM groups GROUP BY run"
    long_runs += " HAVING count(DISTINCT session) > 2 AND length >= {}"
    in_runs = database.fetch_value(f"SELECT coalesce(sum(length), 0) FROM ({long_runs.format(MIN_RUN_LENGTH)})")
    chance = (repeated_count - in_runs + 1) / (group_count - in_runs + 2)
    min_length = max(MIN_RUN_LENGTH, math.log(1e-3 / group_count) / math.log(chance))
    return f"SELECT key, size, is_adjacent, multiple FROM groups JOIN ({long_runs.format(min_length)}) USING (run)"


def _drop_group_copies(database: Database, events: EventTable, key: str) -> None:
    """Keep one in `multiple` of each group's rows: each first of adjacent copies, or else the earliest rows."""
    is_adjacent = database.fetch_value("SELECT avg(is_adjacent::INTEGER) > 0.5 FROM copied_groups")
    is_kept = "occurrence % multiple = 0 AND occurrence // multiple" if is_adjacent else "occurrence"
    copies = f"""SELECT row FROM (
            SELECT {events}.rowid AS row, size, multiple, row_number() OVER (PARTITION BY key ORDER BY row) - 1
                AS occurrence
            FROM {events} JOIN copied_groups ON hash({key}) = key)
        WHERE NOT ({is_kept} < greatest(size // multiple, 1))"""
    database.drop_rows(COPY_REASON, events, f"rowid IN ({copies})")
