"""One iteration of one start: accelerated EM, with only the class treated as missing.

The M-step is one damped Newton step (Lange's EM gradient algorithm). After a few such steps, BFGS updates
of its curvature take over where EM would crawl. A step stands only if it raises the log-likelihood.
"""

from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxcount.estimation.expectation import Expectation
from jaxcount.likelihood.fusion import unrolled_passes
from jaxcount.likelihood.special import precision

_PLAIN_STEPS = 4
# Coefficients are standardised, so these are distances on the scale of the linear predictor.
_M_STEP_RADIUS = 3.0
_LONGEST_STEP = 2.0
_LEAST_CURVATURE = 0.05


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    ITERATION_LIMIT = 2
    FAILED = 3
    DEGENERATE = 4
    # Not among the finalists of a two-stage schedule.
    STOPPED = 5


class Lane(NamedTuple):
    """One start. With M the M-step's curvature, BFGS's inverse is carried' inverse(M) carried + learned."""

    params: Float[Any, "klass parameter"]
    loglik: Float[Any, "2"]
    gradient: Float[Any, "klass parameter"]
    step: Float[Any, "klass parameter"]
    carried: Float[Any, "flat flat"]
    learned: Float[Any, "flat flat"]
    masses: Float[Any, "klass 2"]
    iterations: Int[Any, ""]
    status: Int[Any, ""]


class Stopping(NamedTuple):
    # Evaluations before the first step, in which carried nodes find their persons.
    settling: Any
    max_iterations: Any
    # On twice the gain that the next step promises.
    tolerance: Any
    # A smaller change of the log-likelihood may be rounding, or the nodes' moving.
    noise: Any


class Space(NamedTuple):
    """The parameters that the model allows."""

    # Orthonormal directions in which the parameters may not move, or zeros.
    held: Float[Any, "flat constraint"] | None
    lower_bounds: Float[Any, " parameter"]


def fresh_lane(params: Array) -> Lane:
    zeros, unit, count = jnp.zeros_like(params), jnp.eye(params.size), jnp.zeros((), np.int32)
    return Lane(
        params,
        jnp.array([-np.inf, 0]),
        zeros,
        zeros,
        unit,
        0 * unit,
        jnp.zeros((len(params), 2)),
        count,
        count,
    )


def iterate(space: Space, stopping: Stopping, lane: Lane, found: Expectation) -> Lane:
    """Given what was `found` one step on: take that step and plan the next, or shorten it."""
    if space.held is not None:
        against = space.held @ (found.gradient.ravel() @ space.held)
        found = found._replace(gradient=found.gradient - against.reshape(found.gradient.shape))
    rise, promised = (found.loglik - lane.loglik).sum(), jnp.vdot(lane.gradient, lane.step)
    # The slopes at its two ends measure a short step's gain where the values cannot.
    is_short = (promised < stopping.noise) & (rise > -20 * stopping.noise)
    gain = jnp.where(is_short, jnp.vdot(lane.gradient + found.gradient, lane.step) / 2, rise)
    finite = jnp.isfinite(found.loglik.sum() + found.gradient.sum() + found.curvature.sum())
    steps = lane.iterations - stopping.settling
    accepted = finite & ((steps <= 0) | (gain >= 1e-4 * promised))

    carried, learned = _learn(lane, found.gradient, promised, accepted & (steps >= _PLAIN_STEPS))
    m_step = _maximise(found, carried @ found.gradient.ravel(), space.held)
    step = (m_step @ carried + learned @ found.gradient.ravel()).reshape(lane.step.shape)
    settled = (
        (steps > 0) & (jnp.vdot(step, found.gradient) < stopping.tolerance) & (gain < 10 * stopping.tolerance)
    )
    # A dying class has almost no curvature, and BFGS would spend every step on it. EM begins afresh.
    lost = accepted & (jnp.abs(step).max() > 10 * _LONGEST_STEP)
    step = jnp.where(steps < 0, 0, _shorten(step, found.gradient, lost & (space.held is None)))
    carried, learned = jnp.where(lost, np.eye(step.size), carried), jnp.where(lost, 0, learned)
    # The peak of the parabola through the failed step.
    shorter = lane.step * jnp.where(finite, jnp.clip(promised / (2 * (promised - gain)), 0.1, 0.5), 0.1)

    moved = lane._replace(
        params=lane.params + lane.step,
        loglik=found.loglik,
        gradient=found.gradient,
        masses=found.masses,
        step=step,
    )
    lane = jax.tree.map(partial(jnp.where, accepted), moved, lane._replace(step=shorter))
    outcomes = {
        Status.ITERATION_LIMIT: steps + 1 >= stopping.max_iterations,
        Status.CONVERGED: jnp.where(accepted, settled, finite & (promised < 1e-3 * stopping.tolerance)),
        Status.DEGENERATE: jnp.any(lane.params < space.lower_bounds[None]),
        # Only a mean that has reached the cap on exponentials gives so low a value.
        Status.FAILED: lane.loglik[0] < -np.exp(precision().largest_exponent) / 10,
    }
    status = jnp.int32(Status.RUNNING)
    for outcome, reached in outcomes.items():
        status = jnp.where(reached, np.int32(outcome), status)
    return lane._replace(carried=carried, learned=learned, iterations=lane.iterations + 1, status=status)


