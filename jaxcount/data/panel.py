"""Rows that count one observation twice, or give two persons one id.

Several rows at one time are ordinary in diaries and experiments. So unless the user has named the time,
repeats are refused only for a pattern that points to a fault.
"""

import re

import numpy as np
import pandas as pd

from jaxcount.data.rows import Rows
from jaxcount.data.times import TIME_WORD, comparable, count_occasions, first_alike, name_words
from jaxcount.data.wording import counted, show
from jaxcount.errors import InputError

_CONFIRM = "If each row is an observation of its own, pass repeats=True (--repeats)."
# The names that SPSS, SAS, Stata, mice and Amelia's users give the number of an imputed data set.
_IMPUTATION = re.compile(r"[._]?(?:imp|imputation|imp_?(?:num|no|id)|mi_m|mj)_?", re.IGNORECASE)
_WITHIN = re.compile(
    "beep|prompt|ping|signal|hour|timestamp|event|instance|trial|rep|replicate|repetition|obs|observation"
    f"|period|phase|eye|side|item|measure|variable|outcome|type|drug|substance|{TIME_WORD.pattern}"
)
_GROUP = re.compile(
    "arm|group|grp|cohort|study|sample|site|centre|center|clinic|hospital|school|country|treatment|treated"
    "|treat|trt|tx|intervention|condition|cond|sex|gender|male|female"
)
# More rows than this at every time are a design, such as the days of a week.
_MOST_ARMS = 5


def check_panel(rows: Rows, outcome: str, time: str | None, named: bool) -> list[str]:
    """`time` is a guess unless `named`. Gives a note on repeats that are let pass without an explanation."""
    if time is not None and rows.subject is not None:
        times = comparable(rows, time)
        if count_occasions(rows.person, times) == len(times):
            return []
    _refuse_imputations(rows)
    _refuse_copied_table(rows, outcome)
    if time is None or rows.subject is None:
        return []

    first = first_alike(rows.person, times)
    again = np.flatnonzero(first != np.arange(len(first)))
    within, groups, explained = _telling_apart(rows, first, again, [outcome, time])
    remedy = None
    if groups and not within and len(again) >= 5:
        remedy = (
            f"`{groups[0]}` tells these rows apart, so the ids may restart in each of its groups. "
            "If so, give each person an id of their own."
        )
    elif not explained and _are_copies(rows, outcome, first, again):
        remedy = (
            "Their outcomes agree too, as in copied rows or stacked imputations. Remove the copies, or name "
            "the column that numbers the imputations with `imputation=` (--imputation)."
        )
    elif named or (not explained and time in rows.columns and _whole_series_repeat(rows.person, first)):
        remedy = "Persons may share an id, as when ids restart in each arm, or rows were entered twice."
    if remedy is None:
        note = f"A person's `{time}` recurs in {counted(len(again), 'row')}, taken as further observations."
        return [note] if time in rows.columns and not explained else []
    row, labels = int(again[0]), rows.frame.index
    raise InputError(
        f"A person's `{time}` recurs in {len(again):,} of {len(first):,} rows (first: {rows.subject} "
        f"{show(rows.subjects[rows.person[row]])} at {show(rows.source[time].iloc[rows.positions[row]])}, "
        f"rows {labels[int(first[row])]} and {labels[row]}). {remedy} {_CONFIRM}"
    )


def _refuse_imputations(rows: Rows) -> None:
    for name in filter(lambda name: _IMPUTATION.fullmatch(str(name)), rows.other_columns):
        number = pd.to_numeric(rows.source[name].iloc[rows.positions].astype(str), errors="coerce").to_numpy()
        person = rows.person if rows.subject else 0 * rows.person
        # Number 0 is the original, which has fewer complete rows.
        sizes = pd.crosstab(person[number > 0], number[number > 0]) if len(pd.unique(number)) < 1000 else None
        if sizes is not None and sizes.shape[1] > 1 and (sizes.nunique(axis=1) == 1).all():
            raise InputError(
                f"`{name}` numbers {sizes.shape[1]} copies of the same rows, as in stacked imputations, and "
                f"fitted as one sample they would make the errors too small. To pool them, pass "
                f'imputation="{name}" (--imputation). {_CONFIRM}'
            )


