"""How many quadrature nodes a fit needs, and the climb to its maximum with that many."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxcount.estimation.newton import climb
from jaxcount.estimation.objective import Objective, Point
from jaxcount.estimation.rules import Nodes, dimensions, rough_nodes
from jaxcount.likelihood.quadrature import MAX_NODES

STABLE = 0.01
MAX_GRID = 200_000
# Three nodes are left out: for a Poisson count they repeat Laplace's error, and would seem to confirm it.
_LADDER = (1, 5, 7, 11, 15, 21, 31, 45, 65, MAX_NODES)
# The long first climb uses no more nodes than this.
_MODERATE = 15
_STRICT_UP_TO = 45


@dataclass(frozen=True)
class NodeCheck:
    """For each integral, the count that the fit's was compared with, and how far the log-likelihood moved."""

    against: Nodes
    changes: tuple[float, ...]

    @property
    def stable(self) -> bool:
        return sum(self.changes) <= STABLE


def refine(
    objective: Objective, free: np.ndarray, asked: Nodes | None, least: Nodes | None = None
) -> tuple[Point, NodeCheck | None]:
    """From near a maximum to the maximum with the nodes `asked` for, or with enough and at `least` so many."""
    rough = objective.at(free, rough_nodes(objective.layout.model, asked))
    if not np.isfinite(rough.loglik):
        return rough, None
    information = objective.curvature(rough.free, rough.nodes).information
    if asked is not None:
        return climb(objective, rough if asked == rough.nodes else objective.at(free, asked), information), None
    point = objective.at(free, least) if least else _guess_nodes(objective, rough)
    while True:
        summit = climb(objective, point, information)
        point, check = _add_nodes(objective, summit)
        if point.nodes == summit.nodes:
            return point, check
        if max(point.nodes) > 2 * max(summit.nodes):
            information = objective.curvature(summit.free, summit.nodes).information


def _guess_nodes(objective: Objective, rough: Point) -> Point:
    """Each integral is judged with the others still rough, since their costs multiply."""
    integrals = np.flatnonzero(dimensions(objective.layout.model)).tolist()
    raised = [_raise_one(objective, rough, index, _MODERATE).point for index in integrals]
    nodes = tuple(map(max, zip(*(point.nodes for point in raised), strict=True)))
    return next((point for point in raised if point.nodes == nodes), None) or objective.at(rough.free, nodes)


def _add_nodes(objective: Objective, point: Point) -> tuple[Point, NodeCheck]:
    """The same parameters, with each integral's nodes raised in turn until more of them change little."""
    against, changes = list(point.nodes), [0.0] * len(point.nodes)
    for index in np.flatnonzero(dimensions(objective.layout.model)).tolist():
        point, against[index], changes[index] = _raise_one(objective, point, index, MAX_NODES)
    return point, NodeCheck(tuple(against), tuple(changes))


class _Rung(NamedTuple):
    point: Point
    against: int
    change: float


def _raise_one(objective: Objective, point: Point, index: int, most: int) -> _Rung:
    model, weights = objective.layout.model, objective.sample.weights
    sizes = dimensions(model)
    # The next rule is not exact either, so each comparison gets half of its share of the error.
    allowed = STABLE / 2 / np.count_nonzero(sizes)
    # Under zero inflation the curvature settles later than the value does.
    strict = allowed / 10 if model.zero_part == "inflation" else allowed

    def compare(base: Point, count: int) -> tuple[Point, float]:
        other = objective.at(base.free, (*base.nodes[:index], count, *base.nodes[index + 1 :]))
        differences = other.logliks - base.logliks
        # Persons' errors can cancel in the sum by chance, so their spread counts too.
        change = np.max([abs(weights @ differences), np.sqrt(weights @ differences**2)])
        return other, float(change) if np.isfinite(change) else np.inf

    ladder = [count for count in _LADDER if count <= most and count ** sizes[index] <= MAX_GRID]
    higher = [count for count in ladder if count > point.nodes[index]]
    for count in higher:
        other, change = compare(point, count)
        if change <= (strict if count <= _STRICT_UP_TO else allowed) or change == np.inf:
            return _Rung(point, count, change)
        point = other
    # At the top, only the rung below is left to compare with.
    return _Rung(point, ladder[-2], change if higher else compare(point, ladder[-2])[1])
