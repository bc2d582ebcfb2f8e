"""The ranks that POP and S-POP give, computed without a score matrix so that they add little to `eval`."""

import numpy as np

from dglsess.data.health import find_repeat_labels
from dglsess.data.prefixes import Prefixes
from dglsess.data.sessions import Samples, Sessions
from dglsess.evaluation.seen_items import SeenItems
from dglsess.models.config import Config
from dglsess.ranking.result import MISS

BATCH_SIZE = 2048


def compute_baseline_ranks(
    popularity: np.ndarray, sessions: Sessions, samples: Samples, exclude_seen: bool
) -> dict[str, np.ndarray]:
    """Return the labels' ranks [samples] under 'pop' and 's-pop'. A label without a score has the rank `MISS`.

    Args:
        popularity: [items] The training popularity of the catalog.
        sessions: The events that `samples` point into.
        samples: At least one sample.
        exclude_seen: Whether to filter out every item of the prefix.
    """
    item_count = len(popularity)
    # The number of less popular items. An unknown item is less popular than all.
    level = np.append(np.sort(popularity).searchsorted(popularity), -1)
    label_level = level.take(samples.label, mode="clip")
    pop = np.where(samples.label < item_count, item_count - label_level, np.inf)
    if exclude_seen:
        seen_count = SeenItems.from_samples(sessions, samples, item_count).count_at_least(level, label_level.clip(0))
        pop = session_pop = np.where(find_repeat_labels(sessions, samples), np.inf, pop - seen_count)
    else:
        batches = [slice(start, start + BATCH_SIZE) for start in range(0, len(samples), BATCH_SIZE)]
        session_pop = np.concatenate([_rank_session_pop(level, sessions, samples[b], pop[b]) for b in batches])
    return {name: rank.clip(max=MISS).astype(np.int32) for name, rank in (("pop", pop), ("s-pop", session_pop))}


def _rank_session_pop(level: np.ndarray, sessions: Sessions, batch: Samples, pop_rank: np.ndarray) -> np.ndarray:
    prefixes = Prefixes.of(sessions.gather_windows(batch.session, batch.length, Config().max_length))
    nodes, label_node = prefixes.nodes, prefixes.find_nodes(batch.label)
    is_as_popular = level.take(nodes.item, mode="clip") >= level.take(batch.label, mode="clip")[nodes.owner]
    event_count = np.bincount(nodes.of_event)
    label_event_count = event_count[label_node][nodes.owner]
    is_ahead = (event_count > label_event_count) | ((event_count == label_event_count) & is_as_popular)
    new_label_rank = pop_rank + np.bincount(nodes.owner, ~is_as_popular)
    return np.where(label_node < 0, new_label_rank, np.bincount(nodes.owner, is_ahead))
