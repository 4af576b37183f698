"""Predictions of bounded and censored outcomes, and under dispersion formulas, against sums over grids."""

import itertools

import numpy as np
import pandas as pd
import pytest
from brute_force import _effects, _linear, compois_series, log_density, log_row
from by_hand import errors_by_differences, written_fit
from family_cases import brute_force, design, simulated, slow, specify
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr, softmax

import jaxcount as jc

ROWS = pd.DataFrame({"time": [0.0, 2.0], "male": [1, 0], "n": [7, 2]})
CASES = [
    "binomial count",
    "binomial count hurdle zero correlated",
    "betabinomial count inflated",
    "betabinomial count dispersion hurdle zero correlated",
    "compois count hurdle formula",
    "compois count ceiling inflated",
    "poisson count ceiling hurdle",
    "poisson_lognormal count ceiling hurdle formula",
    "nbinom1 count dispersion ceiling inflated zero correlated",
    "nbinom2 dispersion hurdle",
    "gaussian count floor",
    "gaussian count ceiling formula",
    "gaussian count dispersion floor ceiling correlated",
]


def kinds_of(model):
    counts, censored = model["family"] != "gaussian", "floor" in model or "ceiling" in model
    suits = {"nonzero": counts, "positive_mean": counts, "share": "trials" in model, "latent": censored}
    return ["mean", *(kind for kind, holds in suits.items() if holds)]


def expectations(model, truth, row, effects, chances):
    """Of each kind on one row, where each part's effect has these values with these chances."""
    family, frame = model["family"], row.to_frame().T
    etas = {
        part: _linear(frame, terms) + effects.get(part, np.zeros(len(chances)))
        for part, terms in truth.items()
        if "Intercept" in terms
    }
    eta, dispersion = etas.pop("count"), next(iter(truth.get("dispersion", {}).values()), None)
    dispersion = np.exp(etas.pop("dispersion")) if "dispersion" in etas else dispersion
    if family == "gaussian":
        # The mean is the lowest value, and the integral of the chance of more.
        low, high = model.get("floor", -20), model.get("ceiling", 20)
        nodes, weights = np.polynomial.legendre.leggauss(200)
        above = ndtr((eta - low - (high - low) * (nodes[:, None] + 1) / 2) / dispersion)
        return {"mean": low + (high - low) / 2 * weights @ above @ chances, "latent": eta @ chances}
    if family == "poisson_lognormal":
        u, weights = normal_grid(1)
        family, eta, chances = "poisson", (eta + dispersion * u).ravel(), np.outer(weights, chances).ravel()
        etas = {part: np.tile(values, len(u)) for part, values in etas.items()}
    trials = row["n"] if "trials" in model else None
    bounds = {"trials": trials, "ceiling": model.get("ceiling")}
    counts = np.arange((trials or bounds["ceiling"] or 0) + 1)
    masses = np.exp(log_row(family, counts[:, None], eta, dispersion, **etas, **bounds)) @ chances
    latent = np.exp(eta) * expit(-etas.get("inflation", -np.inf))
    if "nonzero" in etas:
        latent *= expit(etas["nonzero"]) / -np.expm1(log_density(family, 0, eta, dispersion, trials=trials))
    mean, nonzero = counts @ masses if len(counts) > 1 else latent @ chances, 1 - masses[0]
    found = {"mean": mean, "nonzero": nonzero, "positive_mean": mean / nonzero}
    return found | {"share": mean / row["n"], "latent": latent @ chances}


def normal_grid(size):
    u = np.array(list(itertools.product(np.linspace(-7, 7, 25), repeat=size)))
    u = u[np.linalg.norm(u, axis=1) <= 7]
    return u, softmax(-(u * u).sum(axis=1) / 2)


