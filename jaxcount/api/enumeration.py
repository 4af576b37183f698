"""`enumerate_classes`: one table over numbers of classes, families and random structures."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.api.enumeration_result import Enumeration
from jaxcount.api.fitting import Options, fit_prepared, make_estimator, split_arguments
from jaxcount.api.model_folder import FolderError, ModelFolder, NoFolder, Row
from jaxcount.api.pooled_enumeration import enumerate_imputations
from jaxcount.api.prepare import Prepared, prepare_rows
from jaxcount.api.request import Formulas
from jaxcount.api.result import Fit
from jaxcount.api.selection import shared_rows
from jaxcount.api.series import (
    crossed_variants,
    is_one_class_less,
    model_series,
    rival_requests,
    shared_rooms,
)
from jaxcount.enumeration.table import compared_row, table_notes
from jaxcount.enumeration.vlmr import vlmr_p_value
from jaxcount.errors import InputError
from jaxcount.estimation.batch import MAX_DRAWS
from jaxcount.estimation.maximise import Report
from jaxcount.inference.bootstrap import bootstrap_test
from jaxcount.options import check_flag, check_whole
from jaxcount.report.progress import progress_bar

_CLUSTERED = (
    "`cluster` changes only the standard errors. The criteria take persons as independent, and so may favour "
    "too many classes; the VLMR test would too, and is left out."
)


def enumerate_classes(
    formula: Formulas,
    data: Any,
    classes: int | Iterable[int] = range(1, 6),
    *,
    families: Sequence[str] | None = None,
    structures: Sequence[str] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    rivals: bool = True,
    blrt: int = 0,
    blrt_starts: int = 50,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **arguments: Any,
) -> Enumeration:
    """Fit a model with each number of classes, on the same rows, and compare the fits.

    Parameters
    ----------
    classes
        The numbers to try. Each is tested against the one before it, if that is tried too.
    families
        Several families, in place of `family`.
    structures
        Further formulas, such as the same with other random terms. Each is fitted in each family.
    variants
        In place of those two: for each label, the model arguments of `fit`, and `classes`, that differ
        from this call's.
    rivals
        Whether to add one-class models with a random slope, and with overdispersion too.
    blrt, blrt_starts
        Draws for the bootstrap likelihood-ratio test, and random starts for each model in each draw.
    out
        A folder, in whose `models` each model is saved as it finishes. A later call fits only those that
        it does not find there for the same data, arguments and release.
    **arguments
        As for `fit`. `membership` is left out of the one-class models. With `imputation`, the
        criteria are means over the imputations, and the fits are pooled.
    """
    imputation = arguments.pop("imputation", None)
    base, options = split_arguments(formula, arguments)
    draws = check_whole("blrt", blrt, 0, MAX_DRAWS)
    check_whole("blrt_starts", blrt_starts, 1, 10_000)
    check_flag("rivals", rivals)
    if variants is None:
        variants = crossed_variants(base, families, structures)
    elif families or structures:
        raise InputError("Give `variants`, or `families` and `structures`, but not both kinds.")
    series = model_series(base, classes, variants)
    requests = [request for own in series.values() for request in own]
    if draws and base.pseudo_likelihood:
        raise InputError(f"The bootstrap test is not valid with {base.pseudo_likelihood}. Leave out `blrt`.")
    if imputation is not None:
        if draws:
            raise InputError("The bootstrap test is not pooled over imputations. Leave out `blrt`.")
        return enumerate_imputations(series, data, imputation, options, _options_for, rivals, out, progress)
    rows = shared_rows(requests, data)
    prepared = {label: [prepare_rows(request, rows) for request in own] for label, own in series.items()}

    challengers = rival_requests(next(iter(prepared.values()))[0], requests) if rivals else {}
    folder = NoFolder() if out is None else ModelFolder(out, rows, options, (draws, blrt_starts))

    notes = [] if base.cluster is None else [_CLUSTERED]
    with progress_bar(progress) as report:
        run = _Run(options, draws, blrt_starts, folder, report, len(requests) + len(challengers))
        planned = [run.plan_series(label, models) for label, models in prepared.items()]
        for steps in planned:
            run.add_series(steps)
        for label, request in challengers.items():
            try:
                run.add_series(run.plan_series(label, [prepare_rows(request, rows)]), rival=True)
            except FolderError:
                raise
            except InputError as error:
                notes.append(f"The rival with a {label.lower()} could not be fitted. {error}")
        report(f"Finished {len(run.fits)} models", 1, 1)
    frame = pd.DataFrame(run.table)
    frame = frame[[name for name in frame if name not in ("outcomes", "flags")] + ["outcomes", "flags"]]
    return Enumeration(frame, tuple(run.fits), (*table_notes(frame), *notes, *rows.notes))


class _Step(NamedTuple):
    label: str
    # In the folder.
    name: str
    prepared: Prepared
    options: Options
    room: int
    # Whether the model before is its case of one class less, to start from and to be tested against.
    follows: bool


@dataclass
class _Run:
    """The fits and the table's rows so far."""

    options: Options
    draws: int
    blrt_starts: int
    folder: ModelFolder | NoFolder
    report: Report
    total: int
    fits: list[Fit] = field(default_factory=list)
    table: list[Row] = field(default_factory=list)

    def plan_series(self, label: str, models: list[Prepared]) -> list[_Step]:
        """Begins to compile for the models that are still to be fitted."""
        steps: list[_Step] = []
        for prepared, room in zip(models, shared_rooms(models, self.options.plan), strict=True):
            follows = bool(steps) and is_one_class_less(steps[-1].prepared.model, prepared.model)
            name = self.folder.name(label, prepared.request, after=steps[-1].name if follows else None)
            steps.append(_Step(label, name, prepared, _options_for(prepared, self.options), room, follows))
        # Those with most classes have the slowest programs.
        for step in reversed(steps):
            if not self.folder.has(step.name):
                make_estimator(step.prepared, step.options, step.room)
        return steps

    def add_series(self, steps: list[_Step], rival: bool = False) -> None:
        for label, name, prepared, options, room, follows in steps:
            fewer = self.fits[-1] if follows else None
            title = f"Model {len(self.fits) + 1} of {self.total} ({label}, K = {prepared.model.classes})"
            self.report(title, 1, 0)
            report = partial(_report_within, self.report, title)
            params = fewer._with_data().solution.params if fewer else None
            fit = self.folder.fit(
                name, partial(fit_prepared, prepared, options, report, fewer=params, room=room)
            )
            self.table.append(self.folder.row(name, partial(self._row, label, rival, fewer, fit, report)))
            self.fits.append(fit)

    def _row(self, label: str, rival: bool, fewer: Fit | None, fit: Fit, report: Report) -> Row:
        row = compared_row(label, rival, fit, fit._with_data().solution)
        return row | _tests(fewer, fit, self.draws, self.blrt_starts, report)


def _report_within(report: Report, title: str, stage: str, total: int, done: int) -> None:
    report(f"{title}, {stage.lower()}", total, done)


def _options_for(prepared: Prepared, options: Options) -> Options:
    classes = prepared.model.classes
    if classes == 1:
        options = replace(options, plan=replace(options.plan, starts=None, finalists=None))
    return replace(options, reference_class=None) if (options.reference_class or 0) > classes else options


def _tests(fewer: Fit | None, more: Fit, draws: int, starts: int, report: Report) -> dict[str, float]:
    tests = dict.fromkeys(["vlmr_p", "blrt_p", "blrt_failed"] if draws else ["vlmr_p"], np.nan)
    if fewer is not None and more._with_data().prepared.request.cluster is None:
        null, (prepared, larger, plan) = fewer._with_data().solution, more._with_data()
        tests["vlmr_p"] = vlmr_p_value(null, larger, prepared.score_weights)
        if draws:
            done = partial(report, "Bootstrap", draws + 1)
            tests["blrt_p"], tests["blrt_failed"] = bootstrap_test(
                null, larger, draws, starts, plan.seed, done
            )
    return tests
