"""The one parser of times, for logs, item tables and requests. `ingestion/times.py` has its SQL fast path."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from dglsess.data.ids import parse_id
from dglsess.errors import DglsessError

DAY_SECONDS = 86_400
# An epoch number's unit follows from its size: unit -> (the exclusive bound of its numbers, its microseconds).
EPOCH_UNITS = {"s": (1e11, 1e6), "ms": (1e14, 1e3), "us": (1e17, 1.0), "ns": (1e20, 1e-3)}
SPREADSHEET_EPOCH = 25569  # 1970-01-01, as spreadsheets count days
MIN_SECONDS, MAX_SECONDS = -6.2e10, 2.5e11  # about the years 5 and 9900
# The zone abbreviations with one common meaning -> hours from UTC. BST, CST and IST have several.
ZONE_OFFSETS = {
    **dict.fromkeys(["Z", "UTC", "GMT", "WET"], 0),
    **{"WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3},
    **{"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
}
ISO_PATTERN = re.compile(
    r"""(?P<year>\d{4}) (?: [-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?) | (?P<basic_month>\d\d)(?P<basic_day>\d\d) )
    (?: (?:T|\s+) (?P<hour>\d\d?) (?: :?(?P<minute>\d\d) (?: :?(?P<second>\d\d) (?:[.,](?P<fraction>\d+))? )? )?
        \s* (?P<meridiem>[AP]M\b)? )?
    \s* (?P<zone>[-+A-Z].*)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)? ?([-+])([01]?\d):?([0-5]\d)?(?::00)?(?: ?[\[(]?[A-Za-z].*)?")


class TimeFormatError(DglsessError):
    """A time that cannot be parsed. `problem` completes a sentence that starts with the value."""

    def __init__(self, value: Any, problem: str) -> None:
        super().__init__(f"The time {str(value)[:60]!r} {problem}")
        self.problem = problem


def parse_time(value: Any, zone: str = "UTC", time_format: str | None = None) -> float:
    """Return a time in seconds since 1970, or NaN if it is missing.

    Args:
        value: ISO 8601 text, an epoch number in any unit, a `datetime`, or text in `time_format`.
        zone: The time zone of a value that names none.
        time_format: A strptime format, a unit of `EPOCH_UNITS`, or `days` for a spreadsheet's serial dates.
            Without it, the default forms are read.

    Raises:
        TimeFormatError: The value has another form, or its zone name is ambiguous.

    Example:
        >>> parse_time("1970-01-02 01:00 +0100"), parse_time("02/01/1970", time_format="%d/%m/%Y")
        (86400.0, 86400.0)
    """
    if isinstance(value, date | np.datetime64):
        value, time_format = str(value), None
    text = parse_id(value)
    if text is None or text.startswith("0000-00-00"):  # MySQL's missing date
        return math.nan
    try:
        if time_format and "%" in time_format:
            return _parse_formatted(text, zone, time_format)
        with suppress(ValueError):
            return _convert_number(float(text), zone, time_format)
        if not time_format:
            return _parse_iso(text, zone)
    except ValueError, OverflowError, re.PatternError:
        pass
    raise TimeFormatError(value, _describe_mismatch(text, time_format))


def parse_request_time(value: Any, zone: str, time_format: str | None) -> float:
    """Like `parse_time`, but a run that has a `time_format` also reads the default forms."""
    if time_format:
        with suppress(TimeFormatError):
            if not abs(seconds := parse_time(value, zone, time_format)) > MAX_SECONDS:
                return seconds
    try:
        seconds = parse_time(value, zone)
    except TimeFormatError as error:
        if "zone name" in error.problem:
            raise
        other_form = f", and does not fit the run's --time-format {time_format!r}" if time_format else ""
        raise TimeFormatError(value, f"is neither ISO 8601 nor an epoch number{other_form}.") from None
    if seconds < MIN_SECONDS or seconds > MAX_SECONDS:
        raise TimeFormatError(value, "is outside the years 5 to 9900.")
    return seconds


def _convert_number(number: float, zone: str, time_format: str | None) -> float:
    if time_format == "days":  # a spreadsheet holds local times
        local = datetime(1970, 1, 1) + timedelta(seconds=round((number - SPREADSHEET_EPOCH) * DAY_SECONDS, 3))
        return _localize(local, ZoneInfo(zone))
    units = [EPOCH_UNITS[time_format]] if time_format else [u for u in EPOCH_UNITS.values() if abs(number) < u[0]]
    if not units:
        raise OverflowError
    return round(number * units[0][1]) / 1e6


def _parse_iso(text: str, zone: str) -> float:
    match = ISO_PATTERN.fullmatch(text)
    if match is None:
        raise ValueError(text)
    month, day = match["month"] or match["basic_month"], match["day"] or match["basic_day"]
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].upper() == "PM")
    microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
    local = datetime(int(match["year"]), int(month), int(day), hour, minute, second, microsecond)
    return _localize(local, _resolve_zone(text, match["zone"], local, zone))


