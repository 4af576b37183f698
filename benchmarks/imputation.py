"""Coverage of pooled 95% intervals, when a person's covariate is missing at random and is imputed properly.

The covariate is binary, so that its chance given a person's counts is a ratio of two likelihoods. Each
imputation first draws the parameters from the normal approximation to their posterior. The imputer shares
no code with jaxcount.
"""

import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

import jaxcount as jc
from benchmarks.printing import (
    parser_with_names,
    positive,
    print_header,
    print_machine,
    print_row,
    proportion,
)

PERSONS, TIMES = 300, np.arange(5)
NODES, MASSES = np.polynomial.hermite_e.hermegauss(25)


class Model(NamedTuple):
    arguments: dict[str, Any]
    # The logit of x = 1, and then the parameters of `pieces`.
    truth: np.ndarray
    # By class and term of `params`, the true value.
    reported: dict[tuple[int, str], float]


MODELS = {
    "mixed": Model(
        {"formula": "y ~ time + x + (1 | id)"},
        np.array([0, 0.5, -0.1, 0.5, np.log(0.5)]),
        {(1, "x"): 0.5, (1, "time"): -0.1, (1, "sd(count:Intercept)"): 0.5},
    ),
    "classes": Model(
        {
            "formula": "y ~ time",
            "subject": "id",
            "classes": 2,
            "membership": "~ x",
            "starts": 5,
            "reference_class": 1,
        },
        np.array([0, 0.3, 0.0, 1.5, -0.15, -1.0, 1.2]),
        {(2, "x"): 1.2, (2, "time"): -0.15},
    ),
}
# A class too many, for how often the imputations are said to disagree.
MODELS["too_many"] = Model(MODELS["classes"].arguments | {"classes": 3}, MODELS["classes"].truth, {})


def pieces(name: str, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log chances [x, piece] and log rates [x, piece, time]. A piece is a node or a class."""
    x = np.arange(2)[:, None]
    of_x = -np.logaddexp(0, (1 - 2 * x) * theta[0])
    if name == "mixed":
        rates = (theta[1] + theta[3] * x + np.exp(theta[4]) * NODES)[..., None] + theta[2] * TIMES
        return of_x + np.log(MASSES / MASSES.sum()), rates
    rates = theta[[1, 3], None] + theta[[2, 4], None] * TIMES
    return of_x - np.logaddexp(0, (theta[5] + theta[6] * x) * [1, -1]), np.array([rates, rates])


def joint(name: str, theta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[person, x]: the log chance of the counts and of each x, up to a constant."""
    chances, rates = pieces(name, theta)
    return np.logaddexp.reduce(
        np.einsum("it,xpt->pix", y, rates) + (chances - np.exp(rates).sum(axis=2)).T[:, None]
    )


def simulate(name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The counts, and `x` with NaN more often where the first count is high."""
    theta = MODELS[name].truth
    x = rng.random(PERSONS) < expit(theta[0])
    if name == "mixed":
        level = theta[1] + theta[3] * x + np.exp(theta[4]) * rng.normal(size=PERSONS)
        rates = level[:, None] + theta[2] * TIMES
    else:
        rates = pieces(name, theta)[1][0, (rng.random(PERSONS) < expit(theta[5] + theta[6] * x)).astype(int)]
    y = rng.poisson(np.exp(rates))
    return y, np.where(rng.random(PERSONS) < expit(0.6 * y[:, 0] - 2), np.nan, x)


def impute(name: str, y: np.ndarray, x: np.ndarray, sets: int, rng: np.random.Generator) -> list[np.ndarray]:
    possible = np.where(x[:, None] == [1, 0], -np.inf, 0)

    def loss(theta: np.ndarray) -> float:
        return -np.logaddexp.reduce(joint(name, theta, y) + possible, axis=1).sum()

    best = minimize(loss, MODELS[name].truth).x
    steps = 1e-3 * np.eye(len(best))
    hessian = (
        np.array(
            [
                [
                    loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
                    for a in steps
                ]
                for b in steps
            ]
        )
        / 4e-6
    )
    draws = rng.multivariate_normal(best, np.linalg.inv(hessian), sets)
    chances = [expit(joint(name, theta, y) @ [-1, 1]) for theta in draws]
    return [np.where(np.isnan(x), rng.random(PERSONS) < own, x) for own in chances]


def long(y: np.ndarray, x: np.ndarray) -> pd.DataFrame:
    person, wave = np.divmod(np.arange(y.size), len(TIMES))
    return pd.DataFrame({"id": person, "time": TIMES[wave], "x": x[person], "y": y.ravel()})


def main() -> None:
    parser = parser_with_names(__doc__, MODELS)
    parser.add_argument("--replications", type=positive, default=300)
    parser.add_argument("--imputations", type=positive, default=5)
    options = parser.parse_args()
    print_machine()
    remarks = []
    print_header("Model", "Term", "True", "Mean", "Pooled", "Mean FMI", "One imputation", "Complete cases")
    for name in options.names or MODELS:
        model, began, rows, gaps, doubted = MODELS[name], time.process_time(), [], [], 0
        for seed in range(options.replications):
            rng = np.random.default_rng(seed)
            y, x = simulate(name, rng)
            sets = impute(name, y, x, options.imputations, rng)
            stack = pd.concat([long(y, own).assign(m=m) for m, own in enumerate(sets, 1)])
            # Simulated counts may look like missing codes.
            arguments = model.arguments | {"progress": False, "real": np.unique(y).tolist()}
            pooled = jc.fit(data=stack, imputation="m", **arguments)
            fits = {"pooled": pooled, "one": pooled.fits[0], "complete": jc.fit(data=long(y, x), **arguments)}
            rows += [fit.params.assign(method=method) for method, fit in fits.items()]
            gaps.append(np.isnan(x).mean())
            doubted += not pooled.classes_agree
        table = pd.concat(rows)
        for (klass, term), true in model.reported.items():
            own = table[(table["class"] == klass) & (table["term"] == term)]
            hits = ((own["ci_low"] < true) & (true < own["ci_high"])).groupby(own["method"]).sum()
            rates = {method: proportion(hits[method], options.replications, 0.95)[0] for method in fits}
            estimate, fmi = own.loc[own["method"] == "pooled", ["estimate", "fmi"]].mean()
            print_row(
                name,
                term,
                true,
                f"{estimate:.3f}",
                rates["pooled"],
                f"{fmi:.2f}",
                rates["one"],
                rates["complete"],
            )
        seconds = time.process_time() - began
        remarks.append(
            f"{name}: {np.mean(gaps):.0%} missing; the imputations disagreed in {doubted} of "
            f"{options.replications}; {seconds:.0f} CPU seconds."
        )
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main()
