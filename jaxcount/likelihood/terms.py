"""One outcome's data for a chunk of persons, in three forms that the likelihood can read.

`Cells` is the general form; `Table` and `Pooled` are reductions that give the same values with less
arithmetic. Persons lie on the last axis, where loops vectorise. Padding has weight zero and safe values.

`prepare` does all the work that does not depend on the random effects. It returns that share of the
log-likelihood, and what `log_density` needs at each quadrature node.
"""

from functools import reduce
from operator import add
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from jaxcount.likelihood import special
from jaxcount.likelihood.densities import Density, RowEffect
from jaxcount.likelihood.derivatives import expand, stored
from jaxcount.likelihood.families import Poisson
from jaxcount.likelihood.matrices import product, transposed_product, transposed_times
from jaxcount.likelihood.modes import Expansion
from jaxcount.likelihood.predictors import ByClass, Effects, Params, times_design
from jaxcount.likelihood.quadrature import Rule

# Keeps the second derivative of a logarithm finite.
_LEAST_EXPECTED = 1e-100


class Cells(eqx.Module):
    """Each person's distinct rows, weighted by how often they occur."""

    y: Float[Any, "cell subject"]
    weight: Float[Any, "cell subject"]
    predictors: tuple[Any, ...]
    density: Density = eqx.field(static=True)
    dispersion: int | None = eqx.field(static=True)

    def prepare(self, params: Params, loadings: Any) -> tuple[ByClass | float, PyTree]:
        linears = tuple(predictor.prepare(params, loadings) for predictor in self.predictors)
        if self.dispersion is None:
            return 0.0, (linears, None)
        dispersion = self.density.prepare(params[:, self.dispersion, None])
        outside = self._total(self.density.outside(self.y[:, None], dispersion))
        return outside, (linears, jnp.broadcast_to(dispersion, outside.shape))

    def log_density(self, prepared: PyTree, u: Effects | None, row_rule: Rule | None) -> ByClass:
        return self._total(
            self.density.kernel(self.y[:, None], self._etas(prepared, u), prepared[1], row_rule)
        )

    def expand(self, prepared: PyTree, u: Effects, laplace: Array | bool) -> Expansion:
        """Of the density on whose mode the nodes are centred.

        Each cell is differentiated in its predictors alone, and the chain rule does the rest.
        """
        linears, dispersion = prepared
        weight = self.weight[:, None]
        if self.density.zeros_have_two_peaks:
            # Nodes spread like the prior cover both peaks, and never jump from one to the other.
            weight = weight * (laplace | jnp.any(self.y > 0, axis=0))
        moving = [index for index, linear in enumerate(linears) if linear.loadings is not None]
        value, slopes, curvatures = expand(
            lambda etas: self.density.guide(self.y[:, None], etas, dispersion, laplace),
            self._etas(prepared, u),
            moving,
        )
        designs = [predictor.random[:, :, None] for predictor in self.predictors]
        slope, precision = [], []
        for i, values in slopes.items():
            moments = jnp.sum(designs[i] * stored(weight * values), axis=1)
            slope.append(transposed_times(linears[i].loadings, moments))
        for (i, j), values in curvatures.items():
            moments = jnp.sum(designs[i][:, None] * designs[j] * stored(-weight * values), axis=2)
            block = transposed_product(linears[i].loadings, product(moments, linears[j].loadings))
            precision.append(block if i == j else block + block.swapaxes(0, 1))
        return Expansion(stored(weight * value).sum(axis=0), reduce(add, slope), reduce(add, precision))

    def guess_mode(self, prepared: PyTree, earlier: Effects) -> Effects:
        return earlier

    def _etas(self, prepared: PyTree, u: Effects | None) -> tuple[Array, ...]:
        pairs = zip(self.predictors, prepared[0], strict=True)
        return tuple(linear.at(predictor.random, u) for predictor, linear in pairs)

    def _total(self, values: Array) -> ByClass:
        return stored(stored(self.weight[:, None] * values).sum(axis=0))


class Table(eqx.Module):
    """Without random effects: the density of each distinct row once, and how often each person has it."""

    entries: Cells
    counts: Float[Any, "entry subject"]

    def prepare(self, params: Params, loadings: None) -> tuple[ByClass | float, PyTree]:
        return 0.0, self.entries.prepare(params, None)

    def log_density(self, prepared: PyTree, u: None, row_rule: Rule | None) -> ByClass:
        outside, entries = prepared
        return (outside + self.entries.log_density(entries, None, row_rule)) @ self.counts


class Pooled(eqx.Module):
    """Poisson rows with at most a random intercept, which meet it only through their summed means.

    If `tabulated`, `fixed` holds the distinct design rows of all persons, and the sum is one matrix
    product. If not, it holds each person's own rows.
    """

    total: Float[Any, " subject"]
    # Sums of the count times each column, and times the offset.
    moments: Float[Any, "column subject"]
    from_offset: Float[Any, " subject"]
    fixed: Float[Any, "column cell subject"]
    exposure: Float[Any, "cell subject"]
    coefficients: range = eqx.field(static=True)
    tabulated: bool = eqx.field(static=True)
    density: ClassVar[Density] = Poisson()

    def prepare(self, params: Params, loadings: Any) -> tuple[ByClass, PyTree]:
        # Not capped: a random intercept could cancel a cap, and leave a likelihood that is too high.
        means = jnp.exp(times_design(params, self.coefficients, self.fixed))
        if self.tabulated:
            expected = means[:, 0] @ self.exposure
        else:
            expected = stored(jnp.sum(means * self.exposure, axis=1))
        linear = params[:, self.coefficients.start : self.coefficients.stop] @ self.moments
        return linear + self.from_offset, (expected, None if loadings is None else loadings[0, 0])

    def log_density(self, prepared: PyTree, u: Effects | None, row_rule: Rule | None) -> ByClass:
        expected, sd = prepared
        return -expected if u is None else self.total * (sd * u[0]) - expected * jnp.exp(sd * u[0])

    def expand(self, prepared: PyTree, u: Effects, laplace: Array | bool) -> Expansion:
        value, slopes, curvatures = expand(lambda at: self.log_density(prepared, at[0], None), (u,), [0])
        return Expansion(value, slopes[0][None], -curvatures[0, 0][None, None])

    def guess_mode(self, prepared: PyTree, earlier: Effects) -> Effects:
        expected, sd = prepared
        log_expected = special.log(expected + _LEAST_EXPECTED)
        intercept = special.poisson_normal_mode(self.total, log_expected, sd * sd) - log_expected
        return (intercept * sd / (sd * sd + 1e-14))[None]

    def laplace(self, prepared: PyTree) -> ByClass:
        """Laplace's approximation in closed form: the total is one count with an effect of its own."""
        expected, sd = prepared
        log_expected = special.log(expected + _LEAST_EXPECTED)
        value = RowEffect(self.density).kernel(self.total, (log_expected,), sd, None)
        return value - self.total * log_expected


Term = Cells | Table | Pooled