def _refuse_copied_table(rows: Rows, outcome: str) -> None:
    """Identical rows occur by chance, but not a multiple of the same number of times for every one."""
    y = comparable(rows, outcome)
    if np.gcd.reduce(np.unique(y, return_counts=True)[1]) == 1:
        return
    names = [*rows.columns, *rows.other_columns]
    keys = [np.nan_to_num(comparable(rows, name), nan=-np.inf) for name in names]
    sizes = np.bincount(first_alike(*keys, *([rows.person] if rows.subject else [])))
    sizes = sizes[sizes > 0]
    # A person whose outcome never changes repeats one row throughout a diary.
    if len(sizes) >= max(20, 1.5 * len(rows.subjects) if rows.subject else 0) and np.gcd.reduce(sizes) > 1:
        raise InputError(
            f"Every row occurs {np.gcd.reduce(sizes)} times, or a multiple of that, alike in every column: "
            f"{len(sizes):,} different rows make {len(y):,}. Remove the copies. {_CONFIRM}"
        )


def _telling_apart(
    rows: Rows, first: np.ndarray, again: np.ndarray, skipped: list[str]
) -> tuple[list[str], list[str], bool]:
    """The columns that differ between all rows of one person and time.

    They are those that number rows within a time; those that look like groups of persons; and whether any
    explains the repeats.
    """
    within, groups, explained = [], [], False
    shared = np.union1d(again, first[again])
    few = 2 * np.bincount(first).max()
    for name in (name for name in (*rows.columns, *rows.other_columns) if name not in skipped):
        values, words = comparable(rows, name), name_words(name)
        if np.isnan(values[shared]).any() or count_occasions(first[shared], values[shared]) < len(shared):
            continue
        levels = len(pd.unique(values))
        if any(map(_WITHIN.fullmatch, words)):
            explained = True
            within += [name] if levels <= few else []
        elif levels <= len(values) / 4 and any(map(_GROUP.fullmatch, words)):
            groups.append(name)
        elif levels <= few and np.count_nonzero(np.diff(values)) < levels:
            # The file is one block of rows after another.
            groups.append(name)
        elif levels <= few:
            explained = True
    return within, groups, explained


def _are_copies(rows: Rows, outcome: str, first: np.ndarray, again: np.ndarray) -> bool:
    """Whether the repeats are alike in every column, or their outcomes agree far beyond chance."""

    def agrees(name: str) -> np.ndarray:
        values = np.nan_to_num(comparable(rows, name), nan=-np.inf)
        return values[again] == values[first[again]]

    commonest = np.unique(comparable(rows, outcome)[again], return_counts=True)[1].max()
    informative = len(again) - commonest
    if informative >= 10 and np.count_nonzero(~agrees(outcome)) <= informative / 10:
        return True
    # A diary of nothing but zeros agrees with itself.
    is_telling = informative > 0 or len(again) < len(first) / 10
    return is_telling and all(agrees(name).all() for name in (*rows.columns, *rows.other_columns))


def _whole_series_repeat(person: np.ndarray, first: np.ndarray) -> bool:
    """Whether times repeat evenly, as when two persons' series are laid over each other."""
    sizes = np.bincount(first, minlength=len(first))
    sizes, owner = sizes[sizes > 0], person[sizes > 0]
    usual = np.bincount(sizes).argmax()
    if usual > 1 and (sizes == usual).mean() >= 0.5:
        return bool(usual <= _MOST_ARMS)
    own = pd.Series(sizes).groupby(owner).agg(["min", "max", "size"])
    even = own[(own["min"] == own["max"]) & (own["size"] > 2) & (own["max"] <= _MOST_ARMS)]
    return bool(((even["max"] - 1) * even["size"]).sum() >= (sizes - 1).sum() / 2)
