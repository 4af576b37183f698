"""The one estimator, for a fit, for the draws of a bootstrap and for the replications of a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxcount.errors import InputError
from jaxcount.estimation.ascent import ascend
from jaxcount.estimation.em import Status
from jaxcount.estimation.endpoints import SAME_LOGLIK, Endpoints, group_endpoints, join_endpoints
from jaxcount.estimation.newton import TOLERANCE
from jaxcount.estimation.objective import Objective, make_objectives
from jaxcount.estimation.programs import Device
from jaxcount.estimation.ranking import Optimum, Ranking, status_of
from jaxcount.estimation.rules import Nodes, dimensions, rough_nodes, search_ladder, uniform_nodes
from jaxcount.estimation.schedule import MOST_DRIFT, Schedule
from jaxcount.estimation.search import Search, make_searches
from jaxcount.estimation.solution import Solution, make_account
from jaxcount.estimation.spurious import SpuriousRule
from jaxcount.estimation.starts import Seed, Starts
from jaxcount.estimation.threads import in_parallel, worker_count
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Model, Sample

FIRST_STARTS = 500
MOST_STARTS = 8000
WANTED_REPLICATIONS = 5
TWO_STAGE_STARTS = 1500
# The search's rule is checked on these before the others begin.
_PILOT_STARTS = 16
_STARTS_AT_ONCE = 12_000

# Called with a stage's name, its total, and how much of it is newly done.
Report = Callable[[str, int, int], None]


class NoMaximum(InputError):
    pass


@dataclass(frozen=True)
class Plan:
    """How to search. None means as many nodes, or starts, as the data need."""

    nodes: int | Nodes | None = None
    starts: int | None = None
    finalists: int | None = None
    initial_iterations: int = 20
    seed: int = 0

    def nodes_for(self, model: Model) -> Nodes | None:
        if isinstance(self.nodes, tuple):
            return self.nodes
        return uniform_nodes(model, self.nodes or 1) if self.nodes or not any(dimensions(model)) else None


class Task(NamedTuple):
    """How one data set's search begins."""

    # Of the random starts. With None there are none.
    seed: Seed | None
    # Starts [start, class, parameter] that the solution is never below. They are not replications.
    given: Sequence[np.ndarray] = ()
    # A solution with one class less, whose splits are such starts too.
    fewer: np.ndarray | None = None
    # Whether the classes are then put in the order of their means.
    relabel: bool = True


class Estimator:
    """One model on some data sets. Compiling begins at once, in the background.

    With `room` for more classes than the model has, the programs also serve the models that have them.
    """

    def __init__(self, layout: Layout, samples: Sequence[Sample], plan: Plan, device: Device, room: int = 0) -> None:
        self.layout, self.plan, self.device = layout, plan, device
        # One class needs no EM, and so need not wait for it to compile.
        alone = layout.model.classes == 1 and (plan.starts or 1) == 1
        self._searches = [None] * len(samples) if alone else make_searches(layout, samples, device, room)
        self._objectives = make_objectives(layout, samples, device, room)

    def solve(self, task: Task, report: Report, dataset: int = 0) -> Solution:
        objective, search = self._objectives[dataset], self._searches[dataset]
        layout, starts = objective.layout, Starts(objective.layout, objective.sample)
        ranking = Ranking(objective, self.plan.nodes_for(layout.model), SpuriousRule(objective), task.relabel)
        splits = [] if task.fewer is None else starts.splits(task.fewer)
        given = np.reshape([*task.given, *splits], (-1, *layout.origin.shape))
        if search is None:
            report("Fitting", 1, 0)
            ends = _climb_each(ranking, given if task.seed is None else np.concatenate([given, starts.for_one_class()]))
            optima = ranking.rank(ends, group_endpoints(ends, np.arange(len(ends))), 0)
        else:
            ends, optima = _Multistart(search, ranking, starts, self.plan, task.seed, report).run(given)
        # The first split is the smaller solution itself.
        for start, params in enumerate(given[: len(task.given) + 1] if optima else ()):
            optima = ranking.raise_to(optima, ends, start, params)
        optima = ranking.settle(optima, ends)
        if not optima or (summit := optima[0].summit) is None:
            raise NoMaximum(_why_nothing_fits(ends))
        if not summit.converged:
            ends.status[optima[0].members] = Status.ITERATION_LIMIT
        optima[1:] = sorted(optima[1:], key=lambda one: bool(ranking.fault(one)))
        return Solution(objective, summit, optima[0].check, make_account(ends, optima, len(given)))

    def solve_all(self, tasks: Sequence[Task], done: Callable[[int], None] = lambda count: None) -> list[Solution | None]:
        """One task for each data set. None where no start gave a maximum."""
        solutions: list[Solution | None] = [None] * len(tasks)

        def solve(_: int, dataset: int, task: Task) -> None:
            try:
                solutions[dataset] = self.solve(task, lambda *_: None, dataset)
            except NoMaximum:
                solutions[dataset] = None
            done(1)

        in_parallel("solve", worker_count(self.device), solve, list(enumerate(tasks)))
        return solutions


