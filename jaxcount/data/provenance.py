"""What a frame remembers, in its `attrs`, of how it was read: value labels, dates and blanked codes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxcount.data.cells import MissingCodes
from jaxcount.data.names import fold
from jaxcount.data.wording import show
from jaxcount.errors import InputError


class _Facts(dict[str, dict[str, Any]]):
    """By column; never changed. pandas deep-copies `attrs` at every step, too slow for a wide survey."""

    def __deepcopy__(self, memo: object) -> "_Facts":
        return self


def remember(frame: pd.DataFrame, name: object, **facts: Any) -> None:
    """Facts are plain JSON, because pandas writes `attrs` to Parquet."""
    known = frame.attrs.get("jaxcount", {})
    frame.attrs = {**frame.attrs, "jaxcount": _Facts({**known, fold(name): recall(frame, name) | facts})}


def recall(frame: pd.DataFrame, name: object) -> dict[str, Any]:
    return frame.attrs.get("jaxcount", {}).get(fold(name), {})


def apply_labels(frame: pd.DataFrame, name: str, labels: Mapping[Any, str]) -> None:
    """Make a column a factor, in the order of its codes, if all of its values have labels.

    Labels on some values only, such as 0 for "none", annotate a quantity.
    """
    used = sorted(frame[name].dropna().unique().tolist())
    if len(used) < 2 or not all(code in labels for code in used):
        return
    shared = Counter(labels[code] for code in used)
    levels = {
        code: labels[code] if shared[labels[code]] == 1 else f"{labels[code]} ({show(code)})" for code in used
    }
    frame[name] = pd.Categorical(frame[name].map(levels), categories=list(levels.values()))
    remember(frame, name, codes={level: code for code, level in levels.items()})


def level_codes(frame: pd.DataFrame, name: str) -> dict[str, Any]:
    """The code of each level, if the column is still the factor that its value labels made."""
    codes = recall(frame, name).get("codes", {})
    dtype = frame[name].dtype if codes else None
    return codes if isinstance(dtype, pd.CategoricalDtype) and set(dtype.categories) <= set(codes) else {}


def model_column(frame: pd.DataFrame, name: str, missing: MissingCodes, numeric: bool) -> pd.Series:
    """A labelled column gives its codes where numbers are needed, and `missing` may name either."""
    column, codes = frame[name], level_codes(frame, name)
    if not codes:
        return column
    levels = column.cat.categories
    kept = [level for level in levels if not (missing.covers(level) or missing.covers(str(codes[level])))]
    column = column.cat.set_categories(kept)
    return column.astype(object).map(codes) if numeric else column


def check_ids_intact(frame: pd.DataFrame, subject: str) -> None:
    if recall(frame, subject).get("blanked") and frame[subject].isna().any():
        raise InputError(
            f"`{subject}` lost an id that equals a missing code. Pass subject={subject!r} to jc.read."
        )


def column_notes(source: pd.DataFrame, used: Mapping[str, Any]) -> list[str]:
    notes = []
    for name, values in used.items():
        if note := recall(source, name).get("note"):
            notes.append(note)
        if isinstance(values, pd.Categorical) and len(level_codes(source, name)) > 2:
            notes.append(f"`{name}` has value labels, so it is a factor. For its codes, write I({name}).")
    return notes
