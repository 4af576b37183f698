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
    if formula.outcome_column is None and family.link != "identity":
        raise InputError(
            f"The outcome `{formula.outcome}` is transformed, and family {family.name!r} models it as it is. "
            'Write the column alone, or set family="gaussian".'
        )
    y = outcome_values(formula, rows.frame)
    if family.link == "log":
        check_counts(y, rows, str(formula.outcome))
    elif family.link == "logit":
        check_binary(y, rows, str(formula.outcome))
    return y
