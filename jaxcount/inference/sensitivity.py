"""How a contrast of two groups moves if those who left differ from what the model expects of them.

This is a delta adjustment. With e a person's expected outcome given their data, and c(delta) its change if
they have left, a group's marginal mean is multiplied by 1 + sum(c) / sum(e), or for a score raised by
mean(c). The variance has three parts: the parameters', that of who left, and their covariance.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from jaxcount.estimation.solution import Solution
from jaxcount.inference.estimates import Estimates
from jaxcount.inference.prediction.margins import logarithm
from jaxcount.inference.prediction.posteriors import condition
from jaxcount.inference.prediction.predictions import posterior_terms
from jaxcount.inference.prediction.targets import Designs, Quantity, Target
from jaxcount.inference.sandwich import Clusters

_STEP = 1e-4
# A tipping point is sought up to this factor either way, or this many SDs of a score.
FARTHEST_FACTOR, FARTHEST_SHIFT = 100, 10
_SEARCH_POINTS = 40


class Group(NamedTuple):
    mean: Quantity
    # The members. For each: their expected outcome, at the estimates and a step along each axis; whether
    # they have left; and the largest mean that they could have.
    persons: np.ndarray
    expected: np.ndarray
    has_left: np.ndarray
    highest: Any


def expected_outcomes(
    target: Target, solution: Solution, persons: np.ndarray, designs: Designs
) -> np.ndarray:
    """[1 + axis, row], for `Group`. Each step moves the persons' posteriors too."""
    estimates, objective, found = target.estimates, solution.objective, []
    for step in (0, *np.moveaxis(estimates.axes, -1, 0)):
        moved = replace(estimates, raw=estimates.raw + _STEP * step)
        posteriors = condition(moved, objective.device, objective.sample, pd.Index([]))
        (terms,) = posterior_terms(replace(target, estimates=moved), posteriors, persons, designs)
        found.append((terms * posteriors.classes[persons]).sum(axis=1))
    return np.array(found)


def influences_of(estimates: Estimates, solution: Solution) -> np.ndarray:
    """[person, axis]: how far each person moves the estimates, for each unit of their weight."""
    flat, curvature = (
        solution.objective.layout.raw_basis.reshape(estimates.raw.size, -1),
        solution.summit.curvature,
    )
    axes = np.linalg.lstsq(flat, estimates.axes.reshape(len(flat), -1))[0] * ~estimates.flat
    return curvature.scores @ axes @ np.linalg.pinv(axes.T @ curvature.information @ axes)


@dataclass(frozen=True)
class Adjustment:
    estimates: Estimates
    # The second is set against the first.
    groups: tuple[Group, Group]
    weights: np.ndarray
    variance_weights: np.ndarray
    influences: np.ndarray
    is_ratio: bool
    # The SD of a score, whose deltas are shifts; None where they are factors.
    unit: float | None
    lowest: float
    clusters: Clusters | None = None

    def contrast(self, deltas: tuple[float, float]) -> tuple[float, float]:
        """Its estimate and standard error. A ratio is on the log scale."""
        means, sampling = [], np.zeros(len(self.weights))
        for sign, group, delta in zip((-1, 1), self.groups, deltas, strict=True):
            mean, own = self._adjusted(group, delta)
            sampling[group.persons] = sign * own / (mean.value if self.is_ratio else 1)
            means.append(logarithm(mean) if self.is_ratio else mean)
        value, slopes = means[1].minus(means[0])
        if self.clusters:
            moves = self._deviations @ slopes + self.clusters.deviations(sampling[:, None])[:, 0]
            is_known = np.isfinite(self.estimates.errors(slopes))
            return float(value), float(np.linalg.norm(moves)) if is_known else np.nan
        shared = 2 * (self.variance_weights * sampling) @ self.influences @ slopes
        variance = self.estimates.errors(slopes) ** 2 + self.variance_weights @ sampling**2 + shared
        return float(value), float(np.sqrt(variance))

    def tipping_point(self, against: float, critical: float) -> float:
        """The second group's delta, nearest to no change, at which |z| passes `critical`; NaN if none."""

        def delta(distance: float) -> float:
            return FARTHEST_FACTOR**distance if self.unit is None else FARTHEST_SHIFT * self.unit * distance

        def excess(distance: float, side: float) -> float:
            value, error = self.contrast((against, delta(distance)))
            return value / error - critical * side

        value, error = self.contrast((against, delta(0)))
        # A clear contrast tips where its own sign is lost, and an unclear one where it gains either.
        sides = [np.sign(value)] if abs(value) > critical * error else [-1, 1]
        for near, far in itertools.pairwise(np.linspace(0, 1, _SEARCH_POINTS + 1)):
            found = [
                brentq(excess, way * near, way * far, (side,))
                for side, way in itertools.product(sides, (-1, 1))
                if excess(way * near, side) * excess(way * far, side) <= 0
            ]
            if found:
                return delta(min(found, key=abs))
        return np.nan

    @cached_property
    def _deviations(self) -> np.ndarray:
        assert self.clusters
        return self.clusters.deviations(self.influences)

    def _adjusted(self, group: Group, delta: float) -> tuple[Quantity, np.ndarray]:
        """The group's mean, and how far each member moves it through their leaving or staying."""
        (value, slopes), expected, weights = group.mean, group.expected, self.weights[group.persons]
        moved = expected * delta if self.unit is None else expected + delta
        changes = group.has_left * (np.clip(moved, self.lowest, group.highest) - expected)
        bases = expected if self.unit is None else np.ones_like(expected)
        ratio, *stepped = changes @ weights / (bases @ weights)
        sampling = (changes[0] - ratio * bases[0]) / (bases[0] @ weights)
        of_ratio = (np.array(stepped) - ratio) / _STEP
        if self.unit is None:
            return Quantity(value * (1 + ratio), slopes * (1 + ratio) + value * of_ratio), value * sampling
        return Quantity(value + ratio, slopes + of_ratio), sampling
