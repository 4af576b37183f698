"""The grid optimiser's answers for the hard data sets, kept between runs in a JSON file."""

import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.dense_grid import Likelihood, Point, maximise
from benchmarks.hard_sets import HardSet


class Reference(NamedTuple):
    best: Point
    random_starts: int


def reference(one: HardSet, seconds: float, file: Path | None = None) -> Reference:
    """An answer is reused if it is for the same model and counts, and from a search at least as long."""
    checksum = zlib.crc32(repr(one.model).encode() + one.data.to_numpy("<i8").tobytes())
    entry = _entries(file).get(one.name)
    if not entry or entry["checksum"] != checksum or entry["seconds"] < seconds:
        best, starts = maximise(Likelihood(one.model, one.data), one.truth, seconds)
        entry = {"checksum": checksum, "seconds": seconds, "random_starts": starts}
        entry["best"] = best._replace(params=best.params.tolist())._asdict()
        if file:
            draft = file.with_name(f"{file.name}.{os.getpid()}")
            draft.write_text(json.dumps(_entries(file) | {one.name: entry}))
            draft.replace(file)
    best = Point(**entry["best"])
    return Reference(best._replace(params=np.array(best.params)), entry["random_starts"])


def _entries(file: Path | None) -> dict[str, Any]:
    return json.loads(file.read_text()) if file and file.exists() else {}
