"""One data set on the devices, with the program that takes starts to their ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from jaxcount.estimation.chunks import chunk_cells
from jaxcount.estimation.em import Space, Stopping
from jaxcount.estimation.endpoints import Endpoints
from jaxcount.estimation.expectation import View
from jaxcount.estimation.lanes import Controls, Problem, converge, unpack_ends
from jaxcount.estimation.programs import Device, Effort, Program, Resident, in_precision
from jaxcount.estimation.rules import Nodes, dimensions, make_rules, search_ladder
from jaxcount.estimation.threads import in_parallel, worker_count
from jaxcount.likelihood.families import Poisson
from jaxcount.likelihood.mixture import Panel
from jaxcount.likelihood.panels import make_panels
from jaxcount.likelihood.reductions import Packing
from jaxcount.likelihood.terms import Pooled, Table
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Model, Sample

MAX_ITERATIONS = 500
# On twice the gain that a start's next step promises. Optima count as the same within 0.01.
TOLERANCE = 1e-5
# A fold has about this many persons. Data have folds if they fill several, or a few that are costly.
FOLD_PERSONS = 250
_LEAST_FOLDS, _LEAST_COSTLY_FOLDS, _COSTLY_WORK = 6, 3, 40_000
# Beyond this rounding error in the log-likelihood, the search keeps to float64.
_MOST_ROUNDING = 0.3
# Of the log-likelihood between two evaluations, as carried nodes move.
_LEAST_NOISE = 0.05
# Within the cache of a CPU core, or 1 GB on a GPU.
_WORKING_VALUES = {"cpu": 60_000}
_GPU_WORKING_VALUES = 1 << 25
# Without random effects, rows usually reduce to a table.
_ROWS_FOR_A_DENSITY = 5
# In starts times the work of one class: about what compiling a model's programs takes.
_WORK_OF_COMPILING = 3e7
_FEW_PERSON_CLASSES = 2500
# Starts in one call, for each lane.
_TURNS = 32

# Its number, and its share of the persons.
Fold = tuple[int, float]
EVERYONE: Fold = (0, 1.0)


class Job(NamedTuple):
    """Starts [start, class, parameter] that take the same course."""

    starts: np.ndarray
    nodes: Nodes
    fold: Fold = EVERYONE
    tolerance: float = TOLERANCE
    # With one, the starts are only evaluated.
    max_iterations: int = MAX_ITERATIONS
    # Evaluations in which carried nodes find their persons, before the first step.
    settling: int = 1


@dataclass(frozen=True)
class Search:
    layout: Layout
    # For each device.
    programs: list[tuple[Program, Resident]]
    workers: int
    # The shape and type of a call's starts, whose classes may be more than the model's.
    queue: np.ndarray
    # For each bucket.
    chunks: np.ndarray
    # The least fold's share of the persons; 1 if there are no folds.
    fold_share: float
    carries_nodes: bool
    constant: float
    # About how much of a log-likelihood is rounding error.
    rounding: float

    def run(self, *jobs: Job, on_finish: Callable[[int], None] = lambda count: None) -> list[Endpoints]:
        """On a fold, log-likelihoods compare only with those of the same fold."""
        turns, lanes, room, size = self.queue.shape
        classes = self.layout.model.classes
        results = [np.zeros((len(job.starts), 4 + room * (size + 2))) for job in jobs]
        # Workers should finish together, and each call ends with some lanes idle.
        total = sum(map(len, results))
        least = min(8 * (lanes - 1), -(-total // self.workers))
        most = min(max(total // (4 * self.workers), least, 1), turns * lanes)
        calls = [
            (job, result, slice(*span))
            for job, result in zip(jobs, results, strict=True)
            for span in pairwise(np.linspace(0, len(result), -(-len(result) // most) + 1).round().astype(int))
        ]

        def call(worker: int, job: Job, result: np.ndarray, span: slice) -> None:
            program, problem = self.programs[worker % len(self.programs)]
            starts, queue = job.starts[span], np.zeros((turns * lanes, room, size), self.queue.dtype)
            queue[: len(starts), :classes] = starts
            ends = program(
                problem, queue.reshape(self.queue.shape), np.int32(len(starts)), self.controls(job)
            )
            result[span] = ends[: len(starts)]
            on_finish(len(starts))

        in_parallel("run", self.workers, call, calls)
        return [self._endpoints(job, result) for job, result in zip(jobs, results, strict=True)]

    def controls(self, job: Job) -> Controls:
        number, share = job.fold
        count = np.maximum((share * self.chunks).round(), 1).astype(int)
        view = View(number * count % self.chunks, count, share * self.chunks / count)
        settling = job.settling if self.carries_nodes else 0
        stopping = Stopping(settling, job.max_iterations, job.tolerance, _LEAST_NOISE + 3 * self.rounding)
        return in_precision(
            Controls(make_rules(self.layout.model, job.nodes), view, stopping), self.queue.dtype
        )

    def _endpoints(self, job: Job, packed: np.ndarray) -> Endpoints:
        ends = unpack_ends(packed, self.queue.shape[2])
        own = {name: ends[name][:, : self.layout.model.classes] for name in ("params", "masses")}
        loglik = ends["loglik"] + self.constant
        return Endpoints(**ends | own | {"loglik": loglik}, nodes=np.full(len(packed), max(job.nodes)))


def make_searches(
    layout: Layout, samples: Sequence[Sample], device: Device, room: int = 0, lanes: int | None = None
) -> list[Search]:
    """One program serves them all, and any model with up to `room` classes. Compiling begins at once."""
    model, room = layout.model, max(room, layout.model.classes)
    fold = FOLD_PERSONS if _has_folds(model, samples[0]) else 0
    packed = make_panels(layout, samples, Packing(chunk_cells(device), squares=True, room=room, fold=fold))
    constants = [own @ sample.weights for own, sample in zip(packed.constants, samples, strict=True)]
    # The largest terms of a count's log density are as large as its constant, the log factorial.
    magnitude = max(map(abs, constants)) + samples[0].weights.sum()
    dtype = _precision(layout, magnitude)
    lanes = lanes or _lane_count(packed.panels, room, layout, device)
    devices = jax.local_devices(backend=device.platform)
    shared = Search(
        layout=layout,
        programs=[],
        workers=max(worker_count(device) // len(samples), len(devices)),
        queue=np.zeros((_TURNS, lanes, room, len(layout.from_raw)), dtype),
        chunks=np.array([panel.weight.shape[1] for panel in packed.panels]),
        fold_share=fold / samples[0].size or 1.0,
        carries_nodes=any(block.carries_nodes for block in packed.panels[0].blocks),
        constant=0.0,
        rounding=float(magnitude * np.spacing(dtype.type(1))),
    )
    example = (shared.queue, np.int32(0), shared.controls(Job(shared.queue, search_ladder(model, None)[0])))
    # For so little work, quicker compiling pays.
    is_small = not model.effects and samples[0].size * room < _FEW_PERSON_CLASSES
    effort: Effort = "small search" if is_small else "search"
    space = Space(_held(layout, room), layout.lower_bounds)

    def of_dataset(index: int) -> Search:
        problem = in_precision(Problem(packed.of_dataset(index), space), dtype)
        placed = [Resident(problem, own) for own in devices]
        programs = [(Program(converge, data, *example, effort=effort), data) for data in placed]
        return replace(shared, programs=programs, constant=constants[index])

    return list(map(of_dataset, range(len(samples))))


def sharing_pays(model: Model, sample: Sample, starts: int, room: int) -> bool:
    """Whether idling the spare classes of a program with `room` costs less than compiling another."""
    return starts * (room - model.classes) * _class_work(model, sample) < _WORK_OF_COMPILING


def _class_work(model: Model, sample: Sample) -> float:
    """Roughly the densities that one iteration evaluates for each class."""
    if not model.effects:
        return len(sample.y) / _ROWS_FOR_A_DENSITY
    grids = zip(search_ladder(model, None)[0], dimensions(model), strict=True)
    nodes = sum(count**size for count, size in grids if size)
    # Poisson rows meet a random intercept only through their sum.
    pooled = model.family.density == Poisson() and len(model.effects) == 1 and not model.zero_part
    return nodes * (2 * sample.size if pooled else len(sample.y))


def _has_folds(model: Model, sample: Sample) -> bool:
    """Starts that meet on a fold make only one try on all persons, so folds must save a good deal."""
    is_costly = _class_work(model, sample) * model.classes >= _COSTLY_WORK
    return sample.size >= FOLD_PERSONS * (_LEAST_COSTLY_FOLDS if is_costly else _LEAST_FOLDS)


def _precision(layout: Layout, magnitude: float) -> np.dtype:
    # A Gaussian class's variance may be far below that of the outcome.
    is_coarse = layout.can_collapse or magnitude * np.finfo(np.float32).eps > _MOST_ROUNDING
    return np.dtype(np.float64 if is_coarse else np.float32)


def _held(layout: Layout, room: int) -> np.ndarray | None:
    classes, _, count = layout.held_directions.shape
    if not count:
        return None
    # Constraints grow in step with the classes, so the models that share a program can share this shape.
    columns = room * -(-count // max(classes - 1, 1))
    return np.pad(layout.held_directions, ((0, room - classes), (0, 0), (0, columns - count))).reshape(
        -1, columns
    )


def _lane_count(panels: tuple[Panel, ...], room: int, layout: Layout, device: Device) -> int:
    def values(term: object) -> int:
        """Roughly, for one class of one start in one chunk."""
        if isinstance(term, Table):
            return term.counts.shape[-1] + values(term.entries)
        if isinstance(term, Pooled):
            return term.subjects * (1 + 11 * any(dimensions(layout.model))) + (
                0 if term.tabulated else term.exposure[0, 0].size
            )
        return 6 * jax.tree.leaves(term)[0][0, 0].size

    widest = max(sum(values(term) for block in panel.blocks for term in block.terms) for panel in panels)
    budget = _WORKING_VALUES.get(device.platform, _GPU_WORKING_VALUES)
    fitting = budget // (widest * room + 3 * (room * len(layout.from_raw)) ** 2)
    return 1 << int(np.log2(np.clip(fitting, 1, 16 if device.platform == "cpu" else 4096)))
