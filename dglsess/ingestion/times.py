"""A log's time column: the SQL fast path of `parse_time`, and the validation of numeric times."""

import math
import re
from collections.abc import Sequence

import numpy as np

from dglsess.data.options import Reading
from dglsess.data.times import EPOCH_UNITS, MAX_SECONDS, TimeFormatError, parse_request_time, parse_time
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.tables import SECOND, EventTable, ReadMode

PARSE_CHUNK_SIZE = 200_000
CLOCK_PATTERN = re.compile(r"\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp][Mm])?\s*(Z|UTC|[-+]\d\d:?\d\d)?\s*")
DATE_SPECIFIERS = re.compile(r"%-?[YyGcxs]")
# Numbers that are really dates -> their --time-format.
NUMERIC_DATE_PATTERNS = {
    r"(19|20)\d\d(0\d|1[0-2])[0-3]\d": "%Y%m%d",
    r"(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d": "%Y%m%d%H%M%S",
    r"(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d[0-5]\d": "%Y%m%d%H%M",
    r"[34]\d{4}(\.\d+)?": "days",
}


def build_time_sql(text: str, zone: str, time_format: str | None) -> str:
    """Return SQL for the microseconds of the common forms of `text`. It is NULL where `parse_time` must decide."""
    number = f"TRY_CAST({text} AS DOUBLE)"
    if time_format in EPOCH_UNITS:
        return f"TRY_CAST({number} * {EPOCH_UNITS[time_format][1]} AS BIGINT)"
    if time_format == "days" or "%Z" in (time_format or ""):  # DuckDB reads BST as the zone of Bangladesh
        return "NULL::BIGINT"
    # A plain TIMESTAMP is much faster to parse, and is right where the zone is UTC.
    local_type = "TIMESTAMP" if zone == "UTC" else "TIMESTAMPTZ"
    if time_format:
        return f"epoch_us(try_strptime(trim({text}), {quote_literal(time_format)})::TIMESTAMPTZ)"
    unit = " ".join(f"WHEN abs({number}) < {bound} THEN {size}" for bound, size in EPOCH_UNITS.values())
    return f"""CASE
        WHEN {text} NOT LIKE '____-__-__%' THEN TRY_CAST({number} * CASE {unit} END AS BIGINT)
        WHEN suffix({text}, 'Z') OR suffix({text}, ' UTC') OR suffix({text}, '+00')
            THEN epoch_us(TRY_CAST({text} AS TIMESTAMP))
        WHEN strlen({text}) = 10 OR {text} LIKE '___________%:__:__' AND strlen({text}) = 19
            OR regexp_full_match({text}, '.{{11}}[0-9:.]+') THEN epoch_us(TRY_CAST({text} AS {local_type}))
        WHEN regexp_full_match({text}, '.{{11}}[0-9:.]+[-+][0-9:]+') THEN epoch_us(TRY_CAST({text} AS TIMESTAMPTZ))
    END"""


