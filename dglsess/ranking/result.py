"""What a pass through the pipeline leaves: the final scores, and what each stage saw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from dglsess.data.candidates import Candidates
from dglsess.ranking.rescorer import Features, Rescorer
from dglsess.ranking.retrieval import TAKEN, Retrieval

MISS = np.iinfo(np.int32).max  # the rank of a label that has no score, or is below the ranked depth


@dataclass(frozen=True)
class RescorerInput:
    """The candidates that a rescorer was given, with their scores before it."""

    rescorer: Rescorer
    candidates: Candidates
    features: Features


@dataclass(frozen=True)
class RankingResult:
    """`candidates` holds at least each prefix's best k + 1 allowed items. `retrieval` has the scores of all others."""

    k: int
    candidates: Candidates
    retrieval: Retrieval
    is_cold_start: np.ndarray  # [prefixes] none of its items is known
    generated_keys: Mapping[str, np.ndarray]  # generator -> its packed (prefix, item) pairs
    rescorer_inputs: list[RescorerInput]

    def select_top(self) -> Candidates:
        """Return each prefix's best `k` items, best first."""
        return self.candidates.select(self.candidates.find_top(self.k))

    def collect_scores(self, prefix: int, item_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one prefix's final scores, -inf where there is none, and its unknown items.

        The scores are those of the `item_count` indexed items, followed by those of the unknown items.
        """
        span = slice(*self.candidates.offsets[prefix : prefix + 2])
        item, score = self.candidates.item[span], self.candidates.score[span]
        remainder, is_indexed = self.retrieval.catalog[prefix].cpu().numpy(), item < item_count
        new_scores = np.full(item_count - len(remainder), -np.inf, dtype=np.float32)
        scores = np.concatenate([remainder, new_scores, score[~is_indexed]])
        scores[item[is_indexed]] = score[is_indexed]
        return scores, item[~is_indexed]

    @torch.inference_mode()
    def rank_labels(self, label: np.ndarray, is_exact: bool = False) -> np.ndarray:
        """Return the rank of each prefix's `label`, from 1. The label loses ties.

        A rank beyond `k` is `MISS` unless `is_exact`, which takes another pass over the catalog.
        """
        candidates, prefix_count = self.candidates, len(label)
        score = np.full(prefix_count, -np.inf, dtype=np.float32)
        if is_exact:
            score = self.retrieval.lookup_scores(np.arange(prefix_count), label)
        index = (candidates.item == label[candidates.prefix]).nonzero()[0]
        score[candidates.prefix[index]] = candidates.score[index]
        rank = np.bincount(candidates.prefix[candidates.score >= score[candidates.prefix]], minlength=prefix_count)
        if is_exact:
            self.retrieval.remove_items(candidates)
            rank += self.retrieval.count_at_least(score)
        return np.where((score > TAKEN) & (is_exact | (rank <= self.k)), rank, MISS).astype(np.int32)
