"""BPR-MF: matrix factorization with Bayesian personalized ranking (Rendle et al., 2009), for sessions."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

from dglsess.data.prefixes import Prefixes
from dglsess.models.config import setting
from dglsess.models.neural import BEST, PAPER, NeuralConfig, NeuralModel
from dglsess.nn.batch import TensorGroup, TrainingBatch, to_index_tensor
from dglsess.nn.ops import segment_mean
from dglsess.nn.queries import PairIndex


@dataclass(frozen=True)
class PairwiseConfig(NeuralConfig):
    """The settings of `bpr-mf` and `fpmc`."""

    pairwise: bool = setting(False, "BPR's loss against one random item, in place of the softmax")


@dataclass(frozen=True)
class PairwiseInput(TensorGroup):
    """One label and one negative for each prefix."""

    pairs: PairIndex
    label: Tensor  # [prefixes]
    negative: Tensor  # [prefixes]


class BPRMF(NeuralModel[PairwiseConfig]):
    """The mean of the prefix's item vectors stands in for the user."""

    defaults = PairwiseConfig(positions=False)
    recipes = {"best": BEST, "paper": PAPER | {"pairwise": True, "batch_size": 512}}

    def encode(self, prefixes: Prefixes, vectors: Tensor) -> Tensor:
        """As `NeuralModel.encode`."""
        batch = self.ensure_batch(prefixes)
        return segment_mean(self.event_vectors(batch, vectors), batch.tensors.event_prefix, len(batch))

    def collate_loss_input(self, prefixes: Prefixes, label: np.ndarray, rng: np.random.Generator) -> TensorGroup:
        """As `NeuralModel.collate_loss_input`. Under `pairwise`, each label gets one uniform negative."""
        if not self.config.pairwise:
            return super().collate_loss_input(prefixes, label, rng)
        pairs, negative = (
            self.collate_pairs(prefixes, np.arange(len(label))),
            rng.integers(self.item_count, size=len(label)),
        )
        return PairwiseInput(pairs, to_index_tensor(label), to_index_tensor(negative))

    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        """As `NeuralModel.compute_loss`. Under `pairwise`, it is BPR's loss."""
        if not self.config.pairwise:
            return super().compute_loss(batch)
        targets, query = (
            batch.loss_input,
            self.build_query(batch.prefixes, self.items(batch.prefixes.tensors.node_item)),
        )
        return softplus(
            query.score_pairs(targets.pairs, self.items(targets.negative) - self.items(targets.label))
        ).mean()
