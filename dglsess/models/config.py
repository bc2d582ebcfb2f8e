"""Typed settings: declared beside each model, validated when they are parsed."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from dglsess.errors import DglsessError, build_unknown_name_error

RECIPES = ("default", "best", "paper")
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(
    default: Any, description: str, minimum: float = 0, maximum: float = math.inf, *, updatable: bool = False
) -> Any:
    """Declare a field of a `Config` that `--set` can change.

    Args:
        default: The value when neither the recipe nor the user sets one.
        description: The text that `dglsess models` shows.
        minimum: The smallest valid value of a number.
        maximum: The largest valid value of a number.
        updatable: Whether `train --from` may change it. Leave it false if stored weights or counts depend on it.

    Example:
        >>> @dataclass(frozen=True)
        ... class DecayConfig(Config):
        ...     decay: float = setting(0.7, "an event's weight, relative to the next one's", 0, 1)
        >>> DecayConfig().with_settings({"decay": "0.5"}).decay
        0.5
    """
    metadata = {"about": description, "minimum": minimum, "maximum": maximum, "updatable": updatable}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Config:
    """The settings that every model has. A subclass adds its own with `setting`."""

    max_length: int = setting(50, "the model sees this many of a prefix's last events", 1, 1000)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy with the values of `settings`.

        Args:
            settings: Values by name. A value may be text, as typed after `--set`.

        Raises:
            DglsessError: A name is unknown, or a value has the wrong type or is out of range.

        Example:
            >>> Config().with_settings({"max-length": "10"})
            Config(max_length=10)
        """
        fields = {field.name: field for field in dataclasses.fields(self)}
        hints = typing.get_type_hints(type(self))
        changes = {}
        for key, value in settings.items():
            name = key.replace("-", "_")
            if name not in fields:
                raise build_unknown_name_error("setting", key, fields)
            changes[name] = _parse_value(name, str(value).strip(), hints[name], fields[name].metadata)
        return dataclasses.replace(self, **changes)

    @classmethod
    def list_updatable_settings(cls) -> list[str]:
        """Return the sorted names of the settings that `train --from` may change."""
        return sorted(field.name for field in dataclasses.fields(cls) if field.metadata.get("updatable"))


def _parse_value(name: str, text: str, value_type: Any, metadata: Mapping[str, Any]) -> Any:
    if typing.get_origin(value_type) is Literal:
        if text not in typing.get_args(value_type):
            raise build_unknown_name_error(name, text, typing.get_args(value_type))
        return text
    if value_type is str:
        return text
    if value_type is bool:
        if text.lower() not in BOOLEANS:
            raise DglsessError(f"The setting {name} takes true or false, not {text!r}.")
        return BOOLEANS[text.lower()]
    minimum, maximum = metadata.get("minimum", -math.inf), metadata.get("maximum", math.inf)
    try:
        number = value_type(text)
    except ValueError:
        number = math.nan
    if not (minimum <= number <= maximum and abs(number) < 1e100):
        noun = "a whole number" if value_type is int else "a number"
        span = f"from {minimum:g} to {maximum:g}" if math.isfinite(maximum) else f"of at least {minimum:g}"
        raise DglsessError(f"The setting {name} takes {noun} {span}, not {text!r}.")
    return number
