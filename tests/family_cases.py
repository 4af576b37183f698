"""Models with trials, limits and dispersion formulas, from a few words such as "compois hurdle ceiling"."""

import itertools

import numpy as np
import pytest
from brute_force import BruteForce

import jaxcount as jc

DISPERSIONS = {
    "nbinom2": {"size": 1.7},
    "nbinom1": {"phi": 1.3},
    "poisson_lognormal": {"sd(row)": 0.6},
    "compois": {"nu": 1.8},
    "betabinomial": {"phi": 3.0},
    "gaussian": {"sd(residual)": 0.8},
}
_ZERO_PARTS = {"hurdle": ("hurdle", "nonzero", 0.8), "inflated": ("zero_inflated", "inflation", -0.8)}
_SDS = {"count": 0.6, "dispersion": 0.3, "nonzero": 0.7, "inflation": 0.7}


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def specify(case):
    """The model and its parameters. The first word is the family.

    "formula" gives the dispersion one. "count", "dispersion" and "zero" give those parts random intercepts.
    """
    family, *words = case.split()
    model = {"formula": "y ~ time + male", "family": family, "subject": "id"}
    truth = {"count": {"Intercept": 0.9, "time": -0.3, "male": 0.4}}
    random = {"formula": "count"} if "count" in words else {}
    if family.endswith("binomial"):
        model["trials"], truth["count"]["Intercept"] = "n", -0.7
    if "floor" in words:
        model["floor"] = 0.25
    if "ceiling" in words:
        model["ceiling"] = 1.5 if family == "gaussian" else 4
    if {"formula", "dispersion"} & {*words}:
        (usual,) = DISPERSIONS[family].values()
        model["dispersion"], truth["dispersion"] = "~ male", {"Intercept": np.log(usual), "male": -0.4}
        random |= {"dispersion": "dispersion"} if "dispersion" in words else {}
    elif family in DISPERSIONS:
        truth["dispersion"] = DISPERSIONS[family]
    for argument, part, logit in (_ZERO_PARTS[word] for word in words if word in _ZERO_PARTS):
        model[argument], truth[part] = "~ time", {"Intercept": logit, "time": -0.2}
        random |= {argument: part} if "zero" in words else {}
    model |= {argument: model[argument] + " + (1 | id)" for argument in random}
    truth["random"] = {f"sd({part}:Intercept)": _SDS[part] for part in random.values()}
    if "correlated" in words:
        model["correlated"] = True
        pairs = zip(itertools.combinations(random.values(), 2), (0.45, -0.3, 0.2), strict=False)
        truth["random"] |= {f"cor({a}:Intercept, {b}:Intercept)": value for (a, b), value in pairs}
    return model, truth


def design(subjects=15, times=(0, 0.5, 1, 1.5, 2), trials=(1, 4, 7, 28)):
    """Series of unequal length, in no order, with trials `n` that vary by row."""
    frame = jc.make_design(subjects, times, lengths=(1, len(times)), covariates={"male": "bernoulli"})
    return frame.assign(n=np.random.default_rng(0).choice(trials, len(frame))).sample(frac=1, random_state=0)


def simulated(model, truth, frame, seed=1):
    """Some outcomes lie beyond the limits, and not at them."""
    uncensored = {name: value for name, value in model.items() if name not in ("floor", "ceiling")}
    return jc.simulate(data=frame, params=truth, seed=seed, **uncensored)


def bounds_of(model):
    return {name: model[name] for name in ("trials", "floor", "ceiling") if name in model}


def brute_force(model, data, **settings):
    return BruteForce(data, model["family"], **bounds_of(model), **settings)
