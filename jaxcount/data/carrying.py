"""Values that are written once for each person and meant for all of their rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def value_donors(values: np.ndarray | pd.Categorical, person: np.ndarray) -> np.ndarray | None:
    """The row from which each row takes its value. None if that fills no gap, or a person has two values."""
    empty = pd.isna(values)
    if not empty.any() or person.max() < 0:
        return None
    recorded = np.flatnonzero(~empty & (person >= 0))
    # The last entry serves rows without an id, and stays empty.
    donor_of = np.full(person.max() + 2, -1)
    donor_of[person[recorded]] = recorded
    donors = donor_of[person]
    comparable = values.codes if isinstance(values, pd.Categorical) else values
    filled = empty & (donors >= 0)
    if not filled.any() or (comparable[recorded] != comparable[donors[recorded]]).any():
        return None
    return np.where(filled, donors, np.arange(len(person)))


def id_donors(person: np.ndarray, columns: Iterable[np.ndarray | pd.Categorical]) -> np.ndarray | None:
    """The same for ids typed above empty cells, if a column rises under each id and then restarts."""
    typed = person >= 0
    if not (is_typed_once(person) and typed[0]):
        return None
    for values in columns:
        if isinstance(values, np.ndarray):
            steps = np.diff(values)
            if (steps[~typed[1:]] > 0).all() and (steps[typed[1:]] <= 0).mean() > 0.5:
                return np.flatnonzero(typed)[typed.cumsum() - 1]
    return None


def is_typed_once(person: np.ndarray) -> bool:
    """Whether no id recurs, and a third or more of the rows have none."""
    typed = int(np.count_nonzero(person >= 0))
    return 2 < typed <= len(person) * 2 / 3 and typed == person.max() + 1
