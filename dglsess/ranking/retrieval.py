"""Retrieval: the one stage that works on the model's scores for the whole catalog."""

import numpy as np
import torch

from dglsess.data.candidates import Candidates
from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import compute_offsets
from dglsess.models.base import ItemScores
from dglsess.nn.ops import select_top_scores, tensor
from dglsess.ranking.catalog_view import CatalogView
from dglsess.ranking.filters import ItemFilter

TAKEN = -(2.0**127)  # replaces the score of a retrieved item; unlike a filtered item's, it is finite
COLD_START_TOP_SCORE = 5  # about a trained network's best score, which is the range that the mixer is fitted on


class Retrieval:
    """Hands out each item's score once: to the generated candidates first, then as the top of the remainder."""

    def __init__(self, scores: ItemScores, prefixes: Prefixes) -> None:
        self.prefixes, self.catalog = prefixes, scores.catalog
        self.repeat_bonus = scores.repeat_bonus.cpu().numpy()
        self.model_scores: np.ndarray | None = None  # on request, a copy of `catalog` before any item is removed

    def replace_cold_start_scores(self, is_cold: np.ndarray, popular_scores: np.ndarray) -> None:
        """Score the prefixes `is_cold` by `popular_scores` [items], below their own items, latest first."""
        prefixes, nodes = self.prefixes, self.prefixes.nodes
        self.catalog[tensor(is_cold, self.catalog)] = tensor(popular_scores + COLD_START_TOP_SCORE, self.catalog)
        own_scores = COLD_START_TOP_SCORE + 1 + 2 / (1 + prefixes.age[nodes.latest])
        self.repeat_bonus = np.where(is_cold[nodes.owner], own_scores.astype(np.float32), self.repeat_bonus)

    def take_generated(self, candidates: Candidates, catalog: CatalogView | None = None) -> Candidates:
        """Return sorted `candidates`, which include every prefix's own items, with the model's scores.

        A new item of `catalog` scores as the trained items most like it do.
        """
        is_known, index = self._locate(candidates.prefix, candidates.item)
        score = np.zeros(len(candidates), dtype=np.float32)
        score[is_known] = self.catalog.view(-1).index_select(0, index).cpu().numpy()
        own = candidates.keys.searchsorted(self.prefixes.nodes.key)
        if catalog and len(new := np.setdiff1d((~is_known).nonzero()[0], own, assume_unique=True)):
            proxies = catalog.proxies.take(candidates.item[new] - catalog.trained_count, axis=0, mode="clip")
            proxy_scores = self.lookup_scores(
                candidates.prefix[new].repeat(proxies.shape[1]), proxies.clip(min=0).ravel()
            )
            score[new] = proxy_scores.reshape(proxies.shape).mean(1) * (proxies[:, 0] >= 0)
        score[own] += self.repeat_bonus
        self.catalog.view(-1).index_fill_(0, index, TAKEN)
        return candidates.with_scores(score)

    def apply_filter(self, item_filter: ItemFilter, generated: Candidates) -> Candidates:
        """Remove the items that are not allowed from the remainder, and from the returned `generated` candidates."""
        item_filter.mask_catalog_(self.catalog)
        is_allowed = self.lookup_scores(generated.prefix, generated.item) > -np.inf
        if len(unknown := (generated.item >= self.prefixes.item_count).nonzero()[0]):
            pairs = generated.prefix[unknown], generated.item[unknown]
            is_allowed[unknown] = item_filter.allows_unknown_items(*pairs, self.prefixes.item_count)
        return generated.with_scores(np.where(is_allowed, generated.score, -np.inf))

    def find_top(self, k: int) -> Candidates:
        """Return the `k` best items of the remainder."""
        scores, items = select_top_scores(self.catalog, k)
        is_present = ~(scores <= TAKEN)  # keeps NaN, for the pipeline to report
        return Candidates(compute_offsets(is_present.sum(1)), items[is_present], scores[is_present])

    def remove_items(self, candidates: Candidates) -> None:
        """Remove `candidates` from the remainder."""
        self.catalog.view(-1).index_fill_(0, self._locate(candidates.prefix, candidates.item)[1], TAKEN)

    def lookup_scores(self, prefix: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Return the pairs' scores in the remainder, or -inf for an unknown item."""
        is_known, index = self._locate(prefix, item)
        score = np.full(len(item), -np.inf, dtype=np.float32)
        score[is_known] = self.catalog.view(-1).index_select(0, index).cpu().numpy()
        return score

    def compute_logsumexp(self) -> torch.Tensor:
        """Return log Σ exp(score) [prefixes] over the remainder."""
        return self.catalog.logsumexp(1)

    def count_at_least(self, score: np.ndarray) -> np.ndarray:
        """Return how many items of the remainder reach each prefix's `score`."""
        return (self.catalog >= tensor(score, self.catalog)[:, None]).sum(1).cpu().numpy()

    def _locate(self, prefix: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        """Return which pairs have a known item, and the flat indices of those."""
        is_known = item < self.prefixes.item_count
        return is_known, tensor((prefix * self.prefixes.item_count + item)[is_known], self.catalog)
