"""Which sessions a run was trained on, so that it is never scored on them and an update skips them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dglsess.data.dataset import Dataset
from dglsess.runs.session_keys import (
    EventMatcher,
    compute_event_keys,
    compute_session_keys,
    has_precise_times,
    match_format1_keys,
    match_sequence,
)

CONTROL_SHIFTS = (-12, -6, 6, 12)  # seconds; what matches under these shifts matches by chance
MAX_CHANCE_FRACTION = 0.02  # of a period's sessions, without precise times


@dataclass(frozen=True)
class TrainedSessions:
    """The record of a run's training sessions, including those of the runs that it updated.

    Every dataset given to it must be in the run's item indices: see `Dataset.reindex`.

    Example:
        >>> run.learned.overlaps(dataset.reindex(run.schema, run.items), "test")  # doctest: +SKIP
        False
    """

    fingerprint: str  # of the run's own dataset
    sessions: int  # it was trained on that dataset's sessions before this index
    timed: bool
    timezone: str  # that dataset's --timezone
    has_other_sessions: bool  # from another dataset, which may recur anywhere in its own
    has_all_events: bool  # in `event_keys`, which leaves out datasets without precise times
    format1_keys: np.ndarray = field(repr=False)  # sorted
    session_keys: np.ndarray = field(repr=False)  # in the order of training
    event_keys: np.ndarray = field(repr=False)  # sorted

    @classmethod
    def from_dataset(cls, dataset: Dataset, was_trained: np.ndarray, stop: int, parent: TrainedSessions | None) -> Self:
        """Record a finished training.

        Args:
            dataset: The dataset of the training.
            was_trained: [sessions] Whether `parent` was trained on each session.
            stop: The training added the other sessions before this index.
            parent: The record of the run that it updated, if any.
        """
        sessions = dataset.sessions
        is_trained = was_trained | (np.arange(len(sessions)) < stop)
        is_precise = has_precise_times(sessions)
        format1_keys, event_keys = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        keys = compute_session_keys(sessions)[is_trained & ~was_trained]
        if is_precise:
            event_keys = compute_event_keys(sessions)[is_trained.repeat(sessions.lengths)]
        if parent:
            format1_keys, keys = np.array(parent.format1_keys), np.concatenate([parent.session_keys, keys])
            event_keys = np.concatenate([parent.event_keys, event_keys])
        event_keys.sort()
        return cls(
            fingerprint=dataset.fingerprint,
            sessions=int(np.append(is_trained, False).argmin()),
            timed=dataset.schema.timed,
            timezone=dataset.reading.timezone,
            has_other_sessions=bool(parent and not parent._is_exact_for(dataset)),
            has_all_events=is_precise and (parent is None or parent.has_all_events),
            format1_keys=format1_keys,
            session_keys=keys,
            event_keys=np.delete(event_keys, np.flatnonzero(event_keys[1:] == event_keys[:-1])),
        )

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any], keys: np.ndarray) -> Self:
        """Invert `to_manifest` and `list_key_arrays`, whose arrays are concatenated in `keys`."""
        events_start = len(keys) - stored.get("event_keys", 0)
        sessions_start = events_start - stored.get("session_keys", 0)  # format 1 has neither
        return cls(
            fingerprint=stored["fingerprint"],
            sessions=stored["sessions"],
            timed=stored["timed"],
            timezone=stored.get("timezone", "UTC"),
            has_other_sessions=stored.get("other_sessions", False),
            has_all_events=stored.get("all_events", True),
            format1_keys=keys[:sessions_start],
            session_keys=keys[sessions_start:events_start],
            event_keys=keys[events_start:].view(np.int64),
        )

    def to_manifest(self) -> dict[str, Any]:
        """Return the scalar fields and the lengths of the key arrays, under their stored keys."""
        return {
            "fingerprint": self.fingerprint,
            "sessions": self.sessions,
            "timed": self.timed,
            "timezone": self.timezone,
            "other_sessions": self.has_other_sessions,
            "all_events": self.has_all_events,
            "session_keys": len(self.session_keys),
            "event_keys": len(self.event_keys),
        }

    def list_key_arrays(self) -> list[np.ndarray]:
        """Return the uint64 arrays to store, in order."""
        return [self.format1_keys, self.session_keys, self.event_keys.view(np.uint64)]

    def find_trained(self, dataset: Dataset) -> np.ndarray:
        """Return whether the run was trained on each session of `dataset`, wholly or in part."""
        is_trained = np.arange(len(dataset.sessions)) < self._get_prefix_length(dataset)
        if self._is_exact_for(dataset):
            return is_trained
        if self._can_match_events(dataset):
            matcher, shifts = self._build_event_matcher(dataset)
            is_trained |= matcher.match_sessions(dataset.sessions, shifts)
        return is_trained | self._match_sequence(dataset) | self._match_format1_keys(dataset)

    def overlaps(self, dataset: Dataset, split: str) -> bool:
        """Return whether the period `split` of `dataset` has more trained sessions than chance explains.

        Raises:
            DglsessError: `split` is not 'train', 'valid' or 'test'.
        """
        first, stop = dataset.get_period(split)
        if first < self._get_prefix_length(dataset):
            return True
        if self._is_exact_for(dataset):
            return False
        max_chance_count = min(2 + MAX_CHANCE_FRACTION * (stop - first), (stop - first) / 2)
        return bool(
            self._match_sequence(dataset)[first:stop].sum() > max_chance_count
            or self._match_format1_keys(dataset)[first:stop].sum() > (0 if self.timed else max_chance_count)
            or (self._can_match_events(dataset) and self._overlaps_events(dataset, first, stop))
        )

    def _overlaps_events(self, dataset: Dataset, first: int, stop: int) -> bool:
        sessions = dataset.sessions.select_range(first, stop)

        def count_matches(shifts: list[int]) -> int:
            is_matched = matcher.match_sessions(sessions, shifts)
            return int((is_matched & (sessions.lengths > 1)).sum())  # a single event is no sample

        matcher, shifts = self._build_event_matcher(dataset)
        if not (count := count_matches(shifts)):
            return False
        # In a busy log, a popular item has an event in most seconds.
        chance_count = np.mean([count_matches([shift + control for shift in shifts]) for control in CONTROL_SHIFTS])
        return bool(count > min(1.25 * chance_count + 5 * chance_count**0.5, 0.9 * (sessions.lengths > 1).sum()))

    def _get_prefix_length(self, dataset: Dataset) -> int:
        return self.sessions if dataset.fingerprint == self.fingerprint else 0

    def _is_exact_for(self, dataset: Dataset) -> bool:
        return dataset.fingerprint == self.fingerprint and not self.has_other_sessions

    def _can_match_events(self, dataset: Dataset) -> bool:
        return bool(len(self.event_keys)) and has_precise_times(dataset.sessions)

    def _build_event_matcher(self, dataset: Dataset) -> tuple[EventMatcher, list[int]]:
        """Return the matcher, and the shifts between the times of `dataset` and the stored times."""
        matcher = EventMatcher(self.event_keys)
        return matcher, matcher.find_zone_shifts(dataset.sessions, dataset.reading.timezone != self.timezone)

    def _match_sequence(self, dataset: Dataset) -> np.ndarray:
        if not len(self.session_keys) or (self.has_all_events and self._can_match_events(dataset)):
            return np.zeros(len(dataset.sessions), dtype=bool)
        return match_sequence(self.session_keys, compute_session_keys(dataset.sessions))

    def _match_format1_keys(self, dataset: Dataset) -> np.ndarray:
        if not len(self.format1_keys):
            return np.zeros(len(dataset.sessions), dtype=bool)
        return match_format1_keys(self.format1_keys, dataset.sessions, self.timed)
