"""Many data sets on one design: bootstrap draws, or the replications of a study."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxcount.errors import InputError
from jaxcount.estimation.devices import Device
from jaxcount.model.samples import Sample, take_persons

MAX_DRAWS = 100_000
_MOST_AT_ONCE = 500
_MOST_EXPANDED_ROWS = 10_000_000


def group_size(rows: int, device: Device) -> int:
    """How many data sets of so many `rows` memory holds."""
    return int(np.clip(device.tuning.rows_at_once // rows, 1, _MOST_AT_ONCE))


def in_groups(count: int, size: int, work: Callable[[range], np.ndarray]) -> np.ndarray:
    """`work` on the indices below `count`, in groups of `size`."""
    return np.concatenate([work(range(count)[first : first + size]) for first in range(0, count, size)])


def one_by_one(sample: Sample) -> Sample:
    """Frequency weights written out as persons, each of whom a bootstrap must draw anew."""
    if (sample.weights == 1).all():
        return sample
    copies = sample.weights.astype(int)
    if (rows := sum(copies[own.person].sum() for own in sample.series.values())) > _MOST_EXPANDED_ROWS:
        raise InputError(
            f"The frequency weights stand for {rows:,} rows, and a bootstrap takes at "
            f"most {_MOST_EXPANDED_ROWS:,}. With so many, use the Wald or profile intervals."
        )
    taken, ones = take_persons(sample, np.repeat(range(sample.size), copies)), np.ones(copies.sum())
    return replace(taken, weights=ones, planned=taken.planned and replace(taken.planned, weights=ones))
