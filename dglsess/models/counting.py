"""The base classes of the models that are fitted by counting, without a loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from dglsess.counts.matrices import get_entry_rows
from dglsess.counts.table import StoredState
from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.base import ItemScores, Model
from dglsess.models.config import Config, setting

MIN_POPULARITY = 1e-9  # keeps the score of an item without events finite


class CountingModel[C: Config](Model[C]):
    """A model that is fitted by counting. Implement `count` and `evidence`; other items follow by popularity.

    `count` need not call `super()`. Any NumPy array or SciPy CSR array that it assigns to an attribute is saved.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> class Successor(CountingModel):
        ...     def count(self, history, since):
        ...         first = np.flatnonzero(np.diff(history.owner) == 0)
        ...         pairs = history.item[first], history.item[first + 1]
        ...         self.pairs = csr_array((np.ones(len(first)), pairs), shape=(self.item_count + 1, self.item_count))
        ...
        ...     def evidence(self, prefixes):
        ...         return self.pairs[prefixes.item[prefixes.last].clip(max=self.item_count)]
        >>> register("successor", Successor)  # doctest: +SKIP
    """

    def evidence(self, prefixes: Prefixes) -> csr_array:
        """Return positive scores [prefixes, item indices] for a few items of each of `prefixes`.

        The columns may extend beyond the catalog, to score the unknown items of a prefix.
        """
        raise NotImplementedError

    def score_items(self, prefixes: Prefixes) -> ItemScores:
        """Score the items of `evidence` above zero, and all others below zero by popularity."""
        fallback = -1 / self.popularity.clip(min=MIN_POPULARITY)  # below zero, and exact for large counts too
        catalog = np.tile(fallback.astype(np.float32), (len(prefixes), 1))
        evidence = csr_array(self.evidence(prefixes))
        prefix, item = get_entry_rows(evidence), evidence.indices
        is_known = item < self.item_count
        # Equal evidence is common. Popularity breaks those ties, because the label would lose every one.
        tie_break = 1 + np.log1p(self.popularity[item[is_known]]) * 1e-5
        catalog[prefix[is_known], item[is_known]] = evidence.data[is_known] * tie_break

        bonus = np.where(prefixes.nodes.item < self.item_count, 0, -np.inf).astype(np.float32)
        node = prefixes.find_nodes(item[~is_known], prefix[~is_known])
        bonus[node[node >= 0]] = evidence.data[~is_known][node >= 0]
        return ItemScores(torch.from_numpy(catalog), torch.from_numpy(bonus))


@dataclass(frozen=True)
class RepeatConfig(Config):
    """The settings of a `RepeatAwareModel`."""

    repeats: Literal["auto", "true", "false"] = setting(
        "auto",
        "true scores the prefix's own items like any others, false ranks them last, auto chooses on validation",
        updatable=True,
    )

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """As `Config.with_settings`, where `repeats` also takes a `bool`."""
        return super().with_settings(
            {key: str(value).lower() if key == "repeats" else value for key, value in settings.items()}
        )


class Demotion(IntEnum):
    """Which of a prefix's own items rank below all other items. The values are stored."""

    NONE = 0
    LAST_ITEM = 1  # for logs in which an item returns, but never twice in a row
    ALL_ITEMS = 2


class RepeatChoice(StoredState):
    """The `Demotion` that `repeats=auto` chose on validation. Without a choice, as in format 1, it is `NONE`."""

    STORED_KEYS = {"demotion": "demotion"}

    def __init__(self) -> None:
        self.demotion = np.array([Demotion.NONE])

    def set_state(self, state: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """Read the choice under `prefix` from `state`, which may lack it."""
        self.demotion = state.get(prefix + self.STORED_KEYS["demotion"], np.array([Demotion.NONE]))


class RepeatAwareModel[C: RepeatConfig](CountingModel[C]):
    """A counting model that ranks the prefix's own items last in a log where they are rarely the label.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.
    """

    STORED_KEYS = {"repeat_choice": "repeats"}

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__(config, schema)
        self.repeat_choice = RepeatChoice()

    @property
    def demotion(self) -> Demotion:
        """The variant in use: that of the setting `repeats`, or else the stored choice."""
        if self.config.repeats == "auto":
            return Demotion(int(self.repeat_choice.demotion[0]))
        return Demotion.NONE if self.config.repeats == "true" else Demotion.ALL_ITEMS

    def select_variant(self, validate: Callable[[], float]) -> None:
        """Under `repeats=auto`, keep the `Demotion` that `validate` scores highest. Among equals the smallest wins."""

        def score_variant(demotion: Demotion) -> float:
            self.repeat_choice.demotion = np.array([demotion])
            return validate()

        if self.config.repeats == "auto":
            self.repeat_choice.demotion = np.array([max(Demotion, key=score_variant)])

    def score_items(self, prefixes: Prefixes) -> ItemScores:
        """As `CountingModel.score_items`. Demoted items get finite scores below all others, latest first."""
        scores = super().score_items(prefixes)
        if self.demotion is not Demotion.NONE:
            nodes, min_score = prefixes.nodes, -1 / max(self.popularity.min(), MIN_POPULARITY)
            age = prefixes.age[nodes.latest]
            is_demoted = (nodes.item < self.item_count) & ((age == 0) | (self.demotion is Demotion.ALL_ITEMS))
            scores.catalog.numpy()[nodes.owner[is_demoted], nodes.item[is_demoted]] = min_score * (2 + age[is_demoted])
        return scores
