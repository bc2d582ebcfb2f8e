"""A request's `filter`: conditions on item attributes, given as data and evaluated to a mask.

    {"brand": "asus", "category": {"in": ["a", "b"]}, "price": {"gte": 20, "lt": 300}}

All entries must hold. A bare value means `eq`, and a bare list `in`. `and` and `or` take a list of filters, and `not`
takes one. A list attribute matches if any of its values does. A missing value equals only null, and fails every
comparison.
"""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dglsess.data.catalog import Attribute
from dglsess.errors import DglsessError, build_unknown_name_error

MAX_DEPTH = 5  # levels of `and`, `or` and `not`
MAX_CONDITION_COUNT = 64  # in one filter, nested filters included
MAX_VALUE_COUNT = 10_000  # in one filter
COMPARISONS = {"gt": np.greater, "gte": np.greater_equal, "lt": np.less, "lte": np.less_equal}
OPERATORS = ("eq", "ne", "in", "not_in", *COMPARISONS)
BOOLEAN_LABELS = {True: ("true", "t", "yes", "y", "1"), False: ("false", "f", "no", "n", "0")}


@dataclass(frozen=True)
class Condition:
    """One test of an attribute."""

    name: str
    operator: str  # `in`, or a key of `COMPARISONS`
    values: tuple[str | float | None, ...]

    def compute_mask(self, attributes: Mapping[str, Attribute], row_count: int) -> np.ndarray:
        """Return [rows + 1] whether each catalog row passes. The last entry is for an item without a row."""
        attribute = attributes[self.name]
        if self.operator in COMPARISONS:
            return COMPARISONS[self.operator](attribute.first_values, np.array(self.values[0]))
        values = {value for value in self.values if value is not None}
        if attribute.type == "number":
            mask = np.isin(attribute.first_values, np.array(list(values), dtype=np.float64))
        else:
            is_selected = np.array([*map(values.__contains__, attribute.labels), False])
            if attribute.type == "list":
                mask = np.zeros(row_count + 1, dtype=bool)
                mask[attribute.rows[is_selected[attribute.data]]] = True
            else:
                mask = is_selected[attribute.first_values]
        if None in self.values:
            mask |= np.append(np.diff(attribute.offsets) == 0, True)
        return mask


@dataclass(frozen=True)
class Combination:
    """A validated filter. It is hashable, so it is also the key of its cached mask."""

    operator: str  # `and`, `or` or `not`
    operands: tuple[Condition | Combination, ...]

    def compute_mask(self, attributes: Mapping[str, Attribute], row_count: int) -> np.ndarray:
        """As `Condition.compute_mask`."""
        masks = (operand.compute_mask(attributes, row_count) for operand in self.operands)
        if self.operator == "or":
            return reduce(np.logical_or, masks, np.zeros(row_count + 1, dtype=bool))
        mask = reduce(np.logical_and, masks, np.ones(row_count + 1, dtype=bool))
        return ~mask if self.operator == "not" else mask


def get_attribute(attributes: Mapping[str, Attribute], name: Any) -> Attribute:
    """Return the attribute `name`. Raises `DglsessError` with the known names if there is none."""
    if not attributes:
        raise DglsessError(f"Unknown attribute {name!r}: the run has no item attributes. Give a table with --items.")
    if not isinstance(name, str) or name not in attributes:
        raise build_unknown_name_error("attribute", str(name), attributes)
    return attributes[name]


def parse_filter(value: Any, attributes: Mapping[str, Attribute]) -> Combination:
    """Validate a filter. Raises `DglsessError` if it is malformed, exceeds a limit or names an unknown attribute."""
    return _FilterParser(attributes).parse_object(value, 0)


class _FilterParser:
    def __init__(self, attributes: Mapping[str, Attribute]) -> None:
        self.attributes, self.condition_count, self.value_count = attributes, 0, 0

    def parse_object(self, value: Any, depth: int) -> Combination:
        if not isinstance(value, Mapping):
            raise DglsessError(f'A filter is an object such as {{"brand": "asus"}}, not {reprlib.repr(value)}.')
        if depth > MAX_DEPTH:
            raise DglsessError(f"A filter may nest and, or and not at most {MAX_DEPTH} levels deep.")
        if not value:
            self._count_condition(0)
        operands: list[Condition | Combination] = []
        for name, test in value.items():
            if name in ("and", "or", "not") and name not in self.attributes:
                self._count_condition(0)
                if name != "not" and not isinstance(test, list | tuple):
                    raise DglsessError(f"{name!r} in a filter takes a list of filters, not {reprlib.repr(test)}.")
                nested = [test] if name == "not" else test
                operands.append(Combination(name, tuple(self.parse_object(each, depth + 1) for each in nested)))
                continue
            get_attribute(self.attributes, name)
            tests = test if isinstance(test, Mapping) else {"in" if _is_list(test) else "eq": test}
            if not tests:
                raise DglsessError(f"The filter on {name!r} has no operator. Choose from: {', '.join(OPERATORS)}.")
            operands += [self._parse_condition(name, operator, operand) for operator, operand in tests.items()]
        return Combination("and", tuple(operands))

    def _parse_condition(self, name: str, operator: Any, operand: Any) -> Condition | Combination:
        if operator not in OPERATORS:
            raise build_unknown_name_error("filter operator", str(operator), OPERATORS)
        takes_list, attribute = operator in ("in", "not_in"), self.attributes[name]
        if takes_list and not _is_list(operand):
            raise DglsessError(f"{operator!r} on {name!r} takes a list of values, not {reprlib.repr(operand)}.")
        operands = operand if takes_list else [operand]
        self._count_condition(len(operands))
        if operator in COMPARISONS:
            if attribute.type != "number":
                raise DglsessError(f"{operator!r} needs a number attribute, but {name!r} has type {attribute.type}.")
            return Condition(name, operator, (_parse_number(name, operand),))
        values = tuple(value for each in operands for value in _parse_value(name, attribute, each))
        condition = Condition(name, "in", values)
        return Combination("not", (condition,)) if operator in ("ne", "not_in") else condition

    def _count_condition(self, value_count: int) -> None:
        self.condition_count += 1
        self.value_count += value_count
        if self.condition_count > MAX_CONDITION_COUNT:
            raise DglsessError(f"A filter may have at most {MAX_CONDITION_COUNT} conditions.")
        if self.value_count > MAX_VALUE_COUNT:
            raise DglsessError(f"A filter may have at most {MAX_VALUE_COUNT} values.")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) == 1


def _parse_number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if math.isnan(number):
        raise DglsessError(f"The filter on the number attribute {name!r} needs a number, not {reprlib.repr(value)}.")
    return number


def _parse_value(name: str, attribute: Attribute, value: Any) -> list[str | float | None]:
    """Return the stored values that equal `value`. Labels are strings, so a boolean or a number has several."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None:
        return [None]
    if attribute.type == "number":
        return [_parse_number(name, value)]
    if isinstance(value, str):
        return [value]
    if isinstance(value, bool):
        return [form for label in BOOLEAN_LABELS[value] for form in (label, label.title(), label.upper())]
    if isinstance(value, int | float) and abs(value) < 1e100:
        return [str(int(value)), f"{int(value)}.0"] if value == int(value) else [str(value)]
    raise DglsessError(f"The filter on {name!r} needs a string, number, boolean or null, not {reprlib.repr(value)}.")
