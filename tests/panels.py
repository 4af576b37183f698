"""A small simulated panel, and the steps of a fit that come before any computing."""

import numpy as np
import pandas as pd

from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request


def panel(persons=40, months=(0, 3, 6, 9, 12), seed=0):
    """`score` is centred and `male` is 0 or 1; both belong to the person."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(persons), len(months))
    data = pd.DataFrame({"id": person + 1, "month": np.tile(months, persons)})
    data["score"], data["male"] = rng.normal(size=persons).round(3)[person], person % 2
    data["y"] = rng.poisson(np.exp(1 + 0.5 * rng.normal(size=persons)[person]))
    return data


def prepared(data, formula="y ~ month + score + male + (1 | id)", **arguments):
    return prepare(Request(formula, **arguments), data)


def used(data, *formula, **arguments):
    """The rows and columns that would be fitted."""
    return prepared(data, *formula, **arguments).rows.frame


def terms(data, formula, **arguments):
    return prepared(data, formula, **arguments).model.parts["count"].fixed_names[1:]
