"""Writing a file whole or not at all, and never over an existing one unless asked."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxcount.errors import InputError

_unfinished: set[Path] = set()


def check_writable(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse now what writing would refuse later, so that no long fit is wasted."""
    target = Path(path).expanduser()
    if os.path.isdir(target):
        raise InputError(f"{target} is a folder. Give the name of a file.")
    if os.path.lexists(target) and not overwrite:
        raise InputError(
            f"{target} exists. Choose another name, or replace it with overwrite=True "
            "(--overwrite on the command line)."
        )
    folder = next(parent for parent in target.absolute().parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot write {target}: {folder} is not a folder that you can write to.")


@contextmanager
def drafted(path: str | os.PathLike[str], overwrite: bool, keep_suffix: bool = False) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` if the block succeeds."""
    target = Path(path).expanduser()
    check_writable(target, overwrite)
    # Beside the target, because a rename is atomic only within one file system.
    draft = target.with_name(f".jaxcount-{secrets.token_hex(8)}.tmp{target.suffix if keep_suffix else ''}")
    _unfinished.add(draft)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as stream:
                os.fsync(stream.fileno())
            # Another run may have taken the name during a long write.
            check_writable(target, overwrite)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
            _unfinished.discard(draft)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None


def remove_drafts() -> None:
    """For a process that is about to end without unwinding."""
    for draft in list(_unfinished):
        draft.unlink(missing_ok=True)
