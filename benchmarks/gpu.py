"""For a machine with a card: the engine's tests, agreement with the CPU, and then timings.

Without a card, --compile-only compiles the same programs for an H100 and prints the compiler's counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import jaxcount as jc
from benchmarks import gpu_programs, gpu_replay, study, timing
from benchmarks.gpu_replay import CONFIG, DRAW_STARTS, simulated
from benchmarks.printing import (
    duration,
    figure,
    parser_with_names,
    print_header,
    print_machine,
    print_row,
    verdict,
)

ENGINE_TESTS = ("devices", "likelihood", "maxima", "search", "special")
# Of a log-likelihood, and of estimates and standard errors in standard errors.
LOGLIK_GAP, ESTIMATE_GAP = 1e-3, 1e-2
SEARCH_SECONDS, STUDY_RATIO = 1, 50


class Sizes(NamedTuple):
    subjects: int
    starts: int
    draws: int
    replications: int
    # The CPU's time for the study is scaled up from so many.
    cpu_replications: int


FULL, SMALL = Sizes(5000, 10_000, 99, 10_000, 200), Sizes(160, 100, 4, 4, 2)


def _on(device: str) -> tuple[Any, str]:
    """A context, and the device's name within it. "trial" is the CPU with a card's tuning."""
    return (gpu_programs.gpu_tuning(most_lanes=16), "cpu") if device == "trial" else (nullcontext(), device)


def _search(data: pd.DataFrame, starts: int, device: str) -> Any:
    context, name = _on(device)
    with context:
        fit = jc.fit(CONFIG["formula"], data, classes=3, starts=starts, device=name, progress=False)
    _ = fit.params
    return fit


def _bootstrap(data: pd.DataFrame, draws: int, device: str) -> float:
    context, name = _on(device)
    with context:
        test = {"blrt": draws, "blrt_starts": DRAW_STARTS, "rivals": False}
        found = jc.enumerate_classes(
            CONFIG["formula"], data, classes=[2, 3], device=name, progress=False, **test
        )
    return found.table["blrt_p"].iloc[-1]


def cold_search(subjects: int, starts: int, device: str) -> float:
    return _search(simulated(subjects), starts, device).loglik


def cold_bootstrap(subjects: int, draws: int, device: str) -> float:
    return _bootstrap(simulated(subjects), draws, device)


def one_shard(replications: int, batch: int, device: str, folder: str, shard: str) -> None:
    context, name = _on(device)
    with context:
        study.run_shard(replications, batch, name, folder, shard)


def _study_seconds(replications: int, device: str, cores: int) -> float:
    """Cold. On a card each of the `cores` has a shard; on the CPU, one process has them all."""
    shards = 1 if device == "cpu" else cores
    batch = 20 if device == "cpu" else min(250, -(-replications // shards))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        pin = f"os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])"
        codes = [
            f"import os; {pin}; from benchmarks.gpu import one_shard; "
            f"one_shard({replications}, {batch}, {device!r}, {folder!r}, '{number}/{shards}')"
            for number in range(1, shards + 1)
        ]
        began, environment = time.perf_counter(), os.environ | {"JAXCOUNT_CACHE": cache}
        children = [subprocess.Popen([sys.executable, "-c", code], env=environment) for code in codes]
        if any([child.wait() for child in children]):
            sys.exit("A shard of the study failed.")
        return time.perf_counter() - began


def card_name() -> str | None:
    try:
        return jax.local_devices(backend="gpu")[0].device_kind
    except RuntimeError:
        return None


def run_tests(is_trial: bool) -> None:
    if not find_spec("pytest"):
        print("The engine's tests were not run: install the dev extra.")
        return
    files = [timing.ROOT / "tests" / f"test_{name}.py" for name in ENGINE_TESTS]
    options = ["-q", "-o", "addopts=", "-m", "not slow", *(["--gpu-tuning"] if is_trial else [])]
    if subprocess.call([sys.executable, "-m", "pytest", *options, *files]):
        sys.exit("The engine's tests failed, so nothing was timed.")


def check_agreement(data: pd.DataFrame, device: str) -> None:
    """Rounding may send a single start to another optimum, so only the solution must agree."""
    ours, reference = (_search(data, 200, own) for own in (device, "cpu"))
    gap, columns = abs(ours.loglik - reference.loglik), ["estimate", "std_error"]
    shift = np.nanmax(
        (ours.params[columns] - reference.params[columns]).abs().div(reference.params["std_error"], axis=0)
    )
    print_header(
        "Log-likelihood", "From the CPU's", "Estimates, in standard errors", "Replications", "On the CPU"
    )
    gaps = (
        verdict(f"{own:.1e}, at most {most}", own <= most)
        for own, most in ((gap, LOGLIK_GAP), (shift, ESTIMATE_GAP))
    )
    print_row(f"{ours.loglik:.5f}", *gaps, ours.replications, reference.replications)
    if not (gap <= LOGLIK_GAP and shift <= ESTIMATE_GAP):
        sys.exit("The devices disagree, so nothing was timed.")


def print_timings(sizes: Sizes, device: str, card: str) -> None:
    data, cores = simulated(sizes.subjects), min(timing.cores(), 8)
    other = timing.other_counts(data, CONFIG["formula"])

    def times(warm: Callable, cold: Callable, count: int) -> tuple[timing.Timed, str]:
        seconds = timing.cold_call(cold, sizes.subjects, count, device).seconds
        return timing.warm(lambda rows: warm(rows, count, device), data, other), duration(seconds)

    print_header("Device", "Job", "Warm", "Cold", "Target")
    warm, cold = times(_search, cold_search, sizes.starts)
    target = verdict(f"{SEARCH_SECONDS} s warm", warm.seconds <= SEARCH_SECONDS)
    print_row(
        card,
        f"{sizes.starts:,} starts on {sizes.subjects:,} people",
        duration(warm.seconds, warm.compiled),
        cold,
        target,
    )
    warm, cold = times(_bootstrap, cold_bootstrap, sizes.draws)
    print_row(
        card,
        f"2 against 3 classes, with {sizes.draws} draws",
        duration(warm.seconds, warm.compiled),
        cold,
        "",
    )
    seconds = _study_seconds(sizes.replications, device, cores)
    on_cpu = _study_seconds(sizes.cpu_replications, "cpu", 2) * sizes.replications / sizes.cpu_replications
    target = verdict(
        f"{figure(on_cpu / seconds)}x two cores, at least {STUDY_RATIO}x", on_cpu / seconds >= STUDY_RATIO
    )
    print_row(
        card,
        f"A study of {sizes.replications:,} replications, in {cores} shards",
        "",
        duration(seconds),
        target,
    )


def compile_only(names: list[str]) -> None:
    jax.config.update("jax_platforms", "cpu")
    if not any(map(find_spec, ("jax_cuda12_plugin", "jax_cuda13_plugin"))):
        sys.exit("This needs the CUDA compiler: install the cuda12 extra. It needs no card or driver.")
    is_sound = gpu_programs.compile_all([name for name in names if name != "counts"])
    if "counts" in names:
        gpu_replay.print_replays()
    sys.exit(0 if is_sound else 1)


def main() -> None:
    parts = [*gpu_programs.MODELS, "analysis", "counts"]
    parser: argparse.ArgumentParser = parser_with_names(__doc__, parts)
    parser.add_argument("--compile-only", action="store_true", help="compile the named parts for an H100")
    parser.add_argument(
        "--cpu", action="store_true", help="try this script, small, on the CPU with a card's tuning"
    )
    parser.add_argument("--no-tests", action="store_true", help="leave out the engine's tests")
    options = parser.parse_args()
    print_machine()
    if options.compile_only:
        compile_only(options.names or parts)
    # This process and its children share the card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device, sizes = ("trial", SMALL) if options.cpu else ("gpu", FULL)
    card = "The CPU, with a card's tuning" if options.cpu else card_name()
    if card is None:
        sys.exit("JAX sees no GPU. Install the cuda extra on a machine that has one, or try --compile-only.")
    if not options.no_tests:
        run_tests(options.cpu)
    check_agreement(simulated(sizes.subjects), device)
    print_timings(sizes, device, card)


if __name__ == "__main__":
    main()
