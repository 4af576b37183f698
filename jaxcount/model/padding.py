"""Ragged series as dense arrays: which person goes where, with little padding and few distinct shapes.

Persons are sorted by length and cut into a few buckets. A bucket is a stack of equal chunks, and
several data sets lie side by side in it: its arrays have the axes [dataset, chunk, ..., subject].
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Each bucket is compiled apart, so a new one must save a good deal.
_MAX_BUCKETS = 4
_LEAST_CELLS_SAVED = 30_000
_LEAST_SHARE_SAVED = 0.3
# In persons: short loops vectorise badly, and each tile has its own parameters to prepare.
_TILE_OVERHEAD = 8


def round_up(size: int, bits: int) -> int:
    """To a few significant bits, so that similar data reuse a compiled program."""
    step = 1 << max(int(size).bit_length() - bits, 0)
    return max(-(-int(size) // step) * step, 1)


class Distinct(NamedTuple):
    """A code for each row, equal where all columns are; and one row that has each code."""

    codes: np.ndarray
    examples: np.ndarray


def distinct_rows(columns: Iterable[Any], size: int) -> Distinct:
    codes, examples = np.zeros(size, np.int64), np.zeros(min(size, 1), np.int64)
    for column in columns:
        # Hashing is slow, and most columns of a design follow from those before them.
        if isinstance(column, np.ndarray) and np.array_equal(column[examples].take(codes), column):
            continue
        levels, values = pd.factorize(column, use_na_sentinel=False)
        codes, pairs = pd.factorize(codes * len(values) + levels) if len(examples) > 1 else (levels, values)
        examples = np.empty(len(pairs), np.int64)
        examples[codes] = np.arange(size)
        if len(examples) == size:
            break
    return Distinct(codes, examples)


def few_distinct_rows(columns: Sequence[np.ndarray], size: int, most: float) -> Distinct | None:
    """None if there are more than `most`, which a sample of the rows usually shows."""
    step = int(size // (4 * most + 4))
    if step > 1 and not few_distinct_rows([column[::step] for column in columns], -(-size // step), most):
        return None
    found = distinct_rows(columns, size)
    return found if len(found.examples) <= most else None


@dataclass(frozen=True)
class Bucket:
    # [dataset, chunk, subject]: persons numbered through all data sets, and -1 for padding.
    persons: np.ndarray

    def by_person(self, values: np.ndarray) -> np.ndarray:
        """[person, ...] to [dataset, chunk, ..., subject], with zeros for padding."""
        return _take(np.concatenate([values, np.zeros_like(values[:1])]), self.persons)

    def dealt(self, keys: np.ndarray) -> "Bucket":
        """The same persons, dealt out to the chunks in the order of their `keys`."""
        datasets, chunks, width = self.persons.shape
        persons = self.persons.reshape(datasets, -1)
        order = np.argsort(np.append(keys, np.inf)[persons], axis=1, kind="stable")
        return Bucket(np.take_along_axis(persons, order, 1).reshape(datasets, width, chunks).swapaxes(1, 2))

    def cell_index(self, lengths: np.ndarray, order: np.ndarray) -> np.ndarray:
        """[dataset, chunk, cell, subject]: cells, which `order` sorts by person, and -1 for padding."""
        own_lengths, firsts = self.by_person(lengths), self.by_person(np.cumsum(lengths) - lengths)
        cells = np.arange(round_up(own_lengths.max(), 3))[:, None]
        return np.append(order, -1).take(
            np.where(cells < own_lengths[:, :, None], firsts[:, :, None] + cells, -1)
        )

    def shared_index(self, examples: np.ndarray, bits: int) -> np.ndarray:
        """Like `cell_index`, for a table that every chunk holds whole, along its subject axis."""
        entries = np.append(examples, np.full(round_up(len(examples), bits) - len(examples), -1))
        return np.broadcast_to(entries, (*self.persons.shape[:2], 1, len(entries)))


def by_cell(values: np.ndarray, index: np.ndarray, whiten: np.ndarray | None = None) -> np.ndarray:
    """[row, ...] to [dataset, chunk, ..., cell, subject], times `whiten`. Padding repeats the last row."""
    taken = _take(values if len(values) else np.zeros((1, *values.shape[1:]), values.dtype), index)
    if whiten is None:
        return taken
    flat = taken.reshape(*taken.shape[:-2], index[0, 0].size)
    return (whiten.T @ flat).reshape(*taken.shape[:-3], whiten.shape[1], *index.shape[2:])


def _take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    # Designs are stored by column, so this reads and writes each column in order.
    taken = aligned((*values.shape[1:], *index.shape), values.dtype)
    np.moveaxis(values, 0, -1).take(index, axis=-1, out=taken, mode="wrap")
    return np.moveaxis(taken, (values.ndim - 1, values.ndim), (0, 1))


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a CPU, JAX takes an array that begins at a multiple of 64 bytes without copying it."""
    spare = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, spare, -spare.ctypes.data % 64)


