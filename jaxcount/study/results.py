"""The results of a study, as tables and a report."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxcount.data.drafts import check_writable
from jaxcount.data.output import write_csv, write_text
from jaxcount.errors import InputError
from jaxcount.options import check_choice, check_whole
from jaxcount.report.display import ShownAsSummary
from jaxcount.report.summary import Summary
from jaxcount.study import pages, summaries
from jaxcount.study.conditions import MAX_REPLICATIONS, Description, Settings, list_conditions, seeds
from jaxcount.study.folder import ESTIMATE_COLUMNS, FIT_COLUMNS, OUTPUTS, Batch, Folder
from jaxcount.study.sources import Simulated

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Study(ShownAsSummary):
    """Each table begins with the columns of `conditions`."""

    conditions: pd.DataFrame
    settings: Settings
    notes: tuple[str, ...]
    _fits: pd.DataFrame
    _estimates: pd.DataFrame
    description: Description = field(default_factory=dict)

    @property
    def replications(self) -> pd.DataFrame:
        """One row for each fit, failed ones included."""
        return self._labelled(self._fits)

    @property
    def estimates(self) -> pd.DataFrame:
        """Each replication's estimates at the true number of classes, under the true classes' labels."""
        return self._labelled(self._estimates)

    @cached_property
    def choices(self) -> pd.DataFrame:
        """How often each criterion chose each number of classes; 0 stands for no choice."""
        return self._labelled(summaries.choice_rates(self._fits, self.settings))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Bias, RMSE, coverage and power at the true number of classes."""
        return self._labelled(summaries.parameter_recovery(self._fits, self._estimates, self.settings))

    @cached_property
    def fits(self) -> pd.DataFrame:
        """For each model and number of classes: failures, replicated solutions, entropy and accuracy."""
        return self._labelled(summaries.fit_rates(self._fits))

    def data(self, condition: int, replication: int) -> pd.DataFrame:
        """One replication's simulated data, to look at or to fit by hand."""
        if not self.description:
            raise InputError("Only a study that was run from a config can give its data.")
        own = list_conditions(self.description)[
            check_whole("condition", condition, 1, len(self.conditions)) - 1
        ]
        check_whole("replication", replication, 1, MAX_REPLICATIONS)
        source = Simulated(own, self.description["models"], self.settings.seed)
        return source.frame(seeds(self.settings.seed, condition, replication))

    def summary(self) -> Summary:
        """How often each criterion found the true number of classes. Print it, or display it."""
        return pages.summarise(self)

    def plot(self, criterion: str = "bic") -> "Figure":
        """How often a criterion chose each number of classes, by condition and model."""
        from jaxcount.study.figures import plot_choices

        check_choice("criterion", criterion, list(self.choices["criterion"].unique()))
        return plot_choices(self.choices, self.conditions, criterion)

    def report(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write one HTML file of all tables and figures."""
        check_writable(path, overwrite)
        write_text(path, pages.report(self), overwrite)

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.conditions.merge(table, on="condition")


def gather(
    batches: Iterable[Batch],
    labels: Sequence[dict[str, Any]],
    settings: Settings,
    replications: int | None,
    description: Description | None = None,
) -> Study:
    """The last batch runs whole, and only its replications up to `replications` count."""
    fits, estimates, releases = [], [], set()
    for batch in batches:
        fits.append(_frame(batch.condition, batch.fits, FIT_COLUMNS, replications))
        estimates.append(_frame(batch.condition, batch.estimates, ESTIMATE_COLUMNS, replications))
        releases.add(batch.release)
    if not fits:
        raise InputError("No batch of this study has finished yet. Run it first.")
    tables = [pd.concat(own, ignore_index=True) for own in (fits, estimates)]
    notes = []
    counts = (
        tables[0].groupby("condition")["replication"].nunique().reindex(range(1, len(labels) + 1)).fillna(0)
    )
    if counts.min() < (wanted := replications or counts.max()):
        notes.append(f"Unfinished: {counts.sum():,.0f} of {wanted * len(labels):,.0f} replications are in.")
    for status in ("failed", "not converged"):
        if count := int((tables[0]["status"] == status).sum()):
            verb = status.replace("not converged", "did not converge")
            notes.append(f"{count:,} of {len(tables[0]):,} fits {verb}. They count in every rate.")
    if len(releases) > 1:
        notes.append(f"Batches come from several releases of jaxcount: {', '.join(sorted(releases))}.")
    return Study(pd.DataFrame(labels), settings, tuple(notes), tables[0], tables[1], description or {})


def _frame(condition: int, columns: dict[str, list], types: dict[str, str], last: int | None) -> pd.DataFrame:
    """A column that an earlier release did not write is empty."""
    size = len(columns["replication"])
    frame = pd.DataFrame(
        {name: pd.Series(columns.get(name, [None] * size), dtype=kind) for name, kind in types.items()}
    )
    frame.insert(0, "condition", condition)
    return frame if last is None else frame[frame["replication"] <= last]


def open_study(path: str | os.PathLike[str], replications: int | None = None) -> Study:
    """The results in a study's folder, finished or not; by default, all of them. Nothing is fitted."""
    folder = Folder(path)
    settings = Settings(**folder.description["search"])
    labels = [condition.labels for condition in list_conditions(folder.description)]
    if replications is None:
        numbers = range(1, folder.last_batch() + 1)
    else:
        numbers = settings.batches(check_whole("replications", replications, 1, MAX_REPLICATIONS))
    batches = itertools.starmap(folder.read, itertools.product(range(1, len(labels) + 1), numbers))
    return gather(filter(None, batches), labels, settings, replications, folder.description)


def write_results(study: Study, folder: Path, report: bool = True) -> None:
    """They are the folder's own, and follow from its batches, so they are replaced."""
    *files, page = (folder / name for name in OUTPUTS)
    names = ("replications", "estimates", "choices", "parameters", "fits")
    for file, name in zip(files, names, strict=True):
        write_csv(file, getattr(study, name), overwrite=True)
    if report:
        study.report(page, overwrite=True)
    else:
        # An earlier report would no longer match the tables.
        page.unlink(missing_ok=True)
