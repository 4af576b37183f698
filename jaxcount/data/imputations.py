"""Imputed data sets that are stacked in one table, as mice, Stata, SPSS and SAS write them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.data.cells import clean_ids
from jaxcount.data.declared import Codes
from jaxcount.data.labels import stored_codes
from jaxcount.data.layout import FileOptions
from jaxcount.data.names import fold, locate_columns
from jaxcount.data.rows import Rows
from jaxcount.data.tables import load_table
from jaxcount.data.wording import counted, show
from jaxcount.errors import InputError

MAX_IMPUTATIONS = 1000
# By the column that numbers the sets, the one that numbers the rows of each.
_LAYOUTS = {".imp": ".id", "_mi_m": "_mi_id", "imputation_": None, "_imputation_": None}
# Other readers turn SPSS's 0 into its label.
_ORIGINAL = ("0", "original data")


class Stack(NamedTuple):
    column: str
    table: pd.DataFrame
    # By label, without the original.
    sets: dict[str, pd.DataFrame]
    notes: tuple[str, ...]


def split_stack(data: Any, column: Any, subject: str | None, real: Codes = ()) -> Stack:
    _require_name(column)
    wanted = [column] if subject in (None, column) else [column, subject]
    table = load_table(data, wanted, subject, FileOptions(real=real, whole=True))
    # Messages quote a row's label, which must be that of the whole table.
    table = table if table.index.is_unique else table.reset_index(drop=True)
    numbers, labels = set_numbers(table, column)
    if len(labels) > MAX_IMPUTATIONS or column == subject:
        raise InputError(
            f"`{column}` has {len(labels):,} values. `imputation` must name the column that numbers the "
            f"imputed data sets, not the persons. There may be up to {MAX_IMPUTATIONS:,} sets."
        )
    sets = {label: table[numbers == place] for place, label in enumerate(labels)}
    original = next((sets.pop(label) for label in labels if fold(label) in _ORIGINAL), None)
    if len(sets) < 2:
        raise InputError(
            f"`{column}` numbers {counted(len(sets), 'imputed data set')}"
            f"{'' if original is None else ' beside the original, set 0'}, and pooling needs two or more. "
            "Stack all of them in one table, or fit one set without `imputation`."
        )
    notes = []
    if original is not None:
        notes.append(f"Set 0 of `{column}` is the original data, and was left out.")
        if original.notna().all(axis=None):
            notes[0] += " It has no empty cell: if it is an imputation too, number the sets from 1."
        if completed := _completed_mlong(original, sets):
            sets = completed
            notes.append("The data are in Stata's mlong style. Each set took its complete rows from set 0.")
        elif (most := max(map(len, sets.values()))) < len(original):
            raise InputError(
                f"Set 0 of `{column}` has {len(original):,} rows, and no imputation has more than {most:,}. "
                "Each must be a whole copy of the data. In Stata, use `mi convert flong`. If those rows were "
                "dropped on purpose, drop set 0 too."
            )
    return Stack(column, table, sets, tuple(notes))


def set_numbers(table: pd.DataFrame, column: str) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the sets, and their labels in order."""
    numbers, labels = clean_ids(stored_codes(table, column), column)
    if (numbers < 0).any():
        raise InputError(
            f"`{column}` is empty in {counted(int((numbers < 0).sum()), 'row')} (first: row "
            f"{table.index[int(numbers.argmin())]}). Give each row its set's number, and the original data 0."
        )
    return numbers, [label if isinstance(label, str) else show(label) for label in labels]


