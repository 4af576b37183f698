"""Tails and critical values of Wald statistics whose covariance has `df` degrees of freedom.

With infinitely many, t is the normal distribution and F the chi-square.
"""

import math
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit


def critical_value(level: float, df: float | np.ndarray) -> Any:
    """How many standard errors an interval reaches to either side."""
    return stdtrit(df, (1 + level) / 2)


def two_sided_tail(statistic: np.ndarray, df: float | np.ndarray) -> np.ndarray:
    return 2 * stdtr(df, -np.abs(statistic))


def joint_tail(statistic: float, constraints: int, df: float) -> float:
    """As for Hotelling's T squared. NaN for more constraints than the covariance can tell apart."""
    if math.isinf(df):
        return float(chdtrc(constraints, statistic))
    left = df - constraints + 1
    return float(fdtrc(constraints, left, statistic * left / (df * constraints))) if left >= 1 else math.nan
