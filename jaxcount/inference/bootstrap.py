"""Parametric bootstraps. A draw depends only on the seed and its number, and draws are fitted as a batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcount.estimation.batch import Maxima, in_groups, maximise_many, one_by_one
from jaxcount.estimation.maximise import Solution
from jaxcount.estimation.starts import Starts
from jaxcount.likelihood.simulation import draw_sample
from jaxcount.model.spec import Sample

# Two statistics this close are a tie: both models found the same solution.
TIE = 1e-3


class BootstrapTest(NamedTuple):
    p_value: float
    failed: int


def bootstrap_parameters(
    solution: Solution, draws: int, seed: int, done: Callable[[int], None]
) -> np.ndarray:
    """[draw, class, slot], raw; NaN for a failed draw. Refits start at the fit, which keeps the labels."""
    layout, design = solution.objective.layout, one_by_one(solution.objective.sample)

    def work(numbers: list[int]) -> np.ndarray:
        samples = [_draw(solution, design, seed, number) for number in numbers]
        maxima = _refit(solution, samples, [solution.params[None]] * len(samples))
        return np.where(
            np.isnan(maxima.loglik)[:, None, None], np.nan, layout.raw(layout.free(maxima.params))
        )

    return in_groups(draws, len(design.y), work, done)


def bootstrap_test(
    null: Solution, larger: Solution, draws: int, starts: int, seed: int, done: Callable[[int], None]
) -> BootstrapTest:
    """The likelihood ratio against its distribution under `null`.

    The observed data are number 0 of the batch, so that they get the same search as the draws.
    """
    design, larger_design = (one_by_one(solution.objective.sample) for solution in (null, larger))
    more_classes = len(larger.params) > len(null.params)

    def starts_for(
        solution: Solution, sample: Sample, number: int, fewer: np.ndarray | None = None
    ) -> np.ndarray:
        own = Starts(solution.objective.layout, sample)
        blind = own.for_one_class() if len(solution.params) == 1 else own.draw((seed, number), 0, starts)
        return np.concatenate([blind, solution.params[None] if fewer is None else own.splits(fewer)])

    def work(numbers: list[int]) -> np.ndarray:
        samples = [_draw(null, design, seed, number) if number else design for number in numbers]
        first = _refit(
            null, samples, [starts_for(null, *pair) for pair in zip(samples, numbers, strict=True)]
        )
        samples = [replace(larger_design, y=sample.y, distal=sample.distal) for sample in samples]
        each = zip(samples, numbers, first.params if more_classes else [None] * len(samples), strict=True)
        return 2 * (_refit(larger, samples, [starts_for(larger, *one) for one in each]).loglik - first.loglik)

    observed, *drawn = np.maximum(in_groups(draws + 1, len(design.y), work, done), 0)
    usable = np.array(drawn)[~np.isnan(drawn)]
    p_value = (1 + np.count_nonzero(usable >= observed - TIE)) / (len(usable) + 1)
    return BootstrapTest(np.nan if np.isnan(observed) else float(p_value), draws - len(usable))


def _draw(solution: Solution, design: Sample, seed: int, number: int) -> Sample:
    layout = solution.objective.layout
    values = layout.slots.values(layout.raw(solution.summit.point.free))
    # The last word keeps these streams apart from that of a data set simulated with the same seed.
    return draw_sample(layout.model, values, design, np.random.default_rng([seed, number, 1]))[0]


def _refit(solution: Solution, samples: list[Sample], starts: list[np.ndarray]) -> Maxima:
    objective = solution.objective
    return maximise_many(objective.layout, samples, starts, solution.summit.point.nodes, objective.device)
