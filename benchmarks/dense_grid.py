"""An independent maximiser of small count mixtures: the trapezoid rule on a fixed grid, and L-BFGS.

It shares no code with jaxcount. The grid is even in the standardised effects and the same for all persons.
Parameters are an array with a row for each class and the columns in `COLUMNS`.
"""

import time
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import digamma, expit, gammaln, log_expit

COEFFICIENTS = ("count:Intercept", "count:time", "inflation:Intercept", "inflation:time")
# The last three are the lower triangle of the Cholesky factor of the effects' covariance.
COLUMNS = (*COEFFICIENTS, "share_logit", "log_size", "factor_11", "factor_21", "factor_22")
SHARE, LOG_SIZE, FACTOR = 4, 5, slice(6, 9)
LOG_SIZES = (-6.0, 16.0)
LARGEST_FACTOR = 12.0
SPURIOUS_RATIO = 10
# Halving the step must change the log-likelihood by less than this.
GRID_TOLERANCE = 1e-3
LEADERS = 4
_LOWER = np.tril_indices(2)


class Model(NamedTuple):
    """Counts whose log mean is linear in time."""

    classes: int
    # Up to two of `COEFFICIENTS`, which vary between persons.
    effects: tuple[str, ...] = ()
    correlated: bool = False
    negative_binomial: bool = False
    # None, a constant logit of a structural zero, or a linear one.
    inflation_terms: int = 0

    @property
    def free(self) -> np.ndarray:
        zero, effects = self.inflation_terms, len(self.effects)
        row = [1, 1, zero > 0, zero > 1, 1, self.negative_binomial, effects > 0, self.correlated, effects > 1]
        free = np.tile(np.array(row, bool), (self.classes, 1))
        free[0, SHARE] = False
        return free

    def loadings(self, row: np.ndarray) -> np.ndarray:
        """How a class's coefficients change with each standardised effect."""
        factor, effects = np.zeros((2, 2)), len(self.effects)
        factor[_LOWER] = row[FACTOR]
        loadings = np.zeros((len(COEFFICIENTS), effects))
        loadings[self.varying] = factor[:effects, :effects]
        return loadings

    @property
    def varying(self) -> list[int]:
        return [COEFFICIENTS.index(effect) for effect in self.effects]


class Fineness(NamedTuple):
    # In posterior SDs of the sharpest person, whose relative error is about 2 exp(-2 pi^2 / step^2).
    step: float
    # In prior SDs.
    radius: float
    most_nodes: int


COARSE = Fineness(1.8, 4.8, 1500)
FINE = Fineness(1.0, 7.0, 20_000)


class Grid(NamedTuple):
    nodes: np.ndarray
    log_weights: np.ndarray


class Point(NamedTuple):
    loglik: float
    spurious: bool
    # The change in the log-likelihood when the step was last halved.
    grid_error: float
    params: np.ndarray


@lru_cache(maxsize=16)
def even_grid(half_counts: tuple[int, ...], radius: float) -> Grid:
    if not half_counts:
        return Grid(np.zeros((0, 1)), np.zeros(1))
    axes = [np.linspace(-radius, radius, 2 * half + 1) for half in half_counts]
    nodes = np.array([axis.ravel() for axis in np.meshgrid(*axes)])
    squares = (nodes**2).sum(axis=0)
    inside = squares <= radius**2
    return Grid(nodes[:, inside], -squares[inside] / 2 - np.log(np.exp(-squares[inside] / 2).sum()))


def log_shares(params: np.ndarray) -> np.ndarray:
    return params[:, SHARE] - np.logaddexp.reduce(params[:, SHARE])


