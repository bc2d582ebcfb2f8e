"""A rescorer: a small network that corrects the scores of candidates from their features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dglsess.counts.table import Arrays
from dglsess.data.candidates import Candidates
from dglsess.errors import DglsessError
from dglsess.nn.ops import segment_logsumexp
from dglsess.nn.rescoring import MixerNetwork, RerankerNetwork, RescorerNetwork
from dglsess.ranking.context import RankingContext
from dglsess.ranking.features import Columns
from dglsess.ranking.registry import get_feature_group


@dataclass(frozen=True)
class Features:
    """Named columns, stacked."""

    names: Sequence[str]
    values: np.ndarray  # [features, candidates] float32


@dataclass(frozen=True)
class RescorerBatch:
    """A batch of held-out samples, reduced to what a rescorer's loss needs."""

    feature_names: Sequence[str]
    features: Tensor  # [features, candidates] in half precision, to hold more batches
    scores: Tensor  # [candidates] before the correction
    prefix: Tensor  # [candidates]
    is_label: Tensor  # [candidates]
    remainder: Tensor  # [prefixes] log Σ exp(score) over the other items


@dataclass(frozen=True)
class FitConfig:
    """How a rescorer is built and fitted."""

    build_network: Callable[[int], RescorerNetwork]  # from the number of features
    initial_rate: float
    update_rate: float  # once it has been fitted
    weight_decay: float
    epoch_count: int  # over as many samples as `mixer_samples` allows
    max_epoch_count: int  # over fewer samples


FIT_CONFIGS = {
    "mixer": FitConfig(MixerNetwork, 0.02, 0.02, weight_decay=0.01, epoch_count=5, max_epoch_count=30),
    "reranker": FitConfig(RerankerNetwork, 0.006, 0.003, weight_decay=0.4, epoch_count=4, max_epoch_count=4),
}


class Rescorer:
    """The mixer or the reranker. It has no network, and changes no score, until it is first fitted.

    Args:
        name: A key of `FIT_CONFIGS`, and the prefix of its stored arrays.
        group_names: Its feature groups.
        typical_candidate_count: For one prefix. With more, it is fitted on fewer samples, which bounds memory.
    """

    def __init__(self, name: str, group_names: Sequence[str], typical_candidate_count: int) -> None:
        self.name, self.fit_config, self.typical_candidate_count = name, FIT_CONFIGS[name], typical_candidate_count
        self.groups = {group_name: get_feature_group(group_name) for group_name in group_names}
        self.feature_names: Sequence[str] | None = None  # format 1 has none, and uses every column in order
        self.network: RescorerNetwork | None = None

    def compute_features(self, context: RankingContext, candidates: Candidates, given: Columns) -> Features:
        """Stack the `given` columns and those of its groups, in the order that it was fitted with."""
        columns = dict(given)
        for group in self.groups.values():
            columns.update(group(context, candidates))
        names = self.feature_names or list(columns)
        try:
            values = np.array([columns[name] for name in names], dtype=np.float32)
        except KeyError as error:
            raise DglsessError(f"The run needs the feature {error}, which no feature group returns any more.") from None
        except ValueError:
            name = next(name for name in names if np.shape(columns[name]) != (len(candidates),))
            raise DglsessError(f"The feature {name!r} needs one value for each candidate.") from None
        return Features(names, values)

    def compute_corrections(self, values: np.ndarray) -> np.ndarray:
        """Return what to add to the scores of candidates with these feature `values`."""
        assert self.network is not None
        features = torch.from_numpy(values).to(self.network.get_parameter("output").device)
        return self.network.forward(features).cpu().numpy()

    def initialize_network(self, batches: Sequence[RescorerBatch]) -> RescorerNetwork:
        """Create the network for the features of its first `batches`."""
        self.feature_names = batches[0].feature_names
        self.network = self.fit_config.build_network(len(self.feature_names)).to(batches[0].scores.device)
        self.network.initialize_normalization([batch.features for batch in batches])
        return self.network

    def compute_loss(self, batch: RescorerBatch) -> Tensor:
        """Return the softmax loss over the whole catalog, but for the terms that no correction can change."""
        assert self.network is not None
        scores = batch.scores + self.network(batch.features.to(batch.scores.dtype))
        total = segment_logsumexp(scores, batch.prefix, batch.remainder)
        return (total.sum() - scores @ batch.is_label.to(scores.dtype)) / len(total)

    def to_manifest(self) -> dict[str, Any]:
        """Return the names of its feature groups and features."""
        return {"groups": list(self.groups), "features": self.feature_names}

    def get_state(self) -> Arrays:
        """Return the network's arrays, if it has one."""
        tensors = self.network.state_dict() if self.network else {}
        return {f"{self.name}.{key}": value.cpu().numpy() for key, value in tensors.items()}

    def set_state(self, state: Mapping[str, np.ndarray], stored: Mapping[str, Any]) -> None:
        """Invert `get_state` and `to_manifest`. The network is on the CPU."""
        self.groups = {name: get_feature_group(name) for name in stored["groups"]}
        self.feature_names, self.network = stored["features"], None
        if np.any(state.get(f"{self.name}.output", 0)):
            feature_count = len(state["mixer.direct" if self.name == "mixer" else "reranker.center"])
            self.network = self.fit_config.build_network(feature_count)
            keys = self.network.state_dict()
            self.network.load_state_dict({key: torch.from_numpy(state[f"{self.name}.{key}"]) for key in keys})
