"""The outcome over time: persons, observed means and fitted means."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from jaxcount.inference.diagnosis.descriptives import two_part_table, wave_means
from jaxcount.inference.diagnosis.observations import Observations
from jaxcount.report.figures.canvas import (
    DARK,
    GREY,
    label,
    label_all,
    legend,
    panel_rows,
    panels,
    style,
    time_axis,
)


class ModelMeans(NamedTuple):
    title: str
    # [person, class]
    posterior: np.ndarray
    # [row, class]
    fitted: np.ndarray


class Trajectories(NamedTuple):
    data: Observations
    titles: Sequence[str]
    # [row, panel]: a row's weight, and its mean.
    shares: np.ndarray
    fitted: np.ndarray


def plot_individuals(data: Observations, persons: int, seed: int) -> Figure:
    """For each group, a sample of its persons under its observed mean."""
    name, rng, seen = data.require_time(), np.random.default_rng(seed), ~np.isnan(data.y)
    groups = np.unique(data.group[seen])
    figure, axes = panels(len(groups), share=True)
    for panel, group in zip(axes, groups, strict=True):
        rows = seen & (data.group == group)
        _persons(panel, data, rows, persons, rng, colour="#9A9A9A")
        means = wave_means(data, data.y, rows)
        (mean,) = _curve(panel, data, means, {**style(0), "color": style(group)["color"], "linewidth": 2})
        label(panel, title=group_titles(data)[group])
    label_all(axes, name, data.outcome)
    legend(figure, [(Line2D([], [], color="#9A9A9A"), "Sampled persons"), (_key(mean), "Observed mean")])
    return figure


def plot_trajectories(outcomes: Sequence[Trajectories], persons: int, seed: int) -> Figure:
    """Shiyko et al.'s Figure 5. Several outcomes get a row each."""
    observed = [[wave_means(own.data, own.data.y, shares) for shares in own.shares.T] for own in outcomes]
    shown = [[index for index, means in enumerate(own) if not np.isnan(means).all()] for own in observed]
    if len(outcomes) > 1:
        figure, rows = panel_rows(list(map(len, shown)))
    else:
        figure, axes = panels(len(shown[0]), share=True)
        rows = [axes]
    for (data, titles, shares, fitted), seen, indices, axes in zip(
        outcomes, observed, shown, rows, strict=True
    ):
        rng = np.random.default_rng(seed)
        for panel, index in zip(axes, indices, strict=True):
            _persons(panel, data, shares.argmax(axis=1) == index, persons, rng, colour=GREY)
            means = wave_means(data, fitted[:, index], shares[:, index])
            (model,) = _curve(panel, data, means, {"color": style(index)["color"], "linewidth": 2.2})
            dotted = {"color": "black", "linestyle": ":", "marker": "o", "markersize": 2.5}
            (actual,) = _curve(panel, data, seen[index], dotted)
            label(panel, title=titles[index])
        label_all(axes, data.require_time(), data.outcome)
    entries = [(_key(model), "Fitted mean"), (actual, "Observed mean")]
    legend(figure, entries + [(Line2D([], [], color=GREY), "Sampled persons")] * bool(persons))
    return figure


