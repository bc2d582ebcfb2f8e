"""DGTN: dual-channel graph transition network (Zheng et al., 2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, eye_array
from torch import Tensor, nn

from dglsess.counts.matrices import (
    build_csr,
    build_incidence,
    build_prefix_matrix,
    get_entry_rows,
    select_last_k,
    select_top_k,
)
from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import concat_ranges, get_segment_ids, pack_pairs, unpack_pairs
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.models.config import setting
from dglsess.models.neural import BEST, PAPER, NeuralConfig, NeuralModel
from dglsess.nn.attention import HybridReadout
from dglsess.nn.batch import TensorGroup, to_index_tensor
from dglsess.nn.fused import SparseMatrix, multiply_sparse
from dglsess.nn.ops import gather_rows


@dataclass(frozen=True)
class DGTNConfig(NeuralConfig):
    """The settings of `dgtn`."""

    similar: int = setting(20, "the maximum number of sessions merged with a prefix", 1)
    threshold: float = setting(0.5, "the minimum set cosine of a merged session", 0, 1)
    recent: int = setting(100, "the number of each item's latest sessions that are searched", 1)


@dataclass(frozen=True)
class DGTNInput(TensorGroup):
    """The two-hop propagation matrices of both channels."""

    within: SparseMatrix  # [nodes, nodes]
    across: SparseMatrix  # [nodes, reached items]
    item: Tensor  # [reached items]


class DGTN(NeuralModel[DGTNConfig]):
    """Two-hop convolution on the session graph, and on it merged with similar sessions, fused by max."""

    defaults = DGTNConfig()
    STORED_KEYS = {"offsets": "offsets", "item": "item", "sizes": "sizes", "index": "index"}
    recipes = {"best": BEST, "paper": PAPER | {"schedule": "step", "weight_decay": 1e-5, "similar": 120}}

    def __init__(self, config: DGTNConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.within, self.across = nn.Linear(config.dim, config.dim), nn.Linear(config.dim, config.dim)
        self.readout = HybridReadout(config.dim)
        self.offsets, self.item, self.sizes = (np.zeros(1, dtype=np.int64) for _ in range(3))  # the training sessions
        self.index = csr_array((0, 0))  # [items, sessions]

    def count(self, history: Sessions, since: int) -> None:
        """Store all sessions of `history`, whatever `since` is, and index them by item."""
        incidence = build_incidence(history, self.item_count)
        self.offsets, self.item, self.sizes = (history.offsets.copy(), history.item.copy(), np.diff(incidence.indptr))
        self.index = select_last_k(incidence.T.tocsr(), self.config.recent)

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> DGTNInput:
        """Merge each of `prefixes` with its similar sessions, but with its own only if `is_training` is false.

        Raises:
            ValueError: `is_training` is true and `prefixes.origin` is None.
        """
        nodes, event = prefixes.nodes, (prefixes.age > 0).nonzero()[0]
        own_source, own_destination = nodes.of_event[event], nodes.of_event[event + 1]
        within = _compute_two_hops(own_source, own_destination, len(nodes), np.arange(len(nodes)))

        similar_edges = self._find_similar_edges(prefixes, prefixes.require_origin() if is_training else None)
        key, merged = np.unique(np.concatenate([nodes.key, *similar_edges]), return_inverse=True)
        node, (source, destination) = merged[: len(nodes)], merged[len(nodes) :].reshape(2, -1)
        source, destination = np.append(node[own_source], source), np.append(node[own_destination], destination)
        across = _compute_two_hops(source, destination, len(key), node)
        item, column = np.unique(unpack_pairs(key)[1][across.indices], return_inverse=True)
        across = build_csr(get_entry_rows(across), column, across.data, (len(nodes), len(item)))
        within, across = (
            SparseMatrix.from_csr(each, self.items.weight.dtype, is_training) for each in (within, across)
        )
        return DGTNInput(within, across, to_index_tensor(item))

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        hops: DGTNInput = batch.encoder_input
        within = multiply_sparse(hops.within, vectors)  # [nodes, dim]
        across = multiply_sparse(hops.across, self.scale_embeddings(self.items(hops.item)))
        states = gather_rows(torch.maximum(self.within(within), self.across(across)), batch.tensors.event_node)
        return self.readout(batch, self.encode_positions(batch, states))

    def _find_similar_edges(self, prefixes: Prefixes, origin: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the transitions of each prefix's similar sessions but `origin`, each end packed as (prefix, item)."""
        cosine = build_prefix_matrix(prefixes, 1.0) @ self.index
        prefix = get_entry_rows(cosine)
        cosine.data /= np.sqrt(np.bincount(prefixes.nodes.owner)[prefix] * self.sizes[cosine.indices])
        cosine.data[cosine.data < self.config.threshold] = 0
        if origin is not None:  # a sample's own session contains its label
            cosine.data[cosine.indices == origin[prefix]] = 0
        cosine.eliminate_zeros()
        cosine = select_top_k(cosine, self.config.similar)
        start = self.offsets[cosine.indices]
        transitions = self.offsets[cosine.indices + 1] - start - 1
        event, prefix = concat_ranges(start, transitions), get_entry_rows(cosine)[get_segment_ids(transitions)]
        return pack_pairs(prefix, self.item[event]), pack_pairs(prefix, self.item[event + 1])


def _compute_two_hops(source: np.ndarray, destination: np.ndarray, node_count: int, rows: np.ndarray) -> csr_array:
    """Return the given `rows` of S², where S is the symmetrically normalized adjacency matrix with self-loops."""
    edges = build_csr(source, destination, 1, (node_count, node_count))
    adjacency = (edges + edges.T + eye_array(node_count)).sign()
    scale = diags_array(adjacency.sum(1) ** -0.5)
    step = (scale @ adjacency @ scale).tocsr()
    return step[rows] @ step
