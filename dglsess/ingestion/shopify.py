"""Shopify's product export, which has a row for each variant or image and fills only a product's first row."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dglsess.data.names import normalize_column_name
from dglsess.ingestion.attribute_types import Cell, parse_number
from dglsess.ingestion.availability import is_availability_name

# These patterns match a whole normalized name, in the older and in the current export.
HANDLE_NAME = re.compile(r"(url)?handle")
OPTION_VALUE_NAME = re.compile(r"option\dvalue")
PRICE_NAME = re.compile(r"(variant)?price")
QUANTITY_NAME = re.compile(r"(variant)?inventory(qty|quantity)")
TRACKER_NAME = re.compile(r"(variant)?inventorytracker")
POLICY_NAME = re.compile(r"variantinventorypolicy|continuesellingwhenoutofstock")
OPERATIONAL_NAME = re.compile(
    r"variant(?!price$).*|(product)?image.*|seo.*|option\d(name|linkedto)|inventory.*|continueselling.*|weight.*"
    r"|costperitem|chargetax|taxcode|requiresshipping|fulfillmentservice|compareatprice.*|included.*"
)
DEFAULT_OPTION = "Default Title"

type Columns = dict[str, list[Cell]]


def is_shopify_table(names: Sequence[str]) -> bool:
    """Return whether these are the columns of a product export."""
    has_variants = any(re.match(r"variant|option\d", normalize_column_name(name)) for name in names)
    return has_variants and _find_name(names, HANDLE_NAME) is not None


def is_operational_column(name: str) -> bool:
    """Return whether a column concerns shipping, tax, images or search engines, and does not describe the product."""
    return bool(OPERATIONAL_NAME.fullmatch(normalize_column_name(name)))


def merge_variants(columns: Columns, ids: Sequence[str | None]) -> tuple[Columns, list[str], dict[str, list[Cell]]]:
    """Return one row for each id, the ids, and the availability columns over each id's variants.

    `ids` are the rows' handles, or their SKUs. A SKU takes the values that it lacks from its product's first row.
    """
    names = list(columns)
    handles = columns[_find_name(names, HANDLE_NAME) or ""]
    first_rows = {handle: row for row, handle in reversed(list(enumerate(handles)))}
    groups: dict[str, list[int]] = defaultdict(list)
    for row, id_ in enumerate(ids):
        if id_ is not None:
            groups[id_].append(row)

    def merge_cells(name: str, rows: list[int]) -> Cell:
        cells, key = columns[name], normalize_column_name(name)
        values = [cell for row in rows if (cell := cells[row])]
        if OPTION_VALUE_NAME.fullmatch(key):
            return tuple(str(value) for value in values if value != DEFAULT_OPTION) or None
        if QUANTITY_NAME.fullmatch(key):
            return str(sum(max(parse_number(str(value)) or 0, 0) for value in values)) if values else None
        return values[0] if values else None if key.endswith("sku") else cells[first_rows[handles[rows[0]]]]

    merged = {name: [merge_cells(name, rows) for rows in groups.values()] for name in names}
    stock: dict[str, list[Cell]] = {}
    if quantity_name := _find_name(names, QUANTITY_NAME):
        states = _find_variant_states(columns, quantity_name)
        variants = ({states[row] for row in rows} - {None} for rows in groups.values())
        stock[quantity_name] = ["false" if each == {False} else "true" for each in variants]
    for name in (name for name in names if name != quantity_name and is_availability_name(name)):
        stock[name] = [
            tuple(str(cell) for row in rows if (cell := columns[name][row])) or None for rows in groups.values()
        ]
    return merged, list(groups), stock


def _find_variant_states(columns: Mapping[str, Sequence[Cell]], quantity_name: str) -> list[bool | None]:
    """Return whether each row can be ordered, or None for a row that only adds an image."""
    tracker, policy, price = (_find_name(list(columns), each) for each in (TRACKER_NAME, POLICY_NAME, PRICE_NAME))
    states: list[bool | None] = []
    for row, quantity in enumerate(columns[quantity_name]):
        if quantity is None:
            states.append(True if price and columns[price][row] else None)
            continue
        is_untracked = tracker is not None and columns[tracker][row] is None
        allows_backorders = policy is not None and str(columns[policy][row]).lower() in ("continue", "true")
        states.append(is_untracked or allows_backorders or (parse_number(str(quantity)) or 0) > 0)
    return states


def _find_name(names: Sequence[str], pattern: re.Pattern[str]) -> str | None:
    return next((name for name in names if pattern.fullmatch(normalize_column_name(name))), None)
