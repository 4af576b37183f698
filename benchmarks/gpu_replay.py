"""What a search would ask of an H100: the compiler's counts, times the iterations of real starts."""

import tomllib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

import jaxcount as jc
from benchmarks import h100, timing
from benchmarks.cases import CASES
from benchmarks.gpu_programs import compiling, gpu_tuning
from benchmarks.printing import duration, figure, print_header, print_row, verdict
from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.estimation.devices import find_device
from jaxcount.estimation.lanes import unpack_ends
from jaxcount.estimation.queues import Lanes
from jaxcount.estimation.rules import Nodes, search_ladder
from jaxcount.estimation.search import make_searches
from jaxcount.inference.bootstrap import bootstrap_test
from jaxcount.model.layout import make_layout

CONFIG = tomllib.loads((timing.ROOT / "configs" / "smoking_5000_simulate.toml").read_text())
STARTS, MANY_STARTS = 500, 10_000
# Real draws of each bootstrap, which stand for so many.
_REAL_DRAWS, DRAWS, DRAW_STARTS = 4, 100, 50


class Call(NamedTuple):
    classes: int
    nodes: Nodes
    # Of each start, in the order of the queue.
    iterations: np.ndarray


def simulated(subjects: int = CONFIG["design"]["subjects"]) -> pd.DataFrame:
    design = jc.make_design(**CONFIG["design"] | {"subjects": subjects, "seed": CONFIG["seed"]})
    params = [{part: one[part] for part in one if part != "share"} for one in CONFIG["classes"]]
    shares = [one["share"] for one in CONFIG["classes"]]
    return jc.simulate(CONFIG["formula"], design, params, shares=shares, seed=CONFIG["seed"])


def replay(iterations: np.ndarray, widths: list[int]) -> list[int]:
    """How many iterations a call spends at each of its `widths`."""
    finishes = np.zeros(widths[0], int)
    for count in iterations:
        finishes[finishes.argmin()] += count
    latest = np.sort(finishes)[::-1]
    return np.diff([0, *(latest[kept] for kept in [*widths[1:], 0])]).tolist()


def recorded(work: Callable[[], Any]) -> tuple[Any, list[Call]]:
    """On few lanes, which suit a CPU. A start's course does not depend on their number."""
    calls, usual = [], Lanes.run

    def run(lanes: Lanes, orders: list, on_finish: Callable) -> list[np.ndarray]:
        ends = usual(lanes, orders, on_finish)
        if len(iterations := unpack_ends(np.concatenate(ends), lanes.shape[0])["iterations"]):
            calls.append(Call(lanes.model.classes, orders[0].nodes, iterations))
        return ends

    with gpu_tuning(most_lanes=2, narrowings=(1,)), patch.object(Lanes, "run", run):
        return work(), calls


def _lanes(request: Request, data: pd.DataFrame) -> Lanes:
    prepared = prepare(request, data)
    with gpu_tuning():
        device = find_device("cpu")
    return make_searches(make_layout(prepared.model, prepared.sample), [prepared.sample], device)[0].lanes


def _iteration(lanes: Lanes, nodes: Nodes, count: int) -> list[h100.Traffic]:
    """At each width of a call."""
    return [
        h100.traffic(program._kept().result(), one_pass=True) for program in lanes.course(nodes, count)[1:]
    ]


def _scaled(call: Call, factor: float) -> Call:
    rng = np.random.default_rng(0)
    return call._replace(iterations=rng.choice(call.iterations, round(factor * len(call.iterations))))


def _busy_share(calls: list[Call], lanes: dict[int, Lanes]) -> float:
    courses = [(call.iterations, lanes[call.classes].widths(len(call.iterations))) for call in calls]
    return sum(own.sum() for own, _ in courses) / sum(
        np.dot(replay(*course), course[1]) for course in courses
    )


def _floor(calls: list[Call], lanes: Lanes) -> float:
    seconds = 0.0
    for _, nodes, iterations in calls:
        passes = replay(iterations, lanes.widths(len(iterations)))
        seconds += np.dot(passes, [one.seconds for one in _iteration(lanes, nodes, len(iterations))])
    return seconds


def _print_bytes(name: str, request: Request, data: pd.DataFrame, most: int) -> None:
    lanes = _lanes(request, data)
    widest = _iteration(lanes, search_ladder(lanes.model, None)[0], lanes.width)[0]
    each = widest.bytes / (lanes.width * lanes.model.classes * data["id"].nunique())
    label = f"Bytes for each person, class and iteration: {name}, on {lanes.width:,} lanes"
    print_row(label, figure(each), verdict(f"at most {most}", each <= most))


def print_replays() -> None:
    data, formula = simulated(), CONFIG["formula"]
    fit, search = recorded(lambda: jc.fit(formula, data, classes=3, starts=STARTS, progress=False))
    # The other calls check the leading optima, which do not multiply with the starts.
    many = [
        _scaled(call, MANY_STARTS / STARTS) if len(call.iterations) == STARTS else call for call in search
    ]
    smaller, _ = recorded(lambda: jc.fit(formula, data, classes=2, starts=8, progress=False))
    solutions = [own._with_data().solution for own in (smaller, fit)]
    _, draws = recorded(lambda: bootstrap_test(*solutions, _REAL_DRAWS - 1, DRAW_STARTS, 0, lambda _: None))
    draws = [_scaled(call, DRAWS / _REAL_DRAWS) for call in draws]
    lanes = {classes: _lanes(Request(formula, classes=classes), data) for classes in (2, 3)}

    print_header("Figure", "Count", "Target")
    with compiling():
        _print_bytes("5,000 people, 3 classes with random intercepts", Request(formula, classes=3), data, 120)
        # A machine without the shared folder leaves this row out.
        with suppress(SystemExit):
            rapi = CASES["rapi_5_classes"]
            _print_bytes("rapi, 5 classes", Request("rapi ~ time", subject="id", classes=5), rapi.read(), 50)
        jobs = {f"{STARTS} starts": (search, 60), f"{MANY_STARTS:,} starts": (many, 85)}
        for name, (calls, least) in (jobs | {f"a bootstrap test of {DRAWS} draws": (draws, 80)}).items():
            share = 100 * _busy_share(calls, lanes)
            print_row(
                f"Busy share of lanes: {name}", f"{share:.0f}%", verdict(f"at least {least}%", share >= least)
            )
        floor = _floor(many, lanes[3])
        print_row(
            f"Floor for {MANY_STARTS:,} starts", duration(floor), verdict("at most 0.2 s", floor <= 0.2)
        )
