"""A model of your own. It gets the shared loss, training, saving, evaluation and serving."""

from dataclasses import dataclass

import dglsess
from dglsess.data.store import fresh_path
from dglsess.models.config import setting
from dglsess.models.neural import NeuralConfig, NeuralModel
from dglsess.models.registry import register
from dglsess.nn.ops import segment_mean, tensor


@dataclass(frozen=True)
class DecayConfig(NeuralConfig):
    decay: float = setting(0.7, "an event's weight, relative to the next one's", 0, 1)


class DecayedMean(NeuralModel[DecayConfig]):
    """The mean of the prefix's item vectors, with recent ones counting more."""

    defaults = DecayConfig()

    def encode(self, prefixes, vectors):
        events = self.event_vectors(prefixes, vectors)  # [events, dim]
        # `prefixes` has NumPy members. To do this work ahead of the step, override `collate_encoder_input`.
        weight = tensor(self.config.decay ** prefixes.age[:, None], events)
        return segment_mean(weight * events, prefixes.owner, len(prefixes))  # [prefixes, dim]


register("decayed-mean", DecayedMean)

dataset = dglsess.preprocess(dglsess.simulate(fresh_path("synthetic", ".csv"), sessions=1000))
runs = [dglsess.train("decayed-mean", dataset, decay=0.5), dglsess.train("s-pop", dataset)]
for entry in dglsess.compare(runs).entries:
    print(f"{entry.label}: MRR@20 {entry.metrics['mrr@20']:.1%} on synthetic data")