class Likelihood:
    """Of a frame with the columns id, time and y. Persons with the same counts are merged."""

    def __init__(self, model: Model, data: pd.DataFrame) -> None:
        wide = data.pivot(index="id", columns="time", values="y")
        series, self.frequencies = np.unique(wide.fillna(-1).to_numpy(int), axis=0, return_counts=True)
        self.model, self.seen, self.counts = model, series >= 0, series.clip(0)
        self.design = np.column_stack([np.ones(wide.shape[1]), wide.columns])
        # Given the effects, a person's log density is linear in these, apart from a term in the counts alone.
        self.statistics = np.hstack([self.counts, series > 0, series == 0]).astype(float)
        self.values, inverse = np.unique(self.counts, return_inverse=True)
        self.value_index = inverse.reshape(series.shape)

    def grids(self, params: np.ndarray, fineness: Fineness, halvings: int = 0) -> list[Grid]:
        """A grid for each class. A count informs its log mean by about y, and its logit by at most 1/4."""
        grids = []
        for row in params:
            loadings = self.model.loadings(row)
            information = self.counts + 0.5
            if self.model.negative_binomial:
                information = 1 / (1 / information + np.exp(-row[LOG_SIZE]))
            precision = 2 + (information @ (self.design @ loadings[:2]) ** 2).max(axis=0)
            precision += ((self.design @ loadings[2:]) ** 2).sum(axis=0)
            halves = fineness.radius * np.sqrt(precision) / fineness.step
            halves /= max(1, np.prod(2 * halves) / fineness.most_nodes) ** (1 / max(len(halves), 1))
            halves = np.ceil(halves).astype(int) * 2**halvings
            grids.append(even_grid(tuple(halves), fineness.radius + min(halvings, 1)))
        return grids

    def __call__(self, params: np.ndarray, grids: list[Grid]) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient, and each person's class probabilities."""
        classes = [_Class(self, row, grid) for row, grid in zip(params, grids, strict=True)]
        shares = log_shares(params)
        joint = np.array([one.log_density for one in classes]) + shares[:, None]
        persons = np.logaddexp.reduce(joint, axis=0)
        posterior = np.exp(np.maximum(joint - persons, -200))
        weights = posterior * self.frequencies
        gradient = np.array([one.gradient(own) for one, own in zip(classes, weights, strict=True)])
        gradient[:, SHARE] = weights.sum(axis=1) - self.frequencies.sum() * np.exp(shares)
        return float(self.frequencies @ persons), gradient, posterior

    def is_spurious(self, params: np.ndarray, posterior: np.ndarray) -> bool:
        """Whether a class's mean at zero effects, on its members' rows, is far above every count."""
        log_means = params[:, :2] @ self.design.T
        if self.model.inflation_terms:
            log_means += log_expit(-params[:, 2:4] @ self.design.T)
        own = log_means[posterior.argmax(axis=0)][self.seen]
        return bool(own.max() > np.log(SPURIOUS_RATIO * self.counts.max()))


class _Class:
    """One class on its grid. A row's log density is y a + b if y > 0, and c if y = 0.

    a, b and c are tables of time by node.
    """

    def __init__(self, data: Likelihood, row: np.ndarray, grid: Grid) -> None:
        self.data, self.nodes, model = data, grid.nodes, data.model
        coefficients = row[:4, None] + model.loadings(row) @ grid.nodes
        log_mean = np.minimum(data.design @ coefficients[:2], 100)
        self.mean = np.exp(log_mean)
        by_value = -gammaln(data.values + 1)
        if model.negative_binomial:
            self.size = size = np.exp(row[LOG_SIZE])
            self.log_ratio = np.log1p(self.mean / size)
            a, b = log_mean - self.log_ratio, -size * self.log_ratio
            by_value += gammaln(data.values + size) - gammaln(size) - data.values * row[LOG_SIZE]
        else:
            a, b = log_mean, -self.mean
        c, self.structural = b, 0.0
        if model.inflation_terms:
            logit = data.design @ coefficients[2:]
            log_inflation = log_expit(logit)
            # The probability of a structural zero, before and after seeing a zero.
            self.inflation, self.structural = np.exp(log_inflation), expit(logit - b)
            b = b + log_inflation - logit
            c = np.logaddexp(log_inflation, b)
        terms = data.statistics @ np.vstack([a, b, c])
        terms += grid.log_weights
        peak = terms.max(axis=1)
        terms -= peak[:, None]
        # The floor keeps out subnormal numbers, which are slow.
        self.terms = np.exp(np.maximum(terms, -200, out=terms), out=terms)
        self.total = self.terms.sum(axis=1)
        self.log_density = peak + np.log(self.total) + by_value[data.value_index].sum(axis=1)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """Of the weighted sum of `log_density`."""
        data, model, gradient = self.data, self.data.model, np.zeros(len(COLUMNS))
        sums = (data.statistics.T * (weights / self.total)) @ self.terms
        counts, positives, zeros = sums.reshape(3, len(data.design), -1)
        at_risk = positives + zeros * (1 - self.structural)
        residual = counts - at_risk * self.mean
        if model.negative_binomial:
            residual /= 1 + self.mean / self.size
            by_value = digamma(data.values + self.size) - digamma(self.size)
            own = weights @ by_value[data.value_index].sum(axis=1) - (at_risk * self.log_ratio).sum()
            gradient[LOG_SIZE] = self.size * own - residual.sum()
        by_node = np.zeros((len(COEFFICIENTS), residual.shape[1]))
        by_node[:2] = data.design.T @ residual
        if model.inflation_terms:
            by_node[2:] = data.design.T @ (zeros * self.structural - (positives + zeros) * self.inflation)
        factor, effects = np.zeros((2, 2)), len(model.effects)
        factor[:effects, :effects] = by_node[model.varying] @ self.nodes.T
        gradient[:4], gradient[FACTOR] = by_node.sum(axis=1), factor[_LOWER]
        return gradient


