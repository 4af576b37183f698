"""SPSS, Stata and SAS files."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxcount.data.dates import from_counts


class _Clock(NamedTuple):
    """What the numbers under some display formats count. Durations have no epoch."""

    formats: str
    epoch: str | None
    seconds: float


_SPSS = [
    _Clock(r"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS)[\d.]*", "1582-10-14", 1),
    _Clock(r"[DM]?TIME[\d.]*", None, 1),
]
# Stata's weeks, months, quarters and years stay numbers, which serve as time as they are.
_STATA = [_Clock(r"%-?t?d.*", "1960-01-01", 86_400), _Clock(r"%-?t[cC].*", "1960-01-01", 0.001)]
_SAS = [
    _Clock(
        r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|JULDAY|(WEEK|WORD)DAT[EX]"
        r"|DAY|DOWNAME|WEEKDAY|WEEK[UVW]|MONTH|MONNAME|QTRR?|YEAR|(B|E|IS)8601DA|NLDATE[A-Z]*"
        r"|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO)[\d.]*",
        "1960-01-01",
        86_400,
    ),
    _Clock(
        r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*"
        r"|EURDFDT)[\d.]*",
        "1960-01-01",
        1,
    ),
    _Clock(r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ))[\d.]*", None, 1),
]
# The name of pyreadstat's function for each ending, and the program's dates.
READERS = {
    ".sav": ("read_sav", _SPSS),
    ".zsav": ("read_sav", _SPSS),
    ".por": ("read_por", _SPSS),
    ".dta": ("read_dta", _STATA),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".xpt": ("read_xport", _SAS),
}


def read_statistical(path: Path, encoding: str | None) -> tuple[pd.DataFrame, dict[str, dict[Any, str]]]:
    """The table and its value labels. pyreadstat empties the cells that hold declared missing codes."""
    import pyreadstat

    function, clocks = READERS[path.suffix.lower()]
    stated = {"encoding": encoding} if encoding and function != "read_por" else {}
    # pyreadstat knows few display formats, and one impossible date would cost the whole file.
    frame, metadata = getattr(pyreadstat, function)(str(path), disable_datetime_conversion=True, **stated)
    for name, display in metadata.original_variable_types.items():
        for formats, epoch, seconds in clocks:
            if re.fullmatch(formats, display or "") and frame[name].dtype.kind in "if":
                frame[name] = from_counts(frame[name], epoch, seconds)
    return frame, metadata.variable_value_labels
