"""Ordering ties: the events of one session that share a time. By default they keep the order of the file."""

import math
from collections.abc import Mapping, Sequence

from dglsess.data.behaviors import is_view
from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.tables import EventSample, EventTable, ReadMode, reorder_events, sample_sessions

COMMON_TIE_FRACTION = 0.05  # of the pairs of consecutive events
MIN_Z_SCORE = 4
MAX_SUCCESSOR_COUNT = 4  # of an average item, in a log whose ascending ids are a real sequence
# The orders that an export may sort ids in, as SQL that is true where `item` comes after `previous`.
ID_ORDERS = (
    "item > previous",
    "item < previous",
    "(strlen(item), item) > (strlen(previous), previous)",
    "(strlen(item), item) < (strlen(previous), previous)",
)
# A pseudo-random order that does not depend on the order of the rows. The lines of a repeated item are spread out.
RANDOM_KEY = """hash(concat_ws(' ', e.session, e.time, e.item,
    row_number() OVER (PARTITION BY e.session, e.time, e.item, e.behavior ORDER BY e.row)))"""


def order_ties(
    database: Database,
    events: EventTable,
    sample: EventSample,
    behaviors: Mapping[str | None, str],
    sources: Sequence[str],
    reading: Reading,
    mode: ReadMode,
) -> None:
    """Rewrite `events` where the order of its rows would teach something false about ties.

    Raises:
        DglsessError: A file is newest first, ties are common, and nothing shows their direction.
    """
    views = [spelling for spelling, name in behaviors.items() if is_view(name)]
    if reading.baskets:
        _shuffle_baskets(database, events, views)
        return
    if not events.is_timed and mode is ReadMode.INFERENCE:
        return
    if not events.is_timed or (reading.ties and mode is ReadMode.TRAINING):
        reversed_files = list(range(len(sources))) if reading.ties == "reversed" else []
    else:
        reversed_files = _find_reversed_files(database, sample, views, sources, reading.ties, mode)
    if reversed_files:  # a list keeps its order within its row
        position = f"if(file IN {(*reversed_files, -1)}, list_index - row, row)"
        reorder_events(database, events, f"file, {position}, list_index")
        sample = sample_sessions(database, events)
    if mode is ReadMode.TRAINING and _are_sessions_sorted_by_id(database, sample):
        if not events.is_timed:
            reorder_events(database, events, f"min(row) OVER (PARTITION BY session), {RANDOM_KEY}")
        elif not _detect_id_order(database, sample):
            database.warnings.append(
                "Nearly every session lists its items in the order of their ids, which tells a model the answer. "
                "If the sessions are baskets, give --time none --baskets."
            )
    if not events.is_timed:
        return
    if len(sources) > 1 and _has_views_in_later_files(database, sample, views):
        database.execute("CREATE OR REPLACE TABLE views AS SELECT unnest($1::VARCHAR[]) AS behavior", views)
        reorder_events(database, events, "e.behavior NOT IN (FROM views), row")
    if mode is ReadMode.TRAINING and (id_order := _detect_id_order(database, sample)):
        _shuffle_sorted_ties(database, events, *id_order[:2])


def _shuffle_baskets(database: Database, events: EventTable, views: list[str | None]) -> None:
    lines = (
        f"SELECT rowid FROM {events} QUALIFY row_number() OVER (PARTITION BY session, time, item, behavior "
        "ORDER BY rowid) > 1"
    )
    database.drop_rows("item repeated in its basket (--baskets)", events, f"rowid IN ({lines})")
    database.execute("CREATE OR REPLACE TABLE views AS SELECT unnest($1::VARCHAR[]) AS behavior", views)
    first_row = "min(row) OVER (PARTITION BY session, time)"
    reorder_events(database, events, f"{first_row}, behavior NOT IN (FROM views), behavior, {RANDOM_KEY}")


def _are_sessions_sorted_by_id(database: Database, sample: EventSample) -> bool:
    """Return whether whole sessions follow an order of ids, without each item having a few fixed successors."""
    step_count, transition_count, item_count, *sorted_counts = database.fetch_row(
        f"""SELECT count(*), count(DISTINCT (previous, item)), count(DISTINCT previous),
            {", ".join(f"count(*) FILTER ({id_order})" for id_order in ID_ORDERS)}
        FROM (SELECT item, lag(item) OVER (PARTITION BY session ORDER BY time, row) AS previous FROM {sample})
        WHERE item <> previous"""
    )
    is_varied = transition_count > max(min(MAX_SUCCESSOR_COUNT * item_count, step_count / 2), 1.1 * item_count)
    return step_count >= 100 and max(sorted_counts) >= 0.98 * step_count and is_varied


