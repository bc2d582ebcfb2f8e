"""Intervals and paired tests in which both sessions and seeds are random effects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from dglsess.evaluation.metrics import MIN_SESSION_COUNT, Interval

MIN_VARIANCE = 1e-24  # anything smaller is rounding error


@dataclass(frozen=True)
class Estimate:
    """A metric's mean over samples and seeds, with the parts of its variance.

    Attributes:
        mean: The mean.
        residuals: [sessions] Each session's contribution to the error of the mean, scaled so that their squares sum
            to the variance over sessions.
        session_dof: The degrees of freedom of that variance.
        seed_variances: The variance of the mean over seeds with its degrees of freedom, for each side that has
            several seeds.
        interaction_variance: The seed-by-session noise, which both of those variances include.
    """

    mean: float
    residuals: np.ndarray
    session_dof: float
    seed_variances: tuple[tuple[float, int], ...]
    interaction_variance: float

    @classmethod
    def from_values(cls, values: Sequence[np.ndarray], session: np.ndarray) -> Self:
        """Estimate from each seed's `values` [samples] and each sample's `session`, indexed from 0 without gaps."""
        sizes, seed_count = np.bincount(session), len(values)
        means = np.array([value.mean() for value in values])
        residuals = np.array([np.bincount(session, value) for value in values]) - means[:, None] * sizes
        residuals *= math.sqrt(len(sizes) / max(len(sizes) - 1, 1)) / len(session)
        effective_count = len(session) ** 2 / float(np.square(sizes).sum())  # Kish: long sessions weigh more
        seed_variances, interaction = [], 0.0
        if seed_count > 1:
            seed_variances.append((float(means.var(ddof=1)) / seed_count, seed_count - 1))
            interaction = float(residuals.var(0, ddof=1).sum()) / seed_count
        session_dof = max(effective_count - 1, 1)
        return cls(float(means.mean()), residuals.mean(0), session_dof, tuple(seed_variances), interaction)

    def subtract(self, other: Estimate) -> Estimate:
        """Return the paired difference from `other`, which has the same samples and independent seeds."""
        return Estimate(
            self.mean - other.mean,
            self.residuals - other.residuals,
            self.session_dof,
            self.seed_variances + other.seed_variances,
            self.interaction_variance + other.interaction_variance,
        )

    def compute_interval(self) -> Interval | None:
        """Return the 95% t interval of the mean, or None with too few sessions."""
        if len(self.residuals) < MIN_SESSION_COUNT:
            return None
        error, dof = self._compute_standard_error()
        margin = error * float(stdtrit(dof, 0.975))
        return self.mean - margin, self.mean + margin

    def compute_p_value(self) -> float | None:
        """Return the two-sided p-value against a mean of 0, or None with too few sessions."""
        if len(self.residuals) < MIN_SESSION_COUNT:
            return None
        error, dof = self._compute_standard_error()
        p = 2 * float(stdtr(dof, -abs(self.mean) / max(error, math.sqrt(MIN_VARIANCE))))
        return max(p, 2.0 ** (1 - len(self.residuals)))  # the sign test's p when every session agrees

    def _compute_standard_error(self) -> tuple[float, float]:
        """Return the standard error, and its degrees of freedom by the Welch-Satterthwaite equation."""
        session_variance = max(float(np.square(self.residuals).sum()) - self.interaction_variance, 0)
        parts = [(session_variance, self.session_dof), *self.seed_variances]
        variance = math.fsum(part for part, _ in parts)  # fsum does not depend on the order of the sides
        if variance < MIN_VARIANCE:
            return 0.0, self.session_dof
        return math.sqrt(variance), variance**2 / math.fsum(part**2 / dof for part, dof in parts)
