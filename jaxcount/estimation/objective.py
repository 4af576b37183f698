"""The log-likelihood of one data set as a function of the free parameters, for optimisers on the host."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcount.estimation.programs import (
    Device,
    Effort,
    Program,
    Resident,
    side_by_side,
    single_use,
    worker_count,
)
from jaxcount.likelihood.mixture import Evaluation, Modes, Panel, Rules, evaluate, evaluate_twice
from jaxcount.likelihood.panels import make_panels
from jaxcount.likelihood.quadrature import gauss_hermite
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Model, Sample

# Nodes for each dimension of each integral: one count for each block, then one for the row effect.
Nodes = tuple[int, ...]

# On a CPU a chunk's arrays should stay in the cache; on a GPU they should fill the card.
_CHUNK_CELLS = {"cpu": 8192}
_GPU_CHUNK_CELLS = 1 << 20
_ROWS_WORTH_THREADS = 2000
_SMALL_HESSIAN = 3e6


def dimensions(model: Model) -> tuple[int, ...]:
    """Of each integral that `Nodes` counts for."""
    families = (model.family, model.distal_family)
    row = any(family and family.has_row_effect for family in families)
    return (*(len(model.effects_of(*block)) for block in model.blocks), int(row))


def uniform_nodes(model: Model, count: int) -> Nodes:
    return tuple(count if dimension else 1 for dimension in dimensions(model))


def make_rules(model: Model, nodes: Nodes, for_these_only: bool = False) -> Rules:
    """A program compiled with these serves any node counts, unless it may keep to Laplace's cheaper form."""
    pairs = zip(nodes, dimensions(model), strict=True)
    rules = [
        gauss_hermite(count) if size and (count > 1 or not for_these_only) else None for count, size in pairs
    ]
    return Rules(tuple(rules[:-1]), rules[-1])


def chunk_cells(device: Device) -> int:
    return _CHUNK_CELLS.get(device.platform, _GPU_CHUNK_CELLS)


@dataclass(frozen=True)
class Point:
    free: np.ndarray
    nodes: Nodes
    loglik: float
    gradient: np.ndarray
    # For each person, unweighted.
    logliks: np.ndarray
    # [person, class]
    posterior: np.ndarray
    # About how much of `loglik` is rounding error.
    rounding: float


@dataclass(frozen=True)
class Curvature:
    """Second-order facts at a point."""

    # Minus the Hessian.
    information: np.ndarray
    # [person, free], unweighted.
    scores: np.ndarray
    # Posterior moments of the standardised effects u: [person, class, effect] and [..., effect, effect].
    effect_means: np.ndarray
    effect_covariances: np.ndarray


def first_order(panel: Panel, params: Array, rules: Rules, start: Modes) -> Evaluation:
    return evaluate(params, panel, rules, start)._replace(prior=None, moments=None)


def second_order(panel: Panel, params: Array, rules: Rules, start: Modes) -> Evaluation:
    return evaluate_twice(params, panel, rules, start)


@dataclass
class _Chunk:
    data: Resident
    # Of the first and second order.
    programs: tuple[Program, Program]
    # Where the last evaluation found them. The next one's are close by.
    modes: Modes


