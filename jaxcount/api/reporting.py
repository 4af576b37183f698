"""The summaries and reports of a fit and of an enumeration."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxcount.api.arguments import SEARCH, request_of
from jaxcount.api.figures import Figures
from jaxcount.api.request import Request
from jaxcount.data.drafts import check_writable
from jaxcount.data.output import write_text
from jaxcount.estimation.maximise import Plan
from jaxcount.report.display import ShownAsSummary
from jaxcount.report.enumeration import enumeration_report, summarise_enumeration
from jaxcount.report.pages import Material, fit_report
from jaxcount.report.summary import Summary, n_of, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxcount.api.result import Fit

_DEFAULTS = asdict(Request("")) | asdict(Plan()) | {"bic_n": "subjects", "se": "hessian"}


class Reporting(Figures):
    def summary(self) -> Summary:
        """Doubts first; then the model, its estimation, classes and parameters. Print it, or display it."""
        return summarise(self)

    def report(self, path: str | os.PathLike[str], overwrite: bool = False, time: str | None = None) -> None:
        """Write one HTML file of findings, tables, figures and methods. It works offline and names no person.

        `time` is the column that figures take as time; by default the fit's, or else the formula's.
        """
        check_writable(path, overwrite)
        write_text(path, fit_report(self._material(time)), overwrite)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _material(self, time: str | None) -> Material:
        data = None if self._fitted is None else self._observations(time)
        return Material(self, self._call(), data, self.figures(time), self.diagnostics(time))

    def _call(self) -> dict[str, Any]:
        """The arguments that give this fit again, apart from defaults."""
        model, saved = self.estimates.model, self._arguments
        call = asdict(request_of(self, saved)) | {name: saved[name] for name in SEARCH}
        call |= {"seed": self.seed, "bic_n": self.bic_n, "se": self.se}
        call |= {"reference_class": self.reference_class} if "membership" in model.parts else {}
        call |= {"classes": None} if self.classes == 1 else {}
        call |= {"subject": None} if model.effects else {}
        return {name: value for name, value in call.items() if value != _DEFAULTS.get(name)}


class EnumerationReporting(ShownAsSummary):
    if TYPE_CHECKING:

        @property
        def best(self) -> "Fit": ...

    table: pd.DataFrame
    notes: tuple[str, ...]
    fits: tuple["Fit", ...]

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
                models = [
                    ModelMeans(f"K = {f.classes}", f.posterior.to_numpy(), f._class_means()) for f in fits
                ]
                figures[f"Fitted class means: {name}"] = plot_model_means(data, models)
        return figures
