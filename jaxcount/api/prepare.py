"""From the arguments that describe a model, and the user's data, to a model and its coded sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from jaxcount.data.checks import check_binary, check_counts, person_values, person_weights
from jaxcount.data.rows import Rows, select_rows
from jaxcount.errors import InputError
from jaxcount.likelihood.families import FAMILIES, CountFamily, Family
from jaxcount.model.design import learn_design, outcome_values
from jaxcount.model.formula import MAX_RANDOM_EFFECTS, Formula, parse_formula
from jaxcount.model.latent import latent_design
from jaxcount.model.spec import Model, Part, Sample
from jaxcount.options import check_choice, check_flag, check_whole

MAX_CLASSES = 30
_MAX_OFFSET = 100

Formulas = str | Sequence[str]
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
    classes: int | None = None
    never_users: bool = False
    common: str | Sequence[str] = ()
    fixed: Fixed | None = None
    membership: str | None = None
    distal: str | None = None
    distal_family: str | None = None
    frequency_weights: str | None = None
    sampling_weights: str | None = None
    missing: Sequence[float | str] = ()
    real: Sequence[float] = ()

    def __post_init__(self) -> None:
        for name in ("subject", "frequency_weights", "sampling_weights"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"`{name}` must be the name of a column, not a {type(value).__name__}.")
        if not isinstance(self.common, str | list | tuple) or not all(
            isinstance(key, str) for key in self.common
        ):
            raise InputError(
                f'`common` is {self.common!r}; it must list names, as in ["random", "count:male"].'
            )


@dataclass(frozen=True)
class Prepared:
    request: Request
    model: Model
    sample: Sample
    rows: Rows
    # How many persons each one stands for.
    frequencies: np.ndarray

    @property
    def score_weights(self) -> np.ndarray:
        """Each person's weight in an outer product of scores."""
        return self.sample.weights**2 / self.frequencies


def prepare(request: Request, data: Any, outcomes: bool = True) -> Prepared:
    """Without `outcomes`, the data need no outcome columns, and the sample's outcomes are zero."""
    return prepare_rows(request, shared_rows([request], data, outcomes), outcomes)


def shared_rows(requests: Sequence[Request], data: Any, outcomes: bool = True) -> Rows:
    """The rows that all of these models can use, so that their likelihoods compare."""
    columns, numeric, optional, subjects = [], [], [], set()
    for request in requests:
        formulas = _parse(request)
        subjects.add(_subject(request, formulas))
        weights = [name for name in (request.frequency_weights, request.sampling_weights) if name is not None]
        columns += weights
        numeric += weights
        for part, by_class in formulas.items():
            for formula in _distinct(by_class):
                used = formula.columns if outcomes else formula.predictor_columns
                if part == "distal":
                    # A missing distal outcome drops nobody, and a two-valued one may be text.
                    optional += [name for name in used if name not in formula.predictor_columns]
                    used = formula.predictor_columns
                columns += used
                numeric += [name for name in formula.numeric_columns if name in used]
    subjects.discard(None)
    if len(subjects) > 1:
        raise InputError(
            f"The models group rows by different columns: {sorted(map(str, subjects))}. Use one."
        )
    subject, missing = next(iter(subjects), None), requests[0].missing
    return select_rows(data, columns, numeric=numeric, subject=subject, missing=missing, optional=optional)


def prepare_rows(request: Request, rows: Rows, outcomes: bool = True) -> Prepared:
    family, formulas = FAMILIES[request.family], _parse(request)
    subject = _subject(request, formulas)
    parts, designs = {}, {}
    for name, by_class in formulas.items():
        frame = rows.frame
        if name in ("membership", "distal"):
            frame = _person_frame(rows, by_class[-1].predictor_columns)
        learned = {formula.text: learn_design(formula, frame) for formula in _distinct(by_class)}
        parts[name] = Part(tuple(learned[formula.text][0] if formula else None for formula in by_class))
        designs[name] = parts[name].unite([design for _, design in learned.values()])

    frequencies, weights = _weights(request, rows)
    y = (
        _outcome(formulas["count"][-1], family, rows, request.real)
        if outcomes
        else np.zeros(len(rows.person))
    )
    sample = Sample(y, rows.person, designs, weights)
    model = Model(
        family,
        parts,
        subject,
        request.correlated,
        common=(request.common,) if isinstance(request.common, str) else tuple(request.common),
        fixed=_fixed(request.fixed, len(formulas["count"])),
    )
    if "distal" in parts:
        model, sample = _add_distal(request, model, sample, rows, outcomes)
    _check_effects(model)
    if outcomes:
        _check_fittable(model, sample, formulas["count"][-1])
    return Prepared(request, model, sample, rows, frequencies)


