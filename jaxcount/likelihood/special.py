"""Elementwise functions whose derivatives are stated, because nested autodiff would lose or bloat them.

The Hessian of a Laplace approximation takes four derivatives of a density. Each rule here gives a
derivative as a polynomial in functions of this file, so every order is stable and compiles small.
The functions are jitted so that each is traced once, and not again under every transformation.
All work in the precision that they are traced in.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.likelihood.derivatives import Arrays
from jaxcount.likelihood.fusion import fusion, stored

# Stirling's series for log gamma, as (power of 1 / x, coefficient). From x = 8 its error is 2e-13.
_STIRLING = ((1, 1 / 12), (3, -1 / 360), (5, 1 / 1260), (7, -1 / 1680), (9, 1 / 1188))
_SHIFT = 8
# In SDs.
_FAR = 8.0


class Precision(NamedTuple):
    real: type
    whole: type
    # A far quadrature node has weight zero, and zero times an overflow would be NaN.
    largest_exponent: float
    # Each keeps a logarithm finite; `tiny` keeps its derivatives so, too.
    least: float
    tiny: float
    # Of the series for the logarithm.
    degree: int


_DOUBLE = Precision(np.float64, np.int64, 150.0, 1e-300, 1e-70, 19)
_SINGLE = Precision(np.float32, np.int32, 40.0, 1e-36, 1e-18, 7)


def precision() -> Precision:
    return _DOUBLE if jax.enable_x64.value else _SINGLE


@jax.custom_jvp
@jax.jit
def exp(x: Array) -> Array:
    """The exponential, kept finite."""
    return lax.exp(lax.min(x, precision().largest_exponent))


@exp.defjvp
def _exp_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    value = exp(*primals)
    return value, value * tangents[0]


@jax.custom_jvp
@jax.jit
def log(x: Array) -> Array:
    """The logarithm of a normal positive number. XLA's own is a scalar call on a CPU, three times slower."""
    if not fusion.value.stores_cells:
        return lax.log(x)
    exponent, power = _nearest_power_of_two(x)
    # The bits of x over those of the power, since their difference or sum could leave the normal range.
    significand = lax.bitcast_convert_type(_bits(x) - _bits(power) + _bits_of(1), precision().real)
    return _log_from_ratio(exponent, (significand - 1) / (significand + 1)) + 0 * x


@log.defjvp
def _log_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    return log(*primals), (1 / primals[0]) * tangents[0]


def _log1p(x: Array) -> Array:
    """Like `log`, for 1 + x, whose rounded sum only chooses the power of two."""
    if not fusion.value.stores_cells:
        return lax.log1p(x)
    exponent, power = _nearest_power_of_two(1 + x)
    return _log_from_ratio(exponent, (x - (power - 1)) / (x + (power + 1)))


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, precision().whole)


def _bits_of(constant: float) -> np.ndarray:
    return precision().real(constant).view(precision().whole)


def _nearest_power_of_two(x: Array) -> tuple[Array, Array]:
    real, whole = precision()[:2]
    shift, bias = whole(np.finfo(real).nmant), np.finfo(real).maxexp - 1
    biased = lax.shift_right_logical(_bits(x) + (_bits_of(1) - _bits_of(math.sqrt(0.5))), shift)
    power = lax.bitcast_convert_type(lax.shift_left(biased, shift), real)
    return biased.astype(np.int32).astype(real) - bias, power


def _log_from_ratio(exponent: Array, ratio: Array) -> Array:
    """log(2**exponent (1 + ratio) / (1 - ratio)), for a ratio within 0.18 of zero."""
    square, series = ratio * ratio, jnp.asarray(2 / precision().degree)
    for degree in range(precision().degree - 2, 0, -2):
        series = series * square + 2 / degree
    return exponent * math.log(2) + ratio * series


@jax.custom_jvp
@jax.jit
def sigmoid(x: Array) -> Array:
    odds = exp(x)
    return odds / (1 + odds)


@sigmoid.defjvp
def _sigmoid_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    value = sigmoid(*primals)
    return value, value * (1 - value) * tangents[0]


