"""Cutting a log to its period: --since and --until, and the stray times outside it."""

import math

import numpy as np

from dglsess.data.options import SplitOptions
from dglsess.data.times import format_date
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.events import EventLog
from dglsess.ingestion.tables import DAY, SECOND

BIN_WIDTH = 60 * SECOND
MAX_TAIL_FRACTION = 0.05  # of the events; a larger tail is part of the log
MAX_DENSE_TAIL_FRACTION = 0.02
MAX_TAIL_RATE = 0.1  # of the rate of events before the tail
MIN_EXPECTED_COUNT = 200  # events that the tail would hold at the usual rate


def cut_time_range(database: Database, log: EventLog, options: SplitOptions) -> int | None:
    """Drop the events outside --since and --until, and stray times. Return the log's end if a thin tail follows it."""
    events, zone = log.events, log.reading.timezone
    since, until = options.parse_time_range(zone)
    if not events.is_timed:
        if options.since or options.until:
            raise DglsessError("--since and --until need a log with times.")
        return None
    for reason, operator, bound in (("before --since", "<", since), ("after --until", ">", until)):
        if math.isfinite(bound):
            database.drop_rows(reason, events, f"time {operator} {round(bound * SECOND)}")

    histogram = f"SELECT max(time) AS time, count(*) AS n FROM {events} WHERE NOT is_test GROUP BY time // {BIN_WIDTH}"
    times, counts = database.execute(f"FROM ({histogram}) ORDER BY time").fetchnumpy().values()
    if not len(times):
        return None
    # Over a year, and over the log's own span, from its middle 96%.
    low, high = np.quantile(times, [0.02, 0.98], weights=counts, method="inverted_cdf").tolist()
    margin = max(365 * DAY, high - low) + DAY
    database.drop_rows("stray time", events, f"time < {low - margin} OR time > {high + margin}")
    is_kept = (times >= low - margin) & (times <= high + margin)
    times, counts = times[is_kept], counts[is_kept]
    if options.until or options.protocol == "paper" or log.has_test or (end := find_log_end(times, counts)) is None:
        return None

    last_kept = int(times[times <= end + DAY][-1])
    has_gap = times[times > last_kept][0] - last_kept > DAY
    if not (has_gap or options.test_days):  # traffic may really have faded, and only --test-days depends on the end
        return None
    dropped_count = database.drop_rows("stray time", events, f"time > {last_kept}")
    if dropped_count >= 0.001 * counts.sum():
        database.warnings.append(
            f"{dropped_count:,} rows are dated long after the log ends on {format_date(end / SECOND, zone)}, and were "
            f"dropped as stray. To keep them, give --until {format_date(times[-1] / SECOND, zone)}."
        )
    return None if has_gap else end


def find_log_end(times: np.ndarray, counts: np.ndarray) -> int | None:
    """Return the time after which only a thin tail of events follows, given sorted bins with their event counts.

    It is the change point that best explains the last events by two Poisson rates.
    """
    tail_counts = counts.sum() - counts.cumsum()  # after each bin
    first = int((tail_counts > MAX_TAIL_FRACTION * counts.sum()).sum())
    earlier = int((tail_counts > 10 * MAX_TAIL_FRACTION * counts.sum()).sum())
    if first >= len(times) - 1:
        return None
    rate = counts[earlier + 1 : first + 1].sum() / max(times[first] - times[earlier], BIN_WIDTH)
    tail, duration = tail_counts[first:-1], times[-1] - times[first:-1]
    expected = rate * duration + 1
    best = int((tail * np.log(tail / expected) + expected - tail).argmax())
    end, tail_count = first + best, tail[best]
    # Closures such as weekends recur, so the tail must outlast every earlier gap.
    min_duration = max(2 * DAY, 3 * np.diff(times[earlier : end + 1]).max(initial=0))
    if duration[best] < min_duration or expected[best] < max(MIN_EXPECTED_COUNT, tail_count / MAX_TAIL_RATE):
        return None
    # After an outage, traffic resumes at its usual rate.
    resumed = times[end + 1 + int(np.diff(times[end:]).argmax())]
    is_thin = counts[times >= resumed].sum() < 2.5 * MAX_TAIL_RATE * rate * (times[-1] - resumed)
    is_remote = duration[best] > 14 * DAY and tail_count <= MAX_DENSE_TAIL_FRACTION * counts.sum()
    return int(times[end]) if is_thin or is_remote or tail_count <= 0.001 * counts.sum() + 2 else None
