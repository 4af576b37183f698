"""Reading delimited text. The model's column names show which line is the header."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.data.cells import BLANKS
from jaxcount.data.layout import (
    HEADER_SEARCH_LINES,
    FileOptions,
    find_header,
    guess_separator,
    has_row_names,
    number_lines,
    split_records,
    survey_rows,
)
from jaxcount.data.mplus import cut_fixed, join_wrapped
from jaxcount.data.names import locate_columns
from jaxcount.data.provenance import TABLE, remember
from jaxcount.data.text import read_utf8
from jaxcount.data.typed import check_header, keeps_na, read_ids, tidy
from jaxcount.errors import InputError

_CACHED_BYTES = 1 << 17


class _Table(NamedTuple):
    names: list[str]
    separator: str
    body: bytes
    # Where each record starts in the file.
    lines: Sequence[int]


def read_delimited(
    path: Path, wanted: Sequence[str], subject: str | None, options: FileOptions
) -> pd.DataFrame:
    """Every column of the file, indexed by line number."""
    text, code_page, is_verbatim = read_utf8(path, options.encoding)
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    try:
        table = _without_header(text, options, path) if options.names else _with_header(text, wanted, path)
        places = locate_columns(table.names, wanted)
        decimal = options.decimal or ("," if table.separator == ";" else ".")
        file = path if is_verbatim and path.is_file() else None
        frame = _parse(table, file, decimal, places[subject] if subject else None, options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"{path} is not a well-formed table. Look for a quotation mark that is never closed ({error})."
        ) from None
    frame.index = pd.Index(table.lines)
    frame = tidy(frame, table.names, wanted, subject, decimal, options.whole, path)
    if code_page:
        note = f"The file was read as {code_page}. If letters look wrong, give jc.read its `encoding`."
        remember(frame, TABLE, note=note)
    if not text.isascii() and "\ufffd".encode() in text:
        remember(frame, TABLE, decoded=True)
    return frame


def _top_lines(text: bytes) -> list[str]:
    return [line.decode().removesuffix("\n") for line in islice(io.BytesIO(text), HEADER_SEARCH_LINES)]


def _with_header(text: bytes, wanted: Sequence[str], path: Path) -> _Table:
    top = _top_lines(text)
    header, separator = find_header(top, wanted)
    names = [name.strip() for name in next(split_records(top[header], separator), [])]
    check_header(names, path)
    # A question's text may run over several lines.
    below = split_records("\n".join(top[header + 1 :]), separator)
    ends = [(cells, below.line_num) for cells in islice(below, 2)]
    extra = survey_rows([cells for cells, _ in ends])
    skipped = header + 1 + (ends[extra - 1][1] if extra else 0)
    body = text[sum(len(line.encode()) + 1 for line in top[:skipped]) :]
    if separator == " ":
        body = body.replace(b"\t", b" ")
        names = names if names[-1] else names[:-1]
    if has_row_names(top[skipped:], separator, len(names)):
        names = ["", *names]
    locate_columns(names, wanted)
    if not body or body.isspace():
        raise InputError(f"{path} has a header but no rows.")
    return _Table(names, separator, body, number_lines(body, separator, len(names), skipped + 1, path, False))


def _without_header(text: bytes, options: FileOptions, path: Path) -> _Table:
    names = list(options.names)
    is_free = str(options.format).strip(" ;").lower() == "free"
    if options.format is not None and not is_free:
        return _Table(names, "\t", *cut_fixed(text, options.format, len(names), path))
    top = _top_lines(text)
    separator = guess_separator(top)
    body = text.replace(b"\t", b" ") if separator == " " else text
    first = next(split_records(next(filter(str.strip, top), "").strip(" "), separator), [])
    is_short = len(list(filter(None, first))) < len(names) != len(first)
    if is_short and (joined := join_wrapped(body, separator, len(names), is_free, path)):
        return _Table(names, separator, *joined)
    return _Table(names, separator, body, number_lines(body, separator, len(names), 1, path, True))


def _parse(
    parts: _Table, file: Path | None, decimal: str, subject_place: int | None, options: FileOptions
) -> pd.DataFrame:
    """`file` holds the same text, if it is given."""
    names, separator, body, lines = parts
    width = len(names)
    # pandas takes the table's width from its first line. Only where that may be blank is a copy worth making.
    is_regular = isinstance(lines, range) and width > 1
    # pandas reads on several cores, but only all columns, and only from a path.
    file = file if is_regular and lines[0] <= 2 else None
    table = body if is_regular else f"{separator.join(map(str, range(width)))}\n".encode() + body

    def read(
        places: Sequence[int], dtype: type | None = None, in_chunks: bool = True, blanks: frozenset = BLANKS
    ) -> pd.DataFrame:
        return pd.read_csv(
            file or io.BytesIO(table),
            compression=None,
            skiprows=lines[0] - 1 if file else 0,
            sep=separator,
            header=None if is_regular else 0,
            usecols=None if is_regular and len(places) == width else list(places),
            dtype=dtype,
            index_col=False,
            decimal=decimal,
            keep_default_na=False,
            na_values=list(blanks),
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=in_chunks,
        ).set_axis(list(places), axis="columns")

    # Chunks are twice as fast, but a column that is text in only some of them must be read whole.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = read(range(width))
    for place in range(width):
        if frame[place].dtype == object and pd.api.types.infer_dtype(frame[place]).startswith("mixed"):
            frame[place] = read([place], in_chunks=False)[place]
        column = frame[place]
        is_doubtful = column.dtype.kind == "O" and column.hasnans and keeps_na(column, names[place], options)
        if is_doubtful and not _leaves_na_bare(body, column):
            frame[place] = read([place], str, blanks=BLANKS - {"NA"})[place]
    # Reading ids as text doubles the time, so it is done only where numbers could merge 007 and 7.
    if subject_place is not None:
        if frame[subject_place].dtype.kind != "i" or _has_leading_zero(table):
            frame[subject_place] = read_ids(read([subject_place], object)[subject_place])
    elif options.whole:
        # Any column may turn out to be the id. As text, it can still serve as a number.
        numbers = [place for place in range(width) if frame[place].dtype.kind in "if"]
        long = any(frame[place].abs().max() > 2**53 for place in numbers)
        if numbers and (long or _has_leading_zero(table)):
            for heading, column in read(numbers, str).items():
                if column.str.fullmatch(r"0\d+ *|\d{16,} *").any():
                    frame[heading] = column
    return frame


def _leaves_na_bare(body: bytes, column: pd.Series) -> bool:
    """R quotes text, so that its bare NA can only be a missing value."""
    return b'"NA"' not in body and all(f'"{word}"'.encode() in body for word in column.dropna().head(1))


def _has_leading_zero(table: bytes) -> bool:
    """Whether any number in the file starts as 007 does."""
    if re.match(rb"0\d", table):
        return True
    characters = np.frombuffer(table, dtype=np.uint8)
    for start in range(0, len(characters), _CACHED_BYTES):
        block = characters[start : start + _CACHED_BYTES + 2]
        digit = block - ord("0") < 10
        inside_number = digit | (block == ord("."))
        if (~inside_number[:-2] & (block[1:-1] == ord("0")) & digit[2:]).any():
            return True
    return False
