"""Google Analytics 4's BigQuery export, as one row for each item that an event acts on."""

from dglsess.data.names import find_column
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.source_columns import DROP_REASON, Column
from dglsess.ingestion.source_table import SourceTable

REQUIRED_NAMES = ("event_name", "event_timestamp", "user_pseudo_id", "event_params.key")
ORDER_EVENTS = ("begin_checkout", "purchase")  # all of their entries belong to the order
ITEM_EVENTS = ("view_item", "add_to_cart", "remove_from_cart", "add_to_wishlist", *ORDER_EVENTS)
PARAMETER_TYPES = ("int", "string", "double", "float")
PARAMETER_SAMPLE_ROW_COUNT = 10_000
OTHER_EVENT_REASON = "not an item interaction"
RELATED_REASON = "related product listed with an event"


def is_ga4_table(table: SourceTable) -> bool:
    """Return whether `table` has the export's nested columns."""
    return set(REQUIRED_NAMES) <= set(table.names)


def arrange_ga4_tables(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    """Return tables with `ga_session_id`, the fields of `items`, the event parameters and the scalar columns."""
    tables = [table.evaluate_columns() for table in tables]
    # JSON omits empty fields, so one file may lack a column that another has.
    depths = {"items.item_id": 1, "items.item_name": 1}
    for table in tables:
        depths |= {
            column.name: column.depth
            for column in table.columns
            if column.name != "items" and column.depth == column.name.startswith("items.")
        }
    keys = tables[0].fetch_head(database, ["event_params.key"], PARAMETER_SAMPLE_ROW_COUNT)["event_params.key"]
    return [_arrange_table(table, depths, sorted(set(keys))) for table in tables]


def _arrange_table(table: SourceTable, depths: dict[str, int], parameter_keys: list[str]) -> SourceTable:
    original = [Column(name, _get_sql(table, name, depth), depth) for name, depth in depths.items()]
    columns = [Column("ga_session_id", _build_parameter_sql(table, "ga_session_id"))]
    columns += [Column(column.name.removeprefix("items."), column.sql, 1) for column in original if column.depth]
    names = [column.name for column in columns]
    columns += [column for column in original if not find_column(names, column.name)]
    columns += [Column(f"event_params.{key}", _build_parameter_sql(table, key)) for key in parameter_keys]
    return table.replace_columns(columns, Column(DROP_REASON, _build_drop_reasons_sql(table), 1))


def _get_sql(table: SourceTable, name: str, depth: int = 1) -> str:
    return table.get_column(name).sql if name in table.names else f"NULL::VARCHAR{'[]' * depth}"


def _build_parameter_sql(table: SourceTable, key: str) -> str:
    index = f"list_position({_get_sql(table, 'event_params.key')}, {quote_literal(key)})"
    values = (f"({_get_sql(table, f'event_params.value.{name}_value')})[{index}]" for name in PARAMETER_TYPES)
    return f"coalesce({', '.join(values)})"


def _build_drop_reasons_sql(table: SourceTable) -> str:
    """Return SQL for a list with each entry's drop reason, or NULL where the event acts on the entry.

    Some stores send the page's whole product list with a view or a cart. The first rule that applies picks the
    entries, and an event with several entries that no rule explains keeps none.
    """
    event, names = _get_sql(table, "event_name", 0), _get_sql(table, "items.item_name")
    entry_count = f"greatest(1, len({_get_sql(table, 'items.item_id')}), len({names}))"
    entries = f"range(1, {entry_count} + 1)"

    def has_field(field: str) -> str:
        return f"coalesce(({_get_sql(table, f'items.{field}')})[entry] NOT IN ('', '(not set)'), false)"

    def filter_entries(condition: str) -> str:
        return f"list_filter({entries}, lambda entry: {condition})"

    title = f"regexp_replace({_build_parameter_sql(table, 'page_title')}, ' [|–—] .*', '')"
    is_view = f"{event} = 'view_item'"
    with_quantity, listed = filter_entries(has_field("quantity")), filter_entries(has_field("item_list_index"))
    titled, branded = filter_entries(f"({names})[entry] = {title}"), filter_entries(has_field("item_brand"))
    # In a product list, a quantity without a brand is left over from an earlier event.
    added = filter_entries(
        f"{has_field('quantity')} AND ({has_field('item_brand')} OR NOT {has_field('item_list_index')})"
    )
    kept = f"""CASE WHEN {entry_count} = 1 OR {event} IN {ORDER_EVENTS} THEN {entries}
        WHEN NOT {is_view} AND len({with_quantity}) = {entry_count} THEN {entries}
        WHEN NOT {is_view} AND len({added}) > 0 THEN {added}
        WHEN len({titled}) > 0 THEN ({titled})[:1]
        WHEN len({branded}) = 1 THEN {branded}
        WHEN NOT {is_view} AND len({listed}) = 0 THEN {entries}
        WHEN list_count({names}) = {entry_count} AND list_unique({names}) = 1 THEN [1]
        ELSE [] END"""
    # The one-element list binds `kept`, so that it is evaluated once for each event rather than for each entry.
    related = f"list_transform({entries}, lambda position: if(position IN kept, NULL, '{RELATED_REASON}'))"
    return f"""CASE WHEN {event} IN {ITEM_EVENTS} THEN list_transform([{kept}], lambda kept: {related})[1]
        ELSE list_transform({entries}, lambda position: '{OTHER_EVENT_REASON}') END"""
