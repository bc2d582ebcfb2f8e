"""Giving each visit one session id, where the log's own ids are absent or shared between users."""

from dglsess.ingestion.database import Database
from dglsess.ingestion.tables import SECOND, EventTable

UNTIMED_GAP_ROW_COUNT = 100  # without times, rows further apart than this are not one visit
MIN_LOGIN_FRACTION = 0.7  # of the ids with two users in one visit, in which one user follows the other


def cut_sessions_by_gap(database: Database, events: EventTable, gap_seconds: float) -> None:
    """Replace the user in the session column with `USER#1`, `USER#2` and so on, advancing after each gap."""
    window = "OVER (PARTITION BY session ORDER BY time, row ROWS UNBOUNDED PRECEDING)"
    database.execute(
        f"""CREATE OR REPLACE TABLE {events} AS
        SELECT * EXCLUDE (row, is_start) REPLACE (session || '#' || (1 + sum(is_start::INTEGER) {window}) AS session)
        FROM (SELECT *, coalesce(time - lag(time) {window} > $1, false) AS is_start FROM {events.with_row})
        ORDER BY row""",
        gap_seconds * SECOND,
    )


def scope_sessions_by_user(database: Database, events: EventTable, gap_seconds: float, allow_logins: bool) -> None:
    """Rename to `USER/SESSION` the sessions whose id several users share.

    With `allow_logins`, an id whose user changes once within a visit stays one session. An event without a user
    joins the nearest event that has one.
    """
    database.execute(
        f"""CREATE TABLE shared_ids AS SELECT session FROM {events} WHERE "user" IS NOT NULL
        GROUP BY ALL HAVING min(hash("user")) <> max(hash("user"))"""
    )
    if database.fetch_value("SELECT count(*) FROM shared_ids"):
        gap = int(gap_seconds * SECOND) if events.is_timed else UNTIMED_GAP_ROW_COUNT
        database.execute(
            f"""CREATE TABLE shared_events AS
            SELECT {events}.rowid AS row, session, "user", coalesce({events.order_key}, 0) AS moment
            FROM {events} SEMI JOIN shared_ids USING (session)"""
        )
        if allow_logins:
            _exclude_logins(database, gap)
        _rename_shared_sessions(database, events, gap)
        database.execute("DROP TABLE shared_events")
    database.execute("DROP TABLE shared_ids")


def _exclude_logins(database: Database, gap: int) -> None:
    database.execute(
        f"""CREATE TABLE login_candidates AS SELECT session, max(first) >= min(last) AS is_sequential
        FROM (SELECT session, min(moment) AS first, max(moment) AS last FROM shared_events
            WHERE "user" IS NOT NULL GROUP BY session, "user")
        GROUP BY ALL HAVING count(*) = 2 AND max(first) - min(last) <= {gap}"""
    )
    # Where ids are start times, as GA4's are, two users with one id are active at the same time instead.
    if (database.fetch_value("SELECT avg(is_sequential::INTEGER) FROM login_candidates") or 0) >= MIN_LOGIN_FRACTION:
        database.execute("DELETE FROM shared_events WHERE session IN (SELECT session FROM login_candidates)")
    database.execute("DROP TABLE login_candidates")


def _rename_shared_sessions(database: Database, events: EventTable, gap: int) -> None:
    known = """if("user" IS NULL, NULL, {'id': "user", 'at': moment}) IGNORE NULLS"""
    window = "PARTITION BY session ORDER BY moment, row ROWS BETWEEN"
    database.execute(
        f"""UPDATE {events} SET session = n.nearest['id'] || '/' || session FROM (
            SELECT *, if(earlier IS NULL OR later['at'] - moment <= moment - earlier['at'], later, earlier) AS nearest
            FROM (SELECT row, moment,
                last_value({known}) OVER ({window} UNBOUNDED PRECEDING AND CURRENT ROW) AS earlier,
                first_value({known}) OVER ({window} CURRENT ROW AND UNBOUNDED FOLLOWING) AS later
                FROM shared_events)) n
        WHERE row = {events}.rowid AND abs(n.nearest['at'] - moment) <= {gap}"""
    )
