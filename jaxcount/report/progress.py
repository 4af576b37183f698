"""A progress bar, or without a terminal a log, that appears only when the work is slow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxcount.report.log import is_watched, progress_log

_PATIENCE = 1.0


class _Lines:
    def __init__(self, log: Callable[[str, str], None]) -> None:
        self._lock, self._log = threading.Lock(), log
        self._stage, self._done = "", 0

    def report(self, stage: str, total: int, newly_done: int) -> None:
        with self._lock:
            self._done = self._done * (stage == self._stage) + newly_done
            self._stage = stage
            self._log(stage, f"{self._done:,} of {total:,}" if total > 1 else "")


class _Bar:
    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._stage, self._total, self._done = "Compiling", 1, 0
        self._display: Any = None

    def report(self, stage: str, total: int, newly_done: int) -> None:
        with self._lock:
            self._done = self._done * (stage == self._stage) + newly_done
            self._stage, self._total = stage, total
            self._update()

    def show(self) -> None:
        from rich.console import Console
        from rich.progress import (
            BarColumn,
            MofNCompleteColumn,
            Progress,
            TimeElapsedColumn,
            TimeRemainingColumn,
        )

        columns = (
            "{task.description}",
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
        )
        with self._lock:
            if not self._closed:
                self._display = Progress(
                    *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
                )
                self._task = self._display.add_task("")
                self._update()
                self._display.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._display:
                self._display.stop()

    def _update(self) -> None:
        if self._display:
            self._display.update(self._task, description=self._stage, total=self._total, completed=self._done)


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of a stage's name, its total, and how much is newly done.

    The bar shows on terminals and in notebooks, and lines are logged elsewhere.
    """
    if wanted is not None and not wanted:
        yield lambda stage, total, newly_done: None
        return
    if not is_watched():
        with progress_log("Starting", at_once=bool(wanted)) as log:
            yield _Lines(log).report
        return
    bar = _Bar()
    timer = threading.Timer(_PATIENCE, bar.show)
    timer.start()
    try:
        yield bar.report
    finally:
        timer.cancel()
        bar.close()