def evaluate(likelihood: Likelihood, params: np.ndarray) -> Point:
    """Halves the step, and widens the grid, until that makes no difference."""
    last = likelihood(params, likelihood.grids(params, FINE))[0]
    for halvings in (1, 2):
        loglik, _, posterior = likelihood(params, likelihood.grids(params, FINE, halvings))
        error, last = abs(loglik - last), loglik
        if error < GRID_TOLERANCE:
            break
    return Point(loglik, likelihood.is_spurious(params, posterior), error, params)


def _lbfgs(
    likelihood: Likelihood, start: np.ndarray, fineness: Fineness, iterations: int, tolerance: float
) -> np.ndarray:
    free, grids, params = likelihood.model.free, likelihood.grids(start, fineness), start.copy()
    params[:, SHARE] -= params[0, SHARE]
    bounds = np.full((*free.shape, 2), (-np.inf, np.inf))
    bounds[:, LOG_SIZE], bounds[:, FACTOR] = LOG_SIZES, (-LARGEST_FACTOR, LARGEST_FACTOR)
    # Slopes are scaled by the times, and each class by the root of its share, to even out the curvature.
    scale = np.ones(free.shape) / np.sqrt(np.exp(log_shares(params)).clip(0.01))[:, None]
    slopes = [1, 3, 7, 8] if "count:time" in likelihood.model.effects else [1, 3]
    scale[:, slopes] /= likelihood.design[:, 1].max() / 2
    scale = scale[free]

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        params[free] = scaled * scale
        loglik, gradient, _ = likelihood(params, grids)
        return -loglik, -gradient[free] * scale

    options = {"maxiter": iterations, "maxcor": 30, "ftol": tolerance, "gtol": 1e-4}
    limits = bounds[free] / scale[:, None]
    found = minimize(loss, params[free] / scale, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    params[free] = found.x * scale
    return params


def polish(likelihood: Likelihood, start: np.ndarray) -> Point:
    """The grid suits the start, so a climb that leaves its grid behind is repeated on a new one."""
    for _ in range(3):
        grids = likelihood.grids(start, FINE)
        point = evaluate(likelihood, start := _lbfgs(likelihood, start, FINE, 500, 1e-11))
        if abs(likelihood(start, grids)[0] - point.loglik) < GRID_TOLERANCE:
            break
    return point


def random_start(likelihood: Likelihood, rng: np.random.Generator) -> np.ndarray:
    """Each class begins near one person's own line. Rare series are as likely to be drawn as common ones."""
    model, times = likelihood.model, likelihood.design[:, 1]
    classes, span = model.classes, np.ptp(times)
    persons = likelihood.counts[rng.choice(len(likelihood.counts), classes)]
    slopes = np.polyfit(times, np.log(persons.T + 0.5), 1)[0] * rng.uniform(0, 1, classes)
    params = np.zeros((classes, len(COLUMNS)))
    params[:, 0] = np.log(persons.mean(axis=1) + 0.1) - slopes * times.mean() + rng.normal(0, 0.7, classes)
    params[:, 1] = slopes
    params[:, 2:4] = rng.normal([-0.5, 0], [1.2, 1.5 / span], (classes, 2))
    params[:, LOG_SIZE] = rng.uniform(0, 3, classes)
    params[:, FACTOR] = rng.uniform([0.15, -0.4, 0.15], [2, 0.4, 2], (classes, 3))
    if "count:time" in model.effects:
        params[:, FACTOR] *= 0.5, 0.5 / span, 0.5 / span
    shares = rng.dirichlet(np.full(classes, 0.8)) + 0.01
    params[:, SHARE] = np.log(shares / shares[0])
    return params * model.free


def _rough_climb(likelihood: Likelihood, start: np.ndarray) -> Point:
    """The second grid suits the SDs that the first steps found."""
    for iterations in (15, 300):
        start = _lbfgs(likelihood, start, COARSE, iterations, 1e-8)
    loglik, _, posterior = likelihood(start, likelihood.grids(start, FINE))
    return Point(loglik, likelihood.is_spurious(start, posterior), np.nan, start)


def maximise(likelihood: Likelihood, truth: np.ndarray, seconds: float) -> tuple[Point, int]:
    """The best maximum, spurious only if all are, and how many random starts began within `seconds`."""
    rng, deadline = np.random.default_rng(0), time.process_time() + seconds
    ends = [_rough_climb(likelihood, truth)]
    while time.process_time() < deadline:
        ends.append(_rough_climb(likelihood, random_start(likelihood, rng)))
    leaders: list[Point] = []
    for end in sorted(ends, key=merit, reverse=True):
        if not leaders or (end.loglik < leaders[-1].loglik - 0.02 and end.loglik > leaders[0].loglik - 1):
            leaders.append(end)
    return max((polish(likelihood, end.params) for end in leaders[:LEADERS]), key=merit), len(ends) - 1


def merit(point: Point) -> tuple[bool, float]:
    return not point.spurious, point.loglik
