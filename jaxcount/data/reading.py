"""`read`: from data as researchers keep them to a long frame."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import MissingCodes, factorize, parse_number, resembles_na
from jaxcount.data.clashes import standing
from jaxcount.data.dates import Origin, add_elapsed
from jaxcount.data.declared import EVERY_COLUMN, Codes, by_column
from jaxcount.data.imputations import row_numbers, set_numbers, stack_columns
from jaxcount.data.labels import apply_labels, stored_codes, value_labels
from jaxcount.data.layout import FileOptions
from jaxcount.data.mplus import expand_names
from jaxcount.data.names import fold, locate_columns
from jaxcount.data.provenance import TABLE, remember
from jaxcount.data.reshaping import Wide, to_long, variables
from jaxcount.data.tables import load_table
from jaxcount.data.text import check_encoding
from jaxcount.errors import InputError
from jaxcount.options import check_choice


def read(
    source: Any,
    *,
    subject: str | None = None,
    names: str | Sequence[str] | None = None,
    format: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: Codes = (),
    wide: Wide | None = None,
    times: Sequence[float] | None = None,
    time: str = "time",
    date: str | None = None,
    origin: Origin | None = None,
    unit: str = "days",
    date_format: str | None = None,
    imputation: str | None = None,
) -> pd.DataFrame:
    """Read data into a long pandas frame. `fit` reads a long file that names its columns without this.

    Parameters
    ----------
    source
        A pandas or polars frame, or the path of a text, Excel, SPSS, Stata, SAS, R or Parquet file.
    subject
        The person column; `id` by default. Wide data without one get an `id` that numbers their rows.
    names
        The columns of a file with no header: a list, or one string such as ``"id male y1-y6"``.
    format
        For such a file with fixed columns, their widths as in Mplus: ``"F3.0, 2X, 4F2.0"``.
    sheet
        A workbook's sheet or an .rda file's data frame, by name or by number from 1.
    decimal
        "." or ",", for a file in which 1,200 or 1.200 could be a thousand.
    encoding
        Such as "cp1251", where the file's letters are read wrongly.
    missing
        Codes that mean missing in every column but the subject, or a mapping from columns to their codes.
    wide
        The repeated variables: ``["cigs", "stress"]`` for cigs1, cigs2, stress_1 and so on, or a mapping from
        each to its columns or their pattern, as in ``{"cigs": ["pre", "post"], "stress": "t*_stress"}``.
    times
        The occasions' times; by default the numbers in the columns' names, or 0, 1, 2 for listed columns.
    time
        The name of the new column of times.
    date, origin, unit
        Make `time` the minutes, hours, days, weeks, months or years from `origin` to the column `date`. The
        origin is "first", for each person's first date; a column of dates; or a date, such as "2024-01-31".
        For new data to predict on, it is the frame that was fitted.
    date_format
        Such as "%d/%m/%Y", for text whose day and month could be swapped.
    imputation
        The column that numbers stacked imputations. Those of mice, Stata, SPSS and SAS need no naming.
    """
    if times is not None and wide is None:
        raise InputError("`times` gives the times of wide columns. Name those with `wide`, or leave it out.")
    if date is None and (origin is not None or date_format is not None or unit != "days"):
        raise InputError(
            "`origin`, `unit` and `date_format` describe a column of dates. Name it with `date`."
        )
    mark = None if decimal is None else check_choice("decimal", decimal, [".", ","])
    options = FileOptions(expand_names(names), sheet, mark, check_encoding(encoding), format, whole=True)
    if not isinstance(source, str | os.PathLike) and options != FileOptions(whole=True):
        raise InputError(
            "`names`, `format`, `sheet`, `decimal` and `encoding` describe a file, and this is a frame. "
            "Leave them out."
        )
    if format is not None and not (isinstance(format, str) and names):
        raise InputError('`format` is text such as "F3.0, 4F2.0", and needs the columns\' `names`.')
    frame = load_table(source, [subject] if subject else [], subject, options)
    subject = subject or next((name for name in frame.columns if fold(name) == "id"), None)
    stack = stack_columns(frame, imputation)

    codes = by_column(missing)
    general, stems = codes.pop(EVERY_COLUMN, []), variables(wide or {})
    for name in codes.keys() - stems.keys():
        _blank(frame, name, codes[name])
    made = None
    if wide is not None:
        if subject is None:
            frame.insert(0, subject := "id", row_numbers(frame, stack))
        # Where persons have times of their own, `time` is not the occasion's number.
        made = "wave" if date is not None or time in stems else time
        frame = to_long(frame, wide, subject, made, times, set_numbers(frame, stack[0])[0] if stack else 0)
        remember(frame, TABLE, time=time)
        for name in codes.keys() & stems.keys():
            _blank(frame, name, codes[name])
    for name in frame.columns.drop_duplicates(keep=False) if general else ():
        if name not in (subject, made, *stack):
            # Only a fit knows which columns matter, so it is the one to refuse a code that was a value.
            if held := standing(frame, name, MissingCodes.parse(general).numbers):
                remember(frame, name, general=[*map(list, held)])
            _blank(frame, name, general)
    if date is not None:
        add_elapsed(frame, date, time, unit, origin, date_format, subject)
    return frame


def _blank(frame: pd.DataFrame, given: Any, codes: Sequence[str]) -> None:
    """Empty the cells that hold the codes. Text that is then all numbers becomes numbers."""
    present = frame.columns.tolist()
    name = given if present.count(given) == 1 else present[locate_columns(present, [given])[given]]
    column, labels = frame[name], value_labels(frame, name)
    # Whether NA is a level is left to the fit, unless it is among the codes.
    is_level = column.dtype.kind == "O" and resembles_na(set(map(str, column.dropna())) - {"NA", *codes})
    missing = MissingCodes.parse(codes, ["NA"] if is_level else [])
    if labels:
        blanked = stored_codes(frame, name, missing)
    elif column.dtype.kind in "iuf":
        blanked = column.mask(column.isin(missing.numbers))
    else:
        blanked = _blank_text(column, name, missing)
    if blanked.count() < column.count():
        frame[name] = blanked
        remember(frame, name, blanked=True)
        if labels:
            apply_labels(frame, name, labels)


def _blank_text(column: pd.Series, name: str, missing: MissingCodes) -> pd.Series:
    positions, distinct = factorize(column, name)
    words = [str(value).strip() for value in distinct]
    coded = np.array([*map(missing.covers, words), True])
    numbers = np.where(coded, np.nan, [*map(parse_number, words), np.nan])
    # Padded and very long numbers may be ids, which stay text.
    maybe_ids = any(re.fullmatch(r"0\d+|\d{16,}", word) for word in words)
    if maybe_ids or isinstance(column.dtype, pd.CategoricalDtype) or np.isnan(numbers[~coded]).any():
        return column.mask(coded[positions])
    return pd.Series(numbers[positions], index=column.index)
