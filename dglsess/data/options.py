"""The options of `preprocess`: how to read a log, and how to split it."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from fractions import Fraction
from typing import Any, Self

from dglsess.data.times import EPOCH_UNITS, TimeFormatError, get_zone_names, parse_request_time
from dglsess.errors import DglsessError, build_unknown_name_error

MAX_BEHAVIORS = 16
MAX_CONTEXT_COLUMNS = 8
DEFAULT_GAP = "30m"
PROTOCOLS = ("default", "paper")
TIE_ORDERS = ("file", "reversed")
ATTRIBUTE_TYPES = ("category", "list", "number", "text", "id", "ignore")
DUPLICATE_ACTIONS = ("keep", "drop")
DURATION_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
SIZE_UNITS = {"mb": 10**6, "gb": 10**9, "mib": 2**20, "gib": 2**30, "m": 10**6, "g": 10**9}


@dataclass(frozen=True)
class Reading:
    """How a log's rows become events. A run stores it, to read new logs in the same way.

    Each field is the `preprocess` flag of that name, and None leaves the choice to detection.

    Raises:
        DglsessError: A value is invalid. The message names its flag.

    Example:
        >>> Reading(rename={"Add To Cart": "cart"}).normalize_behavior(" add to cart ")
        'cart'
    """

    format: str | None = None
    session: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    behavior: str | None = None
    context: Sequence[str] = ()
    gap: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    timezone: str = "UTC"
    time_format: str | None = None
    encoding: str | None = None
    header: Sequence[str] = ()
    date: str | None = None
    keep_id: Sequence[str] = ()
    baskets: bool = False
    ties: str | None = None
    duplicates: str | None = None
    attribute: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("context", "ignore", "header", "keep_id", "attribute"):  # a single name needs no list around it
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(map(str, value)))
        object.__setattr__(self, "attribute", tuple(dict.fromkeys(self.attribute)))
        if not isinstance(self.rename, Mapping):
            raise DglsessError(f"rename takes a dict such as {{'1': 'view'}}, not {self.rename!r}.")
        object.__setattr__(self, "rename", {str(old): str(new) for old, new in self.rename.items()})
        if len(self.context) > MAX_CONTEXT_COLUMNS:
            raise DglsessError(f"{len(self.context)} context columns given; the limit is {MAX_CONTEXT_COLUMNS}.")
        if self.timezone != "UTC" and self.timezone not in get_zone_names():
            raise DglsessError(f"Unknown --timezone {self.timezone!r}. Give a name such as Europe/Berlin or UTC.")
        if not all(map(normalize_name, self.rename.values())):
            raise DglsessError("--rename needs a new name. To leave a behavior out, give --ignore.")
        for name, choices in (("ties", TIE_ORDERS), ("duplicates", DUPLICATE_ACTIONS)):
            if (value := getattr(self, name)) not in (None, *choices):
                raise build_unknown_name_error(f"--{name}", str(value), choices)
        if self.time_format and "%" not in self.time_format and self.time_format not in (*EPOCH_UNITS, "days"):
            raise DglsessError(
                f"--time-format takes a strptime format such as '%d/%m/%Y %H:%M', or one of s, ms, us, ns and days, "
                f"not {self.time_format!r}."
            )
        parse_quantity(self.gap or DEFAULT_GAP, DURATION_UNITS, "--gap", DEFAULT_GAP)

    @property
    def gap_seconds(self) -> float:
        """The inactivity that ends a user's session."""
        return parse_quantity(self.gap or DEFAULT_GAP, DURATION_UNITS, "--gap", DEFAULT_GAP)

    def validate_behavior_names(self, spellings: Iterable[str]) -> None:
        """Raise for a mistyped --rename or --ignore. A name that resembles no behavior may be absent from one log."""
        present = {normalize_name(spelling) for spelling in spellings}
        for old, new in self.rename.items():
            if "=" in new:
                raise DglsessError(f"--rename {old}={new} holds several renames. Repeat the flag for each.")
        unchanged = [name for name in present if self.normalize_behavior(name) == name]
        for name in set(map(normalize_name, [*self.rename, *self.ignore])) - present:
            if present.intersection(map(normalize_name, name.split(","))):
                raise DglsessError(f"{name!r} lists several behaviors. Repeat --ignore or --rename for each.")
            if difflib.get_close_matches(name, unchanged, cutoff=0.75):
                raise build_unknown_name_error("behavior", name, sorted(present))

    def normalize_behavior(self, spelling: str) -> str | None:
        """Return a behavior's name after trimming, lowercasing and renaming, or None if it is ignored."""
        original = normalize_name(spelling)
        name = {normalize_name(old): normalize_name(new) for old, new in self.rename.items()}.get(original, original)
        return None if {name, original} & set(map(normalize_name, self.ignore)) else name

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {
            "format": self.format,
            "session": self.session,
            "user": self.user,
            "item": self.item,
            "time": self.time,
            "date": self.date,
            "behavior": self.behavior,
            "context": self.context,
            "gap": self.gap,
            "rename": self.rename,
            "ignore": self.ignore,
            "timezone": self.timezone,
            "time_format": self.time_format,
            "encoding": self.encoding,
            "header": self.header,
            "keep_id": self.keep_id,
            "baskets": self.baskets,
            "ties": self.ties,
            "duplicates": self.duplicates,
        } | ({"attribute": self.attribute} if self.attribute else {})  # an empty key would change every fingerprint

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_manifest`. The keys are the released option names, so they are the constructor's too."""
        return cls(**stored)


@dataclass(frozen=True)
class SplitOptions:
    """Which events become training, validation and test samples. Each field is the `preprocess` flag of that name.

    Raises:
        DglsessError: A value is invalid. The message names its flag.
    """

    protocol: str = "default"
    fraction: str | float = 1
    target: str | None = None
    chain: str | None = None
    min_item_count: int | None = None
    max_session_events: int = 5000
    test_days: float | None = None
    since: str | date | None = None
    until: str | date | None = None

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise build_unknown_name_error("protocol", self.protocol, PROTOCOLS)
        if not 0 < self.exact_fraction <= 1:
            raise DglsessError(f"--fraction takes a number above 0 and up to 1, such as 1/64, not {self.fraction!r}.")
        if self.test_days is not None and not 0 < self.test_days < 36_500:
            raise DglsessError(f"--test-days takes a positive number of days, not {self.test_days}.")

    @property
    def exact_fraction(self) -> Fraction:
        """`fraction` as a number, or 0 if it is invalid."""
        try:
            return Fraction(str(self.fraction))
        except ValueError, ZeroDivisionError:
            return Fraction(0)

    def parse_time_range(self, zone: str) -> tuple[float, float]:
        """Return the inclusive bounds of `since` and `until` in seconds. A date covers its whole day in `zone`."""
        first = -math.inf if self.since is None else _parse_bound("--since", self.since, zone, is_end=False)
        last = math.inf if self.until is None else _parse_bound("--until", self.until, zone, is_end=True)
        if first > last:
            raise DglsessError(f"--since {self.since} is after --until {self.until}.")
        return first, last

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {
            "protocol": self.protocol,
            "fraction": str(self.exact_fraction),
            "target": self.target,
            "chain": self.chain,
            "min_item_count": self.min_item_count,
            "max_session_events": self.max_session_events,
            "test_days": self.test_days,
            "since": self.since and str(self.since),
            "until": self.until and str(self.until),
        }


def _parse_bound(flag: str, value: str | date, zone: str, is_end: bool) -> float:
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d|\d{8}", text := str(value).strip()):
            midnight = date.fromisoformat(text) + timedelta(days=is_end)
            return parse_request_time(midnight, zone, None) - 1e-6 * is_end
        if (seconds := parse_request_time(text, zone, None)) > 10**6:  # not a year alone, or NaN
            return seconds
    except TimeFormatError, ValueError, OverflowError:
        pass
    raise DglsessError(f"{flag} takes a date such as 2026-01-31 or an ISO 8601 time, not {value!r}.")


def parse_memory_limit(limit: str) -> int:
    """Return --memory-limit in bytes."""
    size = int(parse_quantity(limit, SIZE_UNITS, "--memory-limit", "4GB"))
    if size < 500 * SIZE_UNITS["mb"]:
        raise DglsessError(f"--memory-limit must be at least 500MB, not {limit}.")
    return size


def parse_quantity(text: str, units: Mapping[str, int], flag: str, example: str) -> float:
    """Return a positive number with one of `units`, such as `30m`, in the base unit."""
    match = re.fullmatch(r"(\d{1,6}\.?\d*) ?([a-z]*)", str(text).strip().lower())
    if not match or match[2] not in units or not float(match[1]):
        raise DglsessError(f"{flag} takes a positive amount such as {example}, not {text!r}.")
    return float(match[1]) * units[match[2]]


def normalize_name(behavior: str) -> str:
    """Return a behavior's spelling trimmed, in lowercase and in Unicode's NFKC form."""
    return unicodedata.normalize("NFKC", behavior).strip().lower()