def _parse(request: Request) -> dict[str, list[Any]]:
    """For each part, a formula for each class; None for the class of never users."""
    family = FAMILIES[check_choice("family", request.family, FAMILIES)]
    never = int(check_flag("never_users", request.never_users))
    listed = [len(f) + never for f in (request.formula, request.hurdle, request.zero_inflated) if _is_list(f)]
    asked = request.classes if request.classes is not None else (listed or [1 + never])[0]
    classes = check_whole("classes", asked, 1 + never, MAX_CLASSES)
    if request.hurdle is not None and request.zero_inflated is not None:
        raise InputError("Give `hurdle` or `zero_inflated`, not both: each accounts for the same zeros.")

    def by_class(text: Any, argument: str, outcome: bool) -> list[Any]:
        texts = list(text) if _is_list(text) else [text] * (classes - never)
        if len(texts) != classes - never:
            raise InputError(
                f"`{argument}` lists {len(texts)} formulas for {classes - never} classes"
                f"{' of users' if never else ''}. Give one formula, or one for each."
            )
        return [None] * never + [parse_formula(one, argument, outcome) for one in texts]

    formulas = {"count": by_class(request.formula, "formula", True)}
    if len({formula.outcome for formula in _distinct(formulas["count"])}) > 1:
        raise InputError("The classes' formulas have different outcomes. Write the same left side in each.")
    for part, argument in (("nonzero", "hurdle"), ("inflation", "zero_inflated")):
        if (text := getattr(request, argument)) is not None:
            formulas[part] = by_class(text, argument, False)
    if not isinstance(family, CountFamily) and (len(formulas) > 1 or (never and family.link == "identity")):
        raise InputError(f"A zero part or a class of never users needs a count family, not {family.name!r}.")
    for part in ("distal", "membership"):
        if (text := getattr(request, part)) is not None:
            formula = parse_formula(text, part, part == "distal")
            if formula.random or (formula.offsets and part == "membership"):
                raise InputError(f"`{part}` has one value for each person: remove its random term or offset.")
            formulas[part] = [formula] * classes
    if "membership" in formulas and classes == 1:
        raise InputError("`membership` predicts the class, and there is one. Set `classes` to 2 or more.")
    if request.distal_family is not None and "distal" not in formulas:
        raise InputError("`distal_family` is given without a `distal` formula. Add one, or remove it.")
    return formulas


def _is_list(formulas: Any) -> TypeGuard[Sequence[str]]:
    return isinstance(formulas, list | tuple)


def _distinct(by_class: Sequence[Formula | None]) -> list[Formula]:
    return list({formula.text: formula for formula in by_class if formula}.values())


def _subject(request: Request, formulas: dict[str, list[Any]]) -> str | None:
    named = [request.subject, *(f.subject for by_class in formulas.values() for f in _distinct(by_class))]
    subjects = list(dict.fromkeys(name for name in named if name is not None))
    if len(subjects) > 1:
        raise InputError(
            f"The model groups rows by both `{subjects[0]}` and `{subjects[1]}`. jaxcount fits one grouping "
            "factor: use the same column in every random term and in `subject`."
        )
    if not subjects and len(formulas["count"]) > 1:
        raise InputError(
            'A mixture must know whose rows belong together. Name the person column, as in subject="id". '
            "If every row is its own person, add a column of row numbers."
        )
    return subjects[0] if subjects else None


def _person_frame(rows: Rows, columns: Sequence[str]) -> pd.DataFrame:
    """One row for each person, of columns that do not vary within one."""
    for column in columns:
        person_values(rows, column)
    return rows.frame.iloc[rows.first_rows]


