"""The stages in which a model is trained on a dataset, oldest sessions first.

In each stage the rescorers are fitted on the new sessions while those are still unseen. Then the sessions are
counted, and then the network is trained on them. The refit, `--all-data` and `--from` are further stages.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from dglsess.data.dataset import Dataset
from dglsess.models.base import Model
from dglsess.models.neural import NeuralModel

HOLDOUT_FRACTION = 0.2  # the newest training samples, on which the rescorers are fitted first
BACKFILL_FRACTION = 0.1  # a new session is a backfill if this fraction of the trained events is newer


@dataclass(frozen=True)
class Stage:
    """A range of sessions that is new to the model."""

    name: str  # its progress label
    since: int
    stop: int
    backfill_stop: int = 0  # the new sessions before this index are older than the trained ones


def plan_stages(model: Model, dataset: Dataset, since: int, last_period: str, backfill_count: int = 0) -> list[Stage]:
    """Return the stages that train `model` on `dataset`, from the session `since` to the end of `last_period`.

    The first `backfill_count` of those sessions are older than the ones that `model` was trained on.
    """
    backfill_stop = since + backfill_count
    ends = [("train", dataset.ends["train"])]
    samples = dataset.samples("train")
    if not model.item_count and isinstance(model, NeuralModel) and model.config.neighbors:
        holdout_size = math.ceil(min(len(samples) * HOLDOUT_FRACTION, model.config.mixer_samples))
        if (holdout_start := int(samples.session[-holdout_size])) > samples.session[0]:
            ends = [("train", holdout_start), ("train holdout", dataset.ends["train"])]
    ends += [(name, dataset.ends[split]) for name, split in (("refit", "valid"), ("all data", "test"))]
    stages = []
    for name, stop in ends:
        if since < stop <= dataset.ends[last_period]:
            stages.append(Stage(name, since, stop, backfill_stop))
            since = stop
    return stages


def count_backfill_sessions(model: Model, dataset: Dataset, is_trained: np.ndarray) -> int:
    """Return how many sessions of `dataset` are new to `model`, but older than those that `is_trained` marks."""
    newer_event_counts = (dataset.sessions.lengths * is_trained)[::-1].cumsum()[::-1]
    trained_event_count = max(newer_event_counts[0], model.popularity.sum())
    return int((~is_trained & (newer_event_counts > BACKFILL_FRACTION * trained_event_count)).sum())


def move_trained_sessions_first(dataset: Dataset, is_trained: np.ndarray) -> Dataset:
    """Return `dataset` with the sessions that `is_trained` marks at the start of its training period.

    Every later range of sessions is then new to the model, including the validation and test periods.
    """
    trained_count = int(is_trained.sum())
    ends = {period: trained_count + int((~is_trained[:end]).sum()) for period, end in dataset.ends.items()}
    if is_trained[:trained_count].all():
        return dataclasses.replace(dataset, ends=ends)
    order, samples = np.argsort(~is_trained, kind="stable"), dataset.all_samples
    samples = samples[np.argsort(~is_trained[samples.session], kind="stable")]
    return dataclasses.replace(
        dataset,
        ends=ends,
        sessions=dataset.sessions.gather_windows(order, dataset.sessions.lengths[order], len(dataset.sessions.item)),
        all_samples=dataclasses.replace(samples, session=order.argsort().astype(np.int32)[samples.session]),
    )
