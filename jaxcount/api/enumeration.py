"""`enumerate_classes`: one table over numbers of classes, families and random structures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.api.fitting import Options, fit_prepared, split_arguments
from jaxcount.api.prepare import Prepared, prepare_rows, shared_rows
from jaxcount.api.reporting import EnumerationReporting
from jaxcount.api.request import Formulas
from jaxcount.api.result import Fit
from jaxcount.api.series import crossed_variants, is_one_class_less, model_series, rival_requests
from jaxcount.enumeration.table import best_rows, table_notes, table_row
from jaxcount.enumeration.vlmr import vlmr_p_value
from jaxcount.errors import InputError
from jaxcount.estimation.batch import MAX_DRAWS
from jaxcount.estimation.maximise import Report
from jaxcount.inference.bootstrap import bootstrap_test
from jaxcount.options import check_flag, check_whole
from jaxcount.report.progress import progress_bar


@dataclass(frozen=True, eq=False, repr=False)
class Enumeration(EnumerationReporting):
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
    **arguments
        As for `fit`. `membership` is left out of the one-class models.
    """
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
    if draws and any(request.sampling_weights for request in requests):
        raise InputError("The bootstrap test is not valid with sampling weights. Leave out `blrt`.")
    rows = shared_rows(requests, data)
    prepared = {label: [prepare_rows(request, rows) for request in own] for label, own in series.items()}

    fits, table, notes = [], [], []
    with progress_bar(progress) as report:
        for label, models in prepared.items():
            for previous, fit in _fit_series(label, models, options, report):
                row = table_row(label, False, fit, fit._with_data().solution)
                fits.append(fit)
                table.append(row | _tests(previous, fit, draws, blrt_starts, report))
        if rivals:
            for label, request in rival_requests(next(iter(prepared.values()))[0], requests).items():
                try:
                    fit = _fit(label, prepare_rows(request, rows), options, report)
                except InputError as error:
                    notes.append(f"The rival with a {label.lower()} could not be fitted. {error}")
                    continue
                fits.append(fit)
                table.append(table_row(label, True, fit, fit._with_data().solution))
    frame = pd.DataFrame(table)
    frame = frame[[name for name in frame if name not in ("outcomes", "flags")] + ["outcomes", "flags"]]
    return Enumeration(frame, tuple(fits), (*table_notes(frame), *notes, *rows.notes))


def _fit_series(
    label: str, models: list[Prepared], options: Options, report: Report
) -> Iterator[tuple[Fit | None, Fit]]:
    """Each fit, with the one before it if that is its special case of one class less."""
    last: Fit | None = None
    for prepared in models:
        if last and not is_one_class_less(last.estimates.model, prepared.model):
            last = None
        fit = _fit(label, prepared, options, report, last)
        yield last, fit
        last = fit


def _fit(label: str, prepared: Prepared, options: Options, report: Report, fewer: Fit | None = None) -> Fit:
    classes = prepared.model.classes
    if classes == 1:
        options = replace(options, plan=replace(options.plan, starts=None, finalists=None))
    if (options.reference_class or 0) > classes:
        options = replace(options, reference_class=None)

    def named(stage: str, total: int, done: int) -> None:
        report(f"{label}, K = {classes}: {stage.lower()}", total, done)

    return fit_prepared(prepared, options, named, fewer=fewer._with_data().solution.params if fewer else None)


def _tests(fewer: Fit | None, more: Fit, draws: int, starts: int, report: Report) -> dict[str, float]:
    tests = dict.fromkeys(["vlmr_p", "blrt_p", "blrt_failed"] if draws else ["vlmr_p"], np.nan)
    if fewer is not None:
        null, (prepared, larger, plan) = fewer._with_data().solution, more._with_data()
        tests["vlmr_p"] = vlmr_p_value(null, larger, prepared.score_weights)
        if draws:
            done = partial(report, f"Bootstrap, K = {more.classes}", draws + 1)
            tests["blrt_p"], tests["blrt_failed"] = bootstrap_test(
                null, larger, draws, starts, plan.seed, done
            )
    return tests
