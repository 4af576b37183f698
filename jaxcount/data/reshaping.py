"""From one row for each person to one for each person and occasion."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import MissingCodes, clean_ids, parse_number
from jaxcount.data.labels import apply_labels, model_column, stored_codes, value_labels
from jaxcount.data.names import fold
from jaxcount.data.occasions import match_occasions
from jaxcount.data.provenance import remember
from jaxcount.data.wording import show
from jaxcount.errors import InputError

Wide = str | Sequence[str] | Mapping[str, str | Sequence[str]]

_COLUMNS_SHOWN = 12


def variables(wide: Wide) -> Mapping[str, str | Sequence[str]]:
    if isinstance(wide, Mapping):
        return wide
    return {stem: stem for stem in ([wide] if isinstance(wide, str) else wide)}


def to_long(
    frame: pd.DataFrame, wide: Wide, subject: str, time: str, times: Sequence[float] | None, sets: Any = 0
) -> pd.DataFrame:
    """Sorted by person, in the given order, and then by occasion. Empty occasions keep their rows.

    `sets` is each row's number among stacked imputations.
    """
    _check_one_row_each(frame, subject, sets)
    present = frame.columns.tolist()
    places, occasions = match_occasions(variables(wide), present)
    stacked = {place for columns in places.values() for place in columns.values()}
    others = [place for place in range(len(present)) if place not in stacked]
    for name in (time, *places):
        if fold(name) in (fold(present[place]) for place in others):
            raise InputError(
                f"Reshaping makes a column `{name}`, and the data have one. Give it another name, "
                + ('as in time="occasion".' if name == time else f'as in wide={{"y": "{name}*"}}.')
            )

    person = np.repeat(np.arange(len(frame)), len(occasions))
    occasion = np.tile(np.arange(len(occasions)), len(frame))
    long = frame.iloc[person, others].reset_index(drop=True)
    values = _times(times, occasions)
    long[time] = values[occasion]
    for name, columns in places.items():
        sources = [present[columns[key]] if key in columns else None for key in occasions]
        cells, labels = _stack(frame, name, sources)
        long[name] = cells.array.take(occasion * len(frame) + person)
        if labels:
            apply_labels(long, name, labels)
        remember(long, name, note=_origins(name, sources, time, values))
    # Messages quote these, so they lead back to the cell in the user's file.
    rows = frame.index.to_flat_index().astype(str)
    long.index = rows[person] + pd.Index([f", wave {wave + 1}" for wave in range(len(occasions))])[occasion]
    return long


def _origins(name: str, sources: list[Any], time: str, times: np.ndarray) -> str:
    pairs = [f"`{source}` at {show(at)}" for source, at in zip(sources, times, strict=True) if source]
    shown = pairs if len(pairs) <= _COLUMNS_SHOWN else [*pairs[: _COLUMNS_SHOWN - 2], "...", pairs[-1]]
    return f"By `{time}`, `{name}` comes from {', '.join(shown)}."


def _check_one_row_each(frame: pd.DataFrame, subject: str, sets: Any) -> None:
    person, ids = clean_ids(frame[subject], subject)
    keys = np.where(person < 0, -1, person + len(ids) * sets)
    again = pd.Series(keys).duplicated().to_numpy() & (person >= 0)
    if again.any():
        first, second = frame.index[keys == keys[again.argmax()]][:2]
        raise InputError(
            f"Wide data have one row for each person, but {subject} {show(ids[person[again.argmax()]])} is "
            f"in rows {first} and {second}. Remove one, or leave out `wide` if the data are long already. "
            "For stacked imputations, name the column that numbers them with `imputation`."
        )


def _times(times: Sequence[float] | None, occasions: list[float]) -> np.ndarray:
    given = np.atleast_1d(np.asarray(occasions if times is None else times, dtype=object))
    values = np.asarray(pd.to_numeric(given.ravel(), errors="coerce"), dtype=float)
    if len(values) != len(occasions) or not np.isfinite(values).all():
        raise InputError(f"`times` is {times!r}; it must be {len(occasions)} numbers, one for each occasion.")
    return values.astype(np.int64) if (values == np.rint(values)).all() else values


def _stack(frame: pd.DataFrame, name: str, sources: list[Any]) -> tuple[pd.Series, dict[Any, str]]:
    """The columns end to end, labelled ones as their codes; and the labels of those codes."""
    columns = {source: stored_codes(frame, source) for source in filter(None, sources)}
    labels = _shared_labels(frame, name, columns)
    if labels is None:
        columns = {source: model_column(frame, source, MissingCodes.parse(()), True) for source in columns}
    # An empty column takes the others' type, so that it does not turn dates or factors into objects.
    filled = {source: column for source, column in columns.items() if column.notna().any()}
    empty = (
        next(iter((filled or columns).values())).iloc[:0].reset_index(drop=True).reindex(range(len(frame)))
    )
    return pd.concat([filled.get(source, empty) for source in sources], ignore_index=True), labels or {}


def _shared_labels(frame: pd.DataFrame, name: str, columns: dict[Any, pd.Series]) -> dict[Any, str] | None:
    """None where each occasion codes its numbers in its own way, as after Stata's `encode`."""
    labels: dict[Any, str] = {}
    unused: dict[Any, str] = {}
    for source, codes in columns.items():
        own = value_labels(frame, source)
        used = set(codes.dropna()) if own else set()
        for code, level in own.items():
            if code not in used:
                unused.setdefault(code, level)
            elif labels.setdefault(code, level) != level:
                if not np.isnan(parse_number(level.strip())):
                    return None
                raise InputError(
                    f"The code {show(code)} of `{name}` means {level!r} in `{source}`, but {labels[code]!r} "
                    "on an earlier occasion. Code all occasions alike."
                )
    return unused | labels
