"""Training batches: their size, their samples, and the inputs that are masked at random."""

import dataclasses
import math

import numpy as np

from dglsess.data.prefixes import Prefixes
from dglsess.data.schema import MISSING
from dglsess.data.sessions import Samples, Sessions
from dglsess.models.neural import NeuralConfig, NeuralModel
from dglsess.training.stages import Stage

MASK_RATE = 0.08  # the fraction of prefixes without times and, independently, without context


class Sampler:
    """The batches of a stage. An epoch has each new sample once, and as many older samples drawn at random.

    Args:
        samples: All samples of the dataset.
        stage: The range of new sessions.
        batch_size: The maximum number of samples in a batch.
        process_count: The minimum number of samples in a batch, so that each process gets one.
    """

    def __init__(self, samples: Samples, stage: Stage, batch_size: int, process_count: int) -> None:
        self._samples = samples.select_range(0, stage.stop)
        self._older_count = len(samples.select_range(0, stage.since))
        new_count = len(self._samples) - self._older_count
        self._replay_count = min(self._older_count, new_count)
        self._order = np.zeros(0, dtype=np.int64)
        self.sample_count = new_count + self._replay_count  # in an epoch
        self.step_count = min(math.ceil(self.sample_count / batch_size), self.sample_count // process_count)

    def shuffle_epoch(self, rng: np.random.Generator) -> None:
        """Draw the samples of an epoch and their order from `rng`."""
        replayed = rng.integers(self._older_count or 1, size=self._replay_count)
        self._order = np.concatenate([np.arange(self._older_count, len(self._samples)), replayed])
        rng.shuffle(self._order)

    def get_batch(self, step: int) -> Samples:
        """Return the batch with the index `step` in the epoch."""
        return self._samples[self._order[self.count_samples_before(step) : self.count_samples_before(step + 1)]]

    def count_samples_before(self, step: int) -> int:
        """Return the number of samples in the first `step` batches."""
        return step * self.sample_count // self.step_count


def choose_batch_size(config: NeuralConfig, sample_count: int) -> int:
    """Return `config.batch_size`, or else a size from 32 to 1,024 that divides `sample_count` into about 128 steps."""
    return config.batch_size or int(np.clip(2 ** np.round(np.log2(max(sample_count, 1) / 128)), 32, 1024))


def choose_epoch_count(config: NeuralConfig, sample_count: int) -> int:
    """Return `config.epochs`, or else a number from 6 to 1 that falls as `sample_count` grows."""
    return config.epochs or int(np.clip(round(3 * (1_000_000 / max(sample_count, 1)) ** 0.15), 1, 6))


def build_training_prefixes(
    model: NeuralModel, sessions: Sessions, batch: Samples, rng: np.random.Generator
) -> Prefixes:
    """Return the input of `model` for `batch`. `rng` masks some times and context, which a request may lack too."""
    prefixes = model.build_prefixes(sessions, batch)
    time, context, calendar_count = prefixes.time, prefixes.context, len(model.schema.calendar)
    if model.schema.timed or model.schema.factors:
        masks_time, masks_context = (rng.random((2, len(batch))) < MASK_RATE)[:, prefixes.owner]
        time[masks_time] = np.nan
        context[masks_time, :calendar_count] = context[masks_context, calendar_count:] = MISSING
    return dataclasses.replace(prefixes, origin=batch.session)
