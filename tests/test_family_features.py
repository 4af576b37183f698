"""Bounded, censored and underdispersed outcomes, and dispersion formulas, in all that follows a fit."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from test_cli import run  # noqa: F401

import jaxcount as jc

# For each: the arguments, the two classes' intercepts, and their dispersion.
MODELS = {
    "betabinomial": ({"family": "betabinomial", "trials": "days"}, (-2.0, 0.5), {"phi": 12.0}),
    "top-coded": ({"ceiling": 8}, (0.3, 2.0), {}),
    "censored": ({"family": "gaussian", "floor": 0, "ceiling": 5}, (0.7, 4.5), {"sd(residual)": 1.0}),
    "compois": ({"family": "compois"}, (0.8, 2.0), {"nu": 2.0}),
    "dispersion": ({"family": "nbinom2", "dispersion": "~ time"}, (0.5, 2.5), {"Intercept": 2, "time": -0.2}),
}
each_model = pytest.mark.parametrize("name", MODELS)


def arguments(name):
    return {"formula": "y ~ time", "subject": "id", **MODELS[name][0]}


def classes(name):
    _, intercepts, dispersion = MODELS[name]
    return [{"count": {"Intercept": own, "time": -0.1}, "dispersion": dispersion} for own in intercepts]


@cache
def data(name):
    design = jc.make_design(150, 6).assign(days=lambda rows: 28 - 7 * (rows["time"] % 2))
    return jc.simulate(data=design, params=classes(name), **arguments(name))


@cache
def fitted(name):
    return jc.fit(data=data(name), classes=2, starts=20, **arguments(name))


@each_model
@pytest.mark.slow
def test_the_classes_are_found(name):
    fit = fitted(name)
    found = fit.params.query("part == 'count' and term == 'Intercept'")
    assert (abs(found["estimate"] - np.array(MODELS[name][1])) < 3.5 * found["std_error"]).all()
    assert fit.predict()["estimate"].mean() == pytest.approx(data(name)["y"].mean(), rel=0.02)


@each_model
@pytest.mark.slow
def test_the_true_model_passes_its_diagnostics(name):
    fit = fitted(name)
    table = fit.expected_frequencies(level=0.999)
    assert table["observed"].between(table["low"], table["high"] + 1).all()
    assert fit.residuals().iloc[:, -1].std() == pytest.approx(1, abs=0.08)
    if name != "censored":
        assert not (fit.count_tests()["p_value"] < 0.001).any()


@pytest.mark.slow
def test_no_bin_begins_beyond_a_limit():
    assert fitted("top-coded").expected_frequencies()["from"].max() == 8
    assert fitted("censored").expected_frequencies()["from"].max() == 5


@each_model
@pytest.mark.slow
def test_it_is_saved_whole(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.json")
    assert str(jc.load(tmp_path / "fit.json").summary()) == str(fit.summary())
    assert_frame_equal(jc.load(tmp_path / "fit.json").predict(data(name)), fit.predict())
    assert_frame_equal(jc.load(tmp_path / "fit.json", data(name)).posterior, fit.posterior)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("betabinomial", "beta-binomial"),
        ("top-coded", "8 or more"),
        ("censored", "0 or less"),
        ("compois", "Conway-Maxwell-Poisson"),
        ("dispersion", "log of"),
    ],
)
@pytest.mark.slow
def test_the_report_describes_it(name, words, tmp_path):
    fitted(name).report(tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@each_model
def test_enumerations_bootstraps_and_power(name):
    found = jc.enumerate_classes(data=data(name), classes=[1, 2], starts=20, blrt=9, **arguments(name))
    assert found.best.loglik == pytest.approx(fitted(name).loglik, abs=0.01)
    assert found.table["blrt_p"].min() == 0.1
    # A few draws show no overdispersion, so the logarithm of their `size` has no bound.
    tables = fitted(name).bootstrap_intervals(draws=99), fitted(name).params
    drawn, wald = (table.query("part == 'count'") for table in tables)
    assert drawn["std_error"].tolist() == pytest.approx(wald["std_error"].tolist(), rel=0.35)
    assert jc.power(fitted(name), 150, classes=[1, 2], replications=4).replications["loglik"].notna().all()


def test_a_study_takes_the_arguments(tmp_path):
    model = {"formula": "y ~ time", "family": "betabinomial", "trials": 28, "dispersion": "~ time"}
    truth = {"count": {"Intercept": -1.0, "time": 0.1}, "dispersion": {"Intercept": 2.0, "time": -0.2}}
    config = {
        "replications": 10,
        "design": {"subjects": 200, "times": 6},
        "truths": {"one": model | {"classes": [truth]}},
        "models": {"same": model | {"classes": "1"}},
    }
    estimates = jc.run_study(config, tmp_path, report=False).estimates
    assert estimates.groupby(["part", "term"], sort=False)["estimate"].mean().tolist() == pytest.approx(
        [-1, 0.1, 2, -0.2], abs=0.1
    )


@pytest.mark.parametrize("name", ["betabinomial", "censored", "dispersion"])
def test_the_command_line_gives_the_same_fit(name, run):  # noqa: F811
    data(name).to_csv("data.csv", index=False)
    options = [text for key, value in arguments(name).items() for text in (f"--{key}", value)]
    output = run("fit", "data.csv", *options, "--classes", 2, "--starts", 20)
    assert f"{fitted(name).loglik:.3f}" in output


@pytest.mark.parametrize("left", ["cbind(y, days - y)", "cbind(y, clean)"])
def test_cbind_gives_the_trials(left):
    frame = data("betabinomial").assign(clean=lambda rows: rows["days"] - rows["y"])
    fit = jc.fit(f"{left} ~ time", frame, family="betabinomial", subject="id", classes=2, starts=20)
    assert fit.loglik == pytest.approx(fitted("betabinomial").loglik)
    drawn = fit.simulate()
    assert (drawn["y"] <= drawn["days"]).all()
    assert left != "cbind(y, clean)" or (drawn["y"] + drawn["clean"] == drawn["days"]).all()


def test_shares_are_means_over_the_trials():
    fit, rows = fitted("betabinomial"), pd.DataFrame({"time": [0, 3], "days": [28, 7]})
    assert_frame_equal(
        fit.predict(rows, kind="share"), fit.predict(rows).div(rows["days"], axis=0), rtol=1e-5
    )


def test_values_beyond_a_ceiling_count_as_at_it():
    frame = data("top-coded").assign(y=lambda rows: rows["y"] + (rows["y"] == 8) * (rows.index % 5))
    fit = jc.fit(data=frame, classes=2, starts=20, **arguments("top-coded"))
    assert fit.loglik == pytest.approx(fitted("top-coded").loglik)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "binomial"}, "Give `trials`"),
        ({"family": "binomial", "trials": 5}, r"`y`.*trials"),
        ({"family": "binomial", "trials": 0}, "whole number above zero"),
        ({"family": "binomial", "trials": "half"}, "trials"),
        ({"trials": 28}, "has no trials"),
        ({"floor": 0}, "takes no `floor`"),
        ({"family": "binomial", "trials": 28, "ceiling": 9}, "takes no `ceiling`"),
        ({"ceiling": 7.5}, "`ceiling`"),
        ({"ceiling": 501}, "500"),
        ({"family": "gaussian", "floor": 3, "ceiling": 2}, "not below"),
        ({"family": "gaussian", "floor": np.nan}, "finite"),
        ({"family": "gaussian", "floor": 100}, "censored on every row"),
        ({"dispersion": "~ time"}, "has no dispersion"),
        ({"family": "poisson_lognormal", "dispersion": "~ (1 | id)"}, "infinite mean"),
    ],
)
def test_arguments_that_do_not_suit_are_refused(options, message):
    with pytest.raises(jc.InputError, match=message):
        jc.fit("y ~ time", data("betabinomial").assign(half=28.5), subject="id", **options)
