"""Normalizing a loaded log's ids, and dropping the rows that are not complete events."""

from collections.abc import Collection

from dglsess.data.ids import INTEGER_PATTERN, PLACEHOLDERS, ROUNDED_PATTERN, WHITESPACE, parse_id
from dglsess.data.times import MAX_SECONDS, MIN_SECONDS
from dglsess.errors import DglsessError
from dglsess.ingestion.columns import get_flag
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.loading import LoadedLog
from dglsess.ingestion.tables import DAY, SECOND, EventTable, ReadMode, create_dictionary, get_dictionary

# A serialized object or list, as JSON, Python, Athena, Spark or PostgreSQL write it. A GUID in braces is an id.
ELEMENT = r"""(-?[0-9.]+|"[^"]*"|'[^']*')"""
CONTAINER_PATTERN = rf"(?s)\{{(.*[:=,].*|[0-9]+)\}}|\[\s*{ELEMENT}([,\s]+{ELEMENT})*\s*\]|\[[\w-]+(, ?[\w-]+)+\]"
ANONYMOUS_IDS = ["0", "-1", "-", "guest", "anonymous", "anon", "unknown"]  # where they are shared by many visitors
SUSPECT_IDS = [*PLACEHOLDERS, *ANONYMOUS_IDS]
MIN_ANONYMOUS_FRACTION = 0.05  # of the events
YEAR_1901 = -2_177_452_800 * SECOND


def clean_events(database: Database, log: LoadedLog, mode: ReadMode) -> None:
    """Normalize the id columns of `log.events`, drop the events that lack a required value, and list the items."""
    events, roles = log.events, log.roles[0]
    owner = "session" if "session" in roles else "user"
    for header in {(each["item"], each[owner]) for each in log.roles}:
        database.drop_rows("repeated header", events, "session = $2 AND trim(item) = $1", *header)

    _clean_items(database, log, mode)
    for column in ("session", *sorted(events.optional_columns & {"user", "event_id"})):
        values = _select_unusual_values(database, events, column)
        if column == "session":
            _validate_no_containers(database, values, roles[owner], owner)
            _validate_not_rounded(database, values, roles[owner], owner)
        _clear_placeholders(database, events, column, values, log.reading.keep_id)
        _strip_zero_fractions(database, events, column, values)
        if column != "event_id" and mode is ReadMode.TRAINING:
            _clear_anonymous_ids(database, events, column, values, log.reading.keep_id)
    # Placeholders such as `(none)` are meaningful as context, and an attribute may become context.
    for column in (*events.context_columns, *events.attribute_columns):
        values = _select_unusual_values(database, events, column)
        if column in events.context_columns:  # an attribute may be a large number
            _validate_not_rounded(database, values, roles.get(column, column), column)
        _strip_zero_fractions(database, events, column, values)
        is_boolean = f"{column} IN ('True', 'TRUE', 'False', 'FALSE')"
        database.execute(f"UPDATE {events} SET {column} = lower({column}) WHERE {is_boolean}")

    database.drop_rows("no item", events, "item IS NULL")
    database.drop_rows(f"no {owner}", events, "session IS NULL")
    if "quantity" in events.optional_columns:
        database.drop_rows("return (negative quantity)", events, "quantity < 0 AND behavior NOT ILIKE '%remov%'")
    if events.is_timed:
        _clean_times(database, events, is_required=mode is ReadMode.TRAINING or owner == "user")


def _clean_items(database: Database, log: LoadedLog, mode: ReadMode) -> None:
    """Items are few, so every rule is first tried on their dictionary."""
    events, name = log.events, log.roles[0]["item"]
    values = f"{create_dictionary(database, events, 'item')} t (value)"
    trimmed = f"trim(item, {quote_literal(WHITESPACE)})"
    if database.fetch_value(f"SELECT 1 FROM {get_dictionary('item')} WHERE item <> {trimmed} LIMIT 1"):
        database.execute(f"UPDATE {events} SET item = {trimmed} WHERE item <> {trimmed}")
        create_dictionary(database, events, "item")
    _validate_no_containers(database, values, name, "item")
    _validate_not_rounded(database, values, name, "item")
    _clear_placeholders(database, events, "item", values, log.reading.keep_id)
    # For inference, the run's vocabulary decides what `1.0` means.
    if mode is ReadMode.TRAINING and _strip_zero_fractions(database, events, "item", values):
        create_dictionary(database, events, "item")


def _select_unusual_values(database: Database, events: EventTable, column: str) -> str:
    """Copy a column's distinct values that any rule below could apply to, so that one scan serves them all."""
    initials = {ord(letter) for word in SUSPECT_IDS for letter in (word[0], word[0].upper())} | {ord("{")}
    database.execute(
        f"""CREATE OR REPLACE TABLE unusual_values AS SELECT DISTINCT value FROM (SELECT {column} AS value
        FROM {events})
        WHERE contains(value, '.') OR CASE WHEN ascii(value) IN {tuple(initials)}
            THEN value[1] IN ('[', '{{') OR lower(value) IN ({", ".join(map(quote_literal, SUSPECT_IDS))})
            ELSE contains(value, '+') END"""
    )
    return "unusual_values"


