"""Sequential rules (Kamehkhosh et al., 2017)."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from dglsess.counts.matrices import build_csr, get_entry_rows
from dglsess.counts.neighbors import NeighborTable
from dglsess.counts.table import iterate_event_pairs
from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.models.config import setting
from dglsess.models.counting import RepeatAwareModel, RepeatConfig


@dataclass(frozen=True)
class RulesConfig(RepeatConfig):
    """The settings of `rules`."""

    window: int = setting(10, "a rule reaches this many events ahead", 1, 1000)
    neighbors: int = setting(200, "rules kept for each item", 1)


class Rules(RepeatAwareModel[RulesConfig]):
    """What followed the last item in training, each time weighted by 1 / its distance.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> run = dglsess.train("rules", dataset, window=5)  # doctest: +SKIP
    """

    defaults = RulesConfig()
    STORED_KEYS = {"rules": "rules"}
    recipes = {"paper": {"repeats": "true"}}

    def __init__(self, config: RulesConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.rules = NeighborTable(1, config.neighbors)

    def count(self, history: Sessions, since: int) -> None:
        """Add the rules of the sessions of `history` from index `since` on."""
        new, shape = history.select_range(since, len(history)), (self.item_count, self.item_count)
        counts = csr_array(shape, dtype=np.float32)
        for distance, events in iterate_event_pairs(new, self.config.window):
            events = events[new.behavior[events + distance] == self.log_schema.target_code]
            counts += build_csr(new.item[events], new.item[events + distance], 1 / distance, shape)
        self.rules.add_counts(get_entry_rows(counts), counts.indices, counts.data[:, None], self.item_count)

    def evidence(self, prefixes: Prefixes) -> csr_array:
        """Return the weights of the rules of each prefix's last item."""
        entries = self.rules.lookup_rows(prefixes.item[prefixes.last].astype(np.int64))
        return build_csr(entries.source, entries.item, entries.counts[:, 0], (len(prefixes), self.item_count))
