"""Leaving the sessions of a given test log out of the training log."""

from dglsess.ingestion.database import Database
from dglsess.ingestion.events import TEST_SUFFIX, EventLog


def drop_test_sessions(database: Database, log: EventLog) -> None:
    """Drop each training session that the test log holds too, in whole or in part.

    An equal id alone does not show that, because two exports may each number their sessions from 0.
    """
    events = log.events
    suffix = f"{TEST_SUFFIX}$" if log.reading.session else f"{TEST_SUFFIX}?#[0-9]+$"
    database.execute(
        f"""CREATE TABLE signatures AS SELECT session, is_test, regexp_replace(session, $1, '') AS owner,
            min(time) AS first, max(time) AS last, sum(hash(item || ' ' || time // 1000000)) AS content,
            list(item ORDER BY {events.order_key}, rowid) AS items
        FROM {events} GROUP BY session, is_test""",
        suffix,
    )
    conditions = [
        "a.owner = b.owner AND a.first <= b.last AND b.first <= a.last AND list_has_any(a.items, b.items)",
        "a.content = b.content AND a.first // 1000000 = b.first // 1000000",  # renumbered sessions
    ]
    if log.reading.session:  # times may be absent, or written differently
        conditions += [f"a.owner = b.owner AND a.items[{part}] = b.items[{part}]" for part in (":2", "-2:")]
    pairs = "SELECT a.session FROM (FROM signatures WHERE NOT is_test) a JOIN (FROM signatures WHERE is_test) b ON "
    shared = " UNION ".join(pairs + condition for condition in conditions)
    database.drop_rows("session is in the test log", events, f"session IN ({shared})")
    database.execute("DROP TABLE signatures")
