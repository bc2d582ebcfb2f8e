"""Replacing a run's catalog with a newer one, for a reloaded table or an update."""

from dataclasses import replace

import numpy as np

from dglsess.data.catalog import Attribute, Catalog
from dglsess.errors import DglsessError


def merge_catalogs(previous: Catalog, current: Catalog) -> Catalog:
    """Return `current` with the features of `previous`, in its order, and the log's values of both.

    The table of `previous` stays if `current` has none. An item whose row was deleted from the table is unavailable.

    Raises:
        DglsessError: The new table lacks a feature of `previous`, or has lost all of its availability columns.
    """
    table = current if current.is_listed.any() else previous
    if (lost := previous.source.get("availability")) and not table.source.get("availability"):
        raise DglsessError(
            f"The item table has no availability column, and the previous one had {lost[0]!r}. Add the column, so "
            "that unavailable items stay out of the answers."
        )
    ids = list(dict.fromkeys([*table.ids, *current.ids, *previous.ids]))
    table_rows, current_rows, previous_rows = (each.find_rows(ids) for each in (table, current, previous))
    attributes = {name: each.select_rows(table_rows) for name, each in table.attributes.items() if not each.is_from_log}
    attributes |= {
        name: each.select_rows(current_rows) for name, each in current.attributes.items() if each.is_from_log
    }
    for name, attribute in previous.attributes.items():
        newer = attributes.get(name)
        if newer is not None and attribute.is_feature and newer.type != attribute.type:
            raise DglsessError(
                f"The attribute {name!r} is a {newer.type}, and the run was trained with a {attribute.type}. "
                f"Preprocess with --attribute-type '{name}={attribute.type}'."
            )
        if attribute.is_from_log and (newer is None or (newer.is_from_log and newer.type == attribute.type)):
            attributes[name] = _fill_missing_values(attribute.select_rows(previous_rows), newer)
        elif newer is None and attribute.is_feature:
            raise DglsessError(f"The item table has no attribute {name!r}, which the run was trained with.")

    is_listed, features = np.append(table.is_listed, False)[table_rows], previous.features
    was_removed = np.append(previous.is_listed | ~previous.is_available, False)[previous_rows] & ~is_listed
    names = [*(name for name in previous.attributes if name in attributes), *attributes]
    return Catalog(
        ids,
        {name: replace(attributes[name], is_feature=name in features) for name in names},
        is_listed,
        np.append(table.is_available, True)[table_rows] & ~was_removed,
        table.source,
    )


def _fill_missing_values(older: Attribute, newer: Attribute | None) -> Attribute:
    """Return `older`, with the values of `newer` in its empty rows."""
    if newer is None or not len(newer_rows := np.setdiff1d(newer.rows, older.rows)):
        return older
    values = [older.get_value(row) for row in range(len(older.offsets) - 1)]
    for row in newer_rows.tolist():
        values[row] = newer.get_value(row)
    return Attribute.from_values(older.type, values, is_from_log=True)
