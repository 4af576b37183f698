"""The layout of a table: its header, its separator and its records."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcount.data.declared import Codes
from jaxcount.data.names import fold
from jaxcount.data.wording import counted
from jaxcount.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 100
_QUALTRICS_TEXTS = ("Response ID", "ResponseID", "Start Date", "Recorded Date", "Duration (in seconds)")


@dataclass(frozen=True)
class FileOptions:
    """What a file cannot say about itself."""

    names: tuple[str, ...] = ()
    sheet: str | int | None = None
    decimal: str | None = None
    encoding: str | None = None
    format: str | None = None
    real: Codes = ()
    # Whether any column may be used later, so that all of them need care.
    whole: bool = False


def find_header(lines: Sequence[str], wanted: Sequence[str]) -> tuple[int, str]:
    """The header's position among a file's first lines, and the separator."""

    def score(line: str) -> tuple[int, int]:
        bare = line.replace('"', "")
        # A title may mention the names in a sentence, so whole cells outrank words.
        return count_names(re.split(f"[{_SEPARATORS}]", bare), wanted), count_names(bare.split(), wanted)

    best = max(lines, key=score)
    if score(best)[0] or score(best)[1] > 1:
        return lines.index(best), find_separator(best, wanted)
    separator = guess_separator(lines)
    rows = [next(split_records(line, separator), []) for line in lines]
    is_short_by_one = len(rows[0]) > 1 and has_row_names(lines[1:], separator, len(rows[0]))
    return 0 if is_short_by_one else header_row(rows, wanted), separator


def count_names(cells: Iterable[object], wanted: Sequence[str]) -> int:
    return len({fold(cell) for cell in cells} & {fold(name) for name in wanted})


def header_row(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """Of the rows with most of the wanted names, the first that is as full as the data. A title is not."""
    # The first cell always counts, since a column of row names has no heading.
    filled = [1 + sum(bool(cell.strip()) for cell in row[1:]) if "".join(row).strip() else 0 for row in rows]
    usual = statistics.median_high([count for count in filled if count] or [0])
    return max(range(len(rows)), key=lambda row: (count_names(rows[row], wanted), filled[row] >= usual))


def survey_rows(rows: Sequence[Sequence[str]]) -> int:
    """How many of the rows under the header are Qualtrics' question texts and import ids."""
    marked = [
        any(cell.startswith('{"ImportId"') for cell in row) or bool(count_names(row, _QUALTRICS_TEXTS))
        for row in rows[:2]
    ]
    return max((number for number, mark in enumerate(marked, 1) if mark), default=0)


def has_row_names(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether each line starts with a name that has no heading, as R's `write.table` writes by default."""
    rows = [row for line in lines if (row := next(split_records(line.rstrip(" "), separator), []))]
    if not rows or any(len(row) != width + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    if len({row[0] for row in rows}) < len(rows):
        return False
    if all(line.startswith('"') for line in lines if line) and separator != ",":
        return True
    # Otherwise the first cell could be an id, with a heading forgotten or a decimal comma further on. It is
    # not if the ids come next, each in one run of rows.
    runs = [cell for cell, _ in groupby(row[1] for row in rows)]
    numbered = all(row[0].isdigit() for row in rows) and (separator != "," or lines[0].startswith('"'))
    return numbered and len(runs) == len(set(runs)) > 2


def guess_separator(lines: Sequence[str]) -> str:
    """The mark that cuts most lines into the same number of cells. Commas, being decimal too, rank low."""

    def agreeing(separator: str) -> int:
        widths = Counter(len(next(split_records(line.strip(" "), separator), [])) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;|, ", key=agreeing)
    return best if agreeing(best) else ","


def find_separator(header: str, wanted: Sequence[str]) -> str:
    if fold(header.replace('"', "")) in map(fold, wanted) or len(re.split(f"[{_SEPARATORS} ]", header)) == 1:
        return ","
    # Only marks beside the model's names count, so the comma in "weight, kg" is not taken for one.
    names = "|".join(re.escape(name) for name in wanted)
    bordering = [
        mark
        for mark in _SEPARATORS
        if re.search(rf'[{mark}][ "]*(?:{names})\b|\b(?:{names})[ "]*[{mark}]', header, re.IGNORECASE)
    ]
    candidates = bordering or [mark for mark in _SEPARATORS if mark in header] or [" "]
    return csv.Sniffer().sniff(header, "".join(candidates)).delimiter


def split_records(text: str, separator: str) -> "Reader":
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def number_lines(
    body: bytes, separator: str, width: int, first_line: int, path: Path, named: bool
) -> range | list[int]:
    """The line on which each record starts. Refuses a record whose cells may be in the wrong columns.

    `named` says that the user gave the columns' names.
    """
    others = bytes(set(range(256)) - set(f'{separator}\n"'.encode()))
    # Quotes cancel in pairs unless they enclose a separator or a line end.
    skeleton = body.translate(None, others).replace(b'""', b"") + (b"" if body.endswith(b"\n") else b"\n")
    n_lines = len(skeleton) // width
    if separator != " " and skeleton == f"{separator * (width - 1)}\n".encode() * n_lines:
        return range(first_line, first_line + n_lines)

    lines: list[int] = []
    line = first_line
    records = split_records(body.decode(), separator)
    for cells in records:
        if len(cells) != width and "".join(cells[width:] if len(cells) > width else cells).strip():
            remedy = (
                f"Put quotation marks around any value that contains {separator!r}, such as a decimal comma."
                if len(cells) > width
                else "Give every column a cell, even an empty one, or remove the line if it is not data."
            )
            if named and not lines:
                remedy = (
                    "List every column in `names`. If the values stand in fixed columns, give their widths, "
                    'as in format="F3.0, 4F2.0" (--format).'
                )
            raise InputError(
                f"Line {line} of {path} has {counted(len(cells), 'cell')} for {width} column names: "
                f"{separator.join(cells)[:80]!r}. {remedy}"
            )
        lines.append(line)
        line = first_line + records.line_num
    return lines
