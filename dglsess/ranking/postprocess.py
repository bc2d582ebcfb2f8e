"""The last stage, for the lists that need it: boosts, pins, per-attribute limits, and filling with new items."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dglsess.data.candidates import Candidates
from dglsess.data.ragged import compute_offsets
from dglsess.models.neural import NeuralConfig
from dglsess.ranking.business_rules import BusinessRules, apply_boosts
from dglsess.ranking.filters import ItemFilter
from dglsess.ranking.pipeline import Pipeline
from dglsess.ranking.request_options import RequestOptions
from dglsess.ranking.result import RankingResult


@dataclass(frozen=True)
class Postprocessor:
    """Selects the lists of one batch from the scores of all items, so that no cut by depth affects a rule.

    A new item that no generator proposed has no score in `result`. It gets the mean score of its proxies if it is
    pinned or boosted. Otherwise it only fills a short list, below all other items.
    """

    pipeline: Pipeline
    rules: BusinessRules
    result: RankingResult
    item_filter: ItemFilter | None

    def select_lists(self, options: Sequence[RequestOptions]) -> Candidates:
        """Return at least the first `k` items of each prefix's list, given one of `options` for each prefix."""
        top, has_new_items = self.result.select_top(), len(self.pipeline.indexed_ids) > self.pipeline.model.item_count
        prefixes = [
            prefix
            for prefix, each in enumerate(options)
            if each.needs_postprocessing or (has_new_items and top.lengths[prefix] < each.k)
        ]
        if not prefixes:
            return top
        items, scores = np.split(top.item, top.offsets[1:-1]), np.split(top.score, top.offsets[1:-1])
        for prefix in prefixes:
            items[prefix], scores[prefix] = self._select_items(prefix, options[prefix])
        offsets = compute_offsets(np.array([len(each) for each in items]))
        return Candidates(offsets, np.concatenate(items), np.concatenate(scores))

    def _select_items(self, prefix: int, options: RequestOptions) -> tuple[np.ndarray, np.ndarray]:
        """Return the item indices and scores of the list of the batch's prefix `prefix`."""
        model, item_count = self.pipeline.model, len(self.pipeline.indexed_ids)
        scores, unknown_items = self.result.collect_scores(prefix, item_count)
        pins = options.pin.indices.tolist() if options.pin else []
        new_items = model.item_count + np.flatnonzero(scores[model.item_count : item_count] == -np.inf)
        if self.item_filter and len(new_items):
            owner = np.full(len(new_items), prefix)
            new_items = new_items[self.item_filter.allows_unknown_items(owner, new_items, model.item_count)]
        is_promoted = np.isin(new_items, pins)
        if options.boost_factors is not None:
            is_promoted |= options.boost_factors[new_items] > 1
        if is_promoted.any():
            scores[new_items[is_promoted]] = self._score_new_items(prefix, new_items[is_promoted])
        if options.boost_factors is not None:
            is_popular = self.result.is_cold_start[prefix] and not model.scores_cold_start
            factors = np.pad(
                options.boost_factors[:-1], (0, len(unknown_items)), constant_values=options.boost_factors[-1]
            )
            scores = apply_boosts(scores, factors, isinstance(model.config, NeuralConfig) or is_popular)

        items, top_scores = self.rules.select_items(scores, options.k, options.limits, pins)
        if len(items) < options.k and len(new_items := new_items[~is_promoted]):
            new_scores, minimum = self._score_new_items(prefix, new_items), scores[scores > -np.inf].min(initial=np.inf)
            scores[new_items] = new_scores - max(new_scores.max() - minimum + 1, 0)
            items, top_scores = self.rules.select_items(scores, options.k, options.limits, pins)
        is_unknown = items >= item_count
        items[is_unknown] = unknown_items[items[is_unknown] - item_count]
        return items, top_scores

    @cached_property
    def _model_scores(self) -> np.ndarray:
        """[prefixes, trained items] Retrieval overwrites the scores of proxies,
        so without a copy the model runs again."""
        retrieval = self.result.retrieval
        scores = retrieval.model_scores
        return self.pipeline.score_trained_items(retrieval.prefixes) if scores is None else scores

    def _score_new_items(self, prefix: int, items: np.ndarray) -> np.ndarray:
        view, scores = self.pipeline.catalog_view, self._model_scores[prefix]
        assert view is not None
        proxies = view.proxies[items - view.trained_count]
        return np.where(proxies[:, 0] >= 0, scores[proxies].mean(1), scores.min())
