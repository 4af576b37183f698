"""From coded data sets to the padded panels that the likelihood reads."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import jax
import numpy as np

from jaxcount.likelihood.densities import Seen
from jaxcount.likelihood.families.binomial import Bernoulli
from jaxcount.likelihood.mixture import Panel
from jaxcount.likelihood.persons import Block
from jaxcount.likelihood.pieces import pieces_of
from jaxcount.likelihood.reductions import Packer, Packing, Rows
from jaxcount.model.design import Design
from jaxcount.model.layout import Layout
from jaxcount.model.padding import Bucket, make_buckets
from jaxcount.model.spec import EffectGroup, Sample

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
    for group in model.groups:
        terms, effects = _term_rows(layout, sample, group, constants), group.effects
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
        parts, effects, direct = model.groups[index].parts, model.groups[index].effects, layout.slots.direct
        pairs = sorted((i - effects.start, j - effects.start) for i, j in direct or () if i in effects)
        silenced = None if nonzero is None or parts == ("distal",) else bucket.by_person(nonzero * _LOG_ZERO)
        return Block(
            terms=tuple(term.pack(bucket) for term in reduced[index]),
            never_users=silenced,
            parameters=layout.blocks[index],
            reaches=reaches[index],
            loadings=layout.loadings[index],
            direct=None if direct is None else tuple(pairs),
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


def _term_rows(layout: Layout, sample: Sample, group: EffectGroup, constants: np.ndarray) -> list[Rows]:
    """Also adds their share to each person's `constants`. A hurdle comes last, as its effects do."""
    model, terms, hurdles = layout.model, [], []
    for outcome in model.outcomes:
        (y, person, trials), unit = sample.observed(outcome), layout.slots.scales.get(outcome.name, 1.0)
        if outcome.zero_part == "nonzero" and outcome.zero_part in group.parts:
            part = outcome.zero_part
            hurdles.append(Rows(Bernoulli(), part, 1.0 * (y > 0), person, {part: sample.designs[part]}))
        if outcome.name not in group.parts:
            continue
        mean, spread = sample.designs[outcome.name], outcome.dispersion_part
        designs = {outcome.name: replace(mean, offset=mean.offset / unit)}
        if outcome.zero_part == "inflation":
            designs["inflation"] = sample.designs["inflation"]
        if spread:
            designs[spread] = replace(
                sample.designs[spread], offset=sample.designs[spread].offset - np.log(unit)
            )
        varies = bool(spread and model.effects_of(spread))
        for density, kept, has_units in pieces_of(outcome, y, varies):
            own = {part: design.take(kept) for part, design in designs.items()}
            fixed_spread = (spread, own.pop(spread)) if spread and not varies else None
            seen = Seen(y[kept] / unit, trials[kept] if outcome.trials_part else None)
            terms.append(Rows(density, outcome.name, seen.y, person[kept], own, fixed_spread, seen.trials))
            constants += np.bincount(
                person[kept], density.constant(seen) - has_units * np.log(unit), sample.size
            )
    return terms + hurdles
