"""The candidate generators and feature groups that read item attributes."""

from typing import cast

import numpy as np

from dglsess.counts.neighbors import NeighborEntries
from dglsess.counts.popularity import HORIZONS
from dglsess.data.candidates import Candidates
from dglsess.data.ragged import pack_pairs
from dglsess.ranking.catalog_view import CatalogView
from dglsess.ranking.content import NEIGHBOR_COUNT
from dglsess.ranking.context import RankingContext
from dglsess.ranking.features import Columns, log_scale_values, name_columns
from dglsess.ranking.generators import Pairs

MAX_AGE = 10  # older items of a prefix contribute no similar items
DECAY = 0.7  # of an item's weight, for each later event


def generate_similar_items(context: RankingContext) -> Pairs:
    """Return the items whose attributes and text are most like those of the prefix's recent items."""
    entries = _lookup_similar_items(context)
    return context.prefixes.nodes.owner[entries.source], entries.item


def generate_category_items(context: RankingContext) -> Pairs:
    """Return the currently popular items in each category of the prefix's last two items."""
    owner, prefixes, items = context.prefixes.nodes.owner, [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    recent = np.flatnonzero(context.node_age < 2)
    for name, tables in _get_view(context).categories.items():
        max_count = tables.top_items.size // (1 + 2 * context.node_age[recent])
        entries = tables.top_items.lookup_rows(_get_node_codes(context, name)[recent], max_count)
        prefixes.append(owner[recent[entries.source]])
        items.append(entries.item)
    return np.concatenate(prefixes), np.concatenate(items)


def compute_content_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How much the item resembles the prefix's last item, and its recent items."""
    view, nodes, entries = _get_view(context), context.prefixes.nodes, _lookup_similar_items(context)
    index = candidates.keys.searchsorted(pack_pairs(nodes.owner[entries.source], entries.item))
    age, columns = context.node_age[entries.source], {}
    for channel, cosine in zip(("text", "labels"), entries.counts.T, strict=True):
        columns[f"{channel}_cosine_last_item"] = np.bincount(index, cosine * (age == 0), len(candidates))
        columns[f"{channel}_cosine_recent_items"] = np.bincount(index, cosine * DECAY**age, len(candidates))
        columns[f"{channel}_cosine_all_items"] = np.sqrt(np.bincount(index, cosine**2, len(candidates)))
    if view.index.vectors.shape[1]:
        own, starts = (
            view.index.vectors[view.get_rows(nodes.item)],
            nodes.owner.searchsorted(np.arange(len(context.prefixes))),
        )
        weights = np.array([context.node_age == 0, DECAY**context.node_age / 2], dtype=np.float32)
        profiles = np.add.reduceat(own[:, :, None] * weights.T[:, None], starts)  # [prefixes, size, 2]
        vectors = view.index.vectors.take(candidates.pad(view.get_rows(candidates.item), -1), axis=0)
        columns |= name_columns(
            ("topic_cosine_last_item", "topic_cosine_recent_items"), (vectors @ profiles)[candidates.mask].T
        )
    # A new item has no events, so it borrows the frequency of the trained items most like it.
    counts = context.counts.frequencies.lookup_counts(candidates.item)
    if len(new := np.flatnonzero(candidates.item >= view.trained_count)):
        proxies = view.proxies.take(candidates.item[new] - view.trained_count, axis=0, mode="clip")
        counts[:, new] = np.median(context.counts.frequencies.counts[:, proxies], axis=2)
    return columns | name_columns((f"frequency_{horizon}" for horizon in HORIZONS), np.log1p(counts) / 4)


def compute_attribute_features(context: RankingContext, candidates: Candidates) -> Columns:
    """For each category and number attribute, how the item's value relates to those in the prefix."""
    view, prefixes, columns = _get_view(context), context.prefixes, {}
    last_node, owner = prefixes.nodes.of_event[prefixes.last], prefixes.nodes.owner
    for name, tables in view.categories.items():
        node_codes, code = _get_node_codes(context, name), tables.codes.take(candidates.item, mode="clip")
        last_code, is_present = node_codes[last_node].repeat(candidates.lengths), code < len(tables.sizes) - 1
        keys, index = np.unique(pack_pairs(owner, node_codes), return_inverse=True)
        recency = np.bincount(index, DECAY**context.node_age, len(keys) + 1)
        is_same, share = (
            (code == last_code) & is_present,
            log_scale_values(tables.item_shares.take(candidates.item, mode="clip")),
        )
        columns[f"same_{name}"] = is_same
        columns[f"recent_{name}"] = (
            np.sqrt(_lookup_values(keys, recency, pack_pairs(candidates.prefix, code))) * is_present
        )
        columns[f"share_of_{name}"] = share * is_present
        columns[f"size_of_{name}"] = np.log1p(tables.sizes[code]) / 4 * is_present
        transition = _lookup_values(tables.transition_keys, tables.transition_shares, pack_pairs(last_code, code))
        columns[f"transition_to_{name}"] = log_scale_values(transition)
    for name, values in view.numbers.items():
        value = values.take(candidates.item, mode="clip")
        difference = value - values.take(prefixes.item[prefixes.last], mode="clip").repeat(candidates.lengths)
        if "price" in name.lower():  # any other number, such as sales so far, may tell what is viewed later
            columns[f"{name}_difference"] = np.nan_to_num(difference)
        columns[f"{name}_closeness"] = np.nan_to_num(1 / (1 + 5 * np.abs(difference)))
    return columns


def _get_view(context: RankingContext) -> CatalogView:
    return cast(CatalogView, context.catalog)


def _lookup_similar_items(context: RankingContext) -> NeighborEntries:
    def lookup_entries() -> NeighborEntries:
        view, age = _get_view(context), context.node_age
        rows = view.get_rows(context.prefixes.nodes.item)
        max_count = np.where((rows >= 0) & (age < MAX_AGE), NEIGHBOR_COUNT * 3 // (age + 3), 0)
        entries = view.index.neighbors.lookup_rows(rows.clip(min=0), max_count)
        return NeighborEntries(entries.source, view.items[entries.item], entries.counts)

    return context.prefixes.get_cached("similar_items", lookup_entries)


def _get_node_codes(context: RankingContext, name: str) -> np.ndarray:
    """Return each node's category. An item without one takes it from its event's context, if that has the column."""
    tables, nodes = _get_view(context).categories[name], context.prefixes.nodes
    codes = tables.codes.take(nodes.item, mode="clip")
    if tables.context_column is None:
        return codes
    from_context = tables.context_codes[context.prefixes.context[nodes.latest, tables.context_column]]
    return np.where(codes < len(tables.sizes) - 1, codes, from_context)


def _lookup_values(keys: np.ndarray, values: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Return the value of each `requested` key among the sorted `keys`, or 0."""
    index = keys.searchsorted(requested)
    return values.take(index, mode="clip") * (keys.take(index, mode="clip") == requested)
