"""A missing code for all columns that is an ordinary value in one of them, as 9 is among months."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import MissingCodes
from jaxcount.data.codes import is_piled
from jaxcount.data.declared import EVERY_COLUMN, argument, by_column, codes_of
from jaxcount.data.labels import means_missing, model_column, value_labels
from jaxcount.data.provenance import recall
from jaxcount.data.rows import Rows
from jaxcount.data.wording import show
from jaxcount.errors import InputError


def standing(frame: pd.DataFrame, name: Any, codes: Sequence[float]) -> list[tuple[float, bool]]:
    """Each of the codes that the column holds, and whether it looks like an ordinary value there."""
    column, labels = frame[name], value_labels(frame, name)
    if labels:
        try:
            column = model_column(frame, name, MissingCodes.parse(()), numeric=True)
        except InputError:
            return []
    if column.dtype.kind in "bmM" or (column.dtype.kind in "iuf" and not column.isin(codes).any()):
        return []
    tally = (column if column.dtype.kind in "iuf" else column.astype(str)).value_counts()
    tally = tally.groupby(pd.to_numeric(tally.index, errors="coerce").to_numpy(float, na_value=np.nan)).sum()
    distinct, uses = tally.index.to_numpy(float), tally.to_numpy()
    others = distinct[~np.isin(distinct, codes)]

    def is_ordinary(code: float) -> bool:
        if code in labels:
            return not means_missing(labels[code])
        if len(others) < 2 or code < 0 <= others[0] or is_piled(code, tally[code], distinct, uses):
            return False
        # A schedule of a few visits widens towards its end.
        gaps = np.diff(others)
        step = max(1.5 * np.median(gaps), gaps.max() if len(gaps) < 12 and uses.min() > 4 else 0)
        return bool(others[0] - step <= code <= others[-1] + step)

    return [(code, is_ordinary(code)) for code in codes if code in tally.index]


def check_general_codes(rows: Rows, times: Collection[str]) -> None:
    """Refuse one that is ordinary in a column of the model, if it may have been meant for another."""
    source = rows.source
    codes = MissingCodes.parse(by_column(rows.missing).get(EVERY_COLUMN, [])).numbers

    def held(name: Any) -> dict[float, bool]:
        # `read` has blanked its own codes already.
        return dict(
            [*recall(source, name).get("general", []), *(standing(source, name, codes) if codes else [])]
        )

    used = {name: held(name) for name in rows.columns if name != rows.subject}
    for name, own in sorted(used.items(), key=lambda item: item[0] not in times):
        named = MissingCodes.parse(codes_of(rows.missing, name, general=False)).numbers
        for code in (code for code, ordinary in own.items() if ordinary and code not in named):
            meant = [other for other in used if other != name and code in used[other]]
            meant.sort(key=lambda other: used[other][code])
            meant = meant or [other for other in rows.other_columns if held(other).get(code) is False]
            if meant or name in times:
                raise InputError(
                    f"`missing` gives {show(code)} for every column, but it looks like an ordinary value of "
                    f"`{name}`, whose rows would be dropped. Name the columns in which it means missing, as "
                    f"in {argument('missing', str([*meant, 'column'][0]), [code], named=True)}."
                )
