"""Whole analyses by this checkout and by an earlier release, side by side."""

import json
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks import releases, timing
from benchmarks.cases import CASES, Case, Maker, shared_file
from benchmarks.printing import (
    duration,
    figure,
    parser_with_names,
    positive,
    print_header,
    print_machine,
    print_row,
    verdict,
)

WARM_UP_STARTS = 32
# Two fits of one maximum may differ by this much.
MARGIN = 0.01
MOST_GB = 2


class Job(NamedTuple):
    # A path is a config of `jaxcount enumerate`.
    case: Case | Path
    target: float | None = None
    warm: bool = False
    compared: bool = True


class Run(NamedTuple):
    seconds: float
    # By the model's name.
    logliks: dict[str, float]
    peak_gb: float
    compiled: bool = False


def _any_drinks() -> pd.DataFrame:
    data = pd.read_csv(shared_file("drinking_980.csv"))
    return data.assign(drinks=data["drinks"].clip(upper=1))


def _fit(source: str | Maker, formula: str, **arguments: Any) -> Case:
    return Case(source, {"formula": formula, **arguments})


def _enumeration(file: str, formula: str, most: int, **arguments: Any) -> Case:
    series = {"classes": list(range(1, most + 1)), "rivals": False}
    return Case(file, {"formula": formula, **series, **arguments}, "enumerate")


_INTERCEPTS = "~ time + (1 | id)"
_SLOPES = _fit("rapi.csv", "rapi ~ time + (time | id)", classes=3)
_HURDLE = _fit("rapi.csv", f"rapi {_INTERCEPTS}", hurdle=_INTERCEPTS, family="nbinom2", classes=2)
_INFLATED = _fit("inflated_100.csv", f"y {_INTERCEPTS}", zero_inflated=_INTERCEPTS, correlated=True)
_WEEKLY = _enumeration("ctn0094_weekly.csv", "substance_days ~ week + I(week**2) + (1 | who)", 4)
_TORONTO = _enumeration(
    "toronto.csv", "offenses ~ poly(age, 3)", 6, subject="id", zero_inflated="~ poly(age, 2)"
)
_MPLUS = _enumeration("mplus_lgm.csv", "sx ~ poly(month, 3)", 6, subject="id", family="gaussian")
_MEDFLY = _enumeration("medfly.csv", "eggs ~ poly(day, 2)", 3, subject="id")
_COCAINE = _enumeration("ctn0094_days.csv", "cocaine ~ block", 4, subject="id")
_DAYS = {"family": "betabinomial", "trials": "days"}
_FOUR_DRUGS = _enumeration("ctn0094_days.csv", "opioid ~ block", 5, subject="id", time="block", **_DAYS).but(
    joint=[{"formula": f"{drug} ~ block", **_DAYS} for drug in ("cocaine", "cannabis", "alcohol")],
    dropout="~ block + lag(opioid)",
)

JOBS = {
    "ctn_weekly": Job(_WEEKLY.but(family="nbinom2"), 12),
    "rare_class": Job(_fit("rare_10000.csv", f"y {_INTERCEPTS}", family="nbinom2", classes=3), 15),
    "rapi_slopes_poisson": Job(_SLOPES, 8, warm=True),
    "rapi_slopes_nbinom2": Job(_SLOPES.but(family="nbinom2"), 8, warm=True),
    "rapi_hurdle": Job(_HURDLE, 6, warm=True),
    "smoking_5000": Job(CASES["smoking_5000_3_classes_intercepts"], 6, warm=True),
    "shiyko": Job(timing.ROOT / "configs" / "shiyko.toml", 3),
    "toronto": Job(_TORONTO, 3),
    "toronto_bootstrap": Job(_TORONTO.but(classes=[4, 5], blrt=19), 5),
    "mplus_lgm": Job(_MPLUS.but(common="dispersion", starts=1000), 2.5),
    # Release 0.2.0 does not finish the first, and has no such model as the second.
    "inflated_100": Job(_INFLATED, compared=False),
    "ctn_four_drugs": Job(_FOUR_DRUGS, compared=False),
    "medfly_nbinom2": Job(_MEDFLY.but(family="nbinom2", starts=250)),
    "ctn_days_hurdle": Job(_COCAINE.but(hurdle="~ block", starts=250)),
    "ctn_days_intercepts": Job(_fit("ctn0094_days.csv", "cannabis ~ block + (1 | id)", classes=2)),
    "drinking_bernoulli": Job(
        _fit(_any_drinks, "drinks ~ weekend + (1 | id)", family="bernoulli", classes=2)
    ),
}