def plot_model_means(data: Observations, models: Sequence[ModelMeans]) -> Figure:
    """A panel for each model, and in it each class's fitted mean over its own members' rows."""
    figure, axes = panels(len(models), share=True)
    times, lines = data.wave_times["mean"].to_numpy(), {}
    for panel, model in zip(axes, models, strict=True):
        for klass, (fitted, shares) in enumerate(zip(model.fitted.T, model.posterior.T, strict=True)):
            means = wave_means(data, fitted, shares[data.person])
            (lines[klass],) = _curve(panel, data, means, {**style(klass), "markevery": 1 + len(times) // 8})
        label(panel, title=model.title)
        time_axis(panel, times, data.time_levels)
    label_all(axes, data.require_time(), f"Mean {data.outcome}")
    if data.family.support.is_whole:
        axes[0].set_ylim(bottom=0)
    legend(figure, [(line, f"Class {klass + 1}") for klass, line in lines.items()])
    return figure


def plot_two_parts(data: Observations, level: float) -> Figure:
    """Atkins et al.'s Figures 2 and 3."""
    name, table = data.require_time(), two_part_table(data, level)
    parts = {"nonzero": "Share above zero", "positive_mean": f"Mean {data.outcome} if above zero"}
    if data.family.support.is_binary or table["positive_mean"].isna().all():
        del parts["positive_mean"]
    figure, axes = panels(len(parts))
    times, handles = data.wave_times["mean"].to_numpy(), {}
    # Groups stand side by side, so that their intervals do not hide each other.
    dodge = 0.4 * np.ptp(times) / max(len(times), 4) / len(data.groups)
    for panel, (part, title) in zip(axes, parts.items(), strict=True):
        for group in table["group"].unique():
            own = table[table["group"] == group]
            x, look = own["time"] + dodge * (group - (len(data.groups) - 1) / 2), style(group)
            (handles[group],) = panel.plot(x, own[part], **look)
            panel.vlines(x, own[f"{part}_low"], own[f"{part}_high"], color=look["color"], linewidth=1)
        if part == "positive_mean":
            # The interval of two or three persons would otherwise set the scale.
            panel.set_ylim(0, min(panel.get_ylim()[1], 2 * table[part].max()))
        label(panel, name, title)
        time_axis(panel, times, data.time_levels)
    axes[0].yaxis.set_major_formatter(FuncFormatter(_percent))
    entries = [(handle, data.group_labels[group]) for group, handle in handles.items()]
    legend(figure, entries, ", ".join(data.groups.columns))
    return figure


def plot_marginal_means(
    tables: Mapping[str, Mapping[str, pd.DataFrame]], x: str, y: str, series: str, levels: Sequence[str]
) -> Figure:
    """`tables` holds, by panel and series, the columns `x`, `estimate`, `ci_low` and `ci_high`."""
    figure, axes = panels(len(tables), share=True)
    handles = {}
    for panel, (title, lines) in zip(axes, tables.items(), strict=True):
        for index, (name, own) in enumerate(lines.items()):
            look = style(index)
            (handles[name],) = panel.plot(own["x"], own["estimate"], **look)
            if levels or len(own) <= 2:
                panel.vlines(own["x"], own["ci_low"], own["ci_high"], color=look["color"], linewidth=1)
            else:
                band = own["x"], own["ci_low"], own["ci_high"]
                panel.fill_between(*band, color=look["color"], alpha=0.18, linewidth=0)
        label(panel, title=title)
        time_axis(panel, own["x"].to_numpy(), levels)
    label_all(axes, x, y)
    estimates = pd.concat([own["estimate"] for lines in tables.values() for own in lines.values()])
    if estimates.min() >= 0 and estimates.max() > 0:
        axes[0].set_ylim(0, min(axes[0].get_ylim()[1], 2 * estimates.max()))
    legend(figure, [(handle, name) for name, handle in handles.items()], series)
    return figure


def group_titles(data: Observations) -> list[str]:
    names = ", ".join(data.groups.columns)
    return [f"{names}: {levels}" if names else "" for levels in data.group_labels]


def _persons(
    axes: Axes, data: Observations, rows: np.ndarray, count: int, rng: np.random.Generator, colour: str
) -> None:
    members = np.unique(data.person[rows])
    for person in rng.permutation(members)[:count]:
        own = rows & (data.person == person)
        times, occasion = np.unique(data.time[own], return_inverse=True)
        means = np.bincount(occasion, data.y[own]) / np.bincount(occasion)
        axes.plot(times, means, color=colour, linewidth=0.8, marker="." if len(times) == 1 else "")
    time_axis(axes, data.wave_times["mean"].to_numpy(), data.time_levels)


def _curve(axes: Axes, data: Observations, means: np.ndarray, look: dict) -> list[Line2D]:
    known = ~np.isnan(means)
    return axes.plot(data.wave_times["mean"][known], means[known], **look)


def _percent(share: float, _position: int) -> str:
    return f"{round(100 * share, 6) + 0:g}%"


def _key(line: Line2D) -> Line2D:
    """A legend entry for lines whose colour differs by panel."""
    key = Line2D([], [])
    key.update_from(line)
    if len(line.figure.axes) > 1:  # type: ignore[union-attr]
        key.set_color(DARK)
    return key
