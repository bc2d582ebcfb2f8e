"""Inferring an attribute's type from its name and values, and parsing its cells as that type."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dglsess.data.catalog import Attribute
from dglsess.data.ids import INTEGER_PATTERN, normalize_boolean, parse_id, strip_zero_fraction
from dglsess.data.names import find_column, normalize_column_name
from dglsess.data.options import ATTRIBUTE_TYPES
from dglsess.errors import DglsessError, build_unknown_name_error

type Cell = str | tuple[str, ...] | None

SAMPLE_SIZE = 5000  # of a column's distinct values
MIN_NUMBER_FRACTION = 0.95  # of the cells; the others, such as "on request", count as missing
MIN_UNIQUE_ROWS = 20  # with fewer rows, distinct values are no evidence of an id
# These patterns match a whole normalized name.
TITLE_NAME = re.compile(r"((item|product|article|movie|display)?(title|name)|headline)")
TEXT_NAME = re.compile(rf"{TITLE_NAME.pattern}|.*(title|description|summary|abstract|synopsis)|desc|text|body(html)?")
LIST_NAME = re.compile(r".*(tags|keywords|genres|categories|labels|collections|colors|sizes|topics|authors)")
ID_NAME = re.compile(r".*(sku|barcode|gtin|isbn|mpn|uuid|url|handle|slug)|ean|upc|asin|link")
CATEGORY_NAME = re.compile(
    r".*(categor|brand|vendor|manufacturer|seller|genre|department|colou?r).*"
    r"|(sub)?cate?\d*|.*(type|group|class|family|section|aisle|dept|shop|store|author|artist)\d*"
)
CODE_NAME = re.compile(r".*(id|code|key)\d*")
MEASUREMENT_NAME = re.compile(r".*(price|cost|amount|count|rating|score|rank|weight|paid).*")
DECIMAL_COMMA = re.compile(r"\d,\d{1,2}(?![\d,.])")
NUMBER = re.compile(r"(?:[A-Z]{3} |[$€£¥₹₽] ?)?([-+]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?)(?: [A-Z]{3}| ?[$€£¥₹₽%])?")
URL_OR_DATE = re.compile(r"(?:https?:)?//\S+|\S+\.(?:jpe?g|png|webp|gif|html?)|\d{4}-\d\d-\d\d(?:T\d\d:.*)?")
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")


def resolve_types(types: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Return `types` keyed by the spellings in `names`. Raises `DglsessError` for an unknown column or type."""
    resolved = {}
    for requested, type_name in types.items():
        if (name := find_column(names, requested)) is None:
            raise build_unknown_name_error("attribute", requested, names)
        if type_name not in ATTRIBUTE_TYPES:
            raise build_unknown_name_error("attribute type", type_name, ATTRIBUTE_TYPES)
        resolved[name] = type_name
    return resolved


def clean_cells(values: Sequence[Any]) -> list[Cell]:
    """Trim each text, flatten each list into a tuple, and replace placeholders and empty lists with None."""

    def clean_value(value: Any) -> Cell:
        if not isinstance(value, list):
            return parse_id(value and value.strip())
        cells = [cell for cell in map(clean_value, value) if cell]
        return tuple(text for cell in cells for text in ((cell,) if isinstance(cell, str) else cell)) or None

    if any(isinstance(value, list) for value in values):
        return list(map(clean_value, values))
    return _map_distinct(clean_value, values)


def parse_number(text: str, has_decimal_comma: bool = False) -> float | None:
    """Return a finite number, or None. With `has_decimal_comma`, 1.299 is 1299 and 1,299 is 1.299.

    Example:
        >>> [parse_number(text) for text in ("12.50 USD", "$1,299.00", "1.299,5", "12,5", "free")]
        [12.5, 1299.0, 1299.5, 12.5, None]
    """
    if not (match := NUMBER.fullmatch(text)):
        return None
    digits = match[1]
    if has_decimal_comma and re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}|[-+]?\d{1,3}(\.\d{3})+", digits):
        digits = digits.replace(".", "").replace(",", ".")
    elif "," in digits:
        has_thousands_commas = re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?", digits)
        digits = digits.replace(",", "") if has_thousands_commas else digits.replace(".", "").replace(",", ".")
    try:
        return number if math.isfinite(number := float(digits)) else None
    except ValueError:
        return None


