"""The arguments `missing` and `real`: values for every column, or by column."""

import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxcount.data.names import fold

Codes = Sequence[float | str] | Mapping[str, Sequence[float | str]]

EVERY_COLUMN = "*"


def by_column(codes: Codes) -> dict[str, list[str]]:
    """As text, with those for all columns under `EVERY_COLUMN`."""
    table = codes if isinstance(codes, Mapping) else {EVERY_COLUMN: codes}
    words = {
        str(name): [str(code).strip() for code in np.asarray(own, object).ravel()]
        for name, own in table.items()
    }
    return {name: own for name, own in words.items() if own}


def simplest(table: Mapping[str, list]) -> list | dict[str, list]:
    """The inverse of `by_column`."""
    return dict(table) if table.keys() - {EVERY_COLUMN} else table.get(EVERY_COLUMN, [])


def codes_of(codes: Codes, name: object, general: bool = True) -> list[str]:
    """Those that apply to one column. Without `general`, only those that name it."""
    return [
        word
        for column, words in by_column(codes).items()
        if (general if column == EVERY_COLUMN else fold(column) == fold(name))
        for word in words
    ]


def argument(keyword: str, name: str, values: Iterable[object], named: bool = False) -> str:
    """What to type, in Python and on the command line. Only a long code is safe to give for all columns."""
    listed = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    if not named and all(isinstance(value, int) and abs(value) > 99 for value in listed):
        return f"{keyword}={listed} (--{keyword}={listed[0]})"
    option = f"{name}={listed[0]}"
    quoted = f'"{option}"' if " " in option or "'" in option else option
    return f"{keyword}={json.dumps({name: listed}, ensure_ascii=False)} (--{keyword} {quoted})"


def missing_or_real(name: str, values: Sequence[object]) -> str:
    return (
        f"If it means missing, pass {argument('missing', name, values)}; "
        f"if it is real, pass {argument('real', name, values)}."
    )
