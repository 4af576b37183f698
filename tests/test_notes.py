"""Notes that follow from the data alone."""

import numpy as np
import pandas as pd
import pytest

from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.inference.notes import separation_notes

ROWS = 3000


def notes(term, x, y):
    prepared = prepare(Request(f"y ~ {term}"), pd.DataFrame({"x": x, "y": y}))
    return list(separation_notes(prepared.model, prepared.rows, prepared.sample))


@pytest.mark.parametrize(
    "term, values, shown",
    [("x", [5, 2], "2"), ("x", [0.5, -1], "-1"), ("C(x)", [3, 1, 2], "2"), ("x", ["c", "a", "b"], "'b'")],
)
def test_a_level_with_only_zeros_is_named_unless_its_last_row_is_positive(term, values, shown):
    x = np.tile(values, ROWS // len(values))
    y = (x != values[-1]).astype(int)
    (note,) = notes(term, x, y)
    assert note.startswith(f"Where `x` is {shown}, the outcome has only zeros")
    y[-1] = 1
    assert notes(term, x, y) == []


def test_a_third_value_makes_a_column_a_quantity():
    x = np.append(np.tile([0, 1], ROWS), 2)
    assert notes("x", x, x != 1) == []
