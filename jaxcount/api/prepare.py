"""From the arguments that describe a model, and the user's data, to a model and its coded sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.api.distal import distal_outcome, two_values
from jaxcount.api.idioms import settled, with_formula_notes
from jaxcount.api.request import Request, as_texts
from jaxcount.api.roles import roles_of
from jaxcount.data.checks import check_trials, person_values, person_weights
from jaxcount.data.rows import Rows, select_rows
from jaxcount.data.screening import screen
from jaxcount.errors import InputError
from jaxcount.likelihood.families import FAMILIES
from jaxcount.model.design import learn_design
from jaxcount.model.formula import Formula
from jaxcount.model.grouping import MAX_RANDOM_EFFECTS
from jaxcount.model.latent import latent_design
from jaxcount.model.outcomes import checked_outcome
from jaxcount.model.spec import Model, Outcome, Part, Sample, list_outcomes
from jaxcount.options import check_choice, check_flag

_MAX_OFFSET = 100


@dataclass(frozen=True)
class Prepared:
    request: Request
    model: Model
    sample: Sample
    rows: Rows
    # How many persons each one stands for.
    frequencies: np.ndarray

    @property
    def time(self) -> str | None:
        """The column of times, where the user or `read` has named it."""
        return self.rows.time or self.request.time

    @property
    def score_weights(self) -> np.ndarray:
        """Each person's weight in an outer product of scores."""
        return self.sample.weights**2 / self.frequencies


def prepare(request: Request, data: Any, outcomes: bool = True) -> Prepared:
    """Without `outcomes`, the data need no outcome columns, and the sample's outcomes are zero."""
    return prepare_rows(request, shared_rows([request], data, outcomes), outcomes)


def shared_rows(requests: Sequence[Request], data: Any, outcomes: bool = True) -> Rows:
    """The rows that all of these models can use, so that their likelihoods compare.

    Data with `outcomes` are the user's own, and are screened.
    """
    requests = [settled(request, data) for request in requests]
    columns, numeric, optional, subjects = [], [], [], set()
    for request in requests:
        subjects.add(request.person_column)
        weights = [name for name in (request.frequency_weights, request.sampling_weights) if name is not None]
        columns += weights
        numeric += weights
        for part in request.formulas:
            for formula in request.distinct(part):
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
    subject, first, roles = next(iter(subjects), None), requests[0], roles_of(requests)
    rows = select_rows(
        data,
        columns,
        numeric=numeric,
        subject=subject,
        missing=first.missing,
        real=first.real,
        optional=optional,
        carried={*columns, str(subject)} - {*roles.outcomes, first.time},
    )
    return screen(rows, roles, first.time, first.repeats) if outcomes else rows


def prepare_rows(request: Request, rows: Rows, outcomes: bool = True) -> Prepared:
    try:
        return _code_rows(request, rows, outcomes)
    except InputError as error:
        if len(rows.positions) == len(rows.source):
            raise
        # What is left may have a fault, such as a constant time, that the user's data do not show.
        raise InputError(f"{error} Before that: {rows.notes[0]}") from None


def _code_rows(request: Request, rows: Rows, outcomes: bool) -> Prepared:
    asked, request = request, settled(request, rows.source)
    formulas, family = request.formulas, FAMILIES[request.family]
    parts, designs = {}, {}
    for name, by_class in formulas.items():
        frame = rows.frame
        if name in ("membership", "distal"):
            frame = _person_frame(rows, by_class[-1].predictor_columns)
        learned = {formula.text: learn_design(formula, frame) for formula in request.distinct(name)}
        parts[name] = Part(tuple(learned[formula.text][0] if formula else None for formula in by_class))
        designs[name] = parts[name].unite([design for _, design in learned.values()])

    frequencies, weights = _weights(request, rows)
    (repeated,) = list_outcomes(parts, family, None, request.floor, request.ceiling)
    y, trials = np.zeros(len(rows.person)), designs["trials"].offset if "trials" in designs else None
    if outcomes:
        y = checked_outcome(formulas["count"][-1], repeated, rows, trials)
    elif trials is not None:
        check_trials(y, trials, rows, "", least=int(repeated.zero_part == "nonzero"))
    sample = Sample(y, rows.person, designs, weights)
    model = Model(
        (repeated,),
        parts,
        request.person_column,
        request.correlated,
        common=as_texts(request.common),
        fixed=request.fixed_values,
        constraints=as_texts(request.constraints),
    )
    if "distal" in parts:
        model, sample = _add_distal(request, model, sample, rows, outcomes)
    _check_effects(model)
    if outcomes:
        _check_fittable(model, sample, formulas["count"][-1])
    return Prepared(request, model, sample, with_formula_notes(asked, model, rows), frequencies)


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


