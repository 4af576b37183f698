"""A spreadsheet's cells as a table, and the choice among a file's tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import BLANKS
from jaxcount.data.layout import HEADER_SEARCH_LINES, FileOptions, count_names, header_row, survey_rows
from jaxcount.data.names import locate_columns
from jaxcount.data.typed import check_header, keeps_na, read_ids, tidy
from jaxcount.errors import InputError

# pandas's engine for each ending.
ENGINES = {".xlsx": "openpyxl", ".xlsm": "openpyxl"} | dict.fromkeys([".xls", ".xlsb", ".ods"], "calamine")


def read_sheets(path: Path) -> dict[Any, pd.DataFrame]:
    engine: Any = ENGINES[path.suffix.lower()]
    blanks = list(BLANKS - {"NA"})
    return pd.read_excel(
        path,
        sheet_name=None,
        header=None,
        dtype=object,
        engine=engine,
        keep_default_na=False,
        na_values=blanks,
    )


def sheet_table(
    sheets: Mapping[Any, pd.DataFrame],
    wanted: Sequence[str],
    subject: str | None,
    options: FileOptions,
    path: Path,
) -> pd.DataFrame:
    tops = {name: _top_rows(grid) for name, grid in sheets.items()}
    chosen = choose_table(tops, wanted, options.sheet, path)
    grid, top = sheets[chosen], tops[chosen]
    grid.index = pd.RangeIndex(1, len(grid) + 1)
    names = list(options.names)
    if not names:
        header = header_row(top, wanted)
        names, grid = top[header], grid.iloc[header + 1 + survey_rows(top[header + 1 :]) :]
        check_header(names, path)
    elif len(names) != grid.shape[1]:
        raise InputError(f"{path} has {grid.shape[1]} columns, but `names` lists {len(names)}.")
    blank = grid == "NA"
    for place in np.flatnonzero(blank.any()).tolist():
        if keeps_na(grid[place].mask(blank[place]), names[place], options):
            blank[place] = False
    grid = grid.mask(blank)
    frame = grid.infer_objects()
    if subject is not None:
        place = locate_columns(names, [subject])[subject]
        frame[place] = read_ids(grid[place])
    return tidy(frame, names, wanted, subject, options.decimal or ".", options.whole, path)


def _top_rows(grid: pd.DataFrame) -> list[list[str]]:
    rows = grid.head(HEADER_SEARCH_LINES).to_numpy()
    return [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in rows]


def choose_table(tops: Mapping[Any, list[list[str]]], wanted: Sequence[str], sheet: Any, path: Path) -> Any:
    """The one asked for, by name or by number from 1; or else the only one that has the wanted names."""
    scores = {name: max(count_names(row, wanted) for row in top) for name, top in tops.items() if top}
    if not scores:
        raise InputError(f"{path} is empty: it holds no table.")
    if sheet is None:
        matches = [name for name, score in scores.items() if score == max(scores.values())]
    elif sheet in scores:
        matches = [sheet]
    else:
        matches = [
            name for number, name in enumerate(tops, 1) if str(number) == str(sheet) and name in scores
        ]
    if len(matches) != 1:
        noun = "sheet" if path.suffix.lower() in ENGINES else "data frame"
        problem = f"several {noun}s" if matches else f"no {noun} {sheet!r} with data"
        raise InputError(
            f"{path} has {problem}. Choose one of {list(scores)} with jc.read(path, sheet=...), "
            "or --sheet on the command line."
        )
    return matches[0]
