"""The whole estimation of one model on one data set: starts, search, refinement and ranking."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial

import numpy as np
import pandas as pd

from jaxcount.errors import InputError
from jaxcount.estimation.accuracy import NodeCheck, refine
from jaxcount.estimation.ascent import ascend
from jaxcount.estimation.em import Status
from jaxcount.estimation.newton import TOLERANCE, Summit, confirm
from jaxcount.estimation.objective import Objective, Point
from jaxcount.estimation.optima import SAME_LOGLIK, group_endpoints, same_solution
from jaxcount.estimation.programs import Device, find_device
from jaxcount.estimation.rules import Nodes, search_nodes, uniform_nodes
from jaxcount.estimation.search import MAX_ITERATIONS, Endpoints, Search
from jaxcount.estimation.starts import Starts
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Sample

FIRST_STARTS = 500
MOST_STARTS = 8000
WANTED_REPLICATIONS = 5
TWO_STAGE_STARTS = 1500
_MOST_REFINED = 12
_STARTS_AT_ONCE = 12_000
_USABLE = (Status.CONVERGED, Status.ITERATION_LIMIT)

# Called with a stage's name, its total, and how much of it is newly done.
Report = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Plan:
    """How to search. None means as many nodes, or starts, as the data need."""

    nodes: int | None = None
    starts: int | None = None
    finalists: int | None = None
    initial_iterations: int = 20
    seed: int = 0


@dataclass(frozen=True)
class Solution:
    objective: Objective
    summit: Summit
    check: NodeCheck | None
    starts: pd.DataFrame
    optima: pd.DataFrame

    @property
    def params(self) -> np.ndarray:
        return self.objective.layout.params(self.summit.point.free)

    @property
    def replications(self) -> int:
        return int(self.optima["replications"].iloc[0])

    def __reduce__(self) -> tuple:
        """Compiled programs belong to one process, so a copy evaluates the solution again."""
        point = self.summit.point
        place = (self.objective.layout, self.objective.sample, point.free, point.nodes)
        return _restore, (*place, self.summit.converged, self.check, self.starts, self.optima)


def _restore(
    layout: Layout,
    sample: Sample,
    free: np.ndarray,
    nodes: Nodes,
    converged: bool,
    check: NodeCheck | None,
    starts: pd.DataFrame,
    optima: pd.DataFrame,
) -> Solution:
    objective = Objective(layout, sample, find_device(None))
    summit = Summit(objective.at(free, nodes), objective.curvature(free, nodes), converged)
    return Solution(objective, summit, check, starts, optima)


@dataclass
class _Optimum:
    """Starts that ended together; `point` is their solution at final accuracy, if they led."""

    members: np.ndarray
    loglik: float
    point: Point | None = None
    check: NodeCheck | None = None


@dataclass
class _Ranking:
    """Refines each leading optimum once, however often the starts are doubled."""

    objective: Objective
    plan: Plan
    refined: dict[int, tuple[Point, NodeCheck | None]] = field(default_factory=dict)

    def rank(self, ends: Endpoints) -> list[_Optimum]:
        usable = np.isin(ends.status, _USABLE)
        optima = [_Optimum(members, ends.loglik[members[0]]) for members in group_endpoints(ends, usable)]
        leaders: list[_Optimum] = []
        others, shift = [], 0.0
        for count, optimum in enumerate(optima):
            # The search's rule can misplace an optimum by about as much as it misjudges the leaders.
            margin = 5 * SAME_LOGLIK + (2 + 2 * shift) * (shift > SAME_LOGLIK)
            best_so_far = max((leader.loglik for leader in leaders), default=-np.inf)
            in_reach = count < _MOST_REFINED and optimum.loglik >= optima[0].loglik - margin
            if not (in_reach or optimum.loglik > best_so_far + SAME_LOGLIK):
                others.append(optimum)
                continue
            point, check = self._refine(ends, optimum.members)
            ends.status[optimum.members] = status = _status(self.objective.layout, point)
            if status != Status.CONVERGED:
                continue
            shift = max(shift, abs(point.loglik - optimum.loglik))
            twin = next(
                (leader for leader in leaders if leader.point and same_solution(leader.point, point)), None
            )
            if twin:
                twin.members = np.concatenate([twin.members, optimum.members])
            else:
                leaders.append(_Optimum(optimum.members, point.loglik, point, check))
        # Ties go to the solution reached most often, so that rounding does not choose.
        best = max((leader.loglik for leader in leaders), default=0)
        leaders.sort(key=lambda one: (-min(one.loglik, best - 1e-4), -len(one.members), one.members.min()))
        return leaders + others

    def _refine(self, ends: Endpoints, members: np.ndarray) -> tuple[Point, NodeCheck | None]:
        start = next((int(start) for start in members if start in self.refined), int(members[0]))
        if start not in self.refined:
            layout = self.objective.layout
            nodes = search_nodes(layout.model, self.plan.nodes)
            rough = self.objective.at(layout.free(ends.params[start]), nodes)
            self.refined[start] = refine(self.objective, rough, self.plan.nodes)
        return self.refined[start]


def maximise(
    layout: Layout,
    sample: Sample,
    plan: Plan,
    device: Device,
    given: np.ndarray,
    relabel: Callable[[np.ndarray], np.ndarray],
    report: Report,
) -> Solution:
    """`given` [start, class, parameter] are extra starts that do not count as replications.

    `relabel` puts the classes of a vector of free parameters in their final order.
    """
    starts, nodes = Starts(layout, sample), search_nodes(layout.model, plan.nodes)
    alone = layout.model.classes == 1 and (plan.starts or 1) == 1
    search = None if alone else Search(layout, [sample], nodes, device)
    ranking = _Ranking(Objective(layout, sample, device), plan)
    if search is None:
        report("Fitting", 1, 0)
        ends = _climb_each(ranking, np.concatenate([given, starts.for_one_class()]), nodes)
        optima = ranking.rank(ends)
    else:
        ends, optima = _search(search, starts, given, ranking, report)
    if not optima or optima[0].point is None:
        raise InputError(_why_nothing_fits(ends))
    objective, best = ranking.objective, optima[0]
    point, check = optima[0].point, best.check
    if layout.model.classes > 1:
        point = objective.at(relabel(point.free), point.nodes)
    summit = confirm(objective, point)
    if summit.point.loglik > point.loglik + SAME_LOGLIK:
        point, check = refine(objective, objective.at(relabel(summit.point.free), point.nodes), plan.nodes)
        summit = confirm(objective, point)
    best.point, best.loglik = summit.point, summit.point.loglik
    if not summit.converged:
        ends.status[best.members] = Status.ITERATION_LIMIT
    return Solution(objective, summit, check, *_tables(ends, optima, len(given), max(nodes)))


def _climb_each(ranking: _Ranking, starts: np.ndarray, nodes: Nodes) -> Endpoints:
    """One class needs no EM, and so need not wait for it to compile."""
    objective, layout = ranking.objective, ranking.objective.layout
    final = nodes == uniform_nodes(layout.model, ranking.plan.nodes or 0)
    # Several starts must end close enough to be recognised as one solution.
    tolerance = TOLERANCE if final else 1e-3 if len(starts) > 1 else 0.1
    points: list[Point] = []
    counts: list[int] = []
    for params in starts:
        point = ascend(objective, layout.free(params), nodes, tolerance)
        if final:
            ranking.refined[len(points)] = (point, None)
        points.append(point)
        counts.append(objective.evaluations - sum(counts))
    return Endpoints(
        params=np.array([layout.params(point.free) for point in points]),
        loglik=np.array([point.loglik for point in points]),
        masses=np.ones((len(points), 1, 2)),
        iterations=np.array(counts),
        status=np.array([_status(layout, point) for point in points]),
    )


def _search(
    search: Search, starts: Starts, given: np.ndarray, ranking: _Ranking, report: Report
) -> tuple[Endpoints, list[_Optimum]]:
    plan = ranking.plan
    total = plan.starts or (TWO_STAGE_STARTS if plan.finalists else FIRST_STARTS)
    limit = plan.initial_iterations if plan.finalists else MAX_ITERATIONS
    ends, done = search.run(given), 0
    while True:
        report("Starts", total, 0)
        for first in range(done, total, _STARTS_AT_ONCE):
            params = starts.draw(plan.seed, first, min(_STARTS_AT_ONCE, total - first))
            ends = ends.joined(search.run(params, None, limit, on_finish=partial(report, "Starts", total)))
        if plan.finalists:
            _continue_finalists(search, ends, len(given), plan.finalists)
        optima = ranking.rank(ends)
        if plan.starts or plan.finalists or total >= MOST_STARTS or _replicated(optima, len(given)):
            return ends, optima
        done, total = total, 2 * total


def _continue_finalists(search: Search, ends: Endpoints, first: int, count: int) -> None:
    """The second stage of the two-stage schedule; all other starts stop where they are."""
    candidates = first + np.flatnonzero(np.isin(ends.status[first:], _USABLE))
    finalists = candidates[np.argsort(-ends.loglik[candidates], kind="stable")[:count]]
    ends.status[candidates] = Status.STOPPED
    later = search.run(ends.params[finalists])
    later.iterations[:] += ends.iterations[finalists]
    for column in fields(Endpoints):
        getattr(ends, column.name)[finalists] = getattr(later, column.name)


def _replicated(optima: list[_Optimum], first: int) -> bool:
    """More starts cannot help on a ridge, where the best log-likelihood has many sets of posteriors."""
    level = [one for one in optima if one.loglik >= optima[0].loglik - SAME_LOGLIK]
    counts = [int((one.members >= first).sum()) for one in level]
    return bool(level and max(counts[0], len(level)) >= WANTED_REPLICATIONS)


def _status(layout: Layout, point: Point) -> Status:
    if (layout.params(point.free) < layout.lower_bounds).any():
        return Status.DEGENERATE
    return Status.CONVERGED if np.isfinite(point.loglik) else Status.FAILED


def _why_nothing_fits(ends: Endpoints) -> str:
    if (ends.status == Status.DEGENERATE).any():
        return (
            "In every start a class's residual SD fell below a millionth of the outcome's, so the Gaussian "
            "likelihood has no maximum. "
            'Use fewer classes or terms, common="dispersion", or a count family.'
        )
    return "No start gave a finite log-likelihood. Check the offsets, and any fixed or starting values."


def _tables(
    ends: Endpoints, optima: list[_Optimum], given: int, nodes: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A start whose optimum was refined takes the refined log-likelihood, and says so by its nodes."""
    loglik, status, optimum = ends.loglik.copy(), ends.status.copy(), np.zeros(len(ends), int)
    counts = [max(one.point.nodes) if one.point else nodes for one in optima]
    for number, one in enumerate(optima, 1):
        optimum[one.members] = number
        if one.point:
            loglik[one.members] = one.loglik
    names = np.array([member.name.lower().replace("_", " ") for member in Status])
    independent = np.arange(len(ends)) >= given
    starts = {
        "start": np.arange(1, len(ends) + 1),
        "loglik": np.where(np.isfinite(loglik), loglik, np.nan),
        "nodes": np.array([nodes, *counts])[optimum],
        "iterations": ends.iterations,
        "status": names[status],
        "optimum": pd.arrays.IntegerArray(optimum, optimum == 0),
        "independent": independent,
    }
    reached = np.bincount(optimum, independent & (status == Status.CONVERGED))
    table = {
        "optimum": np.arange(1, len(optima) + 1),
        "loglik": [one.loglik for one in optima],
        "nodes": counts,
        "starts": [len(one.members) for one in optima],
        "replications": reached[1:].astype(int),
    }
    return pd.DataFrame(starts), pd.DataFrame(table)
