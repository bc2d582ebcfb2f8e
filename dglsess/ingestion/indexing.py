"""From events as text to sorted arrays of indices, in chunks of whole sessions."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from dglsess.data.ragged import compute_offsets, pack_pairs, unpack_pairs
from dglsess.data.schema import MISSING, Schema
from dglsess.data.sessions import Sessions
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.tables import (
    SECOND,
    EventTable,
    IndexedEventTable,
    SessionTable,
    create_dictionary,
    get_dictionary,
)

EVENT_CHUNK_SIZE = 1_000_000
SESSION_BLOCK_SIZE = 16  # a chunk holds whole blocks of sessions
MAX_UNSORTED_CHUNKS = 50


@dataclass(frozen=True)
class SessionChunk:
    """Consecutive sessions. Their items are indices into the item dictionary table."""

    session_index: np.ndarray  # [sessions]
    sessions: Sessions
    is_label: np.ndarray | None  # [events] where the format gives the labels


def index_events(
    database: Database, events: EventTable, sessions: SessionTable, behaviors: Mapping[str | None, str], default: str
) -> IndexedEventTable:
    """Replace `events` with the indexed events of `sessions`.

    `behaviors` maps spellings to names, and any other spelling means `default`.
    """
    names = tuple(sorted({*behaviors.values(), default}))
    indexed = IndexedEventTable("indexed_events", events.is_timed, events.context_columns, names)
    dictionaries = {"item": get_dictionary("item")}  # `clean_events` wrote it
    dictionaries |= {column: create_dictionary(database, events, column) for column in events.context_columns}
    cases = " ".join(f"WHEN {quote_literal(spelling)} THEN {names.index(name)}" for spelling, name in behaviors.items())
    # Each chunk of an unordered log scans the whole table, which costs less than a sort until the chunks are many.
    is_large = database.fetch_value(f"SELECT count(*) FROM {events}") > MAX_UNSORTED_CHUNKS * EVENT_CHUNK_SIZE
    database.execute(
        f"""CREATE TABLE {indexed} AS
        SELECT {events}.rowid AS row, session_index AS session, {events.order_key} AS time,
            (CASE behavior {cases or "WHEN NULL THEN NULL"} ELSE {names.index(default)} END)::UTINYINT AS behavior,
            {", ".join(f"coalesce({table}.rowid, -1)::INTEGER AS {column}" for column, table in dictionaries.items())}
            {", is_label" if "is_label" in events.optional_columns else ""}
        FROM {events} JOIN {sessions} USING (session)
        {" ".join(f"LEFT JOIN {table} USING ({column})" for column, table in dictionaries.items())}
        {"ORDER BY session_index" if is_large else ""};
        DROP TABLE {events}"""
    )
    return indexed


def iterate_chunks(database: Database, events: IndexedEventTable, schema: Schema) -> Iterator[SessionChunk]:
    """Yield the sessions of `events` in order, with the behavior and context codes of `schema`.

    A behavior that `schema` lacks is coded after its own.
    """
    behavior_codes = schema.behavior_vocabulary.encode(events.behaviors)[0].astype(np.uint8)
    context_codes = {
        column: _build_context_codes(database, get_dictionary(column), schema, name)
        for column, name in zip(events.context_columns, schema.columns, strict=False)
    }
    blocks, sizes = (
        database.execute(f"SELECT session // {SESSION_BLOCK_SIZE}, count(*) FROM {events} GROUP BY 1 ORDER BY 1")
        .fetchnumpy()
        .values()
    )
    first_blocks = np.unique((sizes.cumsum() - sizes) // EVENT_CHUNK_SIZE, return_index=True)[1]
    starts = (blocks[first_blocks] * SESSION_BLOCK_SIZE).tolist()

    def fetch_chunk(first: int, stop: int) -> SessionChunk:
        with database.connection.cursor() as cursor:
            rows = cursor.execute(f"FROM {events} WHERE session >= {first} AND session < {stop}").fetchnumpy()
        time = np.ma.filled(rows["time"] / SECOND, np.nan) if events.is_timed else np.full(len(rows["row"]), np.nan)
        order = _sort_events(rows["session"] - first, time, rows["row"])
        session, time = rows["session"][order], time[order]
        first_events = np.flatnonzero(np.diff(session, prepend=-1))
        context = [codes[rows[column][order]] for column, codes in context_codes.items()]
        sessions = Sessions(
            compute_offsets(np.diff(first_events, append=len(session))),
            rows["item"][order],
            behavior_codes[rows["behavior"][order]],
            time,
            np.column_stack([schema.encode_calendar(time), *context]),
        )
        return SessionChunk(session[first_events], sessions, rows["is_label"][order] if "is_label" in rows else None)

    with ThreadPoolExecutor(2) as pool:  # NumPy's steps use one core each
        yield from pool.map(fetch_chunk, starts, [*starts[1:], 2**31 - 1], buffersize=2)


def _sort_events(session: np.ndarray, time: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Return the order by session, time and row. Most logs are in the order of time, which spares the slower sort."""
    by_row = row.argsort(kind="stable")
    order = by_row[unpack_pairs(np.sort(pack_pairs(session[by_row], np.arange(len(row)))))[1]]
    if ((np.diff(time[order]) < 0) & (np.diff(session[order]) == 0)).any():
        return order[np.lexsort((time[order], session[order]))]
    return order


def _build_context_codes(database: Database, dictionary: str, schema: Schema, name: str) -> np.ndarray:
    """Map a dictionary table's rows to the codes of the context column `name`. The last entry, for -1, is MISSING."""
    values = schema.columns[name]
    codes = np.full(database.fetch_value(f"SELECT count(*) FROM {dictionary}") + 1, len(values) + 1, dtype=np.int16)
    common = f"SELECT rowid, value FROM {dictionary} t (value) WHERE value IN (SELECT unnest($1::VARCHAR[]))"
    for index, value in database.execute(common, [*values, "true", "false"]).fetchall():
        codes[index] = schema.encode_context_value(name, value)
    codes[-1] = MISSING
    return codes
