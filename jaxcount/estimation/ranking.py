"""From the ends of starts to optima at final accuracy, with the best of them confirmed."""

from dataclasses import dataclass, field

import numpy as np

from jaxcount.estimation.accuracy import NodeCheck, Refined, refine
from jaxcount.estimation.em import Status
from jaxcount.estimation.endpoints import SAME_LOGLIK, Endpoints
from jaxcount.estimation.newton import Summit, confirm
from jaxcount.estimation.objective import Objective, Point
from jaxcount.estimation.rules import Nodes
from jaxcount.estimation.spurious import SpuriousRule
from jaxcount.likelihood.means import relabel
from jaxcount.model.layout import Layout

_MOST_REFINED = 12
_SAME_POSTERIOR = 0.02


@dataclass
class Optimum:
    """Starts that ended together. It has a `point` at final accuracy if it came near to winning."""

    members: np.ndarray
    params: np.ndarray
    loglik: float
    nodes: int
    point: Point | None = None
    check: NodeCheck | None = None
    arrived: bool = True
    # Why it is spurious, or nothing; None until asked.
    fault: str | None = None
    summit: Summit | None = None

    def move_to(self, layout: Layout, refined: Refined) -> None:
        point, self.check, self.arrived = refined
        self.params, self.loglik, self.nodes = layout.params(point.free), point.loglik, max(point.nodes)
        self.point, self.fault = point, None


