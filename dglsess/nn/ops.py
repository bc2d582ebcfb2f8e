"""Small tensor operations: reductions over the segments of a flat batch, and faster forms of a few torch functions."""

import numpy as np
import torch
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
GROUP_WIDTH = 64  # adjacent columns that `select_top_scores` represents by their maximum


def tensor(array: np.ndarray, like: Tensor) -> Tensor:
    """Convert an array for use with a tensor. On an accelerator each call is a copy to the device.

    Args:
        array: Floats get the dtype of `like`, integers become int64, and booleans stay booleans.
        like: The tensor whose device the result gets.

    Example:
        >>> tensor(np.array([0.5, 1.0]), torch.zeros(1)).dtype
        torch.float32
    """
    result, type_code = torch.from_numpy(array), array.dtype.kind
    dtype = like.dtype if type_code == "f" else torch.bool if type_code == "b" else torch.int64
    return result if like.is_cpu and result.dtype is dtype else result.to(like.device, dtype)


def can_branch_on(values: Tensor) -> bool:
    """Return whether Python can read `values` without waiting for an accelerator."""
    return values.is_cpu


def gather_rows(table: Tensor, index: Tensor | np.ndarray) -> Tensor:
    """Return `table[index]` for a one-dimensional `index`, with a much faster backward pass.

    Example:
        >>> gather_rows(torch.tensor([10, 20, 30]), torch.tensor([2, 0]))
        tensor([30, 10])
    """
    return table.index_select(0, index if isinstance(index, Tensor) else tensor(index, table))


def segment_sum(values: Tensor, segment: Tensor, segments: int) -> Tensor:
    """Return the sum [segments, ...] of the rows in each segment; 0 for an empty one.

    Args:
        values: [rows, ...]
        segment: [rows] The segment of each row, in any order.
        segments: The number of segments.

    Example:
        >>> segment_sum(torch.tensor([1, 2, 4]), torch.tensor([0, 0, 2]), 3)
        tensor([3, 0, 4])
    """
    return values.new_zeros(segments, *values.shape[1:]).index_add_(0, segment, values)


def segment_mean(values: Tensor, segment: Tensor | np.ndarray, segments: int) -> Tensor:
    """Return the mean [segments, dim] of the rows in each segment; 0 for an empty one.

    Args:
        values: [rows, dim]
        segment: [rows] The segment of each row, such as `prefixes.owner`.
        segments: The number of segments.

    Example:
        >>> segment_mean(torch.tensor([[1.0], [2.0], [4.0]]), np.array([0, 0, 2]), 3).tolist()
        [[1.5], [0.0], [4.0]]
    """
    index = segment if isinstance(segment, Tensor) else tensor(segment, values)
    sizes = segment_sum(values.new_ones(len(index)), index, segments).clamp_(min=1)
    return segment_sum(values, index, segments) / sizes[:, None]


def segment_softmax(scores: Tensor, segment: Tensor, segments: int) -> Tensor:
    """Return the softmax of `scores` [rows, ...] along the rows of each `segment` [rows], of `segments` in all.

    Example:
        >>> segment_softmax(torch.zeros(3), torch.tensor([0, 0, 1]), 2).tolist()
        [0.5, 0.5, 1.0]
    """
    index = segment.view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
    maximum = scores.new_zeros(segments, *scores.shape[1:])
    maximum.scatter_reduce_(0, index, scores.detach(), "amax", include_self=False)
    weight = (scores - maximum.index_select(0, segment)).exp()
    return weight / segment_sum(weight, segment, segments).index_select(0, segment)


def segment_logsumexp(scores: Tensor, segment: Tensor, remainder: Tensor) -> Tensor:
    """Return log(exp(remainder) + Σ exp(score)) [segments].

    Args:
        scores: [rows]
        segment: [rows] The segment of each score.
        remainder: [segments] The log-sum-exp of each segment's other scores.
    """
    maximum = remainder.detach().scatter_reduce(0, segment, scores.detach(), "amax")
    weight = (scores - maximum.index_select(0, segment)).exp()
    return (remainder - maximum).exp().index_add(0, segment, weight).log() + maximum


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`. With a catalog as `right`, oneDNN is twice as fast as torch's default on a CPU."""
    if HAS_ONEDNN and left.is_cpu and left.dtype == torch.float32 and not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T


def select_top_scores(scores: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and columns of `scores.topk(k)` as arrays, for `scores` [rows, columns].

    It is several times faster on a CPU: the best `k` lie within the `k` groups of columns with the highest maxima.
    """
    row_count, width = scores.shape
    group_count = width // GROUP_WIDTH
    if group_count < 4 * k or not scores.is_cpu:
        top = scores.topk(min(k, width))
        return top.values.cpu().numpy(), top.indices.cpu().numpy()
    grouped = scores[:, : group_count * GROUP_WIDTH].unflatten(1, (group_count, GROUP_WIDTH))
    tail, row = scores[:, group_count * GROUP_WIDTH :], np.arange(row_count)[:, None]
    top_groups = grouped.amax(2).numpy().argpartition(-k)[:, -k:]  # [rows, k]
    values = np.hstack([grouped.numpy()[row, top_groups].reshape(row_count, -1), tail.numpy()])
    index = values.argpartition(-k)[:, -k:]
    index = index[row, values[row, index].argsort()[:, ::-1]]
    top_groups = np.hstack([top_groups, np.full((row_count, 1), group_count)])  # the tail is one more group
    return values[row, index], top_groups[row, index // GROUP_WIDTH] * GROUP_WIDTH + index % GROUP_WIDTH


def round_up_size(size: int, step: int) -> int:
    """Round `size` up to a multiple of `step`. oneDNN compiles a product for each shape, so shapes must be few."""
    return -(-size // step) * step


def tanh(values: Tensor) -> Tensor:
    """Return tanh of `values` through the sigmoid, which torch computes several times faster on a CPU."""
    return torch.sigmoid(values + values).mul(2).sub_(1)


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """Apply inverted dropout, with eight decisions from each random number.

    Args:
        values: Of any shape.
        rate: The probability of zeroing an element, rounded to a multiple of 1/256.
        training: If false, `values` is returned unchanged.

    Example:
        >>> dropout(torch.ones(100), 0.5, training=True).unique()
        tensor([0., 2.])
    """
    threshold = min(round(rate * 256), 255)
    if not training or not threshold:
        return values
    words = torch.empty(values.numel() // 8 + 1, dtype=torch.int64, device=values.device)
    draws = words.random_(-(2**63), None).view(torch.uint8)[: values.numel()].view(values.shape)
    mask = draws.to(values.dtype).sub_(threshold - 1).clamp_(0, 1).mul_(256 / (256 - threshold))
    return values * mask
