"""Fitting a pipeline's rescorers on samples that neither its network nor its counts have seen."""

import math

import numpy as np
import torch

from dglsess.data.sessions import Samples, Sessions
from dglsess.errors import DglsessError
from dglsess.models.neural import NeuralModel
from dglsess.progress import Progress
from dglsess.ranking.pipeline import Pipeline
from dglsess.ranking.rescorer import Rescorer, RescorerBatch
from dglsess.training.optimizer import compute_cycle_factor
from dglsess.training.sampler import build_training_prefixes

MAX_SCORE_COUNT = 10**10  # samples × items scored at a time in training; a huge catalog gets fewer samples
BATCH_SIZE = 128


def fit_rescorers(
    pipeline: Pipeline, sessions: Sessions, holdout: Samples, rng: np.random.Generator, progress: Progress
) -> None:
    """Fit each rescorer of `pipeline` in turn.

    Args:
        pipeline: Neither its network nor its counts may have been trained on `holdout`.
        sessions: The sessions that `holdout` indexes.
        holdout: The samples to fit on. `rng` selects at most `mixer_samples` of them.
        rng: The source of all random draws.
        progress: Receives the tasks "score holdout", "fit mixer" and "fit reranker".

    Raises:
        DglsessError: A rescorer's weights are not finite after fitting.
    """
    model = pipeline.model.eval()
    for rescorer in pipeline.rescorers if len(holdout) else ():
        assert isinstance(model, NeuralModel)
        batches = _build_batches(pipeline, model, rescorer, sessions, holdout, rng, progress)
        _fit_rescorer(rescorer, batches, model.config.mixer_samples, progress)


def _build_batches(
    pipeline: Pipeline,
    model: NeuralModel,
    rescorer: Rescorer,
    sessions: Sessions,
    holdout: Samples,
    rng: np.random.Generator,
    progress: Progress,
) -> list[RescorerBatch]:
    max_samples = model.config.mixer_samples
    indices = rng.choice(
        len(holdout), min(len(holdout), max_samples, MAX_SCORE_COUNT // model.item_count), replace=False
    )
    batches, candidate_count = [], 0
    for batch_indices in np.array_split(indices, math.ceil(len(indices) / min(BATCH_SIZE, model.scoring_batch_size))):
        prefixes = build_training_prefixes(model, sessions, holdout[batch_indices], rng)
        batches.append(pipeline.build_rescorer_batch(rescorer, prefixes, holdout.label[batch_indices]))
        candidate_count += len(batches[-1].scores)
        progress("score holdout", len(batches) * len(batch_indices), len(indices))
        if candidate_count > max_samples * rescorer.typical_candidate_count:
            break
    progress("score holdout", len(indices), len(indices))
    return batches


def _fit_rescorer(rescorer: Rescorer, batches: list[RescorerBatch], max_samples: int, progress: Progress) -> None:
    config = rescorer.fit_config
    rate = config.update_rate if rescorer.network else config.initial_rate
    network = rescorer.network or rescorer.initialize_network(batches)
    step_count = min(math.ceil(config.epoch_count * max_samples / BATCH_SIZE), config.max_epoch_count * len(batches))
    adam = torch.optim.AdamW(network.parameters(), weight_decay=config.weight_decay, fused=True)
    for step in range(step_count):
        adam.param_groups[0]["lr"] = rate * compute_cycle_factor((step + 0.5) / step_count)
        rescorer.compute_loss(batches[step % len(batches)]).backward()
        adam.step()
        adam.zero_grad()
        progress(f"fit {rescorer.name}", step + 1, step_count)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        is_finite = torch.stack([batch.features.isfinite().all(1) for batch in batches]).all(0).tolist()
        causes = [name for name, finite in zip(batches[0].feature_names, is_finite, strict=True) if not finite]
        cause = f"The feature {causes[0]!r} is not finite in float16." if causes else "Train with another --seed."
        raise DglsessError(f"The {rescorer.name}'s weights became NaN. {cause}")
