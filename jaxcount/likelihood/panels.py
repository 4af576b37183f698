"""From coded data sets to the padded panels that the likelihood reads, in the cheapest exact form."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxcount.likelihood.densities import Density, Inflated
from jaxcount.likelihood.families import Bernoulli, Poisson
from jaxcount.likelihood.mixture import Panel
from jaxcount.likelihood.persons import Block
from jaxcount.likelihood.terms import Cells, LatentPredictor, Pooled, Predictor, Table, Term
from jaxcount.model.design import Design
from jaxcount.model.layout import Layout
from jaxcount.model.padding import Bucket, Distinct, by_cell, distinct_rows, few_distinct_rows, make_buckets
from jaxcount.model.spec import Sample

# A table costs one multiply-add for each entry and person; a cell costs about this many, or
# that many with a dispersion.
_ENTRIES_PER_CELL, _ENTRIES_PER_COSTLY_CELL = 24, 200
_LARGEST_TABLE = 20_000_000
_RUNS, _RUN, _LEAST_MERGED = 4, 200, 0.05
_LOG_ZERO = -1e100


class Packing(NamedTuple):
    chunk_cells: int
    least_chunks: int = 1
    # Significant bits in a chunk's number of persons.
    bits: int = 4
    reduce: bool = True
    # A table's size depends on the values of the predictors, and so does its program.
    tables: bool = True


@dataclass(frozen=True)
class Panels:
    """Each panel's arrays have two more leading axes than the likelihood reads: [dataset, chunk]."""

    panels: tuple[Panel, ...]
    buckets: tuple[Bucket, ...]
    # For each data set, the part of each person's log-likelihood that no parameter changes.
    constants: tuple[np.ndarray, ...]


class _Rows(NamedTuple):
    """The rows of one term, through all data sets."""

    density: Density
    owner: str
    y: np.ndarray
    person: np.ndarray
    designs: dict[str, Design]


class _Reduced(NamedTuple):
    """How many cells each person needs, and how to fill a bucket with them."""

    lengths: np.ndarray
    pack: Callable[[Bucket], Term]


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
        packer = _Packer(layout, sample, effects, packing)
        reduced.append([packer.choose(rows, alone=len(terms) == 1) for rows in terms])

    sizes = [one.size for one in samples]
    lengths = np.max([term.lengths for block in reduced for term in block], axis=0)
    buckets = make_buckets(lengths, sizes, packing.chunk_cells, packing.least_chunks, packing.bits)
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


def _term_rows(layout: Layout, sample: Sample, parts: tuple[str, ...]) -> list[_Rows]:
    model, scales = layout.model, layout.slots.scales

    def rows(density: Density, y: np.ndarray, kept: np.ndarray | slice, *used: str) -> _Rows:
        person = np.arange(sample.size) if used[0] == "distal" else sample.person
        scale = scales.get(used[0], 1.0)
        own = {part: sample.designs[part].take(kept) for part in used}
        designs = {part: replace(design, offset=design.offset / scale) for part, design in own.items()}
        return _Rows(density, used[0], y[kept] / scale, person[kept], designs)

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


