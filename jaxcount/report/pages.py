"""The report of one fit. It names no person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxcount.inference.diagnosis.observations import Observations
from jaxcount.inference.privacy import anonymous, person_factors
from jaxcount.inference.record import Record
from jaxcount.model.spec import Model
from jaxcount.report import methods
from jaxcount.report.attrition import attrition_table
from jaxcount.report.cells import columns_of_frame, numbers
from jaxcount.report.document import Block, Code, Notes, Paragraph, Section, Table
from jaxcount.report.findings import failed_checks, findings
from jaxcount.report.html import as_page, picture
from jaxcount.report.parameters import annotated_params
from jaxcount.report.summary import doubts, fit_sections, title_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 15
_FREQUENCIES = ("observed", "expected", "low", "high")


@dataclass(frozen=True)
class Material:
    """What a fit's report is made from."""

    record: Record
    # The arguments of `fit` that differ from their defaults.
    call: Mapping[str, Any]
    # For each outcome; none for a fit that was loaded without its data.
    data: Sequence[Observations] = ()
    figures: Mapping[str, "Figure"] = field(default_factory=dict)
    diagnostics: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    attrition: pd.DataFrame | None = None


def fit_report(material: Material) -> str:
    record, call = material.record, material.call
    sections = [
        Section("Findings", lead_blocks(material)),
        *body_sections(material),
        Section("Methods", [Paragraph(methods.methods_paragraph(record, call))]),
        methods.checklist(record, call, material.data, material.attrition, {}),
        Section("Syntax", [Code(methods.syntax([("fit", record, call)]))]),
    ]
    return as_page(title_of(record.estimates.model), sections)


def lead_blocks(material: Material) -> list[Block]:
    record = material.record
    own = doubts(record)
    notes = [*public_notes(own.items, record.estimates.model), *failed_checks(material.diagnostics)]
    if not material.data:
        notes.append("This fit was loaded without its data, so it is not checked against them here.")
    if _person_marks(record.estimates.model):
        notes.append("Terms and notes that name persons are left out of this report; `summary()` has them.")
    return [Notes(notes, own.grave), *findings(record, _public_params(record))]


def body_sections(material: Material) -> list[Section]:
    tables = [
        _diagnostic(title, frame, material.record.classes) for title, frame in material.diagnostics.items()
    ]
    sections = [
        *fit_sections(material.record, _public_params(material.record)),
        Section(
            "Attrition",
            []
            if material.attrition is None
            else [attrition_table(material.attrition, str(material.data[0].time_name))],
        ),
        Section("Figures", [picture(title, figure) for title, figure in material.figures.items()]),
        Section("Diagnostics", tables),
    ]
    return [section for section in sections if section.blocks]


def _diagnostic(title: str, frame: pd.DataFrame, classes: int) -> Table:
    shown = frame if "p_value" in frame else frame.head(_MOST_ROWS)
    columns = [
        numbers(column.name, shown[column.name], "{:,.1f}".format) if column.name in _FREQUENCIES else column
        for column in columns_of_frame(shown)
    ]
    note = f"The first {len(shown)} of {len(frame)} rows; `diagnostics()` has all." * (
        len(shown) < len(frame)
    )
    if "test" in frame and classes > 1:
        note = "Expected given each person's own class, so the zeros differ from the expected frequencies."
    return Table(title, [column._replace(name=_heading(column.name)) for column in columns], note)


def _heading(name: str) -> str:
    return {"p_value": "p", "sd": "SD"}.get(name, name.replace("_", " ").capitalize())


def public_notes(notes: Sequence[str], model: Model) -> list[str]:
    marks = _person_marks(model)
    return [anonymous(note) for note in notes if not any(mark in note for mark in marks)]


def _public_params(record: Record) -> pd.DataFrame:
    params, marks = annotated_params(record), _person_marks(record.estimates.model)
    return params[[not any(mark in term for mark in marks) for term in params["term"]]]


def _person_marks(model: Model) -> list[str]:
    """How terms and notes go on to name persons, where the subject column is also a factor."""
    factors = [f"{label}[" for label in person_factors(model)]
    return [*factors, f"Where `{model.subject}` is"] if factors else []
