"""How time and memory grow with the data and the starts, and which changes reuse compiled programs."""

import os
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.printing import (
    duration,
    figure,
    parser_with_names,
    print_header,
    print_machine,
    print_row,
    verdict,
)
from benchmarks.synthetic import Model, Simulated

TENFOLD_LIMIT, UNEVEN_LIMIT, LIMIT_GB = 12, 2, 4
REPEAT_SECONDS = 2

MIXED = Model(terms="time+group+x", effects="time")
MIXTURE = Model(terms="time", classes=3)
GROWTH_MIXTURE = MIXTURE._replace(effects="1")
LARGEST = Simulated(Model("nbinom2", effects="time"), 100_000, (30,))


class Job(NamedTuple):
    data: Simulated
    starts: int = 100

    @property
    def case(self) -> Case:
        return Case.of(self.data.model, self.data, self.starts)


class Pair(NamedTuple):
    base: Job
    other: Job
    # How many times the base's time the other may take.
    limit: int


def tenfold(kind: str, model: Model, persons: int) -> dict[str, Pair]:
    data = Simulated(model, persons, (8,), continuous=True)
    larger = {"persons": Job(data._replace(persons=10 * persons)), "rows": Job(data._replace(lengths=(80,)))}
    if model.classes > 1:
        larger["starts"] = Job(data, starts=1000)
    return {f"{kind}_{name}": Pair(Job(data), job, TENFOLD_LIMIT) for name, job in larger.items()}


def uneven(model: Model) -> Pair:
    """Both have 15,000 rows."""
    even = Simulated(model, 2000, (7, 8), continuous=True)
    return Pair(Job(even), Job(even._replace(lengths=(5,), longest=5000)), UNEVEN_LIMIT)


PAIRS = {
    **tenfold("mixed", MIXED, 2000),
    **tenfold("mixture", MIXTURE, 2000),
    **tenfold("growth_mixture", GROWTH_MIXTURE, 300),
    "mixed_uneven": uneven(MIXED),
    "mixture_uneven": uneven(MIXTURE),
}


@cache
def warm(job: Job) -> timing.Timed:
    return job.case.warm(REPEAT_SECONDS)


def print_pair(name: str) -> None:
    base, other, limit = PAIRS[name]
    both = warm(base), warm(other)
    ratio = both[1].seconds / both[0].seconds
    print_row(
        f"`{name}`",
        " to ".join(f"{one.result.n_obs:,}" for one in both),
        " to ".join(str(one.result.nodes) for one in both),
        " to ".join(f"{one.result.starts['iterations'].sum():,}" for one in both),
        *(duration(one.seconds, one.compiled) for one in both),
        f"{figure(ratio)}x",
        verdict(f"{limit}x", ratio <= limit),
    )


def write_largest(path: str) -> None:
    LARGEST().to_csv(path, index=False)


def print_largest() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "data.csv")
        # In a process of its own, since a child's peak memory starts at its parent's.
        timing.cold_call(write_largest, path)
        cold = Case(path, LARGEST.model.arguments).cold_python()
    print_header("Persons", "Rows each", "Log-likelihood", "Nodes", "Cold", "Peak memory", "Limit")
    cost = (
        duration(cold.seconds),
        f"{cold.peak_gb:.2f} GB",
        verdict(f"{LIMIT_GB} GB", cold.peak_gb < LIMIT_GB),
    )
    print_row(f"{LARGEST.persons:,}", *LARGEST.lengths, *cold.result, *cost)


def print_reuse(kind: str, model: Model) -> None:
    """Each fit may reuse the programs of those above it."""
    data = Simulated(model, 700, (4, 5, 6), continuous=True)
    first, formula = Job(data, starts=20).case, model.arguments["formula"]
    changes = {
        "None: the first fit": first,
        "Another seed": first._replace(source=data._replace(seed=2)),
        "3% more persons": first._replace(source=data._replace(persons=721)),
        "3 to 7 rows, not 4 to 6": first._replace(source=data._replace(lengths=(3, 4, 5, 6, 7))),
        "Another covariate in place of one": first.but(formula=formula.replace("+x", "+z")),
        "One term more": first.but(formula=formula.replace("+x", "+x+z")),
        "Two terms more": first.but(formula=formula.replace("+x", "+x+z+x:z")),
    }
    for change, one in changes.items():
        seconds, _, compiled = timing.once(partial(one.run, one.read()))
        print_row(kind, change, "yes" if compiled else "no", duration(seconds))


def main() -> None:
    everything = ("largest", "reuse", *PAIRS)
    names = parser_with_names(__doc__, everything).parse_args().names or everything
    # A program read from disk would pass for one that was reused.
    os.environ["JAXCOUNT_CACHE"] = "off"
    print_machine()
    # These come first, while this process is small and has compiled nothing.
    if "largest" in names:
        print_largest()
    if "reuse" in names:
        print_header("Model", "Change", "Compiled", "Time")
        print_reuse("Mixed", MIXED)
        print_reuse("Mixture", MIXTURE._replace(terms="time+x"))
    if chosen := [name for name in PAIRS if name in names]:
        print_header("Job", "Rows", "Nodes", "Iterations", "Base, warm", "Other, warm", "Ratio", "Limit")
    for name in chosen:
        print_pair(name)


if __name__ == "__main__":
    main()
