"""A fit's checks, against exact distributions and against data from the true model and from wrong ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from catalogue import MODELS, arguments, data, design, fitted
from scipy import stats

import jaxcount as jc
from jaxcount.inference.diagnosis.checks import normality_table


def refit(name, frame):
    model = arguments(name)
    return jc.fit(data=frame, **model, **({"starts": 8} if "classes" in model else {}))


def test_expected_frequencies_match_quadrature_and_the_persons_own_distributions():
    fit, frame = fitted("intercept"), data("intercept")
    given = fit.params.set_index("term")["estimate"]
    eta = (given["Intercept"] + given["time"] * frame["time"] + given["male"] * frame["male"]).to_numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    means = np.exp(eta[:, None] + given["sd(count:Intercept)"] * nodes)
    own = np.exp(eta + fit.random_effects["estimate"][frame["id"]].to_numpy())
    exact = {
        "average": [(stats.poisson.pmf(k, means) @ weights).sum() / weights.sum() for k in range(6)],
        "subject": [stats.poisson.pmf(k, own).sum() for k in range(6)],
    }
    for effects, expected in exact.items():
        table = fit.expected_frequencies(effects)
        assert table["expected"][:6].to_numpy() == pytest.approx(expected, abs=1.5)
        assert table["observed"][:6].tolist() == [(frame["y"] == k).sum() for k in range(6)]
        assert table["expected"].sum() == pytest.approx(len(frame))


@pytest.mark.parametrize("name", MODELS)
def test_residuals_are_uniform_and_checks_pass_under_the_true_model(name):
    fit = fitted(name)
    assert stats.kstest(fit.residuals("subject", draws=100)["uniform"], "uniform").pvalue > 0.005
    # One row of each person, since the population's residuals correlate within persons.
    one_each = fit.residuals(draws=100)["uniform"].groupby(data(name)["id"]).last()
    assert stats.kstest(one_each, "uniform").pvalue > 0.005
    for table in fit.diagnostics().values():
        assert not (table.get("p_value", pd.Series([1])) < 0.002).any()


def test_residuals_follow_their_seed():
    fit = fitted("intercept")
    first, other, again = (fit.residuals(draws=50, seed=seed) for seed in (1, 2, 1))
    assert first.equals(again) and not first.equals(other)


def test_overdispersion_and_extra_zeros_are_found():
    spread = refit("intercept", data("nbinom2")).count_tests(draws=200).set_index("test").loc["dispersion"]
    inflated = refit("intercept", data("inflated"))
    zeros = inflated.count_tests(draws=200).set_index("test").loc["zeros"]
    for row in (spread, zeros):
        assert row["ratio"] > 1.2 and row["p_value"] < 1e-4
    assert stats.kstest(inflated.residuals("subject", draws=100)["uniform"], "uniform").pvalue < 0.01
    assert np.isnan(fitted("hurdle").count_tests()["p_value"][0])


def test_the_dispersion_ratio_centres_on_one_under_wide_random_slopes():
    model, truth = MODELS["slopes"]
    wide = truth | {"random": {"sd(count:Intercept)": 1.0, "sd(count:time)": 0.5}}
    frames = (jc.simulate(data=design(), params=wide, seed=seed, **model) for seed in range(9))
    ratios = [jc.fit(data=one, nodes=5, **model).count_tests(draws=100)["ratio"][1] for one in frames]
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["intercept", "three_classes"])
def test_null_p_values_are_uniform(name):
    tests = (refit(name, data(name, seed)).count_tests(draws=100, seed=seed) for seed in range(1, 151))
    for p_values in np.transpose([table["p_value"] for table in tests]):
        assert (p_values < 0.05).mean() < 0.1
        assert stats.kstest(p_values, "uniform").pvalue > 0.005


def test_series_that_are_longer_in_one_class_are_no_misfit():
    frame = data("three_classes")
    frame = frame[(frame["true_class"] == 3) | (frame["time"] < 3)]
    assert (refit("three_classes", frame).count_tests(draws=200)["p_value"] > 0.01).all()


def test_skewed_effects_are_found():
    frame, rng = design(), np.random.default_rng(0)
    effects = 0.6 * rng.exponential(size=161)
    fit = refit("intercept", frame.assign(y=rng.poisson(np.exp(2 + effects[frame["id"]]))))
    row = fit.effect_normality().iloc[0]
    assert row["skewness"] == pytest.approx(stats.skew(effects[1:]), abs=0.35) and row["p_value"] < 1e-4


def test_normality_of_known_effects_is_jarque_bera():
    evidence = fitted("intercept")._evidence
    known = replace(evidence, effect_covariances=0 * evidence.effect_covariances)
    expected = stats.jarque_bera(evidence.effect_means.ravel()).pvalue
    assert normality_table(known)["p_value"][0] == pytest.approx(expected)


def test_frequency_weights_act_as_copies():
    frame, model = data("nbinom2"), {"formula": "y ~ time", "subject": "id"}
    frame["copies"] = 1 + 2 * (frame["id"] % 2)
    extra = frame[frame["copies"] == 3]
    copied = pd.concat([frame, extra.assign(id=-extra["id"]), extra.assign(id=extra["id"] + 999)])
    fits = jc.fit(data=frame, frequency_weights="copies", **model), jc.fit(data=copied, **model)
    one, other = (fit.expected_frequencies()[:5] for fit in fits)
    assert one["observed"].equals(other["observed"])
    for column in ("expected", "low", "high"):
        assert one[column].to_numpy() == pytest.approx(other[column].to_numpy(), rel=0.05)
    one, other = (np.log(fit.count_tests()["p_value"][0]) for fit in fits)
    assert one == pytest.approx(other, rel=0.2)


def test_counts_in_the_millions_are_binned():
    frame = design().assign(y=lambda rows: np.random.default_rng(0).poisson(1e6, len(rows)))
    fit = jc.fit("y ~ time", frame, subject="id")
    table = fit.expected_frequencies(draws=200)
    assert len(table) < 50 and table["observed"].between(table["low"], table["high"]).mean() > 0.85
    assert fit.count_tests(draws=200)["ratio"][1] == pytest.approx(1, abs=0.15)


def test_bad_arguments_are_refused():
    fit = fitted("three_classes")
    calls = {
        "effects": lambda: fit.residuals("zero"),
        "draws": lambda: fit.count_tests(draws=1),
        "no random effects": fit.effect_normality,
        "tiem": lambda: fit.person_regressions("tiem"),
    }
    for message, call in calls.items():
        with pytest.raises(jc.InputError, match=message):
            call()
