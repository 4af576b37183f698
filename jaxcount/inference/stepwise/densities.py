"""Each person's log density of an outcome in each class, to second order, from the likelihood's pieces."""

from functools import reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.estimation.devices import Device
from jaxcount.estimation.programs import Program, Resident
from jaxcount.likelihood.densities import Density, Seen
from jaxcount.likelihood.derivatives import expand
from jaxcount.likelihood.pieces import pieces_of
from jaxcount.likelihood.quadrature import Rule, gauss_hermite
from jaxcount.model.padding import round_up
from jaxcount.model.spec import Outcome

_ROW_NODES = 45
_LEAST_PERSONS = 512


class Derivatives(NamedTuple):
    """[person, class]: a log density, less constants, and its derivatives by eta and the log dispersion."""

    log: Any
    by_eta: Any
    by_spread: Any
    by_eta_twice: Any
    by_both: Any
    by_spread_twice: Any


class _Persons(eqx.Module):
    seen: Seen
    # For each piece, 1 for the persons that it applies to.
    masks: tuple[Any, ...]
    densities: tuple[Density, ...] = eqx.field(static=True)


def person_derivatives(persons: _Persons, eta: Array, log_dispersion: Array, rule: Rule) -> Derivatives:
    def log_density(at: tuple[Array, ...]) -> Array:
        def of_piece(density: Density, mask: Array) -> Array:
            own = density.prepare_log(at[1])
            kernel = density.kernel(persons.seen, at[:1], density.for_kernel(own), rule)
            return jnp.where(mask > 0, density.outside(persons.seen, own) + kernel, 0)

        return reduce(jnp.add, map(of_piece, persons.densities, persons.masks))

    # With the axes of the likelihood's cells: [1, class, person].
    value, slopes, curvatures = expand(log_density, (eta[None], log_dispersion[None]), [0, 1])
    return Derivatives(*(own[0] for own in (value, *slopes.values(), *curvatures.values())))


class OutcomeDensity:
    def __init__(
        self, outcome: Outcome, y: np.ndarray, trials: np.ndarray, classes: int, device: Device
    ) -> None:
        # Rounded, so that outcomes with other gaps share a program.
        self._count, self._size = len(y), max(round_up(len(y), 1), _LEAST_PERSONS)
        y, trials = (self._padded(values[:, None])[None] for values in (y, trials))
        pieces = pieces_of(outcome, y)
        masks = tuple(
            np.ones(y.shape) * (True if isinstance(one.rows, slice) else one.rows) for one in pieces
        )
        self._data = Resident(_Persons(Seen(y, trials), masks, tuple(one.density for one in pieces)), device)
        example = np.zeros((classes, self._size))
        self._program = Program(person_derivatives, self._data, example, example, gauss_hermite(_ROW_NODES))

    def __call__(self, eta: np.ndarray, log_dispersions: np.ndarray) -> Derivatives:
        padded = self._padded(eta)
        spreads = np.broadcast_to(log_dispersions[:, None], padded.shape)
        found = self._program(self._data, padded, spreads, gauss_hermite(_ROW_NODES))
        return Derivatives(*(own[:, : self._count].T for own in found))

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """From [person, class] to [class, person]."""
        return np.pad(values, ((0, self._size - self._count), (0, 0)), mode="edge").T
