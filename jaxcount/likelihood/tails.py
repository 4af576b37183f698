"""The chance of a top-coded count, such as "15 or more", from any count density's own chances."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.likelihood import special
from jaxcount.likelihood.densities import CountDensity, Etas, Seen, Wrapper
from jaxcount.likelihood.fusion import stored
from jaxcount.likelihood.quadrature import Rule

MAX_CEILING = 500
# Beyond twice the ceiling. The rest of a small tail is a geometric series, to about seven digits of the sum.
_MORE_TERMS = 8


@dataclass(frozen=True)
class CountTail(Wrapper, CountDensity):
    """One less the chances below the ceiling; or, where that would have lost its digits, the sum from it.

    The difference is taken among the positive counts. Those may be rare and still have a long tail.
    """

    inner: CountDensity
    ceiling: int
    is_tail: ClassVar[bool] = True

    def constant(self, seen: Seen) -> np.ndarray:
        return np.zeros_like(seen.y)

    def outside(self, seen: Seen, dispersion: Array) -> Array:
        return jnp.zeros_like(dispersion)

    def for_kernel(self, dispersion: Array) -> Any:
        """With the part of each count's chance that no node changes."""
        counts = self._counts(3)
        return dispersion, self.inner.outside(Seen(counts), jnp.array(dispersion, ndmin=4))

    def zero_rate(self, seen: Seen, eta: Array, dispersion: Any) -> tuple[Array, Array]:
        return self.inner.zero_rate(seen, eta, dispersion[0] if isinstance(dispersion, tuple) else dispersion)

    def kernel(self, seen: Seen, etas: Etas, dispersion: Any, row_rule: Rule | None) -> Array:
        dispersion, outside = dispersion if isinstance(dispersion, tuple) else (None, 0.0)
        counts = self._counts(etas[0].ndim)
        constants = self.inner.constant(Seen(counts.ravel())).reshape(counts.shape)
        own = None if dispersion is None else dispersion[None]
        logs = self.inner.kernel(Seen(counts), (etas[0][None],), own, None) + constants + outside
        lower, upper = jnp.split(logs, [self.ceiling - 1])
        log_nonzero = special.log_nonzero(*self.inner.zero_rate(seen, etas[0], dispersion))
        rest = 1 - stored(special.exp(lower - log_nonzero[None])).sum(axis=0)
        terms = stored(special.exp(upper - upper[:1]))
        ratio = special.exp(jnp.minimum(upper[-1] - upper[-2], -1e-4))
        summed = upper[0] + special.log(terms.sum(axis=0) + terms[-1] * ratio / (1 - ratio))
        least = float(np.finfo(special.precision().real).eps) ** 0.38
        return jnp.where(rest > least, log_nonzero + special.log(jnp.maximum(rest, least)), summed)

    def _counts(self, axes: int) -> np.ndarray:
        return np.arange(1, 2 * self.ceiling + _MORE_TERMS, dtype=float).reshape(-1, *[1] * axes)
