"""A separate regression on time for every person, all at once (Atkins et al., Figure 5)."""

import numpy as np
import pandas as pd

from jaxcount.inference.diagnosis.observations import Observations
from jaxcount.model.links import Link

_MAX_STEPS = 100
_LONGEST_STEP = 2.0


def person_regressions(data: Observations, offset: np.ndarray | float = 0.0) -> pd.DataFrame:
    """Poisson, logistic or linear, by the link. NaN where a person's maximum is not finite."""
    data.require_time(numeric=True)
    seen, size = ~np.isnan(data.y), len(data.weights)
    first, last = _time_range(data, seen)
    # No line may separate the rows at the bottom of the link's range from those at its top.
    link = data.family.link
    with np.errstate(invalid="ignore"):
        (early, late), (low_early, low_late) = (
            _time_range(data, rows) for rows in (data.y > link.bottom, data.y < link.top * data.trials)
        )
    finite = (early < low_late) & (low_early < late)

    used = seen & finite[data.person]
    person = (np.cumsum(finite) - 1)[data.person[used]]
    centre, half = (first[finite] + last[finite]) / 2, (last[finite] - first[finite]) / 2
    time = (data.time[used] - centre[person]) / half[person]
    own = (np.broadcast_to(values, seen.shape)[used] for values in (data.y, data.trials, offset))
    level, slope, error = _newton(*own, time=time, person=person, link=link)
    estimates = np.full((3, size), np.nan)
    estimates[:, finite] = level - slope * centre / half, slope / half, error / half
    columns = dict(zip(("intercept", "slope", "slope_std_error"), estimates, strict=True))
    return pd.DataFrame({"rows": np.bincount(data.person[seen], minlength=size), **columns})


def finite_regressions(data: Observations, offset: np.ndarray | float = 0.0) -> pd.DataFrame | None:
    """None where there is no numeric time, or no person has a finite maximum."""
    if data.time_name is None or data.time_levels:
        return None
    table = person_regressions(data, offset)
    return table if table["slope"].notna().any() else None


def regression_summary(regressions: pd.DataFrame, weights: np.ndarray) -> pd.DataFrame:
    """The spread of the persons' own coefficients, with nothing of any one person."""
    finite = regressions["slope"].notna().to_numpy()
    rows = []
    for term in ("intercept", "slope"):
        values, own = regressions[term].to_numpy()[finite], weights[finite]
        row = {"term": term, "persons": round(own.sum()), "not_estimable": round(weights[~finite].sum())}
        if finite.any():
            mean = np.average(values, weights=own)
            quartiles = np.quantile(values, [0.25, 0.5, 0.75], weights=own, method="inverted_cdf")
            row |= {"mean": mean, "sd": np.sqrt(np.average((values - mean) ** 2, weights=own))}
            row |= dict(zip(("lower_quartile", "median", "upper_quartile"), quartiles, strict=True))
        rows.append(row)
    return pd.DataFrame(rows)


def linear_slopes(data: Observations, values: np.ndarray) -> np.ndarray:
    """Each person's least-squares slope of `values` on time; NaN for a person seen at one time."""
    person, (first, last) = data.person, _time_range(data, np.ones(len(values), bool))
    time = data.time - pd.Series(data.time).groupby(person).transform("mean").to_numpy()
    squares = np.where(first < last, np.bincount(person, time * time, len(first)), np.nan)
    return np.bincount(person, time * values, len(first)) / squares


def _time_range(data: Observations, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, last = np.full(len(data.weights), np.inf), np.full(len(data.weights), -np.inf)
    np.minimum.at(first, data.person[rows], data.time[rows])
    np.maximum.at(last, data.person[rows], data.time[rows])
    return first, last


def _newton(
    y: np.ndarray, trials: np.ndarray, offset: np.ndarray, *, time: np.ndarray, person: np.ndarray, link: Link
) -> np.ndarray:
    """[level, slope, the slope's error; person], for times that span -1 to 1."""
    if not len(y):
        return np.zeros((3, 0))

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(person, terms)

    rows = np.bincount(person)
    level = link.pulled_in(total(y), total(trials)) - total(offset) / rows
    slope = np.zeros(len(rows))
    for _ in range(_MAX_STEPS):
        eta = offset + level[person] + slope[person] * time
        with np.errstate(over="ignore"):
            share = link.inverse(eta)
        mean, weight = trials * share, trials * link.slope(share)
        mass = total(weight)
        centre = total(weight * time) / mass
        centred = time - centre[person]
        information = total(weight * centred**2)
        slope_step = total((y - mean) * centred) / information
        level_step = total(y - mean) / mass - centre * slope_step
        length = np.abs(level_step) + np.abs(slope_step)
        shrink = 1 if link.is_linear else _LONGEST_STEP / np.maximum(length, _LONGEST_STEP)
        level, slope = level + shrink * level_step, slope + shrink * slope_step
        settled = length < 1e-8 * (1 + np.abs(level) + np.abs(slope))
        if settled.all():
            break
    scale = total((y - mean) ** 2) / np.where(rows > 2, rows - 2, np.nan) if link.is_linear else 1
    return np.where(settled, [level, slope, np.sqrt(scale / information)], np.nan)
