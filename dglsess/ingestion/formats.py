"""The publishers' layouts. Each is recognized from its files, and rewritten as tables with usual column names."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from dglsess.data.names import find_column
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.ingestion import ga4, snowplow
from dglsess.ingestion.columns import USUAL_NAMES, match_usual_names
from dglsess.ingestion.database import Database
from dglsess.ingestion.prefix_samples import convert_prefix_table
from dglsess.ingestion.source_columns import Column
from dglsess.ingestion.source_table import Scan, SourceTable, build_source_table

PAPER_DATE = "date for the papers' split"
CLICK_TYPES = ["offer", "missing", "category", "brand"]
PERSONALIZE_NAMES = {"USER_ID", "ITEM_ID", "TIMESTAMP"}


@dataclass(frozen=True)
class Format:
    """How to recognize one layout, and how to turn its tables into events."""

    name: str
    layout: str  # for the message when a file does not match
    matches: Callable[[SourceTable], bool]
    arrange: Callable[[Database, list[SourceTable]], list[SourceTable]] = lambda database, tables: tables
    context: Mapping[str, list[str]] = field(default_factory=dict)  # columns that are context, with their values
    dates_only: bool = False
    paper_test_days: int = 7
    is_complete: Callable[[Sequence[SourceTable]], bool] = lambda tables: True  # a condition on all tables together
    is_unused: Callable[[SourceTable], bool] = lambda table: False  # part of the export, but without events


def _require_columns(*names: str) -> Callable[[SourceTable], bool]:
    return lambda table: all(find_column(table.names, name) for name in names)


def _require_first_row(pattern: str) -> Callable[[SourceTable], bool]:
    return lambda table: bool(re.fullmatch(pattern, ",".join(table.first_row)))


def _rename_by_position(table: SourceTable, names: Sequence[str]) -> list[Column]:
    """Return the columns of a file without a header under `names`, and then its partition columns."""
    renamed = [Column(name, column.sql) for name, column in zip(names, table.columns, strict=False)]
    return renamed + [column for column in table.columns[len(table.first_row) :] if column.name not in names]


def _arrange_yoochoose(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    def arrange_table(table: SourceTable) -> SourceTable:
        category = table.columns[3].sql
        click_type = f"""CASE WHEN {category} = 'S' THEN 'offer' WHEN {category} = '0' THEN 'missing'
            WHEN length({category}) <= 2 THEN 'category' ELSE 'brand' END"""
        behavior, context = ("'view'", click_type) if len(table.first_row) == 4 else ("'purchase'", "'unknown'")
        columns = _rename_by_position(table, ["session", "time", "item"])[:3]
        return table.replace_columns([*columns, Column("behavior", behavior), Column("kind", context)])

    # At equal times, the click comes first.
    return [arrange_table(table) for table in sorted(tables, key=lambda table: len(table.first_row))]


def _arrange_diginetica(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    """An event's time is its session's first date plus `timeframe`, the milliseconds into the session."""
    has_orders = _require_columns("ordernumber")
    queries = []
    for index, table in enumerate(sorted(tables, key=has_orders)):
        columns = {name: table.get_column(name) for name in ("sessionid", "itemid", "timeframe", "eventdate")}
        columns["behavior"] = Column("behavior", "'purchase'" if has_orders(table) else "'view'")
        queries.append(f"SELECT *, {index} AS file, rowid AS row FROM {table.stage_columns(database, columns)}")
    time = "epoch(min(eventdate::DATE) OVER (PARTITION BY sessionid)::TIMESTAMPTZ) + timeframe::DOUBLE / 1000"
    scan = Scan(f"SELECT *, ({time})::VARCHAR AS time FROM ({' UNION ALL '.join(queries)}) ORDER BY file, row")
    names = {"session": "sessionid", "item": "itemid", "time": "time", "behavior": "behavior", PAPER_DATE: "eventdate"}
    source = ", ".join(table.source for table in tables)
    return [build_source_table(source, scan, (Column(name, sql) for name, sql in names.items()))]


def _arrange_taobao(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    names = ["user", "item", "category", "behavior", "time"]
    return [table.replace_columns(_rename_by_position(table, names)) for table in tables]


def _arrange_otto(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    def rename_column(column: Column) -> Column:
        return dataclasses.replace(column, name=column.name.removeprefix("events."))

    return [table.replace_columns(map(rename_column, table.columns)) for table in tables]


def _arrange_recbole(database: Database, tables: list[SourceTable]) -> list[SourceTable]:
    has_prefixes = _require_columns("item_id_list", "item_id")
    return [
        convert_prefix_table(database, table, "item_id_list", "item_id") if has_prefixes(table) else table
        for table in tables
    ]


def _is_personalize_log(table: SourceTable) -> bool:
    return set(table.names) >= PERSONALIZE_NAMES and not match_usual_names(table.names, USUAL_NAMES["session"])


def _is_personalize_metadata(table: SourceTable) -> bool:
    """Return whether `table` is the export's table of users or of items."""
    return set(table.names) & PERSONALIZE_NAMES in ({"USER_ID"}, {"ITEM_ID"})


