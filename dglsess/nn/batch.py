"""The boundary between host and device work: prefixes collated into index tensors."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dglsess.data.prefixes import Prefixes


class TensorGroup:
    """The base of frozen dataclasses whose fields are tensors, other groups, tuples of those, or host values.

    Example:
        >>> @dataclass(frozen=True)
        ... class Lengths(TensorGroup):
        ...     length: Tensor
        >>> Lengths(torch.tensor([2, 1])).to("meta").length.device.type
        'meta'
    """

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """Return a copy with every tensor on `device`. `non_blocking` is passed to `Tensor.to`."""
        return self.map_tensors(lambda value: value.to(device, non_blocking=non_blocking))

    def map_tensors(self, transform: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `transform` applied to every tensor. Host values, such as a DGL graph, are shared."""

        def map_value(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(map_value, value))
            if isinstance(value, TensorGroup):
                return value.map_tensors(transform)
            return transform(value) if isinstance(value, Tensor) else value

        result: Any = copy.copy(self)
        vars(result).update({each.name: map_value(getattr(self, each.name)) for each in dataclasses.fields(result)})
        return result


@dataclass(frozen=True)
class PrefixTensors(TensorGroup):
    """The int64 indices that every neural model reads. A node is a distinct item of a prefix."""

    node_item: Tensor  # [nodes]
    event_node: Tensor  # [events]
    event_prefix: Tensor  # [events]
    event_behavior: Tensor  # [events]
    event_position: Tensor  # [events] age × behavior count + behavior
    event_dwell: Tensor | None  # [events] the row of the dwell bonus, if the model has one
    last_event: Tensor  # [prefixes]


@dataclass(frozen=True, kw_only=True)
class Batch(Prefixes, TensorGroup):
    """Prefixes with the tensors that a model's `collate` made of them. The NumPy members of `Prefixes` remain."""

    tensors: PrefixTensors
    encoder_input: Any  # from the model's `collate_encoder_input`
    penalty_input: Any = None  # in training, from the model's `collate_penalty_input`
    # `dataclasses.replace` resets this field, so an edited batch is collated again and no stale tensor is read.
    model_id: int | None = field(default=None, init=False)

    @classmethod
    def build(cls, prefixes: Prefixes, model: object, tensors: PrefixTensors, encoder_input: Any) -> Self:
        """Return `prefixes`, including its cached members, with the `tensors` and `encoder_input` of `model`."""
        batch = object.__new__(cls)
        vars(batch).update(vars(prefixes), tensors=tensors, encoder_input=encoder_input)
        vars(batch).update(penalty_input=None, model_id=id(model))
        return batch

    def with_penalty_input(self, penalty_input: Any) -> Self:
        """Return a copy that also carries `penalty_input`."""
        batch = copy.copy(self)
        vars(batch)["penalty_input"] = penalty_input
        return batch


@dataclass(frozen=True)
class TrainingBatch(TensorGroup):
    """Everything that one training step reads."""

    prefixes: Batch
    loss_input: Any  # the labels and sampled negatives, from the model's `collate_loss_input`
    rng: np.random.Generator  # for a third-party `penalty`; built-in models draw only while collating


def to_index_tensor(array: np.ndarray) -> Tensor:
    """Return the integers of `array` as an int64 tensor on the host, sharing its memory if it is int64."""
    return torch.from_numpy(array.astype(np.int64, copy=False))


def to_float_tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    """Return `array` as a tensor of `dtype` on the host."""
    if dtype is torch.float32:  # NumPy converts a short array several times faster
        return torch.from_numpy(array.astype(np.float32, copy=False))
    return torch.from_numpy(array).to(dtype)
