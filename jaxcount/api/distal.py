"""A person-level outcome: its values, and the family that they imply."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxcount.api.family_options import check_limits
from jaxcount.data.checks import person_table
from jaxcount.data.rows import Rows
from jaxcount.errors import InputError
from jaxcount.likelihood.families import FAMILIES
from jaxcount.model.formula import Formula
from jaxcount.model.outcomes import checked_outcome
from jaxcount.model.spec import Outcome, repeated_outcome
from jaxcount.options import check_choice


def distal_outcome(
    formula: Formula, family: str | None, rows: Rows, floor: float | None = None, ceiling: float | None = None
) -> tuple[np.ndarray, Outcome]:
    """One value for each person, NaN where it is missing."""
    columns = [name for name in formula.columns if name not in formula.predictor_columns]
    persons = person_table(rows, columns)
    known = persons.notna().all(axis=1).to_numpy()
    levels = persons.loc[known, columns[0]].nunique()
    if levels < 2:
        raise InputError(f"The distal outcome `{formula.outcome}` does not vary. Check its missing codes.")
    if family is None and levels > 2:
        raise InputError(
            f"The distal outcome `{formula.outcome}` has {levels} different values. Name its family: "
            'distal_family="gaussian" for a continuous one, or "poisson" or "nbinom2" for a count.'
        )
    chosen = FAMILIES[check_choice("distal_family", family or "bernoulli", FAMILIES)]
    check_limits(chosen, floor, ceiling)
    outcome = repeated_outcome((), chosen, floor, ceiling)
    values = np.full(len(persons), np.nan)
    if chosen.support.is_binary and (both := two_values(formula, rows)):
        values[known] = persons.loc[known, columns[0]] == both[1]
    else:
        own = replace(rows, frame=persons[known], person=np.flatnonzero(known))
        values[known] = checked_outcome(formula, outcome, own)
    return values, outcome


def two_values(formula: Formula, rows: Rows) -> tuple[str | float, ...]:
    """Those of an untransformed outcome that has just two, in order."""
    if formula.outcome_column is None:
        return ()
    levels = pd.Categorical(rows.frame[formula.outcome_column]).remove_unused_categories().categories
    return tuple(levels.tolist()) if len(levels) == 2 else ()