def _has_views_in_later_files(database: Database, sample: EventSample, views: list[str | None]) -> bool:
    """Return whether each file holds one behavior, so that its name would put a cart before its simultaneous view."""
    return bool(
        database.fetch_value(
            f"""SELECT bool_and(is_uniform) AND max(file) FILTER (is_view) > min(file) FILTER (NOT is_view)
            FROM (SELECT file, min(behavior) = max(behavior) AS is_uniform, list_contains($1::VARCHAR[],
                min(behavior)) AS is_view
                FROM {sample} WHERE NOT is_test GROUP BY file)""",
            views,
        )
    )


def _find_reversed_files(
    database: Database,
    sample: EventSample,
    views: list[str | None],
    sources: Sequence[str],
    fallback: str | None,
    mode: ReadMode,
) -> list[int]:
    """Return the files that are newest first, unless their ties are oldest first, as a stable sort leaves them."""
    has_event_ids = "event_id" in database.fetch_column(f"DESCRIBE {sample}")
    event_id = "(strlen(event_id), event_id)" if has_event_ids else "NULL"
    # Each event with the one before it in the file and the session.
    database.execute(
        f"""CREATE OR REPLACE TABLE steps AS SELECT file, session, item, time, row, list_index,
            list_contains($1::VARCHAR[], behavior) AS is_view, lag(is_view) OVER in_session AS previous_is_view,
            lag(item) OVER in_session AS previous, sign(time - lag(time) OVER in_session) AS time_step,
            sign(time - lag(time) OVER (PARTITION BY file ORDER BY row)) AS file_step,
            {event_id} > lag({event_id}) OVER in_session AS id_rises, {event_id} < lag({event_id})
                OVER in_session AS id_falls
        FROM {sample} WINDOW in_session AS (PARTITION BY file, session ORDER BY row)""",
        views,
    )
    directions = database.execute(
        """SELECT file, if(count_if(time_step <> 0) > 0, avg(time_step) FILTER (time_step <> 0),
            avg(file_step) FILTER (file_step <> 0)) < -0.6 FROM steps GROUP BY file ORDER BY file"""
    ).fetchall()
    files = [file for file, is_descending in directions if is_descending]
    if not files:
        return []
    if all(is_descending is not False for _, is_descending in directions):  # a file of one time is like the others
        files = list(range(len(sources)))
    database.execute(f"DELETE FROM steps WHERE file NOT IN {(*files, -1)} OR list_index > 0")
    order = _detect_tie_direction(database) or fallback
    tie_fraction = database.fetch_value(
        "SELECT avg((time_step = 0 AND (item <> previous OR is_view <> previous_is_view))::INTEGER) FROM steps"
        " WHERE time_step IS NOT NULL"
    )
    if order is None and mode is ReadMode.TRAINING and (tie_fraction or 0) >= COMMON_TIE_FRACTION:
        id_order = _detect_id_order(database, sample)
        if not id_order or id_order[2] < 0.9:  # ties that follow the ids are shuffled in either direction
            raise DglsessError(
                f"{sources[files[0]]} is sorted newest first, and {tie_fraction:.0%} of its consecutive events share "
                "a time, so their order is ambiguous. Give --ties reversed if such rows are newest first too, "
                "--ties file if they are oldest first, or --baskets if they have no order."
            )
    return [] if order == "file" else files


def _detect_tie_direction(database: Database) -> str | None:
    """Return the order of the ties in `steps` if their event ids, their behaviors or the other transitions show it."""
    tied = "FROM steps WHERE time_step = 0"
    votes = [
        # Event ids count only if they follow the time wherever it differs.
        f"""SELECT count_if(id_rises), count_if(id_falls) {tied}
        AND (SELECT coalesce(avg(id_falls::INTEGER), 1) > 0.95 FROM steps WHERE time_step < 0)""",
        # An item is viewed before it is carted or bought.
        (
            f"SELECT count_if(previous_is_view AND NOT is_view), count_if(is_view AND NOT previous_is_view) {tied} "
            "AND item = previous"
        ),
        # Under the true order, ties repeat the transitions between events whose times differ.
        f"SELECT ({_build_agreement_query('row')}), ({_build_agreement_query('row DESC')})",
    ]
    for query in votes:
        forward, backward = (count or 0 for count in database.fetch_row(query))
        if abs(forward - backward) > max(MIN_Z_SCORE * math.sqrt(forward + backward), 0.2 * (forward + backward)):
            return "file" if forward > backward else "reversed"
    return None


