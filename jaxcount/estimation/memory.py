"""Refuses a fit that cannot be held, before any time is spent on it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from jaxcount.errors import InputError
from jaxcount.model.samples import Sample
from jaxcount.model.slots import list_slots
from jaxcount.model.spec import Model

MAX_PARAMETERS = 2000
# The interpreter, the libraries and the compiler.
_BASE_BYTES = 600e6
# Arrays that a Hessian keeps for each direction and cell of a chunk.
_ARRAYS_IN_A_HESSIAN = 12


def check_size(model: Model, sample: Sample, starts: int) -> None:
    slots = len(list_slots(model, {}).slots)
    parameters = model.classes * slots
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"The model has about {parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Use fewer classes or terms, or merge levels."
        )
    longest = sum(int(np.bincount(own.person).max(initial=0)) for own in sample.series.values())
    values = {
        "Use fewer terms or rows": 5 * sample.rows * (slots + 2),
        "Use fewer classes, terms or persons": 4 * sample.size * model.classes * parameters,
        "Use fewer terms, or shorter series": _ARRAYS_IN_A_HESSIAN * longest * parameters,
        "Use fewer starts": 3 * starts * parameters,
    }
    needed, available = _BASE_BYTES + 8 * sum(values.values()), _memory_limit()
    if needed > available:
        raise InputError(
            f"This fit needs about {needed / 1e9:.1f} GB of memory, and there is {available / 1e9:.1f} GB. "
            f"{max(values, key=values.__getitem__)}."
        )


def _memory_limit() -> float:
    """The least of the machine's memory, the container's, and this process's own limits."""
    if sys.platform == "win32":
        return np.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
