"""The envelope of a saved fit: strict JSON with a format number and a checksum; and tables within it."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.output import write_text
from jaxcount.errors import InputError
from jaxcount.versions import version_of

# Raise this whenever an earlier release would misread a new file, and keep reading every earlier format.
FORMAT = 2
_MARK = "jaxcount_format"
_DTYPES: dict[str, Any] = {
    "float": np.float64,
    "integer": np.int64,
    "integer or null": "Int64",
    "boolean": bool,
    "text": str,
}

Json = dict[str, Any]


def write_document(path: str | os.PathLike[str], content: Json, overwrite: bool) -> None:
    content, release = _strict(content), f"jaxcount {version_of('jaxcount')}".strip()
    document = {_MARK: FORMAT, "written_by": release, "sha256": checksum(content), "fit": content}
    write_text(path, json.dumps(document, indent=1, allow_nan=False) + "\n", overwrite)


def read_document(path: str | os.PathLike[str]) -> Json:
    """The content of a whole, unchanged file in a format that this release knows."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`path` must be the name of a saved fit, not {type(path).__name__}.")
    foreign = InputError(f"{path} is not a saved jaxcount fit. Give a file that `fit.save` wrote.")
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as stream:
            # A large data file given by mistake is refused from its first lines.
            head = stream.read(4096)
            if head.strip()[:1] not in ("{", ""):
                raise foreign
            text = head + stream.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        if _MARK in head or f'{{"{_MARK}'.startswith("".join(head.split())):
            raise InputError(
                f"{path} is cut short or damaged. Copy it again from its source, or fit and save again."
            ) from None
        raise foreign from None
    if not isinstance(document, dict) or _MARK not in document:
        raise foreign
    number = document[_MARK]
    if type(number) is int and number > FORMAT:
        raise InputError(
            f"{path} is in format {number}, from a newer jaxcount; this one reads up to format {FORMAT}. "
            "Upgrade jaxcount."
        )
    with reading(path):
        if number not in range(1, FORMAT + 1) or document["sha256"] != checksum(document["fit"]):
            raise ValueError
    return document["fit"]


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns any fault of a file's content into one message."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or was edited after it was saved. Use the original, or fit and save again."
        ) from error


def checksum(content: Json) -> str:
    """Independent of spacing, line ends and the order of keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def table_to_json(table: pd.DataFrame) -> list[Json]:
    """Without the index."""
    columns = []
    for name, column in table.items():
        kind = {"f": "float", "i": "integer", "b": "boolean"}.get(column.dtype.kind, "text")
        if isinstance(column.dtype, pd.Int64Dtype):
            kind = "integer or null"
        values = [None if value is pd.NA else value for value in column.tolist()]
        columns.append({"name": name, "type": kind, "values": values})
    return columns


def table_from_json(columns: list[Json]) -> pd.DataFrame:
    return pd.DataFrame({one["name"]: pd.array(one["values"], _DTYPES[one["type"]]) for one in columns})


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity; they become the texts that `float` reads back."""
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value