def _build_agreement_query(tie_order: str) -> str:
    """Count the ties that, in `tie_order`, form a transition which untied events make more often than its reverse."""
    return f"""WITH pairs AS (
            SELECT lag(item) OVER in_time AS a, item AS b, time = lag(time) OVER in_time AS is_tied
            FROM steps WINDOW in_time AS (PARTITION BY file, session ORDER BY time, {tie_order})),
        transitions AS (SELECT a, b, count(*) AS n FROM pairs WHERE NOT is_tied GROUP BY ALL)
        SELECT count(*) FROM pairs JOIN transitions ahead USING (a, b)
        LEFT JOIN transitions back ON back.a = pairs.b AND back.b = pairs.a
        WHERE is_tied AND ahead.n > coalesce(back.n, 0)"""


def _build_tie_groups_query(source: str, id_order: str) -> str:
    """Return a row for each set of ties of one behavior: its size class, and whether it is (nearly) sorted by id."""
    return f"""SELECT session, time, behavior, count_if(item <> previous) AS step_count,
            least(floor(log2(greatest(step_count, 1))), 4)::INTEGER AS size_class,
            step_count - count_if({id_order}) <= step_count // 8 AS is_sorted
        FROM (SELECT *, lag(item) OVER (PARTITION BY session, time, behavior ORDER BY row) AS previous FROM {source})
        WHERE previous IS NOT NULL GROUP BY session, time, behavior HAVING step_count > 0"""


def _detect_id_order(database: Database, sample: EventSample) -> tuple[str, list[int], float] | None:
    """Find an order of ids that ties follow far more often than chance, or than events at different times do.

    Returns that order, the size classes in which it is frequent, and the fraction of ties that it explains.
    """
    database.execute(
        f"""CREATE OR REPLACE TABLE tied_events AS SELECT row, session, time, behavior, item FROM {sample}
        WHERE (session, time) IN (SELECT (session, time) FROM {sample} GROUP BY session, time
            HAVING min(item) <> max(item))"""
    )
    if not database.fetch_value("SELECT count(*) FROM tied_events"):
        return None
    untied_rates = database.fetch_row(
        f"""SELECT {", ".join(f"count_if({id_order}) / (count(*) + 20)" for id_order in ID_ORDERS)}
        FROM (SELECT item, lag(item) OVER in_time AS previous, time > lag(time) OVER in_time AS is_later
            FROM {sample} WINDOW in_time AS (PARTITION BY session ORDER BY time, row))
        WHERE is_later AND item <> previous"""
    )
    best = None
    for id_order, untied_rate in zip(ID_ORDERS, untied_rates, strict=True):
        chance = "greatest(1 / factorial(least(step_count + 1, 8)::INTEGER), 0.002, $1 ** step_count)"
        classes = database.execute(
            f"""SELECT size_class, count(*), count_if(is_sorted), sum({chance})::DOUBLE
            FROM ({_build_tie_groups_query("tied_events", id_order)}) GROUP BY ALL""",
            untied_rate if (untied_rate or 0) > 0.75 else 0.0,
        ).fetchall()
        total, observed, expected = (sum(row[index] for row in classes) for index in (1, 2, 3))
        if observed - expected < MIN_Z_SCORE * math.sqrt(expected) + 3 or (best and observed / total <= best[2]):
            continue
        is_log_wide = observed >= 0.9 * total
        frequent = [size for size, n, hits, base in classes if is_log_wide or hits >= min(2 * base, 0.75 * n)]
        best = (id_order, frequent, observed / total) if frequent else best
    return best


def _shuffle_sorted_ties(database: Database, events: EventTable, id_order: str, size_classes: list[int]) -> None:
    database.execute(
        f"""CREATE OR REPLACE TABLE sorted_groups AS FROM ({_build_tie_groups_query(events.with_row, id_order)})
        WHERE is_sorted AND size_class IN {(*size_classes, -1)}"""
    )
    joins = "LEFT JOIN sorted_groups USING (session, time, behavior)"
    first_row = "min(e.row) OVER (PARTITION BY e.session, e.time, e.behavior)"
    reorder_events(database, events, f"if(is_sorted, {first_row}, e.row), {RANDOM_KEY}", joins)
    database.execute("DROP TABLE sorted_groups")
