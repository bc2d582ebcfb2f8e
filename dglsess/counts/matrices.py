"""Sparse matrices over sessions and items."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import compute_offsets, concat_ranges, get_segment_ids, select_top_k_per_row
from dglsess.data.sessions import Sessions


def build_csr(row: np.ndarray, column: np.ndarray, value: np.ndarray | float, shape: tuple[int, int]) -> csr_array:
    """Return the float32 matrix of these entries. Repeated entries are summed."""
    values = np.broadcast_to(value, row.shape).astype(np.float32)
    return coo_array((values, (row.astype(np.int32), column.astype(np.int32))), shape=shape).tocsr()


def build_incidence(sessions: Sessions, item_count: int) -> csr_array:
    """Return [sessions, items], with 1 where a session holds an item."""
    return build_csr(sessions.owner, sessions.item, 1, (len(sessions), item_count)).sign()


def build_prefix_matrix(prefixes: Prefixes, weight: np.ndarray | float) -> csr_array:
    """Return [prefixes, items], with the `weight` [nodes] of each node that holds a known item."""
    nodes = prefixes.nodes
    is_known = nodes.item < prefixes.item_count
    weight = np.broadcast_to(weight, is_known.shape)[is_known]
    return build_csr(nodes.owner[is_known], nodes.item[is_known], weight, (len(prefixes), prefixes.item_count))


def get_entry_rows(matrix: csr_array) -> np.ndarray:
    """Return the row of each stored entry."""
    return get_segment_ids(np.diff(matrix.indptr))


def select_top_k(matrix: csr_array, k: int) -> csr_array:
    """Keep the `k` largest entries of each row. Among equals the later column wins."""
    matrix.sort_indices()
    indptr = matrix.indptr
    backward = (indptr[:-1] + indptr[1:] - 1).repeat(np.diff(indptr)) - np.arange(indptr[-1])
    return _select_entries(matrix, backward[select_top_k_per_row(get_entry_rows(matrix), matrix.data[backward], k)])


def select_last_k(matrix: csr_array, k: int) -> csr_array:
    """Keep the entries in the last `k` columns that each row has."""
    matrix.sort_indices()
    lengths = np.minimum(np.diff(matrix.indptr), k)
    return _select_entries(matrix, concat_ranges(matrix.indptr[1:] - lengths, lengths))


def _select_entries(matrix: csr_array, entries: np.ndarray) -> csr_array:
    lengths = np.bincount(get_entry_rows(matrix)[entries], minlength=matrix.shape[0])
    offsets = compute_offsets(lengths).astype(matrix.indptr.dtype)  # or SciPy would widen the indices too
    return csr_array((matrix.data[entries], matrix.indices[entries], offsets), shape=matrix.shape)
