"""Turning one column into numbers, levels or person ids.

Text is examined once for each distinct value, so long columns cost little more than hashing them.
"""

import datetime
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.wording import offenders
from jaxcount.errors import InputError

# "None" is left out: it is a common name for a level, as in a treatment column.
_EMPTY = ("", ".", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null")
_ERROR_CELLS = ("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!")
# Stata and SAS write their other kinds of missing value as .a to .z.
BLANKS = frozenset([*_EMPTY, *_ERROR_CELLS, *(f".{letter}" for letter in string.ascii_letters + "_")])

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE)
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]?\s?-?\d[\d.,'\u2019\s]*[%$€£)-]?")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?[-/. ]?{_MONTH}[-/. ]?\d{{2,4}}|{_MONTH}\.? \d\d?,? \d{{4}})"
    r"(?:[ T]\d.*)?|\d\d?:\d\d(?::\d\d)?",
    re.IGNORECASE,
)
# The minus sign, and the full-width forms of East Asian keyboards.
_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")
_TRUTH = {"true": 1.0, "false": 0.0}
_TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)
_NUMERIC_CONTENTS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}


@dataclass(frozen=True)
class MissingCodes:
    """The user's codes for a missing value. 999 and "999" mean the same."""

    numbers: tuple[float, ...]
    words: frozenset[str]

    @classmethod
    def parse(cls, words: Sequence[str], real: Sequence[str] = ()) -> "MissingCodes":
        """`real` may take back a word such as NA, which is otherwise always missing."""
        numbers = tuple(parse_number(word) for word in words if _NUMBER.fullmatch(word.translate(_SIGNS)))
        return cls(numbers, (BLANKS.difference(real) if real else BLANKS).union(words))

    def covers(self, word: str) -> bool:
        return word in self.words or (bool(self.numbers) and parse_number(word) in self.numbers)


def parse_number(word: str) -> float:
    """The number that a word spells, or NaN. Stricter than `float`, which takes "1_2"."""
    if _NUMBER.fullmatch(word := word.translate(_SIGNS)):
        return float(word)
    return _TRUTH.get(word.lower(), np.nan)


def resembles_na(levels: Iterable[object]) -> bool:
    """Whether NA could be one more of these levels, as among AA and CA, or EU and APAC."""
    words = [str(level) for level in levels]
    return any(len(word) == 2 for word in words) and all(re.fullmatch("[A-Z]{2,5}", word) for word in words)


def holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or (
        column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_CONTENTS
    )


def as_floats(column: pd.Series, copy: bool = False) -> np.ndarray:
    """NaN where it is missing. Without `copy`, the result may be a view of the column."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        # Given `na_value`, pandas would search even these for gaps to fill.
        return np.asarray(column).astype(np.float64, copy=copy)
    return np.array(column.to_numpy(dtype=np.float64, na_value=np.nan))


def clean_column(
    column: pd.Series, name: str, labels: pd.Index, missing: MissingCodes, numeric: bool
) -> np.ndarray | pd.Categorical:
    """The column as float64 or as a Categorical, with NaN where it is missing."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not numeric:
        return _declared_levels(column, missing)
    if holds_numbers(column):
        values = as_floats(column, copy=True)
    else:
        codes, distinct = factorize(column, name)
        if len(distinct) and isinstance(distinct[0], _TIME_TYPES):
            raise _date_error(name, codes >= 0, column.array, labels)
        # One spelling for accents, which macOS and Windows may encode differently.
        words = [unicodedata.normalize("NFC", str(value).strip()) for value in distinct]
        parsed = _parse_text(codes, words, name, labels, missing, numeric)
        if isinstance(parsed, pd.Categorical):
            return parsed
        values = parsed
    if missing.numbers:
        values[np.isin(values, missing.numbers)] = np.nan
    infinite = np.isinf(values)
    if infinite.any():
        raise InputError(
            f"{offenders(name, 'infinite value', infinite, values, labels)}. Correct it or leave it empty."
        )
    return values


