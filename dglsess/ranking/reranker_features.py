"""The reranker's feature groups, which cost too much for every candidate.

They work on padded arrays [prefixes, depth], in which the unknown item fills a short row.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from scipy.sparse import csr_array

from dglsess.counts.item_statistics import ITEM_STATISTICS
from dglsess.data.candidates import Candidates
from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import compute_offsets, pack_pairs
from dglsess.models.neural import NeuralModel
from dglsess.nn.fused import normalize_rows
from dglsess.nn.ops import tensor
from dglsess.ranking.context import RankingContext
from dglsess.ranking.features import Columns, log_scale_values, name_columns

SUMMARIES = ("last_item", "previous_item", "recent_items", "mean", "max")


def compute_item_statistics_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How sessions treat the item, and the prefix's last item."""
    statistics, last_item = context.counts.sequences.item_statistics, _get_item_at(context.prefixes, age=0)
    of_last = statistics[:, last_item].repeat(candidates.lengths, 1)
    columns = name_columns(
        (f"item_{name}" for name in ITEM_STATISTICS), statistics.take(candidates.item, 1, mode="clip")
    )
    return columns | name_columns((f"last_item_{name}" for name in ITEM_STATISTICS), of_last)


def compute_affinity_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How often the item came near the prefix's items, in each table of `SequenceCounts`."""
    prefixes, columns = context.prefixes, dict[str, np.ndarray]()
    source = np.minimum(prefixes.nodes.item, prefixes.item_count)
    target = _pad_items(prefixes, candidates)[prefixes.nodes.owner]
    for name, table in context.counts.sequences.affinities.items():
        columns |= _summarize_nodes(context, f"affinity_{name}", _lookup_entries(table, source, target))
    return name_columns(columns, log_scale_values(_unpad(candidates, columns)))


def compute_similarity_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How near the item's vector is to those of the prefix's other items."""
    prefixes, embedding = context.prefixes, cast(NeuralModel, context.model).items
    nodes, items = prefixes.nodes, _pad_items(prefixes, candidates)
    slot = np.arange(len(nodes)) - nodes.owner.searchsorted(nodes.owner)
    own_items = np.full((len(prefixes), slot.max() + 1), prefixes.item_count)
    own_items[nodes.owner, slot] = np.minimum(nodes.item, prefixes.item_count)

    def embed_items(indices: np.ndarray) -> torch.Tensor:
        return normalize_rows(embedding.weight.index_select(0, tensor(indices.ravel(), embedding.weight))).unflatten(
            0, indices.shape
        )

    cosine = (embed_items(own_items) @ embed_items(items).mT).cpu().numpy()[nodes.owner, slot]  # [nodes, depth]
    cosine *= items[nodes.owner] != nodes.item[:, None]
    closeness = np.add.reduceat(cosine.clip(min=0) ** 3, (slot == 0).nonzero()[0])
    columns = _summarize_nodes(context, "cosine", cosine)
    columns |= {"cosine_log_sum": np.log(closeness + 0.01) / 3 + 1, "cosine_sum": np.log1p(closeness)}
    return name_columns(columns, _unpad(candidates, columns))


def compute_bigram_features(context: RankingContext, candidates: Candidates) -> Columns:
    """How often the item followed the prefix's last two items, in their order and in the reverse."""
    last, previous, columns = _get_item_at(context.prefixes, age=0), _get_item_at(context.prefixes, age=1), {}
    item = np.minimum(candidates.item, context.prefixes.item_count)
    for name, keys in (("bigram", pack_pairs(previous, last)), ("reversed_bigram", pack_pairs(last, previous))):
        table = context.counts.sequences.lookup_counts(keys)
        count, total = table[candidates.prefix, item], table.sum(1).repeat(candidates.lengths)
        columns[f"{name}_fraction"] = log_scale_values(count / (total + 2))
        columns[f"{name}_count"], columns[f"{name}_total"] = np.log1p(count) / 2, np.log1p(total) / 4
    return columns


def _pad_items(prefixes: Prefixes, candidates: Candidates) -> np.ndarray:
    return candidates.pad(np.minimum(candidates.item, prefixes.item_count), prefixes.item_count)


def _unpad(candidates: Candidates, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    values = np.array(list(columns.values()), dtype=np.float32).reshape(len(columns), -1)
    return values if values.shape[1] == len(candidates) else values[:, candidates.mask.ravel()]


def _summarize_nodes(context: RankingContext, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Reduce `values` [nodes, depth] to each of `SUMMARIES`, [prefixes, depth]."""
    weights = context.prefixes.get_cached("summary_weights", lambda: _build_summary_weights(context))
    sums = (weights @ values).reshape(len(SUMMARIES) - 1, len(context.prefixes), -1)
    maxima = np.maximum.reduceat(values, weights.indptr[: len(context.prefixes)])
    return name_columns((f"{name}_{summary}" for summary in SUMMARIES), [*sums, maxima])


def _build_summary_weights(context: RankingContext) -> csr_array:
    """Return [summaries * prefixes, nodes], for the summaries that are weighted sums."""
    owner, age = context.prefixes.nodes.owner, context.node_age
    sizes = np.bincount(owner)
    weights = np.array([age == 0, age == 1, 0.7**age / 2, 1 / sizes[owner]], dtype=np.float32)
    columns, offsets = np.tile(np.arange(len(owner)), len(weights)), compute_offsets(np.tile(sizes, len(weights)))
    return csr_array((weights.ravel(), columns, offsets))


def _get_item_at(prefixes: Prefixes, age: int) -> np.ndarray:
    """Return each prefix's item `age` events from the end; the unknown item if the prefix is too short."""
    item = prefixes.item.take(prefixes.last - age, mode="clip")
    return np.where(prefixes.lengths > age, np.minimum(item, prefixes.item_count), prefixes.item_count)


def _lookup_entries(table: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return [rows, depth]: each row's entries in its own `columns`."""
    return table[rows.repeat(columns.shape[1]), columns.ravel()].reshape(columns.shape)
