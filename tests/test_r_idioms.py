"""What R's users write gives R's columns, on the fitted rows and on new ones."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from test_design import DATA, learn, refused

from jaxcount.model.design import Coding

t, x, z, g, h, flag = (DATA[name] for name in ("t", "x", "z", "g", "h", "flag"))

COLUMNS = {
    "sin(2 * pi * t / 7)": [np.sin(2 * np.pi * t / 7)],
    "poly(t, deg = 2L, raw = T)": [t, t**2],
    "I(2 * t %% 4)": [2 * (t % 4)],
    "I(2 * t % 4)": [2 * t % 4],
    "I(-t %/% 2)": [-t // 2],
    "I((t %% 3)^2) + I(t %% 3^2)": [(t % 3) ** 2, t],
    "I(!t %in% 1:2)": [~t.isin([1, 2])],
    "I(x * !flag)": [x * ~flag],
    "I(g %in% c('a', 'c'))": [g != "b"],
    "I('b' == g | flag == F)": [(g == "b") | ~flag],
    "(t > 1) * z": [t > 1, z, (t > 1) * z],
    "g + z %in% g": [g == "b", g == "c", *(z * (g == level) for level in "abc")],
    "ifelse(t > 0, log(t), -1)": [np.log(t.where(t > 0, np.exp(-1)))],
    "dplyr::if_else(h == 'no', x, z)": [x.where(h == "no", z)],
    "ifelse(t < 2, 'early', ifelse(t < 4, 'mid', 'late'))": [t >= 4, t.between(2, 3)],
    "as.numeric(t) + as.integer(x) + as.numeric(h == 'yes')": [t, np.floor(x), h == "yes"],
    "as.numeric(factor(t^2))": [t + 1],
    "as.numeric(factor(g, levels = c('c', 'a', 'b')))": [g.map({"c": 1, "a": 2, "b": 3}).astype(float)],
    "relevel(factor(t %/% 2), ref = '2')": [t < 2, t.between(2, 3)],
    "relevel(factor(t %/% 2), ref = 2)": [t < 2, t >= 4],
    "relevel(factor(z > 0), 'TRUE') + factor(t > 1, c('TRUE', 'FALSE'))": [z <= 0, t <= 1],
    "I(x / IQR(x))": [x / (x.quantile(0.75) - x.quantile(0.25))],
    "relevel(g, 3)": [g == "a", g == "b"],
    "factor(g, c('c', 'a', 'b'), labels = c('one', 'two', 'one'))": [g == "a"],
    "factor(h, labels = c('without', 'with'))": [h == "yes"],
    "interaction(h, flag)": [(h == "yes") & ~flag, (h == "no") & flag, (h == "yes") & flag],
    "paste(h, flag)": [(h == "no") & flag, (h == "yes") & ~flag, (h == "yes") & flag],
    "cut(t, c(-Inf, 1, 3, Inf))": [t.between(2, 3), t > 3],
    "cut(t, seq(0, 5, by = 2.5), right = F, include.lowest = T)": [t >= 2.5],
    "cut(x, quantile(x, 0:2 / 2), include.lowest = TRUE)": [x > x.median()],
    "cut(x, 2, labels = FALSE)": [1 + (x > (x.min() + x.max()) / 2)],
    "I((x - mean(x, na.rm = TRUE)) / sd(x)) + I(z / max(z))": [(x - x.mean()) / x.std(), z / z.max()],
    "scale(x, 4, 2) + scale(z, scale = F)[, 1]": [(x - 4) / 2, z - z.mean()],
    "log(x, base = 3) + pmax(t, x, 4)": [np.log(x) / np.log(3), np.maximum(np.maximum(t, x), 4)],
}
SPLINES = ["ns(x, 3)", "splines::bs(x, df = 4, Boundary.knots = c(2, 8))", "ns(x, knots = median(x))"]


@pytest.mark.parametrize("right", COLUMNS)
def test_columns(right):
    assert_allclose(learn(right)[1].fixed.T[1:], np.array(COLUMNS[right], float), atol=1e-12)


@pytest.mark.parametrize("right", [*COLUMNS, *SPLINES])
def test_a_saved_coding_gives_one_row_its_fitted_values(right):
    coding, design = learn(right)
    loaded = Coding.from_json(json.loads(json.dumps(coding.to_json(), allow_nan=False)))
    for rows in ([], [0], [5], [16]):
        new = DATA.iloc[rows].astype({"g": str, "h": str})
        assert_allclose(loaded.apply(new).fixed, design.fixed[rows], atol=1e-12)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("splines::ns(t,2)", ["ns(t, 2)[1]", "ns(t, 2)[2]"]),
        ("I(t%in%1:2) + (t>3) + cos(pi*x)", ["I(t %in% 1:2)", "I(t > 3)", "cos(pi * x)"]),
        ("cut(t, c(0, 2, Inf), right=F)", ["cut(t, c(0, 2, Inf), right=F)[T.[2,Inf)]"]),
        ("I((t>1&x<4.0)&z>0|-t^2>1e1)", ["I((t > 1 and x < 4.0) and z > 0 or -t ** 2 > 10.0)"]),
    ],
)
def test_names(right, names):
    assert list(learn(right)[0].fixed_names[1:]) == names


def test_a_natural_spline_has_the_values_of_r():
    coding, _ = learn("0 + ns(t, knots = 2)")
    # R 4.5: predict(ns(0:5, knots = 2), c(1, 7))
    assert_allclose(
        coding.apply(pd.DataFrame({"t": [1, 7]})).fixed,
        [[0.31726190, -0.18578869], [-0.02826303, 1.76766440]],
        atol=1e-7,
    )


def test_a_natural_spline_is_natural_and_straight_beyond_its_boundary():
    coding, _ = learn("ns(x, knots = c(4, 6), Boundary.knots = c(2, 8))")
    curve = CubicSpline([2, 4, 6, 8], [1, 3, -1, 2], bc_type="natural")

    def basis(points):
        return coding.apply(pd.DataFrame({"x": points})).fixed

    weights = np.linalg.solve(basis(curve.x), curve(curve.x))
    assert_allclose(basis([3, 5.5, 11]) @ weights, [curve(3), curve(5.5), 2 + 3 * curve(8, 1)])


def test_rounding_follows_the_stored_value():
    _, design = learn("0 + round(x, 1)", pd.DataFrame({"x": [0.15, 0.25, 0.35, -0.15]}))
    assert_array_equal(design.fixed[:, 0], [0.1, 0.2, 0.3, -0.1])


@pytest.mark.parametrize(("right", "groups"), [("diag(t | id)", (0, 1)), ("us(t | factor(id))", (0, 0))])
def test_covariance_structures(right, groups):
    coding, _ = learn(right)
    assert (coding.random_groups, coding.formula.groups) == (groups, ("id",))


def test_the_numbers_of_a_factor_are_taken_only_where_they_are_clear():
    waves = DATA.assign(t=pd.Categorical(t + 1), months=pd.Categorical(6 * t))
    coding, design = learn("t + (0 + as.numeric(t) + I(as.numeric(as.character(months))^2) | id)", waves)
    assert len(coding.levels["t"]) == 6
    assert_array_equal(design.random.T, [t + 1, (6 * t) ** 2])
    with refused("is unclear ... levels=c('0', '6', ... I(months)"):
        learn("as.numeric(months)", waves)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("cut(t, c(0, 2, 5))", "the value 0 is in none ... include.lowest=TRUE"),
        ("cut(t, c(-1, 2, 4))", "the value 5 is in none ... Widen"),
        ("factor(g, levels = c('a', 'b'))", "`c` is not among `levels`"),
        ("factor(h, labels = c('p', 'q', 'r'))", "3 labels for the levels `no`, `yes`"),
        ("I(g %in% c('a', 'B'))", "`g` is never `B`"),
        ("relevel(factor(t), 9)", "number 9 ... in quotes"),
        ("ifelse(t < 3, log(t), 0)", "`log(t)` is not finite"),
        ("ns(t, knots = 4, Boundary.knots = c(0, 3))", "strictly between"),
    ],
)
def test_refusals(right, message):
    with refused(message):
        learn(right)


def test_a_coding_saved_with_a_column_named_pi_still_reads_that_column():
    frame = DATA.assign(pi=x)
    coding, design = learn("I(`pi` * t)", frame)
    saved = coding.to_json() | {"formula": "y ~ I(pi * t)"}
    assert_array_equal(Coding.from_json(saved).apply(frame).fixed, design.fixed)
