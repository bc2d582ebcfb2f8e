"""Which items a batch's lists may hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dglsess.data.ragged import pack_pairs
from dglsess.nn.ops import tensor

_create_empty = partial(np.zeros, 0, np.int64)


@dataclass(frozen=True)
class Restriction:
    """Some prefixes, and the only catalog items that they may be given."""

    prefixes: np.ndarray
    items: np.ndarray


@dataclass(frozen=True)
class ItemMask:
    """Some prefixes, and which items their attribute filter and availability allow."""

    prefixes: np.ndarray
    penalties: np.ndarray  # [indexed items + 1] 0 or -inf, because adding is faster than `masked_fill_`


@dataclass(frozen=True)
class ItemFilter:
    """Excluded (prefix, item) pairs, which may repeat, restrictions to given items, and masks."""

    excluded_prefix: np.ndarray = field(default_factory=_create_empty)
    excluded_item: np.ndarray = field(default_factory=_create_empty)
    restrictions: Sequence[Restriction] = ()
    masks: Sequence[ItemMask] = ()
    indexed_count: int = 0  # trained and new items; restrictions do not apply to later indices

    def mask_catalog_(self, scores: Tensor) -> None:
        """Set the scores [prefixes, items] of the items that are not allowed to -inf."""
        item_count = scores.shape[1]
        for restriction in self.restrictions:
            rows = tensor(restriction.prefixes, scores)
            index = rows[:, None], tensor(restriction.items[restriction.items < item_count], scores)
            kept = scores[index]
            scores.index_fill_(0, rows, -torch.inf)[index] = kept
        for mask in self.masks:
            penalties = tensor(mask.penalties[:item_count], scores)
            if len(mask.prefixes) == len(scores):
                scores.add_(penalties)
            else:
                for row in mask.prefixes.tolist():
                    scores[row].add_(penalties)
        is_known = self.excluded_item < item_count
        flat_index = self.excluded_prefix[is_known] * item_count + self.excluded_item[is_known]
        scores.view(-1).index_fill_(0, tensor(flat_index, scores), -torch.inf)

    def allows_unknown_items(self, prefix: np.ndarray, item: np.ndarray, item_count: int) -> np.ndarray:
        """Return whether each pair is allowed, for new and unknown items: those from index `item_count` on."""
        is_unknown = self.excluded_item >= item_count
        excluded = pack_pairs(self.excluded_prefix[is_unknown], self.excluded_item[is_unknown])
        is_allowed = ~np.isin(pack_pairs(prefix, item), excluded)
        for restriction in self.restrictions if self.indexed_count > item_count else ():
            index = np.flatnonzero(np.isin(prefix, restriction.prefixes) & (item < self.indexed_count))
            is_allowed[index] &= np.isin(item[index], restriction.items)
        for mask in self.masks:
            is_allowed &= (mask.penalties.take(item, mode="clip") == 0) | ~np.isin(prefix, mask.prefixes)
        return is_allowed
