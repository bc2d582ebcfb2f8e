"""Validating that a log's behaviors name items by the same ids."""

from collections.abc import Mapping

from dglsess.data.behaviors import select_view_behavior
from dglsess.data.names import normalize_column_name
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.loading import LoadedLog
from dglsess.ingestion.log_files import LogFiles

ITEM_NAME_SUFFIXES = ("itemname", "productname", "sku", "title", "name", "productid", "itemid")
MIN_EVENT_COUNT = 20  # of a behavior, to judge its overlap
MAX_BROKEN_OVERLAP = 0.3


def validate_item_column(
    database: Database,
    files: LogFiles,
    log: LoadedLog,
    behaviors: Mapping[str | None, str],
    event_counts: Mapping[str, int],
) -> None:
    """Raise if a behavior's items are rarely ever viewed, while by another column they mostly are."""
    roles = log.roles[0]
    alternatives = [
        name
        for suffix in ITEM_NAME_SUFFIXES
        for name in files.tables[0].names
        if normalize_column_name(name).endswith(suffix) and name not in roles.values()
        if any(word in name.lower() for word in ("item", "product", "sku")) or name.lower() in ("name", "title")
    ]
    if len(event_counts) < 2 or not alternatives:
        return
    view = select_view_behavior(event_counts)
    overlaps = _measure_overlaps(database, f"FROM {log.events}", behaviors, view)
    broken = sorted((name for name in overlaps if overlaps[name] < MAX_BROKEN_OVERLAP), key=overlaps.__getitem__)
    for column in list(dict.fromkeys(alternatives))[:3] if broken else ():
        queries = [
            f"({table.build_query({'item': column, 'behavior': each['behavior']})})"
            for table, each in zip(files.tables, log.roles, strict=False)
            if column in table.names
        ]
        other_overlaps = _measure_overlaps(database, " UNION ALL ".join(queries), behaviors, view)
        for name in broken:
            if other_overlaps.get(name, 0) > overlaps[name] + 0.4:
                raise DglsessError(
                    f"The ids in column {roles['item']!r} differ between behaviors: {overlaps[name]:.0%} of the "
                    f"{name} events name an item that has a {view} event, and by column {column!r} "
                    f"{other_overlaps[name]:.0%} do. Give --item {column}, or --item {roles['item']} to keep these ids."
                )


def _measure_overlaps(
    database: Database, query: str, behaviors: Mapping[str | None, str], view: str
) -> dict[str, float]:
    """Return, for each frequent behavior, the fraction of its events whose item is ever viewed."""
    rows = database.execute(
        f"""WITH counts AS (SELECT item, name, count(*) AS n FROM ({query})
            JOIN (SELECT unnest($1::VARCHAR[]) AS behavior, unnest($2::VARCHAR[]) AS name) USING (behavior)
            WHERE item IS NOT NULL GROUP BY ALL)
        SELECT name, coalesce(sum(n) FILTER (item IN (SELECT item FROM counts WHERE name = $3)), 0) / sum(n)
        FROM counts GROUP BY name HAVING sum(n) >= {MIN_EVENT_COUNT}""",
        list(behaviors),
        list(behaviors.values()),
        view,
    )
    return dict(rows.fetchall())
