"""Maxima that the likelihood has, but that no analyst would accept."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jaxcount.data.wording import counted
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.rules import search_ladder
from jaxcount.likelihood.means import typical_means
from jaxcount.model.spec import Values

# Times the largest count.
_WILDEST_MEAN = 10
_FEW_PERSONS = 10
# As a share of the other classes' residual SD.
_VANISHING_SD = 0.1


class SpuriousRule:
    def __init__(self, objective: Objective) -> None:
        self._objective, self._layout, self._sample = objective, objective.layout, objective.sample

    def reason(self, params: np.ndarray) -> str:
        """Why the optimum at `params` is spurious, or nothing. Most are cleared without their posteriors."""
        layout = self._layout
        free = layout.free(params)
        values = layout.slots.values(layout.raw(free))
        suspects = [self._high_classes(values), self._narrow_classes(values)]
        if not any(suspects):
            return ""
        posterior = self._objective.at(free, search_ladder(layout.model, None)[0]).posterior
        reasons = (*self._wild_means(values, posterior, suspects[0]), *self._collapsed(values, posterior, suspects[1]))
        return next(iter(reasons), "")

    @cached_property
    def _largest(self) -> float:
        return max(self._sample.y.max(), 1)

    def _high_classes(self, values: Values) -> list[int]:
        if self._layout.model.family.link != "log":
            return []
        design = self._sample.designs["count"]
        highest = (values.coefficients["count"] @ design.fixed.T + design.offset).max(axis=1)
        return np.flatnonzero(highest > np.log(self._largest) + 1).tolist()

    def _wild_means(self, values: Values, posterior: np.ndarray, classes: list[int]) -> Iterator[str]:
        model, sample = self._layout.model, self._sample
        assigned = posterior.argmax(axis=1)[sample.person]
        for klass in np.intersect1d(classes, assigned).astype(int):
            rows = np.flatnonzero(assigned == klass)
            designs = {part: sample.designs[part].take(rows) for part in model.row_parts}
            mean = typical_means(model, values, designs)[:, klass].max()
            if mean > _WILDEST_MEAN * self._largest:
                yield f"a class's mean reaches {mean:.2g}, over ten times the largest count"

    def _narrow_classes(self, values: Values) -> list[tuple[str, int]]:
        model = self._layout.model
        sds = {part: sd for part, sd in values.dispersion.items() if model.family_of(part).link == "identity"}
        return [(part, int(k)) for part, sd in sds.items() for k in np.flatnonzero(sd < _VANISHING_SD * sd.max())]

    def _collapsed(self, values: Values, posterior: np.ndarray, classes: list[tuple[str, int]]) -> Iterator[str]:
        weights = self._sample.weights
        # Sampling weights have a mean of one, and frequency weights count persons.
        persons = weights @ posterior
        for part, klass in classes:
            sds, others = values.dispersion[part], np.delete(persons, klass)
            usual = others @ np.delete(sds, klass) / max(others.sum(), 1e-9)
            if 0.5 * weights.min() < persons[klass] < _FEW_PERSONS and sds[klass] < _VANISHING_SD * usual:
                size = counted(max(round(persons[klass]), 1), "person")
                yield f"a class of about {size} has a residual SD of {sds[klass]:.2g}, against {usual:.2g} in the others"