@dataclass
class Ranking:
    """Refines each leading optimum once, however often the starts are doubled."""

    objective: Objective
    # None for as many as the data need.
    nodes: Nodes | None
    rule: SpuriousRule
    relabel: bool = True
    # By the number of a start.
    refined: dict[int, Refined] = field(default_factory=dict)
    # Peaks of smaller rules that climbs have passed, each with the end of its climb.
    passed: list[tuple[Point, Refined]] = field(default_factory=list)

    def rank(self, ends: Endpoints, groups: list[np.ndarray], error: float) -> list[Optimum]:
        """The best that is not spurious comes first. The `groups`' values are off by up to `error`."""
        leaders: list[Optimum] = []
        others, best, count = [], -np.inf, 0
        for members in groups:
            first = members[0]
            optimum = Optimum(members, ends.params[first], ends.loglik[first], ends.nodes[first])
            in_reach = count < _MOST_REFINED and optimum.loglik >= best - 5 * SAME_LOGLIK - error
            if not (in_reach or optimum.loglik > best + SAME_LOGLIK + error / 2) or self.fault(optimum):
                others.append(optimum)
                continue
            rough, count = optimum.loglik, count + 1
            if not self._refine(ends, optimum, best):
                continue
            # A search's rule can misplace an optimum by about as much as it misjudges the leaders.
            if not self.fault(optimum):
                best, error = max(best, optimum.loglik), max(error, 2 * abs(optimum.loglik - rough))
            _add(leaders, optimum)
        return self.in_order(leaders + others)

    def raise_to(
        self, optima: list[Optimum], ends: Endpoints, start: int, params: np.ndarray
    ) -> list[Optimum]:
        """If the given `start` was above the winner before it moved, it climbs at final accuracy alone."""
        layout, best = self.objective.layout, optima[0]
        if (
            best.point is None
            or not self.objective.at(layout.free(params), best.point.nodes).loglik > best.loglik + 1e-4
        ):
            return optima
        optimum = Optimum(np.array([start]), params, best.loglik, best.nodes)
        optimum.move_to(layout, refine(self.objective, layout.free(params), self.nodes, best.point.nodes))
        ends.status[start] = status_of(layout, optimum.point)
        for other in optima:
            other.members = other.members[other.members != start]
        optima = [other for other in optima if len(other.members)]
        if ends.status[start] == Status.CONVERGED:
            _add(optima, optimum)
        return self.in_order(optima)

    def settle(self, optima: list[Optimum], ends: Endpoints) -> list[Optimum]:
        """Confirms the first. If that shows it to be spurious or degenerate, the next has its turn."""
        while optima and optima[0].summit is None:
            best, *rest = optima
            if best.point is not None or self._refine(ends, best):
                self.confirm(best)
                ends.status[best.members] = status_of(self.objective.layout, best.point)
            if ends.status[best.members[0]] == Status.CONVERGED:
                _add(rest, best)
            optima = self.in_order(rest)
        return optima

    def confirm(self, optimum: Optimum) -> Summit:
        """With its classes in their final order, and the exact curvature."""
        objective, layout = self.objective, self.objective.layout
        if optimum.point and (optimum.check or (self.nodes and optimum.arrived)):
            point, check, arrived = optimum.point, optimum.check, optimum.arrived
        else:
            point, check, arrived = refine(objective, layout.free(optimum.params), self.nodes)
        for is_last in (False, True):
            if layout.model.classes > 1 and self.relabel:
                free = relabel(layout, objective.sample, point.free)
                is_same = np.allclose(free, point.free, 0, 1e-9)
                if layout.model.site and not is_same:
                    # The sites' nodes are placed afresh, and so must be checked again.
                    point, check, arrived = refine(objective, free, self.nodes, point.nodes)
                elif not is_same:
                    point = objective.at(free, point.nodes)
            summit = confirm(objective, point) if arrived else confirm(objective, point, attempts=0)
            if is_last or summit.point.loglik <= point.loglik + SAME_LOGLIK:
                break
            # It was a saddle, and the peak beyond may need other nodes, and another order.
            point, check, arrived = refine(objective, summit.point.free, self.nodes, point.nodes)
        optimum.move_to(layout, Refined(summit.point, check, arrived))
        optimum.summit = summit
        return summit

    def fault(self, optimum: Optimum) -> str:
        if optimum.fault is None:
            optimum.fault = self.rule.reason(optimum.params)
        return optimum.fault

    def in_order(self, optima: list[Optimum]) -> list[Optimum]:
        """By log-likelihood, with the winner moved to the front."""
        optima = sorted(optima, key=lambda one: -one.loglik)
        sound = [one for one in optima if one.point and not self.fault(one)]
        sound = sound or next(([one] for one in optima if not self.fault(one)), optima[:1])
        # Ties go to the solution reached most often, so that rounding does not choose.
        tied = [one for one in sound if one.loglik >= sound[0].loglik - 1e-4]
        winner = min(tied, key=lambda one: (-len(one.members), one.members.min()), default=None)
        return sorted(optima, key=lambda one: one is not winner)

    def _refine(self, ends: Endpoints, optimum: Optimum, rival: float = -np.inf) -> bool:
        """Whether it holds at final accuracy."""
        layout = self.objective.layout
        start = next(
            (int(start) for start in optimum.members if start in self.refined), int(optimum.members[0])
        )
        if start not in self.refined:
            self.refined[start] = self._climb(optimum.params, rival)
        optimum.move_to(layout, self.refined[start])
        status = status_of(layout, optimum.point)
        ends.status[optimum.members] = (
            status if optimum.arrived or status != Status.CONVERGED else Status.ITERATION_LIMIT
        )
        return status == Status.CONVERGED

    def _climb(self, params: np.ndarray, rival: float) -> Refined:
        peaks: list[Point] = []

        def recall(peak: Point) -> Refined | None:
            peaks.append(peak)
            known = (end for old, end in self.passed if old.nodes == peak.nodes and _same_solution(old, peak))
            return next(known, None)

        end = refine(self.objective, self.objective.layout.free(params), self.nodes, None, rival, recall)
        self.passed += [(peak, end) for peak in peaks]
        return end


def status_of(layout: Layout, point: Point | None) -> Status:
    if point is None or not np.isfinite(point.loglik):
        return Status.FAILED
    return Status.DEGENERATE if (layout.params(point.free) < layout.lower_bounds).any() else Status.CONVERGED


def _add(optima: list[Optimum], new: Optimum) -> None:
    """Joins it to one that is the same solution, if there is one."""
    for index, old in enumerate(optima):
        if old.point and new.point and _same_solution(old.point, new.point):
            kept = optima[index] = new if new.summit else old
            kept.members = np.concatenate([old.members, new.members])
            return
    optima.append(new)


def _same_solution(one: Point, other: Point) -> bool:
    if not abs(one.loglik - other.loglik) <= SAME_LOGLIK:
        return False
    gaps = np.array([np.abs(other.posterior - column[:, None]).max(axis=0) for column in one.posterior.T])
    close = gaps <= _SAME_POSTERIOR
    return bool(close.any(axis=0).all() and close.any(axis=1).all())
