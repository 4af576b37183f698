"""The mixture log-likelihood of a chunk of persons, and its derivatives by autodiff."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcount.likelihood import special
from jaxcount.likelihood.persons import Block
from jaxcount.likelihood.predictors import ByClass, Effects, Params
from jaxcount.likelihood.quadrature import Rule

Modes = tuple[Effects, ...]

_DIFFERENCE = 1e-4


class Rules(NamedTuple):
    """A rule for each block's person effects, and one for the row effect. None is Laplace."""

    blocks: tuple[Rule | None, ...]
    row: Rule | None


class Panel(eqx.Module):
    """A chunk of persons. Padding persons have weight zero."""

    weight: Float[Any, " subject"]
    blocks: tuple[Block, ...]
    # The coefficients of class membership are each class's last parameters.
    membership: Float[Any, "column subject"]
    has_covariates: bool = eqx.field(static=True)

    def seeks_modes(self, rules: Rules) -> bool:
        return any(map(Block.seeks_modes, self.blocks, rules.blocks))

    def zero_modes(self, classes: int) -> Modes:
        *leading, subjects = self.weight.shape
        return tuple(jnp.zeros((*leading, block.dimension, classes, subjects)) for block in self.blocks)


class Evaluation(NamedTuple):
    """One E-step, and whatever else the function that returns it says."""

    loglik: Float[Any, " subject"]
    prior: Any
    posterior: Float[Any, "klass subject"]
    gradient: Float[Any, "klass parameter"]
    modes: Modes
    moments: Any = None
    spreads: Any = None
    # Of each class's log-likelihood, in that class's own parameters, membership aside.
    hessians: Any = None
    scores: Any = None


def evaluate(params: Params, panel: Panel, rules: Rules, start: Modes | None = None) -> Evaluation:
    """With the exact gradient. The search for the modes begins at `start`, or at zero."""
    return _weighted_gradient(params, panel, rules, start or panel.zero_modes(len(params)), search=True)[1]


def evaluate_twice(params: Params, panel: Panel, rules: Rules, modes: Modes) -> Evaluation:
    """Also each class's exact posterior-weighted Hessian, and the persons' scores, given the `modes`."""
    gradient = partial(_weighted_gradient, panel=panel, rules=rules, start=modes, search=False)

    def along(probe: Any) -> tuple:
        return jax.jvp(gradient, (params,), (jnp.broadcast_to(probe, params.shape),), has_aux=True)[1:]

    (rows, changes), result = jax.vmap(along, out_axes=(1, None))(_probes(panel))
    scores = [change[:, : len(block.parameters)] for change, block in zip(changes, panel.blocks, strict=True)]
    return result._replace(hessians=_hessians(rows, panel), scores=jnp.concatenate(scores, axis=1))


def evaluate_for_steering(
    params: Params, panel: Panel, rules: Rules, start: Modes, twice: Array
) -> Evaluation:
    """With the exact gradient and, if `twice`, Hessians from its differences, which only steer EM.

    Through a mode search this compiles a third as much as `evaluate_twice`, and runs faster.
    """
    shifts = np.pad(_probes(panel), ((1, 0), (0, 0))) * _DIFFERENCE

    def probe(index: Array, carry: tuple[Evaluation, Array]) -> tuple[Evaluation, Array]:
        first, gradients = carry
        at, is_first = params + jnp.take(shifts, index, axis=0, mode="clip"), index == 0
        _, found = _weighted_gradient(
            at,
            panel,
            rules,
            first.modes,
            search=True,
            choose=lambda own: jnp.where(is_first, own, first.posterior),
        )
        first = jax.tree.map(partial(jnp.where, is_first), found._replace(moments=None, spreads=None), first)
        return first, lax.dynamic_update_index_in_dim(gradients, found.gradient, index, 1)

    zeros = jnp.zeros((len(params), len(panel.weight)))
    empty = Evaluation(zeros[0], zeros if panel.has_covariates else zeros[:, :1], zeros, params, start)
    count = jnp.where(twice, len(shifts), 1)
    result, gradients = lax.fori_loop(0, count, probe, (empty, jnp.zeros((len(params), *shifts.shape))))
    hessians = _hessians((gradients[:, 1:] - gradients[:, :1]) / _DIFFERENCE, panel)
    return result._replace(hessians=(hessians + hessians.mT) / 2)


def _probes(panel: Panel) -> np.ndarray:
    """Classes and blocks share no parameter here, so one direction probes a parameter of each at once."""
    ranges = [block.parameters for block in panel.blocks]
    probes = np.zeros((max(*map(len, ranges), 1), ranges[-1].stop + len(panel.membership)))
    for indices in ranges:
        probes[range(len(indices)), indices] = 1
    return probes


def _hessians(rows: Float[Array, "klass probe parameter"], panel: Panel) -> Float[Array, "klass own own"]:
    sizes = [len(block.parameters) for block in panel.blocks]
    block_of = np.repeat(range(len(sizes)), sizes)
    stacked = jnp.concatenate([rows[:, :size, : sum(sizes)] for size in sizes], axis=1)
    return stacked * (block_of[:, None] == block_of)


def _weighted_gradient(
    params: Params,
    panel: Panel,
    rules: Rules,
    start: Modes,
    search: bool,
    choose: Callable[[ByClass], ByClass] = lambda own: own,
) -> tuple[tuple[Array, tuple[ByClass, ...]], Evaluation]:
    """The gradient of the log-likelihood is that of the classes' own, weighted by fixed posteriors.

    The first result is what a second derivative needs: that gradient, and each block's log-likelihoods.
    """

    def by_block(params: Params) -> tuple[tuple[ByClass, ...], list]:
        each = zip(panel.blocks, rules.blocks, start, strict=True)
        integrals = [block.integrate(params, rule, rules.row, own, search) for block, rule, own in each]
        logliks, *of_effects = zip(*integrals, strict=True)
        return logliks, of_effects

    logliks, pull_back, effects = jax.vjp(by_block, params, has_aux=True)
    own = panel.blocks[-1].parameters.stop
    design = panel.membership if panel.has_covariates else panel.membership[:, :1]
    logits = lax.stop_gradient(params[:, own:]) @ design
    log_total, prior = _normalise(logits)
    loglik, posterior = _normalise(lax.stop_gradient(sum(logliks)) + (logits - log_total))
    (gradient,) = pull_back((choose(posterior) * panel.weight,) * len(logliks))
    weighted = (panel.membership * panel.weight).T
    expected = prior @ weighted if panel.has_covariates else prior * weighted.sum()
    gradient = jnp.concatenate([gradient[:, :own], posterior @ weighted - expected], axis=1)
    return (gradient, logliks), Evaluation(loglik, prior, posterior, gradient, *effects)


def _normalise(log_masses: ByClass) -> tuple[Array, ByClass]:
    if len(log_masses) == 1:
        return log_masses[0], jnp.ones_like(log_masses)
    peak = log_masses.max(axis=0)
    masses = jnp.exp(log_masses - peak)
    total = masses.sum(axis=0)
    return peak + special.log(total), masses * (1 / total)
