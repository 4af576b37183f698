import json
import re
import time

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import solve_triangular

from jaxcount.errors import InputError
from jaxcount.model.design import Coding, learn_design, outcome_values
from jaxcount.model.formula import parse_formula

ROWS = 240
seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def simulated_rows():
    rng = np.random.default_rng(0)
    columns = {
        "y": rng.poisson(2, ROWS).astype(float),
        "t": np.arange(ROWS) % 6.0,
        "x": rng.uniform(1, 9, ROWS),
        "z": rng.normal(size=ROWS),
        "g": pd.Categorical(rng.choice(["a", "b", "c"], ROWS)),
        "h": pd.Categorical(rng.choice(["no", "yes"], ROWS)),
        "flag": rng.random(ROWS) < 0.5,
    }
    return pd.DataFrame(columns, index=np.arange(ROWS) + 100)


DATA = simulated_rows()


def learn(right, frame=DATA):
    return learn_design(parse_formula(f"y ~ {right}"), frame)


def refused(message):
    return pytest.raises(InputError, match=".*".join(map(re.escape, message.split(" ... "))))


def assert_matches_formulaic(right):
    expected = formulaic.model_matrix(right, DATA)
    coding, design = learn(right)
    assert coding.fixed_names == tuple(expected.columns)
    assert_allclose(design.fixed, expected.to_numpy(float), atol=1e-12)


@pytest.mark.parametrize(
    "right",
    [
        "flag * t",
        "0 + g * h",
        "g:h",
        "g / t",
        "(g + h + t)**2",
        "t + I(t**2) + I(t**3)",
        "poly(t, 3) * g",
        "poly(t, 2, raw=True)",
        "bs(x, df=6)",
        "bs(x, knots=[3, 5], degree=1)",
        "scale(x) + I(center(z)**2) + np.log(x + 1) + np.sqrt(x) + exp(z)",
        "C(g, contr.treatment('b'))",
    ],
)
def test_names_and_values_match_formulaic(right):
    assert_matches_formulaic(right)


@seeded
@given(
    st.booleans(),
    st.lists(st.lists(st.sampled_from(["g", "h", "z", "poly(x, 2)"]), min_size=1, unique=True), max_size=4),
)
def test_any_sum_of_interactions_matches_formulaic(intercept, terms):
    assert_matches_formulaic(" + ".join([str(int(intercept)), "t", *(":".join(term) for term in terms)]))


@pytest.mark.parametrize(
    ("right", "names", "groups"),
    [
        ("1", (), ()),
        ("(t | id)", ("Intercept", "t"), (0, 0)),
        ("(t || id)", ("Intercept", "t"), (0, 1)),
        ("(1 | id) + (0 + t | id)", ("Intercept", "t"), (0, 1)),
        ("(t | id) + (0 + x + z || id)", ("Intercept", "t", "x", "z"), (0, 0, 1, 2)),
        ("(h | id)", ("Intercept", "h[T.yes]"), (0, 0)),
    ],
)
def test_random_effects(right, names, groups):
    coding, design = learn(right)
    assert (coding.random_names, coding.random_groups) == (names, groups)
    assert design.random.shape == (ROWS, len(names))
    if "t" in names:
        assert_array_equal(design.random[:, 1], DATA.t)


def test_offsets_add_and_the_fixed_part_may_be_empty():
    _, design = learn("0 + offset(log(x)) + offset(z)")
    assert design.fixed.shape == (ROWS, 0)
    assert_allclose(design.offset, np.log(DATA.x) + DATA.z)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "float32", "object"])
def test_powers_and_products_of_any_numeric_type(dtype):
    values = np.arange(100, 120)
    _, design = learn("0 + I(t^2) + t:u", pd.DataFrame({"t": values, "u": values - 90}).astype(dtype))
    assert_array_equal(design.fixed.T, [values**2, values * (values - 90)])


def test_conditions_bind_as_in_r():
    _, design = learn("0 + I(t > 1 & t < 4 | g == 'a') + pmax(t - 2, 0) + I(-t^2)")
    expected = [DATA.t.between(2, 3) | (DATA.g == "a"), np.maximum(DATA.t - 2, 0), -(DATA.t**2)]
    assert_array_equal(design.fixed.T, expected)


