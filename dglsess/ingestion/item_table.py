"""Reading an item table into a `Catalog`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dglsess.data.catalog import Attribute, Catalog
from dglsess.data.ids import INTEGER_PATTERN, PLACEHOLDERS, ROUNDED_PATTERN, parse_id, strip_zero_fraction
from dglsess.data.names import find_column, normalize_column_name
from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion import shopify
from dglsess.ingestion.attribute_types import TITLE_NAME, Cell, build_attribute, clean_cells, infer_type, resolve_types
from dglsess.ingestion.availability import find_availability
from dglsess.ingestion.columns import USUAL_NAMES, match_usual_names
from dglsess.ingestion.database import open_database
from dglsess.ingestion.readers import open_table
from dglsess.ingestion.sources import expand_sources

ID_NAMES = [*USUAL_NAMES["item"], "id", "handle urlhandle", "variantsku variantid"]
MIN_COVERAGE = 0.05  # of the log's items
MEMORY_BYTES = 4 * 10**9


def read_item_table(
    table: Any,
    reading: Reading,
    *,
    types: Mapping[str, str] | None = None,
    id_column: str | None = None,
    encoding: str | None = None,
    known_ids: Sequence[str] = (),
) -> Catalog:
    """Read a table that has one row for each item.

    Args:
        table: A path, a directory, a glob or a data frame, as for a log.
        reading: How the log was read. Ids are parsed in the same way.
        types: Column -> one of `ATTRIBUTE_TYPES`. The other columns' types are inferred.
        id_column: By default the log's item column or a usual name; of several, the one that matches `known_ids`.
        encoding: By default the log's.
        known_ids: The log's items, of which the table must list `MIN_COVERAGE`.

    Raises:
        DglsessError: The table is unreadable or malformed, an id has conflicting rows, or too few ids match.
    """
    return ItemTable(table, reading, id_column, encoding).build_catalog(types or {}, known_ids)


def reload_item_table(table: Any, reading: Reading, previous: Catalog | None, known_ids: Sequence[str]) -> Catalog:
    """Read a changed table as `previous` was read, and keep the attributes that `previous` took from the log.

    A column that is a feature of `previous` stays one. No other column is a feature.

    Raises:
        DglsessError: As for `read_item_table`, or a feature column of `previous` is missing.
    """
    previous = previous or Catalog([], {}, np.zeros(0, dtype=bool), np.zeros(0, dtype=bool))
    recorded = previous.source
    item_table = ItemTable(table, reading, recorded.get("id_column"), recorded.get("encoding"))
    item_table.rename_columns([*recorded.get("types", {}), *previous.attributes])
    features = [name for name, attribute in previous.features.items() if not attribute.is_from_log]
    if missing := [name for name in features if name not in item_table.columns]:
        raise DglsessError(
            f"{item_table.source} has no column {missing[0]!r}, which the run was trained with. "
            f"Its columns are: {', '.join(map(repr, list(item_table.columns)[:40]))}."
        )
    log_names = [name for name, attribute in previous.attributes.items() if attribute.is_from_log]
    types = {name: previous.attributes[name].type for name in features} | dict(recorded.get("types", {}))
    types = {name: type_name for name, type_name in types.items() if name in item_table.columns}
    types |= {name: "ignore" for name in log_names if name in item_table.columns}
    catalog = item_table.build_catalog(types, known_ids, recorded.get("availability", ()))
    attributes = {name: replace(each, is_feature=name in features) for name, each in catalog.attributes.items()}
    log_attributes = {name: previous.attributes[name] for name in log_names}
    is_kept = np.zeros(len(previous) + 1, dtype=bool)
    is_kept[previous.find_rows(known_ids)] = True
    for attribute in log_attributes.values():
        is_kept[attribute.rows] = True
    rows = np.flatnonzero(is_kept[:-1])
    catalog = add_log_items(
        replace(catalog, attributes=attributes),
        [previous.ids[row] for row in rows.tolist()],
        {name: attribute.select_rows(rows) for name, attribute in log_attributes.items()},
    )
    ordered = {name: catalog.attributes[name] for name in previous.attributes if name in catalog.attributes}
    title = recorded["title"] if recorded.get("title") in ordered else catalog.source["title"]
    return replace(catalog, attributes=ordered | catalog.attributes, source={**catalog.source, "title": title})


def add_log_items(catalog: Catalog, ids: Sequence[str], attributes: Mapping[str, Attribute]) -> Catalog:
    """Return `catalog` with the log's `attributes`, whose rows are `ids`, and with a row for each id that it lacks."""
    rows, new_ids = catalog.vocabulary.encode(ids)
    table_rows = np.pad(np.arange(len(catalog)), (0, len(new_ids)), constant_values=-1)
    log_rows = np.full(len(table_rows), -1)
    log_rows[rows] = np.arange(len(ids))
    return Catalog(
        [*catalog.ids, *new_ids],
        {name: attribute.select_rows(table_rows) for name, attribute in catalog.attributes.items()}
        | {name: attribute.select_rows(log_rows) for name, attribute in attributes.items()},
        np.pad(catalog.is_listed, (0, len(new_ids)), constant_values=False),
        np.pad(catalog.is_available, (0, len(new_ids)), constant_values=True),
        catalog.source,
    )


