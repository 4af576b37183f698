"""Times a study of class enumeration as a whole cold process, against the same starts in flexmix."""

import argparse
import sys
import tempfile
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import other_tools, timing
from benchmarks.cases import Case
from benchmarks.printing import duration, figure, positive, print_header, print_machine, print_row, verdict

CONFIG = timing.ROOT / "configs" / "study_benchmark.toml"
TARGET_RATIO = 300
TARGET_GB = 3
_DATA_SETS = 2


def command(replications: int, folder: Path) -> timing.Process:
    options = ["--replications", replications, "--out", folder, "--device", "cpu", "--no-progress"]
    return timing.cold([sys.executable, "-m", "jaxcount", "study", CONFIG, *options])


def peer_seconds(folder: Path, replications: int, budget: float) -> float:
    """The mean time of a sample of starts on the study's own data, times the study's number of starts."""
    from jaxcount.study import open_study

    study, total = open_study(folder), 0.0
    ours = study.replications.set_index(["replication", "classes"])["loglik"]
    counts, numbers = ours.index.unique("classes"), range(1, min(replications, _DATA_SETS) + 1)
    (model,) = study.description["models"].values()
    print_header("Replication", "Classes", "Log-likelihood", "flexmix's best", "Its starts", "Each")
    for number in numbers:
        file = folder / f"data_{number}.csv"
        study.data(1, number).to_csv(file, index=False)
        for classes in counts:
            case = Case(str(file.resolve()), {"formula": model["formula"], "classes": int(classes)})
            theirs = other_tools.flexmix(case, budget / len(counts) / len(numbers))
            # One class needs one start, in both programs.
            total += theirs.seconds.mean() * (study.settings.starts if classes > 1 else 1) / len(numbers)
            logliks = (f"{value:.2f}" for value in (ours[number, classes], theirs.best))
            print_row(number, classes, *logliks, len(theirs.seconds), duration(theirs.seconds.mean()))
    return total * replications


def on_cpu(replications: int, budget: float, peer: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # Both children run first, since a child's peak memory starts at its parent's.
        sizes = (replications, 3 * replications)
        small, large = (command(size, Path(scratch) / str(size)) for size in sizes)
        print_header("Replications", "Cold", "Peak memory", "Target")
        for size, run in zip(sizes, (small, large), strict=True):
            limit = verdict(f"{TARGET_GB} GB", run.peak_gb < TARGET_GB)
            print_row(f"{size:,}", duration(run.seconds), f"{run.peak_gb:.2f} GB", limit)
        if peer:
            theirs = peer_seconds(Path(scratch) / str(replications), replications, budget)
            ratio = theirs / small.seconds
            print_header("Replications", "Cold", "flexmix, from its sample", "Ratio", "Target")
            times = (duration(small.seconds), duration(theirs))
            print_row(
                replications, *times, f"{figure(ratio)}x", verdict(f"{TARGET_RATIO}x", ratio >= TARGET_RATIO)
            )


def run_shard(replications: int, batch: int, device: str, folder: str, shard: str) -> None:
    """Skips the config's validation, whose library a GPU image may lack."""
    from jaxcount.study.conditions import Settings
    from jaxcount.study.results import open_study, write_results
    from jaxcount.study.runner import run

    config = tomllib.loads(CONFIG.read_text())
    truths: dict[str, Any] = config["truths"]
    for truth in truths.values():
        truth["params"] = truth.pop("classes")
        truth["shares"] = [one.pop("share") for one in truth["params"]]
    search = asdict(Settings(seed=config["seed"], starts=config["starts"], batch=batch))
    description = {name: config.get(name, {}) for name in ("design", "truths", "models", "vary")}
    if run(description | {"search": search}, replications, folder, shard, device=device, progress=False):
        write_results(open_study(folder, replications), Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=positive, default=200)
    parser.add_argument(
        "--budget", type=positive, default=60, help="seconds for a sample of flexmix's starts"
    )
    parser.add_argument("--no-peer", action="store_true", help="time and memory only")
    options = parser.parse_args()
    print_machine()
    if not options.no_peer:
        print(f"{other_tools.r_versions()}.")
    on_cpu(options.replications, options.budget, not options.no_peer)


if __name__ == "__main__":
    main()
