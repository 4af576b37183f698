"""Predictions for rows: of the population, and of particular persons."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxcount.data.rows import Rows
from jaxcount.inference.prediction.posteriors import Grid, Posteriors
from jaxcount.inference.prediction.targets import Designs, Quantity, Target
from jaxcount.inference.reference import critical_value
from jaxcount.likelihood.averages import VALUE
from jaxcount.likelihood.means import centre_terms

Columns = dict[str, np.ndarray]

_NEGLIGIBLE_CLASS = 1e-6
_MOST_STEPS = 60
_CLOSE_CHANCE = 1e-11


def predict_population(
    target: Target, rows: Rows, averaged: bool, by_class: bool, level: float
) -> pd.DataFrame:
    def predict(designs: Designs, _: np.ndarray) -> Columns:
        quantity = target.finish(target.population(designs, averaged, by_class))
        return target.scale(target.trials(designs)).interval(target.estimates, quantity, level)

    usable = np.ones(len(rows.positions), bool)
    return _aligned(target, rows, target.parts(membership=not by_class), usable, by_class, predict)


def predict_persons(
    target: Target, rows: Rows, posteriors: Posteriors, by_class: bool, level: float
) -> pd.DataFrame:
    """NaN on the rows of a person who has no posterior."""
    person = posteriors.subjects.get_indexer(rows.subjects)[rows.person]
    predict = partial(_person_columns, target, posteriors, person, by_class, level)
    usable = (person >= 0) & (by_class | np.isfinite(posteriors.classes[person]).all(axis=1))
    return _aligned(target, rows, target.parts(membership=False), usable, by_class, predict)


def _aligned(
    target: Target,
    rows: Rows,
    parts: tuple[str, ...],
    usable: np.ndarray,
    by_class: bool,
    predict: Callable[[Designs, np.ndarray], Columns],
) -> pd.DataFrame:
    """A row for each of the user's, or one such block for each class. `predict` gets a chunk and its rows."""
    model, index = target.model, rows.source.index
    kept = np.flatnonzero(usable & rows.frame[target.predictors(parts)].notna().to_numpy().all(axis=1))
    blocks = model.classes if by_class else 1
    columns = {name: np.full((blocks, len(index)), np.nan) for name in ("estimate", "ci_low", "ci_high")}
    if len(kept):
        frame = rows.frame.iloc[kept]
        for some, designs in target.chunks({part: model.parts[part].design(frame) for part in parts}):
            for name, values in predict(designs, kept[some]).items():
                columns[name][:, rows.positions[kept[some]]] = values.T
    labels = {"class": np.repeat(np.arange(1, blocks + 1), len(index))} if by_class else {}
    flat = {name: values.ravel() for name, values in columns.items()}
    return pd.DataFrame(labels | flat, index=index.append([index] * (blocks - 1)) if blocks > 1 else index)


def _person_columns(
    target: Target,
    posteriors: Posteriors,
    person: np.ndarray,
    by_class: bool,
    level: float,
    designs: Designs,
    rows: np.ndarray,
) -> Columns:
    """The posterior mean of a person's own expectation, and that expectation's posterior quantiles.

    For the quantiles, it is taken as normal within each class, on the scale of its intervals.
    """
    shares, (effects, covariances) = posteriors.classes[person[rows]], posteriors.effects(person[rows])
    terms = posterior_terms(target, posteriors, person[rows], designs)
    at_effects = target.moments(designs, np.zeros(covariances.shape[1:]), effects)
    mixed = terms if by_class else (terms * shares).sum(axis=-1, keepdims=True)
    estimate = target.finish(Quantity(mixed, np.zeros((*mixed.shape, 0)))).value

    scale = target.scale(target.trials(designs))
    central = target.averages(at_effects, slopes=True)
    by_effect, by_parameter = (
        scale.forward(target.finish(Quantity(central[VALUE], slopes)))
        for slopes in (
            target.effect_slopes(central, designs),
            target.parameter_slopes(central, designs, False),
        )
    )
    variance = np.einsum("rke,rkef,rkf->rk", by_effect.slopes, covariances, by_effect.slopes)
    centre = by_effect.value
    # The parameters' part has a t distribution, and enters as the normal with the same interval.
    widening = critical_value(level, target.estimates.df) / critical_value(level, np.inf)
    sd = np.sqrt(np.abs(variance) + (widening * target.estimates.errors(by_parameter.slopes)) ** 2)
    if target.kind == "positive_mean":
        # It is given a positive count, which says something of the class.
        shares = shares * terms[1]
    tails = ((1 - level) / 2, (1 + level) / 2)
    if by_class:
        return scale.columns(estimate, *(centre + ndtri(tail) * sd for tail in tails))
    return scale.columns(estimate, *(_mixture_quantile(shares, centre, sd, tail) for tail in tails))


