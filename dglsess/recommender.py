"""Raw ids in, raw ids out."""

import copy
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import torch

from dglsess.data.catalog import Catalog
from dglsess.data.catalog_update import merge_catalogs
from dglsess.data.events import Event
from dglsess.data.ragged import compute_offsets
from dglsess.data.requests import Coder, EncodedSession
from dglsess.data.sessions import Samples, Sessions
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.ingestion.database import open_database
from dglsess.ingestion.export import write_table
from dglsess.ingestion.request_log import RequestChunk, read_request_log
from dglsess.ranking.batching import map_batches
from dglsess.ranking.business_rules import BusinessRules
from dglsess.ranking.explanation import Explanation, explain_items
from dglsess.ranking.pipeline import Pipeline
from dglsess.ranking.postprocess import Postprocessor
from dglsess.ranking.request_options import ItemSet, Options, RequestOptions, SimilarOptions, build_item_filter
from dglsess.ranking.similar import compute_content_similarities, compute_unit_vectors
from dglsess.runs.run import Run

__all__ = ["Event", "Recommendation", "Recommender", "Request"]

LOG_MEMORY_BYTES = 2 * 10**9
NO_ITEM = np.iinfo(np.int32).max  # the unknown item that stands in an empty session, and is never recommended


@dataclass(frozen=True)
class Recommendation:
    """Items, best first.

    Attributes:
        items: The shop's ids.
        scores: They compare only within one recommendation.
        unknown_items: The ids in the session, `candidates` or `pin` that the run does not know.
        popular: The run knows no item of the session, so the list comes from what is popular now.
        session: The session's id, for a log.
        ignored_events: The item and behavior of each event that had an unknown behavior or a placeholder item.
        explanations: One for each item, with `explain=True`.
        fields: For each item, the attributes that the option `fields` names.
    """

    items: list[str]
    scores: list[float]
    unknown_items: list[str] = field(default_factory=list)
    popular: bool = False
    session: str | None = None
    ignored_events: list[dict[str, Any]] = field(default_factory=list)
    explanations: list[Explanation] | None = None
    fields: list[dict[str, Any]] | None = None

    def describe(self) -> dict[str, Any]:
        """Return what `recommend --json` prints."""
        values = vars(self) if self.explanations is None else dataclasses.asdict(self)
        return {name: value for name, value in values.items() if value is not None or name == "session"}


@dataclass(frozen=True)
class Request:
    """A validated request, from `Recommender.request`."""

    session: EncodedSession
    options: RequestOptions


