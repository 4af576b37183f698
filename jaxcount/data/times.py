"""Which column holds the time, where the user has not said. Only the checks of the data rely on this."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.rows import Rows

TIME_WORD = re.compile(
    "(?:time|timepoint|wave|visit|session|occasion|day|week|month|year)s?|t|wk|yr|block|age|date"
)
_QUALIFIER = re.compile("[cfnz]|no|nr|num|number|point|study|since|from|baseline|elapsed|cente?re?d|cat|fu")


def name_words(name: object) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())


def names_time(name: object) -> bool:
    """As `week`, `Time_c` and `visit_no` do, and `weekday` and `time_of_day` do not."""
    words = [word for word in name_words(name) if not _QUALIFIER.fullmatch(word)]
    return len(words) == 1 and bool(TIME_WORD.fullmatch(words[0]))


def comparable(rows: Rows, name: Any) -> np.ndarray:
    """Any column on the kept rows, as floats that are equal where its cells are; NaN where it is empty."""
    values: Any = rows.columns.get(name)
    if isinstance(values, np.ndarray):
        return values
    if values is None:
        values = rows.source[name].iloc[rows.positions]
        # A cell may hold a list, which has no hash.
        values = values.astype(str).mask(values.isna()) if values.dtype == object else values
    try:
        codes = pd.factorize(values)[0]
    except (TypeError, NotImplementedError):
        return np.full(len(rows.person), np.nan)
    return np.where(codes < 0, np.nan, codes)


def first_alike(*keys: np.ndarray) -> np.ndarray:
    """For each row, the first row with the same keys. A row with an empty key is like no other."""
    cell = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes = pd.factorize(key)[0]
        codes[codes < 0] = codes.max() + 1 + np.arange(np.count_nonzero(codes < 0))
        cell = pd.factorize(cell * (codes.max() + 1) + codes)[0]
    # Cells are numbered as they appear, so a new one raises the running maximum.
    return np.flatnonzero(np.diff(np.maximum.accumulate(cell), prepend=-1))[cell]


def count_occasions(person: np.ndarray, time: np.ndarray) -> int:
    """How many different pairs of a person and a time there are."""
    later, same = person[1:] > person[:-1], person[1:] == person[:-1]
    if (later | (same & (time[1:] > time[:-1]))).all():
        return len(person)
    return int(np.count_nonzero(first_alike(person, time) == np.arange(len(person))))


def guess_time(rows: Rows, predictors: Collection[str], outcomes: Collection[str]) -> str | None:
    """The finest column that is named like a time and varies within persons; a predictor, if any is."""
    if rows.subject is None:
        return None
    unused = [name for name in rows.other_columns if name not in outcomes]
    for names in (predictors, unused):
        occasions = {}
        for name in filter(names_time, names):
            occasions[name] = count_occasions(rows.person, comparable(rows, name))
            if occasions[name] == len(rows.person) > len(rows.subjects):
                return name
        if occasions and max(occasions.values()) >= 1.5 * len(rows.subjects):
            return max(occasions, key=occasions.__getitem__)
    return None
