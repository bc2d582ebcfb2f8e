"""HICG-CL: HICG with a contrastive loss on the components of each batch's union graph."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dglsess.data.prefixes import Prefixes
from dglsess.graph.union import union_graph
from dglsess.models.config import setting
from dglsess.models.hicg import HICG, HICGConfig
from dglsess.nn.batch import Batch
from dglsess.nn.contrastive import ContrastiveInput, compute_contrastive_loss


@dataclass(frozen=True)
class HICGCLConfig(HICGConfig):
    """The settings of `hicg-cl`."""

    cl_weight: float = setting(0.1, "λ, the weight of the contrastive loss")
    cl_beta: float = setting(0.1, "β, the fraction of the other components' items taken as negatives", 1e-4, 1)
    cl_temperature: float = setting(0.2, "the temperature of InfoNCE", 0.03, 100)
    cl_mean: bool = setting(True, "average the loss over components; false sums it, as Eq. 14 is printed")
    cl_group: int = setting(100, "prefixes in one union graph", 1, 1000)


class HICGCL(HICG[HICGCLConfig]):
    """HICG, where items that the batch's sessions connect are also drawn together."""

    defaults = HICGCLConfig()

    def collate_penalty_input(self, batch: Batch, rng: np.random.Generator) -> ContrastiveInput:
        """Build the union graph of `batch`, and draw its positives and negatives with `rng`."""
        union = union_graph(batch.encoder_input.graph, self.config.cl_group)
        return ContrastiveInput.collate(union, self.config.cl_beta, self.config.cl_mean, self.items.weight.dtype, rng)

    def penalty(self, prefixes: Prefixes, vectors: Tensor, rng: np.random.Generator) -> Tensor:
        """Return λ times the contrastive loss (Eq. 14). It takes the parameters of `NeuralModel.penalty`."""
        batch, config = self.ensure_batch(prefixes), self.config
        pairs = batch.penalty_input or self._move_to_device(self.collate_penalty_input(batch, rng))
        return config.cl_weight * compute_contrastive_loss(pairs, vectors, config.cl_temperature, self._get_precision())
