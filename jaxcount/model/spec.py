"""What a model is, apart from any person's data; and one data set, coded for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.errors import InputError
from jaxcount.model.design import Coding, Design
from jaxcount.model.links import LOG_DISPERSION, LOGIT, Link

ZERO_PARTS = ("nonzero", "inflation")
# Every part that a model may have, in the order of `Model.parts`.
PARTS = ("count", *ZERO_PARTS, "dispersion", "trials", "distal", "membership")


@dataclass(frozen=True)
class Part:
    """One linear predictor. Its columns are the union of the classes' own."""

    # One for each class; None where the class has no such predictor.
    codings: tuple[Coding | None, ...]

    @cached_property
    def distinct(self) -> tuple[Coding, ...]:
        return tuple({coding.formula.text: coding for coding in self.codings if coding}.values())

    @cached_property
    def fixed_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for coding in self.distinct for name in coding.fixed_names))

    @cached_property
    def random_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for coding in self.distinct for name in coding.random_names))

    def design(self, frame: pd.DataFrame) -> Design:
        return self.unite([coding.apply(frame) for coding in self.distinct])

    def unite(self, designs: list[Design]) -> Design:
        """One design from those of the distinct codings."""
        if len(designs) == 1:
            return designs[0]
        offset = designs[0].offset
        if not all(np.array_equal(design.offset, offset, equal_nan=True) for design in designs):
            raise InputError("The classes' formulas have different offsets. Give each the same offset().")
        fixed: dict[str, np.ndarray] = {}
        random: dict[str, np.ndarray] = {}
        for coding, design in zip(self.distinct, designs, strict=True):
            fixed.update(zip(coding.fixed_names, design.fixed.T, strict=True))
            random.update(zip(coding.random_names, design.random.T, strict=True))
        stacked = [np.array(list(columns.values())).reshape(-1, len(offset)).T for columns in (fixed, random)]
        return Design(fixed=stacked[0], offset=offset, random=stacked[1])


@dataclass(frozen=True)
class Outcome:
    """One observed variable, and which of the model's parts describe it."""

    # Also that of the part for its mean.
    name: str
    # A `Distribution`, which the likelihood knows as a `Family`.
    family: Any
    is_per_person: bool = False
    zero_part: str | None = None
    dispersion_part: str | None = None
    trials_part: str | None = None
    # A value at or beyond one of these means "this or beyond".
    floor: float = -np.inf
    ceiling: float = np.inf

    @property
    def predictors(self) -> tuple[str, ...]:
        """The parts that have coefficients, in the order of their random effects."""
        return tuple(part for part in (self.name, self.dispersion_part, self.zero_part) if part)

    @property
    def parts(self) -> tuple[str, ...]:
        """Those whose designs its likelihood needs."""
        return (*self.predictors, self.trials_part) if self.trials_part else self.predictors

    @property
    def has_one_dispersion(self) -> bool:
        """In each class, as against none or a formula."""
        return bool(self.family.dispersion) and not self.dispersion_part

    @property
    def is_censored(self) -> bool:
        return self.floor > -np.inf or self.ceiling < np.inf

    def link_of(self, part: str) -> Link:
        return (
            self.family.link
            if part == self.name
            else LOG_DISPERSION
            if part == self.dispersion_part
            else LOGIT
        )


def list_outcomes(
    parts: Collection[str], family: Any, distal_family: Any, floor: float | None, ceiling: float | None
) -> tuple[Outcome, ...]:
    def present(*names: str) -> str | None:
        return next((name for name in names if name in parts), None)

    limits = (-np.inf if floor is None else float(floor), np.inf if ceiling is None else float(ceiling))
    repeated = Outcome(
        "count", family, False, present(*ZERO_PARTS), present("dispersion"), present("trials"), *limits
    )
    return (repeated, Outcome("distal", distal_family, is_per_person=True)) if distal_family else (repeated,)


@dataclass(frozen=True)
class EffectGroup:
    """Parts whose likelihood is one integral over these effects. Within a class, groups are independent."""

    parts: tuple[str, ...]
    effects: range
    # Whether the effects' posterior is normal, so that the integral has a closed form.
    is_normal: bool
    name: str


