"""FPMC: factorized personalized Markov chains (Rendle et al., 2010), for sessions without users."""

from torch import Tensor

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import Schema
from dglsess.models.bpr_mf import BPRMF, PairwiseConfig
from dglsess.nn.batch import to_index_tensor
from dglsess.nn.items import ItemEmbedding


class FPMC(BPRMF):
    """BPR-MF's session vector plus a factorized transition from the last item."""

    def __init__(self, config: PairwiseConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.transition = ItemEmbedding(config.dim, config.spread, unit=bool(config.cosine))

    def collate_encoder_input(self, prefixes: Prefixes, is_training: bool) -> Tensor:
        """Return the last item [prefixes] of each of `prefixes`."""
        return to_index_tensor(prefixes.item[prefixes.last])

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        return super().encode(batch, vectors) + self.scale_embeddings(self.transition(batch.encoder_input))
