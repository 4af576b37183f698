"""Which files an unfinished run has written, so that the same command may replace them and no others."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from jaxcount.data.output import write_text


class Unfinished:
    """Files are known by their content, so one that the user has since edited is protected again."""

    def __init__(self, folder: Path, command: str) -> None:
        self._path = folder / ".jaxcount-unfinished.json"
        self._command = hashlib.sha256(command.encode()).hexdigest()
        self._digests: list[str] = []
        with suppress(OSError, ValueError, LookupError, TypeError):
            self._digests = list(json.loads(self._path.read_bytes())[self._command])

    def wrote(self, file: Path) -> bool:
        try:
            return bool(self._digests) and _digest(file) in self._digests
        except OSError:
            return False

    def add(self, file: Path) -> None:
        self._digests.append(_digest(file))
        write_text(self._path, json.dumps({self._command: self._digests}), overwrite=True)

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
