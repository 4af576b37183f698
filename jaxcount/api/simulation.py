"""Simulated data from given parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.api.prepare import Prepared, prepare
from jaxcount.api.request import Formulas, Request
from jaxcount.api.roles import roles_of
from jaxcount.api.values import Given, classes_given, read_values
from jaxcount.data.provenance import forget
from jaxcount.data.screening import vouch_for
from jaxcount.errors import InputError
from jaxcount.likelihood.simulation import draw_sample
from jaxcount.model.slots import Slots, list_slots
from jaxcount.model.spec import Values
from jaxcount.options import check_seed


def simulate(
    formula: Formulas,
    data: Any,
    params: Given,
    *,
    family: str = "poisson",
    hurdle: Formulas | None = None,
    zero_inflated: Formulas | None = None,
    correlated: bool = False,
    subject: str | None = None,
    trials: int | str | None = None,
    floor: float | None = None,
    ceiling: float | None = None,
    dispersion: Formulas | None = None,
    shares: Sequence[float] | None = None,
    never_users: bool = False,
    membership: str | None = None,
    distal: str | None = None,
    distal_family: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Draw outcomes from a model on the rows of `data`.

    The model's arguments are those of `fit`.

    Parameters
    ----------
    data
        The design, in long form, such as `make_design` gives. It needs no outcome column.
    params
        `{part: {term: value}}` with the names of `Fit.params`, or a list with one for each class, or a
        table like `Fit.params`. Correlations and membership coefficients that are left out are zero.
    shares
        Of the classes; equal by default. With `membership`, give its coefficients in `params` instead.

    Returns
    -------
    `data` with the outcomes and, for a mixture, the column `true_class`.
    """
    request = Request(
        formula,
        family,
        hurdle,
        zero_inflated,
        correlated,
        subject,
        trials=trials,
        floor=floor,
        ceiling=ceiling,
        dispersion=dispersion,
        classes=classes_given(params),
        never_users=never_users,
        membership=membership,
        distal=distal,
        distal_family=distal_family,
    )
    prepared = prepare(request, data, outcomes=False)
    slots = list_slots(prepared.model, {})
    return simulated_frame(prepared, slots.values(given_raw(slots, params, shares)), seed)


def given_raw(slots: Slots, params: Given, shares: Sequence[float] | None) -> np.ndarray:
    """[class, slot]"""
    natural = read_values(params, slots, "params")
    membership = slots.positions("coefficient", "membership")
    if shares is not None:
        if "membership" in slots.model.parts or not np.isnan(natural[:, membership]).all():
            raise InputError("Give `shares` or membership coefficients, not both.")
        natural[:, membership[0]] = np.log(_checked_shares(shares, len(natural)))
    for position, slot in enumerate(slots.slots):
        absent = np.isnan(natural[:, position]) & slots.active[:, position]
        if absent.any() and slot.part != "membership" and len(set(slot.index)) < 2:
            where = f" in class {absent.argmax() + 1}" if len(natural) > 1 else ""
            raise InputError(
                f"`params` has no value for `{slot.term}` of the part `{slot.part}`{where}. Add one."
            )
    return slots.raw(np.nan_to_num(natural))


def _checked_shares(shares: Sequence[float], classes: int) -> np.ndarray:
    values = np.asarray(pd.to_numeric(pd.Series(shares), errors="coerce"), float)
    if len(values) != classes or not (values > 0).all() or abs(values.sum() - 1) > 0.02:
        raise InputError(f"`shares` is {shares!r}; it must be {classes} numbers above zero that sum to 1.")
    return values


def simulated_frame(prepared: Prepared, values: Values, seed: int) -> pd.DataFrame:
    """The user's rows with new outcomes. Rows that the model cannot use have none."""
    model, rows = prepared.model, prepared.rows
    sample, klass = draw_sample(model, values, prepared.sample, np.random.default_rng(check_seed(seed)))
    outcomes = {"count": sample.y} | ({} if sample.distal is None else {"distal": sample.distal[rows.person]})
    frame, columns = rows.source.copy(), {}

    def put(name: str, drawn: np.ndarray, whole: bool) -> None:
        column = np.full(len(frame), np.nan)
        column[rows.positions] = drawn
        frame[name] = column.astype(np.int64) if whole and not np.isnan(column).any() else column

    for part, drawn in outcomes.items():
        formula = model.parts[part].distinct[0].formula
        name = str(formula.outcome_column or formula.outcome)
        put(name, drawn, model.outcome_of(part).family.support.is_whole)
        columns[name] = drawn
        forget(frame, name)
    known = model.parts["trials"].distinct[0].formula.columns if "trials" in model.parts else ()
    if (successes := next(iter(columns))) in known:
        # The trials are the sum of cbind(successes, failures), and must stay as they are.
        (failures,) = (name for name in known if name != successes)
        columns[failures] = sample.observed(model.repeated).trials - sample.y
        put(failures, columns[failures], whole=True)
    if model.classes > 1:
        put("true_class", klass[rows.person] + 1, whole=True)
    roles = replace(roles_of([prepared.request]), outcomes=list(columns)[:1])
    vouch_for(frame, replace(rows, source=frame, frame=rows.frame.assign(**columns)), roles)
    return frame