class Recommender:
    """Answers from a run. Answering changes nothing, so threads can share one.

    Args:
        run: A `Run`, or the path of one.

    Raises:
        DglsessError: The run is absent or damaged.

    Example:
        >>> recommender = Recommender.load("runs/hicg")  # doctest: +SKIP
        >>> recommender.recommend(["42", ("17", "cart")], k=5, exclude_seen=True).items  # doctest: +SKIP
    """

    def __init__(self, run: Run | str | os.PathLike[str]) -> None:
        self.run = run if isinstance(run, Run) else Run.load(run)
        self.model, self.items = self.run.model.eval(), self.run.items
        pipeline = self.run.pipeline
        # Straight from training, a pipeline also indexes the dataset's later items, which no table may list.
        if (view := pipeline.catalog_view) and (view.rows[view.trained_count : -1] < 0).any():
            pipeline = pipeline.with_item_ids(pipeline.item_ids)
        self._set_pipeline(pipeline)

    @classmethod
    def load(cls, run: Run | str | os.PathLike[str], device: str | None = None) -> Self:
        """Open `run` on `device`. By default a path is loaded on the CPU, and a `Run` stays where it is."""
        return cls(Run.resolve(run, device))

    @property
    def catalog(self) -> Catalog | None:
        """The items' attributes and availability, or None without an item table."""
        return self.pipeline.catalog_view.catalog if self.pipeline.catalog_view else None

    def with_catalog(self, catalog: Catalog) -> Self:
        """Return a recommender that shares this one's networks and reads `catalog`. This one does not change.

        Attributes that came from the log are kept. An item that the table no longer lists is unavailable.

        Raises:
            DglsessError: `catalog` lacks an attribute that the run's features read, or its availability columns.
        """
        if self.catalog is not None:
            catalog = merge_catalogs(self.catalog, catalog).restrict_to_seen(self.items)
        recommender = copy.copy(self)
        recommender._set_pipeline(self.pipeline.with_catalog(catalog))
        return recommender

    def recommend(self, events: Iterable[Any], k: int = 20, **options: Unpack[Options]) -> Recommendation:
        """Return the next items for one session.

        Args:
            events: Item ids, (item, behavior, time, context) tuples of any length, dicts or `Event`s. They are sorted
                by time if all have one, and otherwise taken as oldest first.
            k: The length of the list. It is shorter only if too few items are allowed.
            **options: `exclude` (ids), `exclude_seen`, `candidates` (the only ids allowed), `explain`, and:
                `filter`, such as `{"brand": "asus", "price": {"lt": 300}}`; see `ranking/attribute_filter.py`.
                `max_per_attribute`, such as `{"brand": 2}`. Items without a value have no limit.
                `pin`, ids that come first unless they are unavailable or another option rules them out.
                `boost`, such as `[{"filter": {"sale": True}, "factor": 2}]`, which multiplies probabilities.
                `fields`, the attributes to return in `Recommendation.fields`.

        Raises:
            DglsessError: An event or an option is malformed.
        """
        return self.answer([self.request(events, k, **options)])[0]

    def request(self, events: Iterable[Any], k: int = 20, **options: Unpack[Options]) -> Request:
        """Validate the arguments of `recommend`, for `answer`."""
        return Request(self._coder.code(events), RequestOptions.parse(self._coder, self._rules, k, options))

    def answer(self, requests: Sequence[Request]) -> list[Recommendation]:
        """Answer many requests, which is many times faster than answering each in turn."""
        answers: list[Recommendation] = []
        for start in range(0, len(requests), self.model.scoring_batch_size):
            batch = requests[start : start + self.model.scoring_batch_size]
            encoded = [request.session for request in batch]
            chunk = RequestChunk(
                [None] * len(batch),
                self._coder.sessions(encoded),
                [session.unknown_items for session in encoded],
                [session.ignored_events for session in encoded],
            )
            answers += self._answer_batch(chunk, [request.options for request in batch])
        return answers

    def recommend_log(
        self,
        log: Any,
        k: int = 20,
        *,
        encoding: str | None = None,
        dropped: MutableMapping[str, int] | None = None,
        **options: Unpack[Options],
    ) -> Iterator[Recommendation]:
        """Yield a recommendation for each session of a log, in bounded memory.

        Args:
            log: A path, glob or data frame, read as the run's own log was.
            k: As in `recommend`, and so are `options`.
            encoding: Of text files; UTF-8 by default.
            dropped: Receives the number of rows left out for each reason.

        Raises:
            DglsessError: The log is malformed.
        """
        parsed = RequestOptions.parse(self._coder, self._rules, k, options)

        def answer_slice(chunk: RequestChunk, part: slice) -> list[Recommendation]:
            return self._answer_batch(chunk.select(part), [parsed] * (part.stop - part.start))

        with open_database(self.run.schema.timezone, LOG_MEMORY_BYTES) as database:
            chunks = read_request_log(database, log, self._coder, encoding)
            if dropped is not None:
                dropped.update(database.dropped)
            for chunk in chunks:
                for answers in map_batches(partial(answer_slice, chunk), len(chunk.ids), self.model.scoring_batch_size):
                    yield from answers

    def parse_event(self, text: str) -> Event:
        """Read `ITEM` or `ITEM:BEHAVIOR`. Either part may hold colons; the run's own names decide."""
        vocabulary, reading = self._coder.vocabulary, self.run.reading
        splits = [Event(text[:index], text[index + 1 :]) for index, char in enumerate(text) if char == ":"]

        def count_matches(event: Event) -> int:
            behavior = reading.normalize_behavior(event.behavior or "")
            return 2 * (event.item in vocabulary) + 3 * (behavior is None or behavior in self.run.schema.behaviors)

        best = max(splits, key=count_matches, default=None)
        return Event(text) if best is None or text in vocabulary or not count_matches(best) else best

    def similar(self, item: str | int, k: int = 20, **options: Unpack[SimilarOptions]) -> Recommendation:
        """Return the `k` available items whose vectors have the highest cosine with that of `item`.

        For a new item, or with a counting model, the items with the most similar attributes and text come first.

        Args:
            **options: `exclude`, `candidates`, `filter`, `max_per_attribute` and `fields`, as in `recommend`.

        Raises:
            DglsessError: The run does not know `item`, has neither item vectors nor a table, or an option is invalid.
        """
        for name in options.keys() - SimilarOptions.__optional_keys__:
            raise build_unknown_name_error("option", name, sorted(SimilarOptions.__optional_keys__))
        index = self._coder.vocabulary.get_index(self._coder.parse_item(item) or "")
        if index < 0:
            raise DglsessError(f"The run does not know the item {str(item)!r}.")
        parsed = RequestOptions.parse(self._coder, self._rules, k, options)
        scores = self._compute_similarities(index)
        scores[index] = -np.inf
        if parsed.penalties is not None:
            scores += parsed.penalties[:-1]
        if parsed.exclude:
            scores[parsed.exclude.indices] = -np.inf
        if parsed.candidates:
            scores[~np.isin(np.arange(len(scores)), parsed.candidates.indices)] = -np.inf
        indices, top_scores = self._rules.select_items(scores, parsed.k, parsed.limits)
        return Recommendation(
            self._coder.vocabulary.decode(indices).tolist(),
            top_scores.tolist(),
            list(parsed.candidates.unknown_ids) if parsed.candidates else [],
            fields=None if parsed.fields is None else self._rules.get_fields(indices, parsed.fields),
        )

    def item_vectors(self) -> tuple[list[str], np.ndarray]:
        """Return the items' ids, and their vectors [items, dim]. Raises `DglsessError` for a counting model."""
        vectors = self.model.item_vectors()
        if vectors is None:
            raise DglsessError(f"{self.run.name} has no item vectors; a neural model such as hicg has.")
        return list(self.items), vectors.cpu().numpy().copy()

    def export_vectors(self, path: str | os.PathLike[str]) -> None:
        """Write the columns item, v0, v1, ... to a .csv, .jsonl or .parquet file."""
        vectors = self.item_vectors()[1].T.copy()  # [dim, items]
        types = {"item": "VARCHAR"} | {f"v{index}": "FLOAT" for index in range(len(vectors))}
        write_table(Path(path), types, [[np.array(self.items, dtype=object), *vectors]])

    def _set_pipeline(self, pipeline: Pipeline) -> None:
        self.pipeline, self._rules = pipeline, BusinessRules(pipeline.catalog_view)
        self._coder = Coder(self.run.schema, self.run.reading, pipeline.indexed_ids)
        vars(self).pop("_unit_vectors", None)

    @cached_property
    def _unit_vectors(self) -> torch.Tensor | None:
        if (view := self.pipeline.catalog_view) and self.model.item_vectors() is None:
            return None
        return compute_unit_vectors(self.item_vectors()[1], view)

    def _compute_similarities(self, index: int) -> np.ndarray:
        view, vectors = self.pipeline.catalog_view, self._unit_vectors
        cosines = None if vectors is None else (vectors @ vectors[index]).numpy()
        if view and (cosines is None or index >= view.trained_count):
            scores = compute_content_similarities(view, index, cosines)
            if not np.ptp(scores):
                raise DglsessError(f"The item {view.item_ids[index]!r} shares no category or word with another item.")
            return scores
        assert cosines is not None
        return cosines

    def _answer_batch(self, chunk: RequestChunk, options: Sequence[RequestOptions]) -> list[Recommendation]:
        item_count, rows = len(self._coder.vocabulary), np.arange(len(options))
        sessions, empty_rows = _fill_empty_sessions(chunk.sessions)
        prefixes = self.model.build_prefixes(sessions, Samples(rows, sessions.lengths, rows))
        ignored_items = {
            row: ItemSet.parse(self._coder, [event["item"] for event in events], "events").indices
            for row, events in enumerate(chunk.ignored_events)
            if events and options[row].exclude_seen
        }
        item_filter = build_item_filter(options, sessions, chunk.unknown_ids, item_count, empty_rows, ignored_items)
        may_score_new_items = item_count > len(self.items) and any(
            each.needs_postprocessing or each.has_filter or each.candidates for each in options
        )
        result = self.pipeline.rank(prefixes, max(each.k for each in options), item_filter, may_score_new_items)
        top = Postprocessor(self.pipeline, self._rules, result, item_filter).select_lists(options)
        id_array = self._coder.vocabulary.decode(top.item)
        for index in (top.item >= item_count).nonzero()[0].tolist():
            id_array[index] = chunk.unknown_ids[top.prefix[index]][top.item[index] - item_count]
        unknown_items = defaultdict(list)
        for event in (chunk.sessions.item >= item_count).nonzero()[0].tolist():
            row = int(chunk.sessions.owner[event])
            unknown_items[row].append(chunk.unknown_ids[row][chunk.sessions.item[event] - item_count])

        ids, scores, offsets, answers = id_array.tolist(), top.score.tolist(), top.offsets.tolist(), []
        for row, (option, is_cold_start) in enumerate(zip(options, result.is_cold_start.tolist(), strict=True)):
            span = slice(offsets[row], min(offsets[row + 1], offsets[row] + option.k))
            unknown = [*unknown_items.get(row, ()), *(option.candidates.unknown_ids if option.candidates else ())]
            if is_cold_start and "similar" in self.pipeline.generators:  # a new item's content decides the list
                is_cold_start = sessions.item[sessions.owner == row].min() >= item_count
            unknown += option.pin.unknown_ids if option.pin else ()
            answers.append(
                Recommendation(
                    ids[span],
                    scores[span],
                    list(dict.fromkeys(unknown)) if unknown else unknown,
                    bool(is_cold_start),
                    chunk.ids[row],
                    list(chunk.ignored_events[row]),
                    explain_items(result, row, top.item[span]) if option.explain else None,
                    None if option.fields is None else self._rules.get_fields(top.item[span], option.fields),
                )
            )
        return answers


def _fill_empty_sessions(sessions: Sessions) -> tuple[Sessions, list[int]]:
    """Give each empty session one event on `NO_ITEM`, so that it is ranked like any cold start."""
    if sessions.lengths.all():
        return sessions, []
    empty_rows = np.flatnonzero(sessions.lengths == 0)
    arrays = (sessions.item, NO_ITEM), (sessions.behavior, 0), (sessions.time, np.nan), (sessions.context, 0)
    filled = (np.insert(array, sessions.offsets[empty_rows], value, axis=0) for array, value in arrays)
    return Sessions(compute_offsets(np.maximum(sessions.lengths, 1)), *filled), empty_rows.tolist()
