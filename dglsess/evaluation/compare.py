"""Several runs on the same samples: seeds pooled, and every difference paired."""

import dataclasses
import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from dglsess.data.dataset import Dataset
from dglsess.data.sessions import Samples
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.evaluation.evaluate import DEFAULT_KS, validate_unseen_period
from dglsess.evaluation.metrics import (
    MIN_SESSION_COUNT,
    Interval,
    compute_accuracy,
    compute_gains,
    compute_intervals,
    compute_metrics,
)
from dglsess.evaluation.ranks import Ranking, rank_labels
from dglsess.evaluation.significance import Estimate
from dglsess.evaluation.slices import slice_by_length
from dglsess.models.counting import CountingModel
from dglsess.progress import Progress
from dglsess.runs.run import Report, Run

HEADLINE_METRICS = ("hr@20", "mrr@20")
DEPTH = max(DEFAULT_KS)
LATENCY_SAMPLE_COUNT = 50


@dataclass(frozen=True)
class Difference:
    """One entry's metric minus another's on the same samples.

    Attributes:
        mean: The difference.
        low: The lower end of its 95% interval. It is None with fewer than 10 sessions, as are `high` and `p`.
        high: The upper end.
        p: The two-sided p-value.
        covers_seeds: False if either side is a single seed of a model with randomness. The interval and `p` then
            cover the test sample alone, and not that model's variation between seeds.
    """

    mean: float
    low: float | None
    high: float | None
    p: float | None
    covers_seeds: bool


@dataclass(frozen=True)
class Entry:
    """Runs that differ only by seed. Figures are means over them.

    Attributes:
        label: The model, and what sets the entry apart from its defaults and from other entries.
        runs: The runs' paths, by seed.
        metrics: Fractions, under names such as 'hr@20'.
        intervals: 95% intervals over sessions and seeds. Each is None with fewer than 10 sessions.
        by_length: The accuracy for each band of prefix lengths.
        history: The first run's record of each epoch.
        train_seconds: The training time.
        latency_ms: The median time to score and rank one prefix.
        covers_seeds: Whether it has several seeds, or a model without randomness.
        estimates: The variance components of each accuracy metric at 20.
    """

    label: str
    runs: list[str]
    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    by_length: dict[str, dict[str, float]]
    history: list[dict[str, float]]
    train_seconds: float
    latency_ms: float
    covers_seeds: bool
    estimates: dict[str, Estimate] = field(repr=False, compare=False)

    def minus(self, other: Entry, metric: str) -> Difference:
        """Return the paired difference from `other`. Swapping the entries changes only its sign.

        Args:
            other: An entry of the same comparison.
            metric: 'hr@20', 'mrr@20' or 'ndcg@20'.

        Raises:
            DglsessError: `metric` is none of those.

        Example:
            >>> best, second = dglsess.compare(["runs/hicg", "runs/vstan"]).entries  # doctest: +SKIP
            >>> best.minus(second, "hr@20").p  # doctest: +SKIP
        """
        if metric not in self.estimates:
            raise build_unknown_name_error("metric", metric, self.estimates)
        difference = self.estimates[metric].subtract(other.estimates[metric])
        low, high = difference.compute_interval() or (None, None)
        covers_seeds = self.covers_seeds and other.covers_seeds
        return Difference(difference.mean, low, high, difference.compute_p_value(), covers_seeds)


@dataclass(frozen=True)
class Comparison:
    """The result of `dglsess.compare`.

    Attributes:
        dataset: The path of the first run's dataset, or of the given one.
        split: The period that was scored.
        samples: The number of samples that all runs were scored on.
        entries: The entries, best MRR@20 first.
        warnings: The runs' warnings.
        notes: The limits of the intervals and p-values.

    Example:
        >>> comparison = dglsess.compare(["runs/hicg", "runs/vstan"])  # doctest: +SKIP
        >>> comparison.against_best(comparison.entry_of("runs/vstan"), "mrr@20")  # doctest: +SKIP
    """

    dataset: str
    split: str
    samples: int
    entries: list[Entry]
    warnings: list[str]
    notes: list[str]

    def against_best(self, entry: Entry, metric: str) -> Difference | None:
        """Return `entry` minus the entry that is best on `metric`, or None if it is that entry."""
        best = max(self.entries, key=lambda other: other.metrics[metric])
        return None if entry is best else entry.minus(best, metric)

    def entry_of(self, run: Run | Path | str) -> Entry:
        """Return the entry that holds `run`, which is a run or its path.

        Raises:
            DglsessError: The run was not compared.
        """
        path = str(run.path if isinstance(run, Run) else Path(run))
        for entry in self.entries:
            if path in entry.runs:
                return entry
        raise build_unknown_name_error("run", path, [name for entry in self.entries for name in entry.runs])

    def describe(self) -> dict[str, Any]:
        """Return what `compare --json` prints."""
        entries = [dataclasses.replace(entry, estimates={}) for entry in self.entries]
        fields = dataclasses.asdict(dataclasses.replace(self, entries=entries))
        for entry, described in zip(self.entries, fields["entries"], strict=True):
            del described["estimates"]
            differences = {metric: self.against_best(entry, metric) for metric in HEADLINE_METRICS}
            described["against_best"] = {metric: d and dataclasses.asdict(d) for metric, d in differences.items()}
        return fields


