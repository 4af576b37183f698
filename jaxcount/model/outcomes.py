"""An outcome's values, checked for its family."""

import numpy as np

from jaxcount.data.checks import check_binary, check_counts, check_trials
from jaxcount.data.rows import Rows
from jaxcount.errors import InputError
from jaxcount.model.design import outcome_values
from jaxcount.model.formula import Formula
from jaxcount.model.spec import Outcome


def checked_outcome(
    formula: Formula, outcome: Outcome, rows: Rows, trials: np.ndarray | None = None
) -> np.ndarray:
    """One value for each row. One beyond a limit is moved to it."""
    family = outcome.family
    if formula.outcome_column is None and family.support.is_count:
        raise InputError(
            f"The outcome `{formula.outcome}` is transformed, and family {family.name!r} models counts as "
            "they are. Write the column alone, with offset(log(exposure)) for a rate. If the result is "
            "itself a count, make it a column of the data. For a condition set "
            'family="bernoulli", and for a continuous score family="gaussian".'
        )
    y = outcome_values(formula, rows.frame)
    if family.support.is_count:
        check_counts(y, rows, str(formula.outcome))
    elif family.support.is_binary:
        check_binary(y, rows, str(formula.outcome))
    if trials is not None:
        check_trials(y, trials, rows, str(formula.outcome), least=int(outcome.has_hurdle))
    return np.clip(y, outcome.floor, outcome.ceiling) if outcome.is_censored else y
