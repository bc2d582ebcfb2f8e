"""Scoring a run on a period that it was not trained on."""

import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from dglsess.data.dataset import Dataset
from dglsess.data.sessions import Samples, Sessions
from dglsess.errors import DglsessError
from dglsess.evaluation.baselines import compute_baseline_ranks
from dglsess.evaluation.metrics import Interval, compute_accuracy, compute_gains, compute_intervals, compute_metrics
from dglsess.evaluation.ranks import rank_labels
from dglsess.evaluation.slices import slice_by_behavior, slice_by_label, slice_by_length
from dglsess.progress import Progress
from dglsess.ranking.pipeline import Pipeline
from dglsess.ranking.result import MISS
from dglsess.runs.run import Run

DEFAULT_KS = (5, 20)
MAX_K = 1000
NEW_ITEM_SLICE = "new item"


@dataclass(frozen=True)
class Slice:
    """The accuracy on a named subset of the samples. The other fields are those of `Evaluation`."""

    name: str
    samples: int
    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    baselines: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Evaluation:
    """A run's scores on one period of a dataset.

    Attributes:
        samples: The sample count.
        sessions: The number of sessions that have a sample.
        unknown_labels: The number of labels in neither the catalog nor their prefix, which every model misses.
        metrics: Fractions, under names such as 'hr@20'.
        intervals: 95% intervals from a bootstrap over sessions. Each is None with fewer than 10 sessions.
        baselines: The accuracy of 'pop' and 's-pop'.
        by_length: The slices by prefix length.
        by_prefix: The slices by the prefix's behaviors.
        by_label: The slices of repeat and new labels and, with a catalog, of new labels that training never saw.
        warnings: The run's warnings, such as that its model's source has changed since training.

    Example:
        >>> evaluation = dglsess.evaluate("runs/hicg")  # doctest: +SKIP
        >>> evaluation.metrics["hr@20"] == (evaluation.rank <= 20).mean()  # doctest: +SKIP
        True
    """

    run: str
    model: str
    recipe: str
    dataset: str
    split: str
    exclude_seen: bool
    ks: list[int]
    samples: int
    sessions: int
    unknown_labels: int
    samples_per_second: float
    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    baselines: dict[str, dict[str, float]]
    by_length: list[Slice] = field(repr=False)
    by_prefix: list[Slice] = field(repr=False)
    by_label: list[Slice] = field(repr=False)
    warnings: list[str]
    _compute_rank: Callable[[], np.ndarray] | None = field(repr=False, compare=False)

    @cached_property
    def rank(self) -> np.ndarray:
        """[samples] Each label's exact rank, from 1, or 2147483647 if it is unknown or excluded.

        The first access scores again the samples whose label is beyond the largest k.
        """
        assert self._compute_rank is not None
        return self._compute_rank()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the ranks instead of the model and the dataset that they come from."""
        return vars(self) | {"rank": self.rank, "_compute_rank": None}

    def describe(self) -> dict[str, Any]:
        """Return what `eval --json` prints."""
        fields = dataclasses.asdict(dataclasses.replace(self, _compute_rank=None))
        del fields["_compute_rank"]
        for band in fields["by_length"]:
            band["length"] = int(re.split(r"\D", band["name"])[0])
        return fields


def evaluate_run(
    run: Run, dataset: Dataset, split: str, ks: Sequence[int], exclude_seen: bool, progress: Progress
) -> Evaluation:
    """Score `run` against its whole catalog.

    Args:
        run: The trained run.
        dataset: Any dataset. It is read in the run's vocabulary.
        split: The period to score: 'valid' or 'test'.
        ks: List lengths to score besides 5 and 20.
        exclude_seen: Whether to filter out every item of the prefix.
        progress: Called after each batch.

    Raises:
        DglsessError: A k is out of range, or `validate_unseen_period` fails.
    """
    if not all(1 <= k <= MAX_K for k in ks):
        raise DglsessError(f"-k takes numbers from 1 to {MAX_K:,}.")
    dataset = dataset.reindex(run.schema, run.items)
    validate_unseen_period(run, dataset, split)
    sessions, samples, all_ks = dataset.sessions, dataset.samples(split), sorted({*DEFAULT_KS, *ks})
    start_time = time.perf_counter()
    pipeline = run.pipeline.with_item_ids(dataset.items)
    ranking = rank_labels(pipeline, sessions, samples, all_ks[-1], exclude_seen, progress, overlap=True)
    seconds = time.perf_counter() - start_time
    baseline_ranks = compute_baseline_ranks(run.model.popularity, sessions, samples, exclude_seen)

    def score_slice(name: str, mask: np.ndarray) -> Slice:
        rank = ranking.rank[mask]
        return Slice(
            name,
            len(rank),
            compute_accuracy(rank, all_ks),
            compute_intervals(compute_gains(rank, all_ks), samples.session[mask]),
            {baseline: compute_accuracy(ranks[mask], all_ks) for baseline, ranks in baseline_ranks.items()},
        )

    def score_slices(masks: dict[str, np.ndarray]) -> list[Slice]:
        return [score_slice(name, mask) for name, mask in masks.items() if mask.any()]

    label_masks = slice_by_label(sessions, samples)
    if pipeline.catalog_view:
        label_masks[NEW_ITEM_SLICE] = label_masks["new"] & (samples.label >= run.model.item_count)
    overall = score_slice("all", np.ones(len(samples), dtype=bool))
    return Evaluation(
        run=str(run.path),
        model=run.name,
        recipe=run.recipe,
        dataset=str(dataset.path),
        split=split,
        exclude_seen=exclude_seen,
        ks=sorted(set(ks or DEFAULT_KS)),
        samples=len(samples),
        sessions=len(np.unique(samples.session)),
        unknown_labels=ranking.unknown_label_count,
        samples_per_second=len(samples) / seconds,
        metrics=compute_metrics(ranking, all_ks),
        intervals=overall.intervals,
        baselines=overall.baselines,
        by_length=score_slices(slice_by_length(samples)),
        by_prefix=score_slices(slice_by_behavior(sessions, samples, dataset.schema)),
        by_label=score_slices(label_masks),
        warnings=list(run.warnings),
        _compute_rank=partial(_complete_ranks, pipeline, sessions, samples, ranking.rank, all_ks[-1], exclude_seen),
    )


def validate_unseen_period(run: Run, dataset: Dataset, split: str) -> None:
    """Check that `run` can be scored on the period `split` of `dataset`, which is in the run's item indices.

    Raises:
        DglsessError: The period has no samples, or the run was or may have been trained on it.
    """
    if not len(dataset.samples(split)):
        raise DglsessError(f"{dataset.path} has no samples in its {split} period.")
    if dataset.schema.timed != run.learned.timed:
        raise DglsessError(
            f"Only one of {dataset.path} and the data of {run.path} has times, so there is no telling "
            "whether the samples are new to the run."
        )
    if run.learned.overlaps(dataset, split):
        advice = {
            "valid": "`dglsess compare --split valid` shows its score from before the refit; or train with --no-refit.",
            "test": "Train without --all-data, or evaluate on newer data with --data.",
        }
        raise DglsessError(
            f"{run.path} has learned from the {split} period of {dataset.path}, so a score there would mean "
            f"nothing. {advice.get(split, '')}"
        )


def _complete_ranks(
    pipeline: Pipeline, sessions: Sessions, samples: Samples, rank: np.ndarray, depth: int, exclude_seen: bool
) -> np.ndarray:
    """Return a copy of `rank` with the exact rank of each label beyond `depth`."""
    rank, index = rank.copy(), np.flatnonzero(rank == MISS)
    exact = rank_labels(pipeline, sessions, samples[index], depth, exclude_seen, overlap=True, is_exact=True).rank
    rank[index] = exact.clip(min=depth + 1)  # another batch can round a near tie differently from the metrics' pass
    return rank