PLAIN = Format("table", "a header, and one event in each row", lambda table: True)
SRGNN = Format("srgnn", "a directory with test.txt and all_train_seq.txt or train.txt", lambda table: False)
_FORMATS_BY_PRIORITY = [
    Format(
        "yoochoose",
        "no header; session,time,item,category or session,time,item,price,quantity",
        _require_first_row(r"\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,\d+,(S|\d+|\d+,\d+)"),
        _arrange_yoochoose,
        context={"kind": CLICK_TYPES},
        paper_test_days=1,
    ),
    Format(
        "diginetica",
        "the columns sessionId, itemId, timeframe and eventdate",
        _require_columns("sessionid", "itemid", "timeframe", "eventdate"),
        _arrange_diginetica,
        dates_only=True,
    ),
    Format(
        "retailrocket",
        "timestamp,visitorid,event,itemid",
        _require_columns("timestamp", "visitorid", "event", "itemid"),
    ),
    Format(
        "otto",
        "JSON Lines with a session and its events",
        _require_columns("session", "events.aid", "events.ts", "events.type"),
        _arrange_otto,
    ),
    Format(
        "rees46",
        "the columns event_time, event_type, product_id and user_session",
        _require_columns("eventtime", "eventtype", "productid", "usersession"),
    ),
    Format(
        "taobao",
        "no header; user,item,category,behavior,seconds",
        _require_first_row(r"\d+,\d+,\d+,(pv|cart|fav|buy),-?\d+"),
        _arrange_taobao,
    ),
    Format(
        "recbole",
        "a header of typed names such as item_id:token",
        lambda table: any(name.endswith(":token") for name in table.names),
        _arrange_recbole,
    ),
    Format(
        "ga4",
        "the BigQuery export, with event_name, event_timestamp, user_pseudo_id, event_params and items",
        ga4.is_ga4_table,
        ga4.arrange_ga4_tables,
    ),
    Format(
        "snowplow",
        "events with event_id, derived_tstamp and domain_sessionid, and their ecommerce products and actions",
        snowplow.is_snowplow_table,
        snowplow.arrange_snowplow_tables,
        is_complete=snowplow.has_snowplow_products,
        is_unused=snowplow.is_unused_snowplow_table,
    ),
    Format(
        "personalize",
        "the columns USER_ID, ITEM_ID and TIMESTAMP, and no session column",
        lambda table: _is_personalize_log(table) or _is_personalize_metadata(table),
        is_complete=lambda tables: any(map(_is_personalize_log, tables)),
        is_unused=_is_personalize_metadata,
    ),
    SRGNN,
    PLAIN,
]
FORMATS = {log_format.name: log_format for log_format in _FORMATS_BY_PRIORITY}


def detect_format(tables: Sequence[SourceTable], name: str | None) -> Format:
    """Return the format called `name`, or without a name the first format that all `tables` match.

    Raises:
        DglsessError: `name` is unknown, or a table does not match it.
    """
    if name is None:
        return next(each for each in FORMATS.values() if all(map(each.matches, tables)) and each.is_complete(tables))
    if name not in FORMATS:
        raise build_unknown_name_error("format", name, FORMATS)
    requested = FORMATS[name]
    is_complete = requested.is_complete(tables)
    for table in tables:
        if not requested.matches(table) or not is_complete:
            raise DglsessError(
                f"{table.source} is not in the {name} format ({requested.layout}). "
                f"It begins with: {', '.join(table.names[:20])}."
            )
    return requested
