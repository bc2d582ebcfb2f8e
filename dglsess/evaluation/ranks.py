"""The ranks of samples' labels among the whole catalog, a batch at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dglsess.data.candidates import Candidates
from dglsess.data.prefixes import Prefixes
from dglsess.data.sessions import Samples, Sessions
from dglsess.evaluation.seen_items import SeenItems
from dglsess.progress import Progress, silent
from dglsess.ranking.batching import map_batches
from dglsess.ranking.filters import ItemFilter
from dglsess.ranking.pipeline import Pipeline
from dglsess.ranking.result import MISS


@dataclass(frozen=True)
class Ranking:
    """The result of `rank_labels`.

    Attributes:
        rank: [samples] Each label's rank, from 1. `MISS` if it has no score or, unless exact, is beyond the depth.
        best_item_rank: [items] The best rank that each item had in any list, or `MISS`.
        exposure: [depth] For each rank, the mean popularity percentile of the items listed there.
        unknown_label_count: The number of labels that are in neither the catalog nor their prefix.
    """

    rank: np.ndarray
    best_item_rank: np.ndarray
    exposure: np.ndarray
    unknown_label_count: int

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their stored keys."""
        return {
            "rank": self.rank,
            "best_place": self.best_item_rank,
            "exposure": self.exposure,
            "unknown_labels": np.array([self.unknown_label_count]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_arrays`. Other keys of `arrays` are ignored."""
        return cls(arrays["rank"], arrays["best_place"], arrays["exposure"], int(arrays["unknown_labels"][0]))


def rank_labels(
    pipeline: Pipeline,
    sessions: Sessions,
    samples: Samples,
    depth: int = 20,
    exclude_seen: bool = False,
    progress: Progress = silent,
    task: str = "evaluate",
    overlap: bool = False,
    is_exact: bool = False,
) -> Ranking:
    """Rank each label among all items. The label loses ties.

    Args:
        pipeline: Scores the prefixes. Its model is left in evaluation mode.
        sessions: The events that `samples` point into, in the pipeline's item indices.
        samples: The prefixes and their labels.
        depth: The length of the ranked lists.
        exclude_seen: Whether to filter out every item of the prefix, also those before the model's window.
        progress: Called after each batch.
        task: The name passed to `progress`.
        overlap: Whether to rank two batches at once, which takes more memory.
        is_exact: Whether to rank labels beyond `depth` too, which takes another pass over the catalog.

    Raises:
        DglsessError: A score is NaN.
    """
    model = pipeline.model.eval()
    rank, item_count = np.empty(len(samples), dtype=np.int32), model.item_count
    best_item_rank = np.full(item_count + 1, MISS)
    percentile = np.append(np.sort(model.popularity).searchsorted(model.popularity) / item_count, 0)
    exposure, unknown_count = np.zeros(depth), 0
    seen = SeenItems.from_samples(sessions, samples, item_count) if exclude_seen else None

    def rank_batch(part: slice) -> tuple[slice, Candidates, np.ndarray, int]:
        batch = samples[part]
        prefixes = model.build_prefixes(sessions, batch)
        result = pipeline.rank(prefixes, depth, _build_seen_filter(seen, part, prefixes) if seen else None)
        is_unknown = (batch.label >= item_count) & (prefixes.find_nodes(batch.label) < 0)
        if pipeline.catalog_view:
            is_unknown &= pipeline.catalog_view.get_rows(batch.label) < 0
        return part, result.select_top(), result.rank_labels(batch.label, is_exact), int(is_unknown.sum())

    for part, top, ranks, count in map_batches(rank_batch, len(samples), model.scoring_batch_size, overlap):
        rank[part], unknown_count = ranks, unknown_count + count
        item, position = np.minimum(top.item, item_count), np.arange(len(top)) - top.offsets[top.prefix]
        np.minimum.at(best_item_rank, item, position + 1)
        exposure += np.bincount(position, percentile[item], depth)
        progress(task, part.stop, len(samples))
    return Ranking(rank, best_item_rank[:-1], exposure / max(len(samples), 1), unknown_count)


def _build_seen_filter(seen: SeenItems, batch: slice, prefixes: Prefixes) -> ItemFilter:
    """An unknown item has a score only inside the model's window, so a prefix excludes at most items + window pairs."""
    (prefix, item), nodes = seen.gather_pairs(batch), prefixes.nodes
    is_unknown = nodes.item >= prefixes.item_count
    return ItemFilter(np.append(prefix, nodes.owner[is_unknown]), np.append(item, nodes.item[is_unknown]))
