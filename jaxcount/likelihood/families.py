"""The outcome distributions. Each gives its density in JAX, and its means and random draws in NumPy.

Overdispersion is the square of its coordinate, like the variance of a random effect, so that the
Poisson limit is an ordinary stationary point and not a boundary for the optimiser.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.random import Generator

from jaxcount.errors import InputError
from jaxcount.likelihood import special
from jaxcount.likelihood.densities import CountDensity, Density, Etas, RowEffect, Truncated
from jaxcount.likelihood.quadrature import Rule
from jaxcount.model.spec import Distribution

# Keeps logarithms finite at the Poisson limit, where it changes a log density by about 1e-10 y.
_LEAST_OVERDISPERSION = 1e-10
_LARGEST_MEAN = 1e15


@dataclass(frozen=True)
class Family(Distribution, ABC):
    """`dispersion` is on its natural scale in the methods that take NumPy arrays."""

    @property
    @abstractmethod
    def density(self) -> Density: ...

    @abstractmethod
    def draw(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray: ...


class CountFamily(Family):
    link = "log"

    @property
    @abstractmethod
    def truncated(self) -> Density: ...

    @abstractmethod
    def chance_of_nonzero(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        """Given every normal effect, that of the row included."""

    @abstractmethod
    def draw_positive(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray: ...


class _ClosedForm(CountFamily, CountDensity):
    @property
    def density(self) -> Density:
        return self

    @property
    def truncated(self) -> Density:
        return Truncated(self)

    def constant(self, y: np.ndarray) -> np.ndarray:
        codes, counts = pd.factorize(y)
        return -np.array([math.lgamma(count + 1) for count in counts])[codes]


class Poisson(_ClosedForm):
    name = "poisson"

    @property
    def linear_in_y(self) -> bool:
        return True

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return y * etas[0] - special.exp(etas[0])

    def zero_rate(self, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        return special.exp(eta), eta

    def chance_of_nonzero(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return -np.expm1(-mean)

    def draw(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return _poisson(rng, np.exp(eta))

    def draw_positive(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        rate = np.exp(eta)
        return 1 + _poisson(rng, rate * _time_after_first_event(rng, rate))


class PoissonLognormal(CountFamily):
    """A Poisson count with a normal effect for each row: the over-dispersed Poisson of Atkins et al."""

    name = "poisson_lognormal"
    dispersion = "sd(row)"
    has_row_effect = True

    @property
    def density(self) -> Density:
        return RowEffect(Poisson())

    @property
    def truncated(self) -> Density:
        return RowEffect(Poisson().truncated)

    def chance_of_nonzero(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return Poisson().chance_of_nonzero(mean, dispersion)

    def draw(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return Poisson().draw(rng, rng.normal(eta, dispersion), dispersion)

    def draw_positive(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return Poisson().draw_positive(rng, rng.normal(eta, dispersion), dispersion)


class _NegativeBinomial(_ClosedForm):
    @abstractmethod
    def gamma_shape(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray: ...

    def prepare(self, coordinate: Array) -> Array:
        """The logarithm of the overdispersion."""
        return jnp.log(coordinate * coordinate + _LEAST_OVERDISPERSION)

    def chance_of_nonzero(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        shape = self.gamma_shape(mean, dispersion)
        return -np.expm1(-shape * np.log1p(mean / shape))

    def draw(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        shape, scale = self._gamma(eta, dispersion)
        return _poisson(rng, rng.gamma(shape, scale))

    def draw_positive(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        # A negative binomial is a Poisson process of log-series bursts: draw the first, then the rest.
        shape, scale = self._gamma(eta, dispersion)
        remaining = _time_after_first_event(rng, shape * np.log1p(scale))
        first = rng.logseries(np.minimum(scale / (1 + scale), 1 - 1 / _LARGEST_MEAN))
        return first + _poisson(rng, rng.gamma(shape * remaining, scale))

    def _gamma(self, eta: np.ndarray, dispersion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.maximum(np.exp(eta), 1e-200)
        shape = self.gamma_shape(mean, dispersion)
        return shape, mean / shape


class NegativeBinomial2(_NegativeBinomial):
    """Variance mean + mean**2 / size."""

    name = "nbinom2"
    dispersion = "size"

    @property
    def is_log_concave(self) -> bool:
        return True

    @property
    def kernel_is_linear(self) -> bool:
        return True

    def natural(self, coordinate: np.ndarray) -> np.ndarray:
        return 1 / (coordinate * coordinate + _LEAST_OVERDISPERSION)

    def coordinate(self, value: float) -> float:
        return np.sqrt(max(1 / value - _LEAST_OVERDISPERSION, 0))

    def gamma_shape(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return dispersion

    def outside(self, y: Array, dispersion: Array) -> Array:
        return special.log_rising_ratio(y, -dispersion)

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return y * etas[0] - (y + special.exp(-dispersion)) * special.softplus(etas[0] + dispersion)

    def zero_rate(self, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        log_variance_ratio = special.softplus(eta + dispersion)
        log_rate = special.log(log_variance_ratio + special.precision().tiny) - dispersion
        return special.exp(-dispersion) * log_variance_ratio, log_rate


class NegativeBinomial1(_NegativeBinomial):
    """Variance mean * (1 + phi)."""

    name = "nbinom1"
    dispersion = "phi"

    def natural(self, coordinate: np.ndarray) -> np.ndarray:
        return coordinate * coordinate + _LEAST_OVERDISPERSION

    def coordinate(self, value: float) -> float:
        return np.sqrt(max(value - _LEAST_OVERDISPERSION, 0))

    def gamma_shape(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return mean / dispersion

    def outside(self, y: Array, dispersion: Array) -> Array:
        return -y * special.softplus(dispersion)

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        rising = special.log_rising_ratio(y, etas[0] - dispersion)
        return rising + y * etas[0] - self.zero_rate(etas[0], dispersion)[0]

    def zero_rate(self, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        log_rate = eta + (jnp.log(special.softplus(dispersion)) - dispersion)
        return special.exp(log_rate), log_rate


class Bernoulli(Family, Density):
    name = "bernoulli"
    link = "logit"

    @property
    def density(self) -> Density:
        return self

    @property
    def linear_in_y(self) -> bool:
        return True

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return y * etas[0] - special.softplus(etas[0])

    def saturated(self, y: Array) -> Etas:
        return (2.2 * y - 1.1,)

    def draw(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return (rng.random(eta.shape) < (1 + np.tanh(eta / 2)) / 2).astype(np.int64)


class Gaussian(Family, Density):
    """The coordinate is the logarithm of the SD, for an outcome scaled to unit variance."""

    name = "gaussian"
    link = "identity"
    dispersion = "sd(residual)"
    least_coordinate: ClassVar[float] = np.log(1e-6)
    is_quadratic = True

    @property
    def density(self) -> Density:
        return self

    def natural(self, coordinate: np.ndarray) -> np.ndarray:
        return np.exp(coordinate)

    def coordinate(self, value: float) -> float:
        return np.log(value)

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.full_like(y, -np.log(2 * np.pi) / 2)

    def outside(self, y: Array, dispersion: Array) -> Array:
        return -dispersion

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        residual = y - etas[0]
        return residual * residual * (special.exp(-2 * dispersion) / -2)

    def saturated(self, y: Array) -> Etas:
        return (y,)

    def draw(self, rng: Generator, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return rng.normal(eta, dispersion)


FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Poisson(),
        NegativeBinomial2(),
        NegativeBinomial1(),
        PoissonLognormal(),
        Bernoulli(),
        Gaussian(),
    )
}


def _poisson(rng: Generator, mean: np.ndarray) -> np.ndarray:
    if not np.all(mean < _LARGEST_MEAN):
        raise InputError(
            f"These parameters give a mean count of {np.max(mean):.3g}, which cannot be simulated. "
            "Coefficients and SDs are on the log scale: make them smaller, or rescale the predictors."
        )
    return rng.poisson(mean)


def _time_after_first_event(rng: Generator, rate: np.ndarray) -> np.ndarray:
    """What is left of a unit interval after a Poisson process's first event, given that it has one."""
    rate = np.maximum(rate, 1e-200)
    return np.maximum(1 + np.log1p(rng.random(rate.shape) * np.expm1(-rate)) / rate, 0)
