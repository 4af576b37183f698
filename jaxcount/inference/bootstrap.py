"""Parametric bootstraps. A draw depends only on the seed and its number, and draws are fitted as a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcount.estimation.batch import group_size, in_groups, one_by_one
from jaxcount.estimation.maximise import Estimator, Plan, Task
from jaxcount.estimation.search import sharing_pays
from jaxcount.estimation.solution import Solution
from jaxcount.likelihood.simulation import draw_outcomes, with_outcomes
from jaxcount.model.samples import Sample

# Two statistics this close are a tie: both models found the same solution.
TIE = 1e-3


class BootstrapTest(NamedTuple):
    p_value: float
    failed: int


def bootstrap_parameters(
    solution: Solution, draws: int, seed: int, done: Callable[[int], None]
) -> np.ndarray:
    """[draw, class, slot], raw; NaN for a failed draw. Refits start at the fit, and keep its labels."""
    layout, design = solution.objective.layout, one_by_one(solution.objective.sample)
    failed = np.full(layout.slots.active.shape, np.nan)

    def work(numbers: range) -> np.ndarray:
        samples = [
            with_outcomes(layout.model, design, _draw(solution, design, seed, number)) for number in numbers
        ]
        task = Task(None, [solution.params], relabel=False)
        found = _refit(solution, samples, None, [task] * len(samples), done)
        # A spurious maximum has no place among the estimates.
        kept = [one if one and not one.is_spurious else None for one in found]
        return np.array([layout.raw(one.summit.point.free) if one else failed for one in kept])

    return in_groups(draws, group_size(design.rows, solution.objective.device), work)


def bootstrap_test(
    null: Solution, larger: Solution, draws: int, starts: int, seed: int, done: Callable[[int], None]
) -> BootstrapTest:
    """The likelihood ratio against its distribution under `null`.

    The observed data are number 0 of the batch, so that they get the same search as the draws.
    """
    design, larger_design = (one_by_one(solution.objective.sample) for solution in (null, larger))
    more_classes = len(larger.params) > len(null.params)

    def work(numbers: range) -> np.ndarray:
        drawn = [_draw(null, design, seed, number) if number else None for number in numbers]
        for_null, samples = (
            [with_outcomes(fit.objective.layout.model, own, one) if one else own for one in drawn]
            for fit, own in ((null, design), (larger, larger_design))
        )
        smaller = _refit(null, for_null, starts, [Task((seed, number), [null.params]) for number in numbers])
        tasks = [
            Task((seed, number), fewer=one.params if one else None)
            if more_classes
            else Task((seed, number), [larger.params])
            for number, one in zip(numbers, smaller, strict=True)
        ]
        pairs = zip(smaller, _refit(larger, samples, starts, tasks, done), strict=True)
        return np.array(
            [2 * (b.summit.point.loglik - a.summit.point.loglik) if a and b else np.nan for a, b in pairs]
        )

    size = group_size(design.rows, null.objective.device)
    observed, *drawn = np.maximum(in_groups(draws + 1, size, work), 0)
    usable = np.array(drawn)[~np.isnan(drawn)]
    p_value = (1 + np.count_nonzero(usable >= observed - TIE)) / (len(usable) + 1)
    return BootstrapTest(np.nan if np.isnan(observed) else float(p_value), draws - len(usable))


def _draw(solution: Solution, design: Sample, seed: int, number: int) -> dict[str, np.ndarray]:
    layout = solution.objective.layout
    values = layout.slots.values(layout.raw(solution.summit.point.free))
    # The last word keeps these streams apart from that of a data set simulated with the same seed.
    rng = np.random.default_rng([seed, number, 1])
    return draw_outcomes(layout.model, values, design.planned or design, rng).outcomes


def _refit(
    solution: Solution,
    samples: list[Sample],
    starts: int | None,
    tasks: list[Task],
    done: Callable[[int], None] = lambda count: None,
) -> list[Solution | None]:
    """With the fit's own nodes. None where a refit did not converge."""
    objective = solution.objective
    plan = Plan(starts=starts if len(solution.params) > 1 else None, rule=solution.summit.point.nodes)
    layout, all_starts = objective.layout, len(samples) * (plan.starts or 1)
    room = objective.room if sharing_pays(layout.model, samples[0], all_starts, objective.room) else 0
    found = Estimator(layout, samples, plan, objective.device, room).solve_all(tasks, done)
    return [one if one and one.summit.converged else None for one in found]
