"""What a report leads with: doubts, and then the estimates that answer the question."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from jaxcount.data.wording import counted
from jaxcount.inference.record import Record
from jaxcount.model.spec import role_of
from jaxcount.report import cells
from jaxcount.report.document import Block, Facts, Paragraph
from jaxcount.report.methods import listed
from jaxcount.report.parameters import ZERO_EVENTS, ratio_title
from jaxcount.report.summary import classes_of, kind_of, searched, sites_of, solution_of, starts_of

# Several checks are made of every fit, so 0.05 would put too many sound models in doubt.
_SUSPECT = 0.01
_MOST_TERMS = 5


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
    persons = f" of {counted(record.n_subjects, 'person')}{sites_of(record)}" * (model.subject is not None)
    outcomes = listed([f"`{name}`" for name in record.outcomes])
    lead = f"A {kind_of(model)} of {outcomes} was fitted to {counted(record.n_obs, 'row')}{persons}."
    if not record.converged:
        return [Paragraph(f"{lead} It did not converge, so there are no findings.")]
    if searched(record):
        lead += f" Of {starts_of(record)}, {record.replications:,} replicated {solution_of(record)}."
    if record.classes > 1:
        lead += f" Its {classes_of(model)} have an entropy of {record.entropy:.2f}, where 1 is certain"
        lead += " membership."
    slopes = params[(params["kind"] == "coefficient") & (params["term"] != "Intercept")]
    if record.retention is not None:
        last = record.retention.groupby("class")["retention"].last()
        shares = listed(
            [cells.percent(share) + f" of class {k}" * (len(last) > 1) for k, share in last.items()]
        )
        lead += f" Under its model of dropout, {shares} remain at the last planned time."
    items = list(_by_class(record, params, slopes) if record.classes > 1 else _by_part(record, slopes))
    if not items:
        return [Paragraph(lead)]
    given = " for persons with the same random effects," * bool(model.effects or model.site)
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
    intercepts = params[(params["part"].map(role_of) == "count") & (params["term"] == "Intercept")]
    # The parts of each set of classes, which all are one set unless outcomes have their own.
    sets: dict[tuple[int, ...], list[str]] = {}
    for part in dict.fromkeys([*intercepts["part"], *params["part"]]):
        if part in (*model.parts, "membership"):
            sets.setdefault(tuple(model.own_classes(part)), []).append(part)

    def lines(klass: int, parts: Collection[str]) -> list[str]:
        own, others = (
            rows[(rows["class"] == klass) & rows["part"].isin(parts)] for rows in (intercepts, slopes)
        )
        found = [
            f"Baseline {model.link_of(row['part']).ratio or 'mean'}"
            + f" of {model.label_of(row['part'])}" * model.is_joint
            + f" {_effect(record, row)}"
            for row in own.to_dict("records")
        ]
        return found + [f"{name}: {text}" for name, text in _by_part(record, others, "; ")]

    for classes, parts in sets.items():
        name = "Class {}"
        if model.further_classes:
            name = (
                f"Class {{}} of {model.label_of(parts[0])}"
                if role_of(parts[0]) == "count"
                else "Combination {}"
            )
        for klass, share in enumerate(np.bincount(classes, record.class_shares), 1):
            own = [f"All counts{f' of {record.outcomes[0]}' * model.is_joint} are zero"] * (
                klass == 1 and model.never_users
            ) + lines(klass, parts)
            if own or not model.further_classes:
                yield f"{name.replace('{}', str(klass), 1)}, {cells.percent(share)}", "\n".join(own)
    if common := lines(0, set(params["part"])):
        yield "All classes", "\n".join(common)


def _measure(record: Record, part: str) -> str:
    model, role = record.estimates.model, role_of(part)
    ratio = ratio_title(model, part) or "Difference"
    if part == "membership":
        return f"{ratio}s against class {record.reference_class}"
    of = f" of {model.label_of(part)}" * model.is_joint
    if role == "dispersion":
        return f"Ratios of {model.outcome_of(part).family.dispersion.name}{of}"
    return f"{ratio}s for {ZERO_EVENTS[role] + of if role in ZERO_EVENTS else model.label_of(part)}"


def _effect(record: Record, row: dict) -> str:
    values = np.array([row["estimate"], row["ci_low"], row["ci_high"]])
    with np.errstate(over="ignore"):
        ratio = record.estimates.model.link_of(row["part"]).ratio
        estimate, low, high = np.exp(values) if ratio else values
    within = cells.interval(low, high) or row["status"]
    return f"{cells.number(estimate)} ({within})" if within else "not determined"
