"""Loading a log's tables into one table of events, as the files hold them."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dglsess.data.behaviors import is_recognized_behavior, is_view
from dglsess.data.ids import WHITESPACE, parse_id
from dglsess.data.names import normalize_column_name
from dglsess.data.options import MAX_BEHAVIORS, Reading, normalize_name
from dglsess.errors import DglsessError
from dglsess.ingestion.columns import AUXILIARY_NAMES, DATE_NAMES, assign_roles, match_usual_names
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.formats import PAPER_DATE
from dglsess.ingestion.log_files import LogFiles
from dglsess.ingestion.prefix_samples import IS_LABEL
from dglsess.ingestion.source_columns import Column
from dglsess.ingestion.source_table import SourceTable
from dglsess.ingestion.tables import EventTable, ReadMode
from dglsess.ingestion.times import (
    DATE_SPECIFIERS,
    are_clock_times,
    are_event_times,
    build_time_sql,
    parse_remaining_times,
    validate_numeric_times,
)
from dglsess.progress import Progress

DEFAULT_BEHAVIOR = "view"
HEAD_ROW_COUNT = 1000
TIME_NAME_PATTERN = re.compile(
    r"(?i:time|date|stamp|epoch|when|zeit|created|occurred|received|logged|sent|(\b|_)(t|ts|dt|at|on|day)$)|(At|Ts)$"
)
FORMAT_COLUMNS = {"is_label": IS_LABEL, "paper_date": PAPER_DATE}  # role -> the name that a format gives it
OPTIONAL_TYPES = {
    "user": "VARCHAR",
    "event_id": "VARCHAR",
    "quantity": "FLOAT",
    "is_label": "BOOLEAN",
    "paper_date": "BIGINT",
}


@dataclass(frozen=True)
class LoadedLog:
    """A log before cleaning."""

    events: EventTable
    reading: Reading  # with the columns that were assigned
    roles: list[dict[str, str]]  # for each table, role -> column


def load_events(database: Database, files: LogFiles, reading: Reading, mode: ReadMode, progress: Progress) -> LoadedLog:
    """Assign each table's columns to roles, and insert its rows into a new event table."""
    tables = [*files.tables, *files.test_tables]
    all_roles = [assign_roles(table.source, table.names, reading, mode) for table in tables]
    for table, roles in zip(tables, all_roles, strict=True):
        roles |= {role: name for role, name in FORMAT_COLUMNS.items() if name in table.names}
        optional = {*AUXILIARY_NAMES, "date", *["user"] * ("session" in roles)}
        if difference := (roles.keys() ^ all_roles[0].keys()) - optional:
            raise DglsessError(f"Only one of {tables[0].source} and {table.source} has a {min(difference)} column.")
    if mode is ReadMode.TRAINING:
        _validate_no_role_is_missed(database, tables[0], all_roles[0], reading)
    for table, roles in zip(tables, all_roles, strict=True):
        if "time" in roles:
            roles |= _inspect_time_column(database, table, roles, reading, mode)
    reading = _record_roles(reading, all_roles[0])

    has_sessions = "session" in all_roles[0]
    optional_columns = [
        column
        for column in OPTIONAL_TYPES
        if any(column in roles for roles in all_roles) and (column != "user" or has_sessions)
    ]
    context_columns = tuple(f"context{index}" for index in range(len(reading.context)))
    attribute_columns = tuple(role for role in all_roles[0] if role.startswith("attribute"))
    events = EventTable(
        "events", "time" in all_roles[0], context_columns, frozenset(optional_columns), attribute_columns
    )
    definitions = [f"{column} VARCHAR" for column in (*context_columns, *attribute_columns)]
    definitions += [f'"{column}" {OPTIONAL_TYPES[column]}' for column in sorted(optional_columns)]
    database.execute(
        f"""CREATE TABLE {events} (session VARCHAR, item VARCHAR, behavior VARCHAR, time BIGINT,
        file INTEGER, is_test BOOLEAN, list_index INTEGER, {", ".join(definitions)})"""
    )
    for index, (table, roles) in enumerate(zip(tables, all_roles, strict=True)):
        progress("read", index, len(tables))
        _insert_table(database, events, table, roles, f"{index}, {index >= len(files.tables)}", reading, mode)
    progress("read", len(tables), len(tables))
    return LoadedLog(events, reading, all_roles)


