"""Snowplow's ecommerce events, with their products and actions in nested columns or in tables joined by `root_id`."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from dglsess.data.names import find_column
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.ga4 import OTHER_EVENT_REASON
from dglsess.ingestion.json_columns import expand_json_cells
from dglsess.ingestion.source_columns import DROP_REASON, Column
from dglsess.ingestion.source_table import SourceTable, create_relation_name

ITEM_ACTIONS = ("product_view", "add_to_cart", "remove_from_cart", "checkout_step", "transaction")
PRODUCT_COLUMN = r"contexts_com_snowplowanalytics_snowplow_ecommerce_product_1[\d_]*"
ACTION_COLUMN = r"unstruct_event_com_snowplowanalytics_\w*ecommerce_action_1[\d_]*"
CLIENT_SESSION_COLUMN = r"contexts_com_snowplowanalytics_snowplow_client_session_1[\d_]*"
# These name the schema of an event, and would be taken for its behavior.
SCHEMA_COLUMNS = ("event", "event_name")


def is_snowplow_table(table: SourceTable) -> bool:
    """Return whether `table` holds Snowplow's events, or is joined to them."""
    return _is_event_table(table) or _has_columns(table, "root_id")


def has_snowplow_products(tables: Sequence[SourceTable]) -> bool:
    """Return whether `tables` include events, and products in any form."""
    events = [table for table in tables if _is_event_table(table)]
    has_nested = any(re.match(PRODUCT_COLUMN, name, re.IGNORECASE) for table in events for name in table.names)
    return bool(events) and (has_nested or any(map(_is_product_table, tables)))


def is_unused_snowplow_table(table: SourceTable) -> bool:
    """Return whether `table` holds another entity than events, products or actions."""
    return not (_is_event_table(table) or _is_product_table(table) or _is_action_table(table))


