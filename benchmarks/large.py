"""Time and peak memory of the largest fits, and the recovery of four correlated effects."""

import time

import numpy as np
import pandas as pd

import jaxcount as jc
from benchmarks import timing
from benchmarks.cases import CASES
from benchmarks.printing import (
    duration,
    loglik,
    parser_with_names,
    print_header,
    print_machine,
    print_row,
    verdict,
)

LIMIT_GB = 2
REPEAT_SECONDS = 3
FITS = (
    "smoking_5000_3_classes_intercepts",
    "rapi_zinb",
    "rapi_hurdle_correlated",
    "toronto_3_classes_zip",
    "drinking_correlated",
)

_NO_INTERACTIONS = {"weekend:male": 0.0, "weekend:greek": 0.0, "male:greek": 0.0}
DRINKING_TRUTH = {
    "count": {"Intercept": 0.9, "weekend": 0.15, "male": 0.25, "greek": 0.3, **_NO_INTERACTIONS},
    "nonzero": {"Intercept": -1.8, "weekend": 1.2, "male": 0.1, "greek": 0.2, **_NO_INTERACTIONS},
    "random": {
        "sd(count:Intercept)": 0.5,
        "sd(count:weekend)": 0.3,
        "sd(nonzero:Intercept)": 1.0,
        "sd(nonzero:weekend)": 0.7,
        "cor(count:Intercept, count:weekend)": -0.3,
        "cor(count:Intercept, nonzero:Intercept)": 0.5,
        "cor(count:Intercept, nonzero:weekend)": 0.1,
        "cor(count:weekend, nonzero:Intercept)": -0.2,
        "cor(count:weekend, nonzero:weekend)": 0.4,
        "cor(nonzero:Intercept, nonzero:weekend)": -0.3,
    },
    "dispersion": {"sd(row)": 0.4},
}


def first_and_warm(name: str) -> tuple[str, int, float, float, bool]:
    """The log-likelihood, the nodes, the seconds spent after the first fit, and a warm fit's timing."""
    case = CASES[name]
    data = case.read()
    fit = case.run(data)
    began = time.perf_counter()
    # The first fit has compiled the programs, and leaves no result that these could reuse.
    warm = timing.median(lambda: case.run(data), REPEAT_SECONDS)
    return loglik(fit), fit.nodes, time.perf_counter() - began, warm.seconds, warm.compiled


def print_fit(name: str) -> None:
    seconds, (value, nodes, later, warm, compiled), peak = timing.cold_call(first_and_warm, name)
    times = duration(warm, compiled), duration(seconds - later)
    print_row(f"`{name}`", value, nodes, *times, f"{peak:.2f} GB", verdict(f"{LIMIT_GB} GB", peak < LIMIT_GB))


def drinking_design(subjects: int) -> pd.DataFrame:
    """19 to 30 days of each person, from any day of the week. Three days in seven are the weekend."""
    shares = {"male": 0.44, "greek": 0.22}
    covariates = {name: {"distribution": "bernoulli", "p": share} for name, share in shares.items()}
    design = jc.make_design(subjects, 30, time="day", lengths=(19, 30), covariates=covariates)
    first_day = np.random.default_rng(0).integers(7, size=subjects)[design["id"] - 1]
    return design.assign(weekend=((design["day"] + first_day) % 7 < 3).astype(int))


def print_correlations(subjects: int = 980) -> None:
    case = CASES["drinking_correlated"]
    data = jc.simulate(data=drinking_design(subjects), params=DRINKING_TRUTH, seed=1, **case.arguments)
    fit = case.run(data)
    print(f"\nSimulated: {subjects} persons and {len(data):,} rows. Converged: {fit.converged}.", *fit.notes)
    print_header("Term", "True", "Estimate", "Standard error", "95% interval", "Covers")
    for row in fit.params.query("part == 'random'").itertuples():
        truth = DRINKING_TRUTH["random"][row.term]
        print_row(
            f"`{row.term}`",
            truth,
            f"{row.estimate:.3f}",
            f"{row.std_error:.3f}",
            f"{row.ci_low:.3f} to {row.ci_high:.3f}",
            "yes" if row.ci_low <= truth <= row.ci_high else "**no**",
        )


def main() -> None:
    everything = (*FITS, "correlations")
    names = parser_with_names(__doc__, everything).parse_args().names or everything
    print_machine()
    if fits := [name for name in FITS if name in names]:
        print_header("Job", "Log-likelihood", "Nodes", "Warm", "Cold", "Peak memory", "Limit")
    for name in fits:
        print_fit(name)
    # Last, because it enlarges this process, and with it the peak memory of any later child.
    if "correlations" in names:
        print_correlations()


if __name__ == "__main__":
    main()
