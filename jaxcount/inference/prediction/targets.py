"""What is predicted, with its derivatives along the axes of the estimates and its intervals.

A row's mean depends on the parameters through six moments, so the chain rule runs through those.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri, softmax

from jaxcount.errors import InputError
from jaxcount.inference.estimates import Estimates
from jaxcount.likelihood import means
from jaxcount.likelihood.averages import (
    LOG_DISPERSION,
    MOMENTS,
    VALUE,
    VARIANCE,
)
from jaxcount.model.design import Coding, Design
from jaxcount.model.spec import Model, Values

KINDS = ("mean", "nonzero", "positive_mean", "distal")

Designs = Mapping[str, Design]

_SLOPES_AT_ONCE = 1 << 19
# Nearer to 1 than this, a chance or a mean among positives is within the error of its integral.
_NEAR_ONE = 1e-7
_LEAST = 1e-300


class Quantity(NamedTuple):
    value: np.ndarray
    # [..., axis]
    slopes: np.ndarray

    def take(self, index: object) -> "Quantity":
        return Quantity(self.value[index], self.slopes[index])  # type: ignore[call-overload]

    def minus(self, other: "Quantity") -> "Quantity":
        return Quantity(self.value - other.value, self.slopes - other.slopes)

    def over(self, other: "Quantity") -> "Quantity":
        """NaN where `other` is zero."""
        divisor = np.where(other.value == 0, np.nan, other.value)
        ratio = self.value / divisor
        return Quantity(ratio, (self.slopes - ratio[..., None] * other.slopes) / divisor[..., None])

    def mix(self, shares: "Quantity") -> "Quantity":
        """The mean over the last axis, that of the classes, which stays with length 1."""
        slopes = shares.value[..., None, :] @ self.slopes + self.value[..., None, :] @ shares.slopes
        return Quantity((shares.value * self.value).sum(axis=-1, keepdims=True), slopes)


@dataclass(frozen=True)
class Scale:
    """A range, and the map from it to the real line on which its intervals are symmetric."""

    low: float = -np.inf
    high: float = np.inf

    def forward(self, quantity: Quantity) -> Quantity:
        if self.low == -np.inf:
            return quantity
        above = np.maximum(quantity.value - self.low, _LEAST)
        below = np.maximum(self.high - quantity.value, _LEAST) if self.high < np.inf else np.ones(1)
        divisor = (above + _NEAR_ONE * self.low) * (below + _NEAR_ONE * (self.high < np.inf))
        return Quantity(np.log(above / below), quantity.slopes / divisor[..., None])

    def back(self, linked: np.ndarray) -> np.ndarray:
        if self.low == -np.inf:
            return linked
        with np.errstate(over="ignore"):
            above = expit(linked) if self.high < np.inf else np.exp(linked)
        return self.low + np.where(above < 2 * _LEAST, 0, above)

    def interval(self, estimates: Estimates, quantity: Quantity, level: float) -> dict[str, np.ndarray]:
        linked = self.forward(quantity)
        margin = ndtri((1 + level) / 2) * estimates.errors(linked.slopes)
        return self.columns(quantity.value, linked.value - margin, linked.value + margin)

    def columns(self, value: np.ndarray, low: np.ndarray, high: np.ndarray) -> dict[str, np.ndarray]:
        """From limits on the real line. The interval always holds the estimate."""
        value = np.clip(value, self.low, self.high)
        return {
            "estimate": value,
            "ci_low": np.minimum(self.back(low), value),
            "ci_high": np.maximum(self.back(high), value),
        }


@dataclass(frozen=True)
class Target:
    """One of KINDS, as one term or the ratio of two. Terms may be averaged over rows and classes."""

    estimates: Estimates
    kind: str

    def __post_init__(self) -> None:
        model = self.model
        if self.kind == "distal" and "distal" not in model.parts:
            raise InputError("The model has no distal outcome. Fit it with a `distal` formula.")
        if self.kind == "distal" and model.distal_on_effects:
            raise InputError(
                "With one class, the distal outcome is regressed on the latent intercept and slopes, and is "
                "not predicted. Its coefficients are in `params`."
            )
        link = self.model.family_of(self.outcome).link
        if (self.kind == "positive_mean" and link != "log") or (
            self.kind == "nonzero" and link == "identity"
        ):
            raise InputError(
                f'`kind` {self.kind!r} is for counts, not family {model.family.name!r}. Use "mean".'
            )

    @property
    def model(self) -> Model:
        return self.estimates.model

    @property
    def outcome(self) -> str:
        return "distal" if self.kind == "distal" else "count"

    @property
    def scale(self) -> Scale:
        link = self.model.family_of(self.outcome).link
        if self.kind == "nonzero" or link == "logit":
            return Scale(0, 1)
        return Scale() if link == "identity" else Scale(1 if self.kind == "positive_mean" else 0)

    def parts(self, membership: bool) -> tuple[str, ...]:
        """Those whose designs it needs."""
        own = means.predictor_parts(self.model, self.outcome)
        return (*own, "membership") if membership and "membership" in self.model.parts else own

    def codings(self, parts: tuple[str, ...]) -> list[Coding]:
        return [coding for part in parts for coding in self.model.parts[part].distinct]

    def predictors(self, parts: tuple[str, ...]) -> list[str]:
        """The columns that these parts read."""
        names = (name for coding in self.codings(parts) for name in coding.formula.predictor_columns)
        return list(dict.fromkeys(names))

    def chunks(self, designs: Designs) -> Iterator[tuple[slice, Designs]]:
        """So few rows at a time that their slopes take a few megabytes."""
        size = max(_SLOPES_AT_ONCE // (self.model.classes * (self.estimates.axes.shape[2] + MOMENTS)), 1)
        for first in range(0, len(designs[self.outcome].offset), size):
            rows = slice(first, first + size)
            yield rows, {part: design.take(rows) for part, design in designs.items()}

    def population(self, designs: Designs, averaged: bool, by_class: bool) -> Quantity:
        """[term, row, class]: averaged over the person effects, or with those at zero."""
        covariances = means.effect_covariances(self.estimates.values) * averaged
        averages = self.averages(self.moments(designs, covariances), slopes=True)
        terms = Quantity(averages[VALUE], self.parameter_slopes(averages, designs, averaged))
        return terms if by_class else terms.mix(self.shares(designs))

    def finish(self, terms: Quantity) -> Quantity:
        return terms.take(0).over(terms.take(1)) if self.kind == "positive_mean" else terms.take(0)

    def moments(
        self, designs: Designs, covariances: np.ndarray, effects: np.ndarray | None = None
    ) -> np.ndarray:
        """[moment, row, class]"""
        return means.row_moments(
            self.model, self.estimates.values, designs, self.outcome, covariances, effects
        )

    def averages(self, moments: np.ndarray, slopes: bool = False) -> np.ndarray:
        """[any slope in each moment and then the value, term, row, class]"""
        kinds = {"positive_mean": ("mean", "nonzero"), "distal": ("mean",)}.get(self.kind, (self.kind,))
        found = [means.class_averages(self.model, moments, self.outcome, kind, slopes) for kind in kinds]
        return np.stack(found, axis=1)

    def parameter_slopes(self, averages: np.ndarray, designs: Designs, averaged: bool) -> np.ndarray:
        """[term, row, class, axis]"""
        parts, changes = self.parts(membership=False), self._changes
        ones = np.ones((averages.shape[2], 1))
        # For each path from the parameters: a moment, its [row, input] weights, and [class, input, axis].
        paths = [
            (VARIANCE, ones, changes["row variance"][:, None]),
            (LOG_DISPERSION, ones, changes["log dispersion"][:, None]),
        ]
        for centre, part in means.centre_terms(parts):
            paths.append((centre, designs[part].fixed, changes[part]))
        for moment, first, second in means.covariance_terms(parts) if averaged else ():
            for column, effect in zip(designs[first].random.T, self.model.effects_of(first), strict=True):
                change = changes["covariances"][:, effect, self.model.effects_of(second)]
                paths.append((moment, column[:, None] * designs[second].random, change))
        inputs = np.concatenate([averages[moment].mT[..., None] * rows for moment, rows, _ in paths], axis=-1)
        return (inputs @ np.concatenate([change for _, _, change in paths], axis=1)).swapaxes(1, 2)

    def effect_slopes(self, averages: np.ndarray, designs: Designs) -> np.ndarray:
        """[term, row, class, effect]"""
        slopes = np.zeros((*averages.shape[1:], len(self.model.effects)))
        for centre, part in means.centre_terms(self.parts(membership=False)):
            slopes[..., self.model.effects_of(part)] = (
                averages[centre][..., None] * designs[part].random[:, None]
            )
        return slopes

    def shares(self, designs: Designs) -> Quantity:
        """[row, class]: the chance of each class, given the membership covariates."""
        design = designs["membership"].fixed if "membership" in designs else np.ones((1, 1))
        shares = softmax(design @ self.estimates.values.coefficients["membership"].T, axis=1)
        logits = (design @ self._changes["membership"]).swapaxes(0, 1)
        return Quantity(shares, shares[..., None] * (logits - shares[:, None] @ logits))

    @cached_property
    def _changes(self) -> dict[str, np.ndarray]:
        """[class, ..., axis]: the slopes of what the moments and the class logits are linear in."""
        estimates = self.estimates

        def slopes_of(read: Callable[[Values], np.ndarray]) -> np.ndarray:
            return estimates.slopes(lambda raw: read(estimates.slots.values(raw)))

        dispersions = partial(means.dispersion_moments, self.model, outcome=self.outcome)
        changes = {
            "covariances": slopes_of(means.effect_covariances),
            "row variance": slopes_of(lambda values: dispersions(values)[0]),
            "log dispersion": slopes_of(lambda values: dispersions(values)[1]),
        }
        for part in (*self.parts(membership=False), "membership"):
            changes[part] = estimates.axes[:, estimates.slots.positions("coefficient", part)]
        return changes
