"""The chance of a censored outcome, from the bulk of its distribution to far beyond it."""

import numpy as np
import pytest
from brute_force import compois_series, log_density
from numpy.testing import assert_allclose
from row_densities import density_of, expansion
from scipy import stats
from scipy.special import gammaln, log_ndtr, logsumexp

ETAS = np.arange(-25, 6, 0.25)
DISPERSIONS = {"poisson": [1], "nbinom2": [1e-8, 1e-3, 0.05, 1, 50], "nbinom1": [0.01, 1, 10, 100]}
SINGLE = pytest.param(np.float32, marks=pytest.mark.slow)


def log_tail(family, ceiling, eta, dispersion, hurdle):
    """SciPy's incomplete gamma and beta functions; and the plain sum where those underflow."""
    near = log_density(family, ceiling, eta, dispersion, hurdle, ceiling=ceiling)
    counts = np.arange(ceiling, ceiling + 30.0)[:, None, None]
    return np.where(
        near > -600, near, logsumexp(log_density(family, counts, eta, dispersion, hurdle), axis=0)
    )


@pytest.mark.parametrize(
    "family, ceiling, hurdle",
    [("poisson", 60, False), ("poisson", 2, True), ("nbinom2", 15, True), ("nbinom1", 5, True)],
)
@pytest.mark.parametrize("dtype", [np.float64, SINGLE])
@pytest.mark.slow
def test_a_count_s_tail(family, ceiling, hurdle, dtype):
    """Under a hurdle, a vanishing mean or size leaves a log-series count, whose tail is long and likely."""
    dispersions = np.array(DISPERSIONS[family], float)[:, None]
    found = expansion(density_of(family, hurdle, ceiling=ceiling), ceiling, ETAS, dispersions, dtype=dtype)

    def exact(shift=0.0, factor=0.0):
        return log_tail(family, ceiling, ETAS + shift, dispersions * np.exp(factor), hurdle)

    assert np.isfinite(found).all()
    assert_allclose(found[0], exact(), atol=1e-6 if dtype == np.float64 else 5e-3, rtol=0)
    if dtype == np.float64:
        step, varies = 1e-3, family != "poisson"
        assert_allclose(found[1], (exact(step) - exact(-step)) / (2 * step), atol=1e-4)
        assert_allclose(found[2], varies * (exact(0, step) - exact(0, -step)) / (2 * step), atol=1e-4)
        assert_allclose(found[3], (exact(step) + exact(-step) - 2 * exact()) / step**2, atol=1e-3)


@pytest.mark.slow
def test_the_tail_of_a_conway_maxwell_poisson():
    def exact(eta, nu):
        theta, log_z, counts, chances = compois_series(eta, nu)
        if eta > np.log(15):
            return np.log(chances[counts >= 15].sum())
        counts = np.arange(15, 1000)
        return logsumexp(counts * theta - nu * gammaln(counts + 1)) - log_z

    nus = np.array([[0.05], [0.5], [3], [20]])
    found = expansion(density_of("compois", ceiling=15), 15, ETAS, nus)
    assert np.isfinite(found).all()
    assert_allclose(found[0], np.vectorize(exact)(ETAS, nus), atol=2e-5, rtol=0)


@pytest.mark.parametrize("limit, sign", [("floor", -1), ("ceiling", 1)])
@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-8), (np.float32, 3e-4)])
def test_a_normal_tail(limit, sign, dtype, tolerance):
    z = np.array([-200, -30, -8.01, -7.99, -3, 0, 5, 9, 40])
    found = expansion(density_of("gaussian", **{limit: 1.0}), 1.0, 1 + sign * 2 * z, 2.0, dtype=dtype)
    slope = np.exp(stats.norm.logpdf(z) - log_ndtr(z))
    bend = -slope * (z + slope)
    mixed = -slope - z * bend
    exact = [log_ndtr(z), sign * slope / 2, -z * slope, bend / 4, sign * mixed / 2, -z * mixed]
    # At z = -200 SciPy's own z + slope keeps seven digits.
    assert_allclose(found[:3], exact[:3], rtol=tolerance, atol=tolerance)
    assert_allclose(found[3:], exact[3:], rtol=max(tolerance, 1e-6), atol=tolerance)