def _clear_placeholders(
    database: Database, events: EventTable, column: str, values: str, keep_ids: Collection[str]
) -> None:
    candidates = database.fetch_column(f"FROM {values} WHERE list_contains($1, lower(value))", ["", *PLACEHOLDERS])
    if placeholders := [text for text in candidates if parse_id(text, keep_ids) is None]:
        database.execute(f"UPDATE {events} SET {column} = NULL WHERE list_contains($1, {column})", placeholders)


def _clear_anonymous_ids(
    database: Database, events: EventTable, column: str, values: str, keep_ids: Collection[str]
) -> None:
    """Clear an id such as `0` or `guest` that has far more events than any real session or user."""
    is_suspect = "list_contains($1, lower(replace(value, '.0', '')))"
    candidates = database.fetch_column(
        f"SELECT replace(value, '.0', '') FROM {values} WHERE {is_suspect}", ANONYMOUS_IDS
    )
    for text in set(candidates) - set(keep_ids):
        count, total = database.fetch_row(f"SELECT count(*) FILTER ({column} = $1), count(*) FROM {events}", text)
        largest = f"SELECT max(n) FROM (SELECT count(*) AS n FROM {events} WHERE {column} <> $1 GROUP BY {column})"
        if count > MIN_ANONYMOUS_FRACTION * total and count > 5 * (database.fetch_value(largest, text) or count):
            database.execute(f"UPDATE {events} SET {column} = NULL WHERE {column} = $1", text)


def _validate_no_containers(database: Database, values: str, name: str, role: str) -> None:
    if value := database.fetch_value(f"FROM {values} WHERE regexp_full_match(value, $1) LIMIT 1", CONTAINER_PATTERN):
        raise DglsessError(
            f"Column {name!r} holds {value[:60]!r}, which is an object or a list among plain ids. Correct those rows, "
            f"or name one field with a dotted path, such as {get_flag(role)} {name}.id."
        )


def _validate_not_rounded(database: Database, values: str, name: str, role: str) -> None:
    if value := database.fetch_value(f"FROM {values} WHERE regexp_full_match(value, $1) LIMIT 1", ROUNDED_PATTERN):
        raise DglsessError(
            f"Column {name!r} holds {value}: a spreadsheet or a float column rounded its long ids, "
            f"and the digits are gone. Export it again as text, or choose another {get_flag(role)}."
        )


def _strip_zero_fractions(database: Database, events: EventTable, column: str, values: str) -> bool:
    """Read 12345.0 as 12345 if every value of the column is a whole number. Return whether any value changed."""
    pattern = quote_literal(INTEGER_PATTERN)
    has_fraction = f"SELECT 1 FROM {values} WHERE contains(value, '.') AND regexp_full_match(value, {pattern}) LIMIT 1"
    has_other = f"""SELECT 1 FROM {events}
        WHERE NOT regexp_full_match({column}, {pattern}) AND NOT list_contains($1, lower({column})) LIMIT 1"""
    if not database.fetch_value(has_fraction) or database.fetch_value(has_other, list(PLACEHOLDERS)):
        return False
    database.execute(f"UPDATE {events} SET {column} = split_part({column}, '.', 1) WHERE contains({column}, '.')")
    return True


def _clean_times(database: Database, events: EventTable, is_required: bool) -> None:
    """Clear the default values that stand for a missing time, then handle the events without one."""
    if database.fetch_value(f"SELECT 1 FROM {events} WHERE time < {DAY} LIMIT 1"):
        # Where times count from the start of the session or of the log, 0 is a time like any other.
        after_1971, others = database.fetch_row(
            f"SELECT count_if(time > {365 * DAY}), count_if(time BETWEEN {SECOND} AND {365 * DAY}) FROM {events}"
        )
        is_zero = f"time = -{SECOND} OR abs(time) < {DAY} AND time % {900 * SECOND} = 0"  # in any time zone
        if after_1971 > others:
            database.execute(f"UPDATE {events} SET time = NULL WHERE {is_zero} OR time < {YEAR_1901}")
    bounds = int(MIN_SECONDS * SECOND), int(MAX_SECONDS * SECOND)
    database.drop_rows("stray time", events, "time < {} OR time > {}".format(*bounds))
    if is_required:
        database.drop_rows("no time", events, "time IS NULL")
    else:  # such a session keeps the order of the file
        untimed = f"SELECT session FROM {events} WHERE time IS NULL"
        database.execute(f"UPDATE {events} SET time = NULL WHERE session IN ({untimed})")
