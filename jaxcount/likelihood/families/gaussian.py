"""A normal outcome, which may be censored on either side."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from scipy.special import ndtr

from jaxcount.likelihood import special
from jaxcount.likelihood.averages import CENTRE, VALUE, Factor, Given
from jaxcount.likelihood.densities import Density, Etas, Seen
from jaxcount.likelihood.families.base import Family, Limits
from jaxcount.likelihood.quadrature import Rule
from jaxcount.model.distributions import REALS, Logarithm
from jaxcount.model.links import IDENTITY


class Gaussian(Family, Density):
    """Its density takes the logarithm of the SD, for an outcome scaled to unit variance."""

    name = "gaussian"
    title = "Gaussian"
    link = IDENTITY
    support = REALS
    dispersion = Logarithm("sd(residual)", start=-0.5, least=np.log(1e-6))
    limits = ("floor", "ceiling")
    is_normal = True
    is_quadratic = True

    def constant(self, seen: Seen) -> np.ndarray:
        return np.full_like(seen.y, -np.log(2 * np.pi) / 2)

    def outside(self, seen: Seen, dispersion: Array) -> Array:
        return -dispersion

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        residual = seen.y - etas[0]
        return residual * residual * (special.exp(-2 * dispersion) / -2)

    def saturated(self, seen: Seen) -> Etas:
        return (seen.y,)

    def draw(self, rng: Generator, given: Given) -> np.ndarray:
        return rng.normal(given.eta, given.dispersion)

    def mean(self, given: Given) -> np.ndarray:
        return given.eta

    def average(self, sign: int, moments: np.ndarray, slopes: bool) -> np.ndarray:
        result = np.zeros((1 + len(moments) * slopes, moments.shape[1]))
        result[CENTRE] = 1
        result[VALUE] = moments[CENTRE]
        return result

    def tail(self, limit: float, is_upper: bool) -> Density:
        return _NormalTail(is_upper)

    def censored_mean(self, limits: Limits) -> Factor:
        def excess(gap: np.ndarray, sd: np.ndarray) -> np.ndarray:
            """The mean of max(x, 0), for a normal x with the mean `gap`."""
            return gap * ndtr(gap / sd) + sd * np.exp(-((gap / sd) ** 2) / 2) / np.sqrt(2 * np.pi)

        def mean(given: Given) -> np.ndarray:
            eta, sd, _ = given
            # From the floor, so that a mean just above it keeps its digits.
            raised = limits.floor + excess(eta - limits.floor, sd) if np.isfinite(limits.floor) else eta
            return raised - excess(eta - limits.ceiling, sd) if np.isfinite(limits.ceiling) else raised

        return Factor(mean, np.reciprocal)


@dataclass(frozen=True)
class _NormalTail(Density):
    """The chance of y or beyond, where y is the limit."""

    is_upper: bool

    @property
    def is_log_concave(self) -> bool:
        return True

    def saturated(self, seen: Seen) -> Etas:
        return (seen.y,)

    def outside(self, seen: Seen, dispersion: Array) -> Array:
        return jnp.zeros_like(dispersion)

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        inside = etas[0] - seen.y if self.is_upper else seen.y - etas[0]
        return special.log_normal_cdf(inside * special.exp(-dispersion))
