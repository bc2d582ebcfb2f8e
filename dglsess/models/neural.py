"""The scorer and the loss that neural models share. A model only has to `encode`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from dglsess.data.prefixes import INTERVALS, Prefixes
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.models.base import ItemScores, Model
from dglsess.models.config import Config, setting
from dglsess.nn.batch import Batch, PrefixTensors, TensorGroup, TrainingBatch, to_float_tensor, to_index_tensor
from dglsess.nn.items import ItemEmbedding, ItemSampler
from dglsess.nn.ops import dropout, gather_rows, segment_logsumexp, segment_sum
from dglsess.nn.partition import Negatives
from dglsess.nn.queries import PairIndex, Query

DWELL_POSITIONS = 4  # positions from the end that the dwell bonus distinguishes
BONUS_SCALE = 4  # Adam moves a weight only so far in a short training, and a bonus has to reach several units


@dataclass(frozen=True)
class NeuralConfig(Config):
    """The settings of every neural model. Extend it to add your own.

    Example:
        >>> @dataclass(frozen=True)
        ... class DecayConfig(NeuralConfig):
        ...     decay: float = setting(0.7, "an event's weight, relative to the next one's", 0, 1)
        >>> DecayConfig().with_settings({"decay": "0.5"}).decay
        0.5
    """

    dim: int = setting(64, "the width of item vectors and states", 2, 2048)
    dropout: float = setting(0.1, "dropout on the prefix's item vectors", 0, 0.95, updatable=True)
    cosine: float = setting(11.0, "scores are cosines times this; 0 for plain dot products", 0, 100)
    positions: bool = setting(True, "learn a scale and a shift for each position, counted from the end")
    repeat: bool = setting(True, "learn a bonus for the prefix's own items")
    neighbors: int = setting(40, "neighbors that the mixer keeps for each item; 0 for no mixer", 0, 1000)
    mixer_samples: int = setting(20_000, "the maximum number of holdout samples for fitting the rescorers", 100)
    rerank: int = setting(0, "the mixer's top items that the reranker rescores; 0 for no reranker", 0, 500)
    generators: str = setting("", "further candidate generators for the mixer, by registered name")
    features: str = setting("", "further feature groups for the mixer, by registered name")
    negatives: int = setting(2048, "items sampled for the softmax; 0 for the whole catalog", updatable=True)
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "of the losses' products in training; auto takes bfloat16 where the hardware has it", updatable=True
    )
    epochs: int = setting(0, "passes over the training samples; 0 sets it from their number", updatable=True)
    batch_size: int = setting(0, "samples in a step; 0 sets it from their number", updatable=True)
    learning_rate: float = setting(0.006, "Adam's rate, at its peak", updatable=True)
    item_rate: float = setting(0.1, "the row-wise Adagrad rate of item vectors; 0 leaves them to Adam", updatable=True)
    weight_decay: float = setting(0.0, "the L2 penalty on what Adam trains", updatable=True)
    schedule: Literal["cycle", "constant", "step"] = setting(
        "cycle", "cycle warms up and decays to zero; step divides the rate by 10 every 3 epochs"
    )
    patience: int = setting(0, "stop after this many epochs without a better validation score; 0 never stops")
    spread: float = setting(0.03, "the standard deviation of the initial item vectors")


# What the papers share: none of the default recipe's additions.
PAPER: dict[str, Any] = {
    "dim": 100,
    "dropout": 0,
    "cosine": 0,
    "positions": False,
    "repeat": False,
    "neighbors": 0,
    "negatives": 0,
    "epochs": 30,
    "batch_size": 100,
    "learning_rate": 1e-3,
    "item_rate": 0,
    "schedule": "constant",
    "patience": 2,
    "spread": 0.05,
}
BEST: dict[str, Any] = {"dim": 96, "negatives": 4096, "neighbors": 100, "mixer_samples": 50_000, "rerank": 64}


@dataclass(frozen=True)
class SoftmaxInput(TensorGroup):
    """The labels and negatives of a training step. Its pairs are the batch's nodes, then the labels not among them."""

    pairs: PairIndex
    label_pair: Tensor  # [prefixes]
    item: Tensor  # [pairs + negatives], or [pairs] if the negatives are the whole embedding table
    log_weight: Tensor | None  # [negatives]; None if they are the whole embedding table
    excluded_prefix: Tensor  # see `Negatives`
    excluded_negative: Tensor


