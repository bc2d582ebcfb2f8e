"""POP and S-POP: the lower bound for any recommender."""

import numpy as np
from scipy.sparse import csr_array

from dglsess.counts.matrices import build_csr
from dglsess.data.prefixes import Prefixes
from dglsess.models.config import Config
from dglsess.models.counting import CountingModel


class Pop(CountingModel[Config]):
    """The most frequent labels of the training data, whatever the prefix.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> run = dglsess.train("pop", dataset)  # doctest: +SKIP
    """

    scores_cold_start = True

    def evidence(self, prefixes: Prefixes) -> csr_array:
        """Return no entries, so that popularity orders all items."""
        return csr_array((len(prefixes), self.item_count))


class SessionPop(Pop):
    """The prefix's own items by their count, then the popular ones.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> run = dglsess.train("s-pop", dataset)  # doctest: +SKIP
    """

    def evidence(self, prefixes: Prefixes) -> csr_array:
        """Score each item of `prefixes` by its event count there, with popularity as the tie-break."""
        nodes = prefixes.nodes
        popularity = np.append(self.popularity, -1).take(nodes.item, mode="clip")
        # Ranks among all items keep distinct popularities apart in float32.
        tie_break = np.sort(self.popularity).searchsorted(popularity, side="right") / (self.item_count + 1)
        scores = np.bincount(nodes.of_event) + tie_break / 2
        return build_csr(nodes.owner, nodes.item, scores, (len(prefixes), nodes.item.max() + 1))
