"""The mixer's feature groups. Each returns named columns [candidates], scaled to about the unit range."""

from collections.abc import Iterable, Mapping

import numpy as np

from dglsess.counts.popularity import HORIZONS
from dglsess.data.candidates import Candidates
from dglsess.data.ragged import pack_pairs
from dglsess.ranking.context import RankingContext

type Columns = Mapping[str, np.ndarray]


def compute_cooccurrence_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How often the item occurred near the last item, the recent items and all items of the prefix."""
    nodes, neighbors, age = context.prefixes.nodes, context.neighbors, context.node_age
    index = candidates.keys.searchsorted(pack_pairs(nodes.owner[neighbors.source], neighbors.item))
    scale = 1 / (context.counts.frequencies.counts[0].take(nodes.item, mode="clip") + 2)
    weights = np.array([scale * (age == 0), scale * 0.7**age, scale])[:, neighbors.source]
    channels = np.ascontiguousarray(neighbors.counts.T)  # [channels, entries]
    sums = [np.bincount(index, channel * weight, len(candidates)) for weight in weights for channel in channels]
    values = np.array([*sums, np.bincount(index, minlength=len(candidates)) / 100], dtype=np.float32)
    channel_names = context.counts.cooccurrence.channels
    names = [f"{channel}_{scope}" for scope in ("last_item", "recent_items", "all_items") for channel in channel_names]
    return name_columns([*names, "neighbor_count"], log_scale_values(values))


def compute_frequency_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How frequent the item is over each horizon."""
    counts = context.counts.frequencies.lookup_counts(candidates.item)
    return name_columns((f"frequency_{horizon}" for horizon in HORIZONS), np.log1p(counts) / 4)


def compute_context_features(context: RankingContext, candidates: Candidates) -> Columns:
    """The item's fraction of the events with the last event's context values."""
    entries = context.context_items
    index = candidates.keys.searchsorted(pack_pairs(entries.source, entries.item))
    return {"context_fraction": log_scale_values(np.bincount(index, entries.counts[:, 0], len(candidates)))}


def compute_repeat_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How often, how recently, beside what, for how long and with which behaviors the item occurs in the prefix."""
    prefixes, age = context.prefixes, context.node_age
    nodes, node = prefixes.nodes, prefixes.nodes.of_event
    has_next = prefixes.age[:-1] > 0  # the next event belongs to the same prefix
    is_last_item = node == node[prefixes.last][prefixes.owner]
    columns = {
        "is_in_prefix": np.ones(len(nodes)),
        "is_last_item": age == 0,
        "is_previous_item": age == 1,
        "events_since_seen": np.log1p(age) / 2,
        "prefix_event_count": np.log(np.bincount(node)),
        "prefix_recency": np.bincount(node, 0.8**prefixes.age),
        "is_first_item": np.bincount(node[prefixes.offsets[:-1]], minlength=len(nodes)),
        "followed_last_item": np.bincount(node[1:][is_last_item[:-1] & has_next], minlength=len(nodes)) > 0,
        "preceded_last_item": np.bincount(node[:-1][is_last_item[1:] & has_next], minlength=len(nodes)) > 0,
    }
    if context.schema.timed:
        elapsed = prefixes.time[prefixes.last[nodes.owner]] - prefixes.time[nodes.latest]
        columns["dwell_seconds"] = _log_scale_seconds(prefixes.dwell[nodes.latest])
        columns["seconds_since_seen"] = _log_scale_seconds(elapsed)
    for code, behavior in _list_other_behaviors(context):
        columns[f"has_{behavior}"] = np.bincount(node, prefixes.behavior == code) > 0
    values = np.zeros((len(columns), len(candidates)), dtype=np.float32)
    values[:, candidates.keys.searchsorted(nodes.key)] = np.array(list(columns.values()), dtype=np.float32)
    return name_columns(columns, values)


def compute_prefix_features(context: RankingContext, candidates: Candidates) -> Columns:
    """The prefix's length, variety and last event, which are the same for all of its candidates."""
    prefixes = context.prefixes
    last, lengths, node = prefixes.last, prefixes.lengths, prefixes.nodes.of_event
    is_repeat = np.append(False, node[1:] == node[:-1])  # [events] on the item of the event before
    last_frequency = context.counts.frequencies.counts[0].take(prefixes.item[last], mode="clip")
    columns = {
        "prefix_length": np.log(lengths) / 2,
        "is_single_event": lengths == 1,
        "distinct_item_fraction": np.bincount(prefixes.nodes.owner) / lengths,
        "last_item_frequency": np.log1p(last_frequency) / 4,
        "last_item_event_count": np.log(np.bincount(node)[node[last]]),
        "last_event_is_repeat": is_repeat[last],
        "repeat_event_fraction": np.bincount(prefixes.owner, is_repeat) / lengths,
    }
    if context.schema.timed:
        columns["last_gap_seconds"] = _log_scale_seconds(prefixes.time[last] - prefixes.time[last - (lengths > 1)])
    for code, behavior in _list_other_behaviors(context):
        columns[f"last_event_is_{behavior}_event"] = prefixes.behavior[last] == code
    return name_columns(columns, np.array(list(columns.values()), dtype=np.float32).repeat(candidates.lengths, 1))


def compute_score_features(context: RankingContext, candidates: Candidates) -> Columns:
    """The model's score, and its distance from the best among the prefix's candidates."""
    score = candidates.score / 5
    best = np.maximum.reduceat(score, candidates.offsets[:-1])
    return {"model_score": score - 1, "model_score_gap": score - best.repeat(candidates.lengths)}


def name_columns(names: Iterable[str], values: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Pair each name with its row of `values`."""
    return dict(zip(names, values, strict=True))


def log_scale_values(fractions: np.ndarray) -> np.ndarray:
    """Map fractions from 0 to 1 onto a log scale from 0 to about 1.5."""
    return np.log(fractions * 500 + 1) / 4


def _log_scale_seconds(seconds: np.ndarray) -> np.ndarray:
    return np.log1p(np.fmax(seconds, 0)) / 5  # 0 for a missing duration


def _list_other_behaviors(context: RankingContext) -> list[tuple[int, str]]:
    return [(code, name) for code, name in enumerate(context.schema.behaviors) if name != context.schema.chain]
