"""An outcome's values, checked for its family."""

import numpy as np

from jaxcount.data.checks import check_binary, check_counts
from jaxcount.data.rows import Rows
from jaxcount.errors import InputError
from jaxcount.model.design import outcome_values
from jaxcount.model.formula import Formula
from jaxcount.model.spec import Distribution


def checked_outcome(formula: Formula, family: Distribution, rows: Rows) -> np.ndarray:
    """One value for each row."""
    if formula.outcome_column is None and family.link == "log":
        raise InputError(
            f"The outcome `{formula.outcome}` is transformed, and family {family.name!r} models counts as "
            "they are. Write the column alone, with offset(log(exposure)) for a rate. If the result is "
            "itself a count, make it a column of the data. For a condition set "
            'family="bernoulli", and for a continuous score family="gaussian".'
        )
    y = outcome_values(formula, rows.frame)
    if family.link == "log":
        check_counts(y, rows, str(formula.outcome))
    elif family.link == "logit":
        check_binary(y, rows, str(formula.outcome))
    return y
