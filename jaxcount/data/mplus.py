"""Text files as Mplus describes them: lists of names, records over several lines, and fixed columns."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxcount.errors import InputError

_NUMBERED = re.compile(r"(.*?)(\d{1,4})(\D*)-\1(\d{1,4})\3", re.IGNORECASE)
_LETTERED = re.compile(r"(.*)([a-z])-\1([a-z])", re.IGNORECASE)
_GROUP = re.compile(r"(\d{0,3})\(([^()]*)\)")
_DESCRIPTOR = re.compile(r"(\d{0,4})(?:([FIEG])([1-9]\d{0,2})(?:\.(\d\d?))?|(X)|(/))|T([1-9]\d{0,4})")
_LONGEST_FORMAT = 1_000_000


class _Field(NamedTuple):
    line: int
    start: int
    stop: int
    decimals: int


def expand_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """y1-y3 stands for y1 y2 y3, and ya-yc for ya yb yc. A text may be a whole NAMES statement."""
    if isinstance(names, str):
        bare = re.sub(r"^\s*names\s*(?:=|are\b|is\b)|!.*", "", names, flags=re.IGNORECASE)
        names = re.sub(r"\s*-\s*", "-", re.sub("[,;]", " ", bare)).split()
    expanded = []
    for name in map(str, names or ()):
        if span := _NUMBERED.fullmatch(name):
            stem, first, end, last = span.groups()
            expanded += [f"{stem}{number:0{len(first)}}{end}" for number in range(int(first), int(last) + 1)]
        elif (span := _LETTERED.fullmatch(name)) and span[2] < span[3]:
            expanded += [span[1] + chr(letter) for letter in range(ord(span[2]), ord(span[3]) + 1)]
        else:
            expanded.append(name)
    return tuple(expanded)


def join_wrapped(
    text: bytes, separator: str, width: int, stated: bool, path: Path
) -> tuple[bytes, list[int]] | None:
    """One line for each record, and the line on which it began. None unless the records span lines."""
    mark = separator.encode()
    records: list[list[bytes]] = []
    starts, lengths = [], set()
    for number, line in enumerate(text.split(b"\n"), 1):
        cells = line.split() if mark.isspace() else line.strip().removesuffix(mark).split(mark)
        if not line.strip():
            continue
        if not records or len(records[-1]) == width:
            records.append([])
            starts.append(number)
        records[-1] += cells
        lengths.add(len(cells))
        if len(records[-1]) > width or (len(cells) == width and not stated):
            return None
    if len(records[-1]) < width or (lengths == {1} and not stated):
        return None
    if len(lengths) == 1 and not stated:
        raise InputError(
            f"Each line of {path} has {min(lengths)} values, and `names` lists {width}. If a record takes "
            f'{width // min(lengths)} lines, pass format="free" (--format free); otherwise correct `names`.'
        )
    return b"\n".join(map(mark.join, records)), starts


def cut_fixed(text: bytes, statement: str, width: int, path: Path) -> tuple[bytes, list[int]]:
    """The records with their cells between tabs, and the line on which each began."""
    fields, height = _fields(statement)
    if len(fields) != width:
        raise InputError(f"`format` describes {len(fields)} columns, and `names` lists {width}.")
    lines = text.decode().rstrip("\n").split("\n")
    if len(lines) % height:
        raise InputError(f"`format` gives each record {height} lines, and {path} has {len(lines):,} in all.")
    starts = range(0, len(lines), height)
    records = (
        "\t".join(_cell(lines[first + line][start:stop], decimals) for line, start, stop, decimals in fields)
        for first in starts
    )
    return "\n".join(records).encode(), [first + 1 for first in starts]


def _cell(text: str, decimals: int) -> str:
    """Digits with no point have `decimals` of them after an implied one."""
    text = text.strip()
    if not re.fullmatch(r"[-+]?\d+", text):
        return text
    return str(int(text) / 10**decimals if decimals else int(text))


def _fields(statement: str) -> tuple[list[_Field], int]:
    """Those of a Fortran format, and the number of lines in a record."""
    text = re.sub(r"^\s*FORMAT\s*(?:=|IS\b)|;", "", statement.upper())
    while (group := _GROUP.search(text)) and len(text) < _LONGEST_FORMAT:
        text = f"{text[: group.start()]},{f'{group[2]},' * int(group[1] or 1)}{text[group.end() :]}"
    fields, line, place = [], 0, 0
    for word in re.sub(r"(?<![\w.])\d+/|/", r" \g<0> ", text).replace(",", " ").split():
        if not (match := _DESCRIPTOR.fullmatch(word)):
            raise InputError(
                f'`format` holds {word[:20]!r}. Write it as in Mplus, such as "F3.0, 2X, 4F2.0", or "free".'
            )
        repeat, _, size, decimals, skip, next_line, tab = match.groups()
        for _ in range(int(repeat or 1)):
            if size:
                fields.append(_Field(line, place, place + int(size), int(decimals or 0)))
            line += bool(next_line)
            place = 0 if next_line else int(tab) - 1 if tab else place + (1 if skip else int(size))
    return fields, line + 1
