"""The one parser of ids, for logs, item tables and requests."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dglsess.errors import DglsessError

# What exports write for a missing value, in lowercase.
PLACEHOLDERS = (
    *("na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "nil", "\\n", "undefined", "[object object]"),
    *("(not set)", "(none)", "(null)", "<null>", "00000000-0000-0000-0000-000000000000", "0" * 32),
)
WHITESPACE = " \t\u00a0"  # trimmed from both ends of an id
# These patterns run in Python and in DuckDB.
INTEGER_PATTERN = r"-?[0-9]+(\.0+)?"  # as a float column writes it too: 12345.0
ROUNDED_PATTERN = r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+"  # 1.48758E+18


def parse_id(value: Any, keep_ids: Collection[str] = ()) -> str | None:
    """Return an id as text, or None if it is missing.

    Args:
        value: Text, a number or a boolean.
        keep_ids: Placeholders such as `NULL` that are real ids.

    Example:
        >>> parse_id(" 007 "), parse_id(7.0), parse_id("undefined"), parse_id("NA", keep_ids=["NA"])
        ('007', '7', None, 'NA')
    """
    if not isinstance(value, str):
        value = _convert_scalar(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = str(value).strip(WHITESPACE)
    return text if text and (text.lower() not in PLACEHOLDERS or text in keep_ids) else None


def _convert_scalar(value: Any) -> Any:
    """Unwrap an array or tensor without dimensions. Raises `DglsessError` for a container."""
    if getattr(value, "ndim", 0) or isinstance(value, list | tuple | set | Mapping):
        raise DglsessError(f"{str(value)[:60]} is not a single id.")
    if hasattr(value, "numpy"):  # a tensor
        value = value.detach().cpu().numpy()
    if hasattr(value, "as_py"):  # an Arrow scalar
        value = value.as_py()
    value = value[()] if isinstance(value, np.ndarray) else value
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def validate_exact_float(value: Any) -> None:
    """Raise `DglsessError` for a float so large that it may have lost an id's digits."""
    value = _convert_scalar(value)
    if isinstance(value, float | np.floating) and abs(float(value)) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
        raise DglsessError(f"The id {value} is too large for its float type, and may be rounded. Give it as text.")


def strip_zero_fraction(text: str) -> str:
    """Return `12345` for `12345.0`, and any other text unchanged."""
    return text.partition(".")[0] if re.fullmatch(INTEGER_PATTERN, text) else text


def normalize_boolean(text: str) -> str:
    """Return `true` or `false` for any letter case of those, and any other text unchanged."""
    return text.lower() if text.lower() in ("true", "false") else text
