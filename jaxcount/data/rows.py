"""The rows that a model uses: one mask over all of its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from jaxcount.data.cells import MissingCodes, clean_column, clean_ids
from jaxcount.data.codes import code_notes
from jaxcount.data.provenance import check_ids_intact, column_notes, model_column
from jaxcount.data.tables import load_table
from jaxcount.data.wording import counted, show
from jaxcount.errors import InputError


@dataclass(frozen=True)
class Rows:
    source: pd.DataFrame
    """All of the user's rows and columns, with the model's columns under the model's spelling."""
    frame: pd.DataFrame
    """The kept rows of the wanted columns, each float64 or Categorical. Errors quote its index."""
    positions: np.ndarray
    """Where each kept row is in `source`."""
    person: np.ndarray
    """Each kept row's position in `subjects`."""
    subjects: pd.Index
    """The sorted ids. Without a subject column, the kept rows' labels."""
    notes: tuple[str, ...]

    @cached_property
    def columns(self) -> dict[str, np.ndarray | pd.Categorical]:
        """Those of `frame`, whose own indexing costs more than a pass over a few thousand rows."""
        return {str(name): cast(Any, column.values) for name, column in self.frame.items()}

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Where each person's first kept row is in `frame`."""
        first = np.full(len(self.subjects), len(self.person))
        np.minimum.at(first, self.person, np.arange(len(self.person)))
        return first


def select_rows(
    data: Any,
    columns: Sequence[str],
    *,
    numeric: Sequence[str] = (),
    subject: str | None = None,
    missing: Sequence[float | str] = (),
    optional: Sequence[str] = (),
) -> Rows:
    """Clean the model's columns and keep the rows that are complete in `columns` and the subject.

    `data` is a pandas or polars frame, or a file's path. `numeric` columns must be numbers.
    `optional` columns may stay NaN and drop no row. `missing` codes do not apply to the subject.
    """
    wanted = list(dict.fromkeys([*columns, *optional, *numeric]))
    ids_too = wanted if subject is None or subject in wanted else [*wanted, subject]
    source = load_table(data, ids_too, subject)
    if len(source) == 0:
        raise InputError("The data have no rows.")
    labels = source.index if source.index.is_unique else pd.RangeIndex(len(source))

    codes, no_codes = MissingCodes.parse(missing), MissingCodes.parse(())
    cleaned = {}
    for name in wanted:
        own = no_codes if name == subject else codes
        column = model_column(source, name, own, name in numeric)
        cleaned[name] = clean_column(column, name, labels, own, name in numeric)
    gaps = {name: pd.isna(cleaned[name]) for name in wanted if name in columns or name not in optional}
    if subject is not None:
        check_ids_intact(source, subject)
        person, subjects = clean_ids(model_column(source, subject, no_codes, numeric=True), subject)
        gaps[subject] = person < 0
    gaps = {name: gap for name, gap in gaps.items() if gap.any()}

    notes = []
    positions = np.arange(len(source))
    if gaps:
        dropped = np.logical_or.reduce(list(gaps.values()))
        positions = np.flatnonzero(~dropped)
        if len(positions) == 0:
            raise InputError(
                f"No rows are left, because each has a missing value ({_by_column(gaps)}). "
                "Check these columns and the codes given as missing."
            )
        notes.append(
            f"Dropped {len(source) - len(positions):,} of {counted(len(source), 'row')} with missing values "
            f"({_by_column(gaps)}; first: row {labels[int(dropped.argmax())]})."
        )
        labels = labels[positions]
        cleaned = {name: values[positions] for name, values in cleaned.items()}

    if subject is None:
        person, subjects = np.arange(len(positions)), labels
    elif gaps:
        person = person[positions]
        remains = np.bincount(person, minlength=len(subjects)) > 0
        if not remains.all():
            lost = subjects[~remains]
            notes.append(
                f"Dropped {counted(len(lost), 'person')} with no complete row "
                f"(first: {subject} {show(lost[0])})."
            )
            person, subjects = (np.cumsum(remains) - 1)[person], subjects[remains]

    frame = pd.DataFrame({name: _used(values) for name, values in cleaned.items()}, index=labels, copy=False)
    notes += [*code_notes(cleaned, labels), *column_notes(source, cleaned)]
    return Rows(source, frame, positions, person, subjects, tuple(notes))


def _by_column(gaps: Mapping[str, np.ndarray]) -> str:
    return ", ".join(f"{int(gap.sum()):,} in `{name}`" for name, gap in gaps.items())


def _used(values: np.ndarray | pd.Categorical) -> np.ndarray | pd.Categorical:
    """Without the levels that no kept row has, each of which would make the design singular."""
    if isinstance(values, np.ndarray):
        return values
    uses = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)[1:]
    return values if uses.all() else values.remove_unused_categories()
