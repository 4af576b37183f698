"""Putting one fit's rows in the order of another's, so that the two can be compared row by row."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxcount.api.fitted import Fitted
from jaxcount.data.rows import Rows
from jaxcount.estimation.objectives import make_objectives
from jaxcount.estimation.solution import Solution
from jaxcount.inference.nesting import same_outcomes
from jaxcount.model.samples import take_rows
from jaxcount.model.spec import PER_PERSON


def in_order_of(fitted: Fitted, other: Fitted) -> Solution:
    """The solution of `fitted`, for its estimates and its sample only. Rows that differ stay different."""
    solution, sample, target = fitted.solution, fitted.prepared.sample, other.prepared.sample
    if sample.others or len(sample.y) != len(target.y) or same_outcomes(sample, target):
        return solution
    own, theirs = _sorted_rows(fitted, other), _sorted_rows(other, fitted)
    rows = np.empty_like(own)
    rows[theirs] = own
    person, persons = sample.person[rows], np.arange(sample.size)
    theirs_first = person[other.prepared.rows.first_rows]
    if target.size == sample.size and np.array_equal(theirs_first[target.person], person):
        person, persons = target.person, theirs_first
    objective = solution.objective
    reordered = take_rows(sample, {"count": rows} | dict.fromkeys(PER_PERSON, persons))
    by_person = (sample.distal, sample.latent, sample.site)
    distal, latent, site = (None if own is None else own[persons] for own in by_person)
    reordered = replace(
        reordered, person=person, weights=sample.weights[persons], distal=distal, latent=latent, site=site
    )
    (objective,) = make_objectives(objective.layout, [reordered], objective.device, objective.room)
    return replace(solution, objective=objective)


def _sorted_rows(fitted: Fitted, other: Fitted) -> np.ndarray:
    """By all that both data sets have of the two models' columns. Rows that tie are alike to both."""
    rows, theirs, sample = fitted.prepared.rows, other.prepared.rows, fitted.prepared.sample
    keys = [sample.weights[sample.person].round(9), sample.y]
    for name in sorted({*rows.columns, *theirs.columns}):
        if all(one.source.columns.tolist().count(name) == 1 for one in (rows, theirs)):
            keys.append(_ranks(rows, name, cleaned=name in rows.columns and name in theirs.columns))
    if rows.subject and theirs.subject:
        keys.append(pd.factorize(rows.subjects.astype(str), sort=True)[0][rows.person])
    return np.lexsort(keys)


def _ranks(rows: Rows, name: str, cleaned: bool) -> np.ndarray:
    column = rows.frame[name] if cleaned else rows.source[name].iloc[rows.positions]
    return pd.factorize(column if column.dtype.kind in "biuf" else column.astype(str), sort=True)[0]
