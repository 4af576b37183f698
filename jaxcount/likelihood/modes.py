"""Posterior modes and curvatures of standardised random effects, for a whole batch at once.

The matrices are at most 4 x 4 and lead their arrays, so the algebra is elementwise and fuses.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

Vector = Float[Array, "effect *batch"]
Matrix = Float[Array, "effect effect *batch"]


class Expansion(NamedTuple):
    """A log density at a point: its value, gradient and negative Hessian."""

    value: Float[Array, "*batch"]
    slope: Vector
    precision: Any


# (inputs, data, point)
Expand = Callable[[PyTree, PyTree, Vector], Expansion]

_TOLERANCE = 1e-6
_MAX_STEPS = 100
# The prior alone gives every pivot 1, so only a density that is not log-concave can fall below it.
SMALLEST_PIVOT = 1e-2


def times(matrix: Matrix, vector: Vector) -> Vector:
    return jnp.sum(matrix * vector[None], axis=1)


def transposed_times(matrix: Matrix, vector: Vector) -> Vector:
    return jnp.sum(matrix * vector[:, None], axis=0)


def sandwich(left: Matrix, middle: Matrix, right: Matrix) -> Matrix:
    """left' middle right"""
    return jnp.sum(left[:, :, None] * jnp.sum(middle[:, :, None] * right[None], axis=1)[:, None], axis=0)


def log_prior(u: Vector) -> Array:
    return -jnp.sum(u * u, axis=0) / 2


def expand_prior(u: Vector) -> Expansion:
    return Expansion(log_prior(u), -u, _identity(u))


def factor_inverse(precision: Matrix, floor: float | Array) -> tuple[Matrix, Vector]:
    """Unit lower triangular `basis` and `pivots` with inverse(precision) = basis diag(1 / pivots) basis'."""
    size = len(precision)
    basis = jnp.broadcast_to(_identity(precision[0]), precision.shape)
    for j in range(size - 1, 0, -1):
        earlier = (np.arange(size) < j).reshape(-1, *[1] * (precision.ndim - 2))
        ratios = earlier * precision[j] / _at_least(precision[j, j], floor)
        precision = precision - precision[:, j, None] * ratios[None]
        basis = basis - basis[:, j, None] * ratios[None]
    return basis, _at_least(jnp.sum(precision * _identity(precision[0]), axis=1), floor)


def _at_least(pivot: Array, floor: float | Array) -> Array:
    # Unlike `maximum`, this keeps the whole derivative when a pivot is exactly at its floor.
    return jnp.where(pivot < floor, floor, pivot)


def _identity(vector: Vector) -> np.ndarray:
    return np.eye(len(vector)).reshape(len(vector), len(vector), *[1] * (vector.ndim - 1))


def solve(precision: Matrix, slope: Vector) -> Vector:
    basis, pivots = factor_inverse(precision, SMALLEST_PIVOT)
    return times(basis, transposed_times(basis, slope) / pivots)


class _Climb(NamedTuple):
    point: Vector
    value: Array
    step: Vector
    taken: Array


def find_mode(expand: Callable[[Vector], Expansion], start: Vector, reach: Callable[[Vector], Array]) -> Vector:
    """Newton's method with backtracking, and no derivatives.

    `reach` gives how far a step moves the linear predictors.
    """

    def unfinished(climb: _Climb) -> Array:
        moving = jnp.any(jnp.abs(climb.step) > _TOLERANCE)
        return (climb.taken == 0) | (moving & (climb.taken < _MAX_STEPS))

    def advance(climb: _Climb) -> _Climb:
        trial = climb.point + climb.step
        value, slope, precision = expand(trial)
        step = solve(precision, slope)
        # Newton's step up an exponential overshoots exponentially, so long steps are shortened.
        step = step * jnp.minimum(1, 3 / (2 + reach(step)))
        better = value >= climb.value - 1e-11 * jnp.abs(climb.value)
        return _Climb(
            jnp.where(better, trial, climb.point),
            jnp.where(better, value, climb.value),
            jnp.where(better, step, climb.step / 4),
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
    return mode, solve(here.precision, change.slope)
