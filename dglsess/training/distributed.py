"""The processes that train together under `torchrun`."""

import atexit
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from dglsess.errors import DglsessError


@dataclass(frozen=True)
class ProcessGroup:
    """Each process takes a shard of every batch. They sum their gradients, so their weights stay equal.

    Every process must call the same methods in the same order. Each raises `DglsessError` if a process has stopped.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_writer(self) -> bool:
        """Whether this process writes the checkpoints and the run."""
        return self.rank == 0

    def broadcast_object[T](self, value: T) -> T:
        """Return the writer's `value` in every process."""
        values = [value]
        if self.size > 1:
            with _translate_connection_errors():
                dist.broadcast_object_list(values)
        return values[0]

    def validate_equal_values(self, values: Mapping[str, Any]) -> None:
        """Raise `DglsessError` in every process, naming the first key of `values` on which two ranks differ."""
        gathered = [dict(values)] * self.size
        if self.size > 1:
            with _translate_connection_errors():
                dist.all_gather_object(gathered, dict(values))
        for rank, actual in enumerate(gathered):
            for key, expected in gathered[0].items():
                if actual.get(key) != expected:
                    raise DglsessError(
                        f"Rank {rank} has {key} {actual.get(key)!r}, and rank 0 has {expected!r}. "
                        "Give every process the same command and a copy of the same dataset."
                    )

    def sum_gradients(self, dense: Sequence[torch.Tensor], sparse: Sequence[torch.Tensor], loss: float) -> float:
        """Sum the gradients of the `dense` and `sparse` parameters over the group, and return the sum of `loss`."""
        if self.size == 1:
            return loss
        parts = [(torch.zeros_like(p) if p.grad is None else p.grad.to_dense()).flatten() for p in dense]
        flat = torch.cat([*parts, parts[0].new_tensor([loss])])
        with _translate_connection_errors():
            dist.all_reduce(flat)
            for parameter in sparse:
                assert parameter.grad is not None
                dist.all_reduce(parameter.grad)
        for parameter, part in zip(dense, flat[:-1].split([p.numel() for p in dense]), strict=True):
            parameter.grad = part.view_as(parameter)
        return float(flat[-1])


def join_process_group() -> ProcessGroup:
    """Return the group that `torchrun` describes in the environment, or else a group of one process."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return ProcessGroup()
    if not dist.is_initialized():
        dist.init_process_group("gloo")  # NCCL cannot sum the item embedding's sparse gradients
        atexit.register(dist.destroy_process_group)
    return ProcessGroup(dist.get_rank(), dist.get_world_size())


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DglsessError("Another training process has stopped. Start all of them again with --resume.") from error
