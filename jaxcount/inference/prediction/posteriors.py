"""What their outcomes say of persons' classes and random effects, at the fitted parameters."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxcount.estimation.chunks import place_chunks
from jaxcount.estimation.devices import Device
from jaxcount.estimation.programs import Program, run_all
from jaxcount.estimation.rules import dimensions, make_rules
from jaxcount.inference.estimates import Estimates
from jaxcount.likelihood.mixture import Panel, Rules, evaluate
from jaxcount.likelihood.panels import make_panels
from jaxcount.likelihood.reductions import Packing
from jaxcount.likelihood.simulation import class_priors
from jaxcount.model.layout import plain_layout
from jaxcount.model.padding import in_order_of_persons
from jaxcount.model.samples import Sample
from jaxcount.model.spec import Outcome

# By the dimension of an integral. One evaluation is cheap, so these are more than a fit usually needs.
_NODES = (1, 65, 31, 15, 9)
_ROW_NODES = 21
# Every predicted row visits these.
_GRID_NODES = (1, 41, 11, 7, 5)


class Grid(NamedTuple):
    """One block's posterior, as masses on the nodes of the normal that has its mean and covariance."""

    # [node, dimension], and that normal's own mass on each.
    nodes: np.ndarray
    normal: np.ndarray
    # [person, class, effect, dimension]: from a node to the effects, less their mean.
    spread: np.ndarray
    # [node, person, class]
    masses: np.ndarray


@dataclass(frozen=True)
class Posteriors:
    estimates: Estimates
    device: Device
    sample: Sample
    subjects: pd.Index
    # [person, class]; NaN for a person who lacks a membership covariate.
    classes: np.ndarray
    # Of the standardised effects, given each class: [person, class, effect] and [..., effect, effect].
    means: np.ndarray
    covariances: np.ndarray

    def effects(self, persons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their means and covariances on the data's scale."""
        loadings = self.estimates.values.loadings
        means, covariances = self.means[persons], self.covariances[persons]
        return (loadings @ means[..., None])[..., 0], loadings @ covariances @ loadings.mT

    def grids(self, outcome: Outcome) -> list[Grid]:
        """For each of its blocks with effects; none for a prior, or for a Gaussian mean, which is linear."""
        if not self.sample.rows or (outcome.family.link.is_linear and not outcome.is_censored):
            return []
        groups = self.estimates.model.groups
        return [
            self._grid(index) for index in _spans(self.estimates) if {*groups[index].parts} & {*outcome.parts}
        ]

    @cached_property
    def _grid(self) -> Callable[[int], Grid]:
        return cache(self._make_grid)

    def _make_grid(self, block: int) -> Grid:
        loadings, span = self.estimates.values.loadings, _spans(self.estimates)[block]
        standardised = plain_layout(self.estimates.slots).standardise_effects @ loadings
        size = span.stop - span.start
        points, weights = np.polynomial.hermite_e.hermegauss(_GRID_NODES[size])
        choices = np.array(list(itertools.product(range(len(points)), repeat=size)))
        nodes, normal = points[choices], (weights / weights.sum())[choices].prod(axis=1)
        variances, axes = np.linalg.eigh(self.covariances[..., span, span])
        roots = axes * np.sqrt(np.maximum(variances, 0))[..., None, :]
        shared = (nodes, normal, standardised[:, span, span].transpose(1, 2, 0))
        own = (self.means[..., span], roots)
        masses = _by_person(
            self.estimates, self.device, self.sample, _masses, shared, own, slice(block, block + 1)
        )
        return Grid(nodes, normal, loadings[..., span] @ roots, np.moveaxis(masses, -1, 0).copy())


def condition(estimates: Estimates, device: Device, sample: Sample, subjects: pd.Index) -> Posteriors:
    """For any persons, of whom some or all may have no outcomes."""
    classes, size = class_priors(estimates.values, sample), len(estimates.model.effects)
    means, covariances = np.zeros((*classes.shape, size)), np.tile(np.eye(size), (*classes.shape, 1, 1))
    if sample.rows or (sample.distal is not None and not np.isnan(sample.distal).all()):
        unknown = np.isnan(classes)
        if unknown.any():
            design = sample.designs["membership"]
            known = replace(design, fixed=np.nan_to_num(design.fixed))
            sample = replace(sample, designs={**sample.designs, "membership": known})
        posterior, moments = _by_person(estimates, device, sample, _summarise)
        classes = np.where(unknown, np.nan, posterior)
        for index, span in _spans(estimates).items():
            means[..., span], covariances[..., span, span] = moments[index]
    return Posteriors(estimates, device, sample, subjects, classes, means, covariances)


def _spans(estimates: Estimates) -> dict[int, slice]:
    """The effects of each block that has any."""
    effects = [group.effects for group in estimates.model.groups]
    return {index: slice(own.start, own.stop) for index, own in enumerate(effects) if own}


def _summarise(panel: Panel, params: Array, rules: Rules) -> tuple:
    result = evaluate(params, panel, rules)
    return result.posterior, result.moments


def _masses(
    panel: Panel,
    params: Array,
    rules: Rules,
    nodes: Array,
    normal: Array,
    loadings: Array,
    means: Array,
    roots: Array,
) -> Array:
    """[node, class, subject]: the normal's masses, times the ratio of the posterior's density to its own."""
    terms = panel.blocks[0].terms
    prepared = [term.prepare(params, loadings[..., None])[1] for term in terms]

    def log_ratio(node: Array) -> Array:
        u = means + jnp.tensordot(node, roots, 1)
        pairs = zip(terms, prepared, strict=True)
        likelihood = sum(term.log_density(own, u, rules.row) for term, own in pairs)
        return likelihood + (node @ node - jnp.sum(u * u, axis=0)) / 2

    return jax.nn.softmax(lax.map(log_ratio, nodes) + jnp.log(normal)[:, None, None], axis=0)


def _by_person(
    estimates: Estimates,
    device: Device,
    sample: Sample,
    function: Callable,
    shared: tuple = (),
    own: tuple = (),
    blocks: slice = slice(None),
) -> Any:
    """`function(panel, params, rules, *shared, *own)` over all persons, for panels of these `blocks`.

    `own` and the results lead with the person; the function sees and gives them with their axes reversed.
    It needs no derivatives, and so compiles far sooner than a fit's programs.
    """
    model, layout = estimates.model, plain_layout(estimates.slots)
    *sizes, row_effect = dimensions(model)
    rules = make_rules(model, (*(_NODES[size] for size in sizes), _ROW_NODES if row_effect else 1))
    packed = make_panels(layout, [sample], Packing(device.chunk_cells(model.classes), bits=3))
    persons, calls = [], []
    for panel, bucket in zip(packed.of_dataset(0), packed.buckets, strict=True):
        chunks = place_chunks(replace(panel, blocks=panel.blocks[blocks]), device)
        for chunk, members in zip(chunks, bucket.persons[0], strict=True):
            arguments = (estimates.raw @ layout.from_raw.T, rules, *shared, *(one[members].T for one in own))
            persons.append(members)
            calls.append((Program(function, chunk, *arguments), chunk, arguments))
    results = run_all(calls, device.workers)
    return jax.tree.map(lambda *chunks: np.moveaxis(in_order_of_persons(persons, chunks), 0, -1).T, *results)
