"""Numbers that look like undeclared codes for a missing value."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxcount.data.wording import offenders

_NINES = [10**digits - 1 for digits in range(2, 10)]
# Surveys keep such neighbours for "refused" and "does not know".
_COMPANIONS = [code for nines in _NINES for code in (nines - 1, nines - 2, nines // 9 * 8, nines // 9 * 7)]
_CODES = frozenset(_NINES + _COMPANIONS)


def suspect_codes(values: np.ndarray) -> list[int]:
    """Codes such as 999 far above all other values, and such as -99 below values that start at 0."""
    found = []
    lowest, highest = np.fmin.reduce(values, initial=0.0), np.fmax.reduce(values, initial=0.0)
    if -lowest in _NINES or highest in _CODES:
        distinct, uses = np.unique(values[~np.isnan(values)], return_counts=True)
        others = distinct[~np.isin(np.abs(distinct), list(_CODES))]
        for value, count in zip(distinct, uses, strict=True) if len(others) else ():
            below = -value in _NINES and others[0] >= 0
            lone = value in _NINES and others[-1] < value / 5
            # A genuine tail does not leap to one value again and again.
            repeated = value in _CODES and count >= 3 and others[-1] < value * 0.7
            if below or lone or repeated:
                found.append(int(value))
    return found


def code_notes(columns: Mapping[str, np.ndarray | pd.Categorical], labels: pd.Index) -> list[str]:
    notes = []
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and (codes := suspect_codes(values)):
            found = offenders(name, "outlying value", np.isin(values, codes), values, labels)
            notes.append(f"{found}, taken as real. If it means missing, pass missing={codes}.")
    return notes
