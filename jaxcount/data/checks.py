"""Checks on the values of outcomes, weights and person-level columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcount.data.cells import clean_ids
from jaxcount.data.labels import value_labels
from jaxcount.data.rows import Rows
from jaxcount.data.wording import offenders, show
from jaxcount.errors import InputError

MAX_COUNT = 1e9
# The least number in the IBM format of transport files.
_SAS_ZERO = 16.0**-65
_IF_CODED = "If {0} means missing, pass missing=[{0}]."


def check_counts(values: np.ndarray, rows: Rows, column: str) -> None:
    """Refuse anything but whole numbers from 0 to `MAX_COUNT`. `values` has one entry for each kept row."""
    _refuse(values < 0, "negative value", values, rows, column, f"Counts start at 0. {_IF_CODED}")
    too_large = f"The largest count allowed is {MAX_COUNT:,.0f}. {_IF_CODED}"
    _refuse(values > MAX_COUNT, "oversized value", values, rows, column, too_large)
    fractional = values != np.rint(values)
    remedy = "Counts are whole numbers. For a rate, model the count and add offset(log(exposure))."
    if values[fractional.argmax()] == _SAS_ZERO:
        remedy = "This is how pandas.read_sas gives a SAS zero. Pass the file's path, or round the column."
    _refuse(fractional, "fractional value", values, rows, column, remedy)


def check_trials(counts: np.ndarray, trials: np.ndarray, rows: Rows, column: str, least: int = 0) -> None:
    remedy = f"Trials are whole numbers from {least}. {_IF_CODED}"
    is_impossible = (trials < least) | (trials != np.rint(trials)) | (trials > MAX_COUNT)
    _refuse(is_impossible, "impossible value", trials, rows, "trials", remedy)
    if (above := counts > trials).any():
        remedy = f"That row has {trials[above.argmax()]:g} trials. Check `trials`. {_IF_CODED}"
        _refuse(above, "too large value", counts, rows, column, remedy)


def check_binary(values: np.ndarray, rows: Rows, column: str) -> None:
    other = (values != 0) & (values != 1)
    remedy = f"Code it as 0 and 1. {_IF_CODED}"
    if other.any() and len(both := np.unique(values)) == 2 and both[0] > 0:
        labels = value_labels(rows.source, column) if column in rows.source else {}
        low, high = (show(code) + (f" ({labels[code]})" if code in labels else "") for code in both)
        remedy = f"Its values are {low} and {high}. Recode the event as 1 and the other as 0."
    _refuse(other, "non-binary value", values, rows, column, remedy)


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


def sites_of(rows: Rows, column: str) -> tuple[np.ndarray, pd.Index]:
    """Each person's position among the sorted sites, or -1; and those sites."""
    return clean_ids(pd.Series(person_values(rows, column)), column)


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
        raise InputError(f"{found}. {remedy.replace('{0}', show(values[bad.argmax()]))}")
