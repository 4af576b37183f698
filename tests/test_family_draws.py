"""Simulated outcomes against their exact chances."""

import numpy as np
import pandas as pd
import pytest
from brute_force import log_row
from family_cases import DISPERSIONS, specify
from scipy import stats

import jaxcount as jc

DRAWS = 20_000


def fit_of(draws, chances):
    """The p-value of Pearson's test, for the counts from 0. The rare ones are pooled."""
    assert draws.min() >= 0 and draws.max() < len(chances) and chances[draws].min() > 1e-9
    observed, expected = np.bincount(draws, minlength=len(chances)), len(draws) * chances
    assert chances.sum() == pytest.approx(1, abs=1e-6)
    cells = np.where(expected < 5, expected.argmax(), np.arange(len(chances)))
    observed, expected = (np.bincount(cells, own)[np.unique(cells)] for own in (observed, expected))
    return stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), max(len(expected) - 1, 1))


@pytest.mark.parametrize("zero", [None, "hurdle", "zero_inflated"])
@pytest.mark.parametrize(
    "family, eta, dispersion, bounds",
    [
        ("binomial", 0.3, None, {"trials": 28}),
        ("binomial", -5, None, {"trials": 28}),
        ("betabinomial", -0.5, 3, {"trials": 28}),
        ("betabinomial", -2, 0.05, {"trials": 7}),
        ("betabinomial", -14, 2, {"trials": 28}),
        ("compois", 3, 8, {}),
        ("compois", 1, 0.05, {}),
        ("compois", -2, 0.4, {}),
        ("compois", -0.1, 40, {}),
        ("compois", 6, 0.7, {}),
        ("compois", 1.5, 2, {"ceiling": 5}),
        ("poisson", 1, None, {"ceiling": 4}),
        ("nbinom1", 1, 2, {"ceiling": 4}),
        ("nbinom2", 1, 0.5, {"ceiling": 15}),
        ("poisson_lognormal", 1, 0.8, {"ceiling": 6}),
    ],
    ids=str,
)
def test_counts_have_their_chances(family, eta, dispersion, bounds, zero):
    params, logits = {"count": {"Intercept": eta}}, {}
    if dispersion:
        params["dispersion"] = dict.fromkeys(DISPERSIONS[family], dispersion)
    if zero:
        logits = {"nonzero": 0.8} if zero == "hurdle" else {"inflation": -0.8}
    params |= {part: {"Intercept": logit} for part, logit in logits.items()}
    model = {"family": family, **bounds, **({zero: "~ 1"} if zero else {})}
    draws = jc.simulate("y ~ 1", pd.DataFrame({"x": np.zeros(DRAWS)}), params, **model)["y"]
    counts = np.arange(max(bounds.values(), default=700) + 1)
    chances = np.exp(log_row(family, counts, np.array([eta], float), dispersion, **logits, **bounds))
    assert fit_of(draws.to_numpy(int), chances) > 1e-4


def test_each_row_has_its_own_trials_and_dispersion():
    model, truth = specify("betabinomial hurdle formula")
    frame = jc.make_design(DRAWS // 2, 2).eval("male = id % 2").eval("n = 3 + 9 * (id % 3)")
    for (time, male, n), rows in jc.simulate(data=frame, params=truth, **model).groupby(
        ["time", "male", "n"]
    ):
        eta, phi, logit = -0.7 - 0.3 * time + 0.4 * male, 3 * np.exp(-0.4 * male), 0.8 - 0.2 * time
        chances = np.exp(log_row("betabinomial", np.arange(n + 1), eta, phi, nonzero=logit, trials=n))
        assert fit_of(rows["y"].to_numpy(int), chances) > 1e-4


def test_a_censored_normal_piles_up_at_its_limits():
    model, truth = specify("gaussian floor ceiling")
    model["formula"], truth["count"] = "y ~ 1", {"Intercept": 0.9}
    y = jc.simulate(data=jc.make_design(DRAWS // 2, 2), params=truth, **model)["y"]
    edges = np.linspace(0.25 + 1e-12, 1.5 - 1e-12, 12)
    chances = np.diff(stats.norm.cdf([-np.inf, *edges, np.inf], 0.9, 0.8))
    assert (y.min(), y.max()) == (0.25, 1.5) and fit_of(np.searchsorted(edges, y), chances) > 1e-4


def test_a_person_s_level_and_variability_have_their_covariance():
    model, truth = specify("gaussian count dispersion correlated")
    model |= {"formula": "y ~ 1 + (1 | id)", "dispersion": "~ 1 + (1 | id)"}
    truth |= {"count": {"Intercept": 0}, "dispersion": {"Intercept": np.log(0.8)}}
    persons = jc.simulate(data=jc.make_design(3000, 100), params=truth, **model).groupby("id")["y"]
    covariance = np.cov(persons.mean(), np.log(persons.std()))
    # With what 100 rows leave unknown of a mean and of a log SD.
    expected = [[0.36 + 0.64 * np.exp(0.18) / 100, 0.081], [0.081, 0.09 + 1 / 198]]
    assert covariance == pytest.approx(np.array(expected), rel=0.1)
