"""From a caller's raw events to sessions in a run's codes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dglsess.data.events import Event
from dglsess.data.ids import WHITESPACE, parse_id
from dglsess.data.names import find_column
from dglsess.data.options import Reading
from dglsess.data.ragged import compute_offsets
from dglsess.data.schema import MISSING, Schema
from dglsess.data.sessions import Sessions
from dglsess.data.times import parse_request_time
from dglsess.data.vocabulary import Vocabulary
from dglsess.errors import DglsessError, build_unknown_name_error


@dataclass(frozen=True)
class EncodedSession:
    """One session's events, oldest first. Its unknown items are indexed after the catalog, as in `unknown_items`."""

    item: list[int]
    behavior: list[int]
    time: list[float]
    context: list[list[int]]  # for each event, the codes of the context columns
    unknown_items: list[str]
    ignored_events: list[dict[str, Any]]  # the item and behavior of each event that was left out


def list_values(values: Any, name: str) -> Iterable[Any]:
    """Return `values` to iterate over. Raises `DglsessError` for a data frame, which would yield its column names."""
    if hasattr(values, "columns") or getattr(values, "ndim", 1) != 1:
        raise DglsessError(
            f"{name} takes a flat list, not a {type(values).__name__} of shape {tuple(values.shape)}. "
            "Give one column of ids, or pass a data frame to recommend_log."
        )
    return values


class Coder:
    """Encodes raw events as `preprocess` encoded the log that `schema`, `reading` and `items` come from.

    Example:
        >>> coder = Coder(Schema(["view", "cart"], "view", "view"), Reading(), ["a", "b"])
        >>> coder.code(["b", ("new", "cart")]).item
        [1, 2]
    """

    def __init__(self, schema: Schema, reading: Reading, items: Iterable[str]) -> None:
        self.schema, self.reading, self.vocabulary = schema, reading, Vocabulary(items)
        # A run from a log without behaviors takes every event for a view.
        self.has_behaviors = len(schema.behaviors) > 1 or reading.behavior not in (None, "none")

    def parse_item(self, value: Any) -> str | None:
        """Return an item's id as the log would hold it, or None for a placeholder such as `undefined`."""
        return self.vocabulary.resolve_id(value, self.reading.keep_id)

    def code(self, raw_events: Any) -> EncodedSession:
        """Encode a list of events in any form that `Event.of` takes.

        An event with a placeholder item, or with a behavior that the run does not know, is left out.

        Raises:
            DglsessError: An event has no item, or an unknown context column or form of time.
        """
        if isinstance(raw_events, str | bytes | Mapping) or not isinstance(raw_events, Iterable):
            raise DglsessError(f"Give a list of events, such as [{raw_events!r}].")
        raw_events, rows, ignored = list(list_values(raw_events, "events")), [], []
        if len(raw_events) == 1 and not isinstance(raw_events[0], str | Mapping | Event):
            self._reject_nested_items(Event.of(raw_events[0]).behavior)
        for event in map(Event.of, raw_events):
            if event.item is None or not str(event.item).strip(WHITESPACE):
                raise DglsessError("An event has no item.")
            item, behavior = self.parse_item(event.item), self._encode_behavior(event.behavior)
            if item is not None and behavior is not None:
                rows.append((self._parse_time(event.time), item, behavior, self._encode_context(event.context or {})))
            else:
                ignored.append({"item": item or str(event.item), "behavior": parse_id(event.behavior)})
        if not any(math.isnan(time) for time, *_ in rows):  # with every time given, events sort as a log's do
            rows.sort(key=lambda row: row[0])
        times, items, behaviors, contexts = (list(column) for column in zip(*rows, strict=True)) if rows else [[]] * 4
        indices, unknown_items = self.vocabulary.encode(items)
        return EncodedSession(indices.tolist(), behaviors, times, contexts, unknown_items, ignored)

    def sessions(self, encoded: Sequence[EncodedSession]) -> Sessions:
        """Concatenate encoded sessions into arrays, and add the calendar context."""
        item = np.array([index for session in encoded for index in session.item], dtype=np.int32)
        behavior = np.array([code for session in encoded for code in session.behavior], dtype=np.uint8)
        time = np.array([time for session in encoded for time in session.time], dtype=np.float64)
        columns = np.array([codes for session in encoded for codes in session.context], dtype=np.int16)
        context = np.hstack([self.schema.encode_calendar(time), columns.reshape(len(item), len(self.schema.columns))])
        offsets = compute_offsets(np.array([len(session.item) for session in encoded]))
        return Sessions(offsets, item, behavior, time, context)

    def _parse_time(self, value: Any) -> float:
        if value is None:
            return math.nan
        return parse_request_time(value, self.schema.timezone, self.reading.time_format)

    def _encode_behavior(self, spelling: Any) -> int | None:
        """Return None for a behavior that the run ignores or does not know."""
        if spelling is None or (text := parse_id(spelling)) is None:
            return self.schema.chain_code
        name = self.reading.normalize_behavior(text)
        if name is not None and name in self.schema.behaviors:
            return self.schema.behavior_vocabulary.get_index(name)
        return None if self.has_behaviors else self.schema.chain_code

    def _reject_nested_items(self, spelling: Any) -> None:
        """Raise `DglsessError` if `spelling`, the behavior of a session's only event, is more likely a second item."""
        if spelling is None or (text := parse_id(spelling)) is None:
            return
        if (name := self.reading.normalize_behavior(text)) is None or name in self.schema.behaviors:
            return
        if not isinstance(spelling, str) or (text in self.vocabulary and not text.isalpha()):
            raise DglsessError(
                f"{spelling!r} is not a behavior. An inner list or tuple is one event, (item, behavior, time); "
                "give a session's items as one flat list."
            )

    def _encode_context(self, values: Mapping[str, Any]) -> list[int]:
        if not isinstance(values, Mapping):
            raise DglsessError(f"An event's context is a dict of columns and values, not {values!r}.")
        codes = dict.fromkeys(self.schema.columns, MISSING)
        for name, value in values.items() if codes else ():
            if (column := find_column(list(codes), name)) is None:
                raise build_unknown_name_error("context column", name, codes)
            codes[column] = self.schema.encode_context_value(column, value)
        return list(codes.values())