@pytest.mark.parametrize("name", ["C", "I", "scale", "log", "offset", "lambda", "n.days", "`days (n)`"])
def test_awkward_column_names(name):
    frame = DATA.rename(columns={"x": name.strip("`")})
    coding, design = learn(f"{name} + log({name}) + I(t^2) + C(h) + scale(z)", frame)
    assert coding.fixed_names[1:3] == (name.strip("`"), f"log({name})")
    assert_allclose(design.fixed[:, 2], np.log(DATA.x))


def test_levels_keep_their_order_and_unused_ones_are_dropped():
    coding, _ = learn("g", DATA.assign(g=DATA.g.cat.set_categories(["unused", "c", "a", "b"])))
    assert coding.fixed_names == ("Intercept", "g[T.a]", "g[T.b]")
    assert coding.fixed_terms == ("Intercept", "g", "g")


@pytest.mark.parametrize("term", ["C(t, ref=2)", "C(t, Treatment(reference=2.0))", "relevel(t, '2')"])
def test_whole_number_levels_and_their_reference(term):
    coding, design = learn(term)
    assert coding.levels == {term: ("2", "0", "1", "3", "4", "5")}
    assert_array_equal(coding.apply(DATA.astype({"t": "int8"})).fixed, design.fixed)


def test_new_data_may_hold_a_factor_as_words_but_not_numbers_as_text():
    coding, design = learn("g + t")
    assert_array_equal(coding.apply(DATA.astype({"g": str})).fixed, design.fixed)
    frame = DATA.astype({"t": str})
    frame.loc[107, "t"] = "n/a"
    with refused("`t` is stored as text ('n/a', row 107)"):
        coding.apply(frame)


@pytest.mark.parametrize(
    ("right", "changes", "message"),
    [
        ("offset(log(t))", {}, "row 100, where `t` is 0"),
        ("scale(log(5 - t))", {}, "row 105, where `t` is 5"),
        ("I(t * 9**9**9)", {}, "not finite"),
        ("x", {"x": DATA.x.mask(DATA.index == 103, np.inf)}, "`x` is not finite ... row 103"),
        ("x:z", {"x": DATA.x * 1e200, "z": DATA.z * 1e200}, "`x:z` is not finite"),
        ("log(g)", {}, "`g` is stored as categories"),
        ("x", {"x": pd.Timestamp("2020-01-01")}, "days since"),
        ("flags", {}, "Did you mean `flag`?"),
        ("g", {"g": pd.Categorical(["a"] * ROWS)}, "only the level `a`"),
        ("C(g, ref='d')", {}, "Choose one of `a`, `b`, `c`"),
        ("I(g == 'd')", {}, "`g` is never `d`"),
        ("scale(x)", {"x": 0.1}, "0.1 in every row"),
        ("poly(t, 6)", {}, "there are 6"),
        ("bs(t, knots=9)", {}, "strictly between"),
        ("(g + h + t | id)", {}, "the limit is 4"),
        ("Intercept", {"Intercept": DATA.x}, "Rename it"),
        ("t + x + z + I(x - z)", {}, "`I(x - z)` is collinear with `x`, `z`,"),
        ("t + x", {"x": 3.0}, "`x` is collinear with `Intercept`,"),
        ("t + x", {"x": DATA.t * 86400 + 1.6e9}, "`x` is collinear with `Intercept`, `t`,"),
        ("x + t", {"x": DATA.t * 86400 + 1.6e9}, "`t` is collinear with `Intercept`, `x`,"),
        ("(t + I(2 * t) | id)", {}, "random column `I(2 * t)` is collinear with `t`,"),
        ("g * h", {"h": DATA.h.mask(DATA.g == "c", "no")}, "`g[T.c]:h[T.yes]` is 0 in every row"),
    ],
)
def test_refusals_name_the_cause(right, changes, message):
    with refused(message):
        learn(right, DATA.assign(**changes))


@pytest.mark.parametrize(
    ("origin", "unit", "powers"),
    [
        (2015, 1, "t + I(t^2) + I(t^3)"),
        (1.6e9, 86400, "t + I(t^2)"),
        (1.6e9, 86400 * 365, "t + I(t^2) + I(t^3)"),
        (0, 1e-40, "t + I(t^2)"),
    ],
)
def test_the_unit_and_origin_of_time_do_not_look_like_collinearity(origin, unit, powers):
    frame = pd.concat([DATA.assign(t=origin + unit * DATA.t)] * 40)
    learn(f"h * ({powers}) + ({powers} | id)", frame)
    with refused("collinear"):
        learn(f"{powers} + I((t - {origin})^2 / 3)", frame)


