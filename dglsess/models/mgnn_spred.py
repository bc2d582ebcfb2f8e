"""MGNN-SPred: a multi-relational item graph for session-based target behavior prediction (Wang et al., 2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, vstack
from torch import Tensor, nn

from dglsess.counts.matrices import build_csr, get_entry_rows, select_top_k
from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions
from dglsess.models.config import setting
from dglsess.models.neural import NeuralConfig, NeuralModel
from dglsess.nn.batch import TensorGroup, to_index_tensor
from dglsess.nn.fused import SparseMatrix, multiply_sparse
from dglsess.nn.ops import gather_rows, segment_mean

FOLD_COUNT = 5


@dataclass(frozen=True)
class MGNNConfig(NeuralConfig):
    """The settings of `mgnn-spred`."""

    depth: int = setting(2, "hops in the item graph", 1, 3)
    degree: int = setting(3, "neighbors kept for each item, behavior and direction", 1, 100)


@dataclass(frozen=True)
class MGNNInput(TensorGroup):
    """Each node's neighborhood in the item graph."""

    propagation: SparseMatrix  # [nodes, reached items]
    item: Tensor  # [reached items]
    event_sequence: Tensor  # [events] 2 × prefix, plus 1 for an auxiliary behavior


class MGNNSPred(NeuralModel[MGNNConfig]):
    """One item graph over all sessions; a gate mixes the mean target item with the mean auxiliary item."""

    defaults = MGNNConfig()
    STORED_KEYS = {"hop": "hop"}

    def __init__(self, config: MGNNConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.gate = nn.Linear(2 * config.dim, 1)
        self.bilinear = nn.Linear(config.dim, config.dim, bias=False)
        # One hop on each of FOLD_COUNT + 1 graphs, as a block diagonal. Graph f omits every session whose index is f
        # modulo FOLD_COUNT, so that no training sample sees its own session. The last graph has all sessions.
        self.hop = csr_array((0, 0))

    @classmethod
    def uses(cls, config: MGNNConfig) -> set[str]:
        """Return its inputs, which no `config` changes."""
        return {"behaviors"}

    def count(self, history: Sessions, since: int) -> None:
        """Rebuild the item graphs from all sessions of `history`, whatever `since` is."""
        size, is_target = self.item_count + 1, history.behavior == self.log_schema.target_code
        blocks = []
        for fold in range(FOLD_COUNT + 1):
            hop = diags_array(np.ones(size, dtype=np.float32)).tocsr()
            for is_selected in (is_target, ~is_target):
                events = (is_selected & (history.owner % FOLD_COUNT != fold)).nonzero()[0]
                linked = history.owner[events[:-1]] == history.owner[events[1:]]
                edges = build_csr(history.item[events[:-1][linked]], history.item[events[1:][linked]], 1, (size, size))
                for direction in (edges, edges.T.tocsr()):  # each adds the mean of its neighbors
                    kept = select_top_k(direction, self.config.degree).sign()
                    hop += diags_array(1 / kept.sum(1).clip(min=1)) @ kept
            blocks.append(csr_array((hop.data, hop.indices + fold * size, hop.indptr), (size, size * (FOLD_COUNT + 1))))
        self.hop = vstack(blocks, format="csr")

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> MGNNInput:
        """Find the neighborhoods of `prefixes`; if `is_training`, in a graph without each one's own session.

        Raises:
            ValueError: `is_training` is true and `prefixes.origin` is None.
        """
        nodes, size = prefixes.nodes, self.item_count + 1
        fold = prefixes.require_origin()[nodes.owner] % FOLD_COUNT if is_training else FOLD_COUNT
        hops = self.hop[fold * size + np.minimum(nodes.item, self.item_count)]
        for _ in range(self.config.depth - 1):
            hops = hops @ self.hop
        item, column = np.unique(hops.indices % size, return_inverse=True)
        hops = build_csr(get_entry_rows(hops), column, hops.data, (len(nodes), len(item)))
        sequence = 2 * prefixes.owner + (prefixes.behavior != self.schema.target_code)
        propagation = SparseMatrix.from_csr(hops, self.items.weight.dtype, is_training)
        return MGNNInput(propagation, to_index_tensor(item), to_index_tensor(sequence))

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        graph: MGNNInput = batch.encoder_input
        states = multiply_sparse(graph.propagation, self.scale_embeddings(self.items(graph.item)))  # [nodes, dim]
        events = self.encode_positions(batch, gather_rows(states, batch.tensors.event_node))
        means = segment_mean(events, graph.event_sequence, 2 * len(batch)).view(len(batch), -1)
        target, auxiliary = means.chunk(2, dim=1)
        return self.bilinear(torch.lerp(auxiliary, target, torch.sigmoid(self.gate(means))))
