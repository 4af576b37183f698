from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from by_hand import written_fit
from catalogue import data, fitted
from scipy import stats

import jaxcount as jc
from jaxcount.inference.prediction.predictions import _mixture_quantile

U = np.linspace(-9, 9, 3601)


def brute_force(fit, history, time):
    """For one person of the growth mixture: posterior masses and means at `time`, as [class, node]."""
    values = fit.estimates.values
    intercepts, slopes = values.coefficients["count"].T[..., None]
    intercepts = intercepts + values.loadings[:, 0] * U
    masses = np.exp(values.coefficients["membership"] @ [1, history.age.iloc[0]])[:, None] * stats.norm.pdf(U)
    for row in history.dropna(subset="y").itertuples():
        masses *= stats.poisson.pmf(row.y, np.exp(intercepts + slopes * row.time))
    return masses / masses.sum(), np.exp(intercepts + slopes * time)


@pytest.mark.parametrize("counts", [[4], [9], [np.nan]])
def test_one_new_person_matches_brute_force(counts):
    fit = replace(fitted("growth_mixture"), _fitted=None)
    history = pd.DataFrame({"id": "new", "time": 1.0, "y": counts, "age": 0.3})
    masses, means = brute_force(fit, history, time=3)
    np.testing.assert_allclose(fit.class_probabilities(history).loc["new"], masses.sum(axis=1), rtol=1e-7)

    future = pd.DataFrame({"id": ["new"], "time": 3})
    nonzero = (masses * -np.expm1(-means)).sum()
    truths = {
        "mean": (masses * means).sum(),
        "nonzero": nonzero,
        "positive_mean": (masses * means).sum() / nonzero,
    }
    for kind, truth in truths.items():
        assert fit.forecast(history, future, kind).estimate[0] == pytest.approx(truth, rel=1e-5)
    by_class = fit.forecast(history, future, by_class=True).estimate
    np.testing.assert_allclose(by_class, (masses * means).sum(axis=1) / masses.sum(axis=1), rtol=1e-5)

    certain = replace(fit, estimates=replace(fit.estimates, root=0 * fit.estimates.root))
    own, wider = (one.forecast(history, future).iloc[0] for one in (certain, fit))
    assert masses[means < own.ci_low].sum() == pytest.approx(0.025, abs=0.006)
    assert masses[means > own.ci_high].sum() == pytest.approx(0.025, abs=0.006)
    assert wider.ci_low < own.ci_low and own.ci_high < wider.ci_high


@pytest.mark.parametrize("sd", [1.0, 3.0])
def test_skewed_posteriors_in_both_parts_of_a_hurdle(sd):
    random = {"sd(count:Intercept)": sd, "sd(nonzero:Intercept)": sd}
    params = {"count": {"Intercept": 0.0}, "nonzero": {"Intercept": -2.0}, "random": random}
    history = pd.DataFrame({"id": np.repeat([0, 1, 2], 3), "y": [0, 0, 0, 0, 1, 1, 9, 4, 2]})
    fit = written_fit(history, params, formula="y ~ (1 | id)", hurdle="~ (1 | id)")
    chance, rate = stats.logistic.cdf(-2 + sd * U), np.exp(sd * U)
    for person, y in history.groupby("id").y:
        zero_masses = stats.norm.pdf(U) * chance ** (y > 0).sum() * (1 - chance) ** (y == 0).sum()
        masses = stats.norm.pdf(U) * np.prod(
            [stats.poisson.pmf(n, rate) / -np.expm1(-rate) for n in y if n], axis=0
        )
        truth = np.average(chance, weights=zero_masses) * np.average(rate / -np.expm1(-rate), weights=masses)
        found = fit.forecast(history, pd.DataFrame({"id": [person]})).estimate[0]
        assert found == pytest.approx(truth, rel=2e-3)


@pytest.mark.slow
def test_a_gaussian_forecast_is_the_shrunken_mean():
    params = {"count": {"Intercept": 10.0}, "random": {"sd(count:Intercept)": 2.0}}
    history = pd.DataFrame({"id": [0, 0, 1], "y": [3.0, 5.0, 12.5]})
    fit = jc.fit(
        "y ~ (1 | id)",
        jc.simulate(
            "y ~ (1 | id)", data("intercept"), params | {"dispersion": {"sd(residual)": 3}}, family="gaussian"
        ),
        family="gaussian",
    )
    centre, between, within = fit.params.estimate
    shrinkage = between**2 / (between**2 + within**2 / np.array([2, 1]))
    np.testing.assert_allclose(
        fit.forecast(history, history[1:]).estimate, centre + shrinkage * (np.array([4, 12.5]) - centre)
    )


