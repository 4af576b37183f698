"""From coded data sets to the padded panels that the likelihood reads."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import jax
import numpy as np

from jaxcount.likelihood.densities import Density, Inflated
from jaxcount.likelihood.families import Bernoulli
from jaxcount.likelihood.mixture import Panel
from jaxcount.likelihood.persons import Block
from jaxcount.likelihood.reductions import Packer, Packing, Rows
from jaxcount.model.design import Design
from jaxcount.model.layout import Layout
from jaxcount.model.padding import Bucket, make_buckets
from jaxcount.model.spec import Sample

_LOG_ZERO = -1e30


@dataclass(frozen=True)
class Panels:
    """Each panel's arrays have two more leading axes than the likelihood reads: [dataset, chunk]."""

    panels: tuple[Panel, ...]
    buckets: tuple[Bucket, ...]
    # For each data set, the part of each person's log-likelihood that no parameter changes.
    constants: tuple[np.ndarray, ...]

    def of_dataset(self, index: int) -> tuple[Panel, ...]:
        return jax.tree.map(itemgetter(index), self.panels)


def make_panels(layout: Layout, samples: Sequence[Sample], packing: Packing) -> Panels:
    model, sample = layout.model, _concatenate(samples)
    constants = np.zeros(sample.size)
    reduced, reaches = [], []
    for parts in model.blocks:
        terms = _term_rows(layout, sample, parts)
        for rows in terms:
            log_scale = np.log(layout.slots.scales.get(rows.owner, 1))
            constants += np.bincount(rows.person, rows.density.constant(rows.y) - log_scale, sample.size)
        effects = model.effects_of(*parts)
        stops = [max(model.effects_of(*rows.designs).stop - effects.start, 0) for rows in terms]
        reaches.append(tuple(itertools.accumulate(stops, max)))
        packer = Packer(layout, sample, effects, packing)
        reduced.append([packer.choose(rows, alone=len(terms) == 1) for rows in terms])

    sizes = [one.size for one in samples]
    lengths = np.max([term.lengths for block in reduced for term in block], axis=0)
    buckets = make_buckets(
        lengths, sizes, packing.chunk_cells, packing.least_chunks, packing.bits, packing.fold
    )
    if packing.fold:
        # Chunks then have alike shares of the persons with high and low outcomes.
        means = np.bincount(sample.person, sample.y, sample.size) / np.maximum(
            np.bincount(sample.person, None, sample.size), 1
        )
        buckets = [bucket.dealt(means) for bucket in buckets]
    spare = (np.arange(max(packing.room, model.classes)) >= model.classes) * _LOG_ZERO
    has_covariates = "membership" in sample.designs
    membership = layout.membership_design(sample)
    nonzero = np.bincount(sample.person, sample.y != 0, sample.size) > 0 if model.never_users else None

    def block(index: int, bucket: Bucket) -> Block:
        parts = model.blocks[index]
        silenced = None if nonzero is None or parts == ("distal",) else bucket.by_person(nonzero * _LOG_ZERO)
        return Block(
            terms=tuple(term.pack(bucket) for term in reduced[index]),
            never_users=silenced,
            parameters=layout.blocks[index],
            reaches=reaches[index],
            loadings=layout.loadings[index],
        )

    panels = [
        Panel(
            weight=bucket.by_person(sample.weights),
            blocks=tuple(block(index, bucket) for index in range(len(reduced))),
            membership=bucket.by_person(membership),
            spare=np.broadcast_to(spare, (*bucket.persons.shape[:2], len(spare))),
            has_covariates=has_covariates,
        )
        for bucket in buckets
    ]
    return Panels(tuple(panels), tuple(buckets), tuple(np.split(constants, np.cumsum(sizes)[:-1])))


def _concatenate(samples: Sequence[Sample]) -> Sample:
    if len(samples) == 1:
        return samples[0]

    def join(items: Sequence, name: str) -> np.ndarray:
        return np.concatenate([getattr(item, name) for item in items])

    firsts = np.cumsum([0] + [sample.size for sample in samples])
    shifted = [
        replace(sample, person=sample.person + first) for sample, first in zip(samples, firsts, strict=False)
    ]
    designs = {
        part: Design(
            *(join([s.designs[part] for s in samples], name) for name in ("fixed", "offset", "random"))
        )
        for part in samples[0].designs
    }
    names = [
        name
        for name in ("y", "person", "weights", "distal", "latent")
        if getattr(samples[0], name) is not None
    ]
    return Sample(designs=designs, **{name: join(shifted, name) for name in names})


def _term_rows(layout: Layout, sample: Sample, parts: tuple[str, ...]) -> list[Rows]:
    model, scales = layout.model, layout.slots.scales

    def rows(density: Density, y: np.ndarray, kept: np.ndarray | slice, *used: str) -> Rows:
        person = np.arange(sample.size) if used[0] == "distal" else sample.person
        scale = scales.get(used[0], 1.0)
        own = {part: sample.designs[part].take(kept) for part in used}
        designs = {part: replace(design, offset=design.offset / scale) for part, design in own.items()}
        return Rows(density, used[0], y[kept] / scale, person[kept], designs)

    terms, every = [], slice(None)
    if "inflation" in parts:
        terms.append(rows(Inflated(model.family.density), sample.y, every, "count", "inflation"))
    elif "count" in parts and model.zero_part:
        terms.append(rows(model.family.truncated, sample.y, sample.y > 0, "count"))
    elif "count" in parts:
        terms.append(rows(model.family.density, sample.y, every, "count"))
    if "distal" in parts and sample.distal is not None:
        terms.append(rows(model.distal_family.density, sample.distal, ~np.isnan(sample.distal), "distal"))
    if "nonzero" in parts:
        terms.append(rows(Bernoulli(), sample.y > 0, every, "nonzero"))
    return terms
