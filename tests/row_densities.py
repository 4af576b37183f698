"""jaxcount's log density of single rows, with its derivatives, apart from any model."""

import jax
import numpy as np

from jaxcount.likelihood.densities import Seen
from jaxcount.likelihood.derivatives import expand
from jaxcount.likelihood.families import FAMILIES
from jaxcount.likelihood.pieces import pieces_of
from jaxcount.model.spec import Outcome


def density_of(family, hurdle=False, **limits):
    """With a limit, its tail."""
    outcome = Outcome("count", FAMILIES[family], zero_part="nonzero" if hurdle else None, **limits)
    return pieces_of(outcome, np.ones(1))[-1].density


def expansion(density, y, eta, dispersion, trials=1.0, dtype=np.float64):
    """The value; the slopes in eta and the log dispersion; and the curvatures in eta, both, and the last."""
    arrays = np.broadcast_arrays(y, trials, eta, np.log(dispersion))
    y, trials, *at = (own.astype(dtype).reshape(1, 1, -1) for own in arrays)

    def log_density(at):
        own, seen = density.prepare_log(at[1]), Seen(y, trials)
        return density.outside(seen, own) + density.kernel(seen, at[:1], density.for_kernel(own), None)

    with jax.enable_x64(dtype == np.float64):
        value, slopes, curvatures = jax.jit(lambda at: expand(log_density, at, [0, 1]))(tuple(at))
        found = np.array([value, *slopes.values(), *curvatures.values()], float).reshape(6, -1)
    found[0] += density.constant(Seen(y.ravel().astype(float), trials.ravel().astype(float)))
    return found.reshape(6, *arrays[0].shape)
