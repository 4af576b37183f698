"""Any accepted kind of data as one pandas frame."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcount.data.combined import combined_ids, members_of
from jaxcount.data.formats import read_file
from jaxcount.data.layout import FileOptions
from jaxcount.data.names import locate_columns
from jaxcount.errors import InputError


def load_table(
    data: Any, wanted: Sequence[str], subject: str | None, options: FileOptions | None = None
) -> pd.DataFrame:
    """A new frame with all of the data, in which each wanted column appears once, under that spelling.

    A `subject` such as "site:id" becomes a column, if the data have its members.
    """
    if subject and ":" in subject:
        table = load_table(data, [name for name in wanted if name != subject], None, options)
        if len(members := members_of(subject, table)) > 1:
            table[subject] = combined_ids(table, members)
        data = table
    if isinstance(data, str | os.PathLike):
        data = read_file(Path(data).expanduser(), wanted, subject, options or FileOptions())
    table = data.copy(deep=False) if isinstance(data, pd.DataFrame) else _from_other_library(data)
    present = table.columns.tolist()
    in_index = [name for name in wanted if name in table.index.names and name not in present]
    if in_index:
        raise InputError(f"`{in_index[0]}` is in the frame's index, not a column. Pass data.reset_index().")
    spelling = {place: name for name, place in locate_columns(present, wanted).items()}
    if any(present[place] != name for place, name in spelling.items()):
        table.columns = pd.Index([spelling.get(place, name) for place, name in enumerate(present)])
    return table


def _from_other_library(data: Any) -> pd.DataFrame:
    """Converts column by column, to keep long ids and the order of levels."""
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(f"`data` must be a pandas or polars frame or a path, not {type(data).__name__}.")
    columns: dict[str, Any] = {}
    for column in frame.iter_columns():
        dtype = column.dtype
        if isinstance(dtype, nw.Enum):
            columns[column.name] = pd.Categorical(column.to_list(), categories=list(dtype.categories))
        elif dtype == nw.Categorical:
            columns[column.name] = pd.Categorical(column.to_list())
        elif dtype.is_integer() and column.null_count():
            # Through NumPy these would become floats, which merges long ids.
            columns[column.name] = pd.array(column.to_list())
        else:
            columns[column.name] = column.to_list() if dtype.is_nested() else column.to_numpy()
    return pd.DataFrame(columns)
