"""How sites differ."""

from typing import cast

import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from jaxcount.report.figures.canvas import COLOURS, DARK, label, panels, plain, thinned

_MOST_NAMED = 40


def plot_site_effects(table: pd.DataFrame, names: bool, level: float) -> Figure:
    """A panel for each effect, with the sites in its order."""
    effects = table.groupby([name for name in ("outcome", "part", "term") if name in table], sort=False)
    figure, axes = panels(len(effects))
    sites = table.index.nunique()
    if names := names and sites <= _MOST_NAMED:
        figure.set_figheight(max(figure.get_figheight(), (1 + 0.14 * sites) * (1 + (len(axes) > 3))))
    for panel, (key, own) in zip(axes, effects, strict=True):
        ranks = thinned(sites)
        own = own.sort_values("estimate").iloc[ranks]
        margin = ndtri((1 + level) / 2) * own["sd"]
        panel.axvline(0, color=DARK, linewidth=0.8)
        panel.hlines(
            ranks + 1, own["estimate"] - margin, own["estimate"] + margin, color=COLOURS[5], linewidth=1
        )
        panel.plot(own["estimate"], ranks + 1, "o", color=COLOURS[0], markersize=3 if sites < 200 else 1)
        if names:
            panel.set_yticks(ranks + 1, [plain(site, 14, 1) for site in own.index], fontsize="x-small")
        title = ":".join(filter(None, cast(tuple, key)))
        label(
            panel,
            f"Effect and {level:.0%} interval",
            str(table.index.name) if names else "Rank of the site",
            title,
        )
    return figure
