"""What a frame remembers, in its `attrs`, of how it was read or made."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from jaxcount.data.names import fold
from jaxcount.errors import InputError

# In place of a column's name, for facts about the whole table.
TABLE = "*"


class _Facts(dict[str, dict[str, Any]]):
    """By column; never changed. pandas deep-copies `attrs` at every step, too slow for a wide survey."""

    def __deepcopy__(self, memo: object) -> "_Facts":
        return self


def remember(frame: pd.DataFrame, name: object, **facts: Any) -> None:
    """Facts are plain JSON, because pandas writes `attrs` to Parquet."""
    known = frame.attrs.get("jaxcount", {})
    frame.attrs = {**frame.attrs, "jaxcount": _Facts({**known, fold(name): recall(frame, name) | facts})}


def recall(frame: pd.DataFrame, name: object) -> dict[str, Any]:
    return frame.attrs.get("jaxcount", {}).get(fold(name), {})


def forget(frame: pd.DataFrame, name: object) -> None:
    """For a column that now holds other values."""
    if recall(frame, name):
        frame.attrs = {**frame.attrs, "jaxcount": _Facts({**frame.attrs["jaxcount"], fold(name): {}})}


def made_time(frame: pd.DataFrame) -> str | None:
    """The column of times that `read` made, if the frame still has it."""
    time = recall(frame, TABLE).get("time")
    return next((name for name in frame.columns if fold(name) == fold(time)), None) if time else None


def check_ids_intact(frame: pd.DataFrame, subject: str) -> None:
    if recall(frame, subject).get("blanked") and frame[subject].isna().any():
        raise InputError(
            f"`{subject}` lost an id that equals a missing code. Pass subject={subject!r} to jc.read."
        )


def reading_notes(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    return [note for name in (TABLE, *names) if (note := recall(frame, name).get("note"))]