def _weights(request: Request, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and the likelihood's weights. Sampling weights are scaled to the number of persons."""
    frequencies = np.ones(len(rows.subjects))
    if request.frequency_weights is not None:
        frequencies = person_weights(rows, request.frequency_weights, whole=True)
    if request.sampling_weights is None:
        return frequencies, frequencies
    weights = frequencies * person_weights(rows, request.sampling_weights, whole=False)
    return frequencies, weights * (frequencies.sum() / weights.sum())


def _outcome(formula: Formula, family: Family, rows: Rows, real: Sequence[float]) -> np.ndarray:
    if formula.outcome_column is None and family.link != "identity":
        raise InputError(
            f"The outcome `{formula.outcome}` is transformed, and family {family.name!r} models it as it is. "
            'Write the column alone, or set family="gaussian".'
        )
    y = outcome_values(formula, rows.frame)
    if family.link == "log":
        check_counts(y, rows, str(formula.outcome), real)
    elif family.link == "logit":
        check_binary(y, rows, str(formula.outcome))
    return y


def _add_distal(
    request: Request, model: Model, sample: Sample, rows: Rows, outcomes: bool
) -> tuple[Model, Sample]:
    formula = model.parts["distal"].distinct[0].formula
    values, family = np.zeros(sample.size), request.distal_family
    if outcomes:
        values, family = distal_outcome(formula, family, rows, request.real)
    on_effects = model.classes == 1 and bool(model.effects_of("count"))
    latent = latent_design(sample, rows.frame, model.parts["count"].fixed_names) if on_effects else None
    chosen = FAMILIES[check_choice("distal_family", family or "bernoulli", FAMILIES)]
    levels = _two_values(formula, rows) if outcomes and chosen.link == "logit" else ()
    model = replace(model, distal_family=chosen, distal_levels=levels, distal_on_effects=on_effects)
    return model, replace(sample, distal=values, latent=latent)


def distal_outcome(
    formula: Formula, family: str | None, rows: Rows, real: Sequence[float] = ()
) -> tuple[np.ndarray, str]:
    """One value for each person, NaN where it is missing; and the name of its family."""
    columns = [name for name in formula.columns if name not in formula.predictor_columns]
    persons = pd.DataFrame({name: person_values(rows, name) for name in columns})
    persons.index = rows.frame.index[rows.first_rows]
    known = persons.notna().all(axis=1).to_numpy()
    levels = persons.loc[known, columns[0]].nunique()
    if levels < 2:
        raise InputError(f"The distal outcome `{formula.outcome}` does not vary. Check its missing codes.")
    if family is None and levels > 2:
        raise InputError(
            f"The distal outcome `{formula.outcome}` has {levels} different values. Name its family: "
            'distal_family="gaussian" for a continuous one, or "poisson" or "nbinom2" for a count.'
        )
    family = check_choice("distal_family", family or "bernoulli", FAMILIES)
    values = np.full(len(persons), np.nan)
    if family == "bernoulli" and (both := _two_values(formula, rows)):
        values[known] = persons.loc[known, columns[0]] == both[1]
    else:
        own = replace(rows, frame=persons[known], person=np.flatnonzero(known))
        values[known] = _outcome(formula, FAMILIES[family], own, real)
    return values, family


def _two_values(formula: Formula, rows: Rows) -> tuple[str | float, ...]:
    """Those of an untransformed outcome that has just two, in order."""
    if formula.outcome_column is None:
        return ()
    levels = pd.Categorical(rows.frame[formula.outcome_column]).remove_unused_categories().categories
    return tuple(levels.tolist()) if len(levels) == 2 else ()


def _fixed(fixed: Fixed | None, classes: int) -> tuple[tuple[int, str, float], ...]:
    try:
        entries = [
            (int(klass), key, float(value))
            for key, values in (fixed or {}).items()
            for klass, value in (values.items() if isinstance(values, Mapping) else [(0, values)])
        ]
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            '`fixed` must look like {"count:day": 0} for all classes, or {"count:day": {1: 0}} for class 1.'
        ) from None
    for klass, key, _ in entries:
        if not 0 <= klass <= classes:
            raise InputError(f"`fixed` names class {klass} for `{key}`; the classes are 1 to {classes}.")
    return tuple(entries)


def _check_effects(model: Model) -> None:
    if check_flag("correlated", model.correlated):
        if not all(model.parts[part].random_names for part in model.row_parts) or not model.zero_part:
            raise InputError(
                "`correlated=True` correlates the random effects of the count part with those of the zero "
                "part. Give both parts a random term, or leave it out."
            )
        if any(
            any(coding.random_groups) for part in model.row_parts for coding in model.parts[part].distinct
        ):
            raise InputError(
                "`correlated=True` correlates all random effects. Write (a | id), not (a || id)."
            )
    for block in model.blocks:
        if (size := len(model.effects_of(*block))) > MAX_RANDOM_EFFECTS:
            raise InputError(
                f"The two parts have {size} random effects in one integral, and the limit is "
                f"{MAX_RANDOM_EFFECTS}. Drop a random slope, or fit a hurdle model with uncorrelated parts."
            )


def _check_fittable(model: Model, sample: Sample, formula: Formula) -> None:
    if np.ptp(sample.y) == 0 and (sample.y[0] == 0 or model.family.link != "log"):
        raise InputError(f"`{formula.outcome}` is {sample.y[0]:g} on every row, so there is nothing to fit.")
    if model.family.link == "log" and (largest := np.abs(sample.designs["count"].offset).max()) > _MAX_OFFSET:
        raise InputError(
            f"The offset reaches {largest:g}, and it is added to the log of the mean. "
            "Take the exposure's logarithm: offset(log(exposure))."
        )
    if model.classes > sample.size:
        raise InputError(f"`classes` is {model.classes}, but there are {sample.size} persons. Ask for fewer.")
    if model.effects and sample.size < 2:
        raise InputError(f"Random effects need at least two persons, and `{model.subject}` has one value.")
