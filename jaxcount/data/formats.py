"""Files of every format, told apart by their endings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcount.data import r_files, statistical, workbooks
from jaxcount.data.delimited import read_delimited
from jaxcount.data.labels import apply_labels
from jaxcount.data.layout import FileOptions
from jaxcount.data.provenance import TABLE, remember
from jaxcount.errors import InputError

_UNREAD = {".feather", ".gz", ".json", ".pkl", ".zip"}
# It has a character for every byte, so a library passes text through it unchanged.
_BYTES = "latin1"


def read_file(path: Path, wanted: Sequence[str], subject: str | None, options: FileOptions) -> pd.DataFrame:
    """Every column, with rows numbered as in the file's own program. `wanted` helps to find the header."""
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{path}: {suffix} files cannot be read. Save it as CSV, .xlsx or Parquet.")
    is_workbook, is_r = suffix in workbooks.ENGINES, suffix in r_files.ENDINGS
    is_text = not (is_workbook or is_r or suffix in statistical.READERS or suffix == ".parquet")
    for name, applies, reason in (
        ("sheet", is_workbook or is_r, "is not an .xlsx or other workbook"),
        ("names", is_workbook or is_text, "names its own columns"),
        ("format", is_text, "is not a text file"),
        ("encoding", not is_workbook and suffix not in (".parquet", ".por"), "states its own"),
    ):
        if getattr(options, name) not in (None, ()) and not applies:
            raise InputError(f"`{name}` is given, but {path} {reason}. Leave it out.")
    if is_text:
        return read_delimited(path, wanted, subject, options)
    with _opening(path):
        if is_workbook:
            sheets = workbooks.read_sheets(path)
        else:
            frame = _read_parquet(path) if suffix == ".parquet" else _read_labelled(path, wanted, options)
    if is_workbook:
        return workbooks.sheet_table(sheets, wanted, subject, options, path)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return frame


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    """Each library has many exceptions of its own for a damaged file."""
    try:
        path.stat()
        yield
    except (ImportError, InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        raise InputError(
            f"{path} is damaged or is not a {path.suffix} file ({error}). Save it again."
        ) from None


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import ParquetDataset

    # Nullable, so that long ids beside an empty cell do not become floats.
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    # Arrow restores only categoricals of text.
    for column in (ParquetDataset(path).schema.pandas_metadata or {}).get("columns", []):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame


def _read_labelled(path: Path, wanted: Sequence[str], options: FileOptions) -> pd.DataFrame:
    def read(encoding: str | None) -> tuple[pd.DataFrame, dict]:
        if path.suffix.lower() in statistical.READERS:
            return statistical.read_statistical(path, encoding)
        tables = r_files.read_r(path, encoding)
        headers = {name: [table.values.columns.tolist()] for name, table in tables.items()}
        return tables[workbooks.choose_table(headers, wanted, options.sheet, path)]

    found = None
    if options.encoding is None:
        # The libraries give up on the whole file at one bad byte, even in a comment that nobody needs.
        with suppress(Exception):
            found = read(None)
    frame, labels = found or _decoded(*read(_BYTES), options.encoding or "utf-8")
    for name, own in labels.items():
        if frame[name].dtype.kind not in "mM":
            apply_labels(frame, name, own)
    return frame


def _decoded(frame: pd.DataFrame, labels: dict, encoding: str) -> tuple[pd.DataFrame, dict]:
    """From text that was read as `_BYTES`. A byte that the encoding lacks becomes U+FFFD."""

    def decode(cell: Any) -> Any:
        return cell.encode(_BYTES).decode(encoding, "replace") if isinstance(cell, str) else cell

    columns = {decode(name): own.map(decode) if own.dtype.kind == "O" else own for name, own in frame.items()}
    frame = pd.DataFrame(columns)
    remember(frame, TABLE, decoded=True)
    return frame, {
        decode(name): {decode(code): decode(label) for code, label in own.items()}
        for name, own in labels.items()
    }
