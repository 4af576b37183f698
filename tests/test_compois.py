"""The Conway-Maxwell-Poisson's short series, against sums over every count that matters."""

from functools import cache

import numpy as np
import pytest
from brute_force import compois_series
from numpy.testing import assert_allclose
from row_densities import density_of, expansion
from scipy import stats
from scipy.special import gammaln

from jaxcount.likelihood.averages import Given
from jaxcount.likelihood.families import FAMILIES

MEANS, NUS = np.meshgrid(
    [1e-8, 1e-5, 1e-3, 0.03, 0.3, 0.9, 1, 1.05, 1.5, 1.9, 3.3, 5, 12.5, 20, 35, 60, 100, 300, 1e3, 1e4, 1e5],
    [0.01, 0.03, 0.1, 0.3, 0.6, 1, 2, 5, 10, 20, 40, 60],
    indexing="ij",
)
# About one SD above the mean.
COUNTS = np.ceil(MEANS + np.sqrt(np.minimum(MEANS / NUS, MEANS * (1 + MEANS))))
# Here the series has its fewest points across the peak: around where it leaves zero behind.
IS_COARSE = (MEANS >= 20) & (abs(np.log(MEANS * NUS / 16)) < 0.7)


def value_and_slopes(y, eta, nu):
    theta, log_z, counts, chances = compois_series(eta, nu)
    mean, logs = np.exp(eta), gammaln(counts + 1) - gammaln(y + 1)
    variance = chances @ (counts - mean) ** 2
    covariance = chances @ ((counts - mean) * (logs - chances @ logs))
    by_nu = chances @ logs + (y - mean) * covariance / variance
    return y * theta - nu * gammaln(y + 1) - log_z, (y - mean) * mean / variance, nu * by_nu


@cache
def exact(step=1e-5):
    def at(shift, factor):
        return np.array(np.vectorize(value_and_slopes)(COUNTS, np.log(MEANS) + shift, NUS * np.exp(factor)))

    by_eta, by_nu = ((at(a, b) - at(-a, -b)) / (2 * step) for a, b in step * np.eye(2))
    return np.array([*at(0, 0), by_eta[1], *by_nu[1:]])


@cache
def found(dtype=np.float64):
    return expansion(density_of("compois"), COUNTS, np.log(MEANS), NUS, dtype=dtype)


def test_the_truth_is_the_poisson_and_the_geometric_at_their_nu():
    for nu, known in ((1, stats.poisson(7.5)), (1e-12, stats.nbinom(1, 1 / 8.5))):
        _, _, counts, chances = compois_series(np.log(7.5), nu)
        assert_allclose(chances, known.pmf(counts), atol=1e-11)


def test_values():
    errors = np.abs(found()[0] - exact()[0])
    # The second term is the rounding of y log y, in the truth too.
    assert np.all(errors < np.where(IS_COARSE, 1e-7, 1e-9) + 1e-14 * MEANS * NUS)


def test_slopes_and_curvatures():
    errors = np.abs(found() - exact()) / (1 + np.abs(exact()))
    # A count that all but always equals its mean has no variance to divide by.
    varies = (MEANS != 1) | (NUS < 20)
    assert errors[1:3, varies & ~IS_COARSE].max() < 1e-6
    assert errors[3:, varies & ~IS_COARSE & (MEANS <= 1e3)].max() < 2e-5
    assert errors[1:, varies].max() < 1e-3 and np.isfinite(found()).all()


@pytest.mark.slow
def test_float32_is_exact_to_its_rounding():
    errors, rounding = np.abs(found(np.float32)[0] - exact()[0]), 3e-7 * COUNTS * np.log(COUNTS + 1)
    assert (
        np.all((errors < 5e-5 + rounding * (1 + NUS))[MEANS <= 1e4]) and np.isfinite(found(np.float32)).all()
    )


@pytest.mark.slow
def test_beyond_its_series_float32_still_peaks_at_the_count():
    slope, curvature = found(np.float32)[[1, 3], -1]
    assert_allclose(-slope / curvature, np.log(COUNTS / MEANS)[-1], atol=1e-3)


def test_numpy_has_the_same_chances():
    family, given = FAMILIES["compois"], Given(np.log(MEANS), NUS, np.ones(()))
    theta, log_z = np.vectorize(lambda eta, nu: compois_series(eta, nu)[:2])(given.eta, NUS)
    assert_allclose(family.chance_of_nonzero(given), -np.expm1(-log_z), rtol=1e-6)
    assert_allclose(
        np.log(family.successive_ratio(given)(3))[MEANS < 60],
        (theta - NUS * np.log(4))[MEANS < 60],
        atol=1e-7,
    )
