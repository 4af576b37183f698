"""A fit's parameters as tables: one for each part, by class, on the scale that its link makes readable."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxcount.data.wording import show
from jaxcount.inference.record import Record
from jaxcount.model.spec import Model
from jaxcount.report import cells
from jaxcount.report.cells import Column, labels, numbers
from jaxcount.report.document import Table

RATIOS = {"log": "Rate ratio", "logit": "Odds ratio"}
_DISPERSIONS = {
    "size": "The variance is mean + mean^2 / size; Mplus and Stata print 1 / size.",
    "phi": "The variance is mean * (1 + phi).",
    "sd(row)": "The SD of a normal effect on each row's log mean.",
}


def annotated_params(record: Record) -> pd.DataFrame:
    """`params`, with each row's kind, and its status: "fixed", "boundary" or ""."""
    estimates, table = record.estimates, record.params
    _, classes, positions = np.array(estimates.rows, int).reshape(-1, 3).T
    fixed = (estimates.slots.constraints[0][classes, positions] < 0) & (table["part"] != "membership")
    table["status"] = np.select([fixed, estimates.on_boundary[classes, positions]], ["fixed", "boundary"], "")
    table["kind"] = [estimates.slots.slots[position].kind for position in positions]
    return table


def outcome_of(model: Model, part: str = "count") -> str:
    return str(model.parts[part].distinct[0].formula.outcome)


def parameter_tables(record: Record, params: pd.DataFrame) -> Iterator[Table]:
    model = record.estimates.model
    coefficients, variation = params[params["kind"] == "coefficient"], params[params["kind"] != "coefficient"]
    for part in model.row_parts:
        yield from _coefficients(record, coefficients, part)
    for part, title in (("random", "Random effects"), ("dispersion", "Dispersion")):
        yield from _variation(model, variation, part, title)
    for part in ("membership", "distal"):
        if part in model.parts:
            yield from _coefficients(record, coefficients, part)
    yield from _variation(model, variation, "distal", "Dispersion of the distal outcome")
    if "distal" in model.parts and model.classes > 1:
        yield from _distal_by_class(model, coefficients)


def _coefficients(record: Record, params: pd.DataFrame, part: str) -> Iterator[Table]:
    model, rows = record.estimates.model, params[params["part"] == part]
    if rows.empty:
        return
    columns = _leading_columns(model, rows)
    columns += [numbers("z", rows["z"], cells.rounded), numbers("p", rows["p_value"], cells.p_value)]
    shown, note = rows[["estimate", "ci_low", "ci_high"]], ""
    if ratio := RATIOS.get(model.link_of(part)):
        with np.errstate(over="ignore"):
            shown = shown.apply(np.exp)
        columns.append(numbers(ratio, shown["estimate"]))
        note = f"The interval is that of the {ratio.lower()}."
        if (rows["term"] == "Intercept").any():
            note += f" For the intercept it is not a ratio, but the baseline {ratio.split()[0].lower()}."
        if model.effects_of(part):
            note += " Ratios compare persons with the same random effects; they are not population averages."
    yield Table(_title(record, part), [*columns, _intervals(shown)], note, keys=2)


def _title(record: Record, part: str) -> str:
    model = record.estimates.model
    if part == "membership":
        return f"Membership: logit of each class against class {record.reference_class}, the reference"
    if part == "nonzero":
        return "Nonzero part: logit of a count above zero"
    if part == "inflation":
        return "Inflation part: logit of a structural zero"
    name = f"`{outcome_of(model, part)}`"
    event = f"{name} being {show(model.distal_levels[1]) if part == 'distal' and model.distal_levels else 1}"
    scale = {"log": f"log mean of {name}", "logit": f"logit of {event}", "identity": f"mean of {name}"}
    title = scale[model.link_of(part)]
    if part == "distal":
        return f"Distal outcome: {title}"
    caveat = {"nonzero": ", before its zeros are truncated", "inflation": ", apart from structural zeros"}
    name = "Count part" if model.family.link == "log" else "Fixed effects"
    return f"{name}: {title}{caveat.get(str(model.zero_part), '')}"


def _variation(model: Model, params: pd.DataFrame, part: str, title: str) -> Iterator[Table]:
    rows = params[params["part"] == part]
    if not rows.empty:
        note = _DISPERSIONS.get(rows["term"].iloc[0], "")
        yield Table(title, [*_leading_columns(model, rows), _intervals(rows)], note, keys=2)


def _distal_by_class(model: Model, params: pd.DataFrame) -> Iterator[Table]:
    rows = params[(params["part"] == "distal") & (params["term"] == "Intercept")]
    link, part = model.link_of("distal"), model.parts["distal"]
    if rows.empty or link == "identity":
        return
    name = "Probability" if link == "logit" else "Mean"
    inverse = (lambda logit: 1 / (1 + np.exp(-logit))) if link == "logit" else np.exp
    with np.errstate(over="ignore"):
        shown = rows[["estimate", "ci_low", "ci_high"]].apply(inverse)
    notes = []
    if len(part.fixed_names) > 1 or part.distinct[0].formula.offsets:
        notes.append("With the outcome's covariates and offsets at zero, or at their reference levels.")
    if model.distal_family.has_row_effect:
        notes.append("With its normal effect at zero.")
    columns = [_classes(model, rows), numbers(name, shown["estimate"]), _intervals(shown)]
    yield Table(f"{name} of `{outcome_of(model, 'distal')}` by class", columns, " ".join(notes))


def _leading_columns(model: Model, rows: pd.DataFrame) -> list[Column]:
    errors = zip(rows["status"], numbers("", rows["std_error"]).cells, strict=True)
    terms, estimates = labels("Term", rows["term"]), numbers("Estimate", rows["estimate"])
    return [
        _classes(model, rows),
        terms,
        estimates,
        Column("SE", [why or error or "none" for why, error in errors]),
    ]


def _classes(model: Model, rows: pd.DataFrame) -> Column:
    names = [(klass or "common") if model.classes > 1 else "" for klass in rows["class"]]
    return cells.once_each(labels("Class", names))


def _intervals(rows: pd.DataFrame) -> Column:
    return Column("95% interval", list(map(cells.interval, rows["ci_low"], rows["ci_high"])))
