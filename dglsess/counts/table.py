"""The protocol of count tables, and their state as named arrays."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from dglsess.data.sessions import Sessions

type Arrays = dict[str, np.ndarray]

SPARSE_PARTS = ("data", "indices", "indptr")


class StoredState:
    """An object whose arrays are saved with a run. Released keys never change, whatever the attributes are called."""

    STORED_KEYS: ClassVar[Mapping[str, str]] = {}  # attribute -> its key; an array, a CSR array or a `StoredState`

    def get_state(self, prefix: str = "") -> Arrays:
        """Return the arrays of `STORED_KEYS`, with `prefix` before each key."""
        state: Arrays = {}
        for attribute, key in self.STORED_KEYS.items():
            state |= encode_value(prefix + key, getattr(self, attribute))
        return state

    def set_state(self, state: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """Invert `get_state`."""
        for attribute, key in self.STORED_KEYS.items():
            setattr(self, attribute, decode_value(prefix + key, state, getattr(self, attribute)))


class CountTable(StoredState):
    """Counts over the sessions that it has been given. Later sessions continue them, and may bring new items."""

    def update_counts(self, sessions: Sessions, item_count: int) -> None:
        """Count `sessions`, which are newer than all earlier ones, in a catalog of `item_count` items."""
        raise NotImplementedError

    def backfill_counts(self, sessions: Sessions, item_count: int) -> None:
        """Count `sessions`, which are older than earlier ones. Override it in a table that weights by recency."""
        self.update_counts(sessions, item_count)

    def lookup_counts(self, keys: np.ndarray) -> Any:
        """Return the counts of `keys`, which are item indices unless the table says otherwise. Unknown keys count 0."""
        raise NotImplementedError


def encode_value(key: str, value: Any) -> Arrays:
    """Return an array, a CSR array or a `StoredState` as contiguous arrays under `key`."""
    if isinstance(value, StoredState):
        return value.get_state(f"{key}.")
    if isinstance(value, csr_array):
        parts = {part: getattr(value, part) for part in SPARSE_PARTS} | {"shape": np.array(value.shape)}
        return {f"{key}.{name}": np.ascontiguousarray(part) for name, part in parts.items()}
    return {key: np.ascontiguousarray(value)}


def decode_value(key: str, state: Mapping[str, np.ndarray], current: Any = None) -> Any:
    """Invert `encode_value`. A `StoredState` given as `current` is filled in place."""
    if isinstance(current, StoredState):
        current.set_state(state, f"{key}.")
        return current
    if key in state:
        return state[key]
    return csr_array(tuple(state[f"{key}.{part}"] for part in SPARSE_PARTS), shape=tuple(state[f"{key}.shape"]))


def iterate_event_pairs(sessions: Sessions, window: int) -> Iterator[tuple[int, np.ndarray]]:
    """For each distance up to `window`, yield the events that have another that far ahead in their session."""
    remaining = sessions.offsets[1:][sessions.owner] - np.arange(len(sessions.item)) - 1
    events = np.arange(len(remaining))
    for distance in range(1, window + 1):
        events = events[remaining[events] >= distance]
        yield distance, events
