"""Tables that people type, in text files or spreadsheets: blank rows, totals, ids and decimal marks."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount.data.cells import BLANKS, parse_number, resembles_na
from jaxcount.data.declared import codes_of
from jaxcount.data.layout import FileOptions
from jaxcount.data.names import locate_columns
from jaxcount.data.totals import refuse_summary_row
from jaxcount.data.wording import offenders
from jaxcount.errors import InputError

_PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def check_header(names: Sequence[str], path: Path) -> None:
    if all(name in BLANKS or not np.isnan(parse_number(name.replace(",", "."))) for name in names):
        raise InputError(
            f'{path} has no header. Name its columns: jc.read(path, names="id time y"), '
            'or --names "id time y" on the command line.'
        )


def tidy(
    frame: pd.DataFrame,
    names: Sequence[str],
    wanted: Sequence[str],
    subject: str | None,
    decimal: str,
    whole: bool,
    path: Path,
) -> pd.DataFrame:
    """Name the columns of a frame that has them by position. With `whole`, all count as wanted."""
    # An integer column has no empty cell, so the file has no blank row.
    if not any(dtype == np.int64 for dtype in frame.dtypes):
        frame = frame.dropna(how="all")
    refuse_summary_row(frame, path)
    places = locate_columns(names, wanted)
    for place in range(len(names)) if whole else places.values():
        if frame[place].dtype.kind == "O" and place != places.get(subject or ""):
            frame[place] = _read_decimals(frame[place], names[place], decimal)
    kept = [place for place, name in enumerate(names) if name or frame[place].notna().any()]
    frame = frame if len(kept) == len(names) else frame[kept]
    return frame.set_axis([names[place] for place in kept], axis="columns")


def keeps_na(column: pd.Series, name: str, options: FileOptions) -> bool:
    """Whether NA stays text in a column whose other cells are these, because it may be a level."""
    return "NA" in codes_of(options.real, name) or resembles_na(column.dropna().unique())


def read_ids(column: pd.Series) -> pd.Series:
    """Integers if that merges no two ids and loses no leading zero; otherwise text."""
    codes, distinct = pd.factorize(column.to_numpy())
    words = [str(word).strip() for word in distinct]
    plain = [match[1] for word in words if (match := _PLAIN_INTEGER.fullmatch(word))]
    ids: pd.api.extensions.ExtensionArray = pd.array(words, dtype="string")
    if len(plain) == len(words) and len(set(plain)) == len(set(words)):
        ids = pd.array(np.array(plain, dtype=np.int64), dtype="Int64")
    return pd.Series(ids.take(codes, allow_fill=True), index=column.index)


def _read_decimals(column: pd.Series, name: str, decimal: str) -> pd.Series:
    """Numbers written with the other decimal mark than the one expected."""
    mark = "." if decimal == "," else ","
    words = {word: word.strip() for word in column.unique().tolist() if isinstance(word, str)}
    numbers = {
        word: bare for word, bare in words.items() if not np.isnan(parse_number(bare.replace(",", ".")))
    }
    marked = [word for word, bare in numbers.items() if mark in bare]
    grouped = [word for word in marked if _MAYBE_THOUSANDS.fullmatch(numbers[word])]
    both_marks = any({".": ",", ",": "."}[mark] in bare for bare in numbers.values())
    if grouped and (both_marks or len(grouped) == len(marked)):
        found = offenders(
            name, "ambiguous number", column.isin(grouped).to_numpy(), column.array, column.index
        )
        raise InputError(
            f"{found}: {mark!r} could mark decimals or thousands. "
            f'If decimals, say so: jc.read(path, decimal="{mark}"), or --decimal "{mark}". '
            "Otherwise save the file with no thousands separator."
        )
    if not any("," in bare for bare in numbers.values()):
        return column
    return column.map(lambda word: numbers[word].replace(",", ".") if word in numbers else word)
