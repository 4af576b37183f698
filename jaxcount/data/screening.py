"""The checks for data that could be fitted but may not say what the user means.

They are for the user's own data, once, before a fit. Studies, bootstraps and saved fits never meet them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxcount.data import doubts, spellings
from jaxcount.data.carrying import is_typed_once
from jaxcount.data.cells import clean_ids
from jaxcount.data.clashes import check_general_codes
from jaxcount.data.codes import suspect_codes
from jaxcount.data.declared import EVERY_COLUMN, argument, by_column
from jaxcount.data.names import locate_columns
from jaxcount.data.panel import check_panel
from jaxcount.data.provenance import TABLE, made_time, recall, remember
from jaxcount.data.rows import Rows
from jaxcount.data.times import comparable, guess_time, name_words, names_time
from jaxcount.data.totals import summing_person
from jaxcount.data.wording import show
from jaxcount.errors import InputError


@dataclass(frozen=True)
class Roles:
    """How the model uses the columns."""

    # Those with a value on each row.
    outcomes: Sequence[str] = ()
    # The outcomes, distal ones too, that are counts or binary.
    counts: Collection[str] = ()
    # Those of terms, as against offsets and weights.
    predictors: Sequence[str] = ()
    # Those that a formula makes numbers, as in I(x), or factors, as in C(x).
    numbers: Collection[str] = ()
    factors: Collection[str] = ()


def screen(rows: Rows, roles: Roles, time: str | None = None, repeats: bool = False) -> Rows:
    """The same rows, with their time column and any further notes."""
    present = rows.source.columns.tolist()
    for name in {*by_column(rows.missing), *by_column(rows.real)} - {EVERY_COLUMN}:
        locate_columns(present, [name])
    rows = replace(rows, time=_checked_time(rows, time, roles) if time else made_time(rows.source))
    likely = rows.time or guess_time(rows, roles.predictors, roles.outcomes)
    # Without persons, only its name can show a time. An age of 99 is no planned visit.
    times = (
        [likely] if likely else [name for name in roles.predictors if not rows.subject and names_time(name)]
    )
    times = [name for name in times if name == rows.time or "age" not in name_words(name)]

    check_general_codes(rows, times)
    if rows.subject is not None:
        _check_ids(rows, likely)
    for name in roles.outcomes:
        if isinstance(rows.columns[name], np.ndarray):
            _check_totals(rows, name)
    notes = screen_columns(rows, roles, times)
    if not (repeats or recall(rows.source, TABLE).get("repeats")):
        notes += check_panel(rows, roles.outcomes[0], likely, named=time is not None)
    return replace(rows, notes=(*rows.notes, *notes))


def screen_columns(rows: Rows, roles: Roles, times: Collection[str] = ()) -> list[str]:
    """The checks that look at one column at a time. Gives their notes."""
    notes = []
    for name, values in rows.columns.items():
        if name == rows.subject:
            continue
        doubts.check_missing_labels(rows, name)
        if isinstance(values, pd.Categorical):
            doubts.check_decoded(rows, name, values.categories)
            doubts.check_words(rows, name, values)
            spellings.check_levels(rows, name, values)
        elif name in roles.numbers or name not in roles.factors:
            if name in roles.predictors and name not in roles.numbers:
                doubts.check_stray_codes(rows, name)
            notes += doubts.check_numbers(rows, name, name in roles.counts, name in times)
    return notes


def vouch_for(frame: pd.DataFrame, rows: Rows, roles: Roles) -> None:
    """Mark in a simulated frame just what `screen` would doubt, so that later edits are still checked."""
    for name, values in rows.columns.items():
        if isinstance(values, np.ndarray):
            real: list[float] = [*suspect_codes(values, rows.person, name in roles.counts).improbable]
            if name in roles.outcomes and summing_person(values, rows.person) is not None:
                real.append(float(values.max()))
            if real:
                remember(frame, name, real=real)
    time = made_time(frame) or guess_time(rows, roles.predictors, roles.outcomes)
    try:
        check_panel(rows, roles.outcomes[0], time, named=False)
    except InputError:
        remember(frame, TABLE, repeats=True)


def _checked_time(rows: Rows, time: str, roles: Roles) -> str:
    """As the data spell it."""
    present = rows.source.columns.tolist()
    name = present[locate_columns(present, [time])[time]]
    if name == rows.subject or name in roles.outcomes:
        raise InputError(f"`time` is {time!r}; it must be the column of times, not the id or the outcome.")
    if name not in rows.columns:
        rows.other([name])
    return name


def _check_ids(rows: Rows, time: str | None) -> None:
    name = str(rows.subject)
    if len(rows.subjects) == len(rows.person) < len(rows.source):
        person = clean_ids(rows.source[name], name)[0]
        # Rows that are empty altogether are no sign of it.
        if is_typed_once(
            person[rows.source[list(rows.columns)].notna().any(axis=1).to_numpy() | (person >= 0)]
        ):
            raise InputError(
                f"`{name}` is empty in {np.count_nonzero(person < 0):,} of {len(person):,} rows, and no id "
                "occurs twice. If each was typed once for several rows, fill it in on all of them; otherwise "
                "remove the rows without one."
            )
    if rows.subjects.dtype.kind == "O":
        doubts.check_decoded(rows, name, rows.subjects)
        spellings.check_ids(rows, None if time is None else comparable(rows, time))


def _check_totals(rows: Rows, name: str) -> None:
    y = np.asarray(rows.columns[name])
    y = np.nan_to_num(y) if np.isnan(y.sum()) else y
    # `argmax` would copy a column that is read-only.
    top = int((y == y.max()).argmax())
    if y[rows.person == rows.person[top]].sum() < 0.49 * y.sum() or y[top] in rows.vouched_numbers(name):
        return
    # The sums include the rows that the model dropped.
    whole = rows.of_source([name])
    found = summing_person(np.asarray(whole.columns[name]), whole.person)
    if found is not None and whole.subjects[found] == rows.subjects[rows.person[top]]:
        who = f"{rows.subject} {show(whole.subjects[found])}" if rows.subject else "one row"
        raise InputError(
            f"The `{name}` of {who} (row {rows.frame.index[top]}) adds up to that of all others together, as "
            "in a summary row of totals. Remove it; if it is real, pass "
            f"{argument('real', name, [float(y[top])])}."
        )
