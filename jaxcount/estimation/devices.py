"""Where a fit runs, and how the one estimator is tuned for that platform."""

import os
import warnings
from dataclasses import dataclass, replace
from functools import cache
from glob import glob
from typing import Any

import jax

from jaxcount.errors import InputError
from jaxcount.forks import refuse_fork
from jaxcount.likelihood.fusion import Fusion

# Of a program's working values, with room for the data and for what is passed in and out.
_BYTES_FOR_A_VALUE = 32
_LEAST_CHUNK_CELLS = 2048
# Linux's files for NVIDIA cards, and the driver that Windows lends to WSL.
_CARDS = ("/dev/nvidia[0-9]*", "/usr/lib/wsl/lib/libcuda.so*")
_PLUG_IN = (
    'Install jaxcount with its "cuda" extra for NVIDIA driver 580 or later, or with "cuda12" for 525 or '
    "later; `nvidia-smi` shows the driver"
)


@dataclass(frozen=True)
class Tuning:
    fusion: Fusion
    # Rows times classes that are evaluated at once.
    chunk_cells: int
    # Of all lanes together, in one iteration.
    working_values: int
    most_lanes: int
    # As a call's last starts finish, its lanes are divided by each of these in turn.
    narrowings: tuple[int, ...]
    # More calls than workers let them finish together.
    calls_per_worker: int
    # Large data begin on folds of about so many persons. With 0 every start sees everyone.
    fold_persons: int
    # About so many persons of a chunk give the curvature that steers the search. With 0, all do.
    steering_persons: int
    # Whether the search has a program for each rule, so that no loop's length is data.
    fixes_rules: bool
    # Whether the data sets of a bootstrap or a study share each call, or have a core each.
    pools_datasets: bool
    # Of all the data sets that are prepared together.
    rows_at_once: int

    def scaled(self, factor: float) -> "Tuning":
        cells, values = (int(factor * size) for size in (self.chunk_cells, self.working_values))
        return replace(self, chunk_cells=cells, working_values=values)


# A core is quickest on arrays that stay in its cache. A card needs much work in each kernel, few bytes moved,
# and no loop whose end the host must wait to read.
CPU = Tuning(
    fusion=Fusion(stores_cells=True, tile=1),
    chunk_cells=8192,
    working_values=60_000,
    most_lanes=16,
    narrowings=(1,),
    calls_per_worker=4,
    fold_persons=250,
    steering_persons=0,
    fixes_rules=False,
    pools_datasets=False,
    rows_at_once=1_000_000,
)
GPU = Tuning(
    fusion=Fusion(stores_cells=False, tile=9),
    chunk_cells=1 << 19,
    working_values=1 << 29,
    most_lanes=4096,
    narrowings=(1, 2, 4, 16, 128),
    calls_per_worker=1,
    fold_persons=0,
    steering_persons=500,
    fixes_rules=True,
    pools_datasets=True,
    rows_at_once=8_000_000,
)


@dataclass(frozen=True)
class Device:
    # JAX's own object.
    unit: Any
    tuning: Tuning
    # What the user asked for.
    name: str | None = None
    # A process that fits one model and exits cannot earn back a long compilation.
    is_single_use: bool = False

    @property
    def workers(self) -> int:
        """How many programs to run at once. XLA does not spread our small arrays over a CPU's cores."""
        if self.tuning.pools_datasets:
            return 1
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    @property
    def peers(self) -> list["Device"]:
        """All of its platform, itself first."""
        return [replace(self, unit=unit) for unit in jax.local_devices(backend=self.unit.platform)]

    def chunk_cells(self, classes: int = 1) -> int:
        return max(self.tuning.chunk_cells // classes, 1)

    def together(self, datasets: int) -> int:
        """How many of them share each call."""
        return datasets if self.tuning.pools_datasets else 1

    def narrower(self) -> "Device":
        """For work that ran out of memory."""
        if self.tuning.chunk_cells < 4 * _LEAST_CHUNK_CELLS:
            raise InputError(
                f"This fit needs more memory than is free on the {self.unit.platform.upper()}, even a few "
                "starts and persons at a time. Close other programs that use it, or use fewer rows or terms"
                + ("." if self.unit.platform == "cpu" else ', or device="cpu".')
            )
        return replace(self, tuning=self.tuning.scaled(1 / 4))

    def __reduce__(self) -> tuple:
        return _same_or_default, (self.name,)


def tuning_of(platform: str) -> Tuning:
    return CPU if platform == "cpu" else GPU


def find_device(name: str | Device | None) -> Device:
    refuse_fork()
    if isinstance(name, Device):
        return name
    try:
        unit = jax.local_devices(backend=None if name is None else str(name))[0]
    except RuntimeError:
        cause = (
            "JAX cannot use this machine's NVIDIA card" if _has_unused_card() else "JAX sees no such device"
        )
        raise InputError(
            f"`device` is {name!r}, but {cause}. Leave it out to use the {jax.default_backend().upper()}. "
            f'For a card, ask for "gpu". {_PLUG_IN}.'
        ) from None
    if name is None and unit.platform == "cpu":
        _warn_of_unused_card()
    tuning = tuning_of(unit.platform)
    # In halves, so that like cards share their programs.
    limit = (unit.memory_stats() or {}).get("bytes_limit", float("inf"))
    while tuning.working_values * _BYTES_FOR_A_VALUE > limit:
        tuning = tuning.scaled(1 / 2)
    return Device(unit, tuning, name)


def _same_or_default(name: str | None) -> Device:
    """A fit from a machine with a card must open on one without."""
    try:
        return find_device(name)
    except InputError:
        return find_device(None)


def _is_card_hidden() -> bool:
    return bool(jax.config.values["jax_platforms"]) or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _has_unused_card() -> bool:
    return not _is_card_hidden() and jax.default_backend() == "cpu" and any(map(glob, _CARDS))


@cache
def _warn_of_unused_card() -> None:
    if _has_unused_card():
        warnings.warn(
            f"This machine has an NVIDIA card that JAX cannot use, so fits run on the CPU. {_PLUG_IN}. "
            'device="cpu" silences this.',
            stacklevel=1,
        )
