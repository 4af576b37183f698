"""Samples made of another's persons and rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxcount.model.design import Design
from jaxcount.model.spec import PER_PERSON, Sample, Series, prefix_of


def series_of(part: str) -> str:
    """The outcome whose rows a part's design has."""
    return part if part in ("dropout", *PER_PERSON) else f"{prefix_of(part)}count"


def take_rows(sample: Sample, rows: Mapping[str, np.ndarray]) -> Sample:
    """With only these `rows` of the outcomes that are named, in this order."""

    def taken(name: str, values: np.ndarray) -> np.ndarray:
        return values[rows[name]] if name in rows else values

    series = {name: Series(*(taken(name, one) for one in own)) for name, own in sample.series.items()}
    visits = sample.visits
    return replace(
        sample.with_series(series),
        designs={
            part: design.take(rows[series_of(part)]) if series_of(part) in rows else design
            for part, design in sample.designs.items()
        },
        waves={name: taken(name, own) for name, own in sample.waves.items()},
        visits=visits.iloc[rows["dropout"]] if visits is not None and "dropout" in rows else visits,
    )


def take_persons(sample: Sample, persons: np.ndarray) -> Sample:
    """These `persons`, who may repeat, each with all their rows."""
    rows, owners = dict.fromkeys(PER_PERSON, persons), {}
    for name, (_, person) in sample.series.items():
        lengths = np.bincount(person, minlength=sample.size)
        owners[name] = owner = np.repeat(np.arange(len(persons)), lengths[persons])
        within = np.arange(len(owner)) - np.searchsorted(owner, owner)
        rows[name] = np.argsort(person, kind="stable")[(lengths.cumsum() - lengths)[persons][owner] + within]
    taken = take_rows(sample, rows)
    distal, latent = (None if own is None else own[persons] for own in (sample.distal, sample.latent))
    return replace(
        taken.with_series({name: own._replace(person=owners[name]) for name, own in taken.series.items()}),
        weights=sample.weights[persons],
        distal=distal,
        latent=latent,
        planned=sample.planned and take_persons(sample.planned, persons),
    )


def concatenate(samples: Sequence[Sample]) -> Sample:
    """What the likelihood reads of them, with persons numbered through all."""
    if len(samples) == 1:
        return samples[0]

    def join(items: Sequence, name: str) -> np.ndarray:
        return np.concatenate([getattr(item, name) for item in items])

    firsts, series = np.cumsum([0] + [sample.size for sample in samples[:-1]]), {}
    for name in samples[0].series:
        each = [sample.series[name] for sample in samples]
        person = np.concatenate([own.person + first for own, first in zip(each, firsts, strict=True)])
        series[name] = Series(join(each, "y"), person)
    designs = {
        part: Design(
            *(join([s.designs[part] for s in samples], name) for name in ("fixed", "offset", "random"))
        )
        for part in samples[0].designs
    }
    names = [name for name in ("weights", "distal", "latent") if getattr(samples[0], name) is not None]
    by_person: dict = {name: join(samples, name) for name in names}
    return replace(samples[0].with_series(series), designs=designs, **by_person)