class ItemTable:
    """The columns of an item table's files or frames, as text."""

    def __init__(self, table: Any, reading: Reading, id_column: str | None = None, encoding: str | None = None) -> None:
        self.reading, self.id_column, self.encoding = reading, id_column, encoding or reading.encoding
        self.columns: dict[str, list[Any]] = {}
        sources, source_names, row_count = expand_sources(table).values(), [], 0
        with open_database(reading.timezone, MEMORY_BYTES) as database:
            for source in sources:
                opened = open_table(database, source, Reading(encoding=self.encoding), self._is_header)
                source_names.append(opened.source)
                if opened.first_row:
                    raise DglsessError(f"{opened.source} has no header. An item table's first line names its columns.")
                if opened.scan.ragged_count:  # a skipped row could be that of a sold-out item
                    raise DglsessError(
                        f"{opened.source} has rows that do not fit its header: {opened.scan.ragged_count:,}. "
                        "Check its quoting, and that the file is complete."
                    )
                columns = {f"column{index}": column for index, column in enumerate(opened.columns) if column.name}
                if repeated := [name for name in opened.names if name and opened.names.count(name) > 1]:
                    raise DglsessError(f"{opened.source} has two columns called {repeated[0]!r}. Rename one of them.")
                staged = opened.stage_columns(database, columns)
                for alias, column in columns.items():
                    values = self.columns.setdefault(column.name, [None] * row_count)
                    values += database.fetch_column(f"SELECT {alias} FROM {staged}")
                row_count += database.fetch_value(f"SELECT count(*) FROM {staged}")
                for values in self.columns.values():
                    values += [None] * (row_count - len(values))
        self.source = source_names[0] if len(source_names) == 1 else f"the item table of {len(source_names)} files"
        if not row_count:
            raise DglsessError(f"{self.source} has a header but no rows.")

    def rename_columns(self, names: Sequence[str]) -> None:
        """Give each column that `names` has in another spelling that spelling."""
        spellings = {find_column(list(self.columns), name): name for name in names if name not in self.columns}
        self.columns = {
            name if name in names else spellings.get(name, name): values for name, values in self.columns.items()
        }

    def build_catalog(
        self, types: Mapping[str, str], known_ids: Sequence[str], availability_names: Sequence[str] = ()
    ) -> Catalog:
        """Parse the columns. `read_item_table` documents the arguments and errors."""
        types = resolve_types(types, list(self.columns))
        id_column, row_ids = self._select_ids(known_ids)
        columns = {name: clean_cells(values) for name, values in self.columns.items()}
        is_shopify, stock = shopify.is_shopify_table(list(columns)), dict[str, list[Cell]]()
        if is_shopify:
            columns, ids, stock = shopify.merge_variants(columns, row_ids)
        columns = {name: cells for name, cells in columns.items() if name != id_column and types.get(name) != "ignore"}
        if not is_shopify:
            columns, ids = self._merge_duplicates(columns, row_ids)
        masks = find_availability(
            self.source, {name: stock.get(name, cells) for name, cells in columns.items()}, availability_names
        )

        attributes = {}
        for name, cells in columns.items():
            if (type_name := types.get(name) or infer_type(name, cells)) == "ignore":
                continue
            attribute = build_attribute(self.source, name, cells, type_name)
            is_uninformative = len(set(cells)) == 1 or (is_shopify and shopify.is_operational_column(name))
            is_excluded = name in masks or (is_uninformative and name not in types)
            attributes[name] = replace(attribute, is_feature=attribute.is_feature and not is_excluded)
            # Any other column is inferred again when the table changes, so it cannot make a reload fail.
            if attributes[name].is_feature or type_name == "id":
                types[name] = type_name
        source = {
            "id_column": id_column,
            "types": types,
            "title": find_title(attributes),
            "availability": list(masks),
            "encoding": self.encoding,
        }
        is_listed = np.ones(len(ids), dtype=bool)
        return Catalog(ids, attributes, is_listed, np.logical_and.reduce([is_listed, *masks.values()]), source)

    def _find_id_columns(self, names: Sequence[str]) -> list[str]:
        """Return the columns whose names suggest the item's id, best first."""
        if self.id_column:
            return list(filter(None, [find_column(names, self.id_column)]))
        usual = [name for tier in ID_NAMES for name in match_usual_names(names, [tier], allow_nested=False)]
        return list(dict.fromkeys(filter(None, [find_column(names, self.reading.item or "item"), *usual])))

    def _is_header(self, cells: Sequence[str]) -> bool:
        """Accept the first line of several cells unless it begins with a number, even if it has no usual name."""
        has_id_name = bool(self._find_id_columns([cell.strip() for cell in cells]))
        return has_id_name or (len(cells) > 1 and not cells[0].isdigit())

    def _select_ids(self, known_ids: Sequence[str]) -> tuple[str, list[str | None]]:
        """Return the id column's name, and each row's id."""
        known = set(known_ids)
        keep_ids = {*self.reading.keep_id, *(id_ for id_ in known if id_.lower() in PLACEHOLDERS)}
        names = [name for name, values in self.columns.items() if not any(isinstance(each, list) for each in values)]
        candidates = {name: _parse_ids(self.columns[name], keep_ids) for name in self._find_id_columns(names)}
        match_counts = {name: len(known.intersection(ids)) for name, ids in candidates.items()}
        required_count = MIN_COVERAGE * len(known)
        if not self.id_column and max(match_counts.values(), default=0) < required_count:
            for name in (name for name in names if name not in candidates):
                ids = _parse_ids(self.columns[name], keep_ids)
                distinct = set(ids) - {None}
                # Unique integers, such as row numbers, match integer ids by chance, so they need an id's name.
                is_plausible = not candidates or not all(str(id_).isdecimal() for id_ in distinct)
                if is_plausible and len(distinct) > 0.9 * len(ids) and len(known & distinct) >= required_count:
                    match_counts[name] = len(known & distinct)
                    candidates[name] = ids
        if not candidates:
            raise DglsessError(
                f"Found no item id column in {self.source}: call it {self.id_column or 'item_id'!r}. "
                f"Its columns are: {', '.join(map(repr, list(self.columns)[:40]))}."
            )
        best_count = max(match_counts.values())
        name = next(name for name, count in match_counts.items() if count >= 0.5 * best_count)
        ids = candidates[name]
        if name in known:
            raise DglsessError(f"{self.source} has no header: its first line holds the item id {name!r}.")
        if rounded := next(filter(re.compile(ROUNDED_PATTERN).fullmatch, filter(None, ids)), None):
            raise DglsessError(
                f"Column {name!r} of {self.source} holds {rounded}: a spreadsheet or a float column rounded its long "
                "ids. Export it again as text."
            )
        if not any(ids):
            raise DglsessError(f"Column {name!r} of {self.source} holds no item id.")
        if match_counts[name] < required_count:
            unmatched = known.difference(ids)
            raise DglsessError(
                f"{self.source} matches only {match_counts[name]:,} of the log's {len(known):,} items, and at least "
                f"{MIN_COVERAGE:.0%} must match. Its column {name!r} holds ids such as {next(filter(None, ids))!r}, "
                f"and the log has ids such as {min(unmatched)!r}. Export both with the same ids."
            )
        return name, ids

    def _merge_duplicates(
        self, columns: dict[str, list[Cell]], ids: Sequence[str | None]
    ) -> tuple[dict[str, list[Cell]], list[str]]:
        """Drop the rows without an id, and those that repeat an earlier row."""
        first_rows: dict[str, int] = {}
        for row, id_ in enumerate(ids):
            if id_ is None or (first := first_rows.setdefault(id_, row)) == row:
                continue
            for name, cells in columns.items():
                if cells[row] != cells[first]:
                    raise DglsessError(
                        f"{self.source} lists the item {id_!r} twice, in data rows {first + 1:,} and {row + 1:,}, "
                        f"with {name!r} as {str(cells[first] or '')[:60]!r} and {str(cells[row] or '')[:60]!r}. "
                        "Keep one row for each item."
                    )
        return {name: [cells[row] for row in first_rows.values()] for name, cells in columns.items()}, list(first_rows)


def _parse_ids(values: Sequence[str | None], keep_ids: set[str]) -> list[str | None]:
    """Parse ids as `clean_events` does: 12345.0 is 12345 if every id is a whole number."""
    ids = [parse_id(value, keep_ids) for value in values]
    real_ids = [id_ for id_ in ids if id_ and id_ not in keep_ids]
    if any("." in id_ for id_ in real_ids) and all(map(re.compile(INTEGER_PATTERN).fullmatch, real_ids)):
        return [id_ and strip_zero_fraction(id_) for id_ in ids]
    return ids


def find_title(attributes: Mapping[str, Attribute]) -> str | None:
    """Return the column with a title's name, or else the text column with the shortest values."""
    names = [name for name in attributes if TITLE_NAME.fullmatch(normalize_column_name(name))]
    if names:
        return min(names, key=lambda name: "title" not in name.lower())
    lengths = {
        name: np.mean([len(label) for label in attribute.labels[:1000]])
        for name, attribute in attributes.items()
        if attribute.type == "text" and attribute.labels
    }
    return min(lengths, key=lengths.__getitem__, default=None)