def warm_fit(name: str, limit: int) -> tuple[float, float, bool]:
    """Runs in a process of its own, which SIGALRM ends if a timed fit takes `limit` seconds."""
    case = JOBS[name].case
    data = case.read()

    def fit(frame: pd.DataFrame) -> float:
        if frame is not data:
            return case.but(starts=WARM_UP_STARTS).run(frame).loglik
        signal.alarm(limit)
        return case.run(frame).loglik

    timed = timing.warm(fit, data, timing.other_counts(data, case.arguments["formula"]))
    signal.alarm(0)
    return timed


def _warm(name: str, tree: Path, limit: int) -> Run:
    process = timing.cold_call(warm_fit, name, limit, tree=tree)
    seconds, loglik, compiled = process.result
    return Run(seconds, {"": loglik}, process.peak_gb, compiled)


def _cold(name: str, tree: Path, limit: int) -> Run:
    """The command writes its tables, for their log-likelihoods, but no report."""
    case = JOBS[name].case
    if isinstance(case, Path):
        command = nullcontext([sys.executable, "-m", "jaxcount", "enumerate", case])
    else:
        command = timing.command_line(case.command, case.path, case.arguments)
    with command as words, tempfile.TemporaryDirectory() as folder:
        process = timing.cold([*words, "--out", folder, "--no-report", "--no-progress"], tree, limit)
        return Run(process.seconds, _written_logliks(Path(folder)), process.peak_gb)


def _written_logliks(folder: Path) -> dict[str, float]:
    if not (folder / "enumeration.csv").exists():
        return {"": json.loads((folder / "fit.json").read_text())["fit"]["loglik"]}
    table = pd.read_csv(folder / "enumeration.csv")
    names = "K = " + table["classes"].astype(str)
    if table["model"].nunique() > 1:
        names = table["model"] + ", " + names
    return dict(zip(names, table["loglik"], strict=True))


def run(name: str, tree: Path, limit: int = 0) -> Run | None:
    """None if it was stopped at the limit."""
    try:
        return (_warm if JOBS[name].warm else _cold)(name, tree, limit)
    except subprocess.CalledProcessError as error:
        if error.returncode == -signal.SIGALRM:
            return None
        raise


def logliks_cell(new: Run, old: Run | None) -> str:
    """The largest fall, and which other models fell. With nothing to compare, the last model's value."""
    if old is None:
        return f"Now {[*new.logliks.values()][-1]:.2f}"
    falls = {model: loglik - new.logliks[model] for model, loglik in old.logliks.items()}
    worst, *others = sorted(falls, key=falls.__getitem__, reverse=True)
    values = f"{old.logliks[worst]:.2f} to {new.logliks[worst]:.2f}"
    text = f"{round(falls[worst], 2) + 0:.2f} ({f'{worst}: ' if worst else ''}{values})"
    return "; ".join([text, *(f"{falls[model]:.2f} ({model})" for model in others if falls[model] > MARGIN)])


def print_job(name: str, release: Path | None, limit: int) -> None:
    job, new, old = JOBS[name], run(name, timing.ROOT), None
    before, speed, target = "", "", ""
    if release and job.compared:
        old = run(name, release, limit)
        ratio = (old.seconds if old else limit) / new.seconds
        before = duration(old.seconds, old.compiled) if old else f"over {duration(limit)}"
        speed = f"{'' if old else 'over '}{figure(ratio)}x"
        if job.target:
            decided = old or ratio >= job.target
            target = verdict(f"{job.target}x", ratio >= job.target) if decided else f"{job.target}x: unknown"
    print_row(
        f"`{name}`",
        "Warm" if job.warm else "Cold",
        before,
        duration(new.seconds, new.compiled),
        speed,
        target,
        logliks_cell(new, old),
        f"{new.peak_gb:.2f} GB" + (f" (**over {MOST_GB}**)" if new.peak_gb > MOST_GB else ""),
    )


def main() -> None:
    parser = parser_with_names(__doc__, JOBS)
    add = parser.add_argument
    add("--against", default=releases.LAST_RELEASE, metavar="REV", help="the release's git revision")
    add("--limit", type=positive, default=0, metavar="SECONDS", help="stop the release's run after this long")
    add("--skip-release", action="store_true", help="time only this checkout")
    options = parser.parse_args()
    print_machine()
    releases.checked(timing.ROOT)
    with nullcontext() if options.skip_release else releases.unpacked(options.against) as release:
        print_header(
            *("Job", "Timing", options.against, "Now", "Ratio", "Target"),
            *("Largest fall in log-likelihood", "Peak memory"),
        )
        for name in options.names or JOBS:
            print_job(name, release, options.limit)


if __name__ == "__main__":
    main()
