"""Successes out of one trial or of several, whose predictor is the logit of a success."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from scipy.special import expit

from jaxcount.likelihood import special
from jaxcount.likelihood.averages import Given, safe_exp
from jaxcount.likelihood.densities import CountDensity, Density, Etas, Overdispersed, Seen
from jaxcount.likelihood.families.base import CountFamily, Family, log_factorial
from jaxcount.likelihood.quadrature import Rule
from jaxcount.model.distributions import BINARY, InverseRoot
from jaxcount.model.links import LOGIT


class Bernoulli(Family, Density):
    name = "bernoulli"
    title = "Bernoulli"
    link = LOGIT
    support = BINARY

    @property
    def linear_in_y(self) -> bool:
        return True

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return seen.y * etas[0] - special.softplus(etas[0])

    def saturated(self, seen: Seen) -> Etas:
        return (2.2 * seen.y - 1.1,)

    def draw(self, rng: Generator, given: Given) -> np.ndarray:
        return (rng.random(given.eta.shape) < (1 + np.tanh(given.eta / 2)) / 2).astype(np.int64)


class _Bounded(CountFamily, CountDensity):
    link = LOGIT
    needs_trials = True

    def constant(self, seen: Seen) -> np.ndarray:
        return log_factorial(seen.trials) - log_factorial(seen.y) - log_factorial(seen.trials - seen.y)

    def saturated(self, seen: Seen) -> Etas:
        return (special.log((seen.y + 0.5) / (jnp.maximum(seen.trials - seen.y, 0) + 0.5)),)


class Binomial(_Bounded):
    name = "binomial"
    title = "binomial"
    overdispersed = "betabinomial"

    @property
    def linear_in_y(self) -> bool:
        return True

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return seen.y * etas[0] - seen.trials * special.softplus(etas[0])

    def zero_rate(self, seen: Seen, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        return special.vanishing_rate(lambda at: seen.trials * special.softplus(at), eta, exact=True)

    def chance_of_nonzero(self, given: Given) -> np.ndarray:
        return -np.expm1(-given.trials * np.log1p(safe_exp(given.eta)))

    def successive_ratio(self, given: Given) -> Callable[[int], np.ndarray]:
        odds = safe_exp(given.eta)
        return lambda count: odds * np.maximum(given.trials - count, 0) / (count + 1)

    def draw(self, rng: Generator, given: Given) -> np.ndarray:
        return rng.binomial(given.trials.astype(np.int64), expit(given.eta))


class BetaBinomial(_Bounded, Overdispersed):
    """A binomial whose chance has a beta distribution, with a = share * phi and b = (1 - share) * phi."""

    name = "betabinomial"
    title = "beta-binomial"
    dispersion = InverseRoot("phi", "Two trials of one row correlate by 1 / (1 + phi).")
    plain = "binomial"
    reports_inverse = True
    zero_is_all_kernel = False

    def outside(self, seen: Seen, dispersion: Array) -> Array:
        return -special.log_rising_ratio(seen.trials, -dispersion)

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        # The binomial's kernel, and a term for each of a and b that vanishes as phi grows.
        minus_log_failure = special.softplus(etas[0])
        log_b = -minus_log_failure - dispersion
        of_a = special.log_rising_ratio(seen.y, etas[0] + log_b)
        of_b = special.log_rising_ratio(jnp.maximum(seen.trials - seen.y, 0), log_b)
        return seen.y * etas[0] - seen.trials * minus_log_failure + of_a + of_b

    def zero_rate(self, seen: Seen, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        def rate(eta: Array) -> Array:
            of_b = special.log_rising_ratio(seen.trials, -special.softplus(eta) - dispersion)
            return seen.trials * special.softplus(eta) - of_b - self.outside(seen, dispersion)

        return special.vanishing_rate(rate, eta)

    def chance_of_nonzero(self, given: Given) -> np.ndarray:
        trials, phi = given.trials, given.dispersion

        def rate(eta: np.ndarray) -> np.ndarray:
            odds = safe_exp(eta)
            of_phi, of_b = (special.rising_ratio(trials, size, np.log1p) for size in (phi, phi / (1 + odds)))
            return trials * np.log1p(odds) + of_phi - of_b

        return -np.expm1(-special.vanishing_rate_in_numpy(rate, given.eta))

    def successive_ratio(self, given: Given) -> Callable[[int], np.ndarray]:
        a, b = self._shapes(given)

        def ratio(count: int) -> np.ndarray:
            left = np.maximum(given.trials - count, 0)
            return left * (count + a) / ((count + 1) * (np.maximum(left - 1, 0) + b))

        return ratio

    def draw(self, rng: Generator, given: Given) -> np.ndarray:
        return rng.binomial(given.trials.astype(np.int64), rng.beta(*self._shapes(given)))

    def _shapes(self, given: Given) -> tuple[np.ndarray, np.ndarray]:
        odds = safe_exp(given.eta)
        return given.dispersion / (1 + 1 / odds), given.dispersion / (1 + odds)