def infer_type(name: str, cells: Sequence[Cell]) -> str:
    """Return one of `ATTRIBUTE_TYPES`. A column without values is ignored."""
    present, key = [cell for cell in cells if cell], normalize_column_name(name.rpartition(".")[2] or name)
    if not present:
        return "ignore"
    is_nested, distinct_count = isinstance(present[0], tuple), len(set(present))
    sample = [_join_cell(cell) for cell in present[:: len(present) // SAMPLE_SIZE + 1]]

    def compute_fraction(predicate: Callable[[str], Any]) -> float:
        return sum(bool(predicate(text)) for text in sample) / len(sample)

    is_category_name = CATEGORY_NAME.fullmatch(key) and not MEASUREMENT_NAME.fullmatch(key)
    if ID_NAME.fullmatch(key) or compute_fraction(lambda text: URL_OR_DATE.fullmatch(text.split()[0])) > 0.8:
        return "id"
    if (
        TEXT_NAME.fullmatch(key)
        and not is_category_name
        and not ("." in name and CATEGORY_NAME.fullmatch(name.lower()))
    ):
        return "text"
    if is_nested or LIST_NAME.fullmatch(key) or name.endswith(":token_seq"):
        return "list"
    is_unique = len(present) >= MIN_UNIQUE_ROWS and distinct_count > 0.95 * len(present)
    if compute_fraction(lambda text: parse_number(text) is not None) >= MIN_NUMBER_FRACTION:
        has_code_name = CODE_NAME.fullmatch(key) and not MEASUREMENT_NAME.fullmatch(key)
        is_code = has_code_name or name.endswith(":token") or compute_fraction(re.compile(r"0\d+|\d{16,}").fullmatch)
        if (is_category_name or is_code) and all(re.fullmatch(INTEGER_PATTERN, text) for text in sample):
            return "id" if is_unique and not is_category_name else "category"
        return "number"
    parts = [part for text in sample for part in text.split("|")]
    if compute_fraction(lambda text: "|" in text) >= 0.05 and len(set(parts)) < 0.9 * len(parts) + MIN_UNIQUE_ROWS:
        return "list"
    if is_category_name:
        return "category"
    word_count = sum(len(WORD.findall(text)) for text in sample) / len(sample)
    if (word_count >= 3 and distinct_count > 0.3 * len(present)) or (is_unique and word_count >= 1.5):
        return "text"
    return "id" if is_unique else "category"


def build_attribute(source: str, name: str, cells: Sequence[Cell], type_name: str) -> Attribute:
    """Parse `cells` as `type_name`. An `id` column becomes a category that is not a feature.

    Raises:
        DglsessError: Too many cells of a `number` column are not numbers.
    """
    if type_name == "number":
        has_decimal_comma = any(DECIMAL_COMMA.search(_join_cell(cell)) for cell in set(cells) if cell)
        numbers = _map_distinct(
            lambda cell: None if cell is None else parse_number(_join_cell(cell), has_decimal_comma), cells
        )
        invalid = [cell for cell, number in zip(cells, numbers, strict=True) if cell and number is None]
        if len(invalid) > 2 * (1 - MIN_NUMBER_FRACTION) * (len(cells) - cells.count(None)):
            raise DglsessError(
                f"Column {name!r} of {source} is read as a number, but {len(invalid):,} of its values are not, such "
                f"as {invalid[0][:60]!r}. Correct them, or preprocess with --attribute-type '{name}=category'."
            )
        return Attribute.from_values("number", numbers)
    if type_name == "text":
        return Attribute.from_values("text", [cell and _join_cell(cell) for cell in cells])
    if type_name == "list":
        separator = " " if name.endswith(":token_seq") else _detect_separator(cells)
        return Attribute.from_values("list", _map_distinct(lambda cell: _split_cell(cell, separator), cells))
    labels = _map_distinct(lambda cell: cell and _join_cell(cell), cells)
    distinct = set(labels) - {None}
    are_integers = all(re.fullmatch(INTEGER_PATTERN, label) for label in distinct)
    normalize = strip_zero_fraction if are_integers else normalize_boolean
    attribute = Attribute.from_values("category", _map_distinct(lambda label: label and normalize(label), labels))
    return replace(attribute, is_feature=type_name != "id")


def _map_distinct[T](function: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
    results = {value: function(value) for value in set(values)}
    return [results[value] for value in values]


def _join_cell(cell: str | tuple[str, ...]) -> str:
    return cell if isinstance(cell, str) else " ".join(cell)


def _detect_separator(cells: Sequence[Cell]) -> str:
    """Return the separator that the most cells hold. A label often has a comma and rarely a bar, so bars weigh more."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    weights = {"|": 10, ";": 2, ",": 1}
    return max(weights, key=lambda separator: weights[separator] * sum(separator in text for text in texts))


def _split_cell(cell: Cell, separator: str) -> list[str]:
    parts = cell.split(separator) if isinstance(cell, str) else cell or ()
    return list(dict.fromkeys(filter(None, map(parse_id, parts))))
