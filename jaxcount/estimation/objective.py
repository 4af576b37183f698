"""The log-likelihood of one data set as a function of the free parameters, for optimisers on the host."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np
from jax import Array

from jaxcount.estimation.programs import (
    Device,
    Effort,
    Program,
    Resident,
    run_all,
    single_use,
    worker_count,
)
from jaxcount.likelihood.mixture import Evaluation, Modes, Panel, Rules, evaluate, evaluate_twice
from jaxcount.likelihood.panels import Packing, make_panels
from jaxcount.likelihood.quadrature import gauss_hermite
from jaxcount.model.layout import Layout, widen
from jaxcount.model.spec import Model, Sample

# Nodes for each dimension of each integral: one count for each block, then one for the row effect.
Nodes = tuple[int, ...]

# On a CPU a chunk's arrays should stay in the cache; on a GPU they should fill the card.
_CHUNK_CELLS = {"cpu": 8192}
_GPU_CHUNK_CELLS = 1 << 20
# Without random effects, and with.
_ROWS_WORTH_THREADS = (30_000, 2000)
_VALUES_WORTH_THREADS = 8000
_PLAIN_CHUNKS = 4
_FEW_ROWS, _COLUMN_MULTIPLE = 10_000, 4
_FEWEST_CHUNKS, _THINNING = 2, 4
_SMALL_HESSIAN, _LARGE_HESSIAN = 3e6, 1e8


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
    # About how much of `loglik` is rounding error.
    rounding: float
    # A field of the evaluations, by person. Gathering costs as much as evaluating, and few points need it.
    gather: Callable[[Callable[[Evaluation], np.ndarray]], np.ndarray]
    constants: np.ndarray

    @cached_property
    def logliks(self) -> np.ndarray:
        """For each person, unweighted."""
        return self.gather(lambda found: found.loglik) + self.constants

    @cached_property
    def posterior(self) -> np.ndarray:
        """[person, class]"""
        return self.gather(lambda found: found.posterior)

    def normal_approximation(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """Of a block's standardised effects: [person, effect, class] and [person, effect, effect, class]."""
        return self.gather(lambda found: found.modes[block]), self.gather(lambda found: found.spreads[block])


