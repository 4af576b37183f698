"""Checks on the values of outcomes, weights and person-level columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcount.data.cells import MissingCodes
from jaxcount.data.codes import suspect_codes
from jaxcount.data.rows import Rows
from jaxcount.data.wording import offenders, show
from jaxcount.errors import InputError

MAX_COUNT = 1e9


def check_counts(values: np.ndarray, rows: Rows, column: str, real: Sequence[float] = ()) -> None:
    """Refuse anything but whole numbers from 0 to `MAX_COUNT`, and an isolated 999 that is not in `real`.

    `values` has one entry for each kept row.
    """
    if_coded = "If {0} means missing, pass missing=[{0}]"
    _refuse(values < 0, "negative value", values, rows, column, f"Counts start at 0. {if_coded}.")
    too_large = f"The largest count allowed is {MAX_COUNT:,.0f}. {if_coded}."
    _refuse(values > MAX_COUNT, "oversized value", values, rows, column, too_large)
    fractional = "Counts are whole numbers. For a rate, model the count and add offset(log(exposure))."
    _refuse(values != np.rint(values), "fractional value", values, rows, column, fractional)
    vouched = MissingCodes.parse(real).numbers
    # A count of 99 is too often real to refuse; the rows' notes mention it.
    if codes := [code for code in suspect_codes(values) if code > 99 and code not in vouched]:
        remedy = (
            f"The other counts are far smaller. If it means missing, pass missing={codes}; if it is a real "
            f"count, pass real={codes} (--missing or --real on the command line)."
        )
        _refuse(np.isin(values, codes), "suspect value", values, rows, column, remedy)


def check_binary(values: np.ndarray, rows: Rows, column: str) -> None:
    remedy = "Code it as 0 and 1. If {0} means missing, pass missing=[{0}]."
    _refuse((values != 0) & (values != 1), "non-binary value", values, rows, column, remedy)


def person_values(rows: Rows, column: str) -> np.ndarray:
    """One value for each person: floats, or a factor's levels as objects.

    Empty cells of an optional column are passed over, so a value may be recorded on one row only.
    A person with no value gets NaN.
    """
    cells, first_row = rows.columns[column], rows.first_rows
    recorded = ~pd.isna(cells)
    if not recorded.all():
        first_row = first_row.copy()
        first_row[rows.person[recorded]] = len(cells)
        np.minimum.at(first_row, rows.person[recorded], np.flatnonzero(recorded))
    comparable = cells.codes if isinstance(cells, pd.Categorical) else cells
    differs = recorded & (comparable != comparable[first_row][rows.person])
    if differs.any():
        second = int(differs.argmax())
        person, labels = rows.person[second], rows.frame.index
        first = first_row[person]
        raise InputError(
            f"`{column}` must have one value for each person, but {rows.subjects.name} "
            f"{show(rows.subjects[person])} has {show(cells[first])} (row {labels[first]}) and "
            f"{show(cells[second])} (row {labels[second]}). Use one value, such as the baseline."
        )
    values = cells[first_row]
    return np.asarray(values.astype(object)) if isinstance(values, pd.Categorical) else values


def person_table(rows: Rows, columns: Sequence[str]) -> pd.DataFrame:
    """The `person_values` of these columns, under the label of each person's first row."""
    values = {name: person_values(rows, name) for name in columns}
    return pd.DataFrame(values, index=rows.frame.index[rows.first_rows])


def person_weights(rows: Rows, column: str, whole: bool) -> np.ndarray:
    """One positive weight for each person. `whole` asks for frequency weights."""
    values = rows.columns[column]
    if isinstance(values, pd.Categorical):
        raise InputError(
            f"The weights in `{column}` must be numbers, not text or a factor "
            f"(first: {show(values[0])}, row {rows.frame.index[0]}). Convert the column."
        )
    remedy = "Weights must be above 0. To leave a person out, remove their rows."
    _refuse(~(values > 0), "non-positive weight", values, rows, column, remedy)
    if whole:
        remedy = "Frequency weights are whole numbers. For survey weights, use sampling_weights."
        _refuse(values != np.rint(values), "fractional weight", values, rows, column, remedy)
    return person_values(rows, column)


def _refuse(bad: np.ndarray, noun: str, values: np.ndarray, rows: Rows, column: str, remedy: str) -> None:
    """`{0}` in the remedy stands for the first bad value."""
    if bad.any():
        found = offenders(column, noun, bad, values, rows.frame.index)
        raise InputError(f"{found}. {remedy.format(show(values[bad.argmax()]))}")
