"""The arguments that describe a model, checked before any data are seen."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

from jaxcount.api.family_options import check_dispersion, check_limits, checked_trials
from jaxcount.data.declared import Codes
from jaxcount.errors import InputError
from jaxcount.likelihood.families import FAMILIES
from jaxcount.likelihood.families.base import CountFamily
from jaxcount.model.formula import Formula, parse_formula
from jaxcount.model.hazard import Hazard, parse_hazard
from jaxcount.model.trials import Trials, split_cbind
from jaxcount.options import check_choice, check_flag, check_whole

MAX_CLASSES = 30
MAX_OUTCOMES = 12
# For each part whose formula may differ by class, its argument.
BY_CLASS = {"count": "formula", "nonzero": "hurdle", "inflation": "zero_inflated", "dispersion": "dispersion"}
JOINT_KEYS = (*BY_CLASS.values(), "family", "trials", "floor", "ceiling", "classes")

Formulas = str | Sequence[str]
Joint = Sequence[Mapping[str, Any] | str]
Fixed = Mapping[str, float | Mapping[int, float]]


@dataclass(frozen=True)
class Request:
    """The arguments of `fit` that say what the model is."""

    formula: Formulas
    family: str = "poisson"
    hurdle: Formulas | None = None
    zero_inflated: Formulas | None = None
    correlated: bool = False
    subject: str | None = None
    trials: Trials | None = None
    floor: float | None = None
    ceiling: float | None = None
    dispersion: Formulas | None = None
    classes: int | None = None
    never_users: bool = False
    common: str | Sequence[str] = ()
    fixed: Fixed | None = None
    constraints: str | Sequence[str] = ()
    membership: str | None = None
    distal: str | None = None
    distal_family: str | None = None
    joint: Joint = ()
    dropout: str | None = None
    planned_times: Sequence[float] | None = None
    frequency_weights: str | None = None
    sampling_weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    time: str | None = None
    repeats: bool = False
    missing: Codes = ()
    real: Codes = ()
    # No argument: the grouping factor above the person, once the data have shown which it is.
    site: str | None = None

    def __post_init__(self) -> None:
        for name in ("subject", "time", "frequency_weights", "sampling_weights", "cluster", "strata"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"`{name}` must be the name of a column, not a {type(value).__name__}.")
        check_flag("repeats", self.repeats)
        if not isinstance(self.common, str | list | tuple) or not all(
            isinstance(key, str) for key in self.common
        ):
            raise InputError(
                f'`common` is {self.common!r}; it must list names, as in ["random", "count:male"].'
            )

        if not all(isinstance(text, str) for text in as_texts(self.constraints)):
            raise InputError(
                f'`constraints` is {self.constraints!r}; write texts such as "count:time@1 = count:time@2".'
            )

    @cached_property
    def own_formulas(self) -> dict[str, list[Any]]:
        """For each part of the first outcome and of the persons, one for each of that outcome's classes."""
        return _parse(self)

    @cached_property
    def outcomes(self) -> dict[str, "Requested"]:
        """The repeated ones, by the prefix of their parts."""
        return _list_outcomes(self)

    @property
    def class_shape(self) -> tuple[int, ...]:
        """The size of each set of classes."""
        sizes = {own.class_set: len(own.request.own_formulas["count"]) for own in self.outcomes.values()}
        return tuple(sizes.values())

    @cached_property
    def formulas(self) -> dict[str, list[Any]]:
        """For each part but dropout, a formula for each class; None for the class of never users."""
        shape = self.class_shape
        if "membership" in self.own_formulas and math.prod(shape) == 1:
            raise InputError("`membership` predicts the class, and there is one. Set `classes` to 2 or more.")
        combinations = list(itertools.product(*map(range, shape)))
        return {
            prefix + part: [by_class[combination[class_set]] for combination in combinations]
            for prefix, (request, class_set) in self.outcomes.items()
            for part, by_class in request.own_formulas.items()
        }

    @cached_property
    def hazard(self) -> Hazard | None:
        if self.dropout is None and self.planned_times is not None:
            raise InputError("`planned_times` is given without a `dropout` formula. Add one, or remove it.")
        return None if self.dropout is None else parse_hazard(self.dropout)

    def distinct(self, part: str) -> list[Formula]:
        return list({formula.text: formula for formula in self.formulas[part] if formula}.values())

    @property
    def all_formulas(self) -> list[Formula]:
        own = [formula for part in self.formulas for formula in self.distinct(part)]
        return [*own, self.hazard.formula] if self.hazard else own

    @property
    def groups(self) -> list[str]:
        """Those of `subject` and of the random terms, apart from the site."""
        named = [self.subject, *(group for formula in self.all_formulas for group in formula.groups)]
        return list(dict.fromkeys(name for name in named if name not in (None, self.site) and name))

    @cached_property
    def person_column(self) -> str | None:
        _check_person_terms(self)
        subjects = self.groups
        if len(subjects) > 1:
            raise InputError(
                f"The model groups rows by both `{subjects[0]}` and `{subjects[1]}`. Name the person by the "
                "same column in every random term and in `subject`."
            )
        if not subjects and len(self.formulas["count"]) > 1:
            raise InputError(
                'A mixture must know whose rows belong together. Name the person column, as in subject="id". '
                "If every row is its own person, add a column of row numbers."
            )
        return subjects[0] if subjects else None

    @property
    def pseudo_likelihood(self) -> str | None:
        """What makes the likelihood other than that of the data, if anything does."""
        if self.sampling_weights is not None:
            return "sampling weights"
        return None if self.cluster is None else "`cluster`, since it takes persons as independent"

    @property
    def fixed_values(self) -> tuple[tuple[int, str, float], ...]:
        """`fixed`, as a model holds it."""
        classes = len(self.formulas["count"])
        try:
            entries = [
                (int(klass), key, float(value))
                for key, values in (self.fixed or {}).items()
                for klass, value in (values.items() if isinstance(values, Mapping) else [(0, values)])
            ]
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                '`fixed` must look like {"count:day": 0} for all classes, '
                'or {"count:day": {1: 0}} for class 1.'
            ) from None
        for klass, key, _ in entries:
            if not 0 <= klass <= classes:
                raise InputError(f"`fixed` names class {klass} for `{key}`; the classes are 1 to {classes}.")
        return tuple(entries)