@pytest.mark.parametrize("origin, unit", [(0, 1), (30, 1), (2000, 1), (0, 1e-85), (0, 1e80)])
def test_the_triangular_factor_makes_a_design_orthonormal(origin, unit):
    frame = pd.concat([DATA] * 20).assign(t=lambda rows: (rows["t"] + origin) * unit)
    design = learn("t + I(t**2) + g", frame)[1]
    assert_array_equal(design.fixed_factor, np.triu(design.fixed_factor))
    orthonormal = solve_triangular(design.fixed_factor, design.fixed.T, trans="T")
    assert_allclose(orthonormal @ orthonormal.T, np.eye(5), atol=1e-8)


def test_oversized_designs_are_refused_quickly():
    ids = np.arange(100_000) // 2.0
    frame = pd.DataFrame({"id": ids, "a": ids % 200, "b": ids % 199})
    start = time.process_time()
    with refused("50,000 levels ... (1 | id)"):
        learn("C(id)", frame)
    with refused("39,800 columns"):
        learn("C(a) * C(b)", frame)
    with refused("design values"):
        learn("C(a) + C(b)", pd.concat([frame] * 7))
    assert time.process_time() - start < 2


RICH = "g * poly(t, 2) + bs(x, df=5) + scale(z) + I(h == 'yes') + offset(log(x)) + (center(t) | id)"


def side_by_side(design):
    return np.column_stack([design.fixed, design.offset, design.random])


@seeded
@given(st.lists(st.integers(0, ROWS - 1), max_size=5), st.permutations(["a", "b", "c"]))
def test_a_loaded_coding_gives_any_rows_their_fitted_values(rows, order):
    coding, design = learn(RICH)
    loaded = Coding.from_json(json.loads(json.dumps(coding.to_json())))
    assert loaded == coding
    new = DATA.assign(g=DATA.g.cat.reorder_categories(order)).iloc[rows].drop(columns="y")
    assert_array_equal(side_by_side(loaded.apply(new)), side_by_side(design)[rows])


def test_a_missing_input_blanks_its_own_row_only():
    coding, design = learn(RICH)
    new = DATA.copy()
    new.loc[101, "z"] = new.loc[102, "g"] = new.loc[103, "y"] = np.nan
    expected = side_by_side(design)
    expected[[1, 2]] = np.nan
    assert_array_equal(side_by_side(coding.apply(new)), expected)
    assert np.isnan(coding.apply(DATA.assign(x=None)).fixed).all()


def test_new_data_with_an_unseen_level_or_without_a_column():
    coding, _ = learn(RICH)
    with refused("`g` has the level `d` (row 100)"):
        coding.apply(DATA.assign(g="d"))
    with refused("no column `z`"):
        coding.apply(DATA.drop(columns="z"))


def test_a_spline_continues_beyond_the_fitted_range():
    coding, design = learn("bs(x, df=5)")
    coefficients = np.linalg.lstsq(design.fixed, DATA.x**3)[0]
    assert_allclose(coding.apply(pd.DataFrame({"x": [-2, 12]})).fixed @ coefficients, [-8, 1728])


@pytest.mark.parametrize(
    "damage",
    [
        {"formula": "y ~ I(print(t))"},
        {"formula": "y ~ t"},
        {"levels": None},
        {"levels": {"g": ["b", "a", "c"]}},
        {"constants": {}},
        {"fixed_names": []},
    ],
)
def test_a_damaged_coding_is_refused(damage):
    with pytest.raises(InputError):
        Coding.from_json(learn(RICH)[0].to_json() | damage)


def test_outcome_values():
    assert_allclose(outcome_values(parse_formula("log(y + 1) ~ t"), DATA), np.log1p(DATA.y))
    assert outcome_values(parse_formula("flag ~ t"), DATA).dtype == np.float64
    with refused("row 100, where `t` is 0"):
        outcome_values(parse_formula("log(t) ~ x"), DATA)
