"""What would name a person in a saved fit or a report."""

import re

from jaxcount.model.expressions import columns_of
from jaxcount.model.hazard import lagged
from jaxcount.model.spec import Model

# How a note points to a row or a person: "(first: id 7)", or "(3 in `y`; first: row 12)".
_EXAMPLE = re.compile(r" \(first: .*\)|; first: .*(?=\))", re.DOTALL)


def anonymous(note: str) -> str:
    """Without the person or the row that it gives as an example. A row's label may be an id too."""
    return _EXAMPLE.sub("", note)


def person_factors(model: Model) -> list[str]:
    """The factors whose levels come from the subject column."""
    return [
        variable.label
        for part in model.parts.values()
        for coding in part.distinct
        for variable in coding.formula.variables
        if variable.label in coding.levels
        and model.subject in [lagged(name) or name for name in columns_of(variable.expression)]
    ]
