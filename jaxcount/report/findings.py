"""What a report leads with: doubts, and then the estimates that answer the question."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from jaxcount.data.wording import counted
from jaxcount.inference.record import Record
from jaxcount.report import cells
from jaxcount.report.document import Block, Facts, Paragraph
from jaxcount.report.methods import listed
from jaxcount.report.parameters import outcome_of, ratio_title
from jaxcount.report.summary import kind_of, searched, solution_of, starts_of

# Several checks are made of every fit, so 0.05 would put too many sound models in doubt.
_SUSPECT = 0.01
_MOST_TERMS = 5
_TARGETS = {"nonzero": "a count above zero", "inflation": "a structural zero"}


def failed_checks(diagnostics: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    for title, table in diagnostics.items():
        failed = table[table["p_value"] < _SUSPECT] if "p_value" in table else table.iloc[:0]
        if len(failed):
            faults = listed([_fault(row, table) for row in failed.to_dict("records")])
            yield f"The model fails checks against the data (p < {_SUSPECT}): {faults}. See “{title}”."


def _fault(row: dict, table: pd.DataFrame) -> str:
    if row.get("test") == "zeros":
        return f"there are {row['observed']:,.0f} zeros where it expects {row['expected']:,.0f}"
    if "test" in row:
        return f"the {row['test']} is {cells.number(row['ratio'], 2)} times what it expects"
    where = f" in class {row['class']}" if table["class"].max() > 1 else ""
    return f"the random `{row['part']}:{row['term']}`{where} is not normal"


def findings(record: Record, params: pd.DataFrame) -> list[Block]:
    model = record.estimates.model
    persons = f" of {counted(record.n_subjects, 'person')}" * (model.subject is not None)
    lead = (
        f"A {kind_of(model)} of `{outcome_of(model)}` was fitted to {counted(record.n_obs, 'row')}{persons}."
    )
    if not record.converged:
        return [Paragraph(f"{lead} It did not converge, so there are no findings.")]
    if searched(record):
        lead += f" Of {starts_of(record)}, {record.replications:,} replicated {solution_of(record)}."
    if record.classes > 1:
        lead += f" Its {record.classes} classes have an entropy of {record.entropy:.2f}, where 1 is certain"
        lead += " membership."
    slopes = params[(params["kind"] == "coefficient") & (params["term"] != "Intercept")]
    items = list(_by_class(record, params, slopes) if record.classes > 1 else _by_part(record, slopes))
    if not items:
        return [Paragraph(lead)]
    given = " for persons with the same random effects," * bool(model.effects)
    lead += f" Effects are for one unit of each term,{given} with 95% intervals."
    return [Paragraph(lead), Facts(items)]


def _by_part(record: Record, slopes: pd.DataFrame, separator: str = "\n") -> Iterator[tuple[str, str]]:
    for part, rows in slopes.groupby("part", sort=False):
        shown = rows.head(_MOST_TERMS).to_dict("records")
        phrases = [f"`{row['term'].replace('`', '')}` {_effect(record, row)}" for row in shown]
        rest = len(rows) - len(shown)
        yield _measure(record, str(part)), separator.join(phrases + [f"{rest} more below"] * (rest > 0))


def _by_class(record: Record, params: pd.DataFrame, slopes: pd.DataFrame) -> Iterator[tuple[str, str]]:
    model = record.estimates.model
    baseline = model.family.link.ratio or "mean"
    intercepts = params[(params["part"] == "count") & (params["term"] == "Intercept")].to_dict("records")
    for klass, share in [*enumerate(record.class_shares, 1), (0, np.nan)]:
        lines = ["All counts are zero"] * (klass == 1 and model.never_users)
        lines += [
            f"Baseline {baseline} {_effect(record, row)}" for row in intercepts if row["class"] == klass
        ]
        lines += [
            f"{name}: {text}" for name, text in _by_part(record, slopes[slopes["class"] == klass], "; ")
        ]
        if klass or lines:
            yield f"Class {klass}, {cells.percent(share)}" if klass else "All classes", "\n".join(lines)


def _measure(record: Record, part: str) -> str:
    model = record.estimates.model
    ratio = ratio_title(model, part) or "Difference"
    if part == "membership":
        return f"{ratio}s against class {record.reference_class}"
    if part == "dispersion":
        return f"Ratios of {model.family.dispersion.name}"
    return f"{ratio}s for {_TARGETS.get(part) or outcome_of(model, part)}"


def _effect(record: Record, row: dict) -> str:
    values = np.array([row["estimate"], row["ci_low"], row["ci_high"]])
    with np.errstate(over="ignore"):
        ratio = record.estimates.model.link_of(row["part"]).ratio
        estimate, low, high = np.exp(values) if ratio else values
    within = cells.interval(low, high) or row["status"]
    return f"{cells.number(estimate)} ({within})" if within else "not determined"
