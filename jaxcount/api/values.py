"""Parameter values as users give them: for simulation, and as starting values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.errors import InputError
from jaxcount.model.slots import Slots

# A table like `Fit.params`; or {part: {term: value}}, once for all classes or in a list with one for each.
Given = pd.DataFrame | Mapping[str, Mapping[str, float]] | Sequence[Mapping[str, Mapping[str, float]]]


def classes_given(given: Given, further: Sequence[int] = ()) -> int | None:
    """Those of the first outcome, where others have sets of classes of these sizes."""
    if isinstance(given, pd.DataFrame):
        if "class" not in given or not len(given):
            return None
        combined = (
            given["class"][given["part"] == "membership"] if further and "part" in given else given["class"]
        )
        # The reference class has no row of membership.
        return -(-int(combined.max()) // math.prod(further)) or None if len(combined) else None
    if not isinstance(given, list | tuple):
        return None
    if len(given) % math.prod(further):
        raise InputError(
            f"`params` lists {len(given)} classes. With `classes` in `joint`, list every combination of the "
            f"outcomes' classes: a multiple of {math.prod(further)}, with the last outcome's "
            "changing fastest."
        )
    return len(given) // math.prod(further)


def read_values(given: Given, slots: Slots, argument: str) -> np.ndarray:
    """[class, slot] on the natural scale, NaN where no value is given.

    A table numbers each outcome's own classes, and a list has all their combinations.
    """
    values, classes = np.full(slots.active.shape, np.nan), range(len(slots.active))
    for number, part, term, value in given_entries(given, argument):
        position, *others = slots.find(f"{part}:{term}", argument)
        own = slots.own_classes[:, position]
        if number and not isinstance(given, pd.DataFrame):
            number = own[number - 1] + 1 if number - 1 in classes else number
        if others or (number and slots.holder(number, position) is None):
            raise InputError(
                f"`{argument}` gives `{part}:{term}` for class {number}, which has no such parameter."
            )
        slots.coordinate(slots.slots[position], value)
        named = (own == number - 1) | (number == 0)
        if named.sum() > 1 and number and (np.abs(values[named, position] - value) > 0).any():
            raise InputError(
                f"`{argument}` has two values of `{part}:{term}` for that outcome's class {number}."
            )
        values[named, position] = value
    return values


def given_entries(given: Any, argument: str) -> list[tuple[int, str, str, float]]:
    try:
        if isinstance(given, pd.DataFrame):
            if "outcome" in given:
                named = given["outcome"].fillna("").astype(str)
                given = given.assign(part=named.where(named == "", named + ":") + given["part"].astype(str))
            rows = given[["class", "part", "term", "estimate"]].itertuples(index=False)
            return [(int(klass), part, term, float(value)) for klass, part, term, value in rows]
        by_class = [(0, given)] if isinstance(given, Mapping) else enumerate(given, 1)
        return [
            (klass, part, term, float(value))
            for klass, parts in by_class
            for part, terms in parts.items()
            for term, value in terms.items()
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f'`{argument}` must be a table like `fit.params`, or like {{"count": {{"Intercept": 1.5}}}}, '
            "with a list of these for several classes."
        ) from None
