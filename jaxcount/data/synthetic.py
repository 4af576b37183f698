"""Study designs to simulate outcomes on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.errors import InputError
from jaxcount.options import check_flag, check_whole

MAX_ROWS = 50_000_000
MAX_CELLS = 250_000_000  # 2 GB of float64.

# Keeps a design independent of the outcomes that are simulated on it with the same seed.
_DESIGN_STREAM = 0xDE516
_DEFAULTS: dict[str, dict[str, float]] = {"normal": {"mean": 0.0, "sd": 1.0}, "bernoulli": {"p": 0.5}}


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            "The design does not fit in this machine's memory. Ask for fewer subjects, times or covariates."
        ) from None


@_within_memory()
def make_design(
    subjects: int,
    times: Sequence[float] | int,
    *,
    time: str = "time",
    subject: str = "id",
    sites: int | None = None,
    lengths: tuple[int, int] | None = None,
    dropout: float = 0.0,
    missingness: float = 0.0,
    jitter: float = 0.0,
    covariates: Mapping[str, str | Mapping[str, Any]] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A long frame of persons, times and covariates, with no outcome.

    Parameters
    ----------
    subjects
        The number of persons. Their ids start at 1.
    times
        The planned times, or a number n for 0, 1, ..., n - 1.
    time, subject
        The names of those two columns.
    sites
        Adds the column `site`, and shares the persons out evenly among so many.
    lengths
        The shortest and longest series. Each person keeps a uniformly drawn number of the first times.
    dropout, missingness
        At each time after the first, the chance of leaving for good, and of missing only that time.
    jitter
        Moves each time by a uniform draw of at most this much either way.
    covariates
        For each name, ``"normal"``, ``"bernoulli"``, or a mapping such as
        ``{"distribution": "normal", "mean": 50, "sd": 10}`` or
        ``{"distribution": "bernoulli", "p": 0.3, "time_varying": True}``.
        A covariate is drawn once for each person unless it is time-varying, or has ``"by_site": True``.
        Then a Bernoulli one goes to its share of the sites exactly, as in a cluster-randomised trial.
    """
    check_whole("subjects", subjects, 1)
    check_whole("seed", seed, 0)
    _check_number("jitter", jitter, 0, math.inf)
    _check_number("dropout", dropout, 0, 1)
    _check_number("missingness", missingness, 0, 1)
    covariates = covariates or {}
    names = [subject, time, *["site"] * (sites is not None), *covariates]
    if len(set(names)) < len(names):
        raise InputError(f"The design's columns need distinct names, not {names}.")
    planned = _planned_times(times, int(subjects), len(names))
    # Separate streams, so that adding jitter or a covariate leaves the other columns as they were.
    root = np.random.default_rng([seed, _DESIGN_STREAM])
    length_rng, jitter_rng, *covariate_rngs = root.spawn(2 + len(covariates))

    shortest, longest = _length_range(lengths, len(planned))
    series_lengths = length_rng.integers(shortest, longest, size=subjects, endpoint=True)
    person, occasion = np.nonzero(np.arange(len(planned)) < series_lengths[:, None])
    columns = {subject: person + 1, time: planned[occasion]}
    site = None if sites is None else person * check_whole("sites", sites, 1, subjects) // subjects
    columns |= {} if site is None else {"site": site + 1}
    if jitter:
        columns[time] = columns[time] + jitter_rng.uniform(-jitter, jitter, len(person))
    for (name, settings), rng in zip(covariates.items(), covariate_rngs, strict=True):
        columns[name] = _draw_covariate(name, settings, person, site, rng)
    if dropout or missingness:
        leaving, skipping = root.random((2, subjects, len(planned))) * (np.arange(len(planned)) > 0)
        seen = (np.maximum.accumulate(leaving, axis=1) <= 1 - dropout) & (skipping <= 1 - missingness)
        columns = {name: values[seen[person, occasion]] for name, values in columns.items()}
    return pd.DataFrame(columns)


def _planned_times(times: Sequence[float] | int, subjects: int, columns: int) -> np.ndarray:
    # A range takes no memory until it is listed.
    if isinstance(times, range) and times[MAX_ROWS:]:
        raise InputError(f"`times` is {times!r}. Keep the design to {MAX_ROWS:,} rows.")
    planned = np.asarray(times)
    if planned.ndim == 0:
        check_whole("times", times, 1)
    elif (
        planned.ndim > 1
        or not planned.size
        or planned.dtype.kind not in "iuf"
        or not np.isfinite(planned).all()
    ):
        raise InputError(f"`times` must be a number of occasions or a list of finite numbers, not {times!r}.")
    n_times = len(planned) if planned.ndim else int(planned)
    if subjects * n_times > MAX_ROWS:
        raise InputError(f"The design has up to {subjects * n_times:,} rows. Keep it to {MAX_ROWS:,}.")
    if subjects * n_times * columns > MAX_CELLS:
        raise InputError(
            f"The design has up to {subjects * n_times:,} rows of {columns:,} columns. "
            f"Keep it to {MAX_CELLS:,} values."
        )
    return planned if planned.ndim else np.arange(n_times)


def _length_range(lengths: tuple[int, int] | None, n_times: int) -> tuple[int, int]:
    if lengths is None:
        return n_times, n_times
    is_pair = np.shape(lengths) == (2,) and all(isinstance(length, Integral) for length in lengths)
    if not (is_pair and 1 <= lengths[0] <= lengths[1] <= n_times):
        raise InputError(
            f"`lengths` must be the shortest and longest series, from 1 to the {n_times} planned times, "
            f"not {lengths!r}."
        )
    return lengths


def _draw_covariate(
    name: str,
    given: str | Mapping[str, Any],
    person: np.ndarray,
    site: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    settings: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"distribution": given}
    distribution = str(settings.pop("distribution", "normal"))
    if distribution not in _DEFAULTS:
        raise InputError(f"Covariate `{name}` has distribution {distribution!r}. Use normal or bernoulli.")
    defaults = _DEFAULTS[distribution] | {"time_varying": False, "by_site": False}
    for key in settings:
        if key not in defaults:
            raise InputError(f"Covariate `{name}` has no setting `{key}`. Choose from {', '.join(defaults)}.")
    settings = defaults | settings
    varying = check_flag(f"{name}.time_varying", settings["time_varying"])

    unit = np.arange(len(person)) if varying else person
    if by_site := check_flag(f"{name}.by_site", settings["by_site"]):
        if site is None or varying:
            raise InputError(
                f"Covariate `{name}` is `by_site`. Give the design `sites`, and no `time_varying`."
            )
        unit = site
    if distribution == "bernoulli":
        _check_number(f"{name}.p", settings["p"], 0, 1)
        if by_site:
            return 1 * (rng.permutation(unit[-1] + 1) < round(settings["p"] * (unit[-1] + 1)))[unit]
        return rng.binomial(1, settings["p"], unit[-1] + 1)[unit]
    _check_number(f"{name}.mean", settings["mean"], -math.inf, math.inf)
    _check_number(f"{name}.sd", settings["sd"], 0, math.inf)
    return rng.normal(settings["mean"], settings["sd"], unit[-1] + 1)[unit]


def _check_number(name: str, value: Any, lowest: float, highest: float) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and lowest <= float(value) <= highest):
        raise InputError(f"`{name}` must be a finite number from {lowest} to {highest}, not {value!r}.")
