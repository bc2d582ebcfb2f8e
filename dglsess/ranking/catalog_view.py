"""A catalog in a pipeline's item indices, with the tables that its content generators and features read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dglsess.counts.neighbors import NeighborTable
from dglsess.data.catalog import Catalog
from dglsess.data.ragged import compute_offsets, get_segment_ids, pack_pairs, select_top_k_per_row
from dglsess.data.schema import Schema
from dglsess.ranking.content import ContentIndex

PROXY_COUNT = 5
CATEGORY_ITEM_COUNT = 30
MAX_CATEGORY_COUNT = 4  # the first category attributes, which get a generator and features of their own


@dataclass(frozen=True)
class CategoryTables:
    """One category attribute. Its last code stands for a missing value."""

    codes: np.ndarray  # [items + 1]
    context_column: int | None  # the context factor that also holds this attribute, for items that are unknown
    context_codes: np.ndarray  # that factor's code -> this attribute's
    top_items: NeighborTable  # code -> its currently most popular items
    item_shares: np.ndarray  # [items + 1] each item's share of its category's current events
    sizes: np.ndarray  # [codes] trained items
    transition_keys: np.ndarray  # sorted, packed (code, next code)
    transition_shares: np.ndarray  # beside them, and a last 0


class CatalogView:
    """Item indices below `trained_count` are the model's. New items, which only the item table lists, come later.

    Args:
        catalog: What is known of items at this point; see `Catalog.restrict_to_seen`.
        index: The `ContentIndex` of `catalog`.
        item_ids: The ids of the first indices. The catalog's other items follow them.
        trained_count: The size of the model's catalog.
    """

    def __init__(self, catalog: Catalog, index: ContentIndex, item_ids: Sequence[str], trained_count: int) -> None:
        self.catalog, self.index, self.trained_count = catalog, index, trained_count
        rows = catalog.find_rows(item_ids)
        other_rows = np.setdiff1d(np.arange(len(catalog)), rows)
        self.item_ids = [*item_ids, *(catalog.ids[row] for row in other_rows.tolist())]
        self.rows = np.concatenate([rows, other_rows, [-1]])  # [items + 1] each item's catalog row, or -1
        self.items = np.zeros(len(catalog) + 1, dtype=np.int64)  # each row's item index
        self.items[self.rows] = np.arange(len(self.rows))
        self.categories: dict[str, CategoryTables] = {}

    def get_rows(self, items: np.ndarray) -> np.ndarray:
        """Return the catalog row of each item index, or -1."""
        return self.rows.take(items, mode="clip")

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """For each number attribute, its values [items + 1] on a signed log scale, or NaN."""
        numbers = {}
        for name, attribute in self.catalog.features.items():
            if attribute.type == "number":
                values = attribute.first_values[self.rows]
                scaled = np.sign(values) * np.log1p(np.abs(values))
                trained = scaled[: self.trained_count][~np.isnan(scaled[: self.trained_count])]
                center, spread = (trained.mean(), trained.std() + 1e-9) if len(trained) else (0, 1)
                numbers[name] = ((scaled - center) / spread).clip(-10, 10).astype(np.float32)
        return numbers

    @cached_property
    def proxies(self) -> np.ndarray:
        """[new items + 1, PROXY_COUNT] The trained items most like each new one, repeated if few; -1 if none."""
        rows = self.rows[self.trained_count :]
        entries = self.index.neighbors.lookup_rows(np.where(rows < 0, len(self.catalog), rows))
        item = self.items[entries.item]
        source, item = entries.source[item < self.trained_count], item[item < self.trained_count]
        counts = np.bincount(source, minlength=len(rows))
        index = compute_offsets(counts)[:-1, None] + np.arange(PROXY_COUNT) % counts.clip(min=1)[:, None]
        return np.where(counts[:, None] > 0, np.append(item, -1).take(index, mode="clip"), -1)

    def count_categories(self, schema: Schema, shares: np.ndarray, cooccurrence: NeighborTable) -> None:
        """Derive `categories` from the trained items' current `shares` and their co-occurrence."""
        attributes = {name: each for name, each in self.catalog.features.items() if each.type == "category"}
        source = get_segment_ids(np.diff(cooccurrence.offsets))
        for name in list(attributes)[:MAX_CATEGORY_COUNT]:
            labels = attributes[name].labels
            codes = attributes[name].first_values[self.rows].astype(np.int64) % (len(labels) + 1)
            trained, size = codes[: self.trained_count], len(labels) + 1
            item_shares = np.zeros(len(codes), dtype=np.float32)
            item_shares[: len(trained)] = shares / np.bincount(trained, shares, size)[trained]
            order = np.flatnonzero(trained < len(labels))
            order = order[trained[order].argsort(kind="stable")]
            top = order[select_top_k_per_row(trained[order], shares[order], CATEGORY_ITEM_COUNT)]
            top_items = NeighborTable(1, CATEGORY_ITEM_COUNT)
            top_items.offsets = compute_offsets(np.bincount(trained[top], minlength=size))
            top_items.item, top_items.counts = top, item_shares[top, None]

            weight = cooccurrence.counts[:, 0] * (source != cooccurrence.item)
            keys, index = np.unique(pack_pairs(trained[source], trained[cooccurrence.item]), return_inverse=True)
            totals = np.bincount(trained[source], weight, size) + 2
            transition_shares = np.bincount(index, weight / totals[trained[source]], len(keys) + 1)

            label_codes = {label: code for code, label in enumerate(labels)}
            values = ["", *schema.columns.get(name, []), ""]
            column = len(schema.calendar) + list(schema.columns).index(name) if name in schema.columns else None
            self.categories[name] = CategoryTables(
                codes,
                column,
                np.array([label_codes.get(value, len(labels)) for value in values]),
                top_items,
                item_shares,
                np.bincount(trained, minlength=size),
                np.append(keys, np.iinfo(np.int64).max),
                transition_shares.astype(np.float32),
            )
