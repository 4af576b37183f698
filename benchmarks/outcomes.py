"""What one iteration of a mixture of four outcomes costs, against the four mixtures alone."""

import time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.cases import shared_file
from benchmarks.printing import figure, print_header, print_machine, print_row, verdict
from jaxcount.api.fitting import split_arguments
from jaxcount.api.prepare import prepare
from jaxcount.estimation.rules import search_ladder
from jaxcount.estimation.search import Job, make_searches
from jaxcount.estimation.starts import Starts
from jaxcount.model.layout import make_layout

DRUGS = ("opioid", "cocaine", "cannabis", "alcohol")
CLASSES, ITERATIONS, MOST_RATIO = 3, 10, 1.5
# The right side, the family's arguments, and the starts that are timed.
MODELS: dict[str, tuple[str, dict[str, Any], int]] = {
    "poisson": ("block", {}, 2000),
    "nbinom2": ("block", {"family": "nbinom2"}, 1000),
    "betabinomial": ("block", {"family": "betabinomial", "trials": "days"}, 400),
    "nbinom2, random intercepts": ("block + (1 | id)", {"family": "nbinom2"}, 32),
}


def iteration_seconds(data: pd.DataFrame, drugs: tuple[str, ...], name: str) -> float:
    """For one start on all persons: the median of three runs, after one that compiles."""
    terms, family, count = MODELS[name]
    joint = [{"formula": f"{drug} ~ {terms}", **family} for drug in drugs[1:]]
    arguments = {"subject": "id", "classes": CLASSES, "joint": joint, **family}
    request, options = split_arguments(f"{drugs[0]} ~ {terms}", arguments)
    prepared = prepare(request, data)
    layout = make_layout(prepared.model, prepared.sample)
    (search,) = make_searches(layout, [prepared.sample], options.device)
    starts = Starts(layout, prepared.sample).draw(0, 0, count)
    job, seconds = Job(starts, search_ladder(layout.model, None)[0], max_iterations=ITERATIONS), []
    for _ in range(4):
        began = time.perf_counter()
        (ends,) = search.run(job)
        seconds.append((time.perf_counter() - began) / ends.iterations.sum())
    return float(np.median(seconds[1:]))


def main() -> None:
    data = pd.read_csv(shared_file("ctn0094_days.csv"))
    print_machine()
    print_header("Model", "Together", "Sum of the four alone", "Ratio", "Limit")
    for name in MODELS:
        together = iteration_seconds(data, DRUGS, name)
        alone = sum(iteration_seconds(data, (drug,), name) for drug in DRUGS)
        times = (f"{figure(1e6 * seconds)} µs" for seconds in (together, alone))
        print_row(
            name,
            *times,
            f"{figure(together / alone)}x",
            verdict(f"{MOST_RATIO}x", together <= MOST_RATIO * alone),
        )


if __name__ == "__main__":
    main()