@dataclass(frozen=True)
class Model:
    # The repeated outcome comes first.
    outcomes: tuple[Outcome, ...]
    # Those of the outcomes, and any of "membership".
    parts: Mapping[str, Part]
    subject: str | None = None
    correlated: bool = False
    # Of a two-valued distal outcome. The later one is the event, as in R.
    distal_levels: tuple[str | float, ...] = ()
    # Whether the distal outcome is regressed on the count part's latent intercept and slopes.
    distal_on_effects: bool = False
    common: tuple[str, ...] = ()
    # (class from 1, or 0 for all; "part:term"; value)
    fixed: tuple[tuple[int, str, float], ...] = field(default=())
    # Linear equalities among coefficients, as the user wrote them.
    constraints: tuple[str, ...] = ()

    @property
    def repeated(self) -> Outcome:
        return self.outcomes[0]

    @property
    def family(self) -> Any:
        return self.repeated.family

    @property
    def distal_family(self) -> Any:
        return self.outcome_of("distal").family if "distal" in self.parts else None

    @property
    def zero_part(self) -> str | None:
        return self.repeated.zero_part

    @property
    def row_parts(self) -> tuple[str, ...]:
        """Those that have coefficients, and a design row for each row of the data."""
        return self.repeated.predictors

    @property
    def classes(self) -> int:
        return len(self.parts["count"].codings)

    @property
    def never_users(self) -> bool:
        """Whether the first class is one of structural zeros."""
        return self.parts["count"].codings[0] is None

    @property
    def membership_names(self) -> tuple[str, ...]:
        return self.parts["membership"].fixed_names if "membership" in self.parts else ("Intercept",)

    @cached_property
    def effects(self) -> tuple[tuple[str, str], ...]:
        """The (part, name) of every person effect."""
        return tuple((part, name) for part in self.row_parts for name in self.parts[part].random_names)

    def effects_of(self, *parts: str) -> range:
        found = [index for index, (part, _) in enumerate(self.effects) if part in parts]
        return range(found[0], found[-1] + 1) if found else range(0)

    @cached_property
    def correlates(self) -> np.ndarray:
        """[class, effect, effect]: which covariances are free. The diagonal says which effects exist."""
        sets = np.full((self.classes, len(self.effects)), -1)
        for index, (part, name) in enumerate(self.effects):
            for klass, coding in enumerate(self.parts[part].codings):
                if coding and name in coding.random_names:
                    own = coding.random_groups[coding.random_names.index(name)]
                    sets[klass, index] = 0 if self.correlated else len(PARTS) * own + PARTS.index(part)
        return (sets[:, :, None] == sets[:, None, :]) & (sets[:, :, None] >= 0)

    @cached_property
    def groups(self) -> tuple[EffectGroup, ...]:
        """A hurdle's two parts are apart unless their effects correlate, and so is a distal outcome."""
        joined = [self.row_parts]
        if self.zero_part == "nonzero" and not self.correlated:
            joined = [self.row_parts[:-1], ("nonzero",)]
        if self.distal_on_effects:
            joined[0] += ("distal",)
        elif "distal" in self.parts:
            joined.append(("distal",))

        def is_normal(part: str) -> bool:
            outcome = self.outcome_of(part)
            is_quadratic = part == outcome.name or not self.effects_of(part)
            return outcome.family.is_normal and not outcome.is_censored and is_quadratic

        def name(parts: tuple[str, ...]) -> str:
            return " and ".join(part for part in parts if part != "dispersion" or self.effects_of(part))

        return tuple(
            EffectGroup(parts, self.effects_of(*parts), all(map(is_normal, parts)), name(parts))
            for parts in joined
        )

    def outcome_of(self, part: str) -> Outcome:
        return next(outcome for outcome in self.outcomes if part in outcome.parts)

    def link_of(self, part: str) -> Link:
        return LOGIT if part == "membership" else self.outcome_of(part).link_of(part)


class Observed(NamedTuple):
    """One outcome's data. A person who lacks a per-person outcome has NaN."""

    y: np.ndarray
    person: np.ndarray
    # Ones, where the family has no trials.
    trials: np.ndarray


@dataclass(frozen=True)
class Sample:
    """One data set. The designs of "distal" and "membership" have a row for each person."""

    y: np.ndarray
    person: np.ndarray
    designs: Mapping[str, Design]
    weights: np.ndarray
    # For each person; NaN where it is missing.
    distal: np.ndarray | None = None
    # [person, effect, column]: what each count coefficient adds to a latent intercept or slope.
    latent: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.weights)

    def observed(self, outcome: Outcome) -> Observed:
        is_distal = outcome.is_per_person and self.distal is not None
        y, person = (np.asarray(self.distal), np.arange(self.size)) if is_distal else (self.y, self.person)
        trials = (
            self.designs[outcome.trials_part].offset if outcome.trials_part else np.broadcast_to(1.0, y.shape)
        )
        return Observed(y, person, trials)


@dataclass(frozen=True)
class Values:
    """A model's parameters on the data's own scale. Leading axes, if any, hold many sets of them."""

    # By part, [class, column]. "latent" holds the distal outcome's slopes on the latent effects.
    coefficients: Mapping[str, np.ndarray]
    # [class, effect, effect], with covariance = loadings @ loadings.T
    loadings: np.ndarray
    # By outcome, [class], unless its dispersion has a formula.
    dispersion: Mapping[str, np.ndarray]
