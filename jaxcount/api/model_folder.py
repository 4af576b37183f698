"""The models of an enumeration on disk, each written as it finishes, so that a later run can resume.

A file's name ends in a digest of all that decides its content. So a run finds only what it would compute
itself, and never replaces the models of other data or arguments.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from jaxcount.api.fitting import Options
from jaxcount.api.loading import load
from jaxcount.api.request import Request
from jaxcount.api.result import Fit
from jaxcount.data.drafts import check_writable
from jaxcount.data.output import write_csv, write_text
from jaxcount.data.rows import Rows
from jaxcount.errors import InputError
from jaxcount.inference.saving.documents import checksum
from jaxcount.sources import source_digest
from jaxcount.versions import version_of

Row = dict[str, Any]

_INDEX_HEADER = b"file,model,formula,"


class FolderError(InputError):
    """A fault of the folder, which unlike one of a rival model must stop the run."""


class NoFolder:
    """Computes everything and keeps nothing."""

    def name(self, label: str, request: Request, after: str | None) -> str:
        return label

    def has(self, name: str) -> bool:
        return False

    def fit(self, name: str, compute: Callable[[], Fit]) -> Fit:
        return compute()

    def row(self, name: str, compute: Callable[[], Row]) -> Row:
        return compute()


class ModelFolder:
    """`bootstrap` is the test's draws and starts. They decide a model's row, but not its fit."""

    def __init__(
        self, out: str | os.PathLike[str], rows: Rows, options: Options, bootstrap: tuple[int, int]
    ) -> None:
        if not isinstance(out, str | os.PathLike):
            raise InputError(f"`out` is {out!r}. Give the name of a folder.")
        self._path, self._data = Path(out).expanduser() / "models", rows.source
        check_writable(self._path / "index.csv", overwrite=True)
        # Code that changed under this process is no release, and matches no other run's.
        release = version_of("jaxcount"), source_digest() or secrets.token_hex()
        # A run may resume on another device.
        self._run = [
            release,
            data_digest(rows),
            vars(options) | {"plan": asdict(options.plan), "device": None},
        ]
        self._row_suffix = ".blrt-{}-{}.row.json".format(*bootstrap) if bootstrap[0] else ".row.json"
        self._device = options.device.name
        self._index: list[Row] = []

    def name(self, label: str, request: Request, after: str | None) -> str:
        """`after` names the model whose splits are among this one's starts."""
        model = {field.name: getattr(request, field.name) for field in fields(request)}
        identity = [self._run, label, model | {"fixed": request.fixed_values}, after]
        digest = hashlib.sha256(json.dumps(identity, default=_plain).encode()).hexdigest()
        words = "-".join(re.findall("[a-z0-9]+", label.lower()))[:60] or "model"
        return f"{words}-k{len(request.formulas['count'])}-{digest[:16]}"

    def has(self, name: str) -> bool:
        return (self._path / f"{name}.json").exists()

    def fit(self, name: str, compute: Callable[[], Fit]) -> Fit:
        path = self._path / f"{name}.json"
        if self.has(name):
            with _reading(path):
                return cast(Fit, load(path, self._data, device=self._device))
        fit = compute()
        with _writing():
            # Only the same run, started twice, can have taken the name meanwhile.
            fit.save(path, overwrite=True)
        return fit

    def row(self, name: str, compute: Callable[[], Row]) -> Row:
        path = self._path / f"{name}{self._row_suffix}"
        row = _read_row(path) if path.exists() else _write_row(path, compute())
        self._index.append({"file": f"{name}.json", **row})
        self._write_index()
        return row

    def _write_index(self) -> None:
        """The table so far. It is only a view, so one that is locked, or is the user's own, is left alone."""
        path = self._path / "index.csv"
        with suppress(OSError, InputError):
            if not path.exists() or path.read_bytes().startswith(_INDEX_HEADER):
                write_csv(path, pd.DataFrame(self._index), overwrite=True)


def _write_row(path: Path, row: Row) -> Row:
    content = {key: None if pd.isna(value) else _plain(value) for key, value in row.items()}
    with _writing():
        write_text(path, json.dumps({"sha256": checksum(content), "row": content}, indent=1), overwrite=True)
    return row


def _read_row(path: Path) -> Row:
    with _reading(path):
        document = json.loads(path.read_bytes())
        if document["sha256"] != checksum(document["row"]):
            raise ValueError
        return {key: np.nan if value is None else value for key, value in document["row"].items()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise FolderError(
            f"{path} is unreadable, damaged or edited. Move or delete it, and it is computed again."
        ) from error


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FolderError(f"{error} Once that is mended, the same call resumes.") from None


def data_digest(rows: Rows) -> str:
    """Of the cleaned rows, with the order of each factor's levels, and the notes that a saved fit repeats."""
    digest = hashlib.sha256(repr(rows.notes).encode() + rows.person.astype(np.int64).tobytes())
    for name, values in sorted(rows.columns.items()):
        levels = values.categories.tolist() if isinstance(values, pd.Categorical) else None
        numbers = values.codes if isinstance(values, pd.Categorical) else values
        digest.update(repr((name, levels)).encode() + numbers.astype(float).tobytes())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    """In JSON's types."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else repr(value)