@dataclass(frozen=True)
class _ScoredRun:
    """What is kept of a run, so that only one model at a time is in memory."""

    path: str
    label: str
    pooling_key: Hashable  # equal for runs that differ at most by seed
    is_deterministic: bool
    report: Report
    warnings: list[str]
    ranking: Ranking
    sample_index: np.ndarray  # [ranked samples] their sorted indices in the period
    latency_ms: float


def compare_runs(runs: Iterable[Run], data: Dataset | None, split: str, progress: Progress) -> Comparison:
    """Score `runs` on the same samples, and pool those that differ only by seed.

    Args:
        runs: The runs. One that is given twice counts once.
        data: The dataset to score on, or None for each run's own.
        split: The period to score: 'valid' or 'test'.
        progress: Called after each batch.

    Raises:
        DglsessError: There are no runs, their samples differ, or one cannot be scored on the period.
    """
    scored_runs: list[_ScoredRun] = []
    first: tuple[Dataset, str] | None = None
    for run in runs:
        if any((scored.path, scored.report) == (str(run.path), run.report) for scored in scored_runs):
            continue
        dataset = data or run.dataset()
        digest = _hash_samples(dataset, split)
        first = first or (dataset, digest)
        if digest != first[1]:
            raise DglsessError(
                f"{scored_runs[0].path} and {run.path} have different {split} samples ({first[0].path} and "
                f"{dataset.path}), so their scores cannot be compared."
            )
        scored_runs.append(_score_run(run, dataset, split, progress))
    if first is None:
        raise DglsessError("Name at least one run to compare.")

    common_index = reduce(np.intersect1d, (scored.sample_index for scored in scored_runs))
    period = first[0].samples(split)
    samples, groups = period[common_index], _group_by_seed(scored_runs)
    label_counts = Counter(group[0].label for group in groups)
    entries = []
    for group in groups:
        label = group[0].label if label_counts[group[0].label] == 1 else f"{group[0].label} ({group[0].path})"
        entries.append(_build_entry(label, group, samples, common_index))
    entries.sort(key=lambda entry: (-entry.metrics["mrr@20"], entry.label))
    warnings = list(dict.fromkeys(warning for scored in scored_runs for warning in scored.warnings))
    notes = _list_notes(entries, samples, len(period))
    return Comparison(str(first[0].path), split, len(samples), entries, warnings, notes)


def _score_run(run: Run, dataset: Dataset, split: str, progress: Progress) -> _ScoredRun:
    is_refit = dataset.fingerprint == run.learned.fingerprint and run.learned.sessions > dataset.ends["train"]
    dataset = dataset.reindex(run.schema, run.items)
    samples = dataset.samples(split)
    if split == "valid" and is_refit:
        if not run.valid_ranking:
            raise DglsessError(f"{run.path} has no validation scores from before its refit. Compare on --split test.")
        ranking = Ranking.from_arrays(run.valid_ranking)
    else:
        validate_unseen_period(run, dataset, split)
        pipeline = run.pipeline.with_item_ids(dataset.items)
        ranking = rank_labels(pipeline, dataset.sessions, samples, DEPTH, progress=progress, overlap=True)
    # The trainer validates on an even subsample of a large period, which its size determines.
    indexed = dataclasses.replace(samples, label=np.arange(len(samples)))
    label, learned = _build_label(run), run.learned
    return _ScoredRun(
        path=str(run.path),
        label=label,
        pooling_key=(label, learned.fingerprint, learned.sessions, run.report.parent, run.provenance.pooling_key),
        is_deterministic=isinstance(run.model, CountingModel),
        report=run.report,
        warnings=run.warnings,
        ranking=ranking,
        sample_index=indexed.subsample_evenly(len(ranking.rank)).label,
        latency_ms=_measure_latency_ms(run, dataset, split),
    )


