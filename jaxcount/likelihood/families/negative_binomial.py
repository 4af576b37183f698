"""Poisson counts whose means have a gamma distribution."""

from abc import abstractmethod
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from jaxcount.likelihood import special
from jaxcount.likelihood.averages import Given, safe_exp
from jaxcount.likelihood.densities import CountDensity, Etas, Overdispersed, Seen
from jaxcount.likelihood.families.base import LARGEST_MEAN, UnboundedFamily, drawable
from jaxcount.likelihood.families.poisson import time_after_first_event
from jaxcount.likelihood.quadrature import Rule
from jaxcount.model.distributions import InverseRoot, Root


class _NegativeBinomial(UnboundedFamily, Overdispersed, CountDensity):
    plain = "poisson"

    @abstractmethod
    def gamma_shape(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray: ...

    def minus_log_zero(self, given: Given) -> np.ndarray:
        shape, scale = self._gamma(given)
        return shape * np.log1p(scale)

    def successive_ratio(self, given: Given) -> Callable[[int], np.ndarray]:
        shape, scale = self._gamma(given)
        chance = scale / (1 + scale)
        return lambda count: chance * ((count + shape) / (count + 1))

    def draw(self, rng: Generator, given: Given) -> np.ndarray:
        return rng.poisson(drawable(rng.gamma(*self._gamma(given))))

    def draw_positive(self, rng: Generator, given: Given) -> np.ndarray:
        # A negative binomial is a Poisson process of log-series bursts: draw the first, then the rest.
        shape, scale = self._gamma(given)
        remaining = time_after_first_event(rng, shape * np.log1p(scale))
        first = rng.logseries(np.minimum(scale / (1 + scale), 1 - 1 / LARGEST_MEAN))
        return first + rng.poisson(drawable(rng.gamma(shape * remaining, scale)))

    def _gamma(self, given: Given) -> tuple[np.ndarray, np.ndarray]:
        mean = safe_exp(given.eta)
        shape = self.gamma_shape(mean, given.dispersion)
        return shape, mean / shape


class NegativeBinomial2(_NegativeBinomial):
    name = "nbinom2"
    title = "negative binomial (NB2)"
    dispersion = InverseRoot("size", "The variance is mean + mean^2 / size; Mplus and Stata print 1 / size.")
    reports_inverse = True

    @property
    def is_log_concave(self) -> bool:
        return True

    @property
    def kernel_is_linear(self) -> bool:
        return True

    def gamma_shape(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return dispersion

    def outside(self, seen: Seen, dispersion: Array) -> Array:
        return special.log_rising_ratio(seen.y, -dispersion)

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return seen.y * etas[0] - (seen.y + special.exp(-dispersion)) * special.softplus(etas[0] + dispersion)

    def zero_rate(self, seen: Seen, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        log_variance_ratio = special.softplus(eta + dispersion)
        log_rate = special.log(log_variance_ratio + special.precision().tiny) - dispersion
        return special.exp(-dispersion) * log_variance_ratio, log_rate


class NegativeBinomial1(_NegativeBinomial):
    name = "nbinom1"
    title = "negative binomial (NB1)"
    dispersion = Root("phi", "The variance is mean * (1 + phi).")

    def gamma_shape(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return mean / dispersion

    def outside(self, seen: Seen, dispersion: Array) -> Array:
        return -seen.y * special.softplus(dispersion)

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        rising = special.log_rising_ratio(seen.y, etas[0] - dispersion)
        return rising + seen.y * etas[0] - self.zero_rate(seen, etas[0], dispersion)[0]

    def zero_rate(self, seen: Seen, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        log_rate = eta + (jnp.log(special.softplus(dispersion)) - dispersion)
        return special.exp(log_rate), log_rate