def _record_roles(reading: Reading, roles: dict[str, str]) -> Reading:
    time_format = reading.time_format
    if "date" in roles and time_format and not DATE_SPECIFIERS.search(time_format):
        time_format = f"%Y-%m-%d {time_format}"
    return dataclasses.replace(
        reading,
        session=roles.get("session"),
        user=roles.get("user"),
        item=roles["item"],
        date=roles.get("date"),
        time=roles.get("time", reading.time and "none"),
        behavior=roles.get("behavior", reading.behavior and "none"),
        time_format=time_format,
    )


def _build_trim_sql(role: str) -> str:
    text = f"raw_{role}"  # testing for whitespace is much cheaper than trimming
    return f"if({text} < '!' OR suffix({text}, ' '), nullif(trim({text}, {quote_literal(WHITESPACE)}), ''), {text})"


def _build_time_text_sql(roles: dict[str, str]) -> str:
    if "date" in roles:  # a spreadsheet or a data frame stores a date as its midnight
        clock = "if(regexp_full_match(raw_time, '[0-9]{1,6}'), lpad(raw_time, 6, '0'), nullif(trim(raw_time), ''))"
        return f"(regexp_replace(trim(raw_date), '[ T]00:00:00.*', '') || ' ' || {clock})"
    return "raw_time" if "time" in roles else "NULL::VARCHAR"


def _insert_table(
    database: Database,
    events: EventTable,
    table: SourceTable,
    roles: dict[str, str],
    constants: str,
    reading: Reading,
    mode: ReadMode,
) -> None:
    """Append `table` to `events`. `constants` is SQL for its file index and is_test."""
    time_text, first_row = _build_time_text_sql(roles), database.fetch_value(f"SELECT count(*) FROM {events}")
    select_list = [
        _build_trim_sql("session" if "session" in roles else "user"),
        "raw_item",
        "raw_behavior" if "behavior" in roles else quote_literal(DEFAULT_BEHAVIOR),
        build_time_sql(time_text, reading.timezone, reading.time_format),
        constants,
        "list_index",
        *_build_optional_expressions(
            [*events.context_columns, *events.attribute_columns, *sorted(events.optional_columns)], roles, reading
        ),
    ]
    columns = {f"raw_{role}": name for role, name in roles.items()}
    table = _join_attribute_lists(table, roles, events.attribute_columns)
    table.insert_rows(database, events, columns, ", ".join(select_list))
    if events.is_timed:
        is_header = f"trim(raw_time) = {quote_literal(roles['time'])}"
        texts = f"SELECT if({is_header}, NULL, {time_text}) AS text FROM ({table.build_query(columns)})"
        parse_remaining_times(database, events, first_row, texts, table.source, reading, mode)


def _join_attribute_lists(table: SourceTable, roles: dict[str, str], attribute_roles: Iterable[str]) -> SourceTable:
    """Join each item's list of values with bars. Unnesting it would give an event for each value."""
    item_depth, joined = table.get_column(roles["item"]).depth, {}
    for column in (table.get_column(roles[role]) for role in attribute_roles):
        if column.depth <= item_depth:
            continue
        if column.depth > item_depth + 1 or item_depth > 1:
            raise DglsessError(f"--attribute {column.name} holds nested lists in {table.source}. Give it in --items.")
        sql = column.build_expression()
        sql = (
            f"list_transform({sql}, lambda labels: array_to_string(labels, '|'))"
            if item_depth
            else f"array_to_string({sql}, '|')"
        )
        joined[column.name] = Column(column.name, sql, item_depth)
    return table.replace_columns((joined.get(column.name, column) for column in table.columns), table.drop_reason)


def _build_optional_expressions(columns: Iterable[str], roles: dict[str, str], reading: Reading) -> list[str]:
    conversions = {
        "quantity": "TRY_CAST(raw_quantity AS FLOAT)",
        "is_label": "raw_is_label::BOOLEAN",
        "paper_date": build_time_sql("raw_paper_date", reading.timezone, None),
    }
    return [conversions.get(role, _build_trim_sql(role)) if role in roles else "NULL" for role in columns]


