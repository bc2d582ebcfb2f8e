"""Weights of a gated cell that depend on an event's context (CA-GGNN)."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dglsess.data.ragged import pack_pairs
from dglsess.data.schema import MISSING
from dglsess.errors import DglsessError
from dglsess.nn.batch import TensorGroup, to_index_tensor
from dglsess.nn.ops import gather_rows

MAX_JOINT_CONTEXTS = 4096
MIN_DEDUPLICATED_ROWS = 64  # with fewer rows, finding the distinct contexts costs more than it saves


@dataclass(frozen=True)
class FactoredContext(TensorGroup):
    """The contexts of the rows that a `FactoredLinear` transforms."""

    effect_rows: tuple[Tensor, ...]  # for each factor, [combinations] its row of `effects`
    combination: Tensor | None  # [rows]; None if each row has its own


@dataclass(frozen=True)
class JointContext(TensorGroup):
    """The contexts of the rows that a `JointLinear` transforms."""

    context: Tensor  # [rows]
    order: Tensor  # [rows] sorts them by context
    inverse_order: Tensor  # [rows]
    distinct_contexts: Tensor  # [groups]
    group_sizes: list[int]


class FactoredLinear(nn.Module):
    """One matrix whose rows each factor of the context rescales, and a vector for each factor's value.

    Costs add up over factors instead of multiplying, and an unseen combination still works.

    Args:
        dim: The input and output width.
        sizes: The number of values of each factor. Without factors it is a plain linear map.
        with_vector: Whether a context also has a vector.
    """

    def __init__(self, dim: int, sizes: list[int], with_vector: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(dim, dim, bias=False)
        self.factor_starts = tuple(itertools.accumulate((size + 1 for size in sizes), initial=0))[:-1]
        # Zero initialization: an untrained context has no effect.
        self.effects = nn.Parameter(torch.zeros(sum(sizes) + len(sizes), dim * (1 + with_vector)))

    def add_to_matrices(self, matrix: Tensor) -> None:
        """Add `matrix` [dim, dim] to the weights in place."""
        self.linear.weight.add_(matrix)

    def collate(self, codes: np.ndarray) -> FactoredContext | None:
        """Return the input of `forward` for `codes` [rows, factors], or None without factors."""
        if not self.factor_starts:
            return None
        effect_rows, combination = codes + np.array(self.factor_starts), None
        if len(codes) >= MIN_DEDUPLICATED_ROWS:
            effect_rows, inverse = _find_distinct_rows(effect_rows)
            combination = to_index_tensor(inverse)
        return FactoredContext(tuple(map(to_index_tensor, np.ascontiguousarray(effect_rows.T))), combination)

    def forward(self, values: Tensor, context: FactoredContext | None) -> tuple[Tensor, Tensor | None]:
        """Return the transformed `values` [rows, dim], and the vector of each row's `context` if there is one."""
        values = self.linear(values)
        if context is None:
            return values, None
        effect = functools.reduce(torch.add, (gather_rows(self.effects, rows) for rows in context.effect_rows))
        scale, *vector = effect.split(values.shape[1], dim=1)
        if (combination := context.combination) is None:
            return values * (scale + 1), vector[0] if vector else None
        values = values * gather_rows(scale + 1, combination)
        return values, gather_rows(vector[0].contiguous(), combination) if vector else None


class JointLinear(nn.Module):
    """The paper's form: a whole matrix, and a vector, for each combination of the factors' values.

    It takes the parameters of `FactoredLinear`.

    Raises:
        DglsessError: There are more than `MAX_JOINT_CONTEXTS` combinations.
    """

    def __init__(self, dim: int, sizes: list[int], with_vector: bool) -> None:
        super().__init__()
        self.sizes = sizes
        context_count = math.prod(sizes)
        if context_count > MAX_JOINT_CONTEXTS:
            raise DglsessError(
                f"The context has {context_count:,} combinations, and a matrix for each is limited to "
                f"{MAX_JOINT_CONTEXTS:,}. Use fewer context columns, or --set factored=true."
            )
        # One more for a missing context.
        self.matrices = nn.Parameter(torch.empty(context_count + 1, dim, dim).uniform_(-1, 1) / math.sqrt(dim))
        self.vectors = nn.Parameter(torch.zeros(context_count + 1, dim)) if with_vector else None

    def add_to_matrices(self, matrix: Tensor) -> None:
        """Add `matrix` [dim, dim] to every context's matrix in place."""
        self.matrices.add_(matrix)

    def collate(self, codes: np.ndarray) -> JointContext:
        """Return the input of `forward` for `codes` [rows, factors]."""
        context = np.ravel_multi_index(tuple(codes.T.astype(np.int64) - 1), self.sizes, mode="clip") + 1
        context[(codes == MISSING).any(axis=1)] = MISSING
        order = context.argsort(kind="stable")
        distinct, sizes = np.unique(context, return_counts=True)
        return JointContext(
            to_index_tensor(context),
            to_index_tensor(order),
            to_index_tensor(order.argsort()),
            to_index_tensor(distinct),
            sizes.tolist(),
        )

    def forward(self, values: Tensor, context: JointContext) -> tuple[Tensor, Tensor | None]:
        """Return the transformed `values` [rows, dim], and the vector of each row's `context` if there is one."""
        groups = gather_rows(values, context.order).split(context.group_sizes)
        matrices = gather_rows(self.matrices, context.distinct_contexts)
        products = [group @ matrix.T for group, matrix in zip(groups, matrices, strict=True)]
        transformed = gather_rows(torch.cat(products), context.inverse_order) if products else values
        return transformed, None if self.vectors is None else gather_rows(self.vectors, context.context)


def _find_distinct_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(codes, axis=0, return_inverse=True)`, many times faster."""
    inverse = np.zeros(len(codes), dtype=np.int64)
    for column in codes.T:
        _, inverse = np.unique(pack_pairs(inverse, column), return_inverse=True)
    distinct = np.empty((inverse.max(initial=-1) + 1, codes.shape[1]), dtype=np.int64)
    distinct[inverse] = codes
    return distinct, inverse


def build_conditioned_linear(
    dim: int, sizes: list[int], factored: bool, with_vector: bool = False
) -> FactoredLinear | JointLinear:
    """Return a `FactoredLinear` if `factored` is true or `sizes` is empty, and otherwise a `JointLinear`."""
    return (FactoredLinear if factored or not sizes else JointLinear)(dim, sizes, with_vector)
