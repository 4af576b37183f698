"""Special functions and their derivatives to fourth order, against 250-digit decimal arithmetic."""

from decimal import Decimal, localcontext
from math import comb

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import wrightomega

from jaxcount.estimation.devices import find_device
from jaxcount.estimation.programs import Program, Resident
from jaxcount.likelihood import special
from jaxcount.likelihood.densities import Seen, Truncated
from jaxcount.likelihood.derivatives import elementwise
from jaxcount.likelihood.families import FAMILIES

ORDERS = 5


def run(function, *arrays):
    data = Resident(tuple(np.asarray(array, float) for array in arrays), find_device(None))

    def unpacked(arrays):
        return function(*arrays)

    return Program(unpacked, data)(data)


def derivatives(function, x, *others):
    """[order, point]"""

    def all_orders(x, *others):
        orders = [lambda at: function(at, *others)]
        for _ in range(ORDERS - 1):
            orders.append(lambda at, lower=orders[-1]: jax.jvp(lower, (at,), (jnp.ones_like(at),))[1])
        return jnp.stack([order(x) for order in orders])

    return run(all_orders, x, *others)


def exact_derivatives(function, x, *others):
    step, found = Decimal("1e-30"), []
    with localcontext(prec=250):
        for at, *rest in zip(*(map(Decimal, map(float, column)) for column in (x, *others)), strict=True):
            values = [function(at + i * step, *rest) for i in range(ORDERS)]
            sums = [
                sum((-1) ** (n - i) * comb(n, i) * values[i] for i in range(n + 1)) for n in range(ORDERS)
            ]
            found.append([float(total / step**n) for n, total in enumerate(sums)])
    return np.transpose(found)


def grid(*axes):
    return [column.ravel() for column in np.meshgrid(*axes)]


def rising_ratio(y, size):
    product = Decimal(1)
    for j in range(int(y)):
        product *= 1 + j / size
    return product.ln()


WIDE = [-40, -20, -8, -4.7, -4.6, -1, -1e-9, 0, 0.3, 1, 3, 6, 20, 40]


@pytest.mark.parametrize(
    "function, exact, points",
    [
        (special.exp, Decimal.exp, WIDE),
        (special.log, Decimal.ln, [1e-20, 1e-3, 0.5, 0.7071, 0.7072, 1, 1 + 1e-9, 1.4142, 1.4143, 2, 1e9]),
        (special.sigmoid, lambda x: 1 / (1 + (-x).exp()), WIDE),
        (special.softplus, lambda x: (1 + x.exp()).ln(), [*WIDE, 149, 151, 700]),
        (lambda x: special.log_add_exp(x, 0.5 * x), lambda x: (x.exp() + (x / 2).exp()).ln(), WIDE),
        (lambda x: special.log_nonzero(special.exp(x), x), lambda x: (1 - (-x.exp()).exp()).ln(), WIDE[:-2]),
    ],
    ids=["exp", "log", "sigmoid", "softplus", "log_add_exp", "log_nonzero"],
)
def test_functions_of_one_number(function, exact, points):
    assert_allclose(derivatives(function, points), exact_derivatives(exact, points), rtol=1e-8, atol=1e-11)


def test_the_logarithm_is_exact_to_rounding_everywhere():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-708, 709, 20_001)), 1 + rng.normal(0, 1e-3, 2000), [1, 2, 0.5]])
    assert_allclose(run(special.log, x), np.log(x), rtol=1e-15)


def test_the_logarithm_hides_no_failure():
    assert not np.isfinite(run(special.log, [np.nan, np.inf])).any()


def test_the_truncated_poisson_keeps_its_curvature_at_tiny_means():
    """There the curvature is about -mean / 2, far below the rounding error of the first derivative."""
    eta, density = [-60, -40, -30, -10], Truncated(FAMILIES["poisson"])
    found = derivatives(lambda eta: density.kernel(Seen(jnp.ones_like(eta)), (eta,), eta, None), eta)
    exact = exact_derivatives(lambda eta: eta - (eta.exp().exp() - 1).ln(), eta)
    assert_allclose(found[2:], exact[2:], rtol=1e-9)


def test_the_rising_ratio_at_any_size():
    log_size, y = grid(np.log([1e-12, 1e-6, 0.02, 1, 7.5, 10, 300, 1e6, 1e10]), [0, 1, 2, 7, 8, 9, 60, 1000])
    found = derivatives(lambda log_size, y: special.log_rising_ratio(y, log_size), log_size, y)
    exact = exact_derivatives(lambda log_size, y: rising_ratio(y, log_size.exp()), log_size, y)
    assert_allclose(found, exact, rtol=1e-9, atol=1e-9)
    # Differences of log gamma functions lose this gradient from a size of 1e6.
    large = (log_size > 13) & (y > 1)
    assert_allclose(found[1, large], exact[1, large], rtol=1e-4)


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("family", ["nbinom2", "nbinom1"])
def test_negative_binomials_in_their_predictor(family, truncated):
    density = Truncated(FAMILIES[family]) if truncated else FAMILIES[family].density
    eta, log_excess, y = grid([-25, -3, 0.5, 12], np.log([1e-9, 0.4, 1e3]), [truncated, 2, 40])

    def own(eta, log_excess, y):
        return density.outside(Seen(y), log_excess) + density.kernel(Seen(y), (eta,), log_excess, None)

    def exact(eta, log_excess, y):
        size = (-log_excess if family == "nbinom2" else eta - log_excess).exp()
        log_ratio = (1 + eta.exp() / size).ln()
        value = rising_ratio(y, size) + y * eta - (y + size) * log_ratio
        return value - (1 - (-size * log_ratio).exp()).ln() if truncated else value

    found, expected = derivatives(own, eta, log_excess, y), exact_derivatives(exact, eta, log_excess, y)
    assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


def test_the_mode_of_a_poisson_count_under_a_normal_prior():
    y, log_mean, variance = grid([0, 1, 5, 300, 1e6], [-30, -3, 0, 2, 14], [1e-8, 0.01, 0.5, 4, 100])
    exact = np.log(wrightomega(np.log(variance) + log_mean + variance * y) / variance)
    assert_allclose(run(special.poisson_normal_mode, y, log_mean, variance), exact, atol=1e-7)


def test_elementwise_keeps_mixed_derivatives():
    def plain(data, a, b):
        return jnp.sin(data * a) * jnp.exp(a * b) + b**3

    def expansion(function, data, point):
        def total(point):
            return function(data, point[:3], point[3]).sum()

        return total(point), jax.grad(total)(point), jax.hessian(total)(point)

    def both(data, point):
        return [expansion(function, data, point) for function in (elementwise(plain), plain)]

    for found, expected in zip(*run(both, [1, 2, 3], [0.3, -0.4, 0.9, 0.7]), strict=True):
        assert_allclose(found, expected, atol=1e-13)
