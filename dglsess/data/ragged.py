"""Index arithmetic for ragged arrays: rows of unequal length, concatenated in one flat array."""

import numpy as np

ITEM_BITS = 32  # of a packed (row, item) pair


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the start of each row, followed by the total: [2, 1] -> [0, 2, 3]."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def get_segment_ids(lengths: np.ndarray) -> np.ndarray:
    """Return the row of each element: [2, 1] -> [0, 0, 1]."""
    return np.arange(len(lengths)).repeat(lengths)


def concat_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate the ranges start..start+length: [5, 2], [2, 1] -> [5, 6, 2]."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)


def select_top_k_per_row(row: np.ndarray, value: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` largest values of each row, for sorted `row` and non-negative `value`."""
    # Non-negative floats order like their bit patterns, so one integer key sorts by row, then value.
    key = (row.astype(np.int64) << 32) - value.astype(np.float32).view(np.int32)
    lengths = np.bincount(row)
    return key.argsort(kind="stable")[concat_ranges(compute_offsets(lengths)[:-1], np.minimum(lengths, k))]


def pack_pairs(row: np.ndarray, item: np.ndarray | int) -> np.ndarray:
    """Return one int64 key for each (row, item) pair. Keys sort as the pairs do."""
    return (row.astype(np.int64, copy=False) << ITEM_BITS) + item


def unpack_pairs(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert `pack_pairs`."""
    return key >> ITEM_BITS, key & ((1 << ITEM_BITS) - 1)
