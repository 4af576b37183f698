"""Several data sets in one panel, with a single copy of every array in which they agree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax

from jaxcount.likelihood.mixture import Panel


class Stack(NamedTuple):
    """Each half has None where the other has an array. Those of `own` have a leading axis of data sets."""

    shared: Panel
    own: Panel

    def panel(self, dataset: Any) -> Panel:
        return eqx.combine(self.shared, jax.tree.map(lambda leaf: leaf[dataset], self.own))

    def by_chunk(self, pick: Callable[[Any, int], Any]) -> "Stack":
        """With `pick(array, axis)` of each array, where `axis` is that of the chunks."""
        return Stack(*(jax.tree.map(lambda leaf, at=axis: pick(leaf, at), self[axis]) for axis in (0, 1)))

    @property
    def chunks(self) -> int:
        return self.own.weight.shape[1] if self.shared.weight is None else len(self.shared.weight)


def stack_datasets(panel: Panel, datasets: slice) -> Stack:
    """From a panel whose arrays lead with [dataset, chunk]. Draws on one design differ only in outcomes."""
    panel = jax.tree.map(lambda leaf: leaf[datasets], panel)
    shared, own = eqx.partition(panel, lambda leaf: all((leaf[0] == other).all() for other in leaf[1:]))
    return Stack(jax.tree.map(lambda leaf: leaf[0], shared), own)
