"""How growth parameters vary over persons and classes, according to a fit."""

import numpy as np
import pandas as pd

from jaxcount.inference.diagnosis.observations import Observations
from jaxcount.inference.diagnosis.regressions import linear_slopes
from jaxcount.inference.diagnosis.replicates import Evidence
from jaxcount.inference.estimates import Estimates
from jaxcount.model.spec import Model
from jaxcount.options import check_choice


def model_slopes(evidence: Evidence, data: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Each person's slope without and with their random effects, averaged over their posterior classes.

    It is the least-squares slope of the count part's predictor over their own times, so that it takes in
    interactions and curvature. Never users have none.
    """
    users = ~evidence.model.unused(evidence.model.focus)
    totals = evidence.posterior @ users
    shares = (evidence.posterior * users / np.where(totals > 0.5, totals, np.nan)[:, None])[data.person]
    fixed, predicted = (
        linear_slopes(data, (evidence.predictors(evidence.model.focus, effects) * shares).sum(axis=1))
        for effects in (None, evidence.effect_means)
    )
    return fixed, predicted


def slopes_vary(evidence: Evidence, data: Observations) -> bool:
    """Whether a random effect moves the persons' slopes."""
    fixed, predicted = model_slopes(evidence, data)
    return bool((np.abs(predicted - fixed) * np.ptp(data.time) > 1e-3).any())


def default_term(model: Model, time: str | None) -> str | None:
    """The count part's last random effect; without any, the slope on time, or else the last coefficient."""
    part = model.parts[model.focus]
    slope = [time] if time in part.fixed_names else []
    terms = [*(name for name in slope if name in part.random_names), *part.random_names[::-1], *slope]
    return next((f"{model.focus}:{term}" for term in (*terms, *part.fixed_names[::-1])), None)


def term_mixture(estimates: Estimates, term: str | None, shares: pd.Series) -> pd.DataFrame:
    """By class: its `share`, and the `mean` and `sd` of one coefficient. Never users have no row."""
    model, values = estimates.model, estimates.values
    terms = {
        f"{part}:{name}": (part, name)
        for part in model.row_parts
        for name in (*model.parts[part].fixed_names, *model.parts[part].random_names)
    }
    part, name = terms[check_choice("term", f"count:{term}" if f"count:{term}" in terms else term, terms)]
    table, names = pd.DataFrame({"share": shares, "mean": 0.0, "sd": 0.0}), model.parts[part].fixed_names
    if name in names:
        table["mean"] = values.coefficients[part][:, names.index(name)]
    if (part, name) in model.effects:
        table["sd"] = np.linalg.norm(values.loadings[:, model.effects.index((part, name))], axis=1)
    table = table.groupby(model.own_classes(part) + 1).agg({"share": "sum", "mean": "first", "sd": "first"})
    return table[[coding is not None for coding in model.codings_of(part)]]
