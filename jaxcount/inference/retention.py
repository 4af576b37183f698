"""How many of each class remain over time, according to a model of dropout and in the data."""

import numpy as np
import pandas as pd

from jaxcount.likelihood.simulation import class_priors, draw_outcomes
from jaxcount.model.samples import Sample
from jaxcount.model.spec import Model, Values
from jaxcount.model.visits import lagged_outcomes, last_seen

# For each class, where leaving depends on what must be drawn. The error of a share is then about 0.001.
_SIMULATED_PERSONS = 40_000
_MOST_DRAWS = 100


def retention_table(model: Model, values: Values, sample: Sample, posterior: np.ndarray) -> pd.DataFrame:
    planned, timetable = sample.planned, model.timetable
    assert planned
    assert timetable
    prior, size = class_priors(values, sample) * sample.weights[:, None], len(timetable.times)
    is_drawn = model.outcome_of("dropout").latent or lagged_outcomes(model, planned)
    draws = min(-(-_SIMULATED_PERSONS // sample.size), _MOST_DRAWS) if is_drawn else 1
    expected, rng = np.zeros((model.classes, size)), np.random.default_rng(0)
    for klass, own in enumerate(expected):
        for _ in range(draws):
            logits = draw_outcomes(
                model, values, planned, rng, ["dropout"], np.full(sample.size, klass)
            ).logits
            own += prior[:, klass] @ np.exp(-_summed(planned, np.logaddexp(0, logits), size)) / draws
    members = posterior * sample.weights[:, None]
    observed = members.T @ (last_seen(sample)[:, None] >= np.arange(size))
    with np.errstate(invalid="ignore"):
        columns = {
            "class": np.repeat(np.arange(1, model.classes + 1), size),
            "time": np.tile(timetable.times, model.classes),
            "retention": (expected / prior.sum(axis=0)[:, None]).ravel(),
            "observed": (observed / members.sum(axis=0)[:, None]).ravel(),
            "share": (expected / expected.sum(axis=0)).ravel(),
        }
    return pd.DataFrame(columns)


def _summed(sample: Sample, values: np.ndarray, waves: int) -> np.ndarray:
    """[person, wave]: the sum so far of `values`, which are for the rows of dropout."""
    spread = np.zeros((sample.size, waves))
    spread[sample.series["dropout"].person, sample.waves["dropout"]] = values
    return spread.cumsum(axis=1)
