"""A family that the product has never seen, with a link of its own, defined here and nowhere else."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxcount as jc
from jaxcount.likelihood import special
from jaxcount.likelihood.densities import CountDensity
from jaxcount.likelihood.families import FAMILIES
from jaxcount.likelihood.families.base import CountFamily
from jaxcount.model.links import Link

SOFTPLUS = Link(
    "softplus",
    forward=lambda mean: mean + np.log(-np.expm1(-mean)),
    inverse=lambda eta: np.log1p(np.exp(eta)),
    slope=lambda mean: -np.expm1(-mean),
    bottom=0,
    top=np.inf,
    reach=300,
    ratio=None,
    quantity="inverse softplus of the mean of",
    mean_title="Mean",
)


class Geometric(CountFamily, CountDensity):
    name = title = "geometric"
    link = SOFTPLUS

    def kernel(self, seen, etas, dispersion, row_rule):
        mean = special.softplus(etas[0]) + special.precision().tiny
        return seen.y * jnp.log(mean) - (seen.y + 1) * jnp.log1p(mean)

    def zero_rate(self, seen, eta, dispersion):
        rate = jnp.log1p(special.softplus(eta)) + special.precision().tiny
        return rate, jnp.log(rate)

    def chance_of_nonzero(self, given):
        return self.mean(given) / (1 + self.mean(given))

    def successive_ratio(self, given):
        return lambda count: self.chance_of_nonzero(given)

    def draw(self, rng, given):
        return rng.geometric(1 / (1 + self.mean(given))) - 1


MIXED = {"formula": "y ~ time + (1 | id)", "family": "geometric"}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@pytest.fixture(scope="module", autouse=True)
def listed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "geometric", Geometric())
        yield


@pytest.fixture(scope="module")
def data():
    truth = {"count": {"Intercept": 1.5, "time": -0.3}, "random": {"sd(count:Intercept)": 1.2}}
    return jc.simulate(data=jc.make_design(400, 6), params=truth, **MIXED)


@pytest.fixture(scope="module")
def fit(data):
    return jc.fit(data=data, **MIXED)


def means_at_nodes(fit, time):
    intercept, slope, sd = fit.params["estimate"]
    return np.logaddexp(0, (intercept + slope * np.asarray(time))[:, None] + sd * NODES)


def test_it_fits(fit, data):
    logs = stats.geom.logpmf(data[["y"]].to_numpy() + 1, 1 / (1 + means_at_nodes(fit, data["time"])))
    by_person = pd.DataFrame(logs).groupby(data["id"].to_numpy()).sum()
    assert fit.converged
    assert fit.loglik == pytest.approx(logsumexp(by_person, b=WEIGHTS, axis=1).sum(), abs=0.01)
    assert (abs(fit.params["estimate"] - [1.5, -0.3, 1.2]) < 3 * fit.params["std_error"]).all()


def test_it_predicts_through_its_own_link(fit):
    rows = pd.DataFrame({"time": [0, 5]})
    means = means_at_nodes(fit, rows["time"])
    assert fit.predict(rows)["estimate"].tolist() == pytest.approx(means @ WEIGHTS, rel=1e-6)
    nonzero = means / (1 + means) @ WEIGHTS
    assert fit.predict(rows, kind="nonzero")["estimate"].tolist() == pytest.approx(nonzero, rel=1e-6)


def test_personal_predictions_are_posterior_means(fit, data):
    own = data[data["id"] == data["id"].iloc[0]]
    means = means_at_nodes(fit, own["time"])
    posterior = WEIGHTS * stats.geom.pmf(own[["y"]].to_numpy() + 1, 1 / (1 + means)).prod(axis=0)
    found = fit.predict(own, effects="subject")["estimate"]
    assert found.tolist() == pytest.approx(means @ posterior / posterior.sum(), rel=1e-3)


def test_it_simulates_and_is_diagnosed(fit, data):
    drawn = pd.concat(map(fit.simulate, range(20)))
    assert drawn["y"].mean() == pytest.approx(fit.predict()["estimate"].mean(), rel=0.03)
    assert stats.kstest(fit.residuals().iloc[::6, -1], "norm").pvalue > 0.01
    means = means_at_nodes(fit, data["time"])
    zeros = fit.expected_frequencies()["expected"].iloc[0]
    assert zeros == pytest.approx((1 / (1 + means) @ WEIGHTS).sum(), rel=0.02)


def test_it_mixes_under_a_hurdle():
    model = {"formula": "y ~ time", "family": "geometric", "hurdle": "~ 1", "subject": "id"}
    truth = [
        {"count": {"Intercept": start, "time": slope}, "nonzero": {"Intercept": 1.0}}
        for start, slope in ((0.5, 0.0), (12.0, -1.0))
    ]
    fit = jc.fit(data=jc.simulate(data=jc.make_design(300, 6), params=truth, **model), classes=2, **model)
    found = fit.params.query("part != 'membership'")
    assert (abs(found["estimate"] - [0.5, 0, 1, 12, -1, 1]) < 3 * found["std_error"]).all()
    assert fit.replications > 5


def test_it_is_reported_and_saved(fit, data, tmp_path):
    fit.report(tmp_path / "report.html")
    for text in (str(fit.summary()), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "geometric" in text.lower()
        assert "rate ratio" not in text.lower()
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(jc.load(tmp_path / "fit.json", data).predict(), fit.predict())
