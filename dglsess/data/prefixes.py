"""A batch of prefixes: the one input of every model, in training, evaluation and serving."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dglsess.data.ragged import pack_pairs
from dglsess.data.sessions import Sessions

DWELL_BINS = 10
LAST_EVENT, NO_TIME = DWELL_BINS, DWELL_BINS + 1
INTERVALS = DWELL_BINS + 2


@dataclass(frozen=True)
class Nodes:
    """The distinct items of each prefix, ordered by prefix and item."""

    key: np.ndarray  # [nodes] packed (prefix, item)
    owner: np.ndarray  # [nodes] the prefix
    item: np.ndarray  # [nodes]
    latest: np.ndarray  # [nodes] the item's latest event
    of_event: np.ndarray  # [events] the node of each event

    def __len__(self) -> int:
        return len(self.key)


@dataclass(frozen=True)
class Prefixes(Sessions):
    """Prefixes of at least one event. An item index of `item_count` or higher is unknown to the model.

    Example:
        >>> events = Sessions(np.array([0, 3, 4]), np.array([5, 2, 5, 7]), *np.zeros((3, 4)))
        >>> prefixes = Prefixes.of(events, item_count=9)
        >>> prefixes.owner.tolist(), prefixes.age.tolist(), prefixes.nodes.item.tolist()
        ([0, 0, 0, 1], [2, 1, 0, 0], [2, 5, 7])
    """

    item_count: int
    origin: np.ndarray | None = None  # [prefixes] in training, the session each was cut from

    @classmethod
    def of(cls, events: Sessions, item_count: int = 0) -> Prefixes:
        """Return each whole session of `events` as a prefix, for a catalog of `item_count` items."""
        return cls(events.offsets, events.item, events.behavior, events.time, events.context, item_count)

    def require_origin(self) -> np.ndarray:
        """Return `origin`, for a model that must exclude a training sample's own session from its inputs.

        Raises:
            ValueError: `origin` is None.
        """
        if self.origin is None:
            raise ValueError(
                "prefixes.origin is None, but training this model requires it to exclude each sample's own session. "
                "Pass dataclasses.replace(prefixes, origin=samples.session)."
            )
        return self.origin

    def get_cached[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return the value cached under `name`, calling `compute` on the first request."""
        if name not in vars(self):
            vars(self)[name] = compute()
        return vars(self)[name]

    @cached_property
    def last(self) -> np.ndarray:
        """[prefixes] The last event of each prefix."""
        return self.offsets[1:] - 1

    @cached_property
    def age(self) -> np.ndarray:
        """[events] The position counted from the end: 0 for a prefix's last event."""
        return self.last[self.owner] - np.arange(len(self.item))

    @cached_property
    def nodes(self) -> Nodes:
        """The distinct items of each prefix."""
        key, of_event = np.unique(pack_pairs(self.owner, self.item), return_inverse=True)
        latest = np.zeros(len(key), dtype=np.int64)
        np.maximum.at(latest, of_event, np.arange(len(of_event)))
        return Nodes(key, self.owner[latest], self.item[latest].astype(np.int64), latest, of_event)

    def find_nodes(self, item: np.ndarray, prefix: np.ndarray | None = None) -> np.ndarray:
        """Return the node of each `item` in the `prefix` beside it (by default 0, 1, ...), or -1 if it has none."""
        key = pack_pairs(np.arange(len(self)) if prefix is None else prefix, item)
        node = self.nodes.key.searchsorted(key).clip(max=len(self.nodes) - 1)
        return np.where(self.nodes.key[node] == key, node, -1)

    @cached_property
    def dwell(self) -> np.ndarray:
        """[events] Seconds until the next event. NaN for the last one, whose next event is the label."""
        dwell = np.empty(len(self.time))
        dwell[:-1] = self.time[1:] - self.time[:-1]
        dwell[self.last] = np.nan
        return dwell

    @cached_property
    def interval(self) -> np.ndarray:
        """[events] CA-GGNN's interval context: the sigmoid of the dwell time's standard score, binned.

        The mean and deviation come from the prefix alone; those of the session would reveal the label's time.
        """
        timed = ~np.isnan(self.dwell)
        owner, dwell = self.owner[timed], self.dwell[timed].round(3)
        count = np.bincount(owner)[owner]
        centered = dwell - np.bincount(owner, dwell)[owner] / count
        deviation = np.sqrt(np.bincount(owner, centered**2)[owner] / count)
        score = np.divide(centered, deviation, out=np.zeros(len(dwell)), where=deviation > 1e-6)
        interval = np.full(len(timed), NO_TIME)
        interval[timed] = np.minimum(DWELL_BINS / (1 + np.exp(-score)), DWELL_BINS - 1)
        interval[self.last] = LAST_EVENT
        return interval
