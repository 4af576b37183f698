"""The table that compares models, and what it should be read with."""

import math
from collections.abc import Iterator

import pandas as pd

from jaxcount.estimation.solution import Solution
from jaxcount.inference.classes import by_set, empty_classes, twin_classes
from jaxcount.inference.record import Record
from jaxcount.likelihood.simulation import class_priors
from jaxcount.model.spec import Model, Outcome

_CRITERIA = ("loglik", "n_params", "aic", "bic", "abic", "caic", "icl", "entropy")


def table_row(label: str, rival: bool, record: Record, solution: Solution) -> dict:
    model, replications = record.estimates.model, record.replications
    return {
        "model": label,
        "formula": "; ".join(
            coding.formula.text
            for own in model.repeated_outcomes
            for coding in model.parts[own.name].distinct
        ),
        "family": "; ".join(dict.fromkeys(own.family.name for own in model.repeated_outcomes)),
        "classes": record.classes,
        "rival": rival,
        **{name: getattr(record, name) for name in _CRITERIA},
        "smallest_class": float(record.classification["share"].to_numpy().min()),
        "replications": replications,
        "outcomes": _outcomes(model),
        "flags": ", ".join(_flags(record, solution, replications)),
    }


def compared_row(label: str, rival: bool, record: Record, solution: Solution) -> dict:
    row = table_row(label, rival, record, solution)
    if record.estimates.model.timetable:
        # Other planned times, or a lag that begins late, give a likelihood of other events.
        row["outcomes"] += f", with {len(solution.objective.sample.series['dropout'].y):,} times at risk"
    return row


def _outcomes(model: Model) -> str:
    """Likelihoods compare only on the same outcomes, and a density never with a probability."""

    def described(outcome: Outcome) -> str:
        limits = {"floor": outcome.floor, "ceiling": outcome.ceiling}
        remarks = [] if outcome.family.support.is_whole else ["continuous"]
        remarks += [f"{name} {limit:g}" for name, limit in limits.items() if math.isfinite(limit)]
        name = model.label_of(outcome.name)
        return f"{name} ({', '.join(remarks)})" if remarks else name

    return " + ".join(map(described, model.outcomes))


def _flags(record: Record, solution: Solution, replications: int) -> Iterator[str]:
    sample, posterior = solution.objective.sample, solution.summit.point.posterior
    if record.spurious:
        yield "spurious"
    if not record.converged:
        yield "not converged"
    if record.classes > 1 and replications < 2:
        yield "unreplicated"
    if any(empty_classes(own, sample.weights) for own in by_set(record.estimates.model, posterior)):
        yield "empty"
    sets = (
        by_set(record.estimates.model, own)
        for own in (posterior, class_priors(record.estimates.values, sample))
    )
    if any(twin_classes(after, before, sample.weights) for after, before in zip(*sets, strict=True)):
        yield "twins"


def best_rows(table: pd.DataFrame) -> list[int]:
    """For each set of outcomes, the first row's first: the sound requested row with the least BIC."""
    asked = table[~table["rival"]]
    ranked = asked.assign(spurious=asked["flags"].str.contains("spurious")).sort_values(
        ["spurious", "bic"], kind="stable"
    )
    return [int(ranked.index[ranked["outcomes"] == outcome][0]) for outcome in asked["outcomes"].unique()]


def better_rivals(table: pd.DataFrame) -> pd.DataFrame:
    """The rivals whose BIC is below that of the best requested row; the lowest first."""
    best = table.iloc[best_rows(table)[0]]
    better = table["rival"] & (table["outcomes"] == best["outcomes"]) & (table["bic"] < best["bic"])
    return table[better].sort_values("bic")


def table_notes(table: pd.DataFrame) -> Iterator[str]:
    best, rivals = table.iloc[best_rows(table)[0]], better_rivals(table)
    if len(rivals):
        yield (
            f"A one-class rival ({rivals['model'].iloc[0].lower()}) has a BIC lower by "
            f"{best['bic'] - rivals['bic'].iloc[0]:,.1f} than any requested model. The classes may only "
            "stand in for continuous variation."
        )
    same_model = table.loc[table["model"] == best["model"], "classes"]
    if len(same_model) > 1 and best["classes"] == same_model.max():
        yield f"BIC is lowest at {best['classes']} classes, the most tried for {best['model']}. Try more."
    for row in table.to_dict("records"):
        name = f"{row['model']}, {row['classes']} class{'es' * (row['classes'] > 1)}"
        if row["flags"]:
            yield f"{name}: {row['flags']}."
        if row.get("blrt_failed", 0) > 0:
            yield f"{name}: {row['blrt_failed']:.0f} bootstrap draws failed and were left out."
    if table["outcomes"].nunique() > 1:
        yield "The models have different outcomes. Compare rows only where `outcomes` is the same."
