"""Posterior modes of standardised random effects, for a whole batch at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from jaxcount.likelihood.matrices import (
    Vector,
    factor_inverse,
    identity,
    inverse_root,
    solve,
    times,
    transposed_times,
)


class Expansion(NamedTuple):
    """A log density at a point: its value, gradient and negative Hessian."""

    value: Float[Array, "*batch"]
    slope: Vector
    precision: Any


# (inputs, data, point)
Expand = Callable[[PyTree, PyTree, Vector], Expansion]

_TOLERANCE = 1e-6
# Down an exponential a step is about one unit long, and a predictor can start hundreds too high.
_MAX_STEPS = 400


def log_prior(u: Vector) -> Array:
    return -jnp.sum(u * u, axis=0) / 2


def expand_prior(u: Vector) -> Expansion:
    return Expansion(log_prior(u), -u, identity(u))


class _Climb(NamedTuple):
    point: Vector
    value: Array
    step: Vector
    taken: Array


def find_mode(
    expand: Callable[[Vector], Expansion], start: Vector, reach: Callable[[Vector], Array]
) -> Vector:
    """Newton's method with backtracking, and no derivatives.

    `reach` gives how far a step moves the linear predictors.
    """

    def unfinished(climb: _Climb) -> Array:
        moving = jnp.any(jnp.abs(climb.step) > _TOLERANCE)
        return (climb.taken == 0) | (moving & (climb.taken < _MAX_STEPS))

    def advance(climb: _Climb) -> _Climb:
        trial = climb.point + climb.step
        value, slope, precision = expand(trial)
        basis, pivots = factor_inverse(precision)
        step = times(basis, transposed_times(basis, slope) / pivots)
        # Newton's step up an exponential overshoots exponentially, so long steps are shortened.
        step = step * jnp.minimum(1, 3 / (2 + reach(step)))[None]
        better = value >= climb.value - 1e-11 * jnp.abs(climb.value)
        return _Climb(
            jnp.where(better[None], trial, climb.point),
            jnp.where(better, value, climb.value),
            jnp.where(better[None], step, climb.step / 4),
            climb.taken + 1,
        )

    first = _Climb(start, jnp.full(start.shape[1:], -1e300), jnp.zeros_like(start), jnp.int32(0))
    last = lax.while_loop(unfinished, advance, first)
    return last.point + last.step


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def track_mode(expand: Expand, inputs: PyTree, data: PyTree, mode: Vector) -> Vector:
    """The same mode, with derivatives of every order in `inputs`, by the implicit function theorem."""
    return mode


@track_mode.defjvp
def _track_mode_jvp(expand: Expand, primals: tuple, tangents: tuple) -> tuple[Vector, Vector]:
    inputs, data, _ = primals
    mode = track_mode(expand, *primals)
    here, change = jax.jvp(lambda at: expand(at, data, mode), (inputs,), (tangents[0],))
    return mode, solve(inverse_root(here.precision), change.slope)