def _inspect_time_column(
    database: Database, table: SourceTable, roles: dict[str, str], reading: Reading, mode: ReadMode
) -> dict[str, str]:
    """Validate the time column's first values. If they are times of day, return the date column's role."""
    column, time_format = roles["time"], reading.time_format or ""
    values = [value for value in table.fetch_head(database, [column], HEAD_ROW_COUNT)[column] if parse_id(value)]
    unassigned = [name for name in table.names if name not in roles.values()]
    dates = match_usual_names(unassigned, DATE_NAMES) or [name for name in unassigned if "date" in name.lower()]
    if "date" in roles:
        return {}
    if are_clock_times(values) or ("%" in time_format and not DATE_SPECIFIERS.search(time_format)):
        if len(dates) != 1:
            raise DglsessError(
                f"Column {column!r} of {table.source} holds times without a full date. Name the column of dates "
                "with --date, or give --time none to use the order of the rows."
            )
        return {"date": dates[0]}
    if dates and values and not time_format and all(re.fullmatch(r"\d{1,6}", value) for value in values):
        raise DglsessError(
            f"Column {column!r} of {table.source} holds numbers such as {values[0]}, beside the dates in {dates[0]!r}. "
            "Give --time-format %H%M%S if they are times of day, or --time-format s if they are seconds."
        )
    validate_numeric_times(values, column, reading.time_format)
    if mode is ReadMode.TRAINING and not reading.time and normalize_column_name(column).endswith("date"):
        _validate_no_finer_time(database, table, column, values, unassigned)
    return {}


def _validate_no_finer_time(
    database: Database, table: SourceTable, column: str, values: list[str], unassigned: list[str]
) -> None:
    """Raise if the recognized time column holds only dates, while another column has times of day."""
    has_clock = re.compile(r"(?!00:00:00)(?<![\d:])\d\d?:\d\d|^\d{10}").search
    if not unassigned or any(map(has_clock, values)):
        return
    for name, others in table.fetch_head(database, unassigned, HEAD_ROW_COUNT).items():
        distinct = list(set(others))
        is_named = bool(TIME_NAME_PATTERN.search(name))
        is_clock = are_clock_times(distinct) and "duration" not in name.lower()
        if len(distinct) > 1 and (is_clock or (are_event_times(distinct, is_named) and any(map(has_clock, distinct)))):
            raise DglsessError(
                f"Column {column!r} of {table.source} holds only dates, and {name!r} holds times such as "
                f"{others[0][:40]!r}. Give --time {name} if it is the event's time, or --time {column} if it is not."
            )


def _validate_no_role_is_missed(
    database: Database, table: SourceTable, roles: dict[str, str], reading: Reading
) -> None:
    """Raise if no time or behavior column was recognized, but a column's values show that it is one."""
    missing = [role for role in ("time", "behavior") if role not in roles and not getattr(reading, role)]
    unassigned = [name for name in table.names if name not in roles.values()]
    if not missing or not unassigned:
        return
    for name, values in table.fetch_head(database, unassigned, HEAD_ROW_COUNT).items():
        distinct = {normalize_name(value) for value in values if parse_id(value)}
        is_time = len(distinct) > 1 and are_event_times(list(distinct), bool(TIME_NAME_PATTERN.search(name)))
        is_behavior = (
            1 < len(distinct) <= MAX_BEHAVIORS
            and any(map(is_view, distinct))
            and all(len(value) < 30 and "/" not in value for value in distinct)
            and sum(map(is_recognized_behavior, distinct)) > 1
            and sum(is_recognized_behavior(normalize_name(value)) for value in values) > 0.6 * len(values)
        )
        for role, is_match in (("time", is_time), ("behavior", is_behavior)):
            if is_match and role in missing:
                raise DglsessError(
                    f"{table.source} has no usual {role} column, but {name!r} holds values such as {values[0][:40]!r}. "
                    f"Give --{role} {name} if it is the event's {role}, or --{role} none if it is not."
                )
