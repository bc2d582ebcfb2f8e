"""Operations with explicit gradients, each beside its reference. Autograd's would make more passes over memory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from dglsess.counts.matrices import get_entry_rows
from dglsess.data.ragged import compute_offsets
from dglsess.nn.batch import TensorGroup, to_float_tensor, to_index_tensor

NORM_EPSILON = 1e-12  # added to a squared norm


@dataclass(frozen=True)
class SparseMatrix(TensorGroup):
    """A constant matrix in CSR form, for `multiply_sparse`."""

    column: Tensor  # [entries]
    row_start: Tensor  # [rows]
    weight: Tensor  # [entries]
    transposed: SparseMatrix | None  # makes the backward pass fast

    @classmethod
    def collate(
        cls,
        entries: tuple[np.ndarray, np.ndarray, np.ndarray],
        shape: tuple[int, int],
        dtype: torch.dtype,
        is_training: bool,
    ) -> Self:
        """Build the matrix on the host.

        Args:
            entries: Their rows, columns and weights, in any order. Repeated entries are summed.
            shape: The numbers of rows and columns.
            dtype: That of the dense operand.
            is_training: Whether to build the transpose too.
        """
        row, column, weight = entries
        order, row_start = row.argsort(kind="stable"), compute_offsets(np.bincount(row, minlength=shape[0]))[:-1]
        transposed = cls.collate((column, row, weight), shape[::-1], dtype, False) if is_training else None
        return cls(
            to_index_tensor(column[order]),
            to_index_tensor(row_start),
            to_float_tensor(weight[order], dtype),
            transposed,
        )

    @classmethod
    def from_csr(cls, matrix: csr_array, dtype: torch.dtype, is_training: bool) -> Self:
        """Convert a SciPy `matrix`. The other parameters are those of `collate`."""
        return cls.collate((get_entry_rows(matrix), matrix.indices, matrix.data), matrix.shape, dtype, is_training)


def multiply_sparse(matrix: SparseMatrix, values: Tensor) -> Tensor:
    """Return `matrix @ values` [rows, dim], for `values` [columns, dim]."""
    if matrix.transposed is None:
        return multiply_sparse_reference(matrix, values)
    return _MultiplySparse.apply(matrix, values)


def multiply_sparse_reference(matrix: SparseMatrix, values: Tensor) -> Tensor:
    """`multiply_sparse` with autograd's gradient."""
    return embedding_bag(
        matrix.column, values.contiguous(), matrix.row_start, mode="sum", per_sample_weights=matrix.weight
    )


class _MultiplySparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, values: Tensor) -> Tensor:
        ctx.transposed = matrix.transposed
        return multiply_sparse_reference(matrix, values.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, multiply_sparse_reference(ctx.transposed, gradient)


def normalize_rows(vectors: Tensor) -> Tensor:
    """Scale each row of `vectors` [rows, dim] to length 1. A row of zeros stays zeros.

    Example:
        >>> normalize_rows(torch.tensor([[0.0, 2.0], [0.0, 0.0]])).tolist()
        [[0.0, 1.0], [0.0, 0.0]]
    """
    return _NormalizeRows.apply(vectors)


def normalize_rows_reference(vectors: Tensor) -> Tensor:
    """`normalize_rows` with autograd's gradient."""
    return vectors / (vectors.square().sum(1, keepdim=True) + NORM_EPSILON).sqrt()


class _NormalizeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        scale = torch.linalg.vector_norm(vectors, dim=1, keepdim=True).square_().add_(NORM_EPSILON).rsqrt_()
        normalized = vectors * scale
        ctx.save_for_backward(normalized, scale)
        return normalized

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        normalized, scale = ctx.saved_tensors
        result = gradient * normalized
        return torch.addcmul(gradient, normalized, result.sum(1, keepdim=True), value=-1, out=result).mul_(scale)


def apply_update_gate(state: Tensor, gate: Tensor, proposal: Tensor) -> Tensor:
    """Return (1 − z) ⊙ `state` + z ⊙ tanh(`proposal`), with z = σ(`gate`). All three have one shape."""
    return _ApplyUpdateGate.apply(state, gate, proposal)


def apply_update_gate_reference(state: Tensor, gate: Tensor, proposal: Tensor) -> Tensor:
    """`apply_update_gate` with autograd's gradient."""
    return (1 - gate.sigmoid()) * state + gate.sigmoid() * proposal.tanh()


class _ApplyUpdateGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, gate: Tensor, proposal: Tensor) -> Tensor:
        fraction, target = gate.sigmoid(), proposal.mul(2).sigmoid_().mul_(2).sub_(1)  # as `ops.tanh`
        ctx.save_for_backward(state, fraction, target)
        return torch.lerp(state, target, fraction)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, fraction, target = ctx.saved_tensors
        target_gradient = gradient * fraction
        state_gradient = gradient - target_gradient
        gate_gradient = (target - state).mul_(state_gradient).mul_(fraction)
        return state_gradient, gate_gradient, torch.ops.aten.tanh_backward(target_gradient, target)
