"""Who was seen when, and how many of each class remain."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxcount.report import cells
from jaxcount.report.cells import labels, numbers
from jaxcount.report.document import Table

_MOST_TIMES = 13


def attrition_table(table: pd.DataFrame, time: str) -> Table:
    waves = [_shown(value) for value in table["time"]]
    if "time_to" in table:
        waves = [f"{first} to {_shown(last)}" for first, last in zip(waves, table["time_to"], strict=True)]
    columns = [
        labels(time, waves),
        numbers("Persons seen", table["persons"], cells.whole),
        numbers("Of all", table["share_seen"], cells.percent),
        numbers("Left for good", table["share_left"], cells.percent),
    ]
    note = "A person has left for good after their last fitted row."
    note += (
        " Rows are grouped into spans of time, so a visit far from the usual time may count in another."
        * ("time_to" in table)
    )
    return Table("Attrition by wave", columns, note)


def attrition_sentence(table: pd.DataFrame) -> str:
    absent, left = 1 - table["share_seen"].mean(), table["share_left"].iloc[-1]
    waves = f"{len(table):,} {'spans of time' if 'time_to' in table else 'waves'}"
    if absent < 1e-9:
        return f"Every person has a row in each of the {waves}."
    return (
        f"Over the {waves}, {cells.percent(absent)} of the persons' occasions have no row, and "
        f"{cells.percent(left)} of the persons have none in the last; see Attrition."
    )


def retention_tables(retention: pd.DataFrame, time: str) -> Iterator[Table]:
    classes = retention["class"].max()
    titles = {"retention": "Still present, under the model", "share": "Share among those still present"}
    for name, title in list(titles.items())[: 1 + (classes > 1)]:
        wide = retention.pivot(index="time", columns="class", values=name)
        shown = wide.iloc[np.unique(np.linspace(0, len(wide) - 1, _MOST_TIMES).round().astype(int))]
        columns = [numbers(f"Class {k}" if classes > 1 else "Share", shown[k], cells.percent) for k in shown]
        note = f"`retention` has all {len(wide):,} times." * (len(shown) < len(wide))
        yield Table(title, [labels(time, list(map(_shown, shown.index))), *columns], note)


def _shown(time: object) -> str:
    return f"{time:.6g}" if isinstance(time, float) else str(time)
