"""The compiled part of the search: a queue of starts runs through lanes, which are refilled on the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from jaxcount.estimation.em import Lane, Space, Status, Stopping, fresh_lane, iterate
from jaxcount.estimation.expectation import Trials, View, empty_working, expect
from jaxcount.estimation.stacks import Stack
from jaxcount.likelihood.mixture import Rules


class Problem(NamedTuple):
    # For each bucket.
    stacks: tuple[Stack, ...]
    space: Space


class Queue(NamedTuple):
    """Its first `count` starts are real."""

    params: Float[Any, "start klass parameter"]
    # The start's data set, and then the fields of its `Stopping`.
    orders: Float[Any, "start field"]
    count: Int[Any, ""]


class Controls(NamedTuple):
    rules: Rules
    # None for all persons.
    view: View | None


class State(NamedTuple):
    lanes: Lane
    working: PyTree
    # Each lane's place in the queue. Past its end, the lane is idle.
    places: Int[Array, " lane"]
    last_place: Int[Array, ""]
    # As `unpack_ends` reads them.
    ends: Float[Array, "start field"]


def begin(problem: Problem, queue: Queue, *, width: int) -> State:
    lanes = jax.vmap(fresh_lane)(queue.params[:width])
    ends = jnp.zeros((len(queue.params), jax.eval_shape(jax.vmap(_pack_end), lanes).shape[1]))
    places = jnp.arange(width, dtype=np.int32)
    return State(lanes, empty_working(problem.stacks, width), places, places[-1], ends)


def converge(
    problem: Problem,
    queue: Queue,
    controls: Controls,
    state: State | None,
    *,
    width: int,
    kept: int,
    steering: int,
) -> State | Float[Array, "start field"]:
    """Until only `kept` starts still run, and their state; or with 0, to the ends of all starts.

    No start affects another. `steering` is as `expect` takes it.
    """

    def advance(state: State) -> State:
        lanes, (datasets, *stopping) = state.lanes, queue.orders.at[state.places].get(mode="clip").T
        trials = Trials(lanes.params + lanes.step, datasets.astype(np.int32), lanes.iterations == 0)
        found, working = expect(trials, problem.stacks, *controls, state.working, steering)
        lanes = jax.vmap(partial(iterate, problem.space))(Stopping(*stopping), lanes, found)
        ends = state.ends.at[state.places].set(jax.vmap(_pack_end)(lanes), mode="drop", unique_indices=True)
        finished = lanes.status != Status.RUNNING
        later = state.last_place + jnp.cumsum(finished, dtype=np.int32)
        places = jnp.where(finished, later, state.places)
        return State(jax.vmap(refill)(lanes, finished, places), working, places, later[-1], ends)

    def refill(lane: Lane, finished: Array, place: Array) -> Lane:
        fresh = fresh_lane(queue.params.at[place].get(mode="clip"))
        return jax.tree.map(partial(jnp.where, finished), fresh, lane)

    first = state or begin(problem, queue, width=width)
    last = lax.while_loop(lambda state: jnp.sum(state.places < queue.count) > kept, advance, first)
    if not kept:
        return last.ends
    running = jnp.argsort(last.places)[:kept]
    return last._replace(
        lanes=jax.tree.map(lambda leaf: leaf[running], last.lanes),
        working=jax.tree.map(lambda leaf: leaf[:, running], last.working),
        places=last.places[running],
    )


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