@pytest.mark.parametrize("case", CASES)
def test_population_predictions_are_the_sums(case):
    model, truth = specify(case)
    fit, (names, root) = written_fit(design(), truth, **model), _effects(truth)
    u, chances = normal_grid(len(names))
    effects = {part: values for (part, _), values in zip(names, root @ u.T, strict=True)}
    for setting, given in (("average", (effects, chances)), ("zero", ({}, np.ones(1)))):
        exact = pd.DataFrame([expectations(model, truth, row, *given) for _, row in ROWS.iterrows()])
        for kind in kinds_of(model):
            assert_allclose(
                fit.predict(ROWS, kind, setting)["estimate"], exact[kind], rtol=2e-6, err_msg=kind
            )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_errors_are_those_of_differences(case):
    model, truth = specify(case)
    fit = written_fit(design(), truth, **model)
    at = {"time": [1.0], "male": [1]} | ({"n": [7]} if "trials" in model else {})
    for kind in kinds_of(model):
        own = {name: at[name] for name in at if name != "n" or kind != "share" or "hurdle" in model}

        def means(fit, kind=kind, own=own):
            return fit.marginal_means(own, kind)

        expected = errors_by_differences(fit, lambda fit, means=means: means(fit)["estimate"])
        assert_allclose(means(fit)["std_error"], expected, rtol=1e-4, err_msg=kind)


@pytest.mark.parametrize("intercept", [-30, -4, 4, 30])
@pytest.mark.parametrize(
    "case",
    [
        "betabinomial count hurdle",
        "compois ceiling hurdle",
        "nbinom2 count ceiling",
        "gaussian floor ceiling",
    ],
)
def test_intervals_stay_within_the_outcome_s_range(case, intercept):
    model, truth = specify(case)
    truth["count"]["Intercept"] = intercept
    fit, top = written_fit(design(), truth, **model), model.get("ceiling", ROWS["n"])
    ranges = {"mean": (model.get("floor", 0), top), "positive_mean": (1, top), "latent": (-np.inf, np.inf)}
    for kind in kinds_of(model):
        found, (low, high) = fit.predict(ROWS, kind, level=0.999999), ranges.get(kind, (0, 1))
        chain = np.broadcast_arrays(low, found["ci_low"], found["estimate"], found["ci_high"], high)
        assert np.all(np.diff(chain, axis=0) >= 0), kind


def test_a_steady_count_below_its_ceiling_keeps_its_mean():
    """Its chance of zero underflows."""
    truth = {"count": {"Intercept": np.log(80)}, "dispersion": {"nu": 12}}
    fit = written_fit(design(), truth, formula="y ~ 1", family="compois", ceiling=83)
    _, _, counts, chances = compois_series(np.log(80), 12)
    assert_allclose(fit.predict(ROWS)["estimate"], np.minimum(counts, 83) @ chances, rtol=1e-8)


@pytest.mark.parametrize(
    "case",
    ["binomial count hurdle", *slow("gaussian count dispersion floor correlated", "nbinom2 dispersion")],
)
@pytest.mark.slow
def test_a_fit_s_persons_and_margins(case):
    model, truth = specify(case)
    data = simulated(model, truth, design(60, (0, 0, 1, 1, 2, 2), trials=(4, 9)))
    parts = {"random:" + term: value for term, value in truth["random"].items() if term.startswith("sd")}
    fit, brute = jc.fit(data=data, fixed=parts, **model), brute_force(model, data, grid=(41, 7))
    (truth,) = brute._classes(fit.params)
    names, draws, log_joint = brute._on_grid(truth)
    effects, rows = {part: own for (part, _), own in zip(names, draws.T, strict=True)}, data.iloc[:8]
    posteriors = softmax(log_joint, axis=1)[brute.person]
    exact = pd.DataFrame(
        [
            expectations(model, truth, row, effects, own)
            for (_, row), own in zip(rows.iterrows(), posteriors, strict=False)
        ]
    )
    prior = softmax(-(np.linalg.solve(_effects(truth)[1], draws.T) ** 2).sum(axis=0) / 2)
    cells = data.assign(time=1.0).value_counts(["time", "male", "n"], normalize=True).reset_index()
    margins = pd.DataFrame([expectations(model, truth, row, effects, prior) for _, row in cells.iterrows()])
    margins = cells["proportion"] @ margins
    margins["positive_mean"] = margins["mean"] / margins.get("nonzero", 1)
    for kind in kinds_of(model):
        assert_allclose(fit.predict(rows, kind, "subject")["estimate"], exact[kind], rtol=2e-3, err_msg=kind)
        assert_allclose(fit.marginal_means({"time": [1]}, kind)["estimate"], margins[kind], rtol=2e-6)
