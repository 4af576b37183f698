"""Dates as a number of days, or of another unit, since a stated origin."""

import datetime
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jaxcount.data.cells import BLANKS, clean_ids, factorize
from jaxcount.data.names import fold, locate_columns
from jaxcount.data.provenance import TABLE, recall, remember
from jaxcount.data.wording import offenders, show
from jaxcount.errors import InputError
from jaxcount.options import check_choice

Origin = str | datetime.date | pd.DataFrame

_DAYS = {"minutes": 1 / 1440, "hours": 1 / 24, "days": 1, "weeks": 7, "months": 30.4375, "years": 365.25}
_ORIGINS = 'Give origin="first" for each person\'s first date, the name of a column of dates, or a date'


def add_elapsed(
    frame: pd.DataFrame,
    date: str,
    time: str,
    unit: str,
    origin: Origin | None,
    date_format: str | None,
    subject: str | None,
) -> None:
    """Add the column `time`, and a note that says what it counts."""
    length = pd.Timedelta(days=_DAYS[check_choice("unit", unit, _DAYS)])
    if fold(time) in map(fold, frame.columns):
        raise InputError(f'The data already have a column `{time}`. Name the new one, as in time="elapsed".')
    date = _spelt(frame, date)
    frame[date] = dates = parse_dates(frame[date], date, date_format)
    earlier = None
    if isinstance(origin, pd.DataFrame):
        earlier, origin = origin, recall(origin, time).get("origin")
        if origin is None or recall(earlier, time)["unit"] != unit:
            raise InputError(f"`origin` is a frame in which jc.read made no column `{time}` of {unit}.")
    if origin is None:
        raise InputError(f'Say when `{time}` is 0. {_ORIGINS}, such as origin="{dates.min().date()}".')

    if origin == "first":
        start, described = _first_dates(frame, date, subject, earlier), "the person's first date"
    elif fold(origin) in map(fold, frame.columns):
        column = _spelt(frame, str(origin))
        start, described = parse_dates(frame[column], column, date_format), f"`{column}`"
    else:
        start = pd.to_datetime(str(origin), format="ISO8601", utc=True, errors="coerce").tz_localize(None)
        if pd.isna(start):
            raise InputError(f"`origin` is {origin!r}. {_ORIGINS} written as 2024-01-31.")
        origin = described = str(start).removesuffix(" 00:00:00")
    frame[time] = (dates - start) / length
    size = f" of {_DAYS[unit]} days" if unit in ("months", "years") else ""
    note = f"`{time}` is the time in {unit}{size} from {described} to `{date}`."
    remember(frame, time, origin=origin, unit=unit, note=note)
    remember(frame, TABLE, time=time)


def from_counts(counts: pd.Series, epoch: str | None, seconds: float) -> pd.Series:
    """Dates from counts of so many seconds since an epoch; durations without one.

    An impossible date stays a number, which is refused if the column is ever used.
    """
    start = np.datetime64(epoch or "1970-01-01", "us")
    first, last = ((np.datetime64(day) - start) / np.timedelta64(1, "s") for day in ("1000", "9999-12-31"))
    elapsed = counts.to_numpy(float) * seconds
    impossible = (elapsed < first) | (elapsed > last)
    spans = np.rint(np.where(impossible, np.nan, elapsed) * 1e6).astype("timedelta64[us]")
    times = pd.Series(start + spans if epoch else spans, counts.index)
    return times.astype(object).mask(impossible, counts) if impossible.any() else times


def parse_dates(column: pd.Series, name: str, date_format: str | None) -> pd.Series:
    """Without a time zone; dates that have one are taken in UTC."""
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    codes, distinct = factorize(column, name)
    words = pd.Index(
        [value.strip() if isinstance(value, str) else show(value) for value in distinct], dtype=object
    )
    words = words.where(~words.isin(BLANKS))
    if not words.notna().any():
        raise InputError(f"`{name}` holds no dates. Name another column.")
    # A workbook's column may hold true dates beside typed ones.
    typed = words.notna() & np.array([not isinstance(value, datetime.date) for value in distinct])

    def read(pattern: str) -> np.ndarray:
        def convert(kept: np.ndarray, pattern: str) -> np.ndarray:
            dates = pd.to_datetime(words.where(kept), format=pattern, utc=True, errors="coerce")
            return dates.tz_localize(None).to_numpy("datetime64[us]")

        return np.where(typed, convert(typed, pattern), convert(~typed, "ISO8601"))

    def refuse(bad: np.ndarray, noun: str, remedy: str) -> InputError:
        found = offenders(name, noun, np.append(bad, False)[codes], column.array, column.index)
        return InputError(f"{found}. {remedy}")

    try:
        readings = {
            pattern: read(pattern) for pattern in ([date_format] if date_format else _guess(words[typed]))
        }
    except ValueError as error:
        raise InputError(f"`date_format` is {date_format!r}: {error}.") from None
    unread = {pattern: typed & np.isnat(dates) for pattern, dates in readings.items()}
    complete = [pattern for pattern in readings if not unread[pattern].any()]
    if not complete:
        remedy = 'Correct it, declare it as missing, or state the format, as in date_format="%d/%m/%y".'
        if column.dtype.kind in "iuf":
            remedy = "If these are a spreadsheet's day numbers, format its cells as dates and save it again."
            remedy += " If they count weeks or months, use the column as time, without `date`."
        raise refuse(min(unread.values(), key=np.sum, default=typed), "unreadable date", remedy)
    dates = readings[complete[0]]
    if (differ := typed & (dates != readings[complete[-1]])).any():
        remedy = f'Give date_format="{complete[0]}" or date_format="{complete[-1]}".'
        raise refuse(differ, "ambiguous date", remedy)
    return pd.Series(np.append(dates, np.datetime64("NaT", "us"))[codes], index=column.index)


def _guess(words: pd.Index) -> list[str]:
    """The formats that the first date could have. A spreadsheet's count of days has none."""
    if words.empty or (words[0][:4].isdigit() and words[0][4:5] in ("-", "/", ".") and len(words[0]) >= 8):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        patterns = [guess_datetime_format(words[0], dayfirst=first) for first in (True, False)]
    return [pattern for pattern in patterns if pattern and "%d" in pattern and not pattern.startswith("%Y%d")]


def _spelt(frame: pd.DataFrame, name: str) -> Any:
    return frame.columns[locate_columns(frame.columns.tolist(), [name])[name]]


def _first_dates(frame: pd.DataFrame, date: str, subject: str | None, earlier: pd.DataFrame | None) -> Any:
    """Each row's origin. Persons who are in the `earlier` frame keep the one that they had there."""
    if subject is None:
        raise InputError('origin="first" needs the person column. Name it, as in subject="id".')

    def by_person(table: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
        person, ids = clean_ids(table[_spelt(table, subject)], subject)
        first = table[_spelt(table, date)].groupby(person).min()
        return person, first.reindex(range(len(ids))).set_axis(ids.astype(str))

    person, first = by_person(frame)
    if earlier is not None:
        first = by_person(earlier)[1].reindex(first.index).fillna(first)
    return pd.Series(first.array.take(person, allow_fill=True), index=frame.index)
