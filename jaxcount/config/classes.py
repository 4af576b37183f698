"""How a config gives classes: their numbers, and their shares and parameters."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcount.config.settings import ClassSettings
from jaxcount.data.tables import load_table
from jaxcount.errors import InputError


def class_range(classes: Any) -> Any:
    if isinstance(classes, list):
        return classes
    spans = [re.fullmatch(r" *(\d{1,3})(?: *[-:] *(\d{1,3}))? *", span) for span in str(classes).split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else () for span in spans]
    if not all(ranges):
        raise InputError(f"`classes` is {classes!r}. Write a range such as 1-5, or a list such as 2,4.")
    return [number for numbers in ranges for number in numbers]


def check_shares(classes: list[ClassSettings], membership: str | None, source: Path | str) -> None:
    if len(classes) > 1 and not membership and any(table.share is None for table in classes):
        raise InputError(f"In {source}, every table of `classes` needs a `share`.")


def class_arguments(classes: list[ClassSettings]) -> dict[str, Any]:
    """The `params` of `simulate`, and its `shares` if the tables give any."""
    params = {"params": list(map(_parts, classes))}
    shares = [table.share for table in classes]
    return {"shares": shares, **params} if len(classes) > 1 and set(shares) != {None} else params


def _parts(table: ClassSettings) -> dict[str, Any]:
    further = {
        f"{label}:{part}": terms for label, own in (table.joint or {}).items() for part, terms in own.items()
    }
    return table.given(but=("share", "joint")) | further


def parameter_table(path: str) -> pd.DataFrame:
    return load_table(path, ["class", "part", "term", "estimate"], None)
