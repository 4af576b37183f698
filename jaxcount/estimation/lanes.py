"""The compiled part of the search: a queue of starts runs through lanes, which are refilled on the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from jaxcount.estimation.em import Lane, Space, Status, Stopping, fresh_lane, iterate
from jaxcount.estimation.expectation import View, empty_working, expect
from jaxcount.likelihood.mixture import Panel, Rules


class Problem(NamedTuple):
    # For each bucket, with a leading axis of chunks.
    panels: tuple[Panel, ...]
    space: Space


class Controls(NamedTuple):
    rules: Rules
    view: View
    stopping: Stopping


class _State(NamedTuple):
    lanes: Lane
    working: PyTree
    # Each lane's place in the queue. Past its end, the lane is idle.
    places: Int[Array, " lane"]
    ends: Float[Array, "start field"]


def converge(
    problem: Problem,
    starts: Float[Array, "turn lane klass parameter"],
    count: Int[Any, ""],
    controls: Controls,
) -> Float[Array, "start field"]:
    """Where each of the first `count` starts ends, as `unpack_ends` reads it. No start affects another."""
    queue, width = lax.collapse(starts, 0, 2), starts.shape[1]

    def advance(state: _State) -> _State:
        lanes = state.lanes
        trial, fresh = lanes.params + lanes.step, lanes.iterations == 0
        found, working = expect(trial, problem.panels, controls.rules, controls.view, state.working, fresh)
        lanes = jax.vmap(partial(iterate, problem.space, controls.stopping))(lanes, found)
        ends = state.ends.at[state.places].set(jax.vmap(_pack_end)(lanes), mode="drop", unique_indices=True)
        finished = lanes.status != Status.RUNNING
        places = jnp.where(finished, state.places.max() + jnp.cumsum(finished), state.places)
        return _State(jax.vmap(refill)(lanes, finished, places), working, places, ends)

    def refill(lane: Lane, finished: Array, place: Array) -> Lane:
        return jax.tree.map(partial(jnp.where, finished), fresh_lane(queue.at[place].get(mode="clip")), lane)

    lanes = jax.vmap(fresh_lane)(starts[0])
    ends = jnp.zeros((len(queue), jax.eval_shape(jax.vmap(_pack_end), lanes).shape[1]))
    first = _State(lanes, empty_working(problem.panels, width), jnp.arange(width), ends)
    return lax.while_loop(lambda state: state.places.min() < count, advance, first).ends


def _pack_end(lane: Lane) -> Float[Array, " field"]:
    counts = jnp.stack([lane.iterations, lane.status])
    return jnp.concatenate([lane.loglik, counts, jnp.concatenate([lane.masses, lane.params], axis=1).ravel()])


def unpack_ends(packed: Any, classes: int) -> dict[str, Any]:
    by_class = packed[:, 4:].reshape(len(packed), classes, (packed.shape[1] - 4) // classes)
    return {
        "params": by_class[:, :, 2:],
        "loglik": packed[:, :2].sum(axis=1),
        "masses": by_class[:, :, :2],
        "iterations": packed[:, 2].astype(int),
        "status": packed[:, 3].astype(int),
    }
