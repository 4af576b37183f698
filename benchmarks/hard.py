"""Whether a default fit finds the maximum on hard data, judged by an independent dense-grid optimiser."""

import argparse
import re
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import jaxcount as jc
from benchmarks import timing
from benchmarks.dense_grid import COEFFICIENTS, Likelihood, Point, evaluate, merit, polish
from benchmarks.hard_references import Reference, reference
from benchmarks.hard_sets import KINDS, HardSet, hard_set, kind_of, parameter_row
from benchmarks.printing import duration, positive, print_header, print_machine, print_row, verdict

MARGIN = 0.05
TARGET_SHARE = 0.99


class Outcome(NamedTuple):
    name: str
    seconds: float
    reported: float
    # Zero for one class, which makes no claim of replication.
    replications: int
    # jaxcount's estimates on the grid, and the better of the reference and those estimates polished.
    ours: Point
    best: Point
    reference: Reference

    @property
    def missed(self) -> bool:
        return not reaches(self.ours, self.best)

    @property
    def claims_falsely(self) -> bool:
        return self.missed and self.replications >= 2

    @property
    def higher(self) -> bool:
        return not reaches(self.reference.best, self.ours)


def reaches(point: Point, other: Point) -> bool:
    return merit(point._replace(loglik=point.loglik + MARGIN)) >= merit(other)


def grid_params(one: HardSet, fit: jc.Fit) -> np.ndarray:
    """The table of estimates in the grid optimiser's form."""
    rows, effects = [], one.model.effects
    for label, share in enumerate(np.asarray(fit.class_shares), 1):
        table = fit.params[fit.params["class"].isin([0, label])]
        values = dict(zip(table["part"] + ":" + table["term"], table["estimate"], strict=True))
        coefficients = [values.get(name, 0) for name in COEFFICIENTS]
        sds = [values[f"random:sd({effect})"] for effect in effects] + [0, 0]
        correlation = values[f"random:cor({', '.join(effects)})"] if one.model.correlated else 0
        # Beyond 1e7 the negative binomial is a Poisson, and its gamma functions lose their digits.
        size = min(values["dispersion:size"], 1e7) if one.model.negative_binomial else 1
        share, correlation = max(share, 1e-100), np.nan_to_num(correlation)
        rows.append(parameter_row(share, coefficients[:2], coefficients[2:], size, sds, correlation))
    return np.array(rows)


def judge(one: HardSet, theirs: Reference) -> Outcome:
    seconds, fit, _ = timing.once(lambda: jc.fit(data=one.data, progress=False, **one.arguments))
    likelihood, params = Likelihood(one.model, one.data), grid_params(one, fit)
    with threadpool_limits(1):
        ours = evaluate(likelihood, params)
        best = max(theirs.best, ours, polish(likelihood, params), key=merit)
    replications = fit.replications if one.model.classes > 1 else 0
    return Outcome(one.name, seconds, fit.loglik, replications, ours, best, theirs)


def print_summary(label: str, outcomes: list[Outcome]) -> None:
    misses, times = sum(one.missed for one in outcomes), [one.seconds for one in outcomes]
    print_row(
        label,
        len(outcomes),
        len(outcomes) - misses,
        misses,
        sum(one.claims_falsely for one in outcomes),
        sum(one.higher for one in outcomes),
        f"{max(abs(one.reported - one.ours.loglik) for one in outcomes):.4f}",
        duration(statistics.median(times)),
        duration(max(times)),
    )


def print_findings(outcomes: list[Outcome]) -> None:
    misses = [one for one in outcomes if one.missed]
    share = 1 - len(misses) / len(outcomes)
    print(f"\nWithin {MARGIN}: {share:.1%}. {verdict(f'{TARGET_SHARE:.0%}', share >= TARGET_SHARE)}.")
    print(f"{verdict('No miss claims replication', not any(one.claims_falsely for one in misses))}.")
    starts = [one.reference.random_starts for one in outcomes]
    error = max(point.grid_error for one in outcomes for point in (one.ours, one.best))
    print(
        f"The grid optimiser had {min(starts):,} to {max(starts):,} random starts a set (median "
        f"{statistics.median(starts):,.0f}). Halving its step made a difference of at most {error:.1g}.\n"
    )
    for one in misses:
        print(
            f"- `{one.name}`: {one.ours.loglik:.3f}{' (spurious)' if one.ours.spurious else ''} against "
            f"{one.best.loglik:.3f}; reported {one.reported:.3f}"
            + (f", {one.replications:,} replications" if one.replications else "")
        )


def print_references(names: list[str], seconds: float, file: Path | None) -> None:
    print_header("Set", "Log-likelihood", "Spurious", "Grid's error", "Random starts")
    for name in names:
        best, starts = _reference(hard_set(name), seconds, file)
        print_row(f"`{name}`", f"{best.loglik:.3f}", best.spurious, f"{best.grid_error:.1g}", starts)


def _reference(one: HardSet, seconds: float, file: Path | None) -> Reference:
    # Its budget is processor time, which idle BLAS threads would spend.
    with threadpool_limits(1):
        return reference(one, seconds, file)


def _kind_or_set(text: str) -> str:
    if kind_of(text) not in KINDS or not re.fullmatch(r"[a-z]+(_\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(KINDS)}, or a set like rare_12")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=_kind_or_set, help=f"sets like rare_12; by default {', '.join(KINDS)}")
    add("--sets", type=positive, default=40, help="of each kind")
    add("--first-seed", type=positive, default=1)
    add("--budget", type=positive, default=5, help="seconds a set for the grid optimiser's random starts")
    add("--references", type=Path, metavar="FILE", help="JSON that keeps the grid optimiser's answers")
    add("--only-references", action="store_true", help="run the grid optimiser and not jaxcount")
    options = parser.parse_args()
    chosen, seeds = options.names or KINDS, range(options.first_seed, options.first_seed + options.sets)
    names = [name for name in chosen if name not in KINDS]
    names = list(dict.fromkeys(names + [f"{k}_{seed}" for seed in seeds for k in chosen if k in KINDS]))
    print_machine("scipy")
    if options.only_references:
        return print_references(names, options.budget, options.references)

    print_header(
        *("Kind", "Sets", f"Within {MARGIN}", "Misses", "Misses that claim replication"),
        *("Above the grid optimiser", "Largest error of `loglik`", "Median time", "Longest"),
    )
    outcomes: list[Outcome] = []
    for kind in dict.fromkeys(map(kind_of, names)):
        sets = (hard_set(name) for name in names if kind_of(name) == kind)
        own = [judge(one, _reference(one, options.budget, options.references)) for one in sets]
        print_summary(kind, own)
        outcomes += own
    print_summary("All", outcomes)
    print_findings(outcomes)


if __name__ == "__main__":
    main()