def parse_remaining_times(
    database: Database, events: EventTable, first_row: int, texts: str, source: str, reading: Reading, mode: ReadMode
) -> None:
    """Fill the times from `first_row` on that the fast path left NULL, calling `parse_time` once for each text.

    `texts` is a query for those rows' times as written, in the column `text`.
    """
    unparsed_rows = f"SELECT rowid FROM {events} WHERE rowid >= {first_row} AND time IS NULL"
    if database.fetch_value(f"{unparsed_rows} LIMIT 1") is None:
        return
    database.execute(
        f"""CREATE TABLE unparsed AS FROM (SELECT text, row_number() OVER () - 1 + {first_row} AS row FROM ({texts}))
        WHERE text IS NOT NULL AND row IN ({unparsed_rows});
        CREATE TABLE texts AS SELECT text, min(row) AS first FROM unparsed GROUP BY text ORDER BY first;
        CREATE TABLE parsed (text_index BIGINT, seconds DOUBLE)"""
    )
    parse = parse_time if mode is ReadMode.TRAINING else parse_request_time
    for start in range(0, database.fetch_value("SELECT count(*) FROM texts"), PARSE_CHUNK_SIZE):
        chunk, seconds = f"FROM texts WHERE rowid >= {start} AND rowid < {start + PARSE_CHUNK_SIZE}", []
        for text, row in database.execute(chunk).fetchall():
            try:
                seconds.append(parse(text, reading.timezone, reading.time_format))
            except TimeFormatError as error:
                location = f"column {reading.time!r}, data row {row - first_row + 1:,} of {source}"
                raise DglsessError(f"The time {text[:60]!r} ({location}) {error.problem}") from None
        values = np.array(seconds).clip(-2 * MAX_SECONDS, 2 * MAX_SECONDS)
        database.connection.register("chunk", {"text_index": start + np.arange(len(values)), "seconds": values})
        database.execute("INSERT INTO parsed FROM chunk")
    database.execute(
        f"""UPDATE {events} SET time = TRY_CAST(seconds * {SECOND} AS BIGINT)
        FROM unparsed JOIN texts USING (text) JOIN parsed ON text_index = texts.rowid WHERE row = {events}.rowid;
        DROP TABLE unparsed; DROP TABLE texts; DROP TABLE parsed"""
    )


def are_clock_times(values: Sequence[str]) -> bool:
    """Return whether most `values` are times of day without a date."""
    return 2 * sum(bool(CLOCK_PATTERN.fullmatch(value)) for value in values) > len(values)


def are_event_times(values: Sequence[str], allow_numbers: bool) -> bool:
    """Return whether most `values` are dates or times since 1990. Epoch numbers count only if `allow_numbers`."""

    def is_time(value: str) -> bool:
        if re.match(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d)(\b|T)", value):
            return True
        try:
            return allow_numbers and (6.3e8 < parse_time(value) < 4.1e9 or bool(re.fullmatch(r"20\d{6}", value)))
        except TimeFormatError:
            return allow_numbers and bool(re.search(r"\b(19|20)\d\d\b.*\d:\d\d|\d:\d\d.*\b(19|20)\d\d\b", value))

    return 2 * sum(map(is_time, values)) > len(values)


def validate_numeric_times(values: Sequence[str], column: str, time_format: str | None) -> None:
    """Raise for numbers that would pass for epoch times but are dates, or have lost their last digits."""
    distinct = sorted({value.strip() for value in values} - {"", "0", column})
    for pattern, suggestion in NUMERIC_DATE_PATTERNS.items() if distinct and not time_format else ():
        if all(re.fullmatch(pattern, value) for value in distinct):
            raise DglsessError(
                f"Times such as {distinct[0]} in column {column!r} look like dates written as numbers. "
                f"Give --time-format {suggestion} if they are, or --time-format s if they are seconds."
            )
    try:
        numbers = np.array([number for value in distinct if 2**29 < (number := float(value)) < math.inf])
    except ValueError:
        return
    # Midnights are multiples of 128 seconds, so float32 holds them exactly too.
    is_float32 = len(numbers) >= 5 and (numbers.astype(np.float32) == numbers).all() and (numbers % 60).any()
    is_rounded = len(numbers) and all(re.fullmatch(r"\d([.,]\d{1,7})?[eE]\+?\d+", value) for value in distinct)
    # float32's shortest decimal form has up to 8 significant digits.
    digit_counts = [len(f"{number:.0f}".rstrip("0")) for number in numbers]
    is_shortest = len(numbers) >= 30 and max(digit_counts) == 8 and all(float(str(np.float32(n))) == n for n in numbers)
    if is_float32 or is_rounded or is_shortest:
        raise DglsessError(
            f"Times such as {distinct[0]} in column {column!r} were rounded to float32 or by a spreadsheet, so the "
            "order of a session's events is lost. Export them again as integers, float64 or text, "
            "or give --time none to use the order of the rows."
        )