class NeuralModel[N: NeuralConfig](Model[N]):
    """Encodes a prefix to a query, and scores an item by the query's product with its vector.

    A subclass implements `encode`. The `collate` methods do the host work with NumPy, and their result moves to the
    device with one `to`. In the built-in models `score_batch` and `compute_loss` then use tensors only.

    Args:
        config: Its settings, from `configure`.
        schema: The behaviors and context of the dataset.

    Example:
        >>> from dglsess.nn.ops import segment_mean
        >>> class MeanModel(NeuralModel):
        ...     def encode(self, prefixes, vectors):
        ...         return segment_mean(self.event_vectors(prefixes, vectors), prefixes.owner, len(prefixes))
        >>> model = MeanModel(MeanModel.configure(), Schema(["view"], "view", "view"))
        >>> model.resize_catalog(10)
        >>> events = Sessions(np.array([0, 2]), np.array([3, 7]), np.zeros(2, int), np.zeros(2), np.zeros((2, 0)))
        >>> model.score_items(Prefixes.of(events, 10)).catalog.shape
        torch.Size([1, 10])
    """

    defaults: ClassVar[Config] = NeuralConfig()
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"best": BEST, "paper": PAPER}

    def __init__(self, config: N, schema: Schema) -> None:
        super().__init__(config, schema)
        self.items = ItemEmbedding(config.dim, config.spread, unit=bool(config.cosine))
        position_count = config.max_length * len(self.schema.behaviors)
        self.position = nn.Parameter(torch.zeros(position_count, 2 * config.dim)) if config.positions else None
        self.repeat_bonus = nn.Parameter(torch.zeros(position_count)) if config.repeat else None
        has_dwell = config.repeat and self.schema.timed
        self.dwell_bonus = nn.Parameter(torch.zeros(DWELL_POSITIONS * INTERVALS)) if has_dwell else None
        self._sampler: ItemSampler | None = None
        self._catalog: Tensor | None = None

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor | Query:
        """Override to return the queries [prefixes, dim].

        Args:
            prefixes: In training and scoring a `Batch`, which also has `tensors` and `encoder_input` on the device.
            vectors: [nodes, dim] The vectors of each prefix's distinct items, in the order of `prefixes.nodes`.
        """
        raise NotImplementedError

    def penalty(self, prefixes: Prefixes, vectors: Tensor, rng: np.random.Generator) -> Tensor | float:
        """Override to add a term to the loss.

        Args:
            prefixes: As for `encode`, with `penalty_input` too.
            vectors: [nodes, dim] The item vectors, before dropout and scaling.
            rng: The step's random generator.
        """
        return 0.0

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> Any:
        """Override to move the NumPy work of `encode` ahead of the step. Return a tensor or a `TensorGroup`.

        Args:
            prefixes: Those of the batch.
            is_training: Whether the batch is for a loss. Use it in place of `self.training`.

        Example:
            >>> def collate_encoder_input(self, prefixes, is_training):  # `encode` reads `prefixes.encoder_input`
            ...     return torch.from_numpy(0.7**prefixes.age).float()
        """
        return None

    def collate_penalty_input(self, batch: Batch, rng: np.random.Generator) -> Any:
        """Override to draw with `rng` what `penalty` needs for `batch`. Return a tensor or a `TensorGroup`."""
        return None

    def collate(self, prefixes: Prefixes, is_training: bool = False) -> Batch:
        """Return `prefixes` with the model's index tensors, on the host.

        Args:
            prefixes: From `build_prefixes`.
            is_training: Whether the batch is for a loss.

        Raises:
            ValueError: `is_training` is true, the model reads other sessions, and `prefixes.origin` is None.

        Example:
            >>> scores = model.score_batch(model.collate(prefixes).to("cuda"))  # doctest: +SKIP
        """
        nodes, age, behavior, dwell = prefixes.nodes, prefixes.age, prefixes.behavior, None
        if self.dwell_bonus is not None:
            dwell = to_index_tensor(np.minimum(age, DWELL_POSITIONS - 1) * INTERVALS + prefixes.interval)
        tensors = PrefixTensors(
            node_item=to_index_tensor(nodes.item),
            event_node=to_index_tensor(nodes.of_event),
            event_prefix=to_index_tensor(prefixes.owner),
            event_behavior=to_index_tensor(behavior),
            event_position=to_index_tensor(age * len(self.schema.behaviors) + behavior),
            event_dwell=dwell,
            last_event=to_index_tensor(prefixes.last),
        )
        return Batch.build(prefixes, self, tensors, self.collate_encoder_input(prefixes, is_training))

    def collate_training_batch(self, prefixes: Prefixes, label: np.ndarray, rng: np.random.Generator) -> TrainingBatch:
        """Do the host work of `loss`, with its parameters and errors. It reads no weights, so it can run ahead.

        Example:
            >>> batch = model.collate_training_batch(prefixes, label, rng)  # doctest: +SKIP
            >>> model.compute_loss(batch.to("cuda")).backward()  # doctest: +SKIP
        """
        batch = self.collate(prefixes, is_training=True)
        loss_input = self.collate_loss_input(batch, label, rng)
        return TrainingBatch(batch.with_penalty_input(self.collate_penalty_input(batch, rng)), loss_input, rng)

    def collate_loss_input(self, prefixes: Prefixes, label: np.ndarray, rng: np.random.Generator) -> TensorGroup:
        """Return the labels and negatives that `compute_loss` reads. It takes the parameters of `loss`."""
        nodes, sample_size, item_count = prefixes.nodes, self.config.negatives, self.item_count
        label_pair = prefixes.find_nodes(label)
        new = (label_pair < 0).nonzero()[0]
        prefix, item = np.concatenate([nodes.owner, new]), np.concatenate([nodes.item, label[new]])
        label_pair[new] = len(nodes) + np.arange(len(new))

        if not sample_size and not self.config.item_rate:
            # Mask the unknown item's row instead of copying the table without it.
            excluded_prefix = np.append(prefix, np.arange(len(prefixes)))
            excluded_negative = np.append(item, np.full(len(prefixes), item_count))
            log_weight = None
        else:
            if 0 < sample_size < item_count:
                self._sampler = self._sampler or ItemSampler(self.popularity)
                drawn, correction = self._sampler.draw_items(sample_size, rng)
            else:
                drawn, correction = np.arange(item_count), np.zeros(item_count)
            index = drawn.searchsorted(item).clip(max=len(drawn) - 1)
            is_drawn = drawn[index] == item
            excluded_prefix, excluded_negative = prefix[is_drawn], index[is_drawn]
            item, log_weight = np.concatenate([item, drawn]), to_float_tensor(correction, self.items.weight.dtype)
        return SoftmaxInput(
            self.collate_pairs(prefixes, prefix),
            to_index_tensor(label_pair),
            to_index_tensor(item),
            log_weight,
            to_index_tensor(excluded_prefix),
            to_index_tensor(excluded_negative),
        )

    def collate_pairs(self, prefixes: Prefixes, prefix: np.ndarray) -> PairIndex:
        """Return what `Query.score_pairs` needs for pairs whose indices into `prefixes` are `prefix` [pairs]."""
        return PairIndex(to_index_tensor(prefix))

    def ensure_batch(self, prefixes: Prefixes) -> Batch:
        """Return `prefixes` if this model collated it. Otherwise collate it and move it to the model's device."""
        if isinstance(prefixes, Batch) and prefixes.model_id == id(self):
            return prefixes
        return self._move_to_device(self.collate(prefixes, self.training))

    def encode_positions(self, prefixes: Prefixes, states: Tensor) -> Tensor:
        """Scale and shift the `states` [events, dim] of `prefixes` by position and behavior, if `positions` is set."""
        if self.position is None:
            return states
        (scale, shift), position = self.position.chunk(2, dim=1), self.ensure_batch(prefixes).tensors.event_position
        return (states * gather_rows(scale + 1, position)).add_(gather_rows(shift.contiguous(), position))

    def event_vectors(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """Return each event's item vector [events, dim] with its position encoded. Pass the arguments of `encode`."""
        batch = self.ensure_batch(prefixes)
        return self.encode_positions(batch, gather_rows(vectors, batch.tensors.event_node))

    def scale_embeddings(self, vectors: Tensor) -> Tensor:
        """Scale item `vectors` for an encoder, so that unit vectors get entries of the magnitude that gates expect."""
        return vectors * (self.config.dim**0.5 / 2) if self.config.cosine else vectors

    def build_query(self, batch: Batch, vectors: Tensor) -> Query:
        """Return the queries of `batch`, from the unscaled `vectors` [nodes, dim] of its items."""
        encoded = self.encode(batch, self.scale_embeddings(vectors))
        query = encoded if isinstance(encoded, Query) else Query(encoded)
        return query.with_length(self.config.cosine) if self.config.cosine else query

    def resize_catalog(self, item_count: int) -> None:
        """Extend the catalog, and every `ItemEmbedding`, to `item_count` items."""
        super().resize_catalog(item_count)
        for module in self.modules():
            if isinstance(module, ItemEmbedding):
                module.resize_catalog(item_count)
        self._catalog = self._sampler = None

    def update_counts(self, history: Sessions, since: int) -> None:
        """As `Model.update_counts`. Later negatives are sampled by the new popularity."""
        super().update_counts(history, since)
        self._sampler = None

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, and drop the item vectors that were cached for scoring."""
        self._catalog = None
        return super().train(mode)

    def item_vectors(self) -> Tensor:
        """Return the known items' vectors [items, dim], without a gradient."""
        return self.items.embed_catalog()[:-1].detach()

    def score_items(self, prefixes: Prefixes) -> ItemScores:
        """Score the whole catalog, and each prefix's own items: `collate` for `prefixes`, then `score_batch`."""
        return self.score_batch(self._move_to_device(self.collate(prefixes)))

    def score_batch(self, batch: Batch) -> ItemScores:
        """Do the device work of `score_items`, for a `batch` on the model's device."""
        if (catalog := self._catalog) is None:
            # Column-major, which the product with a small batch reads twice as fast.
            catalog = self._catalog = self.item_vectors().T.contiguous().T
        query = self.build_query(batch, self.items(batch.tensors.node_item))
        return ItemScores(query.score_items(catalog), self._compute_repeat_bonus(batch.tensors))

    def loss(self, prefixes: Prefixes, label: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return the mean loss of a training step: `collate_training_batch`, then `compute_loss`.

        Args:
            prefixes: The samples' prefixes.
            label: [prefixes] The item index that follows each.
            rng: The source of the sampled negatives.

        Raises:
            ValueError: The model reads other sessions, and `prefixes.origin` is None.
        """
        return self.compute_loss(self._move_to_device(self.collate_training_batch(prefixes, label, rng)))

    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        """Return the softmax cross-entropy (Eq. 12–13) plus the penalty, for a `batch` on the model's device.

        The label and the prefix's own items always enter exactly; the negatives represent all other items.
        """
        prefixes, targets = batch.prefixes, batch.loss_input
        node_count, pair_count = len(prefixes.tensors.node_item), len(targets.pairs.prefix)
        if targets.log_weight is None:
            pair_vectors, negative_vectors = self.items.embed_with_catalog(targets.item)
        else:
            pair_vectors, negative_vectors = self.items(targets.item).split([pair_count, len(targets.log_weight)])
        negatives = Negatives(negative_vectors, targets.log_weight, targets.excluded_prefix, targets.excluded_negative)
        node_vectors = pair_vectors[:node_count]
        query = self.build_query(prefixes, dropout(node_vectors, self.config.dropout, self.training))
        scores = query.score_pairs(targets.pairs, pair_vectors)
        scores = scores + nn.functional.pad(self._compute_repeat_bonus(prefixes.tensors), (0, pair_count - node_count))
        remainder = query.compute_log_partition(negatives, self._get_precision())
        losses = segment_logsumexp(scores, targets.pairs.prefix, remainder) - gather_rows(scores, targets.label_pair)
        return losses.sum() / len(prefixes) + self.penalty(prefixes, node_vectors, batch.rng)

    def _move_to_device[T: TensorGroup](self, group: T) -> T:
        weight = self.items.weight
        return group if weight.is_cpu else group.to(weight.device)

    def _compute_repeat_bonus(self, tensors: PrefixTensors) -> Tensor:
        """Return [nodes]: the sum over an item's events of a weight for their position, behavior and interval."""
        if self.repeat_bonus is None:
            return self.items.weight.new_zeros(len(tensors.node_item))
        event_bonus = gather_rows(self.repeat_bonus, tensors.event_position)
        if self.dwell_bonus is not None and tensors.event_dwell is not None:
            event_bonus = event_bonus + gather_rows(self.dwell_bonus, tensors.event_dwell)
        return BONUS_SCALE * segment_sum(event_bonus, tensors.event_node, len(tensors.node_item))

    def _get_precision(self) -> torch.dtype:
        weight = self.items.weight
        if self.config.precision == "auto" and weight.dtype == torch.float32:
            return torch.bfloat16 if _has_bfloat16(weight.device) else weight.dtype
        return torch.bfloat16 if self.config.precision == "bfloat16" else weight.dtype


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older versions of torch cannot tell
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
