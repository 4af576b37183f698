"""The E-step of many starts at once, on all persons or on a fold of them."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from jaxcount.likelihood.mixture import Evaluation, Panel, Rules, evaluate_carried, evaluate_twice

# Of the curvature from scores. Their outer product alone is singular wherever two classes are alike.
_DIAGONAL_SHARE = 0.1


class View(NamedTuple):
    """Of each bucket, `count` chunks from `first` on, whose persons each count `weight` times."""

    first: Int[Any, " bucket"]
    count: Int[Any, " bucket"]
    weight: Float[Any, " bucket"]


class Expectation(NamedTuple):
    # Whole and fractional parts, summed apart so that float32 keeps the decimals.
    loglik: Float[Any, "2"]
    gradient: Float[Any, "klass parameter"]
    # Stands in for minus the Hessian: [class, parameter, parameter], or one matrix over all classes.
    curvature: Any
    # Each class's posterior mass, and that mass tilted by person: a fingerprint of the posteriors.
    masses: Float[Any, "klass 2"]


def empty_working(panels: tuple[Panel, ...], lanes: int) -> PyTree:
    """Room for the working predictors that the lanes carry: for each bucket, [chunk, lane, ...]."""
    shapes = tuple(jax.eval_shape(jax.vmap(Panel.first_working), chunks) for chunks in panels)
    return jax.tree.map(lambda leaf: jnp.zeros((leaf.shape[0], lanes, *leaf.shape[1:])), shapes)


def expect(
    params: Float[Array, "lane klass parameter"],
    panels: tuple[Panel, ...],
    rules: Rules,
    view: View,
    working: PyTree,
    fresh: Bool[Array, " lane"],
) -> tuple[Expectation, PyTree]:
    """A `fresh` lane carries nothing over."""
    lanes, classes, size = params.shape

    def of_lane(panel: Panel, params: Array, working: PyTree, fresh: Array) -> tuple[Expectation, PyTree]:
        if not panel.seeks_modes:
            return _summarise(evaluate_twice(params, panel, rules, panel.zero_modes(classes)), panel), working
        working = jax.tree.map(partial(jnp.where, fresh), panel.first_working(), working)
        found, working = evaluate_carried(params, panel, rules, working)
        return _summarise(found, panel), working

    def of_bucket(chunks: Panel, working: PyTree, first: Array, count: Array, weight: Array) -> tuple:
        def of_chunk(index: Array | int, working: PyTree) -> tuple[Expectation, PyTree]:
            panel, own = jax.tree.map(
                lambda leaf: lax.dynamic_index_in_dim(leaf, index, 0, False), (chunks, working)
            )
            found, own = jax.vmap(partial(of_lane, panel))(params, own, fresh)
            return found, jax.tree.map(
                lambda leaf, new: lax.dynamic_update_index_in_dim(leaf, new, index, 0), working, own
            )

        def add(step: Array, state: tuple[Expectation, PyTree]) -> tuple[Expectation, PyTree]:
            found, working = of_chunk(lax.rem(first + step, np.int32(len(chunks.weight))), state[1])
            return jax.tree.map(lambda total, more: total + weight * more, state[0], found), working

        if len(chunks.weight) == 1 and len(panels) == 1:
            return of_chunk(0, working)
        curvature = (classes * size,) * 2 if chunks.seeks_modes else (classes, size, size)
        zeros = (jnp.zeros((lanes, *shape)) for shape in ((2,), (classes, size), curvature, (classes, 2)))
        return lax.fori_loop(np.int32(0), count, add, (Expectation(*zeros), working))

    by_bucket, working = zip(*map(of_bucket, panels, working, *view), strict=True)
    return reduce(partial(jax.tree.map, jnp.add), by_bucket), working


def _summarise(found: Evaluation, panel: Panel) -> Expectation:
    terms, tilts = found.loglik * panel.weight, np.cos(range(len(panel.weight)))
    loglik = jnp.stack([jnp.floor(terms), terms - jnp.floor(terms)]) @ jnp.ones(len(terms))
    mass = found.posterior @ panel.weight
    masses = jnp.stack([mass, found.posterior @ (panel.weight * tilts)], axis=1)
    curvature = _from_scores if panel.seeks_modes else _from_hessians
    return Expectation(loglik, found.gradient, curvature(found, panel, mass), masses)


def _from_hessians(found: Evaluation, panel: Panel, mass: Array) -> Float[Array, "klass parameter parameter"]:
    """That of EM's M-step."""
    # Halfway between prior and posterior, a Newton step in the logits is close to EM's own, and bounded.
    if panel.has_covariates:
        halfway = (found.posterior + found.prior) * panel.weight / 2
        of_logits = jnp.tensordot(halfway, panel.membership[:, None] * panel.membership, (1, 2))
    else:
        of_logits = (mass[:, None] + found.prior * panel.weight.sum())[:, :, None] / 2
    before, after = (found.hessians.shape[1], 0), (0, len(panel.membership))
    return jnp.pad(of_logits, ((0, 0), before, before)) - jnp.pad(found.hessians, ((0, 0), after, after))


def _from_scores(found: Evaluation, panel: Panel, mass: Array) -> Float[Array, "flat flat"]:
    """The outer product of the persons' scores (Berndt, Hall, Hall and Hausman).

    It needs no second derivative, and unlike EM's it knows what is lost because the classes are unseen.
    Each class's scores are centred, since far from a peak their mean would swamp their spread.
    """
    mean = found.gradient[:, : found.scores.shape[1]] / (mass[:, None] + 1)
    of_own = (found.scores - mean[:, :, None]) * found.posterior[:, None]
    of_logits = (found.posterior - found.prior)[:, None] * panel.membership
    scores = lax.collapse(jnp.concatenate([of_own, of_logits], axis=1) * jnp.sqrt(panel.weight), 0, 2)
    return scores @ scores.T * (1 - _DIAGONAL_SHARE * (1 - np.eye(len(scores))))
