"""The result of an enumeration: its table and fits, with their summary and report."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from jaxcount.api.result import Fit
from jaxcount.data.drafts import check_writable
from jaxcount.data.output import write_text
from jaxcount.enumeration.table import best_rows
from jaxcount.report.display import ShownAsSummary
from jaxcount.report.enumeration import enumeration_report, summarise_enumeration
from jaxcount.report.pages import Material
from jaxcount.report.summary import Summary, n_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Enumeration(ShownAsSummary):
    """Models compared on the same rows."""

    table: pd.DataFrame
    """One row for each model: the requested ones, then any rivals."""
    fits: tuple[Fit, ...]
    """In the order of the table's rows."""
    notes: tuple[str, ...]

    @property
    def best(self) -> Fit:
        """The requested fit with the least BIC, among those with the first row's outcomes."""
        return self.fits[best_rows(self.table)[0]]

    def summary(self) -> Summary:
        """The models side by side, with rivals and the lowest BIC marked. Print it, or display it."""
        return summarise_enumeration(self.table, self.notes, n_of(self.fits[0]))

    def plot(self) -> "Figure":
        """The information criteria over the number of classes."""
        from jaxcount.report.figures.search import plot_criteria

        return plot_criteria(self.table)

    def report(self, path: str | os.PathLike[str], overwrite: bool = False, time: str | None = None) -> None:
        """Write one HTML file that compares the models and gives the best in full. See `Fit.report`."""
        check_writable(path, overwrite)
        figures = {"Information criteria": self.plot(), **self._means_figures(time)}
        fits = [Material(fit, fit._call()) for fit in self.fits]
        page = enumeration_report(self.table, self.notes, fits, figures, self.best._material(time))
        write_text(path, page, overwrite)

    def _means_figures(self, time: str | None) -> dict[str, "Figure"]:
        """One for each requested series of models."""
        from jaxcount.report.figures.trajectories import ModelMeans, plot_model_means

        figures = {}
        for name, rows in self.table[~self.table["rival"]].groupby("model", sort=False):
            fits = [self.fits[row] for row in rows.index]
            data = fits[0]._observations(time)
            if data.time_name is not None:
                models = [ModelMeans(f"K = {f.classes}", f._own_posterior, f._class_means()) for f in fits]
                figures[f"Fitted class means: {name}"] = plot_model_means(data, models)
        return figures
