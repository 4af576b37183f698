"""Lets the estimator be written for one data set, while a card works on many at once.

Each data set is solved in a coroutine, which pauses wherever it needs the device. When all have paused,
the requests of the commonest kind run as one batch, and their coroutines go on.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextvars import copy_context
from itertools import islice
from typing import NamedTuple

from greenlet import getcurrent, greenlet

# From requests to their answers, in the same order.
Serve = Callable[[list], list]


class _Coroutine(greenlet):
    pass


class _Pause(NamedTuple):
    kind: Hashable
    serve: Serve
    requests: list


def pooled(kind: Hashable, serve: Serve, requests: list) -> list:
    """`serve(requests)`. Under `run_pooled`, one `serve` takes those of all callers with this `kind`."""
    current = getcurrent()
    if isinstance(current, _Coroutine) and current.parent and requests:
        return current.parent.switch(_Pause(kind, serve, requests))
    return serve(requests)


def run_pooled(jobs: Iterable[Callable[[], None]]) -> None:
    paused: defaultdict[Hashable, list[tuple[_Coroutine, _Pause]]] = defaultdict(list)

    def resume(coroutine: _Coroutine, *answers: list) -> None:
        pause = coroutine.switch(*answers)
        if not coroutine.dead:
            paused[pause.kind].append((coroutine, pause))

    for job in jobs:
        coroutine = _Coroutine(job)
        coroutine.gr_context = copy_context()
        resume(coroutine)
    while paused:
        batch = paused.pop(max(paused, key=lambda kind: len(paused[kind])))
        answers = iter(batch[0][1].serve([request for _, pause in batch for request in pause.requests]))
        for coroutine, pause in batch:
            resume(coroutine, list(islice(answers, len(pause.requests))))
