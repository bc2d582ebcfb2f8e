"""Matching column names in any spelling."""

import re
from collections.abc import Sequence


def normalize_column_name(name: str) -> str:
    """Return a column's name without letter case, spaces, punctuation or RecBole's `:type` suffix."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?\s*$", "", name)).lower()


def find_column(names: Sequence[str], requested: str) -> str | None:
    """Return the column called `requested`: exactly if there is one, and otherwise in any spelling."""
    if requested in names:
        return requested
    normalized = normalize_column_name(requested)
    return next((name for name in names if normalize_column_name(name) == normalized), None)
