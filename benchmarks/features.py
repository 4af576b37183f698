"""What follows a fit, cold and warm; and reading a long file against pandas."""

import dataclasses
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxcount as jc
from benchmarks import timing
from benchmarks.cases import CASES
from benchmarks.printing import duration, parser_with_names, print_header, print_machine, print_row, verdict

REPORT_SECONDS, PREDICTION_GB, READING_RATIO = 10, 2, 3

# The model, and its column of times.
DATA_SETS = {
    "rapi": (CASES["atkins_model2"], "time"),
    "smoking_5000": (CASES["smoking_5000_3_classes_intercepts"].but(starts=100), "day"),
}


class Inputs(NamedTuple):
    fit: Any
    data: pd.DataFrame
    time: str

    @property
    def grid(self) -> dict[str, list[int]]:
        return {self.time: [0, 6, 12]}


def predict_100000(given: Inputs) -> None:
    """No two rows have the same time, so that none can share another's work."""
    rows = given.data.sample(100_000, replace=True, random_state=0, ignore_index=True)
    given.fit.predict(rows.assign(**{given.time: np.linspace(0, 24, len(rows))}))


def describe(given: Inputs) -> None:
    outcome = given.fit.estimates.model.parts["count"].distinct[0].formula.outcome_column
    jc.describe(given.data, outcome, subject="id", time=given.time)


def figures(given: Inputs) -> None:
    """matplotlib does most of its work only when a figure is drawn."""
    for figure in given.fit.figures().values():
        figure.savefig(io.BytesIO(), format="png")


def report(given: Inputs) -> None:
    with tempfile.TemporaryDirectory() as folder:
        given.fit.report(Path(folder) / "report.html")


CALLS: dict[str, Callable[[Inputs], Any]] = {
    # First, so that its cold time bears the imports.
    "report": report,
    "predict": lambda given: given.fit.predict(given.data),
    "predict_subject": lambda given: given.fit.predict(given.data, effects="subject"),
    "predict_100000": predict_100000,
    "forecast": lambda given: given.fit.forecast(given.data, given.data),
    "marginal_means": lambda given: given.fit.marginal_means(given.grid),
    "contrasts": lambda given: given.fit.contrasts(given.time, given.grid),
    "simple_slopes": lambda given: given.fit.simple_slopes(given.time, given.grid),
    "wald_tests": lambda given: given.fit.wald_tests(),
    "describe": describe,
    "diagnostics": lambda given: given.fit.diagnostics(),
    "residuals": lambda given: given.fit.residuals(),
    "export_table": lambda given: jc.export_table(given.fit.params, format="latex"),
    "figures": figures,
}


def first_and_later(data_set: str, names: list[str]) -> list[tuple[float, float, bool]]:
    """In a new process, after a fit: each call's first time, with imports and compiling, and a later one."""
    case, time = DATA_SETS[data_set]
    data = case.read()
    fit = case.run(data)

    def call(name: str) -> None:
        # A fit keeps tables and simulations that it has made; its copy has none.
        CALLS[name](Inputs(dataclasses.replace(fit), data, time))

    timed = [(timing.once(partial(call, name)), timing.once(partial(call, name))) for name in names]
    return [(first.seconds, later.seconds, later.compiled) for first, later in timed]


def print_calls(data_set: str, names: list[str]) -> None:
    _, times, peak = timing.cold_call(first_and_later, data_set, names)
    for name, (cold, warm, compiled) in zip(names, times, strict=True):
        limits = {
            "report": verdict(f"{REPORT_SECONDS} s cold", cold <= REPORT_SECONDS),
            "predict_100000": verdict(f"{PREDICTION_GB} GB", peak < PREDICTION_GB),
        }
        both = duration(cold), duration(warm, compiled)
        print_row(f"`{name}`", f"{data_set}.csv", *both, f"{peak:.2f} GB", limits.get(name, ""))


def print_reading(subjects: int = 250_000) -> None:
    from jaxcount.api.prepare import prepare
    from jaxcount.api.request import Request

    formula = "y ~ treated * time + age + (time | id)"
    covariates = {"treated": "bernoulli", "age": {"distribution": "normal", "mean": 40, "sd": 10}}
    data = jc.make_design(subjects, 12, covariates=covariates).round(1)
    data["y"] = np.random.default_rng(0).poisson(4, len(data))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "long.csv"
        data.to_csv(path, index=False)
        theirs = timing.median(lambda: pd.read_csv(path)).seconds
        ours = timing.median(lambda: prepare(Request(formula), path)).seconds
    print_header("Simulated rows", "Reading and preparing", "`pandas.read_csv`", "Ratio", "Limit")
    met = verdict(f"{READING_RATIO}x", ours <= READING_RATIO * theirs)
    print_row(f"{len(data):,}", duration(ours), duration(theirs), f"{ours / theirs:.2f}x", met)


def main() -> None:
    everything = (*CALLS, "reading")
    names = parser_with_names(__doc__, everything).parse_args().names or everything
    print_machine("matplotlib")
    if calls := [name for name in CALLS if name in names]:
        print_header("Call", "Data", "Cold", "Warm", "Peak memory", "Limit")
        for data_set in DATA_SETS:
            print_calls(data_set, calls)
    # Last, because it enlarges this process, and with it the peak memory of any later child.
    if "reading" in names:
        print_reading()


if __name__ == "__main__":
    main()