@dataclass(frozen=True)
class _Packer:
    """Chooses and builds the form of each term of one block."""

    layout: Layout
    sample: Sample
    effects: range
    packing: Packing

    def choose(self, rows: _Rows, alone: bool) -> _Reduced:
        count = len(rows.y)
        if not self.packing.reduce or (rows.owner == "distal" and self.effects):
            return self._cells(rows)
        each = _ENTRIES_PER_CELL if rows.density.linear_in_y else _ENTRIES_PER_COSTLY_CELL
        largest_table = min(each * count, max(_LARGEST_TABLE, _ENTRIES_PER_CELL * count)) / self.sample.size

        def entries(columns: Sequence[np.ndarray], most: float) -> Distinct | None:
            return few_distinct_rows(columns, count, most) if self.packing.tables else None

        design = rows.designs[rows.owner]
        if alone and rows.density == Poisson() and len(self.effects) <= 1 and (design.random == 1).all():
            table = entries(list(design.fixed.T), largest_table)
            if table or self.effects or count > self.sample.size:
                return self._pooled(rows, table)
            return self._cells(rows)
        columns = [column for design in rows.designs.values() for column in design.columns]
        if not self.effects and (table := entries([*columns, rows.y], min(largest_table, count / 2))):
            return self._table(rows, table)
        return self._cells(rows, [rows.person, *columns, *[rows.y] * (not rows.density.linear_in_y)])

    def _cells(self, rows: _Rows, keys: Sequence[np.ndarray] = ()) -> _Reduced:
        """Rows that agree in all `keys` become one cell, if that saves enough to be worth looking for."""
        order, y, weight = np.argsort(rows.person, kind="stable"), rows.y, None
        if keys and _often_repeat(keys, order):
            merged = distinct_rows(keys, len(order))
            weight = np.bincount(merged.codes).astype(float)[merged.codes]
            y = np.bincount(merged.codes, rows.y)[merged.codes] / weight
            order = merged.examples[np.argsort(rows.person[merged.examples], kind="stable")]
        lengths = np.bincount(rows.person[order], minlength=self.sample.size)
        return _Reduced(
            lengths, lambda bucket: self._fill(rows, bucket.cell_index(lengths, order), y, weight)
        )

    def _table(self, rows: _Rows, entries: Distinct) -> _Reduced:
        def pack(bucket: Bucket) -> Table:
            index = bucket.shared_index(entries.examples, bits=2)
            return Table(
                self._fill(rows, index, rows.y, None), self._tally(rows, entries, bucket, index, None)
            )

        return _Reduced(np.ones(self.sample.size, int), pack)

    def _pooled(self, rows: _Rows, entries: Distinct | None) -> _Reduced:
        design, size = rows.designs[rows.owner], self.sample.size
        lengths = np.ones(size, int) if entries else np.bincount(rows.person, minlength=size)
        from_offset, exposure = np.zeros(size), None
        if design.offset.any():
            from_offset, exposure = (
                np.bincount(rows.person, rows.y * design.offset, size),
                np.exp(design.offset),
            )

        def pack(bucket: Bucket) -> Pooled:
            if entries:
                index = bucket.shared_index(entries.examples, bits=3)
            else:
                index = bucket.cell_index(lengths, np.argsort(rows.person, kind="stable"))

            def spread(values: np.ndarray | None) -> np.ndarray:
                if entries:
                    return self._tally(rows, entries, bucket, index, values)
                return _masked(values, index)

            fixed, counts = by_cell(design.fixed, index, self.layout.whiten_fixed[rows.owner]), spread(rows.y)
            return Pooled(
                total=counts.sum(axis=2),
                moments=fixed[:, :, :, 0] @ counts
                if entries
                else np.einsum("ijpcs,ijcs->ijps", fixed, counts),
                from_offset=bucket.by_person(from_offset),
                fixed=fixed,
                exposure=spread(exposure),
                coefficients=self.layout.coefficients[rows.owner],
                tabulated=entries is not None,
            )

        return _Reduced(lengths, pack)

    def _tally(
        self, rows: _Rows, entries: Distinct, bucket: Bucket, index: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """[dataset, chunk, entry, subject]"""
        size, width = self.sample.size, index.shape[-1]
        sums = np.bincount(entries.codes * size + rows.person, weights, width * size).astype(
            float, copy=False
        )
        return bucket.by_person(sums.reshape(width, size).T)

    def _fill(self, rows: _Rows, index: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> Cells:
        return Cells(
            y=_masked(y, index),
            weight=_masked(weight, index),
            predictors=tuple(self._predictor(rows, part, index) for part in rows.designs),
            density=rows.density,
            dispersion=self.layout.dispersions.get(rows.owner),
        )

    def _predictor(self, rows: _Rows, part: str, index: np.ndarray) -> Predictor | LatentPredictor:
        layout, design = self.layout, rows.designs[part]
        own = layout.model.effects_of(part)
        predictor = Predictor(
            fixed=by_cell(design.fixed, index, layout.whiten_fixed[part]),
            offset=by_cell(design.offset, index) if design.offset.any() else None,
            random=by_cell(design.random, index, layout.whiten_random[np.ix_(own, own)]),
            coefficients=layout.coefficients[part],
            effects=range(own.start - self.effects.start, own.stop - self.effects.start) if own else own,
        )
        if part != "distal" or self.sample.latent is None:
            return predictor
        own = layout.model.effects_of("count")
        latent = self.sample.latent[rows.person] @ layout.whiten_fixed["count"]
        means = np.linalg.inv(layout.whiten_random[np.ix_(own, own)]) @ latent
        return LatentPredictor(
            predictor, by_cell(means, index), layout.coefficients["latent"], layout.coefficients["count"]
        )


def _masked(values: np.ndarray | None, index: np.ndarray) -> np.ndarray:
    """With zeros for padding. None stands for ones."""
    return (index >= 0).astype(float) if values is None else by_cell(values, index) * (index >= 0)


def _often_repeat(keys: Sequence[np.ndarray], order: np.ndarray) -> bool:
    """Judged on a few runs of rows, in the `order` of their persons."""
    runs = [run[:_RUN] for run in np.array_split(order, _RUNS)] if len(order) > _RUNS * _RUN else [order]
    rows = np.concatenate(runs)
    return len(distinct_rows([key[rows] for key in keys], len(rows)).examples) < (1 - _LEAST_MERGED) * len(
        rows
    )
