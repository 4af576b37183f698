"""R's .rds and .rda files. They are parsed as data; nothing in them runs."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.data.dates import from_counts

ENDINGS = {".rds", ".rda", ".rdata"}
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


class Labelled(NamedTuple):
    """A column and its value labels, or a table and those of each column."""

    values: Any
    labels: dict


def read_r(path: Path, encoding: str | None) -> dict[str, Labelled]:
    """The file's data frames, by name."""
    import rdata

    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _frame,
        "haven_labelled": _haven,
        "Date": lambda days, _: _times(days, "1970-01-01", 86_400),
        "POSIXct": lambda seconds, _: _times(seconds, "1970-01-01", 1),
        "difftime": lambda amounts, attrs: _times(amounts, None, _SECONDS[attrs["units"][0]]),
        "integer64": _long_integers,
    }
    # rdata warns of each class that it passes over, such as a tibble's.
    with warnings.catch_warnings(action="ignore"):
        content = rdata.conversion.convert(
            rdata.parser.parse_file(path, extension=".rds" if path.suffix.lower() == ".rds" else ".rda"),
            classes,
            default_encoding=encoding,
            force_default_encoding=encoding is not None,
        )
    objects = content if isinstance(content, dict) else {path.stem: content}
    return {
        str(name): one
        for name, one in objects.items()
        if isinstance(one, Labelled) and isinstance(one.values, pd.DataFrame)
    }


def _frame(columns: Mapping[str, Any], _: Mapping[str, Any]) -> Labelled:
    """Without row names, and without columns that hold lists, matrices or tables."""
    cells: dict[str, pd.Series] = {}
    labels: dict[str, dict] = {}
    for name, column in columns.items():
        values, own = column if isinstance(column, Labelled) else (column, {})
        # `scale` makes a matrix of one column.
        if getattr(values, "shape", ())[1:] == (1,) and not isinstance(values, pd.DataFrame):
            values = np.asarray(values)[:, 0]
        if getattr(values, "ndim", 0) == 1:
            cells[str(name)] = _series(values)
            labels |= {str(name): own} if own else {}
    return Labelled(pd.DataFrame(cells), labels)


def _series(values: Any) -> pd.Series:
    if isinstance(values, np.ma.MaskedArray):
        return pd.Series(pd.array(values.data)).mask(np.ma.getmaskarray(values))
    return pd.Series(values if isinstance(values, pd.Series | pd.Categorical) else np.asarray(values))


def _times(values: Any, epoch: str | None, seconds: float) -> pd.Series:
    return from_counts(_series(values).astype(float), epoch, seconds)


def _long_integers(values: np.ndarray, _: Mapping[str, Any]) -> np.ndarray:
    """bit64 keeps their bits in doubles, and its NA is the least integer."""
    return np.ma.masked_equal(np.asarray(values, np.float64).view(np.int64), np.iinfo(np.int64).min)


def _haven(values: Any, attrs: Mapping[str, Any]) -> Labelled:
    """A column that haven read from SPSS or Stata, without the codes that SPSS declared missing."""
    column, labels = _series(values), attrs.get("labels")
    column = column.mask(column.isin(np.asarray(attrs.get("na_values", []))))
    if "na_range" in attrs:
        column = column.mask(column.between(*np.asarray(attrs["na_range"])))
    if not hasattr(labels, "coords"):
        return Labelled(column, {})
    named = labels.to_series().dropna()  # type: ignore[union-attr]
    return Labelled(column, dict(zip(named.tolist(), map(str, named.index), strict=True)))
