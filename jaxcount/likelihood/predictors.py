"""Linear predictors for a chunk of persons, who lie on the last axis."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxcount.likelihood.fusion import repeat_for_cells, stored
from jaxcount.likelihood.matrices import times, transposed_times

Params = Float[Array, "klass parameter"]
Effects = Float[Array, "effect klass subject"]
ByClass = Float[Array, "klass subject"]
ByCell = Float[Array, "cell klass subject"]


class Linear(NamedTuple):
    """A linear predictor at given parameters. `loadings` turn standardised effects into its own."""

    fixed: ByCell
    loadings: Float[Array, "own effect klass subject"] | None

    def at(self, random: Array, u: Effects | None) -> ByCell:
        if self.loadings is None or u is None:
            return self.fixed
        effects = repeat_for_cells(times(self.loadings, u), len(self.fixed)).swapaxes(0, 1)
        return self.fixed + stored(jnp.sum(random[:, :, None] * effects, axis=0))


class Predictor(eqx.Module):
    """The data of a linear predictor. The ranges say which parameters and which random effects it takes."""

    fixed: Float[Any, "column cell subject"]
    offset: Float[Any, "cell subject"] | None
    random: Float[Any, "own cell subject"]
    coefficients: range = eqx.field(static=True)
    effects: range = eqx.field(static=True)

    def prepare(self, params: Params, loadings: Any) -> Linear:
        fixed_part = times_design(params, self.coefficients, self.fixed).swapaxes(0, 1)
        if self.offset is not None:
            fixed_part = fixed_part + self.offset[:, None]
        return Linear(fixed_part, loadings[self.effects.start : self.effects.stop] if self.effects else None)


class LatentPredictor(eqx.Module):
    """Adds slopes on the latent intercept and slopes, fixed parts included (Shiyko et al., Equation 4)."""

    observed: Predictor
    latent_design: Float[Any, "effect column 1 subject"]
    slopes: range = eqx.field(static=True)
    count_coefficients: range = eqx.field(static=True)

    @property
    def random(self) -> Array:
        return jnp.ones((1, *self.observed.fixed.shape[1:]))

    def prepare(self, params: Params, loadings: Any) -> Linear:
        slopes = params[:, self.slopes.start : self.slopes.stop].T[:, :, None]
        means = [times_design(params, self.count_coefficients, design)[:, 0] for design in self.latent_design]
        fixed_part = self.observed.prepare(params, None).fixed + jnp.sum(slopes * jnp.stack(means), 0)[None]
        return Linear(fixed_part, transposed_times(loadings[: len(slopes)], slopes)[None])


def times_design(
    params: Params, own: range, design: Float[Array, "column cell subject"]
) -> Float[Array, "klass cell subject"]:
    # As a plain matrix product, so that its gradient needs no transposed copy of the design.
    flat = params[:, own.start : own.stop] @ design.reshape(len(design), design.shape[1] * design.shape[2])
    return flat.reshape(len(params), *design.shape[1:])
