"""What the rows that were dropped for missing values would have changed in a formula's terms."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from jaxcount.data.wording import counted
from jaxcount.errors import InputError
from jaxcount.model.design import Coding
from jaxcount.model.evaluation import Evaluator, listing
from jaxcount.model.expressions import (
    Choice,
    Column,
    Expression,
    Learned,
    Node,
    Position,
    Recoded,
    columns_of,
)
from jaxcount.model.recoding import Picked
from jaxcount.model.transforms import Polynomial, Scale

# The model's cleaned columns on all of the user's rows, with NaN where they are missing.
AllRows = Callable[[], pd.DataFrame]


def require_no_needless_drops(codings: Sequence[Coding], outcome: Sequence[str], all_rows: AllRows) -> None:
    """ifelse(smokes == 1, cigarettes, 0) would lose every non-smoker who was not asked about cigarettes."""
    if not any(_is_choice(part) for coding in codings for part in coding.formula.parts):
        return
    inputs = list(dict.fromkeys(name for coding in codings for name in coding.formula.predictor_columns))
    frame = all_rows()
    usable = frame.filter(items=list(outcome)).notna().to_numpy().all(axis=1)
    for coding in codings:
        for expression in (
            *(variable.expression for variable in coding.formula.variables),
            *coding.formula.offsets,
        ):
            usable = usable & _is_known(expression, frame, coding)
    for name in inputs:
        if (needless := usable & frame[name].isna().to_numpy()).any():
            raise InputError(
                f"`{name}` is missing in {counted(int(needless.sum()), 'row')} (first: row "
                f"{frame.index[int(needless.argmax())]}) where ifelse() does not use it, and such rows would "
                "be dropped. Compute the whole ifelse() as a column of the data, or fill those gaps with any "
                "value."
            )


def _is_choice(part: Expression) -> bool:
    return isinstance(part, Choice) or (isinstance(part, Recoded) and isinstance(part.recoding, Picked))


def _is_known(expression: Expression, frame: pd.DataFrame, coding: Coding) -> np.ndarray:
    """For each row, whether it has the values that its own branches use."""
    if isinstance(expression, Column):
        return frame[expression.name].notna().to_numpy()
    if not isinstance(expression, Node):
        return np.ones(len(frame), bool)
    known = [_is_known(argument, frame, coding) for argument in expression.arguments]
    if not _is_choice(expression):
        return np.logical_and.reduce(known)
    test = expression.arguments[0]
    tested, holds = _complete(frame, test), np.zeros(len(frame), bool)
    values = Evaluator(frame[tested], coding.constants, coding.levels).numbers(
        test, np.zeros(tested.sum(), bool)
    )
    holds[tested] = values != 0
    return known[0] & np.where(holds, known[1], known[2])


def _complete(frame: pd.DataFrame, expression: Expression) -> np.ndarray:
    return np.asarray(frame[list(columns_of(expression))].notna().to_numpy().all(axis=1))


def dropped_row_notes(coding: Coding, all_rows: AllRows) -> Iterator[str]:
    """R learns knots, breaks and summaries before it drops any row."""
    # The constants of scale() and poly() set only the origin and the unit of coefficients.
    learned = [
        part
        for part in coding.formula.parts
        if isinstance(part, Position)
        or (isinstance(part, Learned) and not isinstance(part.transform, Scale | Polynomial))
    ]
    if moved := list(dict.fromkeys(part.label for part in learned if _differs(part, all_rows(), coding))):
        yield (
            f"The knots, breaks or summaries of {listing(moved)} come from the fitted rows. R would count "
            "the dropped rows too, and get others. For the same model in both, give them as numbers."
        )


def _differs(part: Learned | Position, frame: pd.DataFrame, coding: Coding) -> bool:
    evaluator = Evaluator(frame[_complete(frame, part)])
    try:
        if isinstance(part, Position):
            return evaluator.learn_levels(part.factor) != coding.levels[part.factor.label]
        theirs = part.transform.learn(evaluator.numbers(part.arguments[0]))
    except InputError:  # The dropped rows hold values that could not be fitted, so there is no other model.
        return False
    return not np.allclose(theirs, coding.constants[part.label], rtol=1e-9, atol=0)