class Objective:
    def __init__(self, layout: Layout, sample: Sample, device: Device, reduce: bool = True) -> None:
        self.layout, self.sample, self.device = layout, sample, device
        model = layout.model
        self._workers = worker_count(device) if len(sample.y) >= _ROWS_WORTH_THREADS and model.effects else 1
        cells = max(chunk_cells(device) // model.classes, 1)
        packed = make_panels(layout, [sample], cells, min(self._workers, 2), reduce)
        self._constants = packed.constants[0]
        self._rounding = 1e-14 * float((np.abs(self._constants) + 10) @ sample.weights)
        self.evaluations = 0
        self._last: tuple[bytes, Nodes] | None = None
        persons = np.concatenate([bucket.persons.ravel() for bucket in packed.buckets])
        self._places = np.argsort(persons, kind="stable")[-sample.size :]
        self._chunks: list[_Chunk] = []
        for panel in packed.panels:
            leaves, structure = jax.tree.flatten(panel)
            _, count, subjects = panel.weight.shape
            data = [
                Resident(jax.tree.unflatten(structure, [leaf[0, i] for leaf in leaves]), device)
                for i in range(count)
            ]
            modes: Any = tuple(np.zeros((block.dimension, model.classes, subjects)) for block in panel.blocks)
            example = (layout.origin, make_rules(model, uniform_nodes(model, 1)), modes)
            second = Program(second_order, data[0], *example, effort=_hessian_effort(layout, sample))
            first = Program(first_order, data[0], *example)
            self._chunks += [_Chunk(own, (first, second), modes) for own in data]

    def at(self, free: np.ndarray, nodes: Nodes) -> Point:
        self.evaluations += 1
        logliks, _, posteriors, gradients, *_ = zip(*self._run(0, free, nodes), strict=True)
        by_person = self._gather(logliks) + self._constants
        gradient = np.einsum("kp,kpf->f", sum(gradients), self.layout.basis)
        loglik = float(by_person @ self.sample.weights)
        if not (np.isfinite(loglik) and np.isfinite(gradient).all()):
            loglik = -np.inf
        return Point(free, nodes, loglik, gradient, by_person, self._gather(posteriors), self._rounding)

    def curvature(self, free: np.ndarray, nodes: Nodes) -> Curvature:
        """The exact observed information: that of the classes, less what their being unseen loses (Louis)."""
        if self._last != (free.tobytes(), nodes):
            self._run(0, free, nodes)
        results = self._run(1, free, nodes)
        layout, weights = self.layout, self.sample.weights
        own = layout.coefficients["membership"].start
        basis, membership_basis = layout.basis[:, :own], layout.basis[:, own:]
        hessians = sum(result.hessians for result in results)
        information = -(basis.swapaxes(1, 2) @ hessians @ basis).sum(axis=0)
        class_scores = self._gather([result.scores for result in results])
        if layout.model.classes == 1:
            scores = class_scores[:, 0] @ basis[0]
        else:
            posterior = self._gather([result.posterior for result in results])
            prior = self._gather(
                [np.broadcast_to(result.prior, result.posterior.shape) for result in results]
            )
            design = np.ones((self.sample.size, 1))
            if "membership" in self.sample.designs:
                design = self.sample.designs["membership"].fixed @ layout.whiten_fixed["membership"]
            logit_scores = design @ membership_basis
            scores, lost = _moments(class_scores.swapaxes(0, 1) @ basis + logit_scores, posterior, weights)
            expected, of_prior = _moments(logit_scores, prior, weights)
            scores, information = scores - expected, information + of_prior - lost
        return Curvature((information + information.T) / 2, scores, *self._effect_moments(results))

    def _effect_moments(self, results: list[Evaluation]) -> tuple[np.ndarray, np.ndarray]:
        model = self.layout.model
        size = len(model.effects)
        means = np.zeros((self.sample.size, model.classes, size))
        covariances = np.zeros((*means.shape, size))
        for index, block in enumerate(model.blocks):
            if effects := model.effects_of(*block):
                own = slice(effects.start, effects.stop)
                first, second = zip(*(result.moments[index] for result in results), strict=True)
                means[:, :, own] = np.moveaxis(self._gather(first), -1, 1)
                covariances[:, :, own, own] = np.moveaxis(self._gather(second), -1, 1)
        return means, covariances

    def _run(self, which: int, free: np.ndarray, nodes: Nodes) -> list:
        arguments = (self.layout.params(free), make_rules(self.layout.model, nodes))

        # Where a posterior can have two peaks, the one found must not depend on earlier calls.
        afresh = which == 0 and self.layout.model.zero_part == "inflation"
        self._last = (free.tobytes(), nodes)

        def run(chunk: _Chunk) -> Evaluation:
            start = jax.tree.map(np.zeros_like, chunk.modes) if afresh else chunk.modes
            result = chunk.programs[which](chunk.data, *arguments, start)
            chunk.modes = result.modes
            return result

        return side_by_side(run, self._chunks, self._workers)

    def _gather(self, by_chunk: list[np.ndarray] | tuple[np.ndarray, ...]) -> np.ndarray:
        """[..., subject] for each chunk to [person, ...]."""
        return np.moveaxis(np.concatenate(by_chunk, axis=-1).take(self._places, axis=-1), -1, 0)


def _hessian_effort(layout: Layout, sample: Sample) -> Effort:
    """A fit needs only a few Hessians, so on small data they take far longer to compile than to run."""
    *persons, row = dimensions(layout.model)
    work = len(sample.y) * layout.n_free * 7 ** (max(persons) + row)
    return "least" if single_use.is_set() and work < _SMALL_HESSIAN else "usual"


def _moments(scores: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's mean of `scores` [class, person, free] over classes, and the summed covariances."""
    mean = np.einsum("kip,ik->ip", scores, chances)
    centred = ((scores - mean) * np.sqrt(chances.T * weights)[:, :, None]).reshape(-1, scores.shape[2])
    return mean, centred.T @ centred