@jax.custom_jvp
@jax.jit
def softplus(x: Array) -> Array:
    return _log1p(exp(x)) + lax.max(x - precision().largest_exponent, 0.0)


@softplus.defjvp
def _softplus_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    return softplus(*primals), sigmoid(*primals) * tangents[0]


@jax.custom_jvp
@jax.jit
def log_add_exp(a: Array, b: Array) -> Array:
    return lax.max(a, b) + softplus(-lax.abs(a - b))


@log_add_exp.defjvp
def _log_add_exp_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    a, b = primals
    share = sigmoid(b - a)
    return log_add_exp(a, b), (1 - share) * tangents[0] + share * tangents[1]


def _chance_of_nonzero(rate: Array) -> Array:
    """1 - exp(-rate), in half the time of `expm1`."""
    series = 1 - rate / 6
    for degree in range(5, 1, -1):
        series = 1 - rate / degree * series
    return lax.select(rate < 1e-2, lax.max(rate, precision().least) * series, 1 - lax.exp(-rate))


@jax.custom_jvp
@jax.jit
def log_nonzero(rate: Array, log_rate: Array) -> Array:
    """log(1 - exp(-rate)). Derivatives flow through `log_rate`, in which they are bounded."""
    return log(_chance_of_nonzero(rate))


@log_nonzero.defjvp
def _log_nonzero_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    return log_nonzero(*primals), (1 - share_above_one(*primals)) * tangents[1]


@jax.custom_jvp
@jax.jit
def share_above_one(rate: Array, log_rate: Array) -> Array:
    """P(y > 1 | y > 0) for a Poisson count; the series keeps its digits at small rates."""
    series = rate * (1 / 2 - rate * (1 / 12 - rate * rate / 720))
    positive = _chance_of_nonzero(rate)
    return lax.select(rate < 1e-2, series, 1 - rate * (1 - positive) / positive)


@share_above_one.defjvp
def _share_above_one_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    share = share_above_one(*primals)
    return share, (1 - share) * (primals[0] - share) * tangents[1]