def _completed_mlong(original: pd.DataFrame, sets: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Stata's mlong repeats only the rows that `_mi_miss` marks in set 0. Nothing for any other layout."""
    if not {"_mi_id", "_mi_miss"} <= set(original.columns):
        return {}
    is_marked = stored_codes(original, "_mi_miss").eq(1).fillna(False).to_numpy(bool)
    marked = sorted(original["_mi_id"][is_marked])
    if is_marked.all() or any(sorted(own["_mi_id"]) != marked for own in sets.values()):
        return {}
    return {
        label: pd.concat([original[~is_marked], own]).sort_values("_mi_id", kind="stable")
        for label, own in sets.items()
    }


def stack_columns(frame: pd.DataFrame, given: Any) -> list[Any]:
    """The column that numbers the sets, then any that numbers their rows. Unless `given`, by known names."""
    present = frame.columns.tolist()
    if given is None:
        found = [name for name in present if fold(name) in _LAYOUTS][:1]
    else:
        _require_name(given)
        found = [present[locate_columns(present, [given])[given]]]
    return found + [name for name in present if found and fold(name) == _LAYOUTS.get(fold(found[0]))][:1]


def row_numbers(frame: pd.DataFrame, stack: list[Any]) -> np.ndarray:
    """From 1, and the same for a row's copy in each set. `stack` is from `stack_columns`."""
    if len(stack) > 1:
        return pd.factorize(frame[stack[1]])[0] + 1
    numbers = set_numbers(frame, stack[0])[0] if stack else np.zeros(len(frame))
    return pd.Series(numbers).groupby(numbers).cumcount().to_numpy() + 1


def _require_name(column: Any) -> None:
    if not isinstance(column, str):
        raise InputError(f"`imputation` must be the name of a column, not a {type(column).__name__}.")


@contextmanager
def in_imputation(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In imputation {label}: {error}") from None


def check_alike(each: Mapping[str, Rows]) -> None:
    """Rubin's rules compare analyses of one sample, which differ only in the imputed values."""
    (first, rows), *others = each.items()
    for label, own in others:
        sets = f"Imputations {first} and {label}"
        if len(rows.source) != len(own.source) or _who_differs(_listed(rows), _listed(own)):
            raise InputError(
                f"{sets} do not hold the same persons and rows ({len(rows.source):,} and "
                f"{len(own.source):,} rows){_who_differs(_listed(rows), _listed(own))}. Each must be a whole "
                "copy of the data, with the same ids. In Stata, use `mi convert flong`."
            )
        sizes = len(rows.positions), len(own.positions)
        for name in rows.columns:
            who = _who_differs(_known(rows, name), _known(own, name))
            if who or sizes[0] != sizes[1]:
                gaps = [f"`{c}`" for c in rows.columns if rows.source[c].count() != own.source[c].count()]
                raise InputError(
                    f"{sets} leave different values missing{' in ' * bool(gaps)}{', '.join(gaps)}{who}, so "
                    "their fits would be of different samples. Impute a value in every set, or in none."
                )
            if levels := _levels(rows, name) ^ _levels(own, name):
                raise InputError(
                    f"Only one of {sets.lower()} has the level {show(min(levels))} of `{name}`, so its "
                    "coefficient cannot be pooled. Merge that level with another."
                )


def _listed(rows: Rows) -> pd.Series:
    """By person, all their rows."""
    if rows.subject is None:
        return pd.Series()
    person, ids = clean_ids(stored_codes(rows.source, rows.subject), rows.subject)
    return pd.Series(np.bincount(person[person >= 0], minlength=len(ids)), ids)


def _known(rows: Rows, name: str) -> pd.Series:
    """By person, their usable rows that have a value."""
    counts = np.bincount(rows.person, ~pd.isna(rows.columns[name]))
    return pd.Series(counts, rows.subjects) if rows.subject else pd.Series()


def _who_differs(one: pd.Series, other: pd.Series) -> str:
    differs = one.sub(other, fill_value=0).ne(0)
    return f" (first: {one.index.name} {show(differs.idxmax())})" if differs.any() else ""


def _levels(rows: Rows, name: str) -> set[str]:
    values = rows.columns[name]
    return set(map(str, values.categories)) if isinstance(values, pd.Categorical) else set()