class Requested(NamedTuple):
    """One repeated outcome. A further one's request has only the arguments of its entry in `joint`."""

    request: Request
    class_set: int

    @property
    def formula(self) -> Formula:
        return self.request.own_formulas["count"][-1]


def _check_person_terms(request: Request) -> None:
    """What happens once to a person can vary only by site."""
    for formula in request.all_formulas:
        if formula.argument in ("membership", "distal", "dropout") and {*formula.groups} - {request.site}:
            latent = " For the outcome's own effects, write latent(Intercept)." * (
                formula.argument == "dropout"
            )
            raise InputError(
                f"`{formula.argument}` happens once to each person: remove its random term, or group it by "
                f"a level above the person, as in (1 | site).{latent}"
            )
        if formula.argument == "membership" and [term.terms for term in formula.random] not in ([], [((),)]):
            raise InputError(f"In `membership`, only the intercept can vary by site: (1 | {request.site}).")


def _list_outcomes(request: Request) -> dict[str, Requested]:
    found, sets = {"": Requested(request, 0)}, itertools.count(1)
    entries = joint_entries(request.joint)
    for number, entry in enumerate(entries, 1):
        has_own = entry.get("classes") is not None
        classes = entry["classes"] if has_own else len(request.own_formulas["count"])
        try:
            own = Requested(Request(**{**entry, "classes": classes}), next(sets) if has_own else 0)
            label = own.formula.outcome
        except InputError as error:
            raise InputError(f"In outcome {number} of `joint`: {error}") from None
        if label in (earlier.formula.outcome for earlier in found.values()):
            raise InputError(f"`joint` has the outcome `{label}` again. Give each outcome one formula.")
        found[f"{label}:"] = own
    sizes = {own.class_set: len(own.request.own_formulas["count"]) for own in found.values()}
    if math.prod(sizes.values()) > MAX_CLASSES:
        raise InputError(
            f"The outcomes' classes have {math.prod(sizes.values()):,} combinations, and the limit is "
            f"{MAX_CLASSES}. Use fewer, or leave `classes` out of `joint` so that outcomes share them."
        )
    if len(sizes) > 1 and (request.correlated or request.never_users):
        argument = "correlated" if request.correlated else "never_users"
        raise InputError(
            f"`{argument}` needs outcomes that share their classes. Leave `classes` out of `joint`."
        )
    return found