@dataclass(frozen=True)
class Curvature:
    """Second-order facts at a point. Those of each person are gathered only if someone asks."""

    # Minus the Hessian.
    information: np.ndarray
    find_scores: Callable[[], np.ndarray]
    find_moments: Callable[[], tuple[np.ndarray, np.ndarray]]

    @cached_property
    def scores(self) -> np.ndarray:
        """[person, free], unweighted."""
        return self.find_scores()

    @cached_property
    def effect_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Posterior moments of the standardised effects: [person, class, effect] and [..., effect, effect]."""
        return self.find_moments()


def first_order(panel: Panel, params: Array, rules: Rules, start: Modes) -> Evaluation:
    return evaluate(params, panel, rules, start)._replace(prior=None, moments=None)


def second_order(panel: Panel, params: Array, rules: Rules, modes: Modes) -> Evaluation:
    return evaluate_twice(params, panel, rules, modes)._replace(loglik=None, gradient=None, modes=None, spreads=None)


@dataclass
class _Chunk:
    data: Resident
    persons: np.ndarray
    weights: np.ndarray
    # Weighted sums of the persons' constants, of their sizes, and of ones.
    totals: np.ndarray
    first_order: Program
    second_order: Program
    # Where the last evaluation found them. The next one's are close by.
    modes: Modes
    # Those at its parameters, which a Hessian takes as they are; by parameters and nodes.
    found: dict[tuple[bytes, Nodes], Modes] = field(default_factory=dict)


class Objective:
    def __init__(self, layout: Layout, sample: Sample, device: Device, reduce: bool = True) -> None:
        self.layout, self.sample, self.device = layout, sample, device
        model, rows = layout.model, len(sample.y)
        self._workers = worker_count(device) if rows >= _ROWS_WORTH_THREADS[bool(model.effects)] else 1
        # Such a fit is over long before its programs could compile, so they had better serve the next model too.
        brief = model.classes == 1 and rows <= _FEW_ROWS
        wide, places = widen(layout, _COLUMN_MULTIPLE if brief else 1)
        self._origin = np.zeros((model.classes, places[-1] + 1))
        self._basis = np.zeros((*self._origin.shape, layout.n_free))
        self._origin[:, places], self._basis[:, places] = layout.origin, layout.basis
        cells = max(chunk_cells(device) // model.classes, 1) * (1 if model.effects else _PLAIN_CHUNKS)
        packed = make_panels(wide, [sample], Packing(cells, min(self._workers, 2), 3, reduce, tables=not brief))
        self._constants = packed.constants[0]
        self.evaluations = 0
        chunks: list[_Chunk] = []
        efforts = _efforts(layout, sample)
        for panel, bucket in zip(packed.panels, packed.buckets, strict=True):
            persons = bucket.persons[0]
            data = Resident.each(panel, [(0, index) for index in range(len(persons))], device)
            modes: Any = tuple(np.zeros((one.dimension, model.classes, len(persons.T))) for one in panel.blocks)
            example = (self._origin, make_rules(model, uniform_nodes(model, 1)), modes)
            first = Program(first_order, data[0], *example, effort=efforts[0])
            second = Program(second_order, data[0], *example, effort=efforts[1])
            weights, constants = panel.weight[0], self._constants[persons]
            totals = np.transpose([np.vecdot(weights, constants), np.vecdot(weights, abs(constants)), weights.sum(axis=1)])
            chunks += [_Chunk(*own, first, second, modes) for own in zip(data, persons, weights, totals, strict=True)]
        self._use(chunks)

    def _use(self, chunks: list[_Chunk]) -> None:
        self._chunks = chunks
        self._constant, magnitude, self._weight = np.sum([chunk.totals for chunk in chunks], axis=0)
        self._rounding = 1e-14 * (magnitude + 10 * self._weight)

    def thinned(self) -> tuple["Objective", float] | None:
        """Of a large one-class model, a few chunks from across the data; and their share of its weight."""
        if len(self._chunks) < _THINNING * _FEWEST_CHUNKS or self.layout.model.classes > 1:
            return None
        count = max(_FEWEST_CHUNKS, 2 * round(len(self._chunks) ** 0.5 / 4))
        thin = copy(self)
        thin._use([self._chunks[int((i + 0.5) / count * len(self._chunks))] for i in range(count)])
        return thin, thin._weight / self._weight

    def at(self, free: np.ndarray, nodes: Nodes) -> Point:
        self.evaluations += 1
        results = self._run(free, nodes, twice=False)
        gradient = np.einsum("kp,kpf->f", sum(result.gradient for result in results), self._basis)
        totals = (result.loglik @ chunk.weights for result, chunk in zip(results, self._chunks, strict=True))
        loglik = float(sum(totals) + self._constant)
        if not (np.isfinite(loglik) and np.isfinite(gradient).all()):
            loglik = -np.inf
        return Point(free, nodes, loglik, gradient, self._rounding, partial(self._gather, results), self._constants)

    def curvature(self, free: np.ndarray, nodes: Nodes) -> Curvature:
        """The exact observed information: that of the classes, less what their being unseen loses (Louis)."""
        results, layout = self._run(free, nodes, twice=True), self.layout
        basis, membership_basis = np.split(self._basis, [-len(layout.coefficients["membership"])], axis=1)
        hessians = sum(result.hessians for result in results)
        information = -(basis.swapaxes(1, 2) @ hessians @ basis).sum(axis=0)

        def class_scores() -> np.ndarray:
            return self._gather(results, lambda found: found.scores).swapaxes(0, 1) @ basis

        moments = partial(self._effect_moments, results)
        if layout.model.classes == 1:
            return Curvature((information + information.T) / 2, lambda: class_scores()[0], moments)
        posterior = self._gather(results, lambda found: found.posterior)
        prior = self._gather(results, lambda found: np.broadcast_to(found.prior, found.posterior.shape))
        design = np.ones((self.sample.size, 1))
        if "membership" in self.sample.designs:
            design = self.sample.designs["membership"].fixed @ layout.whiten_fixed["membership"]
        logit_scores = design @ membership_basis
        scores, lost = _moments(class_scores() + logit_scores, posterior, self.sample.weights)
        expected, of_prior = _moments(logit_scores, prior, self.sample.weights)
        information = information + of_prior - lost
        return Curvature((information + information.T) / 2, lambda: scores - expected, moments)

    def _effect_moments(self, results: list[Evaluation]) -> tuple[np.ndarray, np.ndarray]:
        model = self.layout.model
        size = len(model.effects)
        means = np.zeros((self.sample.size, model.classes, size))
        covariances = np.zeros((*means.shape, size))
        for index, block in enumerate(model.blocks):
            if effects := model.effects_of(*block):
                own = slice(effects.start, effects.stop)
                moments = [result.moments[index] for result in results]
                means[:, :, own] = np.moveaxis(self._gather(moments, itemgetter(0)), -1, 1)
                covariances[:, :, own, own] = np.moveaxis(self._gather(moments, itemgetter(1)), -1, 1)
        return means, covariances

    def _run(self, free: np.ndarray, nodes: Nodes, twice: bool) -> list:
        model, place = self.layout.model, (free.tobytes(), nodes)
        arguments = (self._origin + self._basis @ free, make_rules(model, nodes))
        grid = max(map(pow, nodes, dimensions(model)))
        workers = self._workers if len(self.sample.y) * grid >= _VALUES_WORTH_THREADS else 1
        if twice:
            if any(place not in chunk.found for chunk in self._chunks):
                self._run(free, nodes, twice=False)
            calls = [(one.second_order, one.data, (*arguments, one.found[place])) for one in self._chunks]
            return run_all(calls, workers)
        results = run_all([(one.first_order, one.data, (*arguments, one.modes)) for one in self._chunks], workers)
        for chunk, result in zip(self._chunks, results, strict=True):
            chunk.found = {key: modes for key, modes in chunk.found.items() if key[0] == place[0]}
            chunk.found[place] = result.modes
            # Where a posterior can have two peaks, the one found must not depend on earlier calls.
            if model.zero_part != "inflation":
                chunk.modes = result.modes
        return results

    def _gather(self, results: list, pick: Callable[[Any], np.ndarray]) -> np.ndarray:
        """[..., subject] for each chunk to [person, ...]."""
        persons = np.concatenate([chunk.persons for chunk in self._chunks])
        places = np.full(self.sample.size + 1, -1)
        places[persons] = np.arange(len(persons))
        values = np.concatenate([pick(result) for result in results], axis=-1)
        return np.moveaxis(values.take(places[:-1][places[:-1] >= 0], axis=-1), -1, 0)


def _efforts(layout: Layout, sample: Sample) -> tuple[Effort, Effort]:
    """For the first and second order. On small data a fit's few Hessians take longer to compile than to run."""
    *persons, row = dimensions(layout.model)
    work = len(sample.y) * layout.n_free * 7 ** (max(persons) + row)
    # The loop over a row's nodes gains most from optimising.
    if work > _LARGE_HESSIAN or (row and not single_use.is_set()):
        return "most", "most"
    return "usual", "least" if single_use.is_set() and work < _SMALL_HESSIAN else "usual"


def _moments(scores: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's mean of `scores` [class, person, free] over classes, and the summed covariances."""
    mean = np.einsum("kip,ik->ip", scores, chances)
    centred = ((scores - mean) * np.sqrt(chances.T * weights)[:, :, None]).reshape(-1, scores.shape[2])
    return mean, centred.T @ centred
