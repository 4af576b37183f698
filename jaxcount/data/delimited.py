"""Reading delimited text. The model's column names show which line is the header."""

import csv
import io
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount.data.cells import BLANKS
from jaxcount.data.layout import (
    HEADER_SEARCH_LINES,
    FileOptions,
    find_header,
    guess_separator,
    number_lines,
    split_records,
)
from jaxcount.data.names import locate_columns
from jaxcount.data.typed import check_header, read_ids, tidy
from jaxcount.errors import InputError

# A table has too little prose to tell one 8-bit code page from another, so only the commonest is offered.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAVE_AS_CSV = "Save it as CSV in UTF-8, or read it in Python and pass the frame."
_CACHED_BYTES = 1 << 17


def read_utf8(path: Path) -> bytes:
    """A text file's contents, with every line ended by a line feed."""
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    # ASCII is UTF-8 already, and detecting that would cost half as much as parsing it.
    if not text.isascii() or b"\0" in text:
        import chardet

        encoding = chardet.detect(text, max_bytes=len(text) + 1, include_encodings=_ENCODINGS)["encoding"]
        try:
            text = text.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
        except UnicodeError:
            raise InputError(f"{path} is not text in a known encoding. {_SAVE_AS_CSV}") from None
        if b"\0" in text:
            raise InputError(f"{path} holds null characters, so it is damaged or is not text. {_SAVE_AS_CSV}")
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
    # Mplus and other old programs end a file with Ctrl-Z.
    return text.removesuffix(b"\x1a")


def read_delimited(
    path: Path, wanted: Sequence[str], subject: str | None, options: FileOptions
) -> pd.DataFrame:
    """Every column of the file, indexed by line number."""
    text = read_utf8(path)
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    top = [line.decode().removesuffix("\n") for line in islice(io.BytesIO(text), HEADER_SEARCH_LINES)]
    try:
        if options.names:
            skipped, separator, names = 0, guess_separator(top), list(options.names)
        else:
            header, separator = find_header(top, wanted)
            skipped = header + 1
            names = [name.strip() for name in next(split_records(top[header], separator), [])]
            check_header(names, path)
        body = text[sum(len(line.encode()) + 1 for line in top[:skipped]) :]
        if separator == " ":
            body = body.replace(b"\t", b" ")
            names = names if names[-1] else names[:-1]
        places = locate_columns(names, wanted)
        if not body or body.isspace():
            raise InputError(f"{path} has a header but no rows.")
        lines = number_lines(body, separator, len(names), skipped + 1, path)
        decimal = options.decimal or ("," if separator == ";" else ".")
        frame = _parse(body, separator, decimal, len(names), places[subject] if subject else None, options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"{path} is not a well-formed table. Look for a quotation mark that is never closed ({error})."
        ) from None
    frame.index = pd.Index(lines)
    return tidy(frame, names, wanted, subject, decimal, options.whole, path)


def _parse(
    body: bytes, separator: str, decimal: str, width: int, subject_place: int | None, options: FileOptions
) -> pd.DataFrame:
    # pandas takes the table's width from its first line, which may be blank in the file.
    table = f"{separator.join(map(str, range(width)))}\n".encode() + body

    def read(places: Sequence[int], dtype: type | None = None, in_chunks: bool = True) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(table),
            sep=separator,
            usecols=list(places),
            dtype=dtype,
            index_col=False,
            decimal=decimal,
            keep_default_na=False,
            na_values=list(BLANKS),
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


def _has_leading_zero(table: bytes) -> bool:
    """Whether any number in the file starts as 007 does."""
    characters = np.frombuffer(table, dtype=np.uint8)
    for start in range(0, len(characters), _CACHED_BYTES):
        block = characters[start : start + _CACHED_BYTES + 2]
        digit = block - ord("0") < 10
        inside_number = digit | (block == ord("."))
        if (~inside_number[:-2] & (block[1:-1] == ord("0")) & digit[2:]).any():
            return True
    return False
