"""How sessions treat each item: whether they open with it, return to it or end on it, and when."""

import numpy as np

from dglsess.data.ragged import pack_pairs
from dglsess.data.sessions import Sessions

ITEM_STATISTICS = (
    "session_count",
    "return_rate",
    "events_per_session",
    "immediate_repeat_rate",
    "entry_rate",
    "exit_rate",
    "session_length",
    "events_since_last_seen",
    "events_since_first_seen",
)


def compute_item_statistics(sessions: Sessions, size: int) -> np.ndarray:
    """Return [ITEM_STATISTICS, size], each smoothed and scaled to about the unit range."""
    item, owner = sessions.item, sessions.owner
    _, first_events, repeat_counts = np.unique(pack_pairs(owner, item), return_index=True, return_counts=True)
    repeated = item[1:][(item[1:] == item[:-1]) & (owner[1:] == owner[:-1])]

    def count_items(items: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(items, weight, size)

    visited, age = item[first_events], np.arange(len(item), 0, -1)
    event_counts, session_counts = count_items(item), count_items(visited)
    newest, oldest = np.full(size, len(item)), np.zeros(size, dtype=np.int64)
    np.minimum.at(newest, item, age)
    np.maximum.at(oldest, item, age)
    statistics = [
        np.log1p(session_counts) / 4,
        (count_items(visited, repeat_counts > 1) + 0.5) / (session_counts + 2),
        np.log((event_counts + 2) / (session_counts + 1.5)),
        (count_items(repeated) + 0.3) / (event_counts + 3),
        (count_items(item[sessions.offsets[:-1]]) + 0.5) / (session_counts + 2),
        (count_items(item[sessions.offsets[1:] - 1]) + 0.5) / (session_counts + 2),
        count_items(visited, np.log(sessions.lengths[owner[first_events]])) / session_counts.clip(min=1) / 2 - 1,
        np.log1p(newest) / 6 - 1.5,
        np.log1p(np.maximum(oldest, newest)) / 6 - 2,
    ]
    return np.array(statistics, dtype=np.float32)