class _Multistart:
    """Random starts, doubled until the best is replicated, and begun again if their rule proves too small."""

    def __init__(
        self, search: Search, ranking: Ranking, starts: Starts, plan: Plan, seed: Seed | None, report: Report
    ) -> None:
        self.ranking, self.starts, self.plan, self.seed, self.report = ranking, starts, plan, seed, report
        ladder = search_ladder(search.layout.model, ranking.nodes)
        self.schedule = Schedule(search, starts.sample.size, ladder, lambda params: bool(ranking.rule.reason(params)))
        self.total = 0 if seed is None else plan.starts or (TWO_STAGE_STARTS if plan.finalists else FIRST_STARTS)

    def run(self, given: np.ndarray) -> tuple[Endpoints, list[Optimum]]:
        plan, schedule = self.plan, self.schedule
        climbed, paths, growth = [self._climb(0, 0, 1)[0]], [np.zeros(0, int)], 1
        while True:
            done = sum(map(len, climbed))
            is_pilot = not done and len(schedule.ladder) > 2 and self.total > 4 * _PILOT_STARTS and not plan.finalists
            stop = _PILOT_STARTS if is_pilot else self.total
            for first in range(done, stop, _STARTS_AT_ONCE):
                ends, path = self._climb(first, min(_STARTS_AT_ONCE, stop - first), growth)
                climbed, paths = [*climbed, ends], [*paths, path]
            ends = join_endpoints(*climbed)
            if plan.finalists:
                schedule.continue_finalists(ends, plan.finalists)
            ends, drift = schedule.check(ends, given[:0] if is_pilot else given)
            if drift > MOST_DRIFT and len(schedule.ladder) > 2:
                del schedule.ladder[0], climbed[1:], paths[1:]
                self.ranking.refined.clear()
                self.report("More nodes", 1, 0)
            elif not is_pilot:
                error = schedule.sharpen(ends)
                optima = self.ranking.rank(ends, schedule.group(ends, np.arange(len(ends))), error)
                path_of = np.concatenate([np.full(len(given), -1), *paths])
                if plan.starts or plan.finalists or not 0 < self.total < MOST_STARTS or _replicated(optima, path_of):
                    return ends, optima
                self.total, growth = 2 * self.total, 4 * growth

    def _climb(self, first: int, count: int, growth: int) -> tuple[Endpoints, np.ndarray]:
        starts = self.starts.draw(self.seed or 0, first, count)
        on_finish = partial(self.report, "Starts", self.total)
        on_finish(0)
        if self.plan.finalists:
            return self.schedule.climb_finalists(starts, self.plan.initial_iterations, on_finish), np.arange(count)
        return self.schedule.climb(starts, first, growth, on_finish)


def solution_at(objective: Objective, plan: Plan, params: np.ndarray) -> Optimum:
    """The optimum near `params`, refined and confirmed as a winner is."""
    optimum = Optimum(np.zeros(0, int), params, np.nan, 1)
    Ranking(objective, plan.nodes_for(objective.layout.model), SpuriousRule(objective)).confirm(optimum)
    return optimum


def _climb_each(ranking: Ranking, starts: np.ndarray) -> Endpoints:
    objective, layout = ranking.objective, ranking.objective.layout
    nodes = rough_nodes(layout.model, ranking.nodes)
    final = nodes == ranking.nodes
    # Several starts must end close enough to be recognised as one solution.
    tolerance = TOLERANCE if final else 1e-3 if len(starts) > 1 else 0.1
    points, counts = [], [objective.evaluations]
    for number, params in enumerate(starts):
        points.append(ascend(objective, layout.free(params), nodes, tolerance))
        counts.append(objective.evaluations)
        if final:
            ranking.refined[number] = (points[-1], None)
    return Endpoints(
        params=np.array([layout.params(point.free) for point in points]),
        loglik=np.array([point.loglik for point in points]),
        masses=np.ones((len(points), 1, 2)),
        iterations=np.diff(counts),
        status=np.array([status_of(layout, point) for point in points]),
        nodes=np.full(len(points), max(nodes)),
    )


def _replicated(optima: list[Optimum], paths: np.ndarray) -> bool:
    """Starts that met on a fold have tried all persons only once, and a given start has no path.

    More starts cannot help on a ridge, where the best log-likelihood has many sets of posteriors.
    """
    if not optima:
        return False
    level = [one for one in optima if abs(one.loglik - optima[0].loglik) <= SAME_LOGLIK]
    return max(len({*paths[optima[0].members]} - {-1}), len(level)) >= WANTED_REPLICATIONS


def _why_nothing_fits(ends: Endpoints) -> str:
    if (ends.status == Status.DEGENERATE).any():
        return (
            "In every start a class's residual SD fell below a millionth of the outcome's, so the Gaussian "
            "likelihood has no maximum. "
            'Use fewer classes or terms, common="dispersion", or a count family.'
        )
    return "No start gave a finite log-likelihood. Check the offsets, and any fixed or starting values."