def _group_by_seed(scored_runs: list[_ScoredRun]) -> list[list[_ScoredRun]]:
    """Return groups of runs with one pooling key and distinct seeds, whatever the order of `scored_runs`."""
    by_key: dict[Hashable, list[_ScoredRun]] = defaultdict(list)
    for scored in sorted(scored_runs, key=lambda scored: (scored.report.seed, scored.path)):
        by_key[scored.pooling_key].append(scored)
    groups = []
    for members in by_key.values():
        if members[0].report.parent and len({member.report.seed for member in members}) < len(members):
            groups += [[member] for member in members]  # updates with one seed: their parents may differ
            continue
        by_occurrence: dict[int, list[_ScoredRun]] = defaultdict(list)
        seed_counts = Counter[int]()
        for member in members:
            by_occurrence[seed_counts[member.report.seed]].append(member)
            seed_counts[member.report.seed] += 1
        groups += by_occurrence.values()
    return groups


def _build_entry(label: str, group: list[_ScoredRun], samples: Samples, sample_index: np.ndarray) -> Entry:
    rankings = [
        dataclasses.replace(scored.ranking, rank=scored.ranking.rank[scored.sample_index.searchsorted(sample_index)])
        for scored in group
    ]
    gains = [compute_gains(ranking.rank, [DEPTH]) for ranking in rankings]
    session = np.unique(samples.session, return_inverse=True)[1]
    estimates = {metric: Estimate.from_values([each[metric] for each in gains], session) for metric in gains[0]}
    if len(group) == 1:
        intervals = compute_intervals(gains[0], session)  # equal to those of `eval`
    else:
        unbounded = {metric: estimate.compute_interval() for metric, estimate in estimates.items()}
        intervals = {metric: ends and (max(ends[0], 0.0), min(ends[1], 1.0)) for metric, ends in unbounded.items()}
    return Entry(
        label=label,
        runs=[scored.path for scored in group],
        metrics=_average_metrics([compute_metrics(ranking, DEFAULT_KS) for ranking in rankings]),
        intervals=intervals,
        by_length={
            band: _average_metrics([compute_accuracy(ranking.rank[mask], DEFAULT_KS) for ranking in rankings])
            for band, mask in slice_by_length(samples).items()
            if mask.any()
        },
        history=group[0].report.history,
        train_seconds=float(np.mean([scored.report.train_seconds for scored in group])),
        latency_ms=float(np.mean([scored.latency_ms for scored in group])),
        covers_seeds=len(group) > 1 or group[0].is_deterministic,
        estimates=estimates,
    )


def _list_notes(entries: list[Entry], samples: Samples, period_sample_count: int) -> list[str]:
    notes, session_count = [], len(np.unique(samples.session))
    if len(samples) < period_sample_count:
        notes.append(
            f"Validation was subsampled in training. Accuracy covers the {len(samples):,} of "
            f"{period_sample_count:,} samples that all runs were scored on."
        )
    single_seed_labels = [entry.label for entry in entries if not entry.covers_seeds]
    if session_count < MIN_SESSION_COUNT:
        notes.append(f"Intervals and p-values need {MIN_SESSION_COUNT} sessions, and the period has {session_count}.")
    elif single_seed_labels and len(entries) > 1:
        notes.append(
            f"With one seed of {', '.join(single_seed_labels)}, p covers the test sample alone, not the variation "
            "between seeds. Train more runs with other values of --seed."
        )
    return notes


def _build_label(run: Run) -> str:
    """Return the model's name, then its recipe and settings where they are not the default."""
    defaults = vars(type(run.model).configure(run.recipe))
    changes = [f"{key}={str(value).lower()}" for key, value in vars(run.model.config).items() if value != defaults[key]]
    recipe, updated = [f"[{run.recipe}]"] * (run.recipe != "default"), ["(updated)"] * bool(run.report.parent)
    return " ".join([run.name, *recipe, *changes, *updated])


def _hash_samples(dataset: Dataset, split: str) -> str:
    """Return a digest that is equal for the same samples, even if the datasets' context or training filters differ."""
    samples = dataset.samples(split)
    digest = hashlib.sha256(json.dumps([dataset.items[label] for label in samples.label.tolist()]).encode())
    digest.update(samples.length.tobytes() + np.diff(samples.session).tobytes())
    return digest.hexdigest()


def _measure_latency_ms(run: Run, dataset: Dataset, split: str) -> float:
    samples, seconds = dataset.samples(split).subsample_evenly(LATENCY_SAMPLE_COUNT), []
    for index in range(len(samples)):
        start_time = time.perf_counter()
        run.pipeline.rank(run.model.build_prefixes(dataset.sessions, samples[index : index + 1]), DEPTH).select_top()
        seconds.append(time.perf_counter() - start_time)
    return float(np.median(seconds)) * 1000


def _average_metrics(metrics: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([each[name] for each in metrics])) for name in metrics[0]}
