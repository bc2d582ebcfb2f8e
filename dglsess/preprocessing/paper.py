"""--protocol paper: SR-GNN's filters and cut, which the papers of HICG and CA-GGNN follow."""

from dglsess.data.options import SplitOptions
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.events import EventLog
from dglsess.ingestion.tables import DAY, SessionTable

MIN_VIEW_COUNT = 5  # of an item


def select_paper_sessions(
    database: Database, log: EventLog, options: SplitOptions, chain: str
) -> tuple[SessionTable, int]:
    """Filter the events, and order the sessions by date. Return them with the index of the first test session."""
    events, views = log.events, log.get_spellings(chain)
    if not events.is_timed and not log.has_test:
        raise DglsessError("--protocol paper cuts the log by date, so it needs a time column or --test.")
    is_view = "list_contains($1, behavior)"

    def drop_short_sessions() -> None:
        short = f"SELECT session FROM {events} GROUP BY session HAVING count(*) FILTER ({is_view}) < 2"
        database.drop_rows("session of under two views", events, f"session IN ({short})", views)

    drop_short_sessions()
    # SR-GNN dates a session before it removes the rare items.
    date = "paper_date" if "paper_date" in events.optional_columns else "time"
    database.execute(
        f"""CREATE TABLE dates AS SELECT is_test, session, max({date}) FILTER ({is_view}) AS date, min(rowid) AS row
        FROM {events} GROUP BY is_test, session""",
        views,
    )
    min_count = int(options.min_item_count or MIN_VIEW_COUNT)
    rare = f"SELECT item FROM {events} GROUP BY item HAVING count(*) FILTER ({is_view}) < {min_count}"
    database.drop_rows(f"item viewed under {min_count} times (--min-item-count)", events, f"item IN ({rare})", views)
    drop_short_sessions()

    is_test = "is_test"
    if not log.has_test:
        newest = database.fetch_value(f"SELECT max(date) FROM dates SEMI JOIN {events} USING (session)") or 0
        cut = newest - int((options.test_days or log.files.format.paper_test_days) * DAY)
        on_cut = f"session IN (SELECT session FROM dates WHERE date = {cut})"
        database.drop_rows("session on the day of the cut", events, on_cut)
        is_test = f"date > {cut}"
    in_test = f"session IN (SELECT session FROM dates WHERE {is_test})"
    is_unseen = f"item NOT IN (SELECT DISTINCT item FROM {events} WHERE NOT {in_test})"
    database.drop_rows("test item unseen in training", events, f"{in_test} AND {is_unseen}")
    drop_short_sessions()

    sessions = SessionTable("sessions")
    database.execute(
        f"""CREATE TABLE {sessions} AS SELECT *, row_number() OVER ()::INTEGER - 1 AS session_index
        FROM (FROM dates SEMI JOIN {events} USING (session) ORDER BY is_test, date, row)"""
    )
    test_start, session_count = database.fetch_row(f"SELECT count_if(NOT ({is_test})), count(*) FROM {sessions}")
    if not log.has_test and 0 < (test_start or 0) < session_count - test_start:
        database.warnings.append(
            f"--protocol paper tests on the last {options.test_days or log.files.format.paper_test_days:g} days, which "
            f"hold {1 - test_start / session_count:.0%} of this log's sessions. Give a smaller --test-days."
        )
    return sessions, test_start or 0
