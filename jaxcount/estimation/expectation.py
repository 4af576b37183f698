"""The E-step of many starts at once, on all persons or on a fold of them."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from jaxcount.estimation.stacks import Stack
from jaxcount.likelihood.mixture import Evaluation, Panel, Rules, evaluate_carried, evaluate_twice
from jaxcount.likelihood.terms import every

# Of the curvature from scores. Their outer product alone is singular wherever two classes are alike.
_DIAGONAL_SHARE = 0.1


class View(NamedTuple):
    """Of each bucket, `count` chunks from `first` on, whose persons each count `weight` times."""

    first: Int[Any, " bucket"]
    count: Int[Any, " bucket"]
    weight: Float[Any, " bucket"]


class Trials(NamedTuple):
    """Where each lane is evaluated. A fresh one carries nothing over."""

    params: Float[Array, "lane klass parameter"]
    dataset: Int[Array, " lane"]
    is_fresh: Bool[Array, " lane"]


class Expectation(NamedTuple):
    # Whole and fractional parts, summed apart so that float32 keeps the decimals.
    loglik: Float[Any, "2"]
    gradient: Float[Any, "klass parameter"]
    # Stands in for minus the Hessian: [class, parameter, parameter], or one matrix over all classes.
    curvature: Any
    # Each class's posterior mass, and that mass tilted by person: a fingerprint of the posteriors.
    masses: Float[Any, "klass 2"]


def empty_working(stacks: tuple[Stack, ...], lanes: int) -> PyTree:
    """Room for the working predictors that the lanes carry: for each bucket, [chunk, lane, ...]."""
    shapes = jax.eval_shape(lambda: tuple(jax.vmap(Panel.first_working)(own.panel(0)) for own in stacks))
    return jax.tree.map(lambda leaf: jnp.zeros((leaf.shape[0], lanes, *leaf.shape[1:])), shapes)


def expect(
    trials: Trials, stacks: tuple[Stack, ...], rules: Rules, view: View | None, working: PyTree, steering: int
) -> tuple[Expectation, PyTree]:
    """With `steering`, the curvature comes from about so many of each chunk's persons."""
    lanes, classes, size = trials.params.shape

    def of_lane(chunk: Stack, trial: Trials, working: PyTree) -> tuple[Expectation, PyTree]:
        panel = chunk.panel(trial.dataset)
        if not panel.seeks_modes:
            found = evaluate_twice(trial.params, panel, rules, panel.zero_modes(classes))
            return _summarise(found, panel, _from_hessians), working
        step = max(len(panel.weight) // steering, 1) if steering else 1
        working = jax.tree.map(partial(jnp.where, trial.is_fresh), panel.first_working(), working)
        found, working = evaluate_carried(trial.params, panel, rules, working, step)
        return _summarise(found, panel, partial(_from_scores, step=step)), working

    def of_bucket(stack: Stack, working: PyTree, first: Any, count: Any, weight: Any) -> tuple:
        def of_chunk(index: Array | int, working: PyTree) -> tuple[Expectation, PyTree]:
            def pick(leaf: Array, axis: int = 0) -> Array:
                return lax.dynamic_index_in_dim(leaf, index, axis, keepdims=False)

            found, own = jax.vmap(partial(of_lane, stack.by_chunk(pick)))(trials, jax.tree.map(pick, working))
            return found, jax.tree.map(
                lambda leaf, new: lax.dynamic_update_index_in_dim(leaf, new, index, 0), working, own
            )

        def add(step: Array, state: tuple[Expectation, PyTree]) -> tuple[Expectation, PyTree]:
            found, working = of_chunk(lax.rem(first + step, np.int32(stack.chunks)), state[1])
            return jax.tree.map(lambda total, more: total + weight * more, state[0], found), working

        if stack.chunks == 1 and (view is None or len(stacks) == 1):
            return of_chunk(0, working)
        curvature = (classes * size,) * 2 if stack.shared.seeks_modes else (classes, size, size)
        zeros = (jnp.zeros((lanes, *shape)) for shape in ((2,), (classes, size), curvature, (classes, 2)))
        return lax.fori_loop(np.int32(0), count, add, (Expectation(*zeros), working))

    everyone = zip(*((0, np.int32(stack.chunks), 1) for stack in stacks), strict=True)
    by_bucket, working = zip(*map(of_bucket, stacks, working, *(view or everyone)), strict=True)
    return reduce(partial(jax.tree.map, jnp.add), by_bucket), working


def _summarise(found: Evaluation, panel: Panel, curvature: Callable[..., Array]) -> Expectation:
    terms, tilts = found.loglik * panel.weight, np.cos(range(len(panel.weight)))
    loglik = jnp.stack([jnp.floor(terms), terms - jnp.floor(terms)]) @ jnp.ones(len(terms))
    mass = found.posterior @ panel.weight
    masses = jnp.stack([mass, found.posterior @ (panel.weight * tilts)], axis=1)
    return Expectation(loglik, found.gradient, curvature(found, panel, mass), masses)


def _from_hessians(found: Evaluation, panel: Panel, mass: Array) -> Float[Array, "klass parameter parameter"]:
    """That of EM's M-step."""
    # Halfway between prior and posterior, a Newton step in the logits is close to EM's own, and bounded.
    if panel.has_covariates:
        halfway = (found.posterior + found.prior) * panel.weight[None] / 2
        of_logits = jnp.tensordot(halfway, panel.membership[:, None] * panel.membership[None], (1, 2))
    else:
        of_logits = (mass[:, None] + found.prior * panel.weight.sum())[:, :, None] / 2
    before, after = (found.hessians.shape[1], 0), (0, len(panel.membership))
    return jnp.pad(of_logits, ((0, 0), before, before)) - jnp.pad(found.hessians, ((0, 0), after, after))


def _from_scores(found: Evaluation, panel: Panel, mass: Array, step: int) -> Float[Array, "flat flat"]:
    """The outer product of the persons' scores (Berndt, Hall, Hall and Hausman).

    It needs no second derivative, and unlike EM's it knows what is lost because the classes are unseen.
    Each class's scores are centred, since far from a peak their mean would swamp their spread.
    """
    mean = found.gradient[:, : found.scores.shape[1]] / (mass[:, None] + 1)
    posterior, prior, membership, weight = every(
        (found.posterior, found.prior, panel.membership, panel.weight), step
    )
    of_own = (found.scores - mean[:, :, None]) * posterior[:, None]
    of_logits = (posterior - prior)[:, None] * membership[None]
    scores = lax.collapse(
        jnp.concatenate([of_own, of_logits], axis=1) * jnp.sqrt(step * weight)[None, None], 0, 2
    )
    return scores @ scores.T * (1 - _DIAGONAL_SHARE * (1 - np.eye(len(scores))))
