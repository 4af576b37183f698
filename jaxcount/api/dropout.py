"""Adds dropout to a model and its sample, as one more outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxcount.api.request import Request
from jaxcount.data.provenance import made_time
from jaxcount.data.rows import Rows
from jaxcount.errors import InputError
from jaxcount.likelihood.families import FAMILIES
from jaxcount.model.design import learn_design
from jaxcount.model.expressions import Learned, columns_of
from jaxcount.model.hazard import Hazard, lagged
from jaxcount.model.samples import Sample
from jaxcount.model.spec import Model, Outcome, Part, Timetable
from jaxcount.model.timetables import make_timetable
from jaxcount.model.visits import at_risk, lagged_outcomes, last_seen, with_hazard_design, with_visits


def add_dropout(
    request: Request, model: Model, sample: Sample, rows: Rows, outcomes: bool, saved: Part | None
) -> tuple[Model, Sample]:
    """Without `outcomes` nobody has left yet, and the sample has a row of dropout for every visit."""
    hazard = request.hazard
    assert hazard
    timetable = _timetable(request, rows)
    outcome = Outcome("dropout", FAMILIES["bernoulli"], class_set=None, latent=_latent(hazard, model))
    _check_lags(hazard, model)
    model = replace(model, timetable=timetable)
    sample = with_visits(model, sample, rows, hazard.formula)
    if outcomes:
        sample = at_risk(model, sample)
        _require_leavers(sample, timetable)
    part = saved or Part(
        (learn_design(hazard.formula, _examples(hazard, model, sample, outcomes), request.site)[0],)
        * model.classes
    )
    model = replace(model, outcomes=(*model.outcomes, outcome), parts={**model.parts, "dropout": part})
    return model, with_hazard_design(model, sample)


def unknown_lag_notes(sample: Sample) -> list[str]:
    """Of visits that are no part of the likelihood."""
    if sample.planned is None:
        return []
    planned = sample.planned
    due = np.count_nonzero(
        planned.waves["dropout"] <= last_seen(sample)[planned.series["dropout"].person] + 1
    )
    if not (lacking := due - len(sample.series["dropout"].y)):
        return []
    return [
        f"The model of dropout leaves out {lacking:,} of the {due:,} times at which a person could leave, "
        "because a column in lag() had no value yet."
    ]


def _timetable(request: Request, rows: Rows) -> Timetable:
    return make_timetable(rows, str(request.time or made_time(rows.source)), request.planned_times)


def _latent(hazard: Hazard, model: Model) -> tuple[int, ...]:
    known = model.parts["count"].random_names
    for name in hazard.latent:
        if name not in known:
            others = ", ".join(f"latent({one})" for one in known)
            raise InputError(
                f"`dropout` has latent({name}), and `formula` has no such random effect. "
                + (f"It has {others}." if known else f"Add one, as in (1 | {model.subject}).")
            )
    return tuple(sorted(map(known.index, hazard.latent)))


def _check_lags(hazard: Hazard, model: Model) -> None:
    for own in model.repeated_outcomes:
        formula = model.parts[own.name].distinct[0].formula
        inside = set(formula.columns) - set(formula.predictor_columns) - {formula.outcome_column}
        if found := inside & set(map(lagged, hazard.formula.predictor_columns)):
            raise InputError(
                f"`dropout` has lag({min(found)}), and the model's outcome is "
                f"`{formula.outcome}`, so the lag "
                "could not be simulated. Make that outcome a column of the data, and take its lag."
            )


def _require_leavers(sample: Sample, timetable: Timetable) -> None:
    if not sample.series["dropout"].y.any():
        raise InputError(
            f"Nobody leaves: every person has an outcome at the last planned `{timetable.column}`, "
            f"{timetable.times[-1]:g}, and a gap is not dropout. Leave out `dropout`. If missed visits were "
            "filled in, as with zeros, empty them."
        )


def _examples(hazard: Hazard, model: Model, sample: Sample, outcomes: bool) -> pd.DataFrame:
    """The rows from which the formula's coding is learned. Outcomes that are not drawn yet get stand-ins."""
    assert sample.visits is not None
    if outcomes:
        return sample.visits
    lags = lagged_outcomes(model, sample)
    factors = [variable.expression for variable in hazard.formula.variables if variable.declared_factor]
    learned = [part for part in hazard.formula.parts if isinstance(part, Learned)]
    if unknown := lags.keys() & set(columns_of(*factors, *learned)):
        raise InputError(
            f"`dropout` scales or cuts `{min(unknown)}` by values that are not drawn yet. Write the numbers, "
            f"as in I({min(unknown)} / 5)."
        )
    rng = np.random.default_rng(0)
    stand_ins = {name: np.floor(rng.lognormal(1, 2, len(sample.visits))) + 0.5 for name in lags}
    return sample.visits.assign(**stand_ins).dropna()
