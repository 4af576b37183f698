"""Large Gaussian mixed models, which are fitted from sums of squares."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import jaxcount as jc
from jaxcount.estimation.objectives import make_objectives
from jaxcount.likelihood.squares import Squares


def series(noise=0.7, level=3.0):
    """Over 10,000 rows in no order, in series of 1 to 8."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(2400), np.arange(2400) % 8 + 1)
    time, x, shift = rng.normal(size=(3, len(person)))
    effects = rng.normal(size=(3, 2400))[:, person]
    y = level + effects[0] + (0.5 + 0.4 * effects[1] + 0.2 * effects[0]) * time + 0.3 * effects[2] * x + shift
    columns = {"id": person, "time": time, "x": x, "shift": shift, "weight": 1 + person % 3}
    return pd.DataFrame({**columns, "y": y + noise * rng.normal(size=len(y))}).sample(frac=1, random_state=0)


def fitted(effects, frame, **more):
    return jc.fit(f"y ~ time + x + offset(shift) + ({effects} id)", frame, family="gaussian", **more)


def uses_squares(fit):
    chunk = fit._fitted.solution.summit.point.chunks.each[0].data
    return isinstance(jax.tree.unflatten(chunk.structure, chunk.leaves).blocks[0].terms[0], Squares)


def exact_logliks(fit, frame, persons):
    values = fit.estimates.values
    loadings, sd = values.loadings[0], values.dispersion["count"][0]
    for person in persons:
        rows = frame[frame["id"] == person]
        design = np.column_stack([np.ones(len(rows)), rows["time"], rows["x"]])
        shifts = design[:, : len(loadings)] @ loadings
        mean = design @ values.coefficients["count"][0] + rows["shift"]
        yield multivariate_normal(mean, shifts @ shifts.T + sd**2 * np.eye(len(rows))).logpdf(rows["y"])


@pytest.mark.parametrize("effects", ["1 |", "time + x |", pytest.param("time ||", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_squares_give_the_normal_density_and_the_derivatives_of_the_rows(effects):
    frame = series()
    fit = fitted(effects, frame, sampling_weights="weight")
    solution = fit._fitted.solution
    assert uses_squares(fit) and fit.converged and "closed form" in str(fit.summary())
    assert_allclose(
        solution.summit.point.logliks[:24], list(exact_logliks(fit, frame, range(24))), atol=1e-10
    )

    reduced = solution.objective
    (plain,) = make_objectives(reduced.layout, [reduced.sample], reduced.device, reduce=False)
    elsewhere = (solution.summit.point.free + 0.1, solution.summit.point.nodes)
    assert_allclose(reduced.at(*elsewhere).gradient, plain.at(*elsewhere).gradient, atol=1e-7)
    one, other = reduced.curvature(*elsewhere), plain.curvature(*elsewhere)
    assert_allclose(one.information, other.information, atol=1e-7)
    assert_allclose(one.scores, other.scores, atol=1e-9)
    for ours, theirs in zip(one.effect_moments, other.effect_moments, strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


def test_an_outcome_far_from_zero_keeps_its_rows_and_its_precision():
    near, far = (fitted("1 |", series(level=level)) for level in (3, 1e7))
    assert uses_squares(near) and not uses_squares(far) and far.converged
    assert far.loglik == pytest.approx(near.loglik, abs=1e-4)
    assert_allclose(far.params["std_error"], near.params["std_error"], rtol=1e-4)


@pytest.mark.slow
def test_a_tiny_residual_variance_keeps_its_rows():
    fit = fitted("time + x |", series(noise=1e-4))
    assert not uses_squares(fit) and fit.converged
    assert fit.estimates.values.dispersion["count"][0] == pytest.approx(1e-4, rel=0.05)
