"""Which rows of an item table are available, from its stock and status columns."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from dglsess.data.names import normalize_column_name
from dglsess.errors import DglsessError
from dglsess.ingestion.attribute_types import Cell, parse_number

# These patterns match a whole normalized name.
AVAILABLE_NAME = re.compile(
    r"(is|item|product)?(available(forsale)?|availability(status)?|instock|(stock|inventory)status)"
    r"|(variant|total|available|current)?(stock|inventory)(quantity|qty|level|count|onhand|available)?"
    r"|(quantity|qty|units)(available|instock|onhand)|available(quantity|qty)|onhand"
)
UNAVAILABLE_NAME = re.compile(r"(is)?(soldout|outofstock|unavailable|discontinued|deleted)")
# These names have other meanings too, such as a date of publication, so their values decide.
AMBIGUOUS_NAME = re.compile(r"(is)?(active|enabled|published(ononlinestore)?)|(item|product)?status|quantity|qty")
BOOLEANS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)
AVAILABLE_STATES = """available instock instoreonly onlineonly limited limitedavailability limitedstock lowstock low
    preorder presale backorder onbackorder madetoorder active enabled published publish live"""
UNAVAILABLE_STATES = """unavailable notavailable outofstock notinstock oos sold soldout discontinued inactive disabled
    unpublished draft archived unlisted deleted hidden private"""
STATES = dict.fromkeys(AVAILABLE_STATES.split(), True) | dict.fromkeys(UNAVAILABLE_STATES.split(), False)


def is_availability_name(name: str) -> bool:
    """Return whether a column's name alone shows that it states stock or availability."""
    return any(pattern.fullmatch(_normalize_name(name)) for pattern in (AVAILABLE_NAME, UNAVAILABLE_NAME))


def find_availability(
    source: str, columns: Mapping[str, Sequence[Cell]], required_names: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Return, for each column that states availability, which rows [rows] it allows. A missing value allows its row.

    Args:
        source: The table's name in messages.
        columns: The cells of each column.
        required_names: Columns that state availability even if their names are ambiguous.

    Raises:
        DglsessError: An availability column holds a value that means neither available nor unavailable.
    """
    masks = {}
    for name, cells in columns.items():
        key = _normalize_name(name)
        is_negated = bool(UNAVAILABLE_NAME.fullmatch(key))
        is_certain = is_availability_name(name)
        if not is_certain and not AMBIGUOUS_NAME.fullmatch(key):
            continue
        meanings = {cell: _parse_availability(cell, is_negated) for cell in dict.fromkeys(cells)}
        unknown = [cell for cell, meaning in meanings.items() if meaning is None]
        if is_certain and unknown:
            raise DglsessError(
                f"Column {name!r} of {source} holds {str(unknown[0])[:60]!r}, which is neither a boolean, a quantity "
                f"nor a state such as 'in stock' or 'out of stock'. Correct it, or preprocess with --attribute-type "
                f"'{name}=ignore'."
            )
        if is_certain or (not unknown and (key in ("quantity", "qty") or not _holds_codes(meanings))):
            masks[name] = np.array([meanings[cell] for cell in cells], dtype=bool)
        elif name in required_names or False in (STATES.get(_normalize_state(cell)) for cell in meanings):
            # The shop's own states count as available.
            masks[name] = np.array([meanings[cell] is not False for cell in cells], dtype=bool)
    return masks


def _normalize_name(name: str) -> str:
    """A nested column such as `offers.availability` is known by its last part, if that alone is unambiguous."""
    key = normalize_column_name(name.rpartition(".")[2])
    return key if AVAILABLE_NAME.fullmatch(key) or UNAVAILABLE_NAME.fullmatch(key) else normalize_column_name(name)


def _holds_codes(cells: Mapping[Cell, object]) -> bool:
    """Return whether any cell is a number other than 0 and 1, such as a year or a status code."""
    return any(isinstance(cell, str) and parse_number(cell) not in (None, 0, 1) for cell in cells)


def _normalize_state(cell: Cell) -> str:
    return normalize_column_name(re.sub(r"^https?://schema\.org/", "", str(cell)))


def _parse_availability(cell: Cell, is_negated: bool) -> bool | None:
    if cell is None:
        return True
    if isinstance(cell, tuple):  # one value for each variant or warehouse
        meanings = [_parse_availability(text, is_negated) for text in cell]
        return None if None in meanings else any(meanings)
    if (number := parse_number(cell.strip("<>+ "))) is not None:
        return (number > 0) != is_negated
    state = _normalize_state(cell)
    return BOOLEANS[state] != is_negated if state in BOOLEANS else STATES.get(state)
