"""Runs starts through EM in rounds of a fixed shape, so that memory does not grow with their number."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import jax
import numpy as np

from jaxcount.estimation.chunks import chunk_cells
from jaxcount.estimation.em import Controls, Lane, Problem, Status, advance, advance_over, fresh_lanes
from jaxcount.estimation.programs import Device, Program, Resident, mesh_around
from jaxcount.estimation.rules import Nodes, make_rules
from jaxcount.estimation.threads import threads, worker_count
from jaxcount.likelihood.panels import Panels, make_panels
from jaxcount.likelihood.persons import Block
from jaxcount.likelihood.reductions import Packing
from jaxcount.likelihood.terms import Pooled, Table, Term
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Sample

MAX_ITERATIONS = 500
# On the gain that a start's next step promises. Optima count as the same within 0.01.
TOLERANCE = 1e-5
# Within the cache of a CPU core, or 1 GB on a GPU.
_WORKING_VALUES = {"cpu": 220_000}
_GPU_WORKING_VALUES = 1 << 27


@dataclass(frozen=True)
class Endpoints:
    """Where each start ended."""

    params: np.ndarray
    loglik: np.ndarray
    masses: np.ndarray
    iterations: np.ndarray
    status: np.ndarray

    def __len__(self) -> int:
        return len(self.loglik)

    def joined(self, later: "Endpoints") -> "Endpoints":
        return Endpoints(
            *(np.concatenate([getattr(self, f.name), getattr(later, f.name)]) for f in fields(self))
        )


class Search:
    """EM for one model on one or more data sets."""

    def __init__(
        self,
        layout: Layout,
        samples: Sequence[Sample],
        nodes: Nodes,
        device: Device,
        lanes: int | None = None,
    ) -> None:
        packed = make_panels(layout, samples, Packing(chunk_cells(device)))
        basis = layout.search_basis
        problem = Problem(
            packed.panels, basis if basis is None else basis.reshape(-1, basis.shape[2]), layout.lower_bounds
        )
        self.layout, self.nodes = layout, nodes
        mesh = mesh_around(device)
        shards = mesh.size if mesh else 1
        self._problem = Resident(problem, device, mesh)
        self._constants = np.array(
            [own @ sample.weights for own, sample in zip(packed.constants, samples, strict=True)]
        )
        self._workers = max(worker_count(device) // shards, 1)
        self._lanes = shards * (lanes or _lane_count(layout, packed, device))
        self._idle = fresh_lanes(np.tile(layout.origin, (self._lanes, 1, 1)), np.zeros(self._lanes))
        self._idle.status[:] = Status.FAILED
        example = (self._idle, self._controls(MAX_ITERATIONS, TOLERANCE))
        self._advance = Program(
            advance_over(mesh) if mesh else advance, self._problem, *example, effort="most"
        )

    def run(
        self,
        starts: np.ndarray,
        datasets: np.ndarray | None = None,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        on_finish: Callable[[int], None] = lambda count: None,
    ) -> Endpoints:
        """Each of `starts` [start, class, parameter] on its data set. No start affects another."""
        datasets = np.zeros(len(starts), int) if datasets is None else datasets
        controls = self._controls(max_iterations, tolerance)
        shapes = {f.name: getattr(self._idle, f.name) for f in fields(Endpoints)}
        ends = Endpoints(
            **{name: np.zeros((len(starts), *a.shape[1:]), a.dtype) for name, a in shapes.items()}
        )
        waiting, lock, stop = iter(range(len(starts))), threading.Lock(), threading.Event()

        def work() -> None:
            lanes, held = Lane(*map(np.copy, self._idle)), np.full(self._lanes, -1)
            while not stop.is_set():
                with lock:
                    pairs = list(zip(np.flatnonzero(held < 0), waiting, strict=False))
                if pairs:
                    places, taken = np.array(pairs).T
                    held[places] = taken
                    for values, fresh in zip(lanes, fresh_lanes(starts[taken], datasets[taken]), strict=True):
                        values[places] = fresh
                elif held.max() < 0:
                    return
                lanes = Lane(*map(np.array, self._advance(self._problem, lanes, controls)))
                finished = np.flatnonzero((lanes.status != Status.RUNNING) & (held >= 0))
                if len(finished):
                    for name in shapes:
                        getattr(ends, name)[held[finished]] = getattr(lanes, name)[finished]
                    held[finished] = -1
                    on_finish(len(finished))

        count = min(self._workers, -(-len(starts) // self._lanes))
        try:
            for job in [threads("run", self._workers).submit(work) for _ in range(count)]:
                job.result()
        finally:
            stop.set()
        ends.loglik[:] += self._constants[datasets]
        return ends

    def _controls(self, max_iterations: int, tolerance: float) -> Controls:
        rules = make_rules(self.layout.model, self.nodes, for_these_only=True)
        return Controls(rules, np.int32(max_iterations), np.float64(tolerance))


def _working_values(block: Block) -> int:
    """Roughly, for one class of one start in one chunk."""

    def of(term: Term) -> int:
        if isinstance(term, Table):
            return term.counts.shape[-1] + of(term.entries)
        if isinstance(term, Pooled):
            cells = 0 if term.tabulated else term.exposure[0, 0].size
            return 2 * cells + (1 + 2 * block.dimension) * term.total.shape[-1]
        return (4 + 2 * block.dimension + 4 * (term.dispersion is not None)) * term.y[0, 0].size

    return sum(map(of, block.terms))


def _lane_count(layout: Layout, packed: Panels, device: Device) -> int:
    budget = _WORKING_VALUES.get(device.platform, _GPU_WORKING_VALUES)
    classes, size = layout.origin.shape
    widest = max(sum(map(_working_values, panel.blocks)) for panel in packed.panels)
    # Among several data sets, each lane holds a copy of its own.
    copied = sum(leaf[0].size for leaf in jax.tree.leaves(packed.panels)) * (len(packed.constants) > 1)
    fitting = budget // (widest * classes + (classes * size) ** 2 + copied // 4)
    return 1 << int(np.log2(np.clip(fitting, 1, 32 if device.platform == "cpu" else 4096)))