def rising_ratio(y: Any, size: Any, log1p: Callable) -> Any:
    """log(Gamma(y + size) / (Gamma(size) size**y)), exact to rounding as the size grows without bound.

    It is Stirling's series at size + 8, less the logarithm of the first eight factors. In NumPy or in JAX.
    """
    low = size + _SHIFT
    stirling = _odd_series(1 / (low + y)) - _odd_series(1 / low)
    shifted = (low + y - 0.5) * log1p(y / low) + y * (log1p(_SHIFT / size) - 1) + stirling
    # Factors are paired from the two ends, since (size + j)(size + 7 - j) = size (size + 7) + j (7 - j).
    base, rise, excess = size * (size + _SHIFT - 1), y * (2 * size + y + _SHIFT - 1), 0.0
    for j in range(_SHIFT // 2):
        own = rise / (base + j * (_SHIFT - 1 - j))
        excess = excess + own + excess * own
    return shifted - log1p(excess)


def _odd_series(x: Any) -> Any:
    total = 0.0
    for _, coefficient in reversed(_STIRLING):
        total = total * (x * x) + coefficient
    return total * x


@jax.custom_jvp
@jax.jit
def log_rising_ratio(y: Array, log_size: Array) -> Array:
    return stored(rising_ratio(y, _size(log_size), _log1p))


@log_rising_ratio.defjvp
def _log_rising_ratio_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    y, log_size = primals
    return log_rising_ratio(y, log_size), (_power_sum(1, y, log_size) - y) * tangents[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _power_sum(power: int, y: Array, log_size: Array) -> Array:
    """The sum over j < y of (size / (size + j))**power: a scaled difference of polygamma functions."""
    size = _size(log_size)
    near = _first_powers(power, size, size) - _first_powers(power, size, size + y)
    low, high = 1 / (size + _SHIFT), 1 / (size + _SHIFT + y)
    if power == 1:
        integral = size * _log1p(y * low)
    else:
        # The difference of powers is factored, since both are near 1 / size.
        factors = [(size * low) ** (i + 1) * (size * high) ** (power - 1 - i) for i in range(power - 1)]
        integral = y * sum(factors) / (power - 1)

    def correction(x: Array) -> Array:
        terms = (c * k * math.comb(k + power - 1, k) * x**k for k, c in _STIRLING)
        return (size * x) ** power * (0.5 + sum(terms))

    return stored(near + integral + correction(low) - correction(high))


@_power_sum.defjvp
def _power_sum_jvp(power: int, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    value = _power_sum(power, *primals)
    return value, power * (value - _power_sum(power + 1, *primals)) * tangents[1]


def _first_powers(power: int, size: Array, start: Array) -> Array:
    """The sum over j < 8 of (size / (start + j))**power, with one division for each pair of terms."""
    base, total = start * (start + _SHIFT - 1), jnp.zeros(())
    for j in range(_SHIFT // 2):
        share = size / (base + j * (_SHIFT - 1 - j))
        total = total + (share * (start + _SHIFT - 1 - j)) ** power + (share * (start + j)) ** power
    return total


def _size(log_size: Array) -> Array:
    return exp(lax.max(log_size, -precision().largest_exponent))


def vanishing_rate(rate: Callable[[Array], Array], eta: Array, exact: bool = False) -> tuple[Array, Array]:
    """A `rate` that is proportional to exp(eta) far below zero, and its logarithm.

    Unless it is `exact`, it is a difference that has no digits left there, and that proportion stands in.
    """
    least = -precision().largest_exponent / 2 if exact else _vanishing(precision().real)
    log_rate = log(jnp.maximum(rate(jnp.maximum(eta, least)), precision().tiny)) + jnp.minimum(eta - least, 0)
    return exp(log_rate), log_rate


def vanishing_rate_in_numpy(rate: Callable[[np.ndarray], np.ndarray], eta: np.ndarray) -> np.ndarray:
    least = _vanishing(np.float64)
    return np.maximum(rate(np.maximum(eta, least)), 0) * np.exp(np.clip(eta - least, -300, 0))


def _vanishing(real: type) -> float:
    return 0.4 * math.log(np.finfo(real).eps)


@jax.custom_jvp
@jax.jit
def log_normal_cdf(z: Array) -> Array:
    far = -z * z / 2 - math.log(2 * math.pi) / 2 - log(_mills_gap(lax.min(z, -_FAR)) - lax.min(z, -_FAR))
    return stored(jnp.where(z < -_FAR, far, log(lax.erfc(lax.max(z, -_FAR) / -math.sqrt(2)) / 2)))


@log_normal_cdf.defjvp
def _log_normal_cdf_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    (z,) = primals
    return log_normal_cdf(z), (_mills_gap(z) - z) * tangents[0]


@jax.custom_jvp
@jax.jit
def _mills_gap(z: Array) -> Array:
    """z + density / distribution function. Far below zero that sum cancels, and is Laplace's fraction."""
    near, fraction = lax.max(z, -_FAR), jnp.zeros_like(z)
    for depth in range(12, 0, -1):
        fraction = depth / (fraction - lax.min(z, -_FAR))
    ratio = lax.exp(-near * near / 2) * math.sqrt(2 / math.pi) / lax.erfc(near / -math.sqrt(2))
    return stored(jnp.where(z < -_FAR, fraction, z + ratio))


@_mills_gap.defjvp
def _mills_gap_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    gap = _mills_gap(*primals)
    return gap, (1 - (gap - primals[0]) * gap) * tangents[0]


def poisson_normal_mode(y: Array, log_mean: Array, variance: Array) -> Array:
    """The most probable log mean of a Poisson count, under a normal prior around `log_mean`."""
    log_variance = log(variance + precision().least)
    # v = mode + log(variance) solves exp(v) + v = target. Two Halley steps leave an error below 1e-8.
    target = log_variance + log_mean + variance * y
    v = jnp.minimum(target, log(jnp.maximum(target, 1)))
    for _ in range(2):
        power = jnp.exp(v)
        excess, slope = power + v - target, power + 1
        v = v - excess * slope / (slope * slope - excess * power / 2)
    return v - log_variance
