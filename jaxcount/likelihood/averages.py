"""Averages over a row's two linear predictors, which are jointly normal, and the slopes of those averages.

The rule is the trapezoid's. On a logistic curve, the nodes that it needs grow with the SD, while
Gauss-Hermite's grow with the variance.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

# The first axis of an array of moments, which stops after the last that a model needs. An average ends
# with its value, after any slopes in these.
CENTRE, VARIANCE, ZERO_CENTRE, ZERO_VARIANCE, COVARIANCE, LOG_DISPERSION, TRIALS = range(7)
DISPERSION_VARIANCE, DISPERSION_WITH_COUNT, DISPERSION_WITH_ZERO = range(7, 10)
VALUE = -1

_LOG_ACCURACY = 17
_STEEPEST = 32
_CELLS_AT_ONCE = 1 << 16
_STEP = 1e-3
_DISPERSION_NODES = 15


class Given(NamedTuple):
    """What decides a row's distribution. The dispersion is on the scale that is reported."""

    eta: np.ndarray
    dispersion: np.ndarray
    trials: np.ndarray

    def take(self, rows: np.ndarray) -> "Given":
        return Given(*(values[rows] for values in self))


class Factor(NamedTuple):
    """A function of a row that does not grow exponentially."""

    function: Callable[[Given], np.ndarray]
    # From the dispersion: against a logistic curve. A factor such as 1 - exp(-exp(eta)) is twice as steep.
    steepness: Callable[[np.ndarray], Any] = lambda dispersion: 2.0


def normal_average(factor: Factor | None, sign: int, moments: np.ndarray, slopes: bool) -> np.ndarray:
    """The mean of factor(eta) * logistic(sign * zero eta), for moments [moment, row]. None and 0 stand for 1.

    The slopes in the variances are the means of second derivatives (Price's theorem), so they hold at zero.
    """
    result = np.zeros((1 + len(moments) * slopes, moments.shape[1]))
    if factor is None and not sign:
        result[VALUE] = 1
        return result
    sd = np.sqrt(moments[VARIANCE]) * (factor is not None)
    along = np.divide(moments[COVARIANCE], sd, out=np.zeros_like(sd), where=sd > 0)
    across = np.sqrt(np.maximum(moments[ZERO_VARIANCE] - along**2, 0)) * abs(sign)
    own_steepness = factor.steepness(np.exp(moments[LOG_DISPERSION])) if factor else 0
    steepness = np.nan_to_num([np.maximum(own_steepness * sd, np.abs(along)), across])
    outer, inner = np.ceil(2 * np.minimum(steepness, _STEEPEST)).astype(int)
    # Each row has the rule that it needs, so that its result does not depend on the other rows.
    rules = outer * (2 * _STEEPEST + 1) + inner
    for rule in np.flatnonzero(np.bincount(rules)):
        members = np.flatnonzero(rules == rule)
        (nodes, weights), inner_rule = trapezoid(outer[members[0]] / 2), trapezoid(inner[members[0]] / 2)
        correlated = along[members].any()
        cells = len(nodes) * len(inner_rule[0]) if correlated else len(nodes) + len(inner_rule[0])
        for rows in np.array_split(members, min(-(-len(members) * cells // _CELLS_AT_ONCE), len(members))):
            own = moments[:, rows, None]
            eta = own[CENTRE] + sd[rows, None] * nodes
            logits = own[ZERO_CENTRE] + (along[rows, None] * nodes if correlated else 0)
            f = _factor_terms(factor, Given(eta, np.exp(own[LOG_DISPERSION]), trials_of(own)), slopes)
            p = _logistic_terms(sign, logits, across[rows, None], inner_rule, slopes)
            result[VALUE, rows] = (f[0] * p[0]) @ weights
            if slopes:
                terms = (f[1] * p[0], f[2] * p[0] / 2, f[0] * p[1], f[0] * p[2] / 2, f[1] * p[1], f[3] * p[0])
                result[: len(terms), rows] = [term @ weights for term in terms]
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


def over_dispersions(
    average: Callable[[np.ndarray], np.ndarray], moments: np.ndarray, slopes: bool
) -> np.ndarray:
    """An `average` at a given dispersion, taken over a normal log dispersion too.

    Given that, the other two predictors are normal with less variance. The slopes in its second moments are
    again Price's: the changes, as the log dispersion moves, of the slopes in the three centres.
    """
    sd = np.sqrt(moments[DISPERSION_VARIANCE])
    with_count, with_zero = (
        np.divide(moments[own], sd, out=np.zeros_like(sd), where=sd > 0)
        for own in (DISPERSION_WITH_COUNT, DISPERSION_WITH_ZERO)
    )
    given = moments.copy()
    given[VARIANCE] = np.maximum(moments[VARIANCE] - with_count**2, 0)
    given[ZERO_VARIANCE] = np.maximum(moments[ZERO_VARIANCE] - with_zero**2, 0)
    given[COVARIANCE] -= with_count * with_zero
    nodes, weights = np.polynomial.hermite_e.hermegauss(_DISPERSION_NODES)
    centres = [LOG_DISPERSION, CENTRE, ZERO_CENTRE]

    def shifted(by: float) -> np.ndarray:
        total = np.zeros(())
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            given[centres] = moments[centres] + node * np.array([sd, with_count, with_zero])
            given[LOG_DISPERSION] += by
            total = total + weight * average(given)
        return total

    result = shifted(0)
    if slopes:
        changes = (shifted(_STEP) - shifted(-_STEP))[centres] / (2 * _STEP)
        result[[DISPERSION_VARIANCE, DISPERSION_WITH_COUNT, DISPERSION_WITH_ZERO]] = changes * [
            [0.5],
            [1],
            [1],
        ]
    return result


def trials_of(moments: np.ndarray) -> np.ndarray:
    return moments[TRIALS] if len(moments) > TRIALS else np.ones(())


@lru_cache(maxsize=256)
def trapezoid(steepness: float) -> tuple[np.ndarray, np.ndarray]:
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


def _factor_terms(factor: Factor | None, given: Given, slopes: bool) -> list[np.ndarray]:
    """The factor, two derivatives in eta, and one in the log dispersion.

    These are central differences: NumPy's complex log1p loses the negative binomial near its Poisson limit.
    """
    eta, dispersion, trials = given
    if factor is None:
        return [np.ones_like(eta), *[np.zeros_like(eta)] * 3]
    here = factor.function(given)
    if not slopes:
        return [here]
    step = 2 * _STEP / factor.steepness(dispersion)
    above, below = (factor.function(Given(eta + own, dispersion, trials)) for own in (step, -step))
    wider, narrower = (
        factor.function(Given(eta, dispersion * np.exp(own), trials)) for own in (_STEP, -_STEP)
    )
    return [
        here,
        (above - below) / (2 * step),
        (above - 2 * here + below) / step**2,
        (wider - narrower) / (2 * _STEP),
    ]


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
