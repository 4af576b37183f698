"""The summary and the report of a study."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import pandas as pd

from jaxcount.report import cells
from jaxcount.report.cells import Column, labels, numbers
from jaxcount.report.document import Block, Code, Notes, Paragraph, Section, Table
from jaxcount.report.html import as_page, picture
from jaxcount.report.summary import Summary
from jaxcount.study.conditions import condition_names
from jaxcount.study.tables import StudyTables

TITLE = "Simulation study"
_ERRORS = "Monte Carlo standard errors are in brackets."
# Beyond this, a page of every condition's details is of no use beside the CSV files.
_MOST_DETAILED = 60


def summarise(study: StudyTables) -> Summary:
    lead = [Section("", [Notes(study.notes)])] if study.notes else []
    # Without a config, the study is one of power, and effects are its point.
    effects = [] if study.description else [Section("Effects", list(_power(study)))]
    return Summary(TITLE, [*lead, Section("Number of classes", list(_hits(study))), *effects])


def report(study: StudyTables) -> str:
    from jaxcount.study.figures import plot_choices, plot_hits

    shown = study.conditions["condition"].head(_MOST_DETAILED)
    choices, fits, parameters = (
        table[table["condition"].isin(shown)] for table in (study.choices, study.fits, study.parameters)
    )
    cut = [f"Figures and details show the first {len(shown)} conditions."] * (
        len(shown) < len(study.conditions)
    )
    figures = [
        picture("How often the true number of classes was chosen", plot_hits(choices, study.conditions)),
        picture("The number of classes that BIC chose", plot_choices(study.choices, study.conditions, "bic")),
    ]
    settings = json.dumps(study.description or asdict(study.settings), indent=1, ensure_ascii=False)
    sections = [
        Section("Findings", [Notes([*study.notes, *cut]), *_hits(study), *figures]),
        Section("Chosen numbers of classes", list(_choices(study, choices))),
        Section("Fits", list(_fits(study, fits))),
        Section("Parameters", list(_parameters(study, parameters))),
        Section("Settings", [Paragraph("All data are simulated."), Code(settings)]),
    ]
    return as_page(TITLE, [section for section in sections if section.blocks])


def _table(study: StudyTables, title: str, rows: pd.DataFrame, columns: Sequence[Column], note: str) -> Table:
    """Under a heading for each condition."""
    names = cells.once_each(labels("", rows["condition"].map(condition_names(study.conditions)))).cells
    return Table(str(title), columns, note, headings={row: name for row, name in enumerate(names) if name})


def _percents(name: str, rates: pd.Series, errors: pd.Series) -> Column:
    pairs = zip(100 * rates, 100 * errors, strict=True)
    return Column(name, ["" if pd.isna(rate) else f"{rate:.1f} ({error:.1f})" for rate, error in pairs])


def _rate(name: str, rows: pd.DataFrame, column: str) -> Column:
    return _percents(name, rows[column], rows[f"{column}_mc_error"])


def _mean(name: str, rows: pd.DataFrame, column: str) -> Column:
    pairs = zip(rows[column], rows[f"{column}_mc_error"], strict=True)
    return Column(
        name,
        ["" if pd.isna(mean) else f"{cells.number(mean)} ({cells.number(error)})" for mean, error in pairs],
    )


def _spread(rows: pd.DataFrame, keys: list[str], by: str) -> tuple[pd.DataFrame, dict[object, pd.DataFrame]]:
    """The distinct `keys`, and for each value of `by` its rows in their order."""
    index = rows[keys].drop_duplicates()
    return index, {value: index.merge(own, how="left") for value, own in rows.groupby(by, sort=False)}


def _hits(study: StudyTables) -> Iterator[Block]:
    rows = study.choices[study.choices["classes"] == study.choices["true_classes"]]
    if rows.empty:
        yield Paragraph("No model was fitted with the true number of classes.")
        return
    index, by_criterion = _spread(rows, ["condition", "model"], "criterion")
    columns = [
        _percents(str(name).upper(), own["rate"], own["mc_error"]) for name, own in by_criterion.items()
    ]
    fewest, most = rows["replications"].agg(["min", "max"])
    count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    title = "Percent of replications that chose the true number of classes"
    note = f"Of {count} replications in each condition. {_ERRORS}"
    yield _table(study, title, index, [labels("Model", index["model"]), *columns], note)


def _choices(study: StudyTables, choices: pd.DataFrame) -> Iterator[Table]:
    for model, rows in choices.groupby("model", sort=False):
        index, by_classes = _spread(rows, ["condition", "criterion"], "classes")
        columns = [
            _percents(f"K = {count}" if count else "No choice", own["rate"], own["mc_error"])
            for count, own in by_classes.items()
        ]
        names = labels("Criterion", index["criterion"].str.upper())
        yield _table(study, str(model), index, [names, *columns], f"Percent of replications. {_ERRORS}")


def _fits(study: StudyTables, fits: pd.DataFrame) -> Iterator[Table]:
    note = (
        "Percent of replications, and mean entropy. Replicated: at least two random starts reached the best "
        f"solution. Accuracy: percent of persons assigned to their true class. {_ERRORS}"
    )
    for model, rows in fits.groupby("model", sort=False):
        rates = ("failed", "not_converged", "replicated", "empty_or_twins", "accuracy")
        columns = [_rate(name.replace("_", " ").capitalize(), rows, name) for name in rates]
        classes = numbers("Classes", rows["classes"], cells.whole)
        yield _table(study, str(model), rows, [classes, *columns, _mean("Entropy", rows, "entropy")], note)


def _parameter_names(rows: pd.DataFrame) -> list[Column]:
    classes = [f"{a} minus {b}" if b else str(a) for a, b in zip(rows["class"], rows["versus"], strict=True)]
    names = rows["part"] + ":" + rows["term"]
    return [labels("Class", classes), labels("Parameter", names), numbers("True", rows["true"])]


def _parameters(study: StudyTables, parameters: pd.DataFrame) -> Iterator[Table]:
    note = (
        "At the true number of classes. Coverage of 95% intervals and power are percent of all replications: "
        f"one without a fit or an interval counts against them. {_ERRORS}"
    )
    for model, rows in parameters.groupby("model", sort=False):
        columns = [
            *_parameter_names(rows),
            _mean("Bias", rows, "bias"),
            _mean("RMSE", rows, "rmse"),
            numbers("Intervals", rows["with_interval"], cells.whole),
            _rate("Coverage", rows, "coverage"),
            _rate("Power", rows, "power"),
        ]
        yield _table(study, str(model), rows, columns, note)


def _power(study: StudyTables) -> Iterator[Table]:
    rows = study.parameters[study.parameters["power"].notna()]
    # An intercept's test against zero is seldom of interest, but its difference between classes is.
    rows = rows[(rows["term"] != "Intercept") | (rows["versus"] > 0)]
    columns = [_rate("Power", rows, "power"), _rate("With K found", rows, "joint_power")]
    note = (
        f"Percent of replications with p at most {study.settings.alpha:g} at the true number of classes; "
        f"and in which BIC also chose that number. {_ERRORS}"
    )
    if len(rows):
        yield _table(study, "", rows, [*_parameter_names(rows), *columns], note)
