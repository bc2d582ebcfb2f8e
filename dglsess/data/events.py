"""One event, as a caller gives it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from dglsess.errors import DglsessError


@dataclass(frozen=True)
class Event:
    """Something that a visitor did with an item.

    Args:
        item: The shop's id of the item.
        behavior: Such as `cart`. By default the run's chain behavior, which is usually views.
        time: ISO 8601 text, an epoch number, a `datetime`, or text in the run's --time-format.
        context: The values of the run's context columns, by name.

    Example:
        >>> Event.of(("42", "cart")) == Event("42", behavior="cart")
        True
    """

    item: str | int
    behavior: str | None = None
    time: str | float | date | None = None
    context: Mapping[str, Any] | None = field(default=None, hash=False)

    @classmethod
    def of(cls, value: Any) -> Event:
        """Convert an item id, an (item, behavior, time, context) tuple of any length, or a mapping of those names."""
        try:
            if isinstance(value, Event):
                return value
            if isinstance(value, Mapping):
                return cls(**value)
            return cls(*value) if isinstance(value, tuple | list) else cls(value)
        except TypeError as error:
            raise DglsessError(
                f"{value!r} is not an event: give item, and optionally behavior, time and context."
            ) from error
