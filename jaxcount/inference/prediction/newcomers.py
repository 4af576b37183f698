"""New data, cleaned and coded as the fitted data were."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.checks import person_table
from jaxcount.data.doubts import check_missing_labels, check_numbers
from jaxcount.data.layout import FileOptions
from jaxcount.data.names import fold
from jaxcount.data.rows import Rows, select_rows
from jaxcount.data.tables import load_table
from jaxcount.data.wording import show
from jaxcount.errors import InputError
from jaxcount.model.design import Design
from jaxcount.model.outcomes import checked_outcome
from jaxcount.model.spec import Model, Sample


def read_rows(
    model: Model,
    data: Any,
    parts: Sequence[str],
    by_person: bool,
    outcomes: Sequence[str] = (),
    **cleaning: Any,
) -> Rows:
    """The predictors of `parts`, and the outcomes of `outcomes`, cleaned. Only a missing id drops a row.

    `cleaning` holds the fit's own arguments of `select_rows`.
    """
    columns: list[str] = []
    numeric: list[str] = []
    for part in parts:
        for formula in (coding.formula for coding in model.parts[part].distinct):
            used = formula.columns if part in outcomes else formula.predictor_columns
            columns += used
            text_allowed = formula.outcome_column if part == "distal" else None
            numeric += [name for name in formula.numeric_columns if name in used and name != text_allowed]
    # A column stays numbers, even if its few values in these data all have labels.
    numeric += [name for name in cleaning.pop("numeric", ()) if name in columns]
    if cleaning.get("carried") and not by_person:
        data = load_table(
            data, list(dict.fromkeys(columns)), None, FileOptions(real=cleaning["real"], whole=True)
        )
        by_person = fold(model.subject) in map(fold, data.columns)
    subject = model.subject if by_person else None
    return select_rows(data, (), numeric=numeric, subject=subject, optional=columns, **cleaning)


def new_sample(
    model: Model, data: Any, counts: bool, distal: bool, **cleaning: Any
) -> tuple[Sample, pd.Index]:
    """The evidence on each person, and their ids."""
    outcomes = ["count"] * counts + ["distal"] * distal
    parts = [part for part in model.parts if part == "membership" or (distal if part == "distal" else counts)]
    rows = read_rows(model, data, parts, by_person=True, outcomes=outcomes, **cleaning)
    for part in outcomes:
        name = model.parts[part].distinct[0].formula.outcome_column
        if name is not None and model.outcome_of(part).family.support.is_count:
            check_missing_labels(rows, name)
            check_numbers(rows, name, counts=True)
    return _filled(model, _sample(model, rows, parts)), rows.subjects


def _sample(model: Model, rows: Rows, parts: list[str]) -> Sample:
    """Every person, with the rows that are complete."""
    frame, size = rows.frame, len(rows.subjects)
    sample = Sample(np.zeros(0), np.zeros(0, int), {}, np.ones(size))
    designs = {}
    if "count" in parts:
        used = [
            c
            for part in model.repeated.parts
            for own in model.parts[part].distinct
            for c in own.formula.columns
        ]
        complete = frame[list(dict.fromkeys(used))].notna().all(axis=1).to_numpy()
        if complete.any():
            seen = replace(rows, frame=frame[complete], person=rows.person[complete])
            designs = {part: model.parts[part].design(seen.frame) for part in model.repeated.parts}
            trials = designs["trials"].offset if "trials" in designs else None
            y = checked_outcome(model.parts["count"].distinct[0].formula, model.repeated, seen, trials)
            sample = replace(sample, y=y, person=seen.person)
    for part in {"membership", "distal"} & set(parts):
        persons = person_table(rows, model.parts[part].distinct[0].formula.columns)
        designs[part] = model.parts[part].design(persons)
        if part == "distal":
            sample = replace(sample, distal=_distal_values(model, replace(rows, frame=persons)))
    return replace(sample, designs=designs)


def _distal_values(model: Model, persons: Rows) -> np.ndarray:
    known = persons.frame.notna().all(axis=1).to_numpy()
    values, frame = np.full(len(known), np.nan), persons.frame[known]
    formula = model.parts["distal"].distinct[0].formula
    column = formula.outcome_column
    if levels := model.distal_levels:
        values[known] = pd.Index(levels).get_indexer(pd.Index(frame[column]))
        if (values < 0).any():
            raise InputError(
                f"`{column}` is {show(frame[column].iloc[values[known].argmin()])} for a person, and the "
                f"fitted data had {show(levels[0])} and {show(levels[1])}. Use those, or leave it empty."
            )
    elif known.any():
        values[known] = checked_outcome(formula, model.outcome_of("distal"), replace(persons, frame=frame))
    return values


def _filled(model: Model, sample: Sample) -> Sample:
    """With every design that the likelihood reads. Those that are added belong to no outcome."""
    designs, latent = dict(sample.designs), None
    for name, part in model.parts.items():
        size = len(sample.y) if name in model.repeated.parts else sample.size
        shapes = ((size, len(part.fixed_names)), (size,), (size, len(part.random_names)))
        designs.setdefault(name, Design(*(np.zeros(shape) for shape in shapes)))
    if model.distal_on_effects:
        latent = np.zeros((sample.size, designs["count"].random.shape[1], designs["count"].fixed.shape[1]))
    distal = np.full(sample.size, np.nan) if sample.distal is None and "distal" in designs else sample.distal
    return replace(sample, designs=designs, distal=distal, latent=latent)
