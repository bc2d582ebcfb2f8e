"""Early stopping, decided from the validation metrics of the finished epochs."""

from collections.abc import Mapping, Sequence

from dglsess.models.neural import NeuralConfig
from dglsess.training.optimizer import STEP_EPOCHS

type History = Sequence[Mapping[str, float]]  # one record for each epoch


def compute_validation_score(metrics: Mapping[str, float]) -> float:
    """Return HR@20 + MRR@20 of `metrics`, the score by which epochs and variants are selected."""
    return metrics["hr@20"] + metrics["mrr@20"]


def find_best_epoch(config: NeuralConfig, history: History) -> int | None:
    """Return the first epoch of `history` with the best score, counted from 1.

    Return None if `config` has no early stopping, or if no epoch was validated.
    """
    scores = [compute_validation_score(record) for record in history if "hr@20" in record]
    return scores.index(max(scores)) + 1 if config.patience and scores else None


def should_stop_early(config: NeuralConfig, history: History) -> bool:
    """Return whether the last `config.patience` epochs of `history` have not improved the score."""
    if config.schedule == "step" and len(history) <= STEP_EPOCHS:  # the first decay brings the largest gain
        return False
    best_epoch = find_best_epoch(config, history)
    return best_epoch is not None and len(history) - best_epoch >= config.patience
