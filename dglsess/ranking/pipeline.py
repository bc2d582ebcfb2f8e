"""The one path from prefixes to ranked items, for training, `eval`, `recommend` and `serve`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy.special import logsumexp

from dglsess.counts.table import Arrays
from dglsess.data.candidates import Candidates
from dglsess.data.catalog import Catalog
from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import pack_pairs
from dglsess.data.sessions import Sessions
from dglsess.errors import DglsessError
from dglsess.models.base import Model
from dglsess.models.neural import NeuralConfig
from dglsess.models.state import get_model_state, set_model_state
from dglsess.nn.ops import tensor
from dglsess.ranking.catalog_view import CatalogView
from dglsess.ranking.content import ContentIndex
from dglsess.ranking.context import CountTables, RankingContext
from dglsess.ranking.features import name_columns
from dglsess.ranking.filters import ItemFilter
from dglsess.ranking.registry import get_generator
from dglsess.ranking.rescorer import Rescorer, RescorerBatch
from dglsess.ranking.result import RankingResult, RescorerInput
from dglsess.ranking.retrieval import Retrieval

RERANKER_GROUPS = ("item_statistics", "affinity", "similarity", "bigram")


class Pipeline:
    """A model with its count tables, candidate generators and rescorers. Ranking changes none of them.

    The mixer rescores the generated candidates, and the reranker the best `rerank` allowed items after that. Every
    other item keeps the model's score, so the result equals scoring the whole catalog in that way.

    Args:
        model: Its settings `neighbors`, `rerank`, `generators` and `features` choose the stages.
        has_attributes: Whether to add the generators and features that read a catalog's attributes.

    Example:
        >>> pipeline = dglsess.Run.load("runs/hicg").pipeline  # doctest: +SKIP
        >>> prefixes = pipeline.model.build_prefixes(dataset.sessions, samples)  # doctest: +SKIP
        >>> pipeline.rank(prefixes, k=20).select_top().item  # doctest: +SKIP
    """

    def __init__(self, model: Model, has_attributes: bool = False) -> None:
        config = model.config if isinstance(model.config, NeuralConfig) else NeuralConfig(neighbors=0)
        extra_generators, extra_groups = (
            text.replace(",", " ").split() for text in (config.generators, config.features)
        )
        if not config.neighbors and (extra_generators or extra_groups):
            raise DglsessError("The settings generators and features need the mixer, which neighbors=0 turns off.")
        self.model, self.item_ids = model, list[str]()
        self.rerank_depth = config.rerank if config.neighbors else 0
        self.counts = CountTables(model.schema, config.neighbors, has_sequences=bool(self.rerank_depth))
        self.rescorers: list[Rescorer] = []  # in the order in which they apply
        generator_names, context = ["prefix"], ["context"] * bool(model.schema.columns)
        if config.neighbors:
            generator_names += ["cooccurrence", "trending", *context, *extra_generators]
            groups = ["cooccurrence", "frequency", *context, "repeat", "prefix", "score", *extra_groups]
            generator_names += ["similar", "category"] * has_attributes
            groups += ["content", "attributes"] * has_attributes
            self.rescorers.append(Rescorer("mixer", groups, 3 * config.neighbors + 100 * has_attributes))
        if self.rerank_depth:
            self.rescorers.append(Rescorer("reranker", RERANKER_GROUPS, min(self.rerank_depth, 100)))
        self.generators = {name: get_generator(name) for name in generator_names}
        self.catalog_view: CatalogView | None = None
        self._training_catalog: tuple[Catalog, Sequence[str]] | None = None
        self._popular_scores: np.ndarray | None = None

    @property
    def indexed_ids(self) -> list[str]:
        """The id of every item index that can be recommended: `item_ids`, then the item table's new items."""
        return self.catalog_view.item_ids if self.catalog_view else self.item_ids

    def set_training_catalog(self, catalog: Catalog, dataset_ids: Sequence[str]) -> None:
        """Use a dataset's `catalog`, in its item indices. `update_counts` reveals the log's attributes as items
        occur."""
        self._training_catalog, self.catalog_view = (catalog, dataset_ids), None
        if self.item_ids:
            self._refresh_training_catalog()

    def with_item_ids(self, item_ids: Sequence[str]) -> Self:
        """Return a pipeline that shares this one's state, and whose item indices begin with `item_ids`."""
        view = self.catalog_view
        return copy.copy(self)._set_catalog(view.catalog, view.index, item_ids) if view else self

    def with_catalog(self, catalog: Catalog) -> Self:
        """Return a pipeline that shares this one's networks and counts, and reads `catalog` instead of its own."""
        return copy.copy(self)._set_catalog(catalog, ContentIndex.build(catalog), self.item_ids)

    def to(self, device: torch.device) -> Self:
        """Move the networks to `device`. Counts and features stay on the host."""
        for module in filter(None, [self.model, *(rescorer.network for rescorer in self.rescorers)]):
            module.to(device)
        self.model.train(self.model.training)  # drops tensors that were cached on the old device
        return self

    def update_counts(self, history: Sessions, since: int, item_ids: Sequence[str], backfill_stop: int = 0) -> None:
        """Extend the catalog to `item_ids`, and count the sessions of `history` from index `since` on.

        Those before index `backfill_stop` are older than what was counted before, so they are not taken as recent.
        """
        self.item_ids, self._popular_scores = list(item_ids), None
        self.model.resize_catalog(len(item_ids))
        self.model.update_counts(history, since)
        sessions = self.model.mask_unused_inputs(history.select_range(since, len(history)))
        backfill_count = min(max(backfill_stop - since, 0), len(sessions))
        for _, table in self.counts.active:
            if backfill_count:
                table.backfill_counts(sessions.select_range(0, backfill_count), len(item_ids))
            if backfill_count < len(sessions):
                table.update_counts(sessions.select_range(backfill_count, len(sessions)), len(item_ids))
        self._refresh_training_catalog()

    @torch.inference_mode()
    def rank(
        self, prefixes: Prefixes, k: int, item_filter: ItemFilter | None = None, keeps_model_scores: bool = False
    ) -> RankingResult:
        """Find each prefix's best `k` items among those that `item_filter` allows.

        With `keeps_model_scores`, the result's `retrieval.model_scores` holds what `score_trained_items` returns.

        Raises:
            DglsessError: A score is NaN.
        """
        return self._run_stages(prefixes, k, item_filter, None, keeps_model_scores)

    @torch.inference_mode()
    def score_trained_items(self, prefixes: Prefixes) -> np.ndarray:
        """Return the scores [prefixes, trained items] before any filter or rescorer."""
        return self._score_catalog(prefixes)[0].catalog.cpu().numpy()

    @torch.no_grad()
    def build_rescorer_batch(self, rescorer: Rescorer, prefixes: Prefixes, label: np.ndarray) -> RescorerBatch:
        """Run the stages before `rescorer`, and return what it needs to be fitted on these samples."""
        result = self._run_stages(prefixes, 0, None, rescorer)
        candidates, features = result.rescorer_inputs[-1].candidates, result.rescorer_inputs[-1].features
        result.retrieval.remove_items(result.candidates)
        remainder = result.retrieval.compute_logsumexp()
        others = np.where(np.isin(result.candidates.keys, candidates.keys), -np.inf, result.candidates.score)
        remainder = remainder.logaddexp(tensor(result.candidates.pad(others, -np.inf), remainder).logsumexp(1))
        has_score = (label < prefixes.item_count) | (prefixes.find_nodes(label) >= 0)  # or there is nothing to learn
        is_label = candidates.item == label[candidates.prefix]
        has_score[candidates.prefix[is_label]] = True
        kept = has_score[candidates.prefix]
        return RescorerBatch(
            features.names,
            tensor(features.values[:, kept], remainder).half(),
            tensor(candidates.score[kept], remainder),
            tensor(candidates.prefix[kept], remainder),
            tensor(is_label[kept], remainder),
            remainder.clamp(min=-1e4),
        )

    def to_manifest(self) -> dict[str, Any]:
        """Return the names of its generators and features."""
        rescorers = {rescorer.name: rescorer.to_manifest() for rescorer in self.rescorers}
        return {"generators": list(self.generators), "rescorers": rescorers}

    def get_state(self) -> Arrays:
        """Return the arrays of the model, the count tables and the rescorers. They may share memory with those."""
        state = get_model_state(self.model) | self.counts.get_state()
        for rescorer in self.rescorers:
            state |= rescorer.get_state()
        if view := self.catalog_view:
            state |= {f"catalog.{key}": array for key, array in view.catalog.to_stored().items()}
            state |= view.index.get_state("content.")
        return state

    def set_state(
        self, state: Mapping[str, np.ndarray], manifest: Mapping[str, Any] | None, item_ids: Sequence[str]
    ) -> None:
        """Take on the `get_state`, `to_manifest` and catalog of a pipeline with the same settings and schema."""
        manifest = manifest or self.to_manifest()
        set_model_state(self.model, state)
        self.counts.set_state(state)
        for rescorer in self.rescorers:
            rescorer.set_state(state, manifest["rescorers"][rescorer.name])
        self.generators = {name: get_generator(name) for name in manifest["generators"]}
        self.item_ids, self._popular_scores = list(item_ids), None
        if stored := {key.removeprefix("catalog."): state[key] for key in state if key.startswith("catalog.")}:
            index = ContentIndex()
            index.set_state(state, "content.")
            indexed_ids = self._training_catalog[1] if self._training_catalog else item_ids
            self._set_catalog(Catalog.from_stored(stored), index, indexed_ids)
        self.to(next(self.model.parameters(), torch.empty(0)).device)

    def _refresh_training_catalog(self) -> None:
        if self._training_catalog:
            catalog, dataset_ids = self._training_catalog
            known = catalog.restrict_to_seen(self.item_ids)
            is_constant = catalog.is_listed.all() and not any(each.is_from_log for each in catalog.features.values())
            index = self.catalog_view.index if self.catalog_view and is_constant else ContentIndex.build(known)
            self._set_catalog(known, index, dataset_ids)

    def _set_catalog(self, catalog: Catalog, index: ContentIndex, item_ids: Sequence[str]) -> Self:
        self.catalog_view = CatalogView(catalog, index, item_ids, len(self.item_ids))
        if "category" in self.generators:
            shares = self.counts.frequencies.estimate_current_shares()
            self.catalog_view.count_categories(self.model.schema, shares, self.counts.cooccurrence.table)
        return self

    def _run_stages(
        self,
        prefixes: Prefixes,
        k: int,
        item_filter: ItemFilter | None,
        stop_at: Rescorer | None,
        keeps_model_scores: bool = False,
    ) -> RankingResult:
        """Apply every fitted rescorer, or those before `stop_at`, whose input is then recorded last."""
        context = RankingContext(prefixes, self.counts, self.model, self.indexed_ids, self.catalog_view)
        rescorers = [each for each in self.rescorers if each.network or each is stop_at]
        rescorers = rescorers[: rescorers.index(stop_at) + 1] if stop_at else rescorers
        retrieval, is_cold_start = self._score_catalog(prefixes)
        if keeps_model_scores:
            retrieval.model_scores = retrieval.catalog.cpu().numpy().copy()
        generated_keys = self._generate_candidates(context, list(self.generators) if rescorers else ["prefix"])
        keys = np.concatenate(list(generated_keys.values()))
        generated = retrieval.take_generated(Candidates.from_keys(keys, len(prefixes)), self.catalog_view)

        inputs = []
        if rescorers:
            inputs.append(RescorerInput(rescorers[0], generated, rescorers[0].compute_features(context, generated, {})))
            generated = generated.with_scores(_rescore(inputs[0], stop_at))
        depth = self.rerank_depth if len(rescorers) > 1 else 0
        # The reranker sees scores relative to the unfiltered best, so that a filter changes no allowed item's score.
        unfiltered = generated.concatenate(retrieval.find_top(depth)) if depth and item_filter else None
        if item_filter:
            generated = retrieval.apply_filter(item_filter, generated)
        candidates = generated.concatenate(retrieval.find_top(k + 1 + depth))
        if depth and len(top := candidates.find_top(depth)):
            inputs.append(self._build_reranker_input(context, inputs[0], candidates.select(top), unfiltered))
            candidates.score[top] = _rescore(inputs[1], stop_at)
        if np.isnan(candidates.score).any():
            raise DglsessError("The run's scores are NaN. Train it again, with a lower learning_rate if this recurs.")
        return RankingResult(k, candidates, retrieval, is_cold_start, generated_keys, inputs)

    def _score_catalog(self, prefixes: Prefixes) -> tuple[Retrieval, np.ndarray]:
        """Return the model's scores, and whether each prefix has only unknown items. Those get popular items."""
        retrieval = Retrieval(self.model.score_items(prefixes), prefixes)
        is_cold_start = np.minimum.reduceat(prefixes.item, prefixes.offsets[:-1]) >= prefixes.item_count
        if is_cold_start.any() and not self.model.scores_cold_start:
            if self._popular_scores is None:
                shares = self.counts.frequencies.estimate_current_shares()
                self._popular_scores = np.log(shares / shares.max())
            retrieval.replace_cold_start_scores(is_cold_start, self._popular_scores)
        return retrieval, is_cold_start

    def _generate_candidates(self, context: RankingContext, names: Sequence[str]) -> dict[str, np.ndarray]:
        generated_keys = {}
        for name in names:
            prefix, item = map(np.asarray, self.generators[name](context))
            if name != "prefix" and item.size and not 0 <= item.min() <= item.max() < len(self.indexed_ids):
                raise DglsessError(f"The candidate generator {name!r} returned an item index outside the catalog.")
            generated_keys[name] = pack_pairs(prefix, item).ravel()
        return generated_keys

    def _build_reranker_input(
        self, context: RankingContext, mixer_input: RescorerInput, top: Candidates, unfiltered: Candidates | None
    ) -> RescorerInput:
        """The reranker reads the mixer's features and scores, besides its own groups."""
        reference = unfiltered.select(unfiltered.find_top(self.rerank_depth)) if unfiltered else top
        normalizer = logsumexp(reference.pad(reference.score, -np.inf), axis=1)
        index = mixer_input.candidates.find(top.keys)
        columns = name_columns(mixer_input.features.names, mixer_input.features.values[:, index] * (index >= 0))
        columns["is_generated"], columns["mixer_score"] = index >= 0, top.score / 5 - 1
        columns["mixer_log_probability"] = (top.score - normalizer[top.prefix]) / 3 + 1.5
        return RescorerInput(self.rescorers[1], top, self.rescorers[1].compute_features(context, top, columns))


def _rescore(rescorer_input: RescorerInput, stop_at: Rescorer | None) -> np.ndarray:
    rescorer, score = rescorer_input.rescorer, rescorer_input.candidates.score
    return score if rescorer is stop_at else score + rescorer.compute_corrections(rescorer_input.features.values)
