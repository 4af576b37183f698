"""What the likelihood needs of one row's distribution, and the wrappers that any count family can take.

A log density is `constant + outside + kernel`: a part free of parameters, a part free of the linear
predictors, and the rest. Only the kernel is computed at every quadrature node.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.likelihood import special
from jaxcount.likelihood.derivatives import elementwise
from jaxcount.likelihood.fusion import stored
from jaxcount.likelihood.quadrature import Rule, log_node_sum

Etas = tuple[Array, ...]


class Density(ABC):
    zeros_have_two_peaks: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False

    @property
    def is_log_concave(self) -> bool:
        """In the linear predictor. An exponential family is, under its natural link."""
        return self.linear_in_y or self.is_quadratic

    @property
    def linear_in_y(self) -> bool:
        """Whether rows with one design can be merged into their mean count."""
        return False

    @property
    def kernel_is_linear(self) -> bool:
        """In y, for y above zero."""
        return self.linear_in_y

    def saturated(self, y: Array) -> Etas:
        """Finite linear predictors that fit y closely."""
        return (special.log(y + 0.5),)

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.zeros_like(y)

    def prepare(self, coordinate: Array) -> Array:
        """The dispersion as the methods below take it, from its unconstrained coordinate."""
        return coordinate

    def outside(self, y: Array, dispersion: Array) -> Array:
        return jnp.zeros_like(dispersion)

    @abstractmethod
    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array: ...

    def guide(self, y: Array, etas: Etas, dispersion: Array, laplace: Array | bool) -> Array:
        """The kernel, or a cheap stand-in, for placing the nodes of the person effects."""
        return self.kernel(y, etas, dispersion, None)


class CountDensity(Density):
    @abstractmethod
    def zero_rate(self, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        """-log P(y = 0), and its logarithm."""


@dataclass(frozen=True)
class _Wrapper(Density):
    inner: Density

    def constant(self, y: np.ndarray) -> np.ndarray:
        return self.inner.constant(y)

    def prepare(self, coordinate: Array) -> Array:
        return self.inner.prepare(coordinate)

    def outside(self, y: Array, dispersion: Array) -> Array:
        return self.inner.outside(y, dispersion)


@dataclass(frozen=True)
class Truncated(_Wrapper):
    """The counts above zero of a hurdle model."""

    inner: CountDensity

    @property
    def linear_in_y(self) -> bool:
        return self.inner.linear_in_y

    @property
    def kernel_is_linear(self) -> bool:
        return self.inner.kernel_is_linear

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        log_nonzero = special.log_nonzero(*self.inner.zero_rate(etas[0], dispersion))
        return self.inner.kernel(y, etas, dispersion, row_rule) - log_nonzero


@dataclass(frozen=True)
class Inflated(_Wrapper):
    """Structural zeros mixed in. The second predictor is their logit."""

    zeros_have_two_peaks: ClassVar[bool] = True

    @property
    def kernel_is_linear(self) -> bool:
        return self.inner.kernel_is_linear

    def saturated(self, y: Array) -> Etas:
        return (*self.inner.saturated(y), jnp.full_like(y, -1))

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return self._inflate(y, etas[1], self.inner.kernel(y, etas, dispersion, row_rule))

    def guide(self, y: Array, etas: Etas, dispersion: Array, laplace: Array | bool) -> Array:
        return self._inflate(y, etas[1], self.inner.guide(y, etas, dispersion, laplace))

    def _inflate(self, y: Array, logit: Array, count_kernel: Array) -> Array:
        # At y = 0 a count family's kernel is its whole log density.
        either = special.log_add_exp(logit, count_kernel)
        return jnp.where(y == 0, either, count_kernel) - special.softplus(logit)


@dataclass(frozen=True)
class RowEffect(_Wrapper):
    """A Poisson or truncated Poisson count with its own normal effect, whose SD is the dispersion."""

    def kernel(self, y: Array, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return elementwise(self._integrate)((y, row_rule), etas[0], dispersion)

    def guide(self, y: Array, etas: Etas, dispersion: Array, laplace: Array | bool) -> Array:
        """Laplace's approximation to the row's integral.

        One Laplace approximation over person and row effects together is centred on their joint mode,
        which the row's own determinant does not move.
        """
        variance = dispersion * dispersion
        value, slope, curvature = _expand(self.inner, y, _row_mode(self.inner, y, etas[0], variance))
        determinant = special.log(1 - variance * curvature)
        return value - (variance * slope * slope + (1.0 - laplace) * determinant) / 2

    def _integrate(self, data: tuple[Array, Rule], eta: Array, sd: Array) -> Array:
        y, rule = data
        _, slope, curvature = _expand(self.inner, y, _row_mode(self.inner, y, eta, sd * sd))
        scale = lax.rsqrt(1 - sd * sd * curvature)
        inputs = (eta, sd, sd * slope, scale)
        return log_node_sum(partial(_row_joint, self.inner), 1, inputs, y, rule)[0] + special.log(scale)


def _row_joint(inner: Density, inputs: Etas, y: Array, node: Array) -> tuple[Array, None]:
    eta, sd, centre, scale = inputs
    effect = centre + scale * node[0]
    return inner.kernel(y, (eta + sd * effect,), sd, None) - effect * effect / 2, None


def _expand(inner: Density, y: Array, log_mean: Array) -> tuple[Array, Array, Array]:
    """A Poisson-type kernel and its first two derivatives: y less the mean, and minus the variance."""
    value = inner.kernel(y, (log_mean,), log_mean, None)
    rate = special.exp(log_mean)
    if not isinstance(inner, Truncated):
        return value, y - rate, -rate
    above_one = special.share_above_one(rate, log_mean)
    mean = rate + 1 - above_one
    return value, y - mean, -mean * above_one


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _row_mode(inner: Density, y: Array, eta: Array, variance: Array) -> Array:
    """The log mean at the mode of the row's effect."""

    def newton(_: Array, mode: Array) -> Array:
        _, slope, curvature = _expand(inner, y, mode)
        return mode + (eta + variance * slope - mode) / (1 - variance * curvature)

    if isinstance(inner, Truncated):
        return lax.fori_loop(0, 4, newton, special.poisson_normal_mode(jnp.maximum(y - 1, 0), eta, variance))
    return stored(newton(y, stored(special.poisson_normal_mode(y, eta, variance))))


@_row_mode.defjvp
def _row_mode_jvp(inner: Density, primals: Etas, tangents: Etas) -> tuple[Array, Array]:
    y, _, variance = primals
    mode = _row_mode(inner, *primals)
    _, slope, curvature = _expand(inner, y, mode)
    shrinkage = 1 / (1 - variance * curvature)
    return mode, shrinkage * (tangents[1] + slope * tangents[2])
