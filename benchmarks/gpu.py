"""Checks a GPU's results against the CPU's, then times 10,000 starts of a growth mixture on it."""

import argparse
import sys
import tomllib
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxcount as jc
from benchmarks import timing
from benchmarks.printing import duration, print_header, print_machine, print_row, verdict

CONFIG = tomllib.loads((timing.ROOT / "configs" / "smoking_5000_simulate.toml").read_text())
TOLERANCE = 1e-6
TARGET_SECONDS = 2


def simulated(subjects: int) -> pd.DataFrame:
    design = jc.make_design(**CONFIG["design"] | {"subjects": subjects, "seed": CONFIG["seed"]})
    params = [{part: one[part] for part in one if part != "share"} for one in CONFIG["classes"]]
    shares = [one["share"] for one in CONFIG["classes"]]
    return jc.simulate(CONFIG["formula"], design, params, shares=shares, seed=CONFIG["seed"])


def fitted(data: pd.DataFrame, starts: int, device: str) -> Any:
    classes = len(CONFIG["classes"])
    fit = jc.fit(CONFIG["formula"], data, classes=classes, starts=starts, device=device, progress=False)
    _ = fit.params
    return fit


def whole_job(subjects: int, starts: int, device: str) -> float:
    return fitted(simulated(subjects), starts, device).loglik


def card_name() -> str | None:
    try:
        return jax.local_devices(backend="gpu")[0].device_kind
    except RuntimeError:
        return None


def check(data: pd.DataFrame, starts: int, device: str) -> None:
    """Rounding may send a single start to another optimum, so only the solution must agree."""
    ours, reference = fitted(data, starts, device), fitted(data, starts, "cpu")
    gap = abs(ours.loglik / reference.loglik - 1)
    agreeing = np.isclose(ours.starts["loglik"], reference.starts["loglik"], rtol=TOLERANCE, equal_nan=True)
    print_header("Log-likelihood", "On the CPU", "Relative difference", "Limit", "Starts that agree")
    print_row(
        f"{ours.loglik:.5f}",
        f"{reference.loglik:.5f}",
        f"{gap:.1e}",
        verdict(f"{TOLERANCE:.0e}", gap <= TOLERANCE),
        f"{agreeing.sum()} of {starts}",
    )
    if not gap <= TOLERANCE:
        sys.exit("The devices disagree, so nothing was timed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="try this script, small, without a GPU")
    on_cpu = parser.parse_args().cpu
    device, subjects, checked, starts = (
        ("cpu", 160, 20, 100) if on_cpu else ("gpu", CONFIG["design"]["subjects"], 200, 10_000)
    )
    # Child processes come first: once this one uses the card, JAX keeps most of its memory.
    card = "the CPU, checked against itself" if on_cpu else timing.cold_call(card_name).result
    if card is None:
        sys.exit("JAX sees no GPU. Install the cuda extra on a machine that has one, or try --cpu.")
    print_machine()
    data = simulated(subjects)
    print(f"Device: {card}. Simulated data: {subjects:,} persons and {len(data):,} rows.", flush=True)
    cold = timing.cold_call(whole_job, subjects, starts, device)
    check(data, checked, device)
    other = timing.other_counts(data, CONFIG["formula"])
    seconds, fit, compiled = timing.warm(lambda rows: fitted(rows, starts, device), data, other)
    print_header("Starts", "Log-likelihood", "Replications", "Warm", "Cold", "Target")
    print_row(
        f"{starts:,}",
        f"{fit.loglik:.5f}",
        f"{fit.replications:,}",
        duration(seconds, compiled),
        duration(cold.seconds),
        "none" if on_cpu else verdict(f"{TARGET_SECONDS} s warm", seconds <= TARGET_SECONDS),
    )


if __name__ == "__main__":
    main()
