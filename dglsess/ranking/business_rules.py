"""Availability, attribute filters, boosts, pins and per-attribute limits, in a pipeline's item indices."""

import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from dglsess.data.catalog import Attribute
from dglsess.errors import DglsessError
from dglsess.nn.ops import select_top_scores
from dglsess.ranking.attribute_filter import Combination, get_attribute, parse_filter
from dglsess.ranking.catalog_view import CatalogView

CACHE_SIZE = 16  # filters, and as many lists of boosts; each takes 4 bytes for each item
MAX_BOOST_COUNT = 16
MAX_BOOST_FACTOR = 1e6  # also bounds the product of an item's factors; the minimum is its reciprocal

type Boosts = tuple[tuple[Combination, float], ...]


class BusinessRules:
    """Validates and applies the options that read attributes. Threads can share one.

    An array [items + 1] has an entry for each of the pipeline's `indexed_ids`, and a last one for any unknown item.
    """

    def __init__(self, view: CatalogView | None) -> None:
        self.view, self.attributes = view, view.catalog.attributes if view else dict[str, Attribute]()
        self._get_penalties = lru_cache(CACHE_SIZE)(partial(_compute_penalties, view))
        self._get_factors = lru_cache(CACHE_SIZE)(partial(_compute_factors, view))
        has_unavailable = view is not None and not view.catalog.is_available.all()
        self._availability = _compute_penalties(view, Combination("and", ())) if has_unavailable else None

    def parse_filter(self, value: Any) -> np.ndarray | None:
        """Return [items + 1] 0 for an available item that passes the filter `value`, else -inf. None allows all."""
        if value is None or not (parsed := parse_filter(value, self.attributes)).operands:
            return self._availability
        return self._get_penalties(parsed)

    def parse_boosts(self, value: Any) -> np.ndarray | None:
        """Return [items + 1] the product of the factors of the boosts in `value` that match each item."""
        if value is None:
            return None
        example = '[{"filter": {"sale": true}, "factor": 2}]'
        if not isinstance(value, list | tuple) or len(value) > MAX_BOOST_COUNT:
            raise DglsessError(f"boost takes a list of at most {MAX_BOOST_COUNT} objects, such as {example}.")
        boosts = []
        for boost in value:
            if not isinstance(boost, Mapping) or set(boost) != {"filter", "factor"}:
                raise DglsessError(f"A boost has a filter and a factor, as in {example}; found {reprlib.repr(boost)}.")
            factor = boost["factor"]
            is_number = isinstance(factor, int | float | np.integer | np.floating) and not isinstance(factor, bool)
            if not is_number or not 1 / MAX_BOOST_FACTOR <= factor <= MAX_BOOST_FACTOR:
                raise DglsessError(
                    f"A boost's factor must be a number from {1 / MAX_BOOST_FACTOR:g} to {MAX_BOOST_FACTOR:g}, "
                    f"not {reprlib.repr(factor)}."
                )
            boosts.append((parse_filter(boost["filter"], self.attributes), float(factor)))
        return self._get_factors(tuple(boosts)) if boosts else None

    def parse_limits(self, value: Any) -> dict[str, int]:
        """Validate `max_per_attribute`."""
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            raise DglsessError(f'max_per_attribute takes an object such as {{"brand": 2}}, not {reprlib.repr(value)}.')
        for name, limit in value.items():
            get_attribute(self.attributes, name)
            if not isinstance(limit, int | np.integer) or isinstance(limit, bool) or limit < 1:
                raise DglsessError(f"max_per_attribute of {name!r} must be an integer of at least 1, not {limit!r}.")
        return dict(value)

    def parse_fields(self, value: Any) -> tuple[str, ...] | None:
        """Validate `fields`: one attribute name, or a list of them."""
        if value is None:
            return None
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple):
            raise DglsessError(f'fields takes a list of attributes such as ["title"], not {reprlib.repr(value)}.')
        for name in names:
            get_attribute(self.attributes, name)
        return tuple(dict.fromkeys(names))

    def get_fields(self, items: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
        """Return the attributes `names` of each item index. A missing value is None, or an empty list."""
        return [{name: self.attributes[name].get_value(row) for name in names} for row in self._get_rows(items)]

    def select_items(
        self, scores: np.ndarray, k: int, limits: Mapping[str, int], pins: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `k` item indices and their scores: `pins`, then the best items that `limits` admit.

        Args:
            scores: [items, then any unknown items] -inf for an item that is not allowed, even if it is in `pins`.
            limits: Attribute -> the most items that may share a value. Pins count, but no limit removes one.
        """
        remaining, counts = scores.copy(), {name: Counter[float]() for name in limits}
        selected: list[int] = []

        def append_items(items: np.ndarray, is_pinned: bool) -> None:
            for item, row in zip(items.tolist(), self._get_rows(items), strict=True):
                if len(selected) == k:
                    return
                values = {name: _get_codes(self.attributes[name], row) for name in limits}
                if is_pinned or all(counts[name][code] < limits[name] for name in limits for code in values[name]):
                    selected.append(item)
                    for name, codes in values.items():
                        counts[name].update(codes)

        pinned = np.array([item for item in pins if scores[item] > -np.inf], dtype=np.int64)
        append_items(pinned, True)
        remaining[pinned], depth = -np.inf, 4 * k if limits else k
        while len(selected) < k:
            top_scores, top_items = select_top_scores(torch.from_numpy(remaining)[None], depth)
            items = top_items[top_scores > -np.inf]
            append_items(items, False)
            if len(items) < depth or len(selected) == k:
                break
            remaining[items] = -np.inf
            for name, limit in limits.items():
                self._remove_values(remaining, name, [code for code, count in counts[name].items() if count >= limit])
        items = np.array(selected, dtype=np.int64)
        return items, np.maximum.accumulate(scores[items][::-1])[::-1]  # a pin scores at least as the items after it

    def _get_rows(self, items: np.ndarray) -> list[int]:
        return self.view.get_rows(items).tolist() if self.view else [-1] * len(items)

    def _remove_values(self, scores: np.ndarray, name: str, codes: Sequence[float]) -> None:
        """Set `scores` to -inf for the items whose attribute `name` has any of `codes`."""
        assert self.view is not None
        attribute = self.attributes[name]
        scores[self.view.items[attribute.rows[np.isin(attribute.data, codes)]]] = -np.inf


def apply_boosts(scores: np.ndarray, factors: np.ndarray, is_logit: bool) -> np.ndarray:
    """Return `scores` after multiplying each item's probability, or a counting model's evidence, by `factors`."""
    if is_logit:
        return scores + np.log(factors)
    return np.where(scores > 0, scores * factors, scores / factors)  # without evidence, a score is -1 / popularity


def _get_codes(attribute: Attribute, row: int) -> set[float]:
    return set(attribute.data[attribute.offsets[row] : attribute.offsets[row + 1]].tolist()) if row >= 0 else set()


def _require_view(view: CatalogView | None) -> CatalogView:
    if view is None:
        raise DglsessError("filter and boost need item attributes, and the run has none. Give a table with --items.")
    return view


def _compute_penalties(view: CatalogView | None, condition: Combination) -> np.ndarray:
    view = _require_view(view)
    catalog = view.catalog
    is_allowed = condition.compute_mask(catalog.attributes, len(catalog)) & np.append(catalog.is_available, True)
    return np.where(is_allowed[view.rows], np.float32(0), np.float32(-np.inf))


def _compute_factors(view: CatalogView | None, boosts: Boosts) -> np.ndarray:
    view = _require_view(view)
    factors = np.ones(len(view.catalog) + 1)
    for condition, factor in boosts:
        factors[condition.compute_mask(view.catalog.attributes, len(view.catalog))] *= factor
    return factors.clip(1 / MAX_BOOST_FACTOR, MAX_BOOST_FACTOR).astype(np.float32)[view.rows]