def test_fitted_persons_as_new_ones_agree_with_the_fit():
    fit, rows = fitted("growth_mixture"), data("growth_mixture")
    pd.testing.assert_frame_equal(fit.class_probabilities(rows, distal=True), fit.posterior, atol=1e-4)
    pd.testing.assert_frame_equal(
        fit.forecast(rows, rows, distal=True), fit.predict(effects="subject"), rtol=1e-3
    )
    with pytest.raises(jc.InputError, match="`quit` is 2"):
        fit.class_probabilities(rows.assign(quit=2), distal=True)


def test_covariates_alone_and_with_the_distal_outcome():
    fit = fitted("growth_mixture")
    persons = pd.DataFrame({"id": [1, 2, 3], "age": [-1, 1, np.nan], "quit": [1, np.nan, 0]})
    coefficients = fit.estimates.values.coefficients
    prior = np.exp(np.c_[np.ones(3), persons.age] @ coefficients["membership"].T)
    np.testing.assert_allclose(
        fit.class_probabilities(persons, counts=False), prior / prior.sum(axis=1)[:, None]
    )
    prior[0] *= stats.logistic.cdf(coefficients["distal"][:, 0])
    found = fit.class_probabilities(persons, counts=False, distal=True)
    np.testing.assert_allclose(found, prior / prior.sum(axis=1)[:, None])


def test_subject_predictions_sum_to_the_counts():
    """The score equation of a Poisson intercept says that the exact posterior means do."""
    fit, rows = fitted("slopes"), data("slopes")
    assert fit.predict(effects="subject").estimate.sum() == pytest.approx(rows.y.sum(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slopes", "hurdle", "inflated", "lognormal", "three_classes"])
def test_forecasts_of_fitted_persons_for_other_models(name):
    fit, rows = fitted(name), data(name)
    pd.testing.assert_frame_equal(fit.forecast(rows, rows), fit.predict(effects="subject"), rtol=0.02)


def test_forecasts_are_calibrated_for_a_correlated_hurdle_with_never_users():
    random = {"sd(count:Intercept)": 0.6, "sd(nonzero:Intercept)": 1.2}
    random["cor(count:Intercept, nonzero:Intercept)"] = 0.6
    params = [{}, {"count": {"Intercept": 1.0, "time": 0.1}, "nonzero": {"Intercept": 0.0}, "random": random}]
    model = {
        "formula": "y ~ time + (1 | id)",
        "hurdle": "~ (1 | id)",
        "correlated": True,
        "never_users": True,
    }
    rows = jc.simulate(data=jc.make_design(8000, 4), params=params, **model)
    fit, last = written_fit(rows, params, **model), rows.time == rows.time.max()
    table = fit.forecast(rows[~last], rows[last])
    residuals = (rows.y[last] - table.estimate).groupby(np.digitize(table.estimate, [0.5, 2, 4]))
    assert len(residuals) == 4 and (residuals.mean().abs() < 3.5 * residuals.sem()).all()
    assert (table.ci_low == 0).eq(rows[~last].groupby("id").y.sum().to_numpy() == 0).all()


@pytest.mark.parametrize("chance", [0.001, 0.025, 0.5, 0.975])
def test_quantiles_of_normal_mixtures(chance):
    rng = np.random.default_rng(0)
    shares, centre = rng.dirichlet([0.5] * 4, 2000), rng.normal(0, 5, (2000, 4))
    sd = np.exp(rng.normal(-1, 1.5, (2000, 4)))
    found = _mixture_quantile(shares, centre, sd, chance)
    np.testing.assert_allclose((shares * stats.norm.cdf(found, centre, sd)).sum(axis=1), chance, atol=2e-6)

    shares, centre, sd = np.array([[0.9, 0.1]]), np.array([[-690.0, 1]]), np.array([[0.0, 2]])
    truth = stats.norm.ppf((chance - 0.9) / 0.1, 1, 2) if chance > 0.9 else -690
    assert _mixture_quantile(shares, centre, sd, chance).item() == pytest.approx(truth)


def test_refusals():
    fit, rows = fitted("growth_mixture"), data("growth_mixture")
    with pytest.raises(jc.InputError, match="one class"):
        fitted("intercept").class_probabilities(rows)
    with pytest.raises(jc.InputError, match="negative"):
        fit.class_probabilities(rows.assign(y=-1))
    with pytest.raises(jc.InputError, match="one value for each person"):
        fit.class_probabilities(rows.assign(age=rows.time))
    with pytest.raises(jc.InputError, match="not in `history`"):
        fit.forecast(rows.head(1).assign(y=np.nan), rows)


def test_a_count_that_the_fit_declared_real_is_real_in_new_data():
    frame = data("three_classes")
    frame.loc[0, "y"] = 999
    fit = jc.fit("y ~ time", frame, subject="id", classes=3, starts=20, real=[999])
    np.testing.assert_allclose(fit.class_probabilities(frame), fit.posterior, atol=1e-8)
