"""How many quadrature nodes a fit needs, and the climb to its maximum with that many."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from jaxcount.estimation.newton import climb
from jaxcount.estimation.objective import Objective, Point
from jaxcount.estimation.rules import Nodes, dimensions, search_nodes, uniform_nodes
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


def refine(objective: Objective, rough: Point, asked: int | None) -> tuple[Point, NodeCheck | None]:
    """From near a maximum under a cheap rule to the maximum with `asked` nodes, or with enough of them."""
    model = objective.layout.model
    if not np.isfinite(rough.loglik):
        return rough, None
    information = objective.curvature(rough.free, rough.nodes).information
    if asked is not None or not any(dimensions(model)):
        nodes = uniform_nodes(model, asked or 1)
        return climb(
            objective, rough if nodes == rough.nodes else objective.at(rough.free, nodes), information
        ), None
    point, _ = _add_nodes(objective, rough, most=_MODERATE)
    while True:
        summit = climb(objective, point, information)
        point, check = _add_nodes(objective, summit, most=MAX_NODES)
        if point is summit:
            return point, check
        if max(point.nodes) > 2 * max(summit.nodes):
            information = objective.curvature(summit.free, summit.nodes).information


def _add_nodes(objective: Objective, point: Point, most: int) -> tuple[Point, NodeCheck]:
    """The same parameters, with each integral's nodes raised until more of them change little."""
    sizes = dimensions(objective.layout.model)
    # The next rule is not exact either, so each comparison gets half of its share of the error.
    allowed = STABLE / 2 / np.count_nonzero(sizes)
    # Under zero inflation the curvature settles later than the value does.
    strict = allowed / 10 if objective.layout.model.zero_part == "inflation" else allowed
    cheapest, weights = search_nodes(objective.layout.model, None), objective.sample.weights
    chosen, against, changes = list(point.nodes), list(point.nodes), [0.0] * len(sizes)

    @cache
    def at(nodes: Nodes) -> Point:
        return point if nodes == point.nodes else objective.at(point.free, nodes)

    def logliks(index: int, count: int) -> np.ndarray:
        """One integral's error hardly depends on the others' rules, and their costs would multiply."""
        return at((*cheapest[:index], count, *cheapest[index + 1 :])).logliks

    for index in np.flatnonzero(sizes).tolist():
        ladder = [count for count in _LADDER if count <= most and count ** sizes[index] <= MAX_GRID]
        current = point.nodes[index]
        for count in [count for count in ladder if count > current] or ladder[-2:-1]:
            differences = logliks(index, count) - logliks(index, chosen[index])
            # Persons' errors can cancel in the sum by chance, so their spread counts too.
            change = np.max([abs(weights @ differences), np.sqrt(weights @ differences**2)])
            against[index], changes[index] = count, float(np.nan_to_num(change, nan=np.inf))
            bound = strict if count <= _STRICT_UP_TO else allowed
            if change <= bound or count < current or not np.isfinite(change):
                break
            chosen[index], against[index] = count, chosen[index]
    return at(tuple(chosen)), NodeCheck(tuple(against), tuple(changes))
