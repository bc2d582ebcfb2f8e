"""`preprocess`, step by step: read, cut, split, index, write."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dglsess.data.behaviors import select_view_behavior
from dglsess.data.dataset import CATALOG_FILE, PERIODS, Dataset, Summary
from dglsess.data.options import Reading, SplitOptions
from dglsess.errors import build_unknown_name_error
from dglsess.ingestion.database import Database, open_database
from dglsess.ingestion.events import EventLog, read_events
from dglsess.ingestion.indexing import index_events
from dglsess.ingestion.sessions import cut_sessions_by_gap
from dglsess.ingestion.tables import IndexedEventTable, ReadMode
from dglsess.preprocessing.catalog import (
    CatalogSources,
    add_category_context,
    build_catalog,
    open_catalog_sources,
    read_log_attributes,
)
from dglsess.preprocessing.overlap import drop_test_sessions
from dglsess.preprocessing.schema import build_schema, has_dates_only
from dglsess.preprocessing.split import SplitBoundaries, split_sessions
from dglsess.preprocessing.time_range import cut_time_range
from dglsess.preprocessing.writing import write_arrays
from dglsess.progress import Progress
from dglsess.storage.directories import Draft, read_directory, write_directory


def build_dataset(
    sources: Any,
    test_sources: Any,
    output: Path,
    reading: Reading,
    options: SplitOptions,
    memory_bytes: int,
    overwrite: bool,
    progress: Progress,
    items: Any = None,
    attribute_types: Mapping[str, str] | None = None,
) -> Dataset:
    """Turn the log in `sources` into a dataset at `output`. `dglsess.preprocess` documents the arguments."""
    options.parse_time_range(reading.timezone)  # an invalid date fails before the log is read
    if options.protocol == "paper":
        reading = dataclasses.replace(reading, duplicates=reading.duplicates or "keep")
    with write_directory(output, "dataset", overwrite) as draft:
        catalog_sources = open_catalog_sources(items, attribute_types or {}, reading)
        with open_database(reading.timezone, memory_bytes, draft.temp_directory) as database:
            log = read_events(database, sources, test_sources, reading, ReadMode.TRAINING, progress)
            manifest = _write_dataset(database, log, catalog_sources, options, draft, progress)
        draft.finish(manifest)
    return read_directory(output, "dataset", partial(Dataset.from_manifest, output), verify=False)


def _write_dataset(
    database: Database,
    log: EventLog,
    catalog_sources: CatalogSources,
    options: SplitOptions,
    draft: Draft,
    progress: Progress,
) -> dict[str, Any]:
    """Write the dataset's files into `draft`, and return the fields of its manifest."""
    progress("sort", 0, 3)
    chain, target = (_select_behavior(database, log, name) for name in (options.chain, options.target))
    log_end = cut_time_range(database, log, options)
    if not log.reading.session:
        cut_sessions_by_gap(database, log.events, log.reading.gap_seconds)
    if log.has_test and "is_label" not in log.events.optional_columns:
        drop_test_sessions(database, log)
    progress("sort", 1, 3)
    is_dated = has_dates_only(database, log)
    sessions, boundaries = split_sessions(database, log, options, chain, target, log_end, is_dated)
    progress("sort", 2, 3)
    from_log = read_log_attributes(database, log, sessions, catalog_sources.log_types)
    log = add_category_context(database, log, from_log.attributes)
    events = index_events(database, log.events, sessions, log.behaviors, chain)
    _filter_training_events(database, events, boundaries, options)
    progress("sort", 3, 3)

    schema = build_schema(database, log, events, boundaries.valid, chain, target, is_dated)
    counts, items = write_arrays(database, events, schema, boundaries, draft, progress)
    if not counts.samples[0]:  # a tiny log may leave the other periods without samples, which `eval` then reports
        raise database.build_insufficient_data_error(
            f"The training period has no {target!r} event that follows another event."
        )
    if catalog := build_catalog(catalog_sources, from_log, items, log.reading):
        np.savez(draft.get_path(CATALOG_FILE), allow_pickle=False, **catalog.to_stored())
    summary = Summary(
        sources=log.sources,
        format=log.files.format.name,
        rows=log.row_count,
        events=int(counts.behaviors.sum()),
        behaviors=dict(zip(schema.behaviors, counts.behaviors.tolist(), strict=True)),
        pooled=dict(zip(schema.columns, counts.pooled.tolist(), strict=True)),
        dropped=dict(database.dropped.most_common()),
        skipped_files=log.files.skipped_files,
        warnings=database.warnings,
    )
    if summary.rows != summary.events + database.dropped.total():
        raise AssertionError(f"Rows were lost without a reason: {summary}")
    return {
        "schema": schema.to_manifest(),
        "reading": log.reading.to_manifest(),
        "ends": dict(zip(PERIODS, counts.sessions.cumsum().tolist(), strict=True)),
        "summary": summary.to_manifest(),
        "splitting": options.to_manifest(),
    }


def _select_behavior(database: Database, log: EventLog, requested: str | None) -> str:
    """Return the behavior that `requested` names; by default the one that stands for views."""
    if not log.event_counts:
        raise database.build_insufficient_data_error("No event is left.")
    if requested is None:
        return select_view_behavior(log.event_counts)
    if (name := log.reading.normalize_behavior(str(requested))) not in log.event_counts:
        raise build_unknown_name_error("behavior", str(requested), sorted(log.event_counts))
    return str(name)


def _filter_training_events(
    database: Database, events: IndexedEventTable, boundaries: SplitBoundaries, options: SplitOptions
) -> None:
    database.drop_rows("older than --fraction keeps", events, f"session < {boundaries.train}")
    if options.min_item_count and options.protocol != "paper":
        in_training = f"session < {boundaries.valid}"
        rare = (
            f"SELECT item FROM {events} WHERE {in_training} GROUP BY item "
            f"HAVING count(*) < {int(options.min_item_count)}"
        )
        reason = f"item seen under {options.min_item_count} times in training (--min-item-count)"
        database.drop_rows(reason, events, f"{in_training} AND item IN ({rare})")