def posterior_terms(
    target: Target, posteriors: Posteriors, persons: np.ndarray, designs: Designs
) -> np.ndarray:
    """[term, row, class]: averaged over the posterior of the effects of each row's person."""
    effects, covariances = posteriors.effects(persons)
    terms = target.averages(target.moments(designs, covariances, effects))[VALUE]
    at_effects = target.moments(designs, np.zeros(covariances.shape[1:]), effects)
    for grid in posteriors.grids(target.outcome):
        terms *= _skew_correction(target, designs, grid, persons, at_effects)
    return terms


def _skew_correction(
    target: Target, designs: Designs, grid: Grid, persons: np.ndarray, at_effects: np.ndarray
) -> np.ndarray:
    """The mean over one block's posterior, as a multiple of that over its normal approximation.

    Each term is a product over blocks, so the other blocks' effects cancel. For a person with only zeros
    and an SD of 3, the normal alone would give up to twice the mean.
    """
    spread, steps = grid.spread[persons], {}
    for centre, part in centre_terms(target.outcome):
        steps[centre] = np.einsum(
            "re,rked->drk", designs[part].random, spread[:, :, target.model.effects_of(part)]
        )
    moments, exact, normal = at_effects.copy(), np.zeros(1), np.zeros(1)
    for node, mass, own_masses in zip(grid.nodes, grid.normal, grid.masses, strict=True):
        for centre, step in steps.items():
            moments[centre] = at_effects[centre] + np.tensordot(node, step, 1)
        terms = target.averages(moments)[VALUE]
        exact, normal = exact + terms * own_masses.take(persons, axis=0), normal + terms * mass
    return np.divide(exact, normal, out=np.ones_like(exact), where=normal != 0)


def _mixture_quantile(shares: np.ndarray, centre: np.ndarray, sd: np.ndarray, chance: float) -> np.ndarray:
    """[row, 1], for a mixture of normals [row, class]. It lies between those of the classes."""
    present = (shares > _NEGLIGIBLE_CLASS * shares.sum(axis=1, keepdims=True)).T
    centre, sd, shares = (np.where(present, values.T, 0) for values in (centre, sd, shares))
    own = centre + ndtri(chance) * sd
    low, high = (
        own.min(axis=0, where=present, initial=np.inf),
        own.max(axis=0, where=present, initial=-np.inf),
    )
    shares, sd = shares / np.where(present.any(axis=0), shares.sum(axis=0), np.nan), sd + 1e-100
    quantiles, rows = (shares * own).sum(axis=0), np.flatnonzero(low < high)
    low, high = low[rows], high[rows]
    # Newton's steps, and halving where one would leave the bracket, as it does at the never users' zero.
    for _ in range(_MOST_STEPS):
        here, spread, weights = quantiles[rows], sd[:, rows], shares[:, rows]
        z = (here - centre[:, rows]) / spread
        excess = (weights * ndtr(z)).sum(axis=0) - chance
        density = (weights / spread * np.exp(-z * z / 2)).sum(axis=0) / np.sqrt(2 * np.pi)
        low, high = np.where(excess < 0, here, low), np.where(excess < 0, high, here)
        newton = here - excess / (density + 1e-300)
        moved, far = (
            np.where((low < newton) & (newton < high), newton, (low + high) / 2),
            np.abs(excess) > _CLOSE_CHANCE,
        )
        rows, low, high = rows[far], low[far], high[far]
        quantiles[rows] = moved[far]
        if not len(rows):
            break
    return quantiles[:, None]
