"""What candidate generators and feature groups read: the batch, the count tables and the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dglsess.counts.cooccurrence import ContextCounts, CooccurrenceCounts
from dglsess.counts.neighbors import NeighborEntries
from dglsess.counts.popularity import ItemFrequencies
from dglsess.counts.sequences import SequenceCounts
from dglsess.counts.table import Arrays, CountTable
from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.base import Model
from dglsess.ranking.catalog_view import CatalogView

MIN_NEIGHBOR_COUNT = 8  # that even the oldest item of a prefix contributes


class CountTables:
    """A pipeline's count tables. Those that no rescorer reads stay empty."""

    def __init__(self, schema: Schema, neighbor_count: int, has_sequences: bool) -> None:
        self.frequencies = ItemFrequencies()
        self.cooccurrence = CooccurrenceCounts(schema, neighbor_count)
        self.context = ContextCounts(schema, neighbor_count // 2)
        self.sequences = SequenceCounts()
        # The tables in use, each with the prefix of its stored keys.
        self.active: list[tuple[str, CountTable]] = [("mixer.evidence.", self.frequencies)]
        if neighbor_count:
            self.active += [("mixer.evidence.", self.cooccurrence), ("mixer.evidence.", self.context)]
        if has_sequences:
            self.active.append(("reranker.memory.", self.sequences))

    def get_state(self) -> Arrays:
        """Return the arrays of the tables in use."""
        return {key: array for prefix, table in self.active for key, array in table.get_state(prefix).items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Invert `get_state`."""
        for prefix, table in self.active:
            table.set_state(state, prefix)


@dataclass(frozen=True)
class RankingContext:
    """One batch being ranked. Lookups that several stages need are made once."""

    prefixes: Prefixes
    counts: CountTables
    model: Model
    item_ids: Sequence[str]  # the shop's id of each item index
    catalog: CatalogView | None = None  # where items have attributes

    @property
    def schema(self) -> Schema:
        """The behaviors and context that the model uses."""
        return self.model.schema

    @cached_property
    def node_age(self) -> np.ndarray:
        """[nodes] The number of events since each distinct item of a prefix last occurred."""
        return self.prefixes.age[self.prefixes.nodes.latest]

    @cached_property
    def neighbors(self) -> NeighborEntries:
        """The items that co-occur with each node. Recent nodes contribute more of them."""
        table = self.counts.cooccurrence
        max_count = np.maximum(table.table.size * 3 // (self.node_age + 3), MIN_NEIGHBOR_COUNT)
        return table.lookup_counts(self.prefixes.nodes.item, max_count)

    @cached_property
    def context_items(self) -> NeighborEntries:
        """The items that occur with the context values of each prefix's last event."""
        return self.counts.context.lookup_counts(self.prefixes.context[self.prefixes.last])
