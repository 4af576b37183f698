"""A Poisson count with a normal effect of its own, which is integrated out row by row."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcount.likelihood import special
from jaxcount.likelihood.densities import Density, Etas, Seen, Truncated, Wrapper
from jaxcount.likelihood.derivatives import elementwise, expand
from jaxcount.likelihood.fusion import stored
from jaxcount.likelihood.quadrature import Rule, log_node_sum

_TRUNCATED_STEPS, _TAIL_STEPS = 4, 8


@dataclass(frozen=True)
class RowEffect(Wrapper):
    """Around a Poisson count, which may be truncated or top-coded. The effect's SD is the dispersion."""

    @property
    def is_log_concave(self) -> bool:
        return False

    def prepare_log(self, log_dispersion: Array) -> Array:
        return special.exp(log_dispersion)

    def for_kernel(self, dispersion: Array) -> Any:
        return dispersion

    def kernel(self, seen: Seen, etas: Etas, dispersion: Array, row_rule: Rule | None) -> Array:
        return elementwise(self._integrate)((seen.y, row_rule), etas[0], dispersion)

    def guide(self, seen: Seen, etas: Etas, dispersion: Array, laplace: Array | bool) -> Array:
        """Laplace's approximation to the row's integral.

        One Laplace approximation over person and row effects together is centred on their joint mode,
        which the row's own determinant does not move.
        """
        variance = dispersion * dispersion
        value, slope, curvature = _expand(
            self.inner, seen.y, _row_mode(self.inner, seen.y, etas[0], variance)
        )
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
    return inner.kernel(Seen(y), (eta + sd * effect,), sd, None) - effect * effect / 2, None


def _expand(inner: Density, y: Array, log_mean: Array) -> tuple[Array, Array, Array]:
    """The kernel and two derivatives. For a count, those are y less the mean, and minus the variance."""
    if inner.is_tail:
        value, slopes, curvatures = expand(
            lambda at: inner.kernel(Seen(y), at, log_mean, None), (log_mean,), [0]
        )
        return value, slopes[0], jnp.minimum(curvatures[0, 0], 0)
    value = inner.kernel(Seen(y), (log_mean,), log_mean, None)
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

    is_truncated = isinstance(inner, Truncated)
    guess = special.poisson_normal_mode(jnp.maximum(y - 1, 0) if is_truncated else y, eta, variance)
    if inner.is_tail:
        return lax.fori_loop(0, _TAIL_STEPS, newton, jnp.maximum(guess, eta))
    return (
        lax.fori_loop(0, _TRUNCATED_STEPS, newton, guess)
        if is_truncated
        else stored(newton(y, stored(guess)))
    )


@_row_mode.defjvp
def _row_mode_jvp(inner: Density, primals: Etas, tangents: Etas) -> tuple[Array, Array]:
    y, _, variance = primals
    mode = _row_mode(inner, *primals)
    _, slope, curvature = _expand(inner, y, mode)
    shrinkage = 1 / (1 - variance * curvature)
    return mode, shrinkage * (tangents[1] + slope * tangents[2])
