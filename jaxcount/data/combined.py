"""Ids that are made of several columns, as "site:id" is where numbers restart in each site."""

from functools import reduce

import pandas as pd

from jaxcount.data.cells import clean_ids
from jaxcount.data.names import fold, locate_columns


def members_of(name: str, table: pd.DataFrame) -> list[str]:
    """The columns that it joins; or itself, if the table has no such columns."""
    members = name.split(":")
    return members if {*map(fold, members)} <= {*map(fold, table.columns)} else [name]


def combined_ids(table: pd.DataFrame, members: list[str]) -> pd.Series:
    """Such as "3:12". Empty where any member is."""
    places, words = locate_columns(table.columns.tolist(), members), []
    for name in members:
        codes, ids = clean_ids(table.iloc[:, places[name]], name)
        words.append(pd.Series(ids.astype(str).array.take(codes, allow_fill=True)))
    return reduce(lambda joined, own: joined + ":" + own, words).set_axis(table.index)
