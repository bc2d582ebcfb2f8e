"""Reading a log of sessions to recommend for, as a trained run's own log was read."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dglsess.data.ids import PLACEHOLDERS
from dglsess.data.ragged import compute_offsets
from dglsess.data.requests import Coder
from dglsess.data.sessions import Sessions
from dglsess.ingestion.database import Database
from dglsess.ingestion.events import read_events
from dglsess.ingestion.indexing import index_events, iterate_chunks
from dglsess.ingestion.sessions import cut_sessions_by_gap
from dglsess.ingestion.tables import ReadMode, SessionTable, get_dictionary


@dataclass(frozen=True)
class RequestChunk:
    """Sessions in a run's codes. Every other field has an entry for each session, which may be empty."""

    ids: Sequence[str | None]
    sessions: Sessions
    unknown_ids: Sequence[Sequence[str]]  # the ids of its item indices past the catalog
    ignored_events: Sequence[Sequence[dict[str, Any]]]

    def select(self, part: slice) -> Self:
        """Return the sessions in `part`."""
        sessions = self.sessions.select_range(part.start, part.stop)
        return type(self)(self.ids[part], sessions, self.unknown_ids[part], self.ignored_events[part])


def read_request_log(database: Database, source: Any, coder: Coder, encoding: str | None) -> Iterator[RequestChunk]:
    """Read `source` for the run that `coder` belongs to. Return its sessions in the order of the file.

    `database.dropped` is complete on return, and `database` must stay open while the chunks are read.
    """
    schema, vocabulary = coder.schema, coder.vocabulary
    learned_placeholders = [item for item in vocabulary if item.lower() in PLACEHOLDERS]
    reading = dataclasses.replace(
        coder.reading,
        format=None,
        encoding=encoding,
        keep_id=[*coder.reading.keep_id, *learned_placeholders],
        behavior=coder.reading.behavior if coder.has_behaviors else "none",
        baskets=False,
        ignore=(),  # a session of ignored events gets an answer too
    )
    log = read_events(database, source, None, reading, ReadMode.INFERENCE)
    events, behaviors = log.events, log.behaviors if log.reading.behavior not in (None, "none") else {}
    for name in set(behaviors.values()) - set(schema.behaviors):
        is_ignored = coder.reading.normalize_behavior(name) is None
        reason = "ignored behavior" if is_ignored else "behavior that the run does not know"
        database.count_dropped(reason, log.event_counts[name])
    if not log.reading.session:
        cut_sessions_by_gap(database, events, log.reading.gap_seconds)
    sessions = SessionTable("sessions")
    database.execute(
        f"""CREATE TABLE {sessions} AS SELECT session, row_number() OVER ()::INTEGER - 1 AS session_index
        FROM (SELECT session FROM {events} GROUP BY ALL ORDER BY min(rowid))"""
    )
    if not database.fetch_value(f"SELECT count(*) FROM {sessions}"):
        raise database.build_insufficient_data_error(f"No event of {log.sources[0]} is left.")
    indexed = index_events(database, events, sessions, behaviors, schema.chain)
    item_ids = [coder.parse_item(text) or text for text in database.fetch_column(f"FROM {get_dictionary('item')}")]
    item_indices, unknown_ids = vocabulary.encode(item_ids)
    behavior_names = [*schema.behaviors, *schema.behavior_vocabulary.encode(indexed.behaviors)[1]]

    def build_chunk(session_index: np.ndarray, raw: Sessions) -> RequestChunk:
        bounds = session_index[[0, -1]].tolist()
        ids = database.fetch_column(f"SELECT session FROM {sessions} WHERE session_index BETWEEN $1 AND $2", *bounds)
        is_kept, ignored = raw.behavior < len(schema.behaviors), [[] for _ in ids]  # type: ignore[var-annotated]
        for event in np.flatnonzero(~is_kept).tolist():
            description = {"item": item_ids[raw.item[event]], "behavior": behavior_names[raw.behavior[event]]}
            ignored[raw.owner[event]].append(description)
        offsets = compute_offsets(np.bincount(raw.owner[is_kept], minlength=len(ids)))
        arrays = (array[is_kept] for array in (item_indices[raw.item], raw.behavior, raw.time, raw.context))
        return RequestChunk(ids, Sessions(offsets, *arrays), [unknown_ids] * len(ids), ignored)

    return (build_chunk(chunk.session_index, chunk.sessions) for chunk in iterate_chunks(database, indexed, schema))
