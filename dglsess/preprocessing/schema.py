"""Deriving a dataset's `Schema` from its training period."""

import re

from dglsess.data.schema import Schema
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.events import EventLog
from dglsess.ingestion.tables import DAY, IndexedEventTable, get_dictionary

MAX_CONTEXT_VALUES = 2000  # of each column; the others are pooled
MIN_CONTEXT_COUNT = 5
MAX_MEASUREMENT_VALUES = 50  # a column with more distinct amounts than this holds no categories
MEASUREMENT_NAME_PATTERN = re.compile("price|amount|revenue|cost|total|duration|dwell|time", re.IGNORECASE)


def has_dates_only(database: Database, log: EventLog) -> bool:
    """Return whether every time is a local midnight, to which daylight saving time gives two forms."""
    if not log.events.is_timed:
        return False
    clock_count = database.fetch_value(f"SELECT count(DISTINCT time % {DAY}) FROM (FROM {log.events} LIMIT 100000)")
    return log.files.format.dates_only or clock_count <= 2


def build_schema(
    database: Database,
    log: EventLog,
    events: IndexedEventTable,
    valid_start: int,
    chain: str,
    target: str,
    is_dated: bool,
) -> Schema:
    """Return the behaviors and context values of the sessions before `valid_start`, and drop any other behavior."""
    training = f"{events} WHERE session < {valid_start}"
    seen = {events.behaviors[index] for index in database.fetch_column(f"SELECT DISTINCT behavior FROM {training}")}
    if missing := {chain, target} - seen:
        raise database.build_insufficient_data_error(f"No {min(missing)!r} event is left in the training period.")
    if late := [index for index, name in enumerate(events.behaviors) if name not in seen]:
        database.drop_rows("behavior absent from training", events, "list_contains($1, behavior)", late)

    columns = {}
    for column, name in zip(events.context_columns, log.reading.context, strict=True):
        dictionary = get_dictionary(column)
        _validate_categorical(database, dictionary, name)
        columns[name] = log.files.format.context.get(name) or database.fetch_column(
            f"""SELECT {column} FROM {dictionary}
            JOIN (SELECT {column} AS index, count(*) AS n FROM {training} GROUP BY ALL) ON index = {dictionary}.rowid
            WHERE n >= {MIN_CONTEXT_COUNT} ORDER BY n DESC, {column} LIMIT {MAX_CONTEXT_VALUES}"""
        )
    calendar = ["weekday", "part of month" if is_dated else "part of day"] if events.is_timed else []
    return Schema(
        [chain, *sorted(seen - {chain})], target, chain, events.is_timed, log.reading.timezone, calendar, columns
    )


def count_measurements(database: Database, values: str, name: str) -> int:
    """Return the size of the relation `values` if its distinct values are amounts, and 0 if they are categories."""
    value_count, number_count, fraction_count = database.fetch_row(
        f"""SELECT count(*), count(number), count_if(number <> floor(number))
        FROM (SELECT TRY_CAST(replace(value, ',', '.') AS DOUBLE) AS number FROM {values} t (value))"""
    )
    is_numeric = value_count > MAX_MEASUREMENT_VALUES and number_count >= 0.95 * value_count
    is_measurement = is_numeric and (fraction_count > value_count / 4 or MEASUREMENT_NAME_PATTERN.search(name))
    return value_count if is_measurement else 0


def _validate_categorical(database: Database, dictionary: str, name: str) -> None:
    if value_count := count_measurements(database, dictionary, name):
        raise DglsessError(
            f"--context {name} holds {value_count:,} different numbers, and context takes categories. "
            "Add a column of a few bands, such as low, medium and high, and give that."
        )
