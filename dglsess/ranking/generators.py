"""The built-in candidate generators. Each returns (prefix indices, item indices), which may repeat."""

import numpy as np

from dglsess.ranking.context import RankingContext

type Pairs = tuple[np.ndarray, np.ndarray]


def generate_prefix_items(context: RankingContext) -> Pairs:
    """Return each prefix's own items, known or not."""
    return context.prefixes.nodes.owner, context.prefixes.nodes.item


def generate_cooccurring_items(context: RankingContext) -> Pairs:
    """Return the items that occurred most often near the prefix's items."""
    return context.prefixes.nodes.owner[context.neighbors.source], context.neighbors.item


def generate_trending_items(context: RankingContext) -> Pairs:
    """Return the most frequent items of the latest events, for every prefix."""
    return np.arange(len(context.prefixes))[:, None], context.counts.frequencies.trending


def generate_context_items(context: RankingContext) -> Pairs:
    """Return the items that occurred most often with the last event's context values."""
    return context.context_items.source, context.context_items.item
