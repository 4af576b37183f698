"""From a command's settings to the data that they name."""

from pathlib import Path
from typing import Any

import pandas as pd

import jaxcount
from jaxcount.cli.config import simulate_settings
from jaxcount.config.classes import class_arguments, parameter_table
from jaxcount.config.settings import FitSettings, ModelSettings, SimulateSettings
from jaxcount.data.declared import by_column
from jaxcount.data.names import fold
from jaxcount.data.reading import read
from jaxcount.data.synthetic import make_design
from jaxcount.errors import InputError
from jaxcount.model.formula import parse_formula
from jaxcount.model.grouping import likeliest_person
from jaxcount.model.trials import split_cbind

_DATE_KEYS = ("date", "time", "unit", "date_format")


def fit_data(settings: FitSettings) -> Any:
    if settings.simulate is None:
        return _file_data(settings)
    if settings.read is not None:
        raise InputError("Simulated data need no reading options. Leave them out, or add --data FILE.")
    return simulated_data(simulate_settings(Path(settings.simulate)))


def _file_data(settings: FitSettings | SimulateSettings) -> Any:
    """Without reading options this is the path, so that the model's own names can find the header."""
    if settings.read is None:
        return settings.data
    return read(settings.data, subject=_subject(settings), **_read_options(settings))


def _read_options(settings: FitSettings | SimulateSettings) -> dict[str, Any]:
    """With the arguments that `read` shares with `fit`."""
    options = settings.read.given() if settings.read else {}
    if isinstance(settings, FitSettings):
        codes = by_column(options.get("missing", ()))
        for name, words in by_column(settings.missing or ()).items():
            codes.setdefault(name, []).extend(words)
        options = ({"time": settings.time} if settings.time else {}) | options | {"missing": codes}
        options |= {"imputation": settings.imputation} if settings.imputation else {}
    return options


def prediction_rows(settings: FitSettings, fitted: Any) -> pd.DataFrame:
    """The rows to predict on. Their dates count from the origin of the fitted data."""
    options = _read_options(settings)
    rows = read(settings.predict)
    if "date" not in options or fold(options.get("time", "time")) in map(fold, rows.columns):
        return rows
    subject = _subject(settings) if options["origin"] == "first" else None
    dates = {key: options[key] for key in _DATE_KEYS if key in options}
    return read(rows, subject=subject, origin=fitted, **dates)


def simulated_data(settings: SimulateSettings) -> pd.DataFrame:
    model = settings.given(ModelSettings)
    if settings.design is None:
        data = _file_data(settings)
    else:
        shared = {key: model[key] for key in ("subject", "time", "seed") if key in model}
        data = make_design(**shared | settings.design.given())
        model = {"subject": data.columns[0], "time": data.columns[1]} | model
    if settings.params is not None:
        return jaxcount.simulate(data=data, params=parameter_table(settings.params), **model)
    return jaxcount.simulate(data=data, **class_arguments(settings.classes or []), **model)


def _subject(settings: ModelSettings) -> str | None:
    named, count = [settings.subject], None
    for argument in ("formula", "hurdle", "zero_inflated", "dispersion"):
        texts = getattr(settings, argument) or []
        for text in [texts] if isinstance(texts, str) else texts:
            formula = parse_formula(split_cbind(text)[0], argument, argument == "formula", count)
            named, count = [*named, *formula.groups], count or formula
    return settings.subject or likeliest_person(list(filter(None, named)))