def arrange_snowplow_tables(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    """Return the event tables, with a row for each product and with the action's type as the behavior.

    Raises:
        DglsessError: The events, their products or their actions are missing.
    """
    events = [table for table in tables if _is_event_table(table)]
    products, actions = list(filter(_is_product_table, tables)), list(filter(_is_action_table, tables))
    if events and products and actions:
        joined, fields = _join_entities(database, events, products, actions)
        return [_join_events(table.evaluate_columns(), joined, fields) for table in events]
    if not events:
        raise DglsessError(f"{tables[0].source} needs Snowplow's events table among the same inputs.")
    if products or actions:
        raise DglsessError(
            f"{(products or actions)[0].source} needs Snowplow's {'action' if products else 'product'} table too. "
            "Give both, or only an events table that has the product and action columns."
        )
    return [_unnest_events(database, table) for table in events]


def _has_columns(table: SourceTable, *names: str) -> bool:
    return all(find_column(table.names, name) for name in names)


def _is_event_table(table: SourceTable) -> bool:
    return _has_columns(table, "event_id", "derived_tstamp", "domain_sessionid")


def _is_product_table(table: SourceTable) -> bool:
    is_named = "product" in Path(table.source).name.lower()
    return _has_columns(table, "root_id", "id") and (is_named or _has_columns(table, "price"))


def _is_action_table(table: SourceTable) -> bool:
    is_named = re.search(r"(?<!trans)action", Path(table.source).name.lower())
    has_fields = _has_columns(table, "name") and not _has_columns(table, "id")
    return _has_columns(table, "root_id", "type") and bool(is_named or has_fields)


def _stage_tables(database: Database, tables: list[SourceTable], names: Sequence[str]) -> str:
    """Return a query for `names` as field0, field1 and so on, and for `position`, the order of the rows."""
    queries = []
    for table_index, table in enumerate(tables):
        columns = {
            f"field{index}": table.get_column(name) if _has_columns(table, name) else Column(name, "NULL::VARCHAR")
            for index, name in enumerate(names)
        }
        queries.append(f"SELECT *, ({table_index}, rowid) AS position FROM {table.stage_columns(database, columns)}")
    return " UNION ALL ".join(queries)


def _join_entities(
    database: Database, events: list[SourceTable], products: list[SourceTable], actions: list[SourceTable]
) -> tuple[str, list[str]]:
    """Create a table with one row for each `root_id`. Return its name, and the names of its product fields."""
    fields = ["id"]
    fields += [
        column.name
        for column in products[0].columns
        if not column.depth and not re.match(r"(root|ref|schema)_|id$", column.name, re.IGNORECASE)
    ]
    product_rows = _stage_tables(database, products, ["root_id", *fields])
    action_rows = _stage_tables(database, actions, ["root_id", "type"])
    aliases = [f"field{index + 1}" for index in range(len(fields))]
    joined = create_relation_name("snowplow")
    # An event that was loaded n times has its action and each of its products n times. One copy is kept.
    database.execute(
        f"""CREATE TABLE {joined} AS
        WITH actions AS (SELECT field0, min(field1) AS action, count(*) AS copy_count FROM ({action_rows}) GROUP BY 1),
        products AS (SELECT *, row_number() OVER (PARTITION BY field0, {", ".join(aliases)} ORDER BY position) AS copy
            FROM ({product_rows}))
        SELECT field0 AS root_id, any_value(action) AS action, count(field1) AS product_count,
            {", ".join(f"list({alias} ORDER BY position) AS product_{alias}" for alias in aliases)}
        FROM actions FULL JOIN products USING (field0)
        WHERE copy IS NULL OR (copy - 1) % coalesce(copy_count, 1) = 0 GROUP BY 1"""
    )
    event_ids = " UNION ALL ".join(table.build_query({"root_id": "event_id"}) for table in events)
    orphans = f"SELECT sum(product_count) FROM {joined} ANTI JOIN ({event_ids}) USING (root_id)"
    database.count_dropped("product without an event", database.fetch_value(orphans))
    return joined, fields


def _join_events(table: SourceTable, joined: str, fields: list[str]) -> SourceTable:
    sql = f"""FROM (SELECT *, row_number() OVER () AS position FROM ({table.sql}))
        LEFT JOIN {joined} ON {table.get_column("event_id").sql} = root_id ORDER BY position"""
    products = {field: f"product_field{index + 1}" for index, field in enumerate(fields)}
    return _build_event_table(dataclasses.replace(table, sql=sql), "action", products)


def _unnest_events(database: Database, table: SourceTable) -> SourceTable:
    """Most events have no products, so their columns may not have been recognized as JSON from the first rows."""
    required = ((PRODUCT_COLUMN, "id"), (ACTION_COLUMN, "type"))
    paths = [f"{name}.{key}" for name in table.names for column, key in required if re.fullmatch(column, name, re.I)]
    table = (expand_json_cells(database, table, paths) if paths else table).evaluate_columns()
    products = {"id": "NULL::VARCHAR[]"} | _find_fields(table, PRODUCT_COLUMN)
    action = _find_fields(table, ACTION_COLUMN).get("type", "NULL::VARCHAR[]")
    return _build_event_table(table, f"({action})[1]", products)


def _find_fields(table: SourceTable, column_pattern: str) -> dict[str, str]:
    """Return field -> SQL for a list of its values, over all versions of an entity's column."""
    versions: dict[str, list[str]] = {}
    for column in table.columns:
        if column.depth < 2 and (match := re.fullmatch(rf"{column_pattern}\.(.+)", column.name, re.IGNORECASE)):
            values = column.sql if column.depth else f"[{column.sql}]"
            versions.setdefault(match[1], []).append(f"if(list_count({values}) > 0, {values}, NULL)")
    return {field: f"coalesce({', '.join(values)})" for field, values in versions.items()}


def _build_event_table(table: SourceTable, action: str, products: dict[str, str]) -> SourceTable:
    client_session = _find_fields(table, CLIENT_SESSION_COLUMN)

    def add_mobile_id(name: str, field: str) -> Column:
        mobile_id = client_session.get(find_column(list(client_session), field) or "", "NULL::VARCHAR[]")
        web_id = table.get_column(name).sql if _has_columns(table, name) else "NULL"
        return Column(name, f"coalesce({web_id}, ({mobile_id})[1])")

    time = table.get_column("derived_tstamp").sql  # in UTC, whether or not the warehouse writes the zone
    columns = [
        add_mobile_id("domain_sessionid", "session_id"),
        add_mobile_id("domain_userid", "user_id"),
        Column("timestamp", rf"if(regexp_matches({time}, '^[\d-]+[ T][\d:.]+$'), {time} || 'Z', {time})"),
        Column("action", action),
        Column("product_id", products["id"], 1),
        *(Column(f"product.{field}", sql, 1) for field, sql in products.items() if field != "id"),
    ]
    replaced = [*SCHEMA_COLUMNS, *(column.name for column in columns)]
    columns += [column for column in table.columns if not column.depth and not find_column(replaced, column.name)]
    is_interaction = f"{action} IN {ITEM_ACTIONS} AND ({action} <> 'checkout_step' OR list_count({products['id']}) > 0)"
    reasons = f"""list_transform(range(greatest(1, len({products["id"]}))),
        lambda entry: if({is_interaction}, NULL, '{OTHER_EVENT_REASON}'))"""
    return table.replace_columns(columns, Column(DROP_REASON, reasons, 1))