def in_order_of_persons(persons: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> np.ndarray:
    """From each chunk's `persons` and `values` [..., subject] to [person, ...]."""
    joined = np.concatenate(persons)
    places = np.full(joined.max() + 2, -1)
    places[joined] = np.arange(len(joined))
    return np.moveaxis(np.concatenate(values, axis=-1).take(places[:-1][places[:-1] >= 0], axis=-1), -1, 0)


def make_buckets(
    lengths: np.ndarray, sizes: list[int], chunk_cells: int, least_chunks: int, bits: int, fold: int = 0
) -> list[Bucket]:
    """`lengths` is for each person of data sets that have `sizes` persons. Chunks are rounded to `bits`."""
    order = np.full((len(sizes), max(sizes)), -1)
    first = 0
    for dataset, size in enumerate(sizes):
        order[dataset, :size] = first + np.argsort(-lengths[first : first + size], kind="stable")
        first += size
    widths = np.maximum(np.append(lengths, 0)[order].max(axis=0), 1)
    edges = _bucket_edges(widths)
    buckets = []
    for start, stop in pairwise(edges):
        count = stop - start
        chunks = max(-(-count * widths[start] // chunk_cells), count // fold if fold else 1)
        chunks = min(-(-chunks // least_chunks) * least_chunks, count)
        width = round_up(-(-count // chunks), bits)
        chunks = -(-count // width)
        persons = np.pad(order[:, start:stop], ((0, 0), (0, chunks * width - count)), constant_values=-1)
        buckets.append(Bucket(persons.reshape(len(sizes), chunks, width)))
    return buckets


def tile_width(site: np.ndarray) -> int:
    """How many persons of one site to evaluate together."""
    counts = np.bincount(site)
    widths = 1 << np.arange(8)
    return int(widths[np.argmin([(-(-counts // own)).sum() * (own + _TILE_OVERHEAD) for own in widths])])


def make_tiles(
    lengths: np.ndarray, site: np.ndarray, sizes: list[int], width: int, chunk_cells: int, least_chunks: int
) -> list[tuple[Bucket, int]]:
    """Buckets whose chunks are tiles, each with persons of one site; and how many tiles share a call."""
    dataset = np.repeat(range(len(sizes)), sizes)
    key = dataset * (site.max() + 1) + site
    order = np.lexsort((-lengths, key))
    place = (np.arange(len(order)) - np.searchsorted(key[order], key[order])) % width
    tile = np.cumsum(place == 0) - 1
    tiles = np.full((tile[-1] + 2, width), -1)
    tiles[tile, place] = order
    firsts = order[place == 0]
    counts = np.bincount(dataset[firsts]).tolist()
    buckets = make_buckets(lengths[firsts] * width, counts, chunk_cells, least_chunks, bits=3)
    return [(Bucket(tiles[own.persons.reshape(len(sizes), -1)]), own.persons.shape[2]) for own in buckets]


def _bucket_edges(widths: np.ndarray) -> list[int]:
    """Greedy cuts of persons in falling order of width."""
    edges = [0, len(widths)]
    while len(edges) <= _MAX_BUCKETS and widths[0] > widths[-1]:
        spans = list(pairwise(edges))
        cells = sum((stop - start) * widths[start] for start, stop in spans)
        saved = np.concatenate([(widths[a] - widths[a:b]) * np.arange(b - a, 0, -1) for a, b in spans])
        if saved.max() < max(_LEAST_CELLS_SAVED, _LEAST_SHARE_SAVED * cells):
            break
        edges = sorted([*edges, int(saved.argmax())])
    return edges
