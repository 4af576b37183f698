"""Compiled programs on disk, so that a new process need neither trace nor compile them.

Whoever can write a program can run code as its reader, and a program built for one processor can crash
on another. So the folder must be private, and each entry's name covers the processor and all versions.
A damaged program can crash too, so each entry begins with a checksum.
"""

import hashlib
import os
import pickle
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from jaxcount.errors import InputError
from jaxcount.sources import source_digest
from jaxcount.versions import version_of

MAX_BYTES = 500_000_000
_SUFFIX = ".program"
_CHECKSUM_BYTES = 32
# They trace a program, compile it or supply its constants.
_LIBRARIES = ("jax", "jaxlib", "equinox", "numpy", "scipy")
# Listed once, since parts of JAX that we do not use add settings when they are imported.
_JAX_SETTINGS = sorted(jax.config.values)
_folder: Path | None = None
_decided = False


def enable_compile_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Choose where compiled programs are kept, up to 500 MB. Returns the folder, or None if there is none.

    The cache is on without this call. By default the folder is `JAXCOUNT_CACHE`, or else `jaxcount` in the
    user's cache folder; "off" turns the cache off. A default folder that cannot be made, or is not private,
    is passed over.
    """
    global _folder, _decided
    chosen = folder or os.environ.get("JAXCOUNT_CACHE")
    _folder, _decided = None if chosen == "off" else _private_folder(chosen), True
    return _folder


def current_folder() -> Path | None:
    return _folder if _decided else enable_compile_cache()


def _private_folder(chosen: str | os.PathLike[str] | None) -> Path | None:
    try:
        path = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxcount")
        path = path.expanduser().resolve()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError("other users can write to it")
    except (OSError, RuntimeError) as error:
        if chosen:
            raise InputError(
                f"The compile cache cannot be `{chosen}`: {error}. Name a private folder."
            ) from None
        return None
    return path


def find_entry(function: Callable, form: tuple, device: Any) -> Path | None:
    """None without a cache, and where no name could say what the program computes.

    That is so for a closure, a partial or another package's function, and after our files have changed.
    """
    module, name = function.__module__, function.__name__
    named = module.startswith("jaxcount.") and getattr(sys.modules.get(module), name, None) is function
    if _folder is None or not named or (code := source_digest()) is None:
        return None
    target = (device.platform, device.device_kind, device.id, device.client.platform_version)
    values = jax.config.values
    settings = [(setting, values[setting]) for setting in _JAX_SETTINGS]
    identity = (module, name, code, form, target, settings, _versions(), _environment())
    return _folder / (hashlib.sha256(repr(identity).encode()).hexdigest() + _SUFFIX)


def read(entry: Path, device: Any) -> jax.stages.Compiled | None:
    """None for an entry that is absent, or damaged in any way: compiling again mends both."""
    try:
        stored = entry.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(entry, content):
            return None
        with suppress(OSError):
            os.utime(entry)
        code, inputs, outputs = pickle.loads(content)
        return serialize_executable.deserialize_and_load(
            code, inputs, outputs, backend=device.client, execution_devices=[device]
        )
    except Exception:
        return None


def write(entry: Path, compiled: jax.stages.Compiled) -> None:
    # A program that came out of JAX's own cache serialises without its kernels, and fails when run.
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    # Neither a full disk nor a program that cannot be serialised may fail a fit.
    with suppress(Exception):
        content = pickle.dumps(serialize_executable.serialize(compiled))
        # With an entry's suffix, what a killed process leaves is pruned in its turn.
        handle, draft = tempfile.mkstemp(dir=entry.parent, suffix=_SUFFIX)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(entry, content) + content)
            os.replace(draft, entry)
        finally:
            Path(draft).unlink(missing_ok=True)
        _prune(entry.parent)


def _checksum(entry: Path, content: bytes) -> bytes:
    """With the name, so that a sound program under another's name fails too."""
    return hashlib.sha256(entry.name.encode() + content).digest()


def _prune(folder: Path) -> None:
    found = {}
    for path in folder.glob(f"*{_SUFFIX}"):
        # Another thread or process may be renaming or pruning too.
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    total = 0
    for path in sorted(found, key=lambda path: -found[path].st_mtime):
        total += found[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _versions() -> list[str]:
    """Those that are loaded, which after an upgrade are not those installed."""
    return [getattr(sys.modules.get(name), "__version__", None) or version_of(name) for name in _LIBRARIES]


@cache
def _environment() -> tuple:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = [f"flags {platform.node()}"]
    processor = sorted({line for line in lines if line.startswith(("flags", "Features", "model name"))})
    return processor, platform.machine(), sys.version, os.environ.get("XLA_FLAGS")
