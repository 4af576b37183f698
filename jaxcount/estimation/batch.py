"""One model on many data sets at once: bootstrap draws, or the replications of a study."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxcount.errors import InputError
from jaxcount.estimation.em import Status
from jaxcount.estimation.optima import group_endpoints
from jaxcount.estimation.programs import Device
from jaxcount.estimation.rules import Nodes, search_nodes
from jaxcount.estimation.search import Endpoints, Search
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Sample

MAX_DRAWS = 100_000
ROWS_AT_ONCE = 1_000_000
_MOST_EXPANDED_ROWS = 10_000_000
_TOLERANCE = 1e-7
# A search's cheap quadrature can misrank optima that are this close.
_MARGIN = 4.0
_MOST_REFINED = 3


class Leader(NamedTuple):
    """An optimum that is worth refining."""

    params: np.ndarray
    # Which of its data set's starts converged to it.
    starts: np.ndarray


class Maxima(NamedTuple):
    # [dataset, class, parameter]
    params: np.ndarray
    # NaN where no start converged.
    loglik: np.ndarray


def find_leaders(search: Search, starts: Sequence[np.ndarray], exact: bool) -> list[list[Leader]]:
    """The best optima that each data set's `starts` reach; only one if the search's rule is `exact`."""
    ends, leaders = search.run(*_stacked(starts)), []
    for first, stop in pairwise(np.cumsum([0, *map(len, starts)])):
        own = Endpoints(*(getattr(ends, column.name)[first:stop] for column in fields(ends)))
        converged = own.status == Status.CONVERGED
        groups = group_endpoints(own, converged | (own.status == Status.ITERATION_LIMIT))
        leaders.append(
            [
                Leader(own.params[group[0]], group[converged[group]])
                for group in groups[: 1 if exact else _MOST_REFINED]
                if own.loglik[group[0]] > own.loglik[groups[0][0]] - _MARGIN
            ]
        )
    return leaders


def maximise_many(
    layout: Layout, samples: Sequence[Sample], starts: Sequence[np.ndarray], nodes: Nodes, device: Device
) -> Maxima:
    """Each data set's best solution from its own `starts`, at the accuracy of `nodes`."""
    exact = Search(layout, samples, nodes, device)
    if any(len(own) > 1 for own in starts):
        rough_nodes = tuple(map(min, search_nodes(layout.model, None), nodes))
        rough = exact if rough_nodes == nodes else Search(layout, samples, rough_nodes, device)
        starts = [
            np.reshape([leader.params for leader in own], (len(own), *layout.origin.shape))
            for own in find_leaders(rough, starts, rough is exact)
        ]
    params, datasets = _stacked(starts)
    ends = exact.run(params, datasets, tolerance=_TOLERANCE)
    maxima = Maxima(np.tile(layout.origin, (len(samples), 1, 1)), np.full(len(samples), np.nan))
    for start in np.flatnonzero(ends.status == Status.CONVERGED):
        dataset = datasets[start]
        if not ends.loglik[start] <= maxima.loglik[dataset]:
            maxima.params[dataset], maxima.loglik[dataset] = ends.params[start], ends.loglik[start]
    return maxima


def _stacked(starts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All data sets' starts in one array, and the data set of each."""
    return np.concatenate(starts), np.repeat(range(len(starts)), [len(own) for own in starts])


def in_groups(
    count: int, rows: int, work: Callable[[list[int]], np.ndarray], done: Callable[[int], None]
) -> np.ndarray:
    """`work` on the indices below `count`, in groups of one size that memory holds and one program serves."""
    groups = -(-count * rows // ROWS_AT_ONCE)
    size = -(-count // groups)
    results = []
    for first in range(0, count, size):
        results.append(work([min(index, count - 1) for index in range(first, first + size)]))
        done(min(size, count - first))
    return np.concatenate(results)[:count]


def one_by_one(sample: Sample) -> Sample:
    """Frequency weights written out as persons, each of whom a bootstrap must draw anew."""
    if (sample.weights == 1).all():
        return sample
    copies = sample.weights.astype(int)
    if copies[sample.person].sum() > _MOST_EXPANDED_ROWS:
        raise InputError(
            f"The frequency weights stand for {copies[sample.person].sum():,} rows, and a bootstrap takes at "
            f"most {_MOST_EXPANDED_ROWS:,}. With so many, use the Wald or profile intervals."
        )
    persons = np.repeat(range(sample.size), copies)
    rows = np.repeat(range(len(sample.y)), copies[sample.person])
    copy = np.arange(len(rows)) - np.searchsorted(rows, rows)
    person = (copies.cumsum() - copies)[sample.person[rows]] + copy
    return subsample(replace(sample, weights=np.ones(sample.size)), persons, rows, person)


def subsample(sample: Sample, persons: np.ndarray, rows: np.ndarray, person: np.ndarray) -> Sample:
    """These `persons` and `rows`, which may repeat. `person` is each row's position in `persons`."""
    designs = {
        part: design.take(persons if part in ("distal", "membership") else rows)
        for part, design in sample.designs.items()
    }
    distal, latent = (None if own is None else own[persons] for own in (sample.distal, sample.latent))
    return Sample(sample.y[rows], person, designs, sample.weights[persons], distal, latent)
