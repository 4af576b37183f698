"""How a fit's time grows with the sites and with the persons in each, and the memory of a large one."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import jaxcount as jc
from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.printing import duration, figure, print_header, print_machine, print_row, verdict

MODEL = {"formula": "y ~ time + (1 | site/id)", "family": "nbinom2"}
TRUTH = {
    "count": {"Intercept": 1.0, "time": -0.1},
    "random": {"sd(count:Intercept)": 0.7},
    "site": {"sd(count:Intercept)": 0.4},
    "dispersion": {"size": 2.0},
}
WAVES, LIMIT_RATIO, LIMIT_GB = 5, 12, 4
# Each is (sites, persons in each), before and after.
PAIRS = (((20, 50), (200, 50)), ((20, 50), (20, 500)), ((500, 2), (5000, 2)))
LARGEST = (500, 200)


def simulated(sites: int, each: int) -> pd.DataFrame:
    return jc.simulate(data=jc.make_design(sites * each, WAVES, sites=sites), params=TRUTH, **MODEL)


def write_largest(path: str) -> None:
    simulated(*LARGEST).to_csv(path, index=False)


def main() -> None:
    print_machine()
    print_header("Sites x persons", "Base, warm", "Tenfold, warm", "Ratio", "Limit")
    for pair in PAIRS:
        base, other = (Case(partial(simulated, *sizes), MODEL).warm(2) for sizes in pair)
        ratio = other.seconds / base.seconds
        print_row(
            " to ".join(f"{sites:,} x {each}" for sites, each in pair),
            *(duration(one.seconds, one.compiled) for one in (base, other)),
            f"{figure(ratio)}x",
            verdict(f"{LIMIT_RATIO}x", ratio <= LIMIT_RATIO),
        )
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "data.csv")
        # In a process of its own, since a child's peak memory starts at its parent's.
        timing.cold_call(write_largest, path)
        cold = Case(path, MODEL).cold_python()
    print_header("Sites x persons", "Cold", "Peak memory", "Limit")
    memory = f"{cold.peak_gb:.2f} GB", verdict(f"{LIMIT_GB} GB", cold.peak_gb < LIMIT_GB)
    print_row("{} x {}".format(*LARGEST), duration(cold.seconds), *memory)


if __name__ == "__main__":
    main()
