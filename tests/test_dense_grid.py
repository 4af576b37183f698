"""The optimiser that judges the search in `benchmarks.hard`."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax

from benchmarks import dense_grid
from benchmarks.hard_sets import hard_set, parameter_row

SETS = ["sparse_2", "rare_3", "inflated_0", "inflated_1", "inflated_4", "slopes_2"]


@pytest.mark.parametrize("name", SETS)
def test_the_gradient_is_that_of_the_value(name):
    _, model, truth, data = hard_set(name)
    likelihood = dense_grid.Likelihood(model, data)
    grids = likelihood.grids(truth, dense_grid.COARSE)
    differences = approx_fprime(truth.ravel(), lambda x: likelihood(x.reshape(truth.shape), grids)[0], 1e-7)
    gradient = likelihood(truth, grids)[1]
    np.testing.assert_allclose(gradient[model.free], differences[model.free.ravel()], atol=5e-3)


def test_the_value_is_a_sum_over_scipys_densities():
    model = dense_grid.Model(2, ("count:Intercept",), negative_binomial=True, inflation_terms=2)
    params = np.array(
        [parameter_row(1, (0, 0.1), (-1, 0.2), 3, (0.8, 0)), parameter_row(2, (1, -0.2), size=5)]
    )
    data, effects = hard_set("inflated_1").data.iloc[:48], np.linspace(-9, 9, 2001)
    time, y, classes = data[["time"]].to_numpy(), data[["y"]].to_numpy(), []
    for row in params:
        mean, size = np.exp(row[0] + row[1] * time + row[6] * effects), np.exp(row[5])
        zero = expit(row[2] + row[3] * time)
        rows = zero * (y == 0) + (1 - zero) * stats.nbinom.pmf(y, size, size / (size + mean))
        classes.append(np.multiply.reduceat(rows, np.arange(0, 48, 5)) @ softmax(-(effects**2) / 2))
    found = dense_grid.evaluate(dense_grid.Likelihood(model, data), params)
    assert found.loglik == pytest.approx(np.log(np.average(classes, 0, [1, 2])).sum(), abs=1e-6)


@pytest.mark.parametrize(("logit", "spurious"), [(0, True), (12, False)])
def test_a_huge_mean_is_spurious_unless_the_zero_part_cancels_it(logit, spurious):
    _, model, truth, data = hard_set("inflated_2")
    truth[0, :4] = 10, 0, logit, 0
    assert dense_grid.evaluate(dense_grid.Likelihood(model, data), truth).spurious == spurious
