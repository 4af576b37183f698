"""A Gaussian outcome with random effects, reduced to each person's sums of squares and products."""

from functools import partial
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcount.likelihood import matrices, special
from jaxcount.likelihood.densities import Density
from jaxcount.likelihood.families.gaussian import Gaussian
from jaxcount.likelihood.matrices import Matrix, Vector
from jaxcount.likelihood.predictors import ByClass, Params
from jaxcount.likelihood.terms import Cells

# A residual sum of squares is a difference of these sums, so it loses the digits by which it is smaller.
_LEAST_RESIDUAL_SHARE = 1e-3
# With more, the products would take far more room than the rows do.
_MOST_COLUMNS_PER_ROW = 2

# The log-likelihood, and the posterior mean and covariance of the standardised effects.
Normal = tuple[ByClass, Vector, Matrix]


class Squares(eqx.Module):
    """The outcome, less any offset, counts as the last fixed column."""

    rows: Float[Any, " subject"]
    fixed: Float[Any, "column column subject"]
    mixed: Float[Any, "effect column subject"]
    random: Float[Any, "effect effect subject"]
    coefficients: range = eqx.field(static=True)
    dispersion: int | None = eqx.field(static=True)
    density: ClassVar[Density] = Gaussian()

    def integrate(self, params: Params, loadings: Float[Array, "effect effect klass"]) -> Normal:
        log_sd, own = params[:, self.dispersion], params[:, self.coefficients.start : self.coefficients.stop]
        inverse_sd = jnp.exp(-log_sd)[None, None]
        residual = jnp.pad(-own.T, ((0, 1), (0, 0)), constant_values=1)[:, None] * inverse_sd
        shifts = loadings * inverse_sd
        gain, mean, covariance = _normal_integral(
            _between(shifts, residual, self.mixed)[:, 0], _between(shifts, shifts, self.random)
        )
        at_zero = -log_sd[:, None] * self.rows[None] - _between(residual, residual, self.fixed)[0, 0] / 2
        return at_zero + gain, mean, covariance


def as_squares(cells: Cells) -> Squares:
    """Of cells that are single rows, with the leading axes [dataset, chunk]."""
    fixed, random = _columns(cells)
    products = partial(np.einsum, "ijacs,ijbcs->ijabs")
    return Squares(
        rows=cells.weight.sum(axis=2),
        fixed=products(fixed, fixed),
        mixed=products(random, fixed),
        random=products(random, random),
        coefficients=cells.predictors[0].coefficients,
        dispersion=cells.dispersion,
    )


def suits_squares(cells: Cells, mean_square: float) -> bool:
    """Whether a few persons, with free effects of their own, leave enough of the outcome's `mean_square`."""
    fixed, random = (np.concatenate(columns[:, 0].swapaxes(1, 3)) for columns in _columns(cells))
    if fixed.shape[2] > _MOST_COLUMNS_PER_ROW * fixed.shape[1]:
        return False
    basis = np.linalg.qr(random)[0]
    within = np.concatenate(fixed - basis @ (basis.mT @ fixed))
    design, y = within[:, :-1], within[:, -1]
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return bool(residuals @ residuals > _LEAST_RESIDUAL_SHARE * mean_square * cells.weight.sum())


def _columns(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The fixed and the random ones, with zeros for padding."""
    (predictor,) = cells.predictors
    y = cells.y if predictor.offset is None else cells.y - predictor.offset
    present = cells.weight[:, :, None]
    return np.concatenate([predictor.fixed * present, y[:, :, None]], axis=2), predictor.random * present


def _between(left: Array, right: Array, products: Array) -> Float[Array, "left right klass subject"]:
    """The products of combinations [column, combination, klass] of the columns."""
    pairs = jnp.einsum("aik,bjk->ijkab", left, right)
    # As a plain matrix product, so that its gradient needs no transposed copy of the sums.
    flat = lax.collapse(lax.collapse(pairs, 3), 0, 3) @ lax.collapse(products, 0, 2)
    return flat.reshape(*pairs.shape[:3], -1)


@jax.custom_jvp
def _normal_integral(slope: Vector, precision: Matrix) -> Normal:
    """Of exp(slope'u - u'precision u / 2), for standard normal u."""
    root = matrices.inverse_root(precision + matrices.identity(slope))
    covariance = matrices.product(root, root.swapaxes(0, 1))
    mean = matrices.times(covariance, slope)
    log_root = special.log(matrices.diagonal(root).prod(axis=0))
    return jnp.sum(slope * mean, axis=0) / 2 + log_root, mean, covariance


@_normal_integral.defjvp
def _normal_integral_jvp(primals: tuple, tangents: tuple) -> tuple[Normal, Normal]:
    value, mean, covariance = _normal_integral(*primals)
    slope, precision = tangents
    square = covariance + mean[:, None] * mean[None]
    return (value, mean, covariance), (
        jnp.sum(mean * slope, axis=0) - jnp.sum(square * precision, axis=(0, 1)) / 2,
        matrices.times(covariance, slope - matrices.times(precision, mean)),
        -matrices.product(covariance, matrices.product(precision, covariance)),
    )