def further_classes(joint: Any) -> list[int]:
    """The sizes of the sets of classes that its outcomes have to themselves."""
    sizes = [entry["classes"] for entry in joint_entries(joint) if entry.get("classes") is not None]
    return [check_whole("classes", size, 1, MAX_CLASSES) for size in sizes]


def joint_entries(joint: Any) -> list[dict[str, Any]]:
    entries = [{"formula": one} if isinstance(one, str) else one for one in as_texts(joint or ())]
    if not all(isinstance(entry, Mapping) and "formula" in entry for entry in entries):
        raise InputError('`joint` must look like [{"formula": "cocaine ~ time", "family": "nbinom2"}].')
    if len(entries) >= MAX_OUTCOMES:
        raise InputError(f"The model has {len(entries) + 1:,} outcomes, and the limit is {MAX_OUTCOMES}.")
    if unknown := [key for entry in entries for key in entry if key not in JOINT_KEYS]:
        raise InputError(f"`joint` sets `{unknown[0]}`. An outcome may set {', '.join(JOINT_KEYS)}.")
    return list(map(dict, entries))


def _parse(request: Request) -> dict[str, list[Any]]:
    family = FAMILIES[check_choice("family", request.family, FAMILIES)]
    never = int(check_flag("never_users", request.never_users))
    listed = [len(f) + never for name in BY_CLASS.values() if _is_list(f := getattr(request, name))]
    asked = request.classes if request.classes is not None else (listed or [1 + never])[0]
    classes = check_whole("classes", asked, 1 + never, MAX_CLASSES)
    if request.hurdle is not None and request.zero_inflated is not None:
        raise InputError("Give `hurdle` or `zero_inflated`, not both: each accounts for the same zeros.")

    def by_class(text: Any, argument: str, outcome: bool, dots: Sequence[Any] = ()) -> list[Any]:
        texts = list(text) if _is_list(text) else [text] * (classes - never)
        if len(texts) != classes - never:
            raise InputError(
                f"`{argument}` lists {len(texts)} formulas for {classes - never} classes"
                f"{' of users' if never else ''}. Give one formula, or one for each."
            )
        pairs = itertools.zip_longest(texts, dots[never:])
        return [None] * never + [parse_formula(one, argument, outcome, dot) for one, dot in pairs]

    is_listed = _is_list(request.formula)
    split = [split_cbind(text) for text in (request.formula if is_listed else [request.formula])]
    formulas = {"count": by_class([text for text, _ in split] if is_listed else split[0][0], "formula", True)}
    if len({formula.outcome for formula in formulas["count"] if formula}) > 1:
        raise InputError("The classes' formulas have different outcomes. Write the same left side in each.")
    for part, argument in BY_CLASS.items():
        if part != "count" and (text := getattr(request, argument)) is not None:
            formulas[part] = by_class(text, argument, False, formulas["count"])
    has_zero_part = request.hurdle is not None or request.zero_inflated is not None
    if (has_zero_part and not isinstance(family, CountFamily)) or (never and not family.support.is_whole):
        raise InputError(f"A zero part or a class of never users needs a count family, not {family.name!r}.")
    check_dispersion(family, formulas.get("dispersion"))
    check_limits(family, request.floor, request.ceiling)
    if trials := checked_trials(family, request.trials, [own for _, own in split]):
        formulas["trials"] = [None] * never + [trials] * (classes - never)
    for part in ("distal", "membership"):
        if (text := getattr(request, part)) is not None:
            formula = parse_formula(text, part, part == "distal")
            if formula.offsets and part == "membership":
                raise InputError("`membership` takes no offset. Remove it.")
            formulas[part] = [formula] * classes
    if request.distal_family is not None and "distal" not in formulas:
        raise InputError("`distal_family` is given without a `distal` formula. Add one, or remove it.")
    return formulas


def as_texts(texts: Any) -> tuple[Any, ...]:
    return tuple(texts) if _is_list(texts) else (texts,)


def _is_list(formulas: Any) -> TypeGuard[Sequence[str]]:
    return isinstance(formulas, list | tuple)
