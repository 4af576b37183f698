import numpy as np
import pytest
from catalogue import data, fitted

import jaxcount as jc


def test_ratios_are_the_exponentials_of_coefficients_only():
    fit = fitted("hurdle")
    ratios, coefficients = fit.ratios(), fit.params[fit.params.part != "random"]
    assert ratios.kind.tolist() == ["rate"] * 3 + ["odds"] * 2
    np.testing.assert_allclose(ratios.ratio, np.exp(coefficients.estimate))
    np.testing.assert_allclose(ratios.ci_high, np.exp(coefficients.ci_high))


def test_a_sum_of_coefficients_is_a_coefficient_of_the_recoded_model():
    frame = data("intercept")
    summed = fitted("intercept").linear_combination({"count:Intercept": 1, "count:time": 3})
    recoded = jc.fit("y ~ I(time - 3) + male + (1 | id)", frame).params.iloc[[0]]
    columns = ["estimate", "std_error", "ci_low", "ci_high"]
    np.testing.assert_allclose(summed[columns], recoded[columns], rtol=1e-4)


@pytest.mark.parametrize(
    "weights",
    [{}, {"count": 1}, {"random": 1}, {"count:time": "a"}, {"count:tim": 1}, {3: 1}, {"count:time": np.nan}],
)
def test_bad_weights(weights):
    with pytest.raises(jc.InputError):
        fitted("intercept").linear_combination(weights)
