"""Warm and cold measurements. JAX is imported on use, since a child's peak memory starts at its parent's."""

import compileall
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
MOST_REPEATS = 5
REPEAT_SECONDS = 10

_IMPORTED = ("jaxcount", "jax", "jaxlib", "equinox", "numpy", "scipy", "pandas", "formulaic")
_IMPORTED_ON_USE = ("narwhals", "typer", "rich", "pydantic", "matplotlib", "jinja2", "glmm")


class Timed(NamedTuple):
    seconds: float
    result: Any
    compiled: bool = False


class Process(NamedTuple):
    seconds: float
    result: Any
    peak_gb: float


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def once(call: Callable[[], Any]) -> Timed:
    events = _compile_events()
    before, began = len(events), time.perf_counter()
    result = call()
    return Timed(time.perf_counter() - began, result, len(events) > before)


def repeats(call: Callable[[], Any], seconds: float = REPEAT_SECONDS) -> Iterator[Timed]:
    """A few calls, or as many as begin within `seconds`."""
    for _ in range(MOST_REPEATS):
        yield (last := once(call))
        seconds -= last.seconds
        if seconds <= 0:
            return


def median(call: Callable[[], Any], seconds: float = REPEAT_SECONDS) -> Timed:
    times, compiled = [], False
    for last in repeats(call, seconds):
        times.append(last.seconds)
        compiled |= last.compiled
    return Timed(statistics.median(times), last.result, compiled)


def warm(call: Callable[[Any], Any], data: Any, other: Any, seconds: float = REPEAT_SECONDS) -> Timed:
    """If `data` needs a program that `other` did not, the result says so, and the calls are timed again."""
    call(other)
    timed = median(lambda: call(data), seconds)
    return median(lambda: call(data), seconds)._replace(compiled=True) if timed.compiled else timed


def other_counts(data: pd.DataFrame, formula: str, most: float = float("inf")) -> pd.DataFrame:
    """Each positive count plus one: other estimates, but the same zeros and ties, which set array shapes.

    A count stays at `most`, and a binary outcome is flipped.
    """
    outcome = formula.partition("~")[0].strip()
    values = data[outcome]
    return data.assign(
        **{outcome: 1 - values if values.isin((0, 1)).all() else values + values.between(1, most - 1)}
    )


def cold(command: Sequence[Any], tree: Path | None = None, limit: int = 0) -> Process:
    """A whole new process with an empty compile cache; its result is what it prints.

    It imports jaxcount from the folder `tree`, if that is given. SIGALRM ends it after `limit` seconds.
    """
    with tempfile.TemporaryDirectory() as empty:
        return _process(command, empty, tree, limit)


def cold_and_cached(command: Sequence[Any]) -> tuple[Process, Process]:
    """A cold process, and a second one with the cache that the first filled."""
    with tempfile.TemporaryDirectory() as folder:
        return _process(command, folder), _process(command, folder)


def _process(command: Sequence[Any], cache_folder: str, tree: Path | None = None, limit: int = 0) -> Process:
    _compile_bytecode()
    with tempfile.TemporaryFile("w+") as printed:
        environment = os.environ | {"JAXCOUNT_CACHE": cache_folder}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if tree:
            # A safe path leaves out the working directory, which would come before `tree`.
            environment |= {"PYTHONPATH": f"{tree}{os.pathsep}{ROOT}", "PYTHONSAFEPATH": "1"}
        words, alarm = [str(word) for word in command], partial(signal.alarm, limit) if limit else None
        began = time.perf_counter()
        with subprocess.Popen(words, stdout=printed, env=environment, preexec_fn=alarm) as child:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - began
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), child.args)
        printed.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        return Process(seconds, printed.read(), usage.ru_maxrss * unit / 1e9)


@contextmanager
def command_line(command: str, data: Path, arguments: dict[str, Any]) -> Iterator[list[Any]]:
    """The words of `jaxcount fit` or `jaxcount enumerate`, which only print when they have no --out."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "model.toml"
        entries = {"data": str(data.resolve()), **arguments}
        config.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in entries.items()))
        yield [sys.executable, "-m", "jaxcount", command, config]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {_toml(own)}' for key, own in value.items())}}}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def cold_call(function: Callable, *arguments: Any, tree: Path | None = None) -> Process:
    """A benchmark's own function in a new process. Its arguments are literals and its result is JSON."""
    module, name = Path(function.__code__.co_filename).stem, function.__name__
    code = f"import json; from benchmarks.{module} import {name}; print(json.dumps({name}(*{arguments!r})))"
    process = cold([sys.executable, "-c", code], tree)
    return process._replace(result=json.loads(process.result.splitlines()[-1]))


@cache
def _compile_events() -> list[str]:
    import jax.monitoring

    events: list[str] = []

    def listen(event: str, duration_secs: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events


@cache
def _compile_bytecode() -> None:
    for spec in filter(None, map(find_spec, _IMPORTED + _IMPORTED_ON_USE)):
        for folder in spec.submodule_search_locations or ():
            compileall.compile_dir(folder, quiet=2)