def _parse_formatted(text: str, zone: str, time_format: str) -> float:
    zone_name, local_text = None, text
    if "%Z" in time_format and (match := re.search(r"\b[A-Z][A-Za-z_]*(/[\w/+-]+|[A-Z]T|TC)\b", text)):
        zone_name, local_text = match[0], text.replace(match[0], "Z")
    if "%n" in time_format:
        local_text = re.sub(r"([.,]\d{6})\d{1,3}", r"\1", local_text)
    local = datetime.strptime(local_text, _translate_format(time_format))
    return local.timestamp() if local.tzinfo else _localize(local, _resolve_zone(text, zone_name, local, zone))


@cache
def _translate_format(time_format: str) -> str:
    """Translate the specifiers that DuckDB's strptime has and Python's lacks."""
    return re.sub("%[gn]", "%f", time_format).replace("%-", "%").replace("%Z", "Z")


def _resolve_zone(text: str, name: str | None, local: datetime, default_zone: str) -> tzinfo:
    default = ZoneInfo(default_zone)
    if name is None:
        return default
    if match := OFFSET_PATTERN.fullmatch(name):
        return timezone(timedelta(hours=int(match[2]), minutes=int(match[3] or 0)) * (-1 if match[1] == "-" else 1))
    for candidate in (local.replace(tzinfo=default, fold=fold) for fold in (0, 1)):
        if candidate.tzname() == name:
            return timezone(candidate.utcoffset() or timedelta())
    if name.upper() in ZONE_OFFSETS:
        return timezone(timedelta(hours=ZONE_OFFSETS[name.upper()]))
    if "/" in name and name in get_zone_names():
        return ZoneInfo(name)
    raise TimeFormatError(
        text,
        f"has the ambiguous or unknown zone name {name!r}. Write an offset such as +01:00, "
        "or give the --timezone that uses this name, such as Europe/London for BST.",
    )


@cache
def get_zone_names() -> set[str]:
    """Return the IANA time zone names."""
    return available_timezones()


def _localize(local: datetime, zone: tzinfo) -> float:
    """Where daylight saving time gives a local time two readings, take the later, as DuckDB does."""
    return max(local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))


def _describe_mismatch(text: str, time_format: str | None) -> str:
    if time_format:
        return f"does not fit --time-format {time_format!r}."
    if match := re.fullmatch(r"\d\d?([-/.])\d\d?[-/.](\d{2,4})(.*)", text):
        separator, year = match[1], "%Y" if len(match[2]) == 4 else "%y"
        clock = ["", " %H:%M", " %H:%M:%S"][min(match[3].count(":"), 2)]
        clock = clock.replace("%H", "%I") + " %p" if "M" in match[3].upper() else clock
        day_first, month_first = (separator.join([*order, year]) + clock for order in (["%d", "%m"], ["%m", "%d"]))
        return (
            "does not say whether the day or the month comes first. "
            f"Give --time-format '{day_first}' or --time-format '{month_first}'."
        )
    return "is neither ISO 8601 nor an epoch number. Correct it, or give --time-format."


def format_date(seconds: float, zone: str = "UTC") -> str:
    """Return the ISO date of a time in `zone`."""
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(ZoneInfo(zone)).date().isoformat()