def _add_distal(
    request: Request, model: Model, sample: Sample, rows: Rows, outcomes: bool
) -> tuple[Model, Sample]:
    formula = model.parts["distal"].distinct[0].formula
    values, family = np.zeros(sample.size), request.distal_family
    if family is not None and FAMILIES[check_choice("distal_family", family, FAMILIES)].needs_trials:
        raise InputError(
            f"A `distal` outcome cannot be of family {family!r}. Fit without it, and then use "
            "fit.stepwise_distal(formula, family=..., trials=...)."
        )
    if outcomes:
        values, outcome = distal_outcome(formula, family, rows)
        family = outcome.family.name
    on_effects = model.classes == 1 and bool(model.effects_of("count"))
    latent = latent_design(sample, rows.frame, model.parts["count"].fixed_names) if on_effects else None
    chosen = FAMILIES[family or "bernoulli"]
    levels = two_values(formula, rows) if outcomes and chosen.support.is_binary else ()
    model = replace(
        model,
        outcomes=(*model.outcomes, Outcome("distal", chosen, is_per_person=True)),
        distal_levels=levels,
        distal_on_effects=on_effects,
    )
    return model, replace(sample, distal=values, latent=latent)


def _check_effects(model: Model) -> None:
    if check_flag("correlated", model.correlated):
        if sum(bool(model.effects_of(part)) for part in model.row_parts) < 2:
            raise InputError(
                "`correlated=True` correlates the random effects of the count part with those of the zero "
                "part, or of the dispersion. Give both parts a random term, or leave it out."
            )
        if any(
            any(coding.random_groups) for part in model.row_parts for coding in model.parts[part].distinct
        ):
            raise InputError(
                "`correlated=True` correlates all random effects. Write (a | id), not (a || id)."
            )
    for group in model.groups:
        if (size := len(group.effects)) > MAX_RANDOM_EFFECTS:
            raise InputError(
                f"The parts have {size} random effects in one integral, and the limit is "
                f"{MAX_RANDOM_EFFECTS}. Drop a random slope, or fit a hurdle model with uncorrelated parts."
            )


def _check_fittable(model: Model, sample: Sample, formula: Formula) -> None:
    outcome = model.repeated
    if outcome.is_censored and not ((outcome.floor < sample.y) & (sample.y < outcome.ceiling)).any():
        raise InputError(f"`{formula.outcome}` is censored on every row. Check `floor` and `ceiling`.")
    if np.ptp(sample.y) == 0 and (sample.y[0] == 0 or not model.family.support.is_count):
        raise InputError(f"`{formula.outcome}` is {sample.y[0]:g} on every row, so there is nothing to fit.")
    if (
        model.family.is_exponential
        and (largest := np.abs(sample.designs["count"].offset).max()) > _MAX_OFFSET
    ):
        raise InputError(
            f"The offset reaches {largest:g}, and it is added to the log of the mean. "
            "Take the exposure's logarithm: offset(log(exposure))."
        )
    if model.classes > sample.size:
        raise InputError(f"`classes` is {model.classes}, but there are {sample.size} persons. Ask for fewer.")
    if model.effects and sample.size < 2:
        raise InputError(f"Random effects need at least two persons, and `{model.subject}` has one value.")
