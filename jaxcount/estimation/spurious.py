"""Maxima that the likelihood has, but that no analyst would accept."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from jaxcount.data.wording import counted
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.rules import rough_nodes
from jaxcount.likelihood.averages import safe_exp
from jaxcount.likelihood.means import distinct_designs, typical_means
from jaxcount.model.design import Design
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
        posterior = cache(lambda: self._objective.at(free, rough_nodes(layout.model, None)).posterior)
        return self._wild_mean(values, posterior) or self._vanishing_sd(values, posterior)

    def _wild_mean(self, values: Values, posterior: Callable[[], np.ndarray]) -> str:
        model, sample = self._layout.model, self._sample
        if not model.family.is_exponential:
            return ""
        limit, design = _WILDEST_MEAN * max(sample.y.max(), 1), sample.designs["count"]
        # A zero part lowers a mean, or raises it by little.
        if (values.coefficients["count"] @ design.fixed.T + design.offset).max() < np.log(limit) - 1:
            return ""
        codes, designs = self._distinct_rows
        means = typical_means(model, values, designs)
        if (
            means.max() > limit
            and (mean := means[codes, posterior().argmax(axis=1)[sample.person]].max()) > limit
        ):
            return f"a class's mean reaches {mean:.2g}, over ten times the largest count"
        return ""

    def _vanishing_sd(self, values: Values, posterior: Callable[[], np.ndarray]) -> str:
        weights = self._sample.weights
        for outcome in self._layout.model.outcomes:
            if not outcome.family.is_normal:
                continue
            if part := outcome.dispersion_part:
                design = self._distinct_rows[1][part]
                sds = safe_exp((values.coefficients[part] @ design.fixed.T + design.offset).min(axis=1))
            else:
                sds = values.dispersion[outcome.name]
            for klass in np.flatnonzero(sds < _VANISHING_SD * sds.max()):
                persons = weights @ posterior()
                others = np.delete(persons, klass)
                usual = others @ np.delete(sds, klass) / max(others.sum(), 1e-9)
                if weights.min() / 2 < persons[klass] < _FEW_PERSONS and sds[klass] < _VANISHING_SD * usual:
                    size = counted(max(round(persons[klass]), 1), "person")
                    sd = f"{sds[klass]:.2g}, against {usual:.2g} in the others"
                    return f"a class of about {size} has a residual SD of {sd}"
        return ""

    @cached_property
    def _distinct_rows(self) -> tuple[np.ndarray, dict[str, Design]]:
        return distinct_designs(self._layout.model, self._sample)
