"""A spreadsheet's row of sums, which would pass for one more person with very large counts."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount.data.names import fold
from jaxcount.data.wording import show
from jaxcount.errors import InputError

_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}
# Other summaries and footnotes may follow the sums.
_LAST_ROWS = 12
_FEWEST_TERMS = 5


def refuse_summary_row(frame: pd.DataFrame, path: Path) -> None:
    """By its label, or by cells that are the sums or the means of those above. Columns are by position."""
    tail = frame.tail(_LAST_ROWS)
    matches = np.zeros(len(tail), int)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind in "iuf":
            matches += _summarises(frame[place], len(tail))
    # A footnote fills one cell.
    last = tail.index[tail.notna().sum(axis=1) >= min(2, frame.shape[1])][-1:]
    for (line, label), count in zip(tail[0].items(), matches, strict=True):
        named = line in last and fold(label).rstrip(":") in _LABELS and (frame[0] == label).sum() == 1
        if named or count > 1:
            evidence = "" if named else f": {count} of its cells sum up those above them"
            shown = "" if pd.isna(label) else f" ({show(label)})"
            raise InputError(f"Line {line} of {path} is a summary row{shown}{evidence}. Remove it.")


def _summarises(column: pd.Series, rows: int) -> np.ndarray:
    """Whether each of the last cells is the sum, or the fractional mean, of the cells above it."""
    head, tail = column.iloc[: len(column) - rows], column.tail(rows).to_numpy(float, na_value=np.nan)
    known, filled = ~np.isnan(tail), np.nan_to_num(tail, posinf=0, neginf=0)
    above = head.sum() + filled.cumsum() - filled
    sums = np.isclose(tail, above, rtol=1e-9, atol=0) & (above >= 10)
    means = known & (filled != filled.round(1))
    if means.any():
        count = np.maximum(head.count() + known.cumsum() - known, 1)
        means &= np.isclose(tail, above / count, rtol=1e-9, atol=0)
    found = sums | means
    for row in np.flatnonzero(found):
        terms = column.iloc[: len(head) + row].dropna()
        found[row] = (terms != 0).sum() >= _FEWEST_TERMS and terms.nunique() > 2 - sums[row]
    return found


def summing_person(y: np.ndarray, person: np.ndarray) -> int | None:
    """The person whose outcomes add up to those of all others, where a heavy tail does not explain that."""
    candidate = person[y.argmax()]
    total = y[person == candidate].sum()
    if not (total >= 20 and np.isclose(2 * total, y.sum(), rtol=1e-9, atol=0) and y.min() >= 0):
        return None
    others = np.delete(np.bincount(person, y), candidate)
    at_an_end = candidate in (person[0], person[-1]) and np.count_nonzero(others) >= _FEWEST_TERMS
    return int(candidate) if at_an_end or (total >= 200 and others.max() < total / 10) else None
