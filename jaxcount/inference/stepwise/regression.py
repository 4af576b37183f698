"""Person-level regressions on a class that is weighted or latent, by Newton's method.

The likelihood gives each person's density and its derivatives. What is left is too small to compile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import scipy
from scipy.special import log_softmax

from jaxcount.inference.estimates import FLAT
from jaxcount.inference.stepwise.densities import OutcomeDensity

_MAX_STEPS = 100
_LONGEST_STEP = 2.0
# On the squared distance from the maximum, in standard errors.
_TOLERANCE = 1e-11
_ACCEPTABLE = 1e-5


class Expansion(NamedTuple):
    """Each person's log-likelihood given each class, to second order."""

    logs: np.ndarray  # [person, class]
    scores: np.ndarray  # [person, class, parameter]
    hessian: Callable[[np.ndarray], np.ndarray]  # Summed with weights [person, class].


class Term(Protocol):
    @property
    def start(self) -> np.ndarray: ...

    def expand(self, theta: np.ndarray) -> Expansion: ...


@dataclass(frozen=True)
class Membership:
    """A multinomial logit against the last class. The design's columns should be orthonormal."""

    design: np.ndarray
    classes: int

    @property
    def start(self) -> np.ndarray:
        return np.zeros((self.classes - 1) * self.design.shape[1])

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """[class, column]"""
        return np.pad(theta.reshape(self.classes - 1, -1), ((0, 1), (0, 0)))

    def expand(self, theta: np.ndarray) -> Expansion:
        logs = log_softmax(self.design @ self.coefficients(theta).T, axis=1)
        chances = np.exp(logs)
        residuals = np.eye(self.classes)[:, :-1] - chances[:, None, :-1]
        scores = (residuals[..., None] * self.design[:, None, None, :]).reshape(*logs.shape, -1)
        return Expansion(logs, scores, lambda weights: -outer_sum(scores, chances * weights.sum(1)[:, None]))


@dataclass(frozen=True)
class OutcomeRegression:
    """A generalised linear model in each class."""

    density: OutcomeDensity
    design: np.ndarray
    offset: np.ndarray
    # [class, column, parameter] and [class, parameter]: to the coefficients and to the log dispersions.
    to_coefficients: np.ndarray
    to_spreads: np.ndarray
    start: np.ndarray

    @cached_property
    def _eta_slopes(self) -> np.ndarray:
        return (self.design @ self.to_coefficients).swapaxes(0, 1)

    def eta(self, theta: np.ndarray) -> np.ndarray:
        return self._eta_slopes @ theta + self.offset[:, None]

    def expand(self, theta: np.ndarray) -> Expansion:
        x, s = self._eta_slopes, self.to_spreads
        density = self.density(self.eta(theta), s @ theta)

        def hessian(weights: np.ndarray) -> np.ndarray:
            mixed = np.einsum("ik,ikp->pk", weights * density.by_both, x) @ s
            of_spreads = s.T * (weights * density.by_spread_twice).sum(axis=0) @ s
            return outer_sum(x, weights * density.by_eta_twice) + mixed + mixed.T + of_spreads

        scores = density.by_eta[..., None] * x + density.by_spread[..., None] * s
        return Expansion(density.log, scores, hessian)


def outer_sum(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    flat = vectors.reshape(weights.size, -1)
    return flat.T * weights.ravel() @ flat


@dataclass(frozen=True)
class Optimum:
    theta: np.ndarray
    expansion: Expansion
    # The inverse of the information, zero along the directions `flat` [parameter, direction].
    inverse: np.ndarray
    flat: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Regression:
    """Maximises sum(log(evidence @ likelihoods)) if `latent`, or else sum(evidence @ log(likelihoods))."""

    terms: Sequence[Term]
    weights: np.ndarray
    latent: bool

    def expand(self, theta: np.ndarray) -> Expansion:
        ends = np.cumsum([len(term.start) for term in self.terms])
        parts = [term.expand(own) for term, own in zip(self.terms, np.split(theta, ends[:-1]), strict=True)]
        if len(parts) == 1:
            return parts[0]
        return Expansion(
            np.sum([part.logs for part in parts], axis=0),
            np.concatenate([part.scores for part in parts], axis=2),
            lambda weights: scipy.linalg.block_diag(*(part.hessian(weights) for part in parts)),
        )

    def weigh(self, logs: np.ndarray, evidence: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective, and how much each person counts towards each class's score."""
        if not self.latent:
            return self.weights @ (evidence * logs).sum(axis=1), evidence
        with np.errstate(divide="ignore"):
            joint = np.log(evidence) + logs
        largest = joint.max(axis=1)
        joint = np.exp(joint - largest[:, None])
        totals = joint.sum(axis=1)
        return self.weights @ (largest + np.log(totals)), joint / totals[:, None]

    def scores(self, expansion: Expansion, evidence: np.ndarray) -> np.ndarray:
        """[person, parameter], unweighted."""
        return np.einsum("ik,ikp->ip", self.weigh(expansion.logs, evidence)[1], expansion.scores)

    def solve(self, evidence: np.ndarray, start: np.ndarray | None = None) -> Optimum:
        theta = np.concatenate([term.start for term in self.terms]) if start is None else start
        expansion = self.expand(theta)
        for steps_left in range(_MAX_STEPS, -1, -1):
            gradient, values, vectors = self._principal(expansion, evidence)
            # Each axis is limited alone, so that one estimate on its way to infinity holds up no other.
            step = np.clip(gradient / np.maximum(np.abs(values), 1e-12), -_LONGEST_STEP, _LONGEST_STEP)
            if step @ gradient < _TOLERANCE or not steps_left:
                break
            higher = self._line_search(theta, vectors @ step, expansion, evidence)
            if higher is None:
                break
            theta, expansion = higher
        flat = values < FLAT
        inverse = vectors[:, ~flat] / values[~flat] @ vectors[:, ~flat].T
        converged = bool(step @ gradient < _ACCEPTABLE and values[0] > -FLAT)
        return Optimum(theta, expansion, inverse, vectors[:, flat], converged)

    def _principal(self, expansion: Expansion, evidence: np.ndarray) -> tuple[np.ndarray, ...]:
        """The gradient and the information along the information's principal axes, and those axes."""
        weights = self.weights[:, None] * self.weigh(expansion.logs, evidence)[1]
        scores, information = self.scores(expansion, evidence), -expansion.hessian(weights)
        if self.latent:
            information -= outer_sum(expansion.scores - scores[:, None], weights)
        values, vectors = np.linalg.eigh(information)
        return self.weights @ scores @ vectors, values, vectors

    def _line_search(
        self, theta: np.ndarray, step: np.ndarray, here: Expansion, evidence: np.ndarray
    ) -> tuple[np.ndarray, Expansion] | None:
        height = self.weigh(here.logs, evidence)[0]
        for halvings in range(20):
            trial = theta + step / 2**halvings
            with np.errstate(all="ignore"):
                there = self.expand(trial)
                gain = self.weigh(there.logs, evidence)[0] - height
            # Beyond this, squared scores overflow.
            if gain > 0 and np.abs(there.scores).max() < 1e100:
                return trial, there
        return None
