"""Elementwise functions whose derivatives are stated, because nested autodiff would lose or bloat them.

The Hessian of a Laplace approximation takes four derivatives of a density. Each rule here gives a
derivative as a polynomial in functions of this file, so every order is stable and compiles small.
The functions are jitted so that each is traced once, and not again under every transformation.
All work in the precision that they are traced in.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.likelihood.derivatives import Arrays
from jaxcount.likelihood.fusion import fusion, stored

# Stirling's series for log gamma, as (power of 1 / x, coefficient). From x = 8 its error is 2e-13.
_STIRLING = ((1, 1 / 12), (3, -1 / 360), (5, 1 / 1260), (7, -1 / 1680), (9, 1 / 1188))
_SHIFT = 8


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


@jax.custom_jvp
@jax.jit
def log_rising_ratio(y: Array, log_size: Array) -> Array:
    """log(Gamma(y + size) / (Gamma(size) size**y)), exact to rounding as the size grows without bound."""
    size, shifts = _size_and_shifts(y, log_size)
    low = size + _SHIFT
    stirling = sum(c * ((low + y) ** -k - low**-k) for k, c in _STIRLING)
    shifted = (low + y - 0.5) * _log1p(y / low) + y * (_log1p(_SHIFT / size) - 1) + stirling
    return stored(shifted - log(jnp.prod(1 + y / (size + shifts), axis=0)))


@log_rising_ratio.defjvp
def _log_rising_ratio_jvp(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    y, log_size = primals
    return log_rising_ratio(y, log_size), (_power_sum(1, y, log_size) - y) * tangents[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _power_sum(power: int, y: Array, log_size: Array) -> Array:
    """The sum over j < y of (size / (size + j))**power: a scaled difference of polygamma functions."""
    size, shifts = _size_and_shifts(y, log_size)
    near = jnp.sum((size / (size + shifts)) ** power - (size / (size + y + shifts)) ** power, axis=0)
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


def _size_and_shifts(y: Array, log_size: Array) -> tuple[Array, np.ndarray]:
    shifts = np.arange(_SHIFT, dtype=float).reshape(-1, *[1] * max(y.ndim, log_size.ndim))
    return exp(lax.max(log_size, -precision().largest_exponent)), shifts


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
