"""Seeded data sets whose maxima are hard to find, simulated with NumPy alone.

`hard_set("sparse_3")` gives one; `jc.fit(data=one.data, **one.arguments)` fits it.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.dense_grid import LOG_SIZE, SHARE, Model, log_shares

INTERCEPT, SLOPE, ZERO_INTERCEPT = "count:Intercept", "count:time", "inflation:Intercept"


class Recipe(NamedTuple):
    model: Model
    persons: int
    waves: int
    # A dictionary for each class, of arguments to `parameter_row`.
    classes: list[dict[str, Any]]


class HardSet(NamedTuple):
    name: str
    model: Model
    truth: np.ndarray
    data: pd.DataFrame

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `jc.fit`, less the data."""
        model = self.model
        random = " + (time | id)" if SLOPE in model.effects else " + (1 | id)" if model.effects else ""
        arguments = {"formula": f"y ~ time{random}", "subject": "id", "classes": model.classes}
        if model.negative_binomial:
            arguments["family"] = "nbinom2"
        if model.inflation_terms:
            arguments["zero_inflated"] = "~ time" if model.inflation_terms > 1 else "~ 1"
        if ZERO_INTERCEPT in model.effects:
            arguments["zero_inflated"] += " + (1 | id)"
            arguments["correlated"] = model.correlated
        return arguments


def parameter_row(
    share: float,
    count: Any,
    inflation: Any = (0, 0),
    size: float = 1,
    sds: Any = (0, 0),
    correlation: float = 0,
) -> np.ndarray:
    """A class's parameters in the grid optimiser's form."""
    factor = sds[0], sds[1] * correlation, sds[1] * np.sqrt(max(1 - correlation**2, 0))
    return np.array([*count, *inflation, np.log(share), np.log(size), *factor])


def _sparse(rng: Generator, seed: int) -> Recipe:
    draw = rng.uniform
    share, slope = draw(0.04, 0.12), draw(-0.2, 0)
    classes = [
        {"share": 1 - share, "count": (draw(-3.6, -2.6), slope), "sds": (draw(1.4, 2.1), 0)},
        {"share": share, "count": (draw(-0.1, 0.7), slope + draw(-0.05, 0.05)), "sds": (draw(0.6, 1.1), 0)},
    ]
    return Recipe(Model(2, (INTERCEPT,)), (500, 1000)[seed % 2], 5, classes)


def _rare(rng: Generator, seed: int) -> Recipe:
    draw, large = rng.uniform, seed % 4 == 0
    persons, waves = ((3000, 4000)[seed // 4 % 2], 4) if large else ((400, 800)[seed // 4 % 2], 6)
    model = Model(3, () if seed % 5 == 4 else (INTERCEPT,), negative_binomial=seed % 3 == 0)
    rare, split, span = draw(0.01, 0.04), draw(0.35, 0.65), waves - 1
    # The rare class rises from a low start, falls from a high one, or lies above the others.
    ends = ((draw(-1, 0), draw(2, 2.8)), (draw(2.2, 2.8), draw(-1, 0)), draw(2.4, 3, 2))[rng.integers(3)]
    lines = draw(-0.8, 0.2, 2), (draw(1.2, 1.8), draw(0.6, 1.6)), ends
    classes = [
        {
            "share": share,
            "count": (first, (last - first) / span),
            "size": draw(3, 10),
            "sds": (draw(0.2, 0.5), 0),
        }
        for share, (first, last) in zip(np.r_[(1 - rare) * np.r_[split, 1 - split], rare], lines, strict=True)
    ]
    return Recipe(model, persons, waves, classes)


_INFLATED_MODELS = (
    Model(3, inflation_terms=2),
    Model(2, (INTERCEPT,), inflation_terms=1),
    Model(1, (INTERCEPT,), inflation_terms=2),
    Model(1, (INTERCEPT, ZERO_INTERCEPT), inflation_terms=2),
    Model(1, (INTERCEPT, ZERO_INTERCEPT), correlated=True, inflation_terms=2),
)


def _inflated(rng: Generator, seed: int) -> Recipe:
    draw, model = rng.uniform, _INFLATED_MODELS[seed % 5]
    levels = {1: [0.3], 2: [-0.2, 1.3], 3: [-0.3, 0.8, 1.7]}[model.classes]
    classes = [
        {
            "share": draw(1, 3),
            "count": (level + draw(-0.5, 0.5), draw(-0.2, 0.15)),
            "inflation": (draw(-1.5, 0.5), draw(-0.25, 0.25)),
            "sds": (draw(0.5, 1.3) if model.classes == 1 else draw(0.3, 0.7), draw(0.7, 2)),
            "correlation": draw(-0.7, 0.7) if model.correlated else 0,
        }
        for level in levels
    ]
    return Recipe(model, (100, 300)[seed // 5 % 2], 5, classes)


def _wide(rng: Generator, seed: int) -> Recipe:
    draw, share = rng.uniform, rng.uniform(0.2, 0.5)
    classes = [
        {"share": own, "count": count, "size": draw(2, 8), "sds": (draw(1.5, 2.5), 0)}
        for own, count in (
            (1 - share, (draw(-2, -0.8), draw(-0.3, -0.05))),
            (share, (draw(-1.2, 0.2), draw(-0.05, 0.15))),
        )
    ]
    model = Model(2, (INTERCEPT,), negative_binomial=seed % 4 == 3)
    return Recipe(model, (150, 300)[seed // 4 % 2], 5, classes)


def _slopes(rng: Generator, seed: int) -> Recipe:
    draw, share = rng.uniform, rng.uniform(0.2, 0.5)
    classes = [
        {"share": own, "count": count, "sds": draw([0.3, 0.06], [0.7, 0.18]), "correlation": draw(-0.6, 0.3)}
        for own, count in (
            (1 - share, (draw(-0.5, 0.5), draw(-0.1, 0.15))),
            (share, (draw(1, 1.8), draw(-0.4, -0.05))),
        )
    ]
    return Recipe(Model(2, (INTERCEPT, SLOPE), correlated=True), (100, 200)[seed % 2], 5, classes)


KINDS = {"sparse": _sparse, "rare": _rare, "inflated": _inflated, "wide": _wide, "slopes": _slopes}


def kind_of(name: str) -> str:
    return name.partition("_")[0]


def hard_set(name: str) -> HardSet:
    """The name is a kind and a seed, such as "rare_12"."""
    kind, seed = kind_of(name), int(name.partition("_")[2])
    rng = np.random.default_rng([list(KINDS).index(kind), seed])
    model, persons, waves, classes = KINDS[kind](rng, seed)
    truth = np.array([parameter_row(**one) for one in classes])
    truth[:, SHARE] -= truth[0, SHARE]
    truth *= model.free

    member = rng.choice(model.classes, persons, p=np.exp(log_shares(truth)))
    loadings = np.array([model.loadings(row) for row in truth])[member]
    own = truth[member, :4] + np.einsum(
        "pce,pe->pc", loadings, rng.normal(size=(persons, len(model.effects)))
    )
    design = np.array([np.ones(waves), np.arange(waves)])
    means = np.exp(own[:, :2] @ design)
    if model.negative_binomial:
        size = np.exp(truth[member, LOG_SIZE, None])
        means *= rng.gamma(size, 1 / size, means.shape)
    counts = rng.poisson(means)
    if model.inflation_terms:
        counts[rng.random(counts.shape) < expit(own[:, 2:] @ design)] = 0
    ids, times = np.indices(counts.shape).reshape(2, -1)
    return HardSet(name, model, truth, pd.DataFrame({"id": ids, "time": times, "y": counts.ravel()}))
