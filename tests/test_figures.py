"""What the figures draw, and that they leave matplotlib as they found it."""

import itertools
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from catalogue import data, fitted
from matplotlib.text import Text

import jaxcount as jc
from jaxcount.report.figures.search import plot_criteria


def check_legible(figure):
    """Every panel holds something, and labels stay on the page and off each other."""
    figure.draw_without_rendering()
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    for axes in figure.axes:
        assert axes.has_data()
        low, high = sorted(axes.get_xlim())
        ticks = [tick for tick in axes.get_xticklabels() if low <= tick.get_position()[0] <= high]
        texts += [axes.title, axes.yaxis.label, *[axes.xaxis.label, *ticks] * axes.xaxis.get_visible()]
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text()]
    for name, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), name
    for (one, first), (other, second) in itertools.combinations(boxes, 2):
        assert not first.overlaps(second), (one, other)


@pytest.mark.parametrize("name", ["slopes", "hurdle", "growth_mixture"])
def test_all_figures_are_legible_and_change_no_global_state(name):
    settings, had_pyplot = matplotlib.rcParams.copy(), "matplotlib.pyplot" in sys.modules
    figures = fitted(name).figures()
    assert len(figures) >= 8
    assert ("Slope diagnostics" in figures) == (name == "slopes")
    for figure in figures.values():
        check_legible(figure)
    assert dict.items(matplotlib.rcParams) == dict.items(settings)
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_class_trajectories_are_the_fitted_curves_and_posterior_weighted_means():
    fit, frame = fitted("three_classes"), data("three_classes")
    params = fit.params.query("part == 'count'").set_index(["class", "term"])["estimate"]
    for klass, axes in enumerate(fit.plot_trajectories(persons=4).axes, 1):
        *persons, model, observed = axes.lines
        weights = fit.posterior[klass][frame["id"]].to_numpy()
        means = np.bincount(frame["time"], weights * frame["y"]) / np.bincount(frame["time"], weights)
        assert len(persons) == 4
        assert np.asarray(observed.get_ydata()) == pytest.approx(means)
        curve = np.exp(params[klass, "Intercept"] + params[klass, "time"] * np.arange(6))
        assert np.asarray(model.get_ydata()) == pytest.approx(curve)


def test_marginal_means_are_drawn_for_each_group_in_its_own_line_style():
    fit = fitted("hurdle")
    lines = fit.plot_marginal_means(by="male", kind="positive_mean").axes[0].lines
    for male, line in enumerate(lines):
        means = fit.marginal_means({"time": list(range(6)), "male": [male]}, kind="positive_mean")
        assert np.asarray(line.get_ydata()) == pytest.approx(means["estimate"].to_numpy())
    assert len({line.get_linestyle() for line in lines}) == 2


def test_the_mixture_of_a_growth_parameter_has_the_classes_shares():
    fit = fitted("growth_mixture")
    areas = [np.trapezoid(*line.get_data()[::-1]) for line in fit.plot_growth_mixture().axes[0].lines]
    assert areas == pytest.approx([1, *fit.class_shares], abs=2e-3)
    spikes = fit.plot_growth_mixture("time").axes[0].lines
    assert [line.get_ydata()[1] for line in spikes] == fit.class_shares.tolist()
    with pytest.raises(jc.InputError, match="count:time"):
        fit.plot_growth_mixture("day")


def test_users_text_is_not_mathtext_and_ids_are_not_shown():
    frame = data("intercept")
    columns = {
        "$\\bad{$": frame["y"],
        "$_^$": frame["time"],
        "who": "patient " + frame["id"].astype(str),
        "pay": np.where(frame["male"] == 1, "$5 to $\\x", "_none"),
    }
    found = jc.describe(pd.DataFrame(columns), "$\\bad{$", subject="who", time="$_^$", by="pay")
    for figure in found.figures().values():
        check_legible(figure)
        assert not any("patient" in text.get_text() for text in figure.findobj(Text))
    assert [text.get_text() for text in found.plot_two_parts().legends[0].get_texts()][1] == "_none"


@pytest.mark.parametrize(
    "model",
    [
        {"formula": "log(y + 1) ~ wave + male", "family": "gaussian"},
        {"formula": "any ~ time", "family": "bernoulli"},
        {"formula": ["y ~ time", "y ~ 1"], "never_users": True, "starts": 8},
        {"formula": "y ~ male", "subject": None, "family": "nbinom1", "sampling_weights": "weight"},
    ],
    ids=["gaussian, factor time", "bernoulli", "never users", "no time, weights"],
)
@pytest.mark.slow
def test_other_kinds_of_model_have_figures_and_diagnostics(model):
    frame = data("three_classes")
    frame = frame.assign(
        y=frame["y"] * (frame["id"] % 5 > 0),
        any=lambda rows: rows["y"] > 0,
        wave="w" + frame["time"].astype(str),
        weight=1 + frame["male"],
    )
    fit = jc.fit(data=frame, **{"subject": "id"} | model)
    table = fit.diagnostics()["Observed and expected frequencies"]
    assert table["expected"].sum() == pytest.approx(table["observed"].sum())
    for figure in fit.figures().values():
        check_legible(figure)


def test_criteria_of_different_outcomes_are_kept_apart():
    columns = {
        "model": ["Plain"] * 3 + ["With a distal outcome"] * 2 + ["Negative binomial"],
        "classes": [1, 2, 3, 2, 3, 1],
        "rival": [False] * 5 + [True],
        "bic": [900.0, 700, 710, 800, 790, 750],
        "entropy": [np.nan, 0.9, 0.8, 0.9, 0.7, np.nan],
        "outcomes": ["y"] * 3 + ["y, quit"] * 2 + ["y"],
    }
    figure = plot_criteria(pd.DataFrame(columns))
    check_legible(figure)
    assert [axes.lines[-1].get_xydata().tolist() for axes in figure.axes[:2]] == [[[2, 700]], [[3, 790]]]
