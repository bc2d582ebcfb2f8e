"""A preprocessed log: sessions, samples and vocabulary, memory-mapped from its directory."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from dglsess.data.catalog import Catalog
from dglsess.data.diagnostics import diagnose_dropped_rows, diagnose_health
from dglsess.data.health import Health, compute_health
from dglsess.data.options import Reading
from dglsess.data.schema import MISSING, Schema
from dglsess.data.sessions import Samples, Sessions
from dglsess.data.vocabulary import Vocabulary
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.storage.directories import read_directory
from dglsess.storage.migrations import Manifest, migrate_arrays

PERIODS = ("train", "valid", "test")
# The stored arrays, in the order of the fields of `Sessions` and of `Samples`.
SESSION_FILES = ("offsets.npy", "item.npy", "behavior.npy", "time.npy", "context.npy")
SAMPLE_FILES = ("session.npy", "length.npy", "label.npy")
ITEMS_FILE = "items.json"
CATALOG_FILE = "catalog.npz"  # only with an item table or attributes


@dataclass(frozen=True)
class Summary:
    """What became of a log's rows: `rows` is `events` plus all that `dropped` counts."""

    sources: list[str]
    format: str
    rows: int
    events: int
    behaviors: dict[str, int]  # behavior -> event count
    pooled: dict[str, int]  # context column -> the events whose value is pooled as rare
    dropped: dict[str, int]  # drop reason -> row count
    skipped_files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # from reading and splitting

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {
            "sources": self.sources,
            "format": self.format,
            "rows": self.rows,
            "events": self.events,
            "behaviors": self.behaviors,
            "pooled": self.pooled,
            "dropped": self.dropped,
            "skipped_files": self.skipped_files,
            "warnings": self.warnings,
        }

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_manifest`."""
        required = [stored[key] for key in ("sources", "format", "rows", "events", "behaviors", "pooled", "dropped")]
        return cls(*required, *(stored.get(key, []) for key in ("skipped_files", "warnings")))


@dataclass(frozen=True)
class Dataset:
    """A log's sessions, oldest first, with its items indexed by first appearance. `dglsess.preprocess` makes one.

    So a period is a range of sessions, and what a model may know at any point is a range of items.

    Example:
        >>> dataset = Dataset.load("datasets/events")  # doctest: +SKIP
        >>> len(dataset.samples("test")), dataset.items[:3], dataset.warnings  # doctest: +SKIP
    """

    path: Path
    fingerprint: str
    schema: Schema = field(repr=False)
    reading: Reading = field(repr=False)
    summary: Summary = field(repr=False)
    ends: dict[str, int]  # period -> the index of the first session after it
    items: list[str] = field(repr=False)
    sessions: Sessions = field(repr=False)
    all_samples: Samples = field(repr=False)
    catalog: Catalog | None = field(default=None, repr=False)  # with the log's attributes of every period

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open the dataset in the directory `path`. Raises `DglsessError` if it is absent or damaged."""
        return read_directory(Path(path), "dataset", partial(cls.from_manifest, Path(path)))

    @classmethod
    def from_manifest(cls, path: Path, manifest: Manifest, directory: Path) -> Self:
        """Map the arrays of the verified content `directory`. This is the callback of `read_directory`."""
        stored = {name: np.asarray(np.load(directory / name, mmap_mode="r")) for name in SESSION_FILES + SAMPLE_FILES}
        arrays = migrate_arrays(manifest, stored)
        catalog = None
        if CATALOG_FILE in manifest["checksums"]:
            with np.load(directory / CATALOG_FILE) as archive:
                catalog = Catalog.from_stored(archive)
        return cls(
            path,
            manifest["fingerprint"],
            Schema.from_manifest(manifest["schema"]),
            Reading.from_manifest(manifest["reading"]),
            Summary.from_manifest(manifest["summary"]),
            {period: int(manifest["ends"][period]) for period in PERIODS},
            json.loads((directory / ITEMS_FILE).read_bytes()),
            Sessions(*(arrays[name] for name in SESSION_FILES)),
            Samples(*(arrays[name] for name in SAMPLE_FILES)),
            catalog,
        )

    def get_period(self, split: str) -> tuple[int, int]:
        """Return the first session of 'train', 'valid' or 'test', and the one after its last."""
        if split not in self.ends:
            raise build_unknown_name_error("split", split, self.ends)
        return [0, *self.ends.values()][PERIODS.index(split)], self.ends[split]

    def samples(self, split: str) -> Samples:
        """Return the samples of 'train', 'valid' or 'test'."""
        return self.all_samples.select_range(*self.get_period(split))

    def count_items_before(self, session: int) -> int:
        """Return the size of the catalog of the sessions before index `session`."""
        return int(self.sessions.item[: self.sessions.offsets[session]].max(initial=-1)) + 1

    @cached_property
    def health(self) -> Health:
        """Events by behavior and week, repeat and unseen labels, and the overlap of items between behaviors."""
        seen_count = self.count_items_before(self.ends["valid"])
        return compute_health(self.sessions, self.samples("test"), self.schema, len(self.items), seen_count)

    @property
    def warnings(self) -> list[str]:
        """What looks broken in the log, each with the flag that fixes it. A clean log has none."""
        summary, schema = self.summary, self.schema
        return [
            *summary.warnings,
            *diagnose_dropped_rows(summary.dropped, summary.rows),
            *diagnose_health(self.health, summary.behaviors, schema.target, schema.chain, self.reading),
        ]

    def describe(self) -> dict[str, Any]:
        """Return what `preprocess --json` prints."""
        return {
            "dataset": str(self.path),
            "fingerprint": self.fingerprint,
            **self.summary.to_manifest(),
            "sessions": len(self.sessions),
            "items": self.count_items_before(self.ends["valid"]),
            "items_with_test": len(self.items),
            **{f"{split}_samples": len(self.samples(split)) for split in self.ends},
            "health": dataclasses.asdict(self.health),
            "warnings": self.warnings,
        } | ({"catalog": self.catalog.describe(self.items)} if self.catalog else {})

    def reindex(self, schema: Schema, items: Sequence[str]) -> Self:
        """Return this dataset in the codes of a run that was trained on another. New items follow the run's.

        Raises:
            DglsessError: The run has another target, or lacks one of the dataset's behaviors.
        """
        if schema == self.schema and self.items[: len(items)] == items:
            return self
        if schema.target != self.schema.target:
            raise DglsessError(
                f"The run predicts {schema.target!r}, and {self.path} has {self.schema.target!r} labels."
            )
        behaviors, new_behaviors = schema.behavior_vocabulary.encode(self.schema.behaviors)
        if new_behaviors:
            raise DglsessError(
                f"{self.path} has the behavior {min(new_behaviors)!r}, which the run has not learned. "
                "Preprocess it with --ignore or --rename, or train a new run."
            )
        indices, new_items = Vocabulary(items).encode(self.items)
        old = self.sessions
        columns = [self._recode_context(schema, name) for name in schema.columns]
        context = np.column_stack([schema.encode_calendar(old.time), *columns])
        return dataclasses.replace(
            self,
            schema=dataclasses.replace(schema, timed=self.schema.timed),
            items=[*items, *new_items],
            sessions=Sessions(old.offsets, indices[old.item], behaviors.astype("u1")[old.behavior], old.time, context),
            all_samples=dataclasses.replace(self.all_samples, label=indices[self.all_samples.label]),
        )

    def _recode_context(self, schema: Schema, name: str) -> np.ndarray:
        """Return one context column [events] in the codes of another schema."""
        if name not in self.schema.columns:
            return np.full(len(self.sessions.item), MISSING, dtype=np.int16)
        codes = [MISSING, *(schema.encode_context_value(name, value) for value in self.schema.columns[name])]
        index = len(self.schema.calendar) + list(self.schema.columns).index(name)
        return np.array([*codes, len(schema.columns[name]) + 1], dtype=np.int16)[self.sessions.context[:, index]]
