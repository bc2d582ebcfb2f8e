"""Metrics of ranks, and their intervals."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from dglsess.evaluation.ranks import Ranking

type Interval = tuple[float, float]

RESAMPLE_COUNT = 1000
MAX_BLOCK_COUNT = 1000
MIN_SESSION_COUNT = 10  # fewer sessions give no usable estimate of the variance between them

GAINS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hr": lambda rank: np.ones(len(rank)),
    "mrr": lambda rank: 1 / rank,
    "ndcg": lambda rank: 1 / np.log2(rank + 1.0),
}


def compute_gains(rank: np.ndarray, ks: Iterable[int]) -> dict[str, np.ndarray]:
    """Return what each label's `rank` [samples] contributes to `hr@k`, `mrr@k` and `ndcg@k`, for each of `ks`."""
    return {f"{name}@{k}": gain(rank) * (rank <= k) for k in ks for name, gain in GAINS.items()}


def compute_accuracy(rank: np.ndarray, ks: Iterable[int]) -> dict[str, float]:
    """Return `hr@k`, `mrr@k` and `ndcg@k` of the labels' `rank` [samples], for each of `ks`.

    Example:
        >>> compute_accuracy(np.array([1, 3]), [2])
        {'hr@2': 0.5, 'mrr@2': 0.5, 'ndcg@2': 0.5}
    """
    return {name: float(gain.mean()) for name, gain in compute_gains(rank, ks).items()}


def compute_metrics(ranking: Ranking, ks: Iterable[int]) -> dict[str, float]:
    """Return the accuracy, `coverage@k` and `popularity@k` of `ranking`, for each of `ks` up to its depth.

    Coverage is the fraction of the catalog in any list, and popularity the lists' mean popularity percentile.
    """
    metrics: dict[str, float] = {}
    for k in ks:
        metrics |= compute_accuracy(ranking.rank, [k])
        metrics[f"coverage@{k}"] = float((ranking.best_item_rank <= k).mean())
        metrics[f"popularity@{k}"] = float(ranking.exposure[:k].mean())
    return metrics


def compute_intervals(values: Mapping[str, np.ndarray], session: np.ndarray) -> dict[str, Interval | None]:
    """Return the 95% interval of each array's mean, from a bootstrap over sessions.

    Args:
        values: Arrays [samples] by name.
        session: [samples] Each sample's session. A session's samples are not independent.

    Returns:
        Each name's interval, which is None with fewer than `MIN_SESSION_COUNT` sessions.
    """
    distinct, index = np.unique(session, return_inverse=True)
    if len(distinct) < MIN_SESSION_COUNT:
        return dict.fromkeys(values)
    # Grouping sessions at random into blocks leaves the variance unchanged and bounds the cost.
    rng, block_count = np.random.default_rng(0), min(len(distinct), MAX_BLOCK_COUNT)
    block = rng.permutation(len(distinct))[index] % block_count
    draws = rng.integers(block_count, size=(RESAMPLE_COUNT, block_count))
    draws += block_count * np.arange(RESAMPLE_COUNT)[:, None]
    draw_counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
    sample_counts = draw_counts @ np.bincount(block)
    intervals: dict[str, Interval | None] = {}
    for name, value in values.items():
        low, high = np.quantile(draw_counts @ np.bincount(block, value) / sample_counts, [0.025, 0.975])
        intervals[name] = float(low), float(high)
    return intervals
