"""What every model is: something that scores items for a batch of prefixes."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.data.sessions import Samples, Sessions
from dglsess.errors import build_unknown_name_error
from dglsess.models.config import RECIPES, Config

SCORE_CHUNK_SIZE = 7_500_000  # 30 MB: the allocator reuses a block of this size, and faults in a larger one


@dataclass(frozen=True)
class ItemScores:
    """A model's scores for a batch of prefixes. Higher is better, and the caller may overwrite both tensors.

    An item of the prefix scores its `catalog` entry, or 0 if it is unknown, plus its node's `repeat_bonus`.
    """

    catalog: Tensor  # [prefixes, items], contiguous
    repeat_bonus: Tensor  # [nodes]; -inf rules an item out


class Model[C: Config](nn.Module):
    """The base of `NeuralModel` and `CountingModel`, which are the classes to extend.

    A model's parameters and buffers are saved with its run. So is any NumPy array or SciPy CSR array that a model of
    your own holds as an attribute. The first line of its docstring describes it in `dglsess models`.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.
    """

    defaults: ClassVar[Config] = Config()
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # name -> its changes to `defaults`
    scores_cold_start: ClassVar[bool] = False  # whether its scores mean anything for a prefix of unknown items
    STORED_KEYS: ClassVar[Mapping[str, str]] = {"popularity": "popularity"}  # see `models/state.py`

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__()
        self.config = config
        self.log_schema = schema
        self.schema = self._restrict_schema(schema)  # without the inputs that the model does not use
        self.popularity = np.zeros(0)  # [items] how often each was a label; other events break ties

    @classmethod
    def configure(cls, recipe: str = "default", settings: Mapping[str, Any] | None = None) -> Any:
        """Return the config of `recipe` with `settings` applied. Raises `DglsessError` for an invalid one."""
        recipes: dict[str, Mapping[str, Any]] = {name: {} for name in RECIPES} | dict(cls.recipes)
        if recipe not in recipes:
            raise build_unknown_name_error("recipe", recipe, recipes)
        return cls.defaults.with_settings(recipes[recipe]).with_settings(settings or {})

    @classmethod
    def uses(cls, config: Any) -> set[str]:
        """Return what it reads of an event besides the item: any of 'behaviors', 'times' and 'context'."""
        return set()

    @property
    def item_count(self) -> int:
        """The size of its catalog. An item with this index or a higher one is unknown to it."""
        return len(self.popularity)

    @property
    def scoring_batch_size(self) -> int:
        """The number of prefixes to score together."""
        return min(max(SCORE_CHUNK_SIZE // max(self.item_count, 1), 32), 512)

    def resize_catalog(self, item_count: int) -> None:
        """Extend the catalog to `item_count` items."""
        self.popularity = np.pad(self.popularity, (0, item_count - self.item_count))

    def update_counts(self, history: Sessions, since: int) -> None:
        """Add the sessions of `history` from index `since` on to `popularity`, then call `count`."""
        new = history.select_range(since, len(history))
        labels = np.bincount(new.item[new.behavior == self.log_schema.target_code], minlength=self.item_count)
        self.popularity = self.popularity + labels + np.bincount(new.item, minlength=self.item_count) / 1024
        self.count(history, since)

    def count(self, history: Sessions, since: int) -> None:
        """Override to update your own tables. The sessions of `history` before index `since` were given before."""

    def select_variant(self, validate: Callable[[], float]) -> None:
        """Override to settle a choice on validation data. `validate` scores the model as it is; higher is better."""

    def score_items(self, prefixes: Prefixes) -> ItemScores:
        """Score the whole catalog, and each prefix's own items."""
        raise NotImplementedError

    def item_vectors(self) -> Tensor | None:
        """Return the item vectors [items, dim], if the model has any."""
        return None

    def build_prefixes(self, sessions: Sessions, samples: Samples) -> Prefixes:
        """Return the model's input for `samples`: the one feature path of training, evaluation and serving."""
        events = sessions.gather_windows(samples.session, samples.length, self.config.max_length)
        return Prefixes.of(self.mask_unused_inputs(events), self.item_count)

    def mask_unused_inputs(self, sessions: Sessions) -> Sessions:
        """Return `sessions` without the behaviors, times or context that the model does not use."""
        event_count = len(sessions.item)
        return Sessions(
            sessions.offsets,
            sessions.item,
            sessions.behavior if len(self.schema.behaviors) > 1 else np.zeros(event_count, dtype=np.uint8),
            sessions.time if self.schema.timed else np.full(event_count, np.nan),
            sessions.context[:, : len(self.schema.calendar) + len(self.schema.columns)],
        )

    def _restrict_schema(self, schema: Schema) -> Schema:
        inputs = self.uses(self.config)
        if "behaviors" not in inputs:
            schema = dataclasses.replace(schema, behaviors=[schema.chain], target=schema.chain)
        if "context" not in inputs:
            schema = dataclasses.replace(schema, calendar=[], columns={})
        return dataclasses.replace(schema, timed=schema.timed and "times" in inputs)
