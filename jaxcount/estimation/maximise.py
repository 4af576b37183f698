"""The one estimator, for a fit, for the draws of a bootstrap and for the replications of a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jax.errors import JaxRuntimeError

from jaxcount.errors import InputError
from jaxcount.estimation import site_search
from jaxcount.estimation.ascent import climb_one_class
from jaxcount.estimation.devices import Device
from jaxcount.estimation.em import Status
from jaxcount.estimation.endpoints import SAME_LOGLIK, Endpoints, group_endpoints, join_endpoints
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.objectives import make_objectives
from jaxcount.estimation.pooling import run_pooled
from jaxcount.estimation.ranking import Optimum, Ranking
from jaxcount.estimation.rules import Nodes, dimensions, search_ladder, uniform_nodes
from jaxcount.estimation.schedule import GROWTH, Schedule
from jaxcount.estimation.search import Search, make_searches
from jaxcount.estimation.solution import Solution, make_solution, spurious_reasons
from jaxcount.estimation.spurious import SpuriousRule
from jaxcount.estimation.starts import Seed, Starts
from jaxcount.estimation.threads import in_parallel
from jaxcount.model.layout import Layout
from jaxcount.model.samples import Sample
from jaxcount.model.spec import Model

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

    nodes: int | None = None
    starts: int | None = None
    finalists: int | None = None
    initial_iterations: int = 20
    seed: int = 0
    # In place of `nodes`: a count for each integral.
    rule: Nodes | None = None

    def first_starts(self, model: Model) -> int:
        usual = TWO_STAGE_STARTS if self.finalists else FIRST_STARTS
        return self.starts or (site_search.FIRST_SITE_STARTS if model.site else usual)

    def nodes_for(self, model: Model) -> Nodes | None:
        is_set = self.nodes or not any(dimensions(model))
        return self.rule or (uniform_nodes(model, self.nodes or 1) if is_set else None)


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

    def __init__(
        self, layout: Layout, samples: Sequence[Sample], plan: Plan, device: Device, room: int = 0
    ) -> None:
        self.layout, self.plan, self._samples, self._room = layout, plan, samples, room
        self._device, self._is_placed = device, False
        self._within_memory(lambda: None)

    def solve(self, task: Task, report: Report) -> Solution:
        """For the first data set, with every optimum in its account."""
        return self._within_memory(partial(self._solve, 0, task, report, brief=False))

    def solve_all(
        self, tasks: Sequence[Task], done: Callable[[int], None] = lambda count: None, brief: bool = True
    ) -> list[Solution | None]:
        """A `brief` account has only the winner. None where no start gave a maximum."""
        solutions: dict[int, Solution | None] = {}

        def solve(worker: int, dataset: int) -> None:
            try:
                solutions[dataset] = self._solve(dataset, tasks[dataset], lambda *_: None, brief)
            except NoMaximum:
                solutions[dataset] = None
            done(1)

        def work() -> None:
            unsolved = [dataset for dataset in range(len(tasks)) if dataset not in solutions]
            if self._device.tuning.pools_datasets:
                run_pooled(partial(solve, 0, dataset) for dataset in unsolved)
            else:
                in_parallel("solve", self._device.workers, solve, list(zip(unsolved)))

        self._within_memory(work)
        return [solutions[dataset] for dataset in range(len(tasks))]

    def _within_memory[Result](self, work: Callable[[], Result]) -> Result:
        """Begins again with fewer lanes and smaller chunks, for as long as the device runs out of memory."""
        while True:
            try:
                if not self._is_placed:
                    self._place()
                return work()
            except JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
            self._device, self._is_placed = self._device.narrower(), False

    def _place(self) -> None:
        model, plan, count = self.layout.model, self.plan, len(self._samples)
        self._searches: Sequence[Search | None] = [None] * count
        self._objectives: list[Objective] = []
        # One class needs no EM, and so need not wait for it to compile.
        if model.classes > 1 or (plan.starts or 1) > 1:
            self._searches = searches = make_searches(self.layout, self._samples, self._device, self._room)
            starts = self._device.together(count) * (plan.starts or FIRST_STARTS)
            searches[0].lanes.course(search_ladder(model, plan.nodes_for(model))[0], starts)
        self._objectives = make_objectives(self.layout, self._samples, self._device, self._room)
        self._is_placed = True

    def _solve(self, dataset: int, task: Task, report: Report, brief: bool) -> Solution:
        objective, search = self._objectives[dataset].warmed(), self._searches[dataset]
        layout, starts = objective.layout, Starts(objective.layout, objective.sample)
        ranking = Ranking(objective, self.plan.nodes_for(layout.model), SpuriousRule(objective), task.relabel)
        splits = () if task.fewer is None else starts.splits(task.fewer)
        given = np.reshape([*task.given, *splits], (-1, *layout.origin.shape))
        if search is None:
            report("Fitting", 1, 0)
            ends = climb_one_class(ranking, given, None if task.seed is None else starts)
            optima = ranking.rank(ends, group_endpoints(ends, np.arange(len(ends))), 0)
        elif layout.model.site:
            if task.seed is not None:
                screened = starts.draw(
                    task.seed, 0, site_search.SCREENED * self.plan.first_starts(layout.model)
                )
                given = np.concatenate([given, site_search.offered_starts(search, ranking, screened)])
            ends, optima = self._with_sites(search, ranking, starts, task.seed, given, report)
        else:
            ends, optima = _Multistart(search, ranking, starts, self.plan, task.seed, report).run(given)
        # The first split is the smaller solution itself.
        for start, params in enumerate(given[: len(task.given) + bool(len(splits))] if optima else ()):
            optima = ranking.raise_to(optima, ends, start, params)
        optima = ranking.settle(optima, ends)
        if not optima:
            raise NoMaximum(_why_nothing_fits(ends))
        if not brief:
            optima[1:] = sorted(optima[1:], key=lambda one: bool(ranking.fault(one)))
        return make_solution(self._objectives[dataset], ends, optima, len(given), brief)

    def _with_sites(
        self,
        search: Search,
        ranking: Ranking,
        starts: Starts,
        seed: Seed | None,
        given: np.ndarray,
        report: Report,
    ) -> tuple[Endpoints, list[Optimum]]:
        """Random starts, doubled until the best is replicated."""
        done, total = 0, 0 if seed is None else self.plan.first_starts(self.layout.model)
        parts = [site_search.climb_with_sites(ranking, given, lambda count: None)] if len(given) else []
        while True:
            if total:
                drawn = site_search.first_steps(search, ranking, starts.draw(seed or 0, done, total - done))
                parts.append(site_search.climb_with_sites(ranking, drawn, partial(report, "Starts", total)))
            ends = join_endpoints(*parts)
            groups = group_endpoints(ends, np.arange(len(ends)), site_search.NOISE)
            optima = ranking.rank(ends, groups, site_search.ERROR)
            paths = np.maximum(np.arange(len(ends)) - len(given), -1)
            if self.plan.starts or not 0 < total < site_search.MOST_SITE_STARTS or _replicated(optima, paths):
                return ends, optima
            done, total = total, 2 * total


class _Multistart:
    """Random starts, doubled until the best is replicated, and begun again if their rule proves too small."""

    def __init__(
        self, search: Search, ranking: Ranking, starts: Starts, plan: Plan, seed: Seed | None, report: Report
    ) -> None:
        self.ranking, self.starts, self.plan, self.seed, self.report = ranking, starts, plan, seed, report
        ladder = search_ladder(search.lanes.model, ranking.nodes)
        self.schedule = Schedule(search, ladder, lambda params: bool(ranking.rule.reason(params)))
        self.total = 0 if seed is None else plan.first_starts(search.lanes.model)

    def run(self, given: np.ndarray) -> tuple[Endpoints, list[Optimum]]:
        plan, schedule = self.plan, self.schedule
        if self.total > 4 * _PILOT_STARTS:
            self.report("Choosing nodes", 1, 0)
            schedule.choose_rule(self.starts.draw(self.seed or 0, 0, _PILOT_STARTS))
        climbed: list[tuple[Endpoints, np.ndarray]] = []
        done, growth = 0, 1
        while True:
            for first in range(done, max(self.total, 1), _STARTS_AT_ONCE):
                climbed.append(self._climb(first, min(_STARTS_AT_ONCE, self.total - first), growth))
            parts, paths = zip(*climbed, strict=True)
            rough = join_endpoints(*parts)
            if plan.finalists:
                schedule.continue_finalists(rough, plan.finalists)
            if (ends := schedule.check(rough, given)) is None:
                climbed, done = [], 0
                self.ranking.refined.clear()
                self.report("Adding nodes", 1, 0)
                continue
            error = schedule.sharpen(ends)
            optima = self.ranking.rank(ends, schedule.group(ends, np.arange(len(ends))), error)
            is_final = plan.starts or plan.finalists or not 0 < self.total < MOST_STARTS
            if is_final or _replicated(optima, np.concatenate([np.full(len(given), -1), *paths])):
                return ends, optima
            done, self.total, growth = self.total, 2 * self.total, GROWTH * growth

    def _climb(self, first: int, count: int, growth: int) -> tuple[Endpoints, np.ndarray]:
        starts = self.starts.draw(self.seed or 0, first, count)
        on_finish = partial(self.report, "Starts", self.total)
        on_finish(0)
        if self.plan.finalists:
            ends = self.schedule.climb_finalists(starts, self.plan.initial_iterations, on_finish)
            return ends, first + np.arange(count)
        return self.schedule.climb(starts, first, growth, on_finish)


def move_to_optimum(solution: Solution, plan: Plan, number: int) -> Solution:
    """The solution at another row of the account, refined and confirmed as a winner is."""
    objective = solution.objective
    optimum = Optimum(np.zeros(0, int), _params_of(solution, plan, number), np.nan, 1)
    ranking = Ranking(objective.warmed(), plan.nodes_for(objective.layout.model), SpuriousRule(objective))
    summit, optima = ranking.confirm(optimum), solution.account.optima.copy()
    optima["spurious"] = spurious_reasons(optima)
    optima.at[number - 1, "loglik"], optima.at[number - 1, "nodes"] = optimum.loglik, optimum.nodes
    optima.at[number - 1, "spurious"] = ranking.fault(optimum)
    return Solution(objective, summit, optimum.check, replace(solution.account, optima=optima, chosen=number))


def _params_of(solution: Solution, plan: Plan, number: int) -> np.ndarray:
    """A fit that was loaded finds them by searching again."""
    objective, account = solution.objective, solution.account
    if account.params is not None:
        return account.params[number - 1]
    estimator = Estimator(objective.layout, [objective.sample], plan, objective.device)
    again = estimator.solve(Task(plan.seed), lambda *_: None).account
    gaps = np.abs(again.optima["loglik"].to_numpy() - account.optima["loglik"].iloc[number - 1])
    if again.params is None or gaps.min() > SAME_LOGLIK:
        raise InputError(
            f"A saved fit holds only its own estimates, and a new search did not reach optimum {number}. "
            "Fit the model again, and choose from that fit's optima."
        )
    return again.params[gaps.argmin()]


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
