"""Averages over a row's two linear predictors, which are jointly normal, and the slopes of those averages.

The rule is the trapezoid's. On a logistic curve, the nodes that it needs grow with the SD, while
Gauss-Hermite's grow with the variance.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

# The first axis of an array of moments. An average ends with its value, after any slopes in these.
MOMENTS, VALUE = 6, -1
CENTRE, VARIANCE, ZERO_CENTRE, ZERO_VARIANCE, COVARIANCE, LOG_DISPERSION = range(MOMENTS)

# A bounded function of the count part's predictor and the dispersion.
Factor = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LOG_ACCURACY = 17
_STEEPEST = 32
_CELLS_AT_ONCE = 1 << 16
_STEP = 1e-3


def normal_average(factor: Factor | None, sign: int, moments: np.ndarray, slopes: bool) -> np.ndarray:
    """The mean of factor(eta) * logistic(sign * zero eta), for moments [moment, row]. None and 0 stand for 1.

    The slopes in the variances are the means of second derivatives (Price's theorem), so they hold at zero.
    """
    result = np.zeros((1 + MOMENTS * slopes, moments.shape[1]))
    if factor is None and not sign:
        result[VALUE] = 1
        return result
    sd = np.sqrt(moments[VARIANCE]) * (factor is not None)
    along = np.divide(moments[COVARIANCE], sd, out=np.zeros_like(sd), where=sd > 0)
    across = np.sqrt(np.maximum(moments[ZERO_VARIANCE] - along**2, 0)) * abs(sign)
    # A factor such as 1 - exp(-exp(eta)) is twice as steep as a logistic curve.
    steepness = np.nan_to_num([np.maximum(2 * sd, np.abs(along)), across])
    outer, inner = np.ceil(2 * np.minimum(steepness, _STEEPEST)).astype(int)
    # Each row has the rule that it needs, so that its result does not depend on the other rows.
    rules = outer * (2 * _STEEPEST + 1) + inner
    for rule in np.flatnonzero(np.bincount(rules)):
        members = np.flatnonzero(rules == rule)
        (nodes, weights), inner_rule = _trapezoid(outer[members[0]] / 2), _trapezoid(inner[members[0]] / 2)
        correlated = along[members].any()
        cells = len(nodes) * len(inner_rule[0]) if correlated else len(nodes) + len(inner_rule[0])
        for rows in np.array_split(members, min(-(-len(members) * cells // _CELLS_AT_ONCE), len(members))):
            own = moments[:, rows, None]
            eta = own[CENTRE] + sd[rows, None] * nodes
            logits = own[ZERO_CENTRE] + (along[rows, None] * nodes if correlated else 0)
            f = _factor_terms(factor, eta, own[LOG_DISPERSION], slopes)
            p = _logistic_terms(sign, logits, across[rows, None], inner_rule, slopes)
            result[VALUE, rows] = (f[0] * p[0]) @ weights
            if slopes:
                terms = (f[1] * p[0], f[2] * p[0] / 2, f[0] * p[1], f[0] * p[2] / 2, f[1] * p[1], f[3] * p[0])
                result[:MOMENTS, rows] = [term @ weights for term in terms]
    return result


def tilted_average(factor: Factor | None, sign: int, moments: np.ndarray, slopes: bool) -> np.ndarray:
    """Like `normal_average`, times exp(eta). That weight shifts each predictor by its covariance with eta."""
    shifted = moments.copy()
    shifted[CENTRE] += moments[VARIANCE]
    shifted[ZERO_CENTRE] += moments[COVARIANCE]
    result = normal_average(factor, sign, shifted, slopes)
    if slopes:
        result[VARIANCE] += result[CENTRE] + result[VALUE] / 2
        result[CENTRE] += result[VALUE]
        result[COVARIANCE] += result[ZERO_CENTRE]
    return result * np.exp(np.minimum(moments[CENTRE] + moments[VARIANCE] / 2, 600))


@cache
def _trapezoid(steepness: float) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal nodes and weights, for a function that is analytic within pi / steepness of them."""
    if steepness == 0:
        return np.zeros(1), np.ones(1)
    strip = min(np.pi / steepness, np.sqrt(2 * _LOG_ACCURACY))
    step = 2 * np.pi * strip / (_LOG_ACCURACY + strip**2 / 2)
    # A rare event takes most of its chance from a tail.
    count = np.ceil((5.5 + min(steepness, 4)) / step)
    nodes = np.arange(-count, count + 1) * step
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def _factor_terms(
    factor: Factor | None, eta: np.ndarray, log_dispersion: np.ndarray, slopes: bool
) -> list[np.ndarray]:
    """The factor, two derivatives in eta, and one in the log dispersion.

    These are central differences: NumPy's complex log1p loses the negative binomial near its Poisson limit.
    """
    if factor is None:
        return [np.ones_like(eta), *[np.zeros_like(eta)] * 3]
    dispersion = np.exp(log_dispersion)
    here = factor(eta, dispersion)
    if not slopes:
        return [here]
    above, below = factor(eta + _STEP, dispersion), factor(eta - _STEP, dispersion)
    spread = factor(eta, dispersion * np.exp(_STEP)) - factor(eta, dispersion * np.exp(-_STEP))
    return [here, (above - below) / (2 * _STEP), (above - 2 * here + below) / _STEP**2, spread / (2 * _STEP)]


def _logistic_terms(
    sign: int, centres: np.ndarray, sd: np.ndarray, rule: tuple[np.ndarray, np.ndarray], slopes: bool
) -> list:
    """The mean of logistic(sign * x) for normal x, and of its first two derivatives."""
    if not sign:
        return [1.0, 0.0, 0.0]
    nodes, weights = rule
    odds_against = safe_exp(-sign * centres)[..., None] * safe_exp(sd * nodes)[:, None]
    chance = 1 / (1 + odds_against)
    if not slopes:
        return [chance @ weights]
    slope = odds_against * chance * chance
    first = slope @ weights
    return [chance @ weights, sign * first, first - 2 * ((slope * chance) @ weights)]


def safe_exp(x: np.ndarray) -> np.ndarray:
    """exp(x), kept so far from overflow that the product of two is finite."""
    return np.exp(np.clip(x, -300, 300))
