"""Progress where there is no terminal: a plain line on stderr now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

# Seconds before the first line, and between lines on different stages.
_PATIENCE = 10.0
# Seconds between lines on the same stage.
_REPEAT = 30.0


def is_watched() -> bool:
    """Whether a line can be redrawn, as on a terminal or in a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class _Log:
    def __init__(self, stage: str) -> None:
        self._began = self._written_at = time.monotonic()
        self.latest = (stage, "")
        self.written: tuple[str, str] | None = None
        self.closed = threading.Event()

    def update(self, stage: str, detail: str) -> None:
        self.latest = (stage, detail)

    def follow(self) -> None:
        """In its own thread, since one step of the work may take minutes."""
        while not self.closed.wait(_PATIENCE):
            same_stage = self.written and self.written[0] == self.latest[0]
            if not same_stage or time.monotonic() - self._written_at >= _REPEAT:
                self.write()

    def write(self) -> None:
        self.written, self._written_at = self.latest, time.monotonic()
        elapsed = timedelta(seconds=round(self._written_at - self._began))
        # A log that is absent, closed or full must not cost the work.
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(f"[{elapsed}] {': '.join(filter(None, self.written))}\n")
            sys.stderr.flush()


@contextmanager
def progress_log(first_stage: str, at_once: bool) -> Iterator[Callable[[str, str], None]]:
    """Yields a function of a stage and how far it is. Short work is silent, unless `at_once`."""
    log = _Log(first_stage)
    if at_once:
        log.write()
    thread = threading.Thread(target=log.follow, name="jaxcount-log", daemon=True)
    thread.start()
    try:
        yield log.update
    finally:
        log.closed.set()
        thread.join()
    if log.written not in (None, log.latest):
        log.write()
