"""How often 95% intervals from `cluster` cover the truth, beside those of the usual G / (G - 1) sandwich."""

import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import jaxcount as jc
from benchmarks.printing import parser_with_names, positive, print_header, print_machine, print_row
from jaxcount.inference.reference import critical_value
from jaxcount.inference.wald import wald_test

WAVES = 4
ARM, X = 0.3, 0.2
PERSON_SD, SITE_SD, SLOPE_SD, STRATUM_SD = 0.5, 0.3, 0.2, 0.3
# The weighted samples favour persons with high effects: their mean is this many SDs.
SELECTION = 0.5
UNEQUAL = [8, 10, 13, 17, 22, 28, 36, 46, 55, 65]


class Case(NamedTuple):
    sizes: list[int]
    treated: int
    # Of equal size. Treatment is then drawn within them.
    strata: int = 1
    weighted: bool = False
    classes: int = 1
    # Whether the formula has the strata too.
    adjusted: bool = False


CASES = {
    "10_equal": Case([30] * 10, 5),
    "10_unequal": Case(UNEQUAL, 5),
    "10_unequal_3_treated": Case(UNEQUAL, 3),
    "10_unequal_2_treated": Case(UNEQUAL, 2),
    "10_with_2_huge": Case([10] * 8 + [70, 150], 5),
    "10_in_5_strata_weighted": Case([30] * 10, 5, 5, True),
    "10_unequal_2_classes": Case(UNEQUAL, 5, classes=2),
    "40_unequal": Case([size // 4 for size in UNEQUAL] * 4, 20),
    "40_in_10_strata_weighted": Case([8] * 40, 20, 10, True),
    "10_in_5_strata_adjusted": Case([30] * 10, 5, 5, True, adjusted=True),
}


def draw(case: Case, rng: np.random.Generator) -> pd.DataFrame:
    """Sites differ in their level and in the effect of `x`, which is -1/2 or 1/2.

    A person's total effect is then normal, so that the model is right for each person taken alone. With two
    classes, sites differ in their class shares instead, on which neither `arm` nor `x` has an effect.
    """
    count = len(case.sizes)
    site = np.repeat(np.arange(count), case.sizes)
    stratum, each = site * case.strata // count, count // case.strata
    ranks = np.concatenate([rng.permutation(each) for _ in range(case.strata)])
    arm, x = (ranks < case.treated // case.strata)[site] * 1.0, rng.integers(2, size=len(site)) - 0.5
    of_site = rng.normal(0, SITE_SD, count)[site] + rng.normal(0, SLOPE_SD, count)[site] * x
    own = rng.normal(SELECTION * case.weighted, 1, len(site))
    if case.classes == 1:
        level = 1 + ARM * arm + X * x + of_site + _stratum_effects(case)[stratum] + PERSON_SD * own
    else:
        level = 0.5 + 1.0 * (rng.random(len(site)) < expit(2 * of_site))
    persons = {"site": site, "stratum": stratum, "arm": arm, "x": x, "weight": np.exp(-SELECTION * own)}
    rows = pd.DataFrame(persons).loc[np.repeat(range(len(site)), WAVES)].reset_index(names="id")
    return rows.assign(y=rng.poisson(np.exp(np.repeat(level, WAVES))))


def _stratum_effects(case: Case) -> np.ndarray:
    quantiles = ndtri((np.arange(case.strata) + 0.5) / case.strata)
    return STRATUM_SD * quantiles / (quantiles.std() or 1)


def usual_errors(fit: jc.Fit) -> np.ndarray:
    """For each row of `params`: the sandwich with n / (n - 1) in each stratum, and no leverages."""
    prepared, solution, _ = fit._with_data()
    clusters, curvature, estimates = prepared.clusters, solution.summit.curvature, fit.estimates
    assert clusters
    scores = pd.DataFrame(clusters.weights[:, None] * curvature.scores)
    totals = scores.groupby([clusters.stratum, clusters.cluster]).sum()
    sizes = clusters.sizes[totals.index.get_level_values(0), None]
    gaps = (totals - totals.groupby(level=0).transform("mean")).to_numpy() * np.sqrt(sizes / (sizes - 1))
    values, vectors = np.linalg.eigh(curvature.information)
    return np.linalg.norm(estimates.slopes(estimates.of_rows) @ (gaps @ vectors / values).T, axis=1)


def one_fit(case: Case, rng: np.random.Generator) -> dict[str, bool]:
    """Whether each interval covers, and whether the joint test keeps the truth. One that is NaN does not."""
    arguments: dict[str, Any] = {"cluster": "site", "strata": "stratum" if case.strata > 1 else None}
    arguments["sampling_weights"] = "weight" if case.weighted else None
    if case.classes == 1:
        formula = "y ~ arm + x + (1 | id)" + (" + factor(stratum)" if case.adjusted else "")
        fit = jc.fit(formula, draw(case, rng), progress=False, **arguments)
        variance = PERSON_SD**2 + SITE_SD**2 + SLOPE_SD**2 / 4 + _stratum_effects(case).var()
        truth = {"arm": ARM, "x": X, "sd(count:Intercept)": variance**0.5}
        if case.adjusted:
            # The SD within strata depends on how many sites each has.
            del truth["sd(count:Intercept)"]
    else:
        arguments |= {"subject": "id", "classes": 2, "membership": "~ arm + x", "starts": 4}
        fit, truth = jc.fit("y ~ 1", draw(case, rng), progress=False, **arguments), {"arm": 0.0, "x": 0.0}
    estimates, table = fit.estimates, fit.params
    rows = [int(table.index[table["term"] == term][0]) for term in truth]
    true, table = np.array(list(truth.values())), table.loc[rows]
    found = dict(zip(truth, (table["ci_low"] <= true) & (true <= table["ci_high"]), strict=True))
    misses = (table["estimate"].to_numpy() - true)[:2]
    found["joint"] = wald_test(estimates, misses, estimates.slopes(estimates.of_rows)[rows[:2]])[2] >= 0.05
    usual = np.abs(misses) <= critical_value(0.95, estimates.df) * usual_errors(fit)[rows[:2]]
    return found | {"usual arm": usual[0], "usual x": usual[1]}


def main() -> None:
    parser = parser_with_names(__doc__, CASES)
    parser.add_argument("--replications", type=positive, default=1000)
    options, began = parser.parse_args(), time.perf_counter()
    print_machine()
    columns = ["arm", "x", "sd(count:Intercept)", "joint", "usual arm", "usual x"]
    print_header("Clusters", "`arm`", "`x`", "SD", "Both, by F", "Usual: `arm`", "Usual: `x`")
    for name in options.names or CASES:
        rng = np.random.default_rng(list(CASES).index(name))
        shares = pd.DataFrame([one_fit(CASES[name], rng) for _ in range(options.replications)]).mean()
        print_row(name, *(f"{100 * shares[column]:.1f}" if column in shares else "" for column in columns))
    error = 100 * (0.95 * 0.05 / options.replications) ** 0.5
    print(
        f"\nPercent of {options.replications:,} replications, with a Monte Carlo error of {error:.1f}. "
        f"This took {time.perf_counter() - began:.0f} s."
    )


if __name__ == "__main__":
    main()
