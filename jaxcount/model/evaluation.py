"""Values of a formula's expressions on the rows of a frame."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import as_floats, holds_numbers
from jaxcount.errors import InputError
from jaxcount.model.expressions import Column, Expression, IsLevel, Learned, Variable, columns_of
from jaxcount.model.transforms import Constants

MAX_LEVELS = 500


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    available = frame.columns.tolist()
    for name in names:
        if available.count(name) > 1:
            raise InputError(f"the data have more than one column named `{name}`. Rename the others.")
        if name not in available:
            close = difflib.get_close_matches(name, [str(column) for column in available], n=1)
            remedy = f"Did you mean `{close[0]}`?" if close else f"Their columns are {listing(available)}."
            raise InputError(f"the data have no column `{name}`. {remedy}")


def listing(values: Sequence[Any], most: int = 10) -> str:
    return ", ".join(f"`{value}`" for value in values[:most]) + (", ..." if len(values) > most else "")


def level_name(value: Any) -> str:
    """Levels are matched by name, so 1, 1.0 and "1" are one level whatever type new data use."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _reads_as_number(values: Any) -> np.ndarray:
    text = pd.Series(values, dtype=object).astype(str).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").notna().to_numpy()


class Evaluator:
    """Evaluates expressions on complete rows. Given no constants, it learns them from these rows."""

    def __init__(self, frame: pd.DataFrame, constants: dict[str, Constants] | None = None) -> None:
        self.frame = frame
        self.learning = constants is None
        self.constants = dict(constants or {})
        self._series: Callable[[str], Any] = cache(frame.__getitem__)
        self._numbers: dict[str, np.ndarray] = {}
        self._categories: dict[Expression, tuple[np.ndarray, list[str]]] = {}

    def row(self, position: Any) -> str:
        return f"row {self.frame.index[position]}"

    def numbers(self, expression: Expression) -> np.ndarray:
        """One finite float64 for each row. The result may be a view of the frame."""
        return self.numeric_columns(expression)[0]

    def numeric_columns(self, expression: Expression) -> list[np.ndarray]:
        if isinstance(expression, float):
            return [np.broadcast_to(expression, len(self.frame))]
        if isinstance(expression, Column):
            return [self._column(expression.name)]
        if isinstance(expression, IsLevel):
            return [self._is_level(expression)]
        with np.errstate(all="ignore"):
            if isinstance(expression, Learned):
                columns = self._transform(expression)
            else:
                result = expression.function(*(self.numbers(argument) for argument in expression.arguments))
                columns = [result.astype(np.float64, copy=False)]
        # Checked at every step, since a mean taken later would spread one bad row over all of them.
        for values in columns:
            self.require_finite(values, expression.label, columns_of(expression))
        return columns

    def require_finite(self, values: np.ndarray, label: str, inputs: Sequence[str] = ()) -> None:
        finite = np.isfinite(values)
        if finite.all():
            return
        first = int(finite.argmin())
        where = "".join(f", where `{name}` is {level_name(self.frame[name].iloc[first])}" for name in inputs)
        raise InputError(
            f"`{label}` is not finite in {np.count_nonzero(~finite):,} of {len(values):,} rows "
            f"(first: {values[first]}, {self.row(first)}{where}). Correct or drop those rows"
            + ("; a logarithm, as of an exposure, needs values above 0." if label.startswith("log") else ".")
        )

    def is_factor(self, variable: Variable) -> bool:
        if variable.declared_factor or not isinstance(variable.expression, Column):
            return variable.declared_factor
        return isinstance(self._series(variable.expression.name).dtype, pd.CategoricalDtype)

    def learn_levels(self, variable: Variable) -> tuple[str, ...]:
        """The levels that occur, in the column's order, but with the reference first."""
        levels = list(dict.fromkeys(self._categorize(variable.expression, variable.label)[1]))
        if len(levels) < 2:
            raise InputError(
                f"the factor `{variable.label}` has only the level {listing(levels)} in the rows used. "
                "Remove it from the formula."
            )
        reference = levels[0] if variable.reference is None else level_name(variable.reference)
        if reference not in levels:
            raise InputError(
                f"the reference level `{reference}` of `{variable.label}` does not occur. "
                f"Choose one of {listing(levels)}."
            )
        return (reference, *(level for level in levels if level != reference))

    def level_codes(self, variable: Variable, levels: tuple[str, ...]) -> np.ndarray:
        """Each row's position in `levels`."""
        codes, names = self._categorize(variable.expression, variable.label)
        positions = {level: position for position, level in enumerate(levels)}
        recoded = np.array([positions.get(name, -1) for name in names], dtype=np.int16)[codes]
        if (unseen := recoded < 0).any():
            first = unseen.argmax()
            raise InputError(
                f"`{variable.label}` has the level `{names[codes[first]]}` ({self.row(first)}), which the "
                f"fitted data did not have. Use one of {listing(levels)}, or drop those rows."
            )
        return recoded

    def _categorize(self, expression: Expression, label: str) -> tuple[np.ndarray, list[str]]:
        if expression not in self._categories:
            values = (
                self.frame[expression.name] if isinstance(expression, Column) else self.numbers(expression)
            )
            codes, distinct = pd.factorize(values, sort=True)
            if len(distinct) > MAX_LEVELS:
                raise InputError(
                    f"the factor `{label}` has {len(distinct):,} levels, and the limit is {MAX_LEVELS}. If "
                    "it identifies persons, use a random term such as (1 | id); if it is a quantity, enter "
                    "it as a number; otherwise merge levels."
                )
            if (codes < 0).any():
                raise InputError(f"`{label}` is missing in {self.row(codes.argmin())}. Drop such rows.")
            self._categories[expression] = codes, [level_name(value) for value in distinct]
        return self._categories[expression]

    def _is_level(self, expression: IsLevel) -> np.ndarray:
        codes, names = self._categorize(Column(expression.column), expression.column)
        if self.learning and expression.level not in names:
            raise InputError(
                f"`{expression.column}` is never `{expression.level}`. Use one of {listing(names)}."
            )
        return np.array([name == expression.level for name in names], dtype=np.float64)[codes]

    def _column(self, name: str) -> np.ndarray:
        if name not in self._numbers:
            column = self._series(name)
            if len(column) and not holds_numbers(column):
                raise InputError(self._not_numbers(name))
            # Converted before any arithmetic, because narrow integers overflow silently.
            self._numbers[name] = as_floats(column)
            self.require_finite(self._numbers[name], name)
        return self._numbers[name]

    def _not_numbers(self, name: str) -> str:
        column = self.frame[name]
        if column.dtype.kind in "mM":
            return (
                f"`{name}` holds dates or durations. Convert them to numbers, such as days since the start."
            )
        codes, distinct = pd.factorize(column)
        first = int(_reads_as_number(np.asarray(distinct, dtype=object))[codes].argmin())
        stored = "categories" if isinstance(column.dtype, pd.CategoricalDtype) else "text"
        return (
            f"`{name}` is stored as {stored} ({str(column.iloc[first])!r}, {self.row(first)}), not as "
            "numbers. Convert it with pandas.to_numeric."
        )

    def _transform(self, expression: Learned) -> list[np.ndarray]:
        values = self.numbers(expression.argument)
        if expression.label not in self.constants:
            try:
                self.constants[expression.label] = expression.transform.learn(values)
            except InputError as error:
                raise InputError(f"in `{expression.label}`, {error}") from None
        return expression.transform.apply(values, self.constants[expression.label])
