"""A fit under `constraints`, against the same model written without them."""

import numpy as np
import pytest
from brute_force import BruteForce
from family_cases import design, simulated, specify
from numpy.testing import assert_allclose

import jaxcount as jc

COLUMNS = ["estimate", "std_error"]


def mixture_data():
    truth = [{"count": {"Intercept": a, "time": b, "male": 0.3}} for a, b in ((0, 0.4), (1.5, -0.3))]
    return jc.simulate("y ~ time + male", design(80), truth, subject="id", seed=1)


@pytest.mark.parametrize("case", ["poisson", "gaussian formula"])
def test_an_equality_is_a_shorter_formula(case, tmp_path):
    model, truth = specify(case)
    data = simulated(model, truth, design(80)).eval("y = y * 7")
    held = jc.fit(data=data, constraints="count:male = 0.1 - 2 * count:time", **model)
    short = jc.fit(data=data, **model | {"formula": "y ~ I(time - 2 * male) + offset(0.1 * male)"})
    assert held.loglik == pytest.approx(short.loglik, abs=1e-7) and held.n_params == short.n_params
    assert_allclose(held.params.drop(index=2)[COLUMNS], short.params[COLUMNS], rtol=1e-4)
    assert_allclose(
        held.params.loc[2, COLUMNS].astype(float),
        [0.1, 0] + [-2, 2] * short.params.loc[1, COLUMNS].to_numpy(float),
        rtol=1e-4,
    )
    held.save(tmp_path / "fit.json")
    loaded = jc.load(tmp_path / "fit.json", data)
    assert_allclose(loaded.params[COLUMNS], held.params[COLUMNS])
    assert_allclose(loaded.predict(data), short.predict(data), rtol=1e-4)


def test_equalities_across_classes_are_common_and_fixed():
    model = {
        "formula": "y ~ time + male",
        "data": mixture_data(),
        "subject": "id",
        "classes": 2,
        "starts": 16,
    }
    held = jc.fit(constraints=["count:male@1 = count:male@2", "count:time@2 = -0.25"], **model)
    named = jc.fit(common="count:male", fixed={"count:time": {2: -0.25}}, **model)
    assert held.loglik == pytest.approx(named.loglik, abs=1e-6) and held.n_params == named.n_params
    assert_allclose(*(fit.predict(by_class=True) for fit in (held, named)), rtol=1e-4)


@pytest.mark.parametrize("higher, lower", [(1, 2), (2, 1)])
def test_classes_that_an_equality_sets_apart_keep_their_numbers(higher, lower):
    data, text = mixture_data(), f"count:Intercept@{higher} = count:Intercept@{lower} + 1.5"
    fit = jc.fit("y ~ time + male", data, subject="id", classes=2, starts=16, constraints=text)
    intercepts = fit.params.query("part == 'count' and term == 'Intercept'").set_index("class")["estimate"]
    assert intercepts[higher] - intercepts[lower] == pytest.approx(1.5)
    assert fit.loglik == pytest.approx(BruteForce(data).loglik(fit.params), abs=1e-6)
    assert np.abs(intercepts[lower]) < 0.3
