"""The arguments of a fit that its record does not show, in the form in which they are saved."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcount.api.prepare import Prepared
from jaxcount.api.request import Request
from jaxcount.data.cells import parse_number
from jaxcount.data.declared import by_column, simplest
from jaxcount.data.names import fold
from jaxcount.estimation.maximise import Plan
from jaxcount.inference.record import Record
from jaxcount.inference.saving.documents import Json
from jaxcount.model.trials import trials_argument

SEARCH = ("nodes", "starts", "finalists", "initial_iterations")


def arguments_to_json(prepared: Prepared, plan: Plan) -> Json:
    """The columns are listed because a fit of an enumeration lacks the rows that any other model lacks."""
    request, model, used = prepared.request, prepared.model, prepared.rows.columns
    distal = model.parts["distal"].distinct[0].formula.outcome_column if "distal" in model.parts else None
    optional = [name for name, values in used.items() if name == distal or pd.isna(values).any()]
    columns = {
        "complete": [name for name in used if name not in optional],
        "numeric": [name for name, values in used.items() if isinstance(values, np.ndarray)],
        "optional": optional,
        "carried": list(prepared.rows.carried),
    }
    # A saved fit holds no ids.
    real = {
        name: words for name, words in by_column(request.real).items() if fold(name) != fold(model.subject)
    }
    return {
        "missing": simplest(by_column(request.missing)),
        "real": simplest({name: list(map(_typed, words)) for name, words in real.items()}),
        "repeats": bool(request.repeats),
        "columns": columns,
        **{name: getattr(plan, name) for name in SEARCH},
    }


def request_of(record: Record, arguments: Json) -> Request:
    model = record.estimates.model

    def formulas(part: str) -> Any:
        if part not in model.parts:
            return None
        texts = [coding.formula.text for coding in model.parts[part].codings if coding]
        return texts[0] if len(set(texts)) == 1 else texts

    fixed: dict[str, dict[int, float]] = {}
    for klass, key, value in model.fixed:
        fixed.setdefault(key, {})[klass] = value
    return Request(
        formula=formulas("count"),
        family=model.family.name,
        hurdle=formulas("nonzero"),
        zero_inflated=formulas("inflation"),
        correlated=model.correlated,
        subject=model.subject,
        trials=trials_argument(model.parts["trials"].distinct[0].formula)
        if "trials" in model.parts
        else None,
        floor=model.repeated.floor if np.isfinite(model.repeated.floor) else None,
        ceiling=model.repeated.ceiling if np.isfinite(model.repeated.ceiling) else None,
        dispersion=formulas("dispersion"),
        classes=model.classes,
        never_users=model.never_users,
        common=model.common,
        fixed=fixed or None,
        constraints=model.constraints,
        membership=formulas("membership"),
        distal=formulas("distal"),
        distal_family=model.distal_family.name if model.distal_family else None,
        frequency_weights=record.weights.get("frequency_weights"),
        sampling_weights=record.weights.get("sampling_weights"),
        time=record.time,
        repeats=arguments.get("repeats", False),
        missing=arguments["missing"] or (),
        real=arguments["real"] or (),
    )


def cleaning_of(arguments: Json) -> dict[str, Any]:
    """The arguments of `select_rows` that treat other data as the fitted data were treated."""
    columns = {role: list(arguments.get("columns", {}).get(role, ())) for role in ("numeric", "carried")}
    return {"missing": arguments["missing"], "real": arguments["real"], **columns}


def _typed(word: str) -> float | str:
    return word if np.isnan(number := parse_number(word)) or word.isalpha() else number
