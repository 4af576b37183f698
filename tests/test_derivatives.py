"""Modes, and the stated derivatives against differences of the values that they belong to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import fitted
from numpy.testing import assert_allclose
from scipy.special import wrightomega
from test_special import run

from jaxcount.estimation.rules import uniform_nodes
from jaxcount.likelihood.matrices import inverse_root
from jaxcount.likelihood.modes import Expansion, find_mode


def differences(function, point, step):
    axes = np.eye(len(point))
    return np.array(
        [(function(point + step * axis) - function(point - step * axis)) / (2 * step) for axis in axes]
    )


@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_inverse_root_with_and_without_pivots_at_their_floor(size):
    rng, step = np.random.default_rng(size), 1e-5
    factors, direction = rng.normal(size=(2, size, size, 60))
    precision = np.einsum("ikn,jkn->ijn", factors, factors) + 0.2 * np.eye(size)[..., None]
    direction = direction + direction.swapaxes(0, 1)

    def along_a_line(precision, direction, floor):
        def with_slope(at):
            return jax.jvp(lambda to: inverse_root(precision + to * direction, floor), (at,), (1.0,))

        return jax.vmap(lambda at: jax.jvp(with_slope, (at,), (1.0,)))(np.array([-step, 0, step]))

    for floor in (0.1, 1.0):
        (roots, slopes), (_, curvatures) = run(along_a_line, precision, direction, floor)
        assert_allclose(slopes[1], (roots[2] - roots[0]) / (2 * step), rtol=1e-5, atol=1e-6)
        assert_allclose(curvatures[1], (slopes[2] - slopes[0]) / (2 * step), rtol=1e-5, atol=1e-5)
        exact = np.linalg.cholesky(np.linalg.inv(precision.T))
        unchanged = np.isclose(roots[1].transpose(2, 0, 1), exact).all(axis=(1, 2))
        assert unchanged.all() if floor < 0.2 else 0 < unchanged.mean() < 1


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("name", ["intercept", "slopes", "nbinom2", "lognormal", "hurdle", "inflated"])
def test_coarse_rules_have_their_own_exact_derivatives(name, nodes):
    """With so few nodes the value depends on where they are put, so the modes' derivatives count."""
    solution = fitted(name)._fitted.solution
    objective, best = solution.objective, solution.summit.point.free
    free = best + np.random.default_rng(0).normal(0, 0.1, len(best))
    rule = uniform_nodes(objective.layout.model, nodes)
    gradient, curvature = objective.at(free, rule).gradient, objective.curvature(free, rule)
    scores = differences(lambda at: objective.at(at, rule).logliks, free, 1e-5).T
    assert_allclose(curvature.scores, scores, atol=1e-6)
    assert_allclose(gradient, scores.sum(axis=0), atol=1e-5)
    hessian = differences(lambda at: objective.at(at, rule).gradient, free, 1e-5)
    assert_allclose(curvature.information, -hessian, atol=1e-4)


def test_a_mode_far_down_an_exponential():
    def mode(eta):
        def expand(u):
            mean = jnp.exp(eta[None] + u)
            return Expansion((-mean - u * u / 2)[0], -mean - u, (mean + 1)[None])

        return find_mode(expand, jnp.zeros((1, len(eta))), reach=lambda step: jnp.abs(step[0]))[0]

    eta = np.array([-20, 0, 30, 145.0])
    assert_allclose(run(mode, eta), -wrightomega(eta), atol=1e-10)
