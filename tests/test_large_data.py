"""The shortcuts that large data take change no result."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from catalogue import arguments, data, fitted
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc
from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.estimation import devices
from jaxcount.likelihood import reductions
from jaxcount.likelihood.panels import make_panels
from jaxcount.likelihood.reductions import Packing
from jaxcount.model.layout import make_layout
from jaxcount.model.padding import distinct_rows, few_distinct_rows


def is_thinned(fit):
    return fit._fitted.solution.objective.thinned() is not None


def test_a_fit_that_a_few_persons_lead_is_the_same(monkeypatch):
    whole = fitted("intercept")
    monkeypatch.setattr(devices, "CPU", replace(devices.CPU, chunk_cells=20))
    fit = jc.fit(data=data("intercept"), **arguments("intercept"))
    assert is_thinned(fit) and not is_thinned(whole)
    assert fit.loglik == pytest.approx(whole.loglik, abs=1e-6)
    for column in ("estimate", "std_error"):
        assert_allclose(fit.params[column], whole.params[column], rtol=1e-3)
    assert_allclose(fit.random_effects["estimate"], whole.random_effects["estimate"], atol=1e-4)


@pytest.mark.parametrize("rare", [slice(0, 3), slice(1000, 1003)], ids=["unseen", "seen"])
def test_a_rare_level_among_the_leading_persons_or_not(monkeypatch, rare):
    monkeypatch.setattr(devices, "CPU", replace(devices.CPU, chunk_cells=100))
    frame = pd.DataFrame({"y": np.random.default_rng(0).poisson(2, 4000), "rare": 0})
    frame.iloc[rare] = [[300, 1], [320, 1], [280, 1]]
    fit = jc.fit("y ~ rare", frame)
    log_means = np.log(frame.groupby("rare")["y"].mean())
    assert is_thinned(fit) and fit.converged
    assert_allclose(fit.params["estimate"], np.diff(log_means, prepend=0), atol=1e-4)


@pytest.mark.parametrize("name", ["hurdle", "latent"])
def test_rows_packed_in_pieces_are_the_same(monkeypatch, name):
    model = arguments("hurdle") if name == "hurdle" else {**arguments("slopes"), "distal": "quit ~ age"}
    frame = data("hurdle").assign(quit=lambda rows: rows["id"] % 2)
    prepared = prepare(Request(**model), frame)
    layout = make_layout(prepared.model, prepared.sample)
    whole = make_panels(layout, [prepared.sample], Packing(70)).panels
    monkeypatch.setattr(reductions, "_PIECE_CELLS", 10 if name == "latent" else 200)
    pieces = make_panels(layout, [prepared.sample], Packing(70)).panels
    for one, other in zip(jax.tree.leaves(pieces), jax.tree.leaves(whole), strict=True):
        assert_allclose(one, other, atol=1e-13)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(0, 400), st.lists(st.integers(1, 30), max_size=4), st.integers(0, 60))
def test_distinct_rows(size, levels, most):
    rng = np.random.default_rng(size)
    columns = [np.ones(size), *(rng.integers(count, size=size) / 7 for count in levels)]
    columns.append(columns[-1] ** 2)
    rows = np.transpose(columns)
    codes, examples = distinct_rows(columns, size)
    assert_array_equal(rows[examples][codes], rows)
    assert len(examples) == len(np.unique(rows, axis=0))
    assert (few_distinct_rows(columns, size, most) is None) == (len(examples) > most)
