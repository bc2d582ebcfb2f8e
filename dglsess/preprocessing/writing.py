"""Writing a dataset's arrays and samples, a chunk of sessions at a time."""

import dataclasses
import json
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from dglsess.data.dataset import ITEMS_FILE, SAMPLE_FILES, SESSION_FILES
from dglsess.data.schema import Schema
from dglsess.data.sessions import Samples, Sessions
from dglsess.ingestion.database import Database
from dglsess.ingestion.indexing import iterate_chunks
from dglsess.ingestion.tables import IndexedEventTable, get_dictionary
from dglsess.preprocessing.split import SplitBoundaries
from dglsess.progress import Progress
from dglsess.storage.arrays import ArrayWriter
from dglsess.storage.directories import Draft


@dataclass(frozen=True)
class WrittenCounts:
    sessions: np.ndarray  # [periods]
    samples: np.ndarray  # [periods]
    behaviors: np.ndarray  # [behaviors] events
    pooled: np.ndarray  # [context columns] events with a rare value


def write_arrays(
    database: Database,
    events: IndexedEventTable,
    schema: Schema,
    boundaries: SplitBoundaries,
    draft: Draft,
    progress: Progress,
) -> tuple[WrittenCounts, list[str]]:
    """Write `events` into `draft`, with items indexed by first appearance, and return the counts and the items' ids."""
    dictionary = database.execute(f"FROM {get_dictionary('item')}").fetchnumpy()["item"]
    item_indices, items = np.full(len(dictionary), -1, dtype=np.int32), list[str]()
    counts = WrittenCounts(*(np.zeros(size, np.int64) for size in (3, 3, len(schema.behaviors), len(schema.columns))))
    pooled_codes = [len(values) + 1 for values in schema.columns.values()]
    total = database.fetch_value(f"SELECT count(*) FROM {events}")

    with ExitStack() as stack:
        writers = [stack.enter_context(ArrayWriter(draft.get_path(name))) for name in (*SESSION_FILES, *SAMPLE_FILES)]
        writers[0].append(np.zeros(1, dtype=np.int64))
        for chunk in iterate_chunks(database, events, schema):
            session_count, event_count = counts.sessions.sum(), counts.behaviors.sum()
            raw_items = chunk.sessions.item
            new_items, first_events = np.unique(raw_items[item_indices[raw_items] < 0], return_index=True)
            new_items = new_items[first_events.argsort()]
            item_indices[new_items] = len(items) + np.arange(len(new_items))
            items += dictionary[new_items].tolist()

            sessions = dataclasses.replace(chunk.sessions, item=item_indices[raw_items])
            samples = build_samples(sessions, schema, chunk.is_label)[
                0 if event_count else boundaries.skipped_sample_count :
            ]
            arrays = [
                sessions.offsets[1:] + event_count,
                sessions.item,
                sessions.behavior,
                sessions.time,
                sessions.context,
            ]
            arrays += [(samples.session + session_count).astype(np.int32), samples.length, samples.label]
            for writer, array in zip(writers, arrays, strict=True):
                writer.append(array)

            period_starts = chunk.session_index.searchsorted([0, boundaries.valid, boundaries.test, 2**31 - 1])
            counts.sessions[:] += np.diff(period_starts)
            counts.samples[:] += np.diff(samples.session.searchsorted(period_starts))
            counts.behaviors[:] += np.bincount(sessions.behavior, minlength=len(schema.behaviors))
            counts.pooled[:] += (sessions.context[:, len(schema.calendar) :] == pooled_codes).sum(0)
            progress("write", int(counts.behaviors.sum()), total)
    draft.get_path(ITEMS_FILE).write_text(json.dumps(items))
    return counts, items


def build_samples(sessions: Sessions, schema: Schema, is_given_label: np.ndarray | None = None) -> Samples:
    """Return a sample for each target event that follows another event, and is among any given labels."""
    is_label = sessions.behavior == schema.target_code
    event, start = np.arange(len(is_label)), sessions.offsets[:-1].repeat(sessions.lengths)
    if schema.target != schema.chain:
        # Consecutive target events are one order. They share the prefix before it, and never predict each other.
        event = np.maximum.accumulate(np.where(is_label, start, event + 1))
    length = event - start
    is_label &= (length > 0) & (True if is_given_label is None else is_given_label)
    return Samples(sessions.owner[is_label], length[is_label].astype(np.int32), sessions.item[is_label])
