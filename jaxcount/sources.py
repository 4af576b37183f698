"""Which code this process runs.

Modules are imported on first use, so the files describe the loaded code only while none of them has changed
since `import jaxcount`.
"""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent


def source_digest() -> str | None:
    """The same for any copy of the same code. None once an upgrade or an edit has changed the files."""
    try:
        digest = _digest()
    except OSError:
        return None
    return digest if _AT_IMPORT and _stamps() == _AT_IMPORT else None


def _stamps() -> dict[Path, tuple[int, int, int]]:
    """Cheaper than the contents, and they also show a change that was undone."""
    try:
        found = {path: path.stat() for path in _PACKAGE.rglob("*.py")}
    except OSError:
        return {}
    return {path: (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in found.items()}


@cache
def _digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_AT_IMPORT):
        digest.update(path.relative_to(_PACKAGE).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


_AT_IMPORT = _stamps()
