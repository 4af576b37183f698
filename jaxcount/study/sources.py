"""Where a replication's data come from: a design that is drawn anew, or the user's own persons."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jaxcount.api.prepare import Prepared, prepare_rows, shared_rows
from jaxcount.api.request import Request
from jaxcount.api.series import model_series
from jaxcount.api.simulation import given_raw
from jaxcount.data.rows import Rows
from jaxcount.data.synthetic import make_design
from jaxcount.errors import InputError
from jaxcount.estimation.batch import subsample
from jaxcount.likelihood.simulation import draw_sample
from jaxcount.model.restrictions import Restrictions
from jaxcount.model.slots import Slots, list_slots
from jaxcount.model.spec import Model, Sample, Values
from jaxcount.study.conditions import Condition, Seeds, seeds

# By label, one model at each number of classes, prepared on data like those of the replications.
Series = Mapping[str, Sequence[Prepared]]


@dataclass(frozen=True)
class Truth:
    slots: Slots
    # [class, slot]
    raw: np.ndarray

    @cached_property
    def values(self) -> Values:
        return self.slots.values(self.raw)

    @cached_property
    def natural(self) -> np.ndarray:
        """[class, slot], as a fit reports them."""
        return np.where(self.slots.active, self.slots.natural(self.raw), np.nan)


@dataclass(frozen=True)
class Draw:
    # Each person's class, from 0.
    klass: np.ndarray
    # As in `Series`: the data coded for each model, or why they cannot be.
    samples: Mapping[str, Sequence[Sample | str]]


class Source(Protocol):
    @property
    def truth(self) -> Truth: ...

    @property
    def series(self) -> Series: ...

    def draw(self, seeds: Seeds) -> Draw: ...


def prepare_series(requests: Mapping[str, Sequence[Request]], rows: Rows) -> Series:
    series = {label: [prepare_rows(request, rows) for request in own] for label, own in requests.items()}
    for prepared in itertools.chain(*series.values()):
        # Refuses now what `common` or `fixed` would refuse in the first batch.
        _ = Restrictions(list_slots(prepared.model, {})).span
    return series


class Simulated:
    """A new design and new outcomes for each replication."""

    def __init__(self, condition: Condition, models: Mapping[str, Any], seed: int) -> None:
        truth, self._design = dict(condition.truth), condition.design
        params, shares = truth.pop("params"), truth.pop("shares", None)
        subject = self._design.get("subject", "id")
        self._generating = Request(**truth, subject=subject, classes=len(params))
        self._requests = model_series(Request("", subject=subject), None, models)
        # Replication 0 is never fitted. It names the columns and scales the parameters for all others.
        example = seeds(seed, condition.labels["condition"], 0)
        self._model = self._unobserved(example).model
        slots = list_slots(self._model, {})
        self.truth = Truth(slots, given_raw(slots, params, shares))
        rows, _ = self._rows(example)
        self.series = prepare_series(self._requests, rows)

    def frame(self, seeds: Seeds) -> pd.DataFrame:
        rows, klass = self._rows(seeds)
        outcomes = {str(name): rows.frame[name] for name in rows.frame if name not in rows.source}
        return rows.source.assign(**outcomes, true_class=klass[rows.person] + 1)

    def draw(self, seeds: Seeds) -> Draw:
        try:
            rows, klass = self._rows(seeds)
        except InputError as error:
            return Draw(np.zeros(0), {label: [str(error)] * len(own) for label, own in self.series.items()})
        coded: dict[tuple[str, bool], Sample | str] = {}

        def sample(example: Prepared) -> Sample | str:
            # Neither the number of classes nor the constraints change how data are coded.
            form = (
                repr(replace(example.request, classes=None, fixed=None, constraints=())),
                example.model.distal_on_effects,
            )
            if form not in coded:
                coded[form] = _code(example, rows)
            return coded[form]

        return Draw(klass, {label: list(map(sample, own)) for label, own in self.series.items()})

    def _unobserved(self, seeds: Seeds) -> Prepared:
        arguments: dict[str, Any] = {"seed": seeds.design} | self._design
        design = make_design(**arguments)
        requests = [self._generating, *(own[-1] for own in self._requests.values())]
        return prepare_rows(self._generating, shared_rows(requests, design, outcomes=False), outcomes=False)

    def _rows(self, seeds: Seeds) -> tuple[Rows, np.ndarray]:
        prepared = self._unobserved(seeds)
        _check_columns(prepared.model, self._model)
        rng, rows = np.random.default_rng(seeds.outcome), prepared.rows
        sample, klass = draw_sample(self._model, self.truth.values, prepared.sample, rng)
        outcomes = {_outcome_name(self._model, "count"): sample.y}
        if sample.distal is not None:
            outcomes[_outcome_name(self._model, "distal")] = sample.distal[rows.person]
        return replace(rows, frame=rows.frame.assign(**outcomes)), klass


def _outcome_name(model: Model, part: str) -> str:
    formula = model.parts[part].distinct[0].formula
    if formula.outcome_column is None:
        raise InputError(f"A truth cannot generate `{formula.outcome}`. Give its outcome a plain name.")
    return formula.outcome_column


def _code(example: Prepared, rows: Rows) -> Sample | str:
    try:
        prepared = prepare_rows(example.request, rows)
        _check_columns(prepared.model, example.model)
    except InputError as error:
        return str(error)
    return prepared.sample


def _check_columns(model: Model, example: Model) -> None:
    for name, part in model.parts.items():
        usual = example.parts[name]
        if (part.fixed_names, part.random_names) != (usual.fixed_names, usual.random_names):
            raise InputError(f"A factor of the {name} part has other levels in these data than usual.")


class Resampled:
    """New outcomes on the rows of `design`; with `subjects`, on so many persons drawn from them."""

    def __init__(self, truth: Truth, design: Sample, series: Series, subjects: int | None) -> None:
        self.truth, self.series = truth, series
        self._design, self._subjects = design, subjects
        self._lengths, self._order = np.bincount(design.person), np.argsort(design.person, kind="stable")

    def draw(self, seeds: Seeds) -> Draw:
        persons = np.arange(self._design.size)
        if self._subjects is not None:
            persons = np.random.default_rng(seeds.design).choice(persons, self._subjects)
        lengths = self._lengths[persons]
        person = np.repeat(range(len(persons)), lengths)
        within = np.arange(len(person)) - (lengths.cumsum() - lengths)[person]
        rows = self._order[(self._lengths.cumsum() - self._lengths)[persons][person] + within]

        def chosen(sample: Sample) -> Sample:
            return subsample(sample, persons, rows, person)

        rng = np.random.default_rng(seeds.outcome)
        drawn, klass = draw_sample(self.truth.slots.model, self.truth.values, chosen(self._design), rng)
        samples = {
            label: [replace(chosen(one.sample), y=drawn.y, distal=drawn.distal) for one in own]
            for label, own in self.series.items()
        }
        return Draw(klass, samples)
