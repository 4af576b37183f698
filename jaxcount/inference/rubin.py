"""Rubin's rules, for estimates from several completed data sets. Their leading axis is the data set."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from jaxcount.inference.reference import critical_value, two_sided_tail

# Stands for the normal and chi-square limits of t and F.
_MANY_DEGREES = 1e10


class Pooled(NamedTuple):
    estimate: np.ndarray
    error: np.ndarray
    df: np.ndarray
    # The fraction of missing information.
    fmi: np.ndarray

    def limits(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        margin = critical_value(level, self.df) * self.error
        return self.estimate - margin, self.estimate + margin

    def test(self) -> dict[str, np.ndarray]:
        """Against zero. A constant, whose error is zero, has no test."""
        z = self.estimate / np.where(self.error > 0, self.error, np.nan)
        return {"z": z, "p_value": two_sided_tail(z, self.df)}


class JointTest(NamedTuple):
    """`chi2 / df` is referred to F."""

    chi2: float
    df: int
    df_denominator: float
    p_value: float
    fmi: float


def between(values: np.ndarray) -> np.ndarray:
    """The covariance that the data sets' differences add to that of their mean: (1 + 1/m) B."""
    return (1 + 1 / len(values)) * np.atleast_2d(np.cov(values, rowvar=False))


def degrees(share: np.ndarray, sets: int, complete_df: float = math.inf) -> np.ndarray:
    """Barnard and Rubin's (1999), from the `share` of the variance that lies between the sets."""
    return _limited(share**2 / max(sets - 1, 1), share, complete_df)


def _limited(inverse: np.ndarray, share: np.ndarray, complete_df: float) -> np.ndarray:
    """From the reciprocal of a large sample's degrees, to those that the observed data allow."""
    if math.isfinite(complete_df):
        inverse = inverse + (complete_df + 3) / ((complete_df + 1) * complete_df * (1 - share))
    return 1 / np.maximum(inverse, 1 / _MANY_DEGREES)


def _missing_information(share: np.ndarray, df: np.ndarray) -> np.ndarray:
    return share + (1 - share) * 2 / (df + 3)


def pool(values: np.ndarray, errors: np.ndarray, complete_df: float) -> Pooled:
    """Each quantity by itself. One that lacks an error in any set has none."""
    with np.errstate(all="ignore"):
        # From the first set, so that equal values have a variance of exactly zero.
        added = (1 + 1 / len(values)) * np.var(values - values[0], axis=0, ddof=1)
        total = np.mean(errors**2, axis=0) + added
        share = np.where(total == 0, 0, added / total)
        df = degrees(share, len(values), complete_df)
        return Pooled(values.mean(axis=0), np.sqrt(total), df, _missing_information(share, df))


def joint_test(values: np.ndarray, within: np.ndarray, rank: int, complete_df: float) -> JointTest:
    """D1 of Li, Raghunathan and Rubin (1991). `within` is the mean covariance of `values` [set, quantity]."""
    # As correlations, so that no covariate's units decide which directions are dependent.
    units = within.diagonal() ** -0.5
    sizes, directions = np.linalg.eigh(within * np.outer(units, units))
    scores = values * units @ directions[:, -rank:] / np.sqrt(sizes[-rank:])
    increase = np.trace(between(scores)) / rank
    chi2, share = np.sum(scores.mean(axis=0) ** 2) / (1 + increase), increase / (1 + increase)
    sets, t = len(values), rank * (len(values) - 1)
    # One quantity keeps the degrees of its t test, so that the two agree.
    if rank == 1 or t <= 4:
        inverse = share**2 / (sets - 1) * 2 / (rank + 1)
    else:
        inverse = increase**2 / (4 * increase**2 + (t - 4) * (increase + 1 - 2 / t) ** 2)
    df = _limited(inverse, share, complete_df)
    p_value, fmi = fdtrc(rank, df, chi2 / rank), _missing_information(share, df)
    return JointTest(float(chi2), rank, float(df), float(p_value), float(fmi))
