"""Building a dataset's `Catalog` from an item table and from the log's attribute columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dglsess.data.catalog import Attribute, Catalog
from dglsess.data.names import find_column
from dglsess.data.options import MAX_CONTEXT_COLUMNS, Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.attribute_types import build_attribute, clean_cells, infer_type, resolve_types
from dglsess.ingestion.availability import is_availability_name
from dglsess.ingestion.database import Database
from dglsess.ingestion.events import EventLog
from dglsess.ingestion.item_table import ItemTable, add_log_items, find_title
from dglsess.ingestion.tables import SessionTable
from dglsess.preprocessing.schema import count_measurements


@dataclass(frozen=True)
class CatalogSources:
    """The item table, if any, and the types that the user gave for its columns and for the log's."""

    table: ItemTable | None = None
    table_types: Mapping[str, str] = field(default_factory=dict)
    log_types: Mapping[str, str] = field(default_factory=dict)


def open_catalog_sources(items: Any, types: Mapping[str, str], reading: Reading) -> CatalogSources:
    """Read the item table's cells and validate the options, so that a mistake is reported before the log is read."""
    if not isinstance(types, Mapping):
        raise DglsessError(f"attribute_type takes a dict such as {{'size': 'category'}}, not {types!r}.")
    if items is None and not reading.attribute:
        if types:
            raise DglsessError("--attribute-type needs an item table (--items) or a log column (--attribute).")
        return CatalogSources()
    table = None if items is None else ItemTable(items, reading)
    table_names = list(table.columns) if table else []
    resolved = resolve_types(types, [*reading.attribute, *table_names])
    log_types = {name: resolved.pop(name) for name in reading.attribute if name in resolved}
    for name in reading.attribute:
        if table and (column := find_column(table_names, name)) and name != reading.item:
            raise DglsessError(
                f"--attribute {name} is also the column {column!r} of {table.source}. Give it in only one of them."
            )
    return CatalogSources(table, resolved, log_types)


def read_log_attributes(database: Database, log: EventLog, sessions: SessionTable, types: Mapping[str, str]) -> Catalog:
    """Return the values of the log's attribute columns at each item's first event, even where they are missing.

    A later value would be known to samples that precede it.
    """
    events, ids, attributes = log.events, list[str](), dict[str, Attribute]()
    if events.attribute_columns:
        first_values = (
            f"arg_min_null({column}, ({events.order_key}, {events}.rowid)) AS {column}"
            for column in events.attribute_columns
        )
        database.execute(
            f"""CREATE TABLE first_values AS SELECT item, {", ".join(first_values)}
            FROM {events} SEMI JOIN {sessions} USING (session) GROUP BY item ORDER BY item"""
        )
        ids = database.fetch_column("SELECT item FROM first_values")
    for column, name in zip(events.attribute_columns, log.reading.attribute, strict=True):
        cells = clean_cells(database.fetch_column(f"SELECT {column} FROM first_values"))
        if not any(cells) and types.get(name) != "ignore":
            database.warnings.append(f"--attribute {name} has no value at any item's first event, so it is ignored.")
        elif (type_name := types.get(name) or infer_type(name, cells)) != "ignore":
            attribute = build_attribute(log.sources[0], name, cells, type_name)
            is_excluded = is_availability_name(name) or (len(set(cells)) == 1 and name not in types)
            # A context column is matched with its attribute by name.
            attributes[find_column(log.reading.context, name) or name] = replace(
                attribute, is_from_log=True, is_feature=attribute.is_feature and not is_excluded
            )
    return Catalog(ids, attributes, np.zeros(len(ids), dtype=bool), np.ones(len(ids), dtype=bool))


def add_category_context(database: Database, log: EventLog, attributes: Mapping[str, Attribute]) -> EventLog:
    """Make each category attribute a context column too, through which a request describes an unknown item."""
    events, reading = log.events, log.reading
    for column, name in zip(events.attribute_columns, reading.attribute, strict=True):
        attribute = attributes.get(name)
        if not attribute or attribute.type != "category" or not attribute.is_feature or name in reading.context:
            continue
        values = f"(SELECT DISTINCT {column} FROM {events} WHERE {column} IS NOT NULL)"
        if len(reading.context) < MAX_CONTEXT_COLUMNS and not count_measurements(database, values, name):
            context_column = f"context{len(reading.context)}"
            database.execute(f"ALTER TABLE {events} RENAME {column} TO {context_column}")
            events = replace(events, context_columns=(*events.context_columns, context_column))
            reading = replace(reading, context=[*reading.context, name])
    return replace(log, events=replace(events, attribute_columns=()), reading=reading)


def build_catalog(sources: CatalogSources, from_log: Catalog, items: Sequence[str], reading: Reading) -> Catalog | None:
    """Return the table's items, then the other `items` of the dataset. Return None if there is nothing to describe."""
    if sources.table:
        sources.table.reading = reading  # it now names the log's item column
        catalog = sources.table.build_catalog(sources.table_types, items)
    elif from_log.attributes:
        catalog = Catalog([], {}, np.zeros(0, dtype=bool), np.zeros(0, dtype=bool))
    else:
        return None
    rows = from_log.find_rows(items)
    attributes = {name: attribute.select_rows(rows) for name, attribute in from_log.attributes.items()}
    title = catalog.source.get("title") or find_title(attributes)
    return replace(add_log_items(catalog, items, attributes), source={**catalog.source, "title": title})
