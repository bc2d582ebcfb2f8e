"""A model's learned state as named arrays: what runs and checkpoints store, without pickle.

A module's `STORED_KEYS` maps an attribute to its stored key, and subclasses add to it. Built-in modules list their
arrays there, and any parameter, buffer or submodule that was renamed after its key was released. The array
attributes of any other module are stored under their own names.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn

from dglsess.counts.table import SPARSE_PARTS, Arrays, decode_value, encode_value
from dglsess.models.base import Model


def get_model_state(model: Model) -> Arrays:
    """Return the state of `model`. The arrays may share memory with it."""
    state: Arrays = {}
    for prefix, module, keys in _iterate_modules(model):
        for key, tensor in _get_tensors(module, keys).items():
            state[prefix + key] = np.ascontiguousarray(tensor.detach().cpu().numpy())
        for attribute, key in _list_arrays(module, keys).items():
            state |= encode_value(prefix + key, getattr(module, attribute))
    return state


@torch.no_grad()
def set_model_state(model: Model, state: Mapping[str, np.ndarray]) -> None:
    """Give `model` the state of one with the same config and schema. `state` must hold nothing else.

    Raises:
        KeyError: `state` lacks an array.
        ValueError: A tensor has another shape.
    """
    model.resize_catalog(len(state["popularity"]))
    for prefix, module, keys in _iterate_modules(model):
        tensors, arrays = _get_tensors(module, keys), _list_arrays(module, keys)
        for key, tensor in tensors.items():
            if (stored := state[prefix + key]).shape != (tuple(tensor.shape) or (1,)):
                raise ValueError(f"{prefix}{key} has the shape {stored.shape}, expected {tuple(tensor.shape)}")
            tensor.copy_(torch.from_numpy(stored).view_as(tensor))
        if not _is_built_in(module):  # it may have assigned an array only after `__init__`
            names = {
                key.removeprefix(prefix).removesuffix(f".{SPARSE_PARTS[-1]}") for key in state if key.startswith(prefix)
            }
            arrays |= {name: name for name in names - {*tensors, *keys.values()} if "." not in name}
        for attribute, key in arrays.items():
            setattr(module, attribute, decode_value(prefix + key, state, getattr(module, attribute, None)))


def _iterate_modules(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module, dict[str, str]]]:
    keys = {
        name: key for cls in reversed(type(module).__mro__) for name, key in vars(cls).get("STORED_KEYS", {}).items()
    }
    yield prefix, module, keys
    for name, child in module.named_children():
        yield from _iterate_modules(child, f"{prefix}{keys.get(name, name)}.")


def _get_tensors(module: nn.Module, keys: Mapping[str, str]) -> dict[str, torch.Tensor]:
    named: list[Any] = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    return {keys.get(name, name): tensor for name, tensor in named if name not in module._non_persistent_buffers_set}


def _list_arrays(module: nn.Module, keys: Mapping[str, str]) -> dict[str, str]:
    """Return attribute -> key for the arrays to store."""
    arrays = {name: key for name, key in keys.items() if vars(module).get(name) is not None}
    if _is_built_in(module):
        return arrays
    return {name: name for name, value in vars(module).items() if isinstance(value, np.ndarray | csr_array)} | arrays


def _is_built_in(module: nn.Module) -> bool:
    return type(module).__module__.partition(".")[0] in ("dglsess", "torch", "dgl")
