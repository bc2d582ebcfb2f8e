"""What a dataset's behavior and context codes mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from dglsess.data.ids import WHITESPACE, normalize_boolean
from dglsess.data.vocabulary import Vocabulary

MISSING = 0  # the code of an absent context value
QUARTER_HOUR = 900  # every time zone's offset is a multiple of it

# name -> (the number of values, the value of a local time)
CALENDAR: dict[str, tuple[int, Callable[[datetime], int]]] = {
    "weekday": (7, lambda local: local.weekday()),
    "part of day": (6, lambda local: local.hour // 4),
    "part of month": (6, lambda local: min((local.day - 1) // 5, 5)),
}


@dataclass(frozen=True)
class Schema:
    """The behaviors and context factors of a log. The calendar factors come before the columns.

    Args:
        behaviors: The names, in the order of their codes.
        target: The behavior to predict.
        chain: The behavior whose events chain a session's graph.

    Example:
        >>> Schema(behaviors=["view", "cart"], target="cart", chain="view").target_code
        1
    """

    behaviors: list[str]
    target: str
    chain: str
    timed: bool = False
    timezone: str = "UTC"
    calendar: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)  # context column -> its common values

    @cached_property
    def behavior_vocabulary(self) -> Vocabulary:
        return Vocabulary(self.behaviors)

    @property
    def target_code(self) -> int:
        return self.behavior_vocabulary.get_index(self.target)

    @property
    def chain_code(self) -> int:
        return self.behavior_vocabulary.get_index(self.chain)

    @property
    def factors(self) -> dict[str, int]:
        """The number of values of each context factor. Codes start at 1; a column's last is 'any other'."""
        calendar = {name: CALENDAR[name][0] for name in self.calendar}
        return calendar | {f"column {name}": len(values) + 1 for name, values in self.columns.items()}

    def encode_context_value(self, column: str, value: Any) -> int:
        """Return the code of a context column's value: `MISSING` for none, and the last code for a rare one."""
        vocabulary = self._context_vocabularies[column]
        text = vocabulary.resolve_id(value, [value.strip(WHITESPACE)] if isinstance(value, str) else [])
        return MISSING if text is None else vocabulary.get_index(normalize_boolean(text), len(vocabulary)) + 1

    def encode_calendar(self, time: np.ndarray) -> np.ndarray:
        """Return the calendar codes [events, calendar factors] of times in seconds."""
        if not self.calendar:
            return np.zeros((len(time), 0), dtype=np.int16)
        quarter = np.floor(time / QUARTER_HOUR)
        changes = np.flatnonzero(np.diff(quarter, prepend=np.nan) != 0)  # most events share the previous one's
        distinct, index = np.unique(quarter[changes], return_inverse=True)
        table = np.array([self._encode_time(each * QUARTER_HOUR) for each in distinct.tolist()], dtype=np.int16)
        return table.reshape(-1, len(self.calendar)).take(index.repeat(np.diff(changes, append=len(time))), axis=0)

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {
            "behaviors": self.behaviors,
            "target": self.target,
            "chain": self.chain,
            "timed": self.timed,
            "timezone": self.timezone,
            "calendar": self.calendar,
            "columns": self.columns,
        }

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_manifest`."""
        keys = ("behaviors", "target", "chain", "timed", "timezone", "calendar", "columns")
        return cls(*(stored[key] for key in keys))

    @cached_property
    def _context_vocabularies(self) -> dict[str, Vocabulary]:
        return {name: Vocabulary(map(normalize_boolean, values)) for name, values in self.columns.items()}

    def _encode_time(self, seconds: float) -> list[int]:
        if math.isnan(seconds):
            return [MISSING] * len(self.calendar)
        local = datetime.fromtimestamp(seconds, ZoneInfo(self.timezone))
        return [CALENDAR[name][1](local) + 1 for name in self.calendar]
