"""Ids and levels that differ only in letter case, spacing or the width of their characters."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxcount.data.declared import argument
from jaxcount.data.rows import Rows
from jaxcount.data.wording import counted, show
from jaxcount.errors import InputError

_SPACING = re.compile("[\\s\u200b-\u200d\u2060\ufeff]")
# In AA, Aa and aa, the case is the meaning.
_GENOTYPE = re.compile(r"([a-z])\1")


def check_levels(rows: Rows, name: str, values: pd.Categorical) -> None:
    vouched = rows.vouched(name)
    for twins in _twins(values.categories, _plain):
        levels = values.categories[twins]
        if not (set(levels) & set(vouched) or _GENOTYPE.fullmatch(_plain(levels[0]))):
            raise _refusal(rows, name, "levels", levels, [values.codes == twin for twin in twins])


def check_ids(rows: Rows, time: np.ndarray | None) -> None:
    """Ids that share a time are different persons. So are 007 and 7, unless their times never meet."""
    name, ids = str(rows.subject), rows.subjects
    if ids.dtype.kind != "O" or rows.vouched(name, general=False):
        return
    groups = _twins(ids, _plain if time is None else _unpadded)
    if groups and time is not None:
        group_of = np.full(len(ids), -1)
        for number, twins in enumerate(groups):
            group_of[twins] = number
        cells = pd.DataFrame({"group": group_of[rows.person], "time": time, "person": rows.person})
        cells = cells[cells["group"] >= 0].dropna().drop_duplicates()
        meeting = set(cells["group"][cells.duplicated(["group", "time"])])
        # Where most such ids meet, the study tells its persons apart in this way.
        groups = (
            [] if len(meeting) >= len(groups) / 2 else [g for n, g in enumerate(groups) if n not in meeting]
        )
    if groups:
        raise _refusal(rows, name, "ids", ids[groups[0]], [rows.person == twin for twin in groups[0]])


def _plain(value: object) -> str:
    return _SPACING.sub("", unicodedata.normalize("NFKC", str(value))).casefold()


def _unpadded(value: object) -> str:
    return re.sub(r"(?<![\d.])0+(?=\d)", "", _plain(value))


def _twins(values: pd.Index, key: Callable[[object], str]) -> list[list[int]]:
    """The positions of the values that share a key."""
    groups: dict[str, list[int]] = {}
    for place, value in enumerate(values.tolist()):
        groups.setdefault(key(value), []).append(place)
    return [places for places in groups.values() if len(places) > 1]


def _refusal(rows: Rows, name: str, noun: str, twins: pd.Index, uses: list[np.ndarray]) -> InputError:
    first, second = (
        f"{show(twin)} ({counted(int(own.sum()), 'row')}, from row {rows.frame.index[int(own.argmax())]})"
        for twin, own in list(zip(twins, uses, strict=True))[:2]
    )
    return InputError(
        f"`{name}` has the {noun} {first} and {second}, which differ only in case, spacing or width. If they "
        f"are the same, spell them one way; if not, pass {argument('real', name, [str(twins[1])])}."
    )