def _shorten(step: Array, gradient: Array, by_class: Array) -> Array:
    """As a whole; or `by_class` if that promises more, so that one class does not hold the others still."""
    lengths = jnp.abs(step).max(axis=1, keepdims=True)
    each, whole = (step * jnp.minimum(1, _LONGEST_STEP / length) for length in (lengths, lengths.max()))
    return jnp.where(by_class & (jnp.vdot(each - whole, gradient) > 0), each, whole)


def _learn(lane: Lane, gradient: Array, promised: Array, wanted: Array) -> tuple[Array, Array]:
    """The BFGS update, with Powell's damping where the log-likelihood is not concave along the step.

    For a step s and a fall y of the gradient, with V = I - y s' / s'y, the inverse H becomes
    V' H V + s s' / s'y. So `carried` gathers the V, and `learned` the rest, and M may change under them.
    """
    step, change = lane.step.ravel(), (lane.gradient - gradient).ravel()
    shortfall = jnp.maximum(0.2 - step @ change / promised, 0)
    change = change + shortfall * lane.gradient.ravel()
    wanted = wanted & (promised > 0)
    change = jnp.where(wanted, change, 0)
    scaled = jnp.where(wanted, step / (step @ change), 0)
    pulled = lane.learned @ change
    mixed = (change @ pulled * scaled + jnp.where(wanted, step, 0)) / 2 - pulled
    carried = lane.carried - jnp.outer(lane.carried @ change, scaled)
    return carried, lane.learned + jnp.outer(mixed, scaled) + jnp.outer(scaled, mixed)


def _maximise(found: Expectation, target: Float[Array, " flat"], held: Array | None) -> Float[Array, " flat"]:
    """Solve with the M-step's curvature, damped so that a class with few members cannot leap."""
    size = found.gradient.shape[1]
    damping = jnp.repeat(jnp.linalg.norm(found.gradient, axis=1) / _M_STEP_RADIUS + _LEAST_CURVATURE, size)
    # One block for each class, or one for all.
    blocks = found.curvature.reshape(-1, *found.curvature.shape[-2:])
    blocks = blocks + damping.reshape(len(blocks), -1, 1) * np.eye(blocks.shape[1])[None]
    targets = target[:, None] if held is None else jnp.concatenate([target[:, None], held], axis=1)
    solved = _solve(blocks, targets.reshape(*blocks.shape[:2], -1)).reshape(targets.shape)
    if held is None:
        return solved[:, 0]
    # Lagrange's multipliers pull the step back until held' step = 0. A column of zeros gets none.
    crossed = held.T @ solved
    multipliers = _solve(crossed[:, 1:] + jnp.diag(~held.any(axis=0)), crossed[:, :1])
    step = solved[:, 0] - solved[:, 1:] @ multipliers[:, 0]
    return step - held @ (step @ held)


def _solve(matrix: Array, targets: Array) -> Array:
    """With `matrix` = L D L', solve L |D| L' x = `targets`, so that the answer always points uphill.

    This is Gauss-Jordan elimination, a whole column at a time.
    """
    size = matrix.shape[-1]
    *_, rows, columns = np.ogrid[
        (*[slice(1)] * (matrix.ndim - 2), slice(size), slice(size + targets.shape[-1]))
    ]

    def eliminate(j: Array, system: Array) -> Array:
        row = lax.dynamic_index_in_dim(system, j, -2)
        pivot = lax.dynamic_index_in_dim(row, j, -1)
        # With the sign of the pivot on the right side alone, rows above see |D| and rows below see D.
        flipped = jnp.where((rows <= j) & (columns >= size), jnp.sign(pivot), 1) * row / pivot
        return jnp.where(rows == j, flipped, system - lax.dynamic_index_in_dim(system, j, -1) * flipped)

    system = jnp.concatenate([matrix, targets], axis=-1)
    return lax.fori_loop(0, size, eliminate, system, unroll=unrolled_passes(size))[..., size:]
