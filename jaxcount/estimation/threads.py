"""Who gets the processor's cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@cache
def threads(purpose: str, count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix=f"jaxcount-{purpose}")


def in_parallel(purpose: str, workers: int, function: Callable[..., None], jobs: Sequence[tuple]) -> None:
    """`function(worker, *job)` for each job. The caller is one of the workers, and a fault stops them all."""
    waiting = deque(jobs)

    def work(worker: int) -> None:
        try:
            while True:
                try:
                    job = waiting.popleft()
                except IndexError:
                    return
                function(worker, *job)
        finally:
            waiting.clear()

    others = [threads(purpose, workers).submit(work, worker) for worker in range(1, min(workers, len(jobs)))]
    work(0)
    for other in others:
        if not other.cancel():
            other.result()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each product, BLAS's threads spin for a while on the cores that our programs need.

    The limit is the whole process's, so the last of several threads to leave lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


_libraries = cache(ThreadpoolController)
