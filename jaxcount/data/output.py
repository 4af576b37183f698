"""Writing text and tables."""

import itertools
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.drafts import drafted
from jaxcount.errors import InputError

_FORMULA_STARTS = ("=", "+", "-", "@")
_LONGEST_NAME = 32


def write_text(path: str | os.PathLike[str], text: str, overwrite: bool = False) -> None:
    """Write UTF-8, creating folders as needed. An interrupted write leaves any earlier file intact."""
    with drafted(path, overwrite) as draft:
        draft.write_bytes(text.encode())


def write_csv(path: str | os.PathLike[str], frame: pd.DataFrame, overwrite: bool = False) -> None:
    write_text(path, csv_text(frame), overwrite)


def csv_text(frame: pd.DataFrame) -> str:
    """A frame, and its index if that is named.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are left alone.
    """
    table = _with_index(frame)
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(place, table.iloc[:, place].astype(object).map(_as_text).array)
    table.columns = table.columns.map(_as_text)
    return table.to_csv(index=False, lineterminator="\n")


def table_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".sav", ".dta"):
        raise InputError(f"Cannot tell how to write {path}. End its name in .csv, .sav or .dta.")
    return suffix


def write_table(path: str | os.PathLike[str], frame: pd.DataFrame, overwrite: bool = False) -> None:
    """Write a frame, and its index if that is named, as CSV, SPSS or Stata by the path's ending.

    SPSS and Stata restrict names, so `1` becomes `v1` and `a b` becomes `a_b`; the original is its label.
    """
    suffix = table_format(path)
    if suffix == ".csv":
        return write_csv(path, frame, overwrite)
    import pyreadstat

    table = _with_index(frame)
    labels = [str(name) for name in table.columns]
    columns = [_storable(table.iloc[:, place]) for place in range(len(labels))]
    table = pd.DataFrame(dict(zip(_variable_names(labels), columns, strict=True)))
    # Stata 14's release 118. The default, 119, is for over 32,767 variables, and only Stata/MP opens it.
    write: Any = pyreadstat.write_sav if suffix == ".sav" else partial(pyreadstat.write_dta, version=14)
    with drafted(path, overwrite) as draft:
        try:
            write(table, draft, column_labels=[*labels])
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise InputError(f"Cannot write {path}: {error}. Rename the column, or write .csv.") from None


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    named = any(name is not None for name in frame.index.names)
    return frame.reset_index(allow_duplicates=True) if named else frame.copy(deep=False)


def _variable_names(labels: list[str]) -> list[str]:
    """Distinct names that both SPSS, which ignores letter case, and Stata accept."""
    names: dict[str, str] = {}
    for label in labels:
        stem = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_")
        stem = (stem if stem[:1].isalpha() else f"v{stem}")[:_LONGEST_NAME]
        numbered = (f"{stem[: _LONGEST_NAME - 6]}_{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([stem], numbered) if name.lower() not in names)
        names[name.lower()] = name
    return list(names.values())


def _storable(column: pd.Series) -> np.ndarray:
    """Doubles, dates or text. Ids too long for a double to hold exactly become text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    kind = column.dtype.kind
    if kind in "bf" or (kind in "iu" and not (column.abs() > 2**53).any()):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if kind == "M":
        return column.dt.tz_localize(None).to_numpy()
    return np.array(["" if pd.isna(cell) else str(cell) for cell in column], dtype=object)


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and (
        cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{cell}" if risky else cell