def clean_ids(column: pd.Series, name: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the sorted ids, or -1 where it has no id; and those ids."""
    if column.dtype == np.int64 and ((values := np.asarray(column))[1:] >= values[:-1]).all():
        # Most files are sorted by id, and then no hashing is needed.
        bounds = np.flatnonzero(np.concatenate([[len(values) > 0], values[1:] != values[:-1]]))
        person = np.arange(len(bounds)).repeat(np.diff(bounds, append=len(values)))
        return person, pd.Index(values[bounds], name=name)
    if isinstance(column.dtype, pd.StringDtype):
        codes, ids = pd.factorize(column)
    else:
        codes, distinct = factorize(column, name)
        ids = pd.Index(distinct).infer_objects()
    if ids.dtype.kind == "O":
        words = ids.astype(str).str.strip()
        ids = words.where(~words.isin(BLANKS))
    elif ids.dtype.kind == "f" and np.all((ids == np.rint(ids)) & (np.abs(ids) < 2**53)):
        # One empty cell is enough for pandas to store integer ids as floats.
        ids = ids.astype(np.int64)
    ranks, ordered = ids.factorize(sort=True)
    return _spread(ranks, codes, -1), pd.Index(ordered, name=name)


def factorize(column: pd.Series, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the distinct values, or -1 where it is empty; and those values."""
    try:
        codes, distinct = pd.factorize(
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        )
    except TypeError:
        raise InputError(f"`{name}` has cells that hold several values. Give each a row.") from None
    return codes, np.asarray(distinct)


def _spread(by_value: Sequence | np.ndarray, codes: np.ndarray, empty: object) -> np.ndarray:
    """From one entry for each distinct value to one for each row. The code -1 picks `empty`."""
    return np.append(by_value, np.array([empty])).take(codes)


def _declared_levels(column: pd.Series, missing: MissingCodes) -> pd.Categorical:
    """The user's own factor. Its order stays, since it sets the reference level."""
    levels = pd.Categorical(column)
    coded = [level for level in levels.categories if missing.covers(str(level).strip())]
    return levels.set_categories(levels.categories.drop(coded)) if coded else levels


def _parse_text(
    codes: np.ndarray, words: list[str], name: str, labels: pd.Index, missing: MissingCodes, numeric: bool
) -> np.ndarray | pd.Categorical:
    blank = np.array([missing.covers(word) for word in words], dtype=bool)
    numbers = np.where(blank, np.nan, np.array([parse_number(word) for word in words]))
    wordy = np.isnan(numbers) & ~blank
    if not wordy.any():
        return _spread(numbers, codes, np.nan)

    uses = np.bincount(codes + 1, minlength=len(words) + 1)[1:]
    half = uses[~blank].sum() / 2
    dated = wordy & np.array([bool(_DATE.fullmatch(word)) for word in words])
    formatted = wordy & np.array([bool(_FORMATTED_NUMBER.fullmatch(word)) for word in words])
    if numeric or uses[wordy & ~dated & ~formatted].sum() < half:
        cells = _spread(np.array(words, dtype=object), codes, "")
        if uses[dated].sum() > half:
            raise _date_error(name, _spread(dated, codes, False), cells, labels)
        stray = _spread(wordy, codes, False)
        first = codes[stray.argmax()]
        remedy = (
            "Write numbers plainly, as in 1234.5, with no unit or thousands separator."
            if formatted[first]
            else f"If it means missing, pass missing=[{words[first][:60]!r}]; otherwise correct it."
        )
        factor = "" if numeric else " If the column is a factor, make it categorical."
        found = offenders(name, "non-numeric value", stray, cells, labels)
        raise InputError(f"{found}. {remedy}{factor}")

    kept = np.array(words, dtype=object)
    kept[blank] = None
    ranks, levels = pd.factorize(kept, sort=True)
    return pd.Categorical.from_codes(_spread(ranks, codes, -1), pd.Index(levels), validate=False)


def _date_error(name: str, dated: np.ndarray, cells: Any, labels: pd.Index) -> InputError:
    found = offenders(name, "date or time value", dated, cells, labels)
    if pd.api.types.is_timedelta64_dtype(cells):
        return InputError(f'{found}. Give it a unit: data["{name}"] / pandas.Timedelta(days=1).')
    return InputError(
        f"{found}. Dates cannot be used directly. For days since each person's first date, use `elapsed` in "
        f'the formula and fit jc.read(data, date="{name}", time="elapsed", origin="first", subject=...); on '
        f'the command line, add --date "{name}" --time elapsed --origin first. The origin may also be a date.'
    )
