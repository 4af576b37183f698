"""Formulas whose meaning depends on the data, and the notes on where R's model differs."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_design import refused

import jaxcount as jc
from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.api.series import rival_requests
from jaxcount.inference.notes import separation_notes


def panel():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"id": np.arange(120) // 4, "time": np.arange(120) % 4, "obs": np.arange(120)})
    return data.assign(
        y=rng.poisson(2, 120),
        x=rng.uniform(1, 9, 120),
        late=data.time > 1,
        site=data.id % 3,
        arm=np.where(data.id % 2, "Treatment", "control"),
        sex=np.where(data.id < 15, "f", "m"),
    )


DATA = panel()


def prepared(right, data=DATA, **arguments):
    return prepare(Request(f"y ~ {right}", **arguments), data)


def notes(right, data=DATA, **arguments):
    return " ".join(prepared(right, data, **arguments).rows.notes)


@pytest.mark.parametrize(
    ("right", "term", "width"),
    [("0 + late", "late", 2), ("late:x", "late", 3), ("(time > 1 & x < 8):x", "I(time > 1 & x < 8)", 3)],
)
def test_a_logical_term_that_r_would_make_a_factor_is_noted_with_a_rewrite(right, term, width):
    assert f"For R's model, write C({term})." in notes(right)
    rewritten = prepared(f"0 + C({term})" if right.startswith("0") else f"C({term}):x")
    assert (len(rewritten.model.parts["count"].fixed_names), rewritten.rows.notes) == (width, ())


def test_truths_in_a_file_and_in_any_part_are_logical():
    assert "C(late)" in notes("0 + late", DATA.assign(late=np.where(DATA.late, "TRUE", "FALSE")))
    assert "C(late)" in notes("x + (0 + late | id)")
    assert "C(late)" in notes("x", hurdle="~ late:x")


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("arm", "the reference is `Treatment`. In R it would usually be `control` ... C(arm, ref='control')"),
        ("ifelse(late, 'Post', 'baseline')", "usually be `baseline`"),
        ("ifelse(x < 5, '<5', '5+')", "usually be `<5`"),
        ("as.numeric(factor(arm))", "numbered in the order `Treatment`, `control`"),
        ("time:x + time:sex", "R would hold the first at zero"),
        ("relevel(site, 2)", "the level named `2`. R would count to level number 2, `1`"),
    ],
)
def test_other_differences_are_noted(right, expected):
    assert re.search(".*".join(map(re.escape, expected.split(" ... "))), notes(right))


@pytest.mark.parametrize(
    "right",
    [
        "late * x",
        "x + late:x",
        "0 + sex + late",
        "0 + as.numeric(late)",
        "0 + arm",
        "C(arm, ref='Treatment')",
        "time:sex + time:C(site)",
        "sex * ns(x, 3)",
    ],
)
def test_nothing_is_noted_where_r_agrees(right):
    assert notes(right) == ""


def test_a_declared_order_and_columns_of_numbers_are_no_difference():
    assert notes("arm + late:x", DATA.astype({"arm": "category", "late": int})) == ""


def test_a_hurdles_offset_is_noted_since_glmmtmb_reverses_it():
    assert "offset(-log(days))" in notes("1", hurdle="~ offset(log(x))")
    assert notes("1", zero_inflated="~ offset(log(x))") == ""


def test_a_condition_may_be_a_binary_outcome_but_not_a_count():
    assert_allclose(prepare(Request("y > 0 ~ x", "bernoulli"), DATA).sample.y, DATA.y > 0)
    with refused("is transformed ... bernoulli"):
        prepare(Request("y > 0 ~ x"), DATA)


def test_an_event_that_r_would_reverse_is_noted():
    data = DATA.assign(quit=np.where(DATA.id % 2, "Yes", "no"))
    assert "the event is `no`" in notes("1", data, subject="id", classes=2, distal="quit ~ 1")


def test_a_factor_that_a_calculation_makes_a_number_is_noted():
    assert "write C(time)" in notes("time + I(time == 2):x + x", DATA.astype({"time": "category"}))


def test_knots_that_dropped_rows_would_move_are_noted():
    data = DATA.assign(y=DATA.y.mask(DATA.x > 8))
    assert "`ns(x, 3)` come from the fitted rows" in notes("ns(x, 3)", data)
    assert "R would" not in notes("ns(x, knots=4, Boundary.knots=c(1, 9)) + scale(time)", data)


def test_ifelse_never_loses_rows_to_a_value_that_it_does_not_use():
    with refused("`x` is missing in 60 rows ... where ifelse() does not use it"):
        prepared("ifelse(late, x, 0)", DATA.assign(x=DATA.x.where(DATA.late)))
    assert len(prepared("ifelse(late, x, 0)", DATA.assign(x=DATA.x.mask(DATA.obs == 3))).sample.y) == 119


def test_a_column_takes_the_place_of_a_constant():
    def column(right, data):
        return prepared(right, data).sample.designs["count"].fixed[:, 1]

    assert_allclose(column("I(pi * x)", DATA), np.pi * DATA.x)
    assert_allclose(column("I(pi * x)", DATA.assign(pi=DATA.time)), DATA.time * DATA.x)
    assert_allclose(column("I(time == T)", DATA.assign(T=DATA.site)), DATA.time == DATA.site)
    assert_allclose(column("poly(T, 2, raw=T)", DATA.assign(T=DATA.x)), DATA.x)


@pytest.mark.parametrize(
    ("zero", "written"),
    [
        ("~ .", "~ time * sex + (1 | id)"),
        ("~ . - (1|id) + x", "~ time * sex + x"),
        ("~ . - time:sex + (1 | id)", "~ time * sex + (1 | id) - time:sex"),
    ],
)
def test_a_dot_in_a_zero_part_is_the_count_formula_without_its_offset(zero, written):
    found = prepared("time * sex + offset(log(x)) + (1 | id)", hurdle=zero)
    assert found.model.parts["nonzero"].distinct[0].formula.text == written
    assert {rival.hurdle for rival in rival_requests(found, []).values()} == {written}


def test_a_dot_follows_each_class_formula():
    request = Request(["y ~ time", "y ~ x"], zero_inflated="~ .", subject="id", never_users=True)
    codings = prepare(request, DATA).model.parts["inflation"].codings
    assert [coding and coding.formula.text for coding in codings] == [None, "~ time", "~ x"]


@pytest.mark.parametrize(
    ("right", "arguments", "written"),
    [
        ("time + (1 | id) + (1 | row)", {}, "time + (1 | id)"),
        ("(1 | record) + (time | id)", {}, "(time | id)"),
        ("(1 | obs)", {"subject": "id", "classes": 2}, "1"),
        ("time + (1 | row)", {}, "time"),
    ],
)
def test_an_effect_for_each_row_is_the_lognormal_family(right, arguments, written):
    found = prepared(right, DATA.assign(record=DATA.obs), **arguments)
    assert (found.model.family.name, found.request.formula) == ("poisson_lognormal", f"y ~ {written}")
    assert "sd(row)" in found.rows.notes[0]


@pytest.mark.parametrize(
    ("right", "arguments", "message"),
    [
        ("(1 | id) + (1 | time)", {}, "crossed ... restarts ... C(time)"),
        ("(1 | id) + (x | obs)", {}, "only an intercept"),
        ("(1 | id) + (1 | obs)", {"family": "nbinom2"}, 'set family="poisson"'),
        ("(1 | id) + (1 | obs)", {"hurdle": "~ ."}, "~ . - (1 | obs)"),
    ],
)
def test_other_second_groupings_are_refused(right, arguments, message):
    with refused(message):
        prepared(right, **arguments)


@pytest.mark.parametrize("row", ["(1 | row)", "(1 | obs)", "(1 | id:time)"])
def test_a_row_effect_may_lie_below_persons_in_sites(row):
    model = prepared(f"(1 | id) + (1 | site) + {row}").model
    assert (model.site, model.subject, model.family.name) == ("site", "id", "poisson_lognormal")


def test_a_column_named_row_that_repeats_is_no_row_effect():
    with refused("`id` is crossed with `row`"):
        prepared("(1 | id) + (1 | row)", DATA.assign(row=DATA.time))


def test_separation_is_judged_by_the_levels_of_a_calculated_factor():
    def found(data):
        ready = prepared("cut(x, c(0, 5, 10))", data)
        return list(separation_notes(ready.model, ready.rows, ready.sample))

    assert found(DATA) == []
    (note,) = found(DATA.assign(y=DATA.y * (DATA.x > 5)))
    assert "is '(0,5]', the outcome has only zeros" in note


def test_idioms_survive_saving_margins_and_simulation(tmp_path):
    formula = "y ~ splines::ns(x, 2) + sin(pi * time / 2) + cut(time, 2) + arm"
    fit = jc.fit(formula, DATA)
    fit.save(tmp_path / "fit.json")
    loaded = jc.load(tmp_path / "fit.json", DATA)
    assert "usually be `control`" in loaded.notes[0]
    point = {"x": 4.0, "time": 3, "arm": "control"}
    expected = fit.predict(pd.DataFrame([point]))["estimate"]
    assert_allclose(loaded.marginal_means(point)["estimate"], expected)
    drawn = jc.simulate(formula, DATA.drop(columns="y"), fit.params, seed=1)
    assert_allclose(drawn["y"], loaded.simulate(seed=1)["y"])
