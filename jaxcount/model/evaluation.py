"""Values of a formula's expressions on the rows of a frame."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import as_floats, holds_numbers, parse_number
from jaxcount.errors import InputError
from jaxcount.model.calls import within
from jaxcount.model.expressions import (
    AsNumber,
    Choice,
    Column,
    Expression,
    IsLevel,
    Learned,
    Operation,
    Position,
    Recoded,
    Variable,
    columns_of,
)
from jaxcount.model.recoding import TextOrder, as_stored, level_name
from jaxcount.model.syntax import quoted
from jaxcount.model.transforms import Bins, Constants

MAX_LEVELS = 500

# For each factor's label, the names of its levels with the reference first.
Levels = dict[str, tuple[str, ...]]
# Each row's position among the names that occur, and those names in order.
_Categories = tuple[np.ndarray, list[str]]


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


def _reads_as_number(values: Any) -> np.ndarray:
    text = pd.Series(values, dtype=object).astype(str).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").notna().to_numpy()


class Evaluator:
    """Evaluates expressions on complete rows. Given no constants, it learns them from these rows."""

    def __init__(
        self,
        frame: pd.DataFrame,
        constants: dict[str, Constants] | None = None,
        levels: Levels | None = None,
        text_order: TextOrder = str,
    ) -> None:
        self.frame = frame
        self.learning = constants is None
        self.constants = dict(constants or {})
        self._levels = dict(levels or {})
        self._text_order = text_order
        self._series: Callable[[str], Any] = cache(frame.__getitem__)
        self._numbers: dict[str, np.ndarray] = {}
        self._categories: dict[Expression, _Categories] = {}

    def row(self, position: Any) -> str:
        return f"row {self.frame.index[position]}"

    def numbers(self, expression: Expression, needed: np.ndarray | None = None) -> np.ndarray:
        """One float64 for each row, finite on all that are `needed`. It may be a view of the frame."""
        return self.numeric_columns(expression, needed)[0]

    def numeric_columns(self, expression: Expression, needed: np.ndarray | None = None) -> list[np.ndarray]:
        if isinstance(expression, Column):
            return [self._column(expression.name)]
        if isinstance(expression, str | int | float):
            return [np.broadcast_to(float(expression), len(self.frame))]
        with np.errstate(all="ignore"):
            if isinstance(expression, Learned):
                columns = self._transform(expression)
            else:
                columns = [self._calculate(expression, needed).astype(np.float64, copy=False)]
        # Checked at every step, since a mean taken later would spread one bad row over all of them.
        for values in columns:
            checked = values if needed is None else np.where(needed, values, 0)
            self.require_finite(checked, expression.label, columns_of(expression))
        return columns

    def _calculate(self, expression: Expression, needed: np.ndarray | None) -> np.ndarray:
        match expression:
            case Operation(arguments=arguments, function=function):
                return function(*(self.numbers(argument, needed) for argument in arguments))
            case Choice(arguments=(test, yes, no)):
                # So that ifelse(x > 0, log(x), 0) is no error where x is 0.
                holds, rows = self.numbers(test, needed) != 0, True if needed is None else needed
                return np.where(holds, self.numbers(yes, rows & holds), self.numbers(no, rows & ~holds))
            case IsLevel():
                return self._is_level(expression)
            case Position(factor=factor, size=size):
                levels = self.learn_levels(factor)
                if size not in (None, len(levels)):
                    raise InputError(
                        f"`{expression.label}` has {size} labels for the levels {listing(levels)}. Give "
                        "`levels` too, with a label for each."
                    )
                return self.level_codes(factor, levels) + 1
            case AsNumber():
                return self._as_number(expression)
        raise TypeError(f"{expression!r} has no numbers.")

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
        if variable.label not in self._levels:
            self._levels[variable.label] = self._reference_first(variable)
        return self._levels[variable.label]

    def _reference_first(self, variable: Variable) -> tuple[str, ...]:
        levels = list(dict.fromkeys(self._categorize(variable.expression, variable.label)[1]))
        if len(levels) < 2:
            raise InputError(
                f"the factor `{variable.label}` has only the level {listing(levels)} in the rows used. "
                "Remove it from the formula."
            )
        reference = None if variable.reference is None else as_stored(level_name(variable.reference), levels)
        position = variable.reference_position if variable.has_reference else 1
        if reference not in levels and position in range(1, len(levels) + 1):
            reference = levels[int(position or 1) - 1]
        if reference is None or reference not in levels:
            raise InputError(
                f"the reference level {f'`{reference}`' if reference else f'number {position}'} of "
                f"`{variable.label}` does not occur. Choose one of {listing(levels)}, in quotes."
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

    def _categorize(self, expression: Expression, label: str) -> _Categories:
        if expression not in self._categories:
            codes, distinct = self._distinct(expression)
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

    def _distinct(self, expression: Expression) -> tuple[np.ndarray, Any]:
        if isinstance(expression, str):
            return np.zeros(len(self.frame), int), [expression]
        if isinstance(expression, Recoded):
            return self._recode(expression)
        values = self.frame[expression.name] if isinstance(expression, Column) else self.numbers(expression)
        codes, distinct = pd.factorize(values, sort=True)
        if isinstance(expression, Learned) and isinstance(bins := expression.transform, Bins):
            names = bins.names(self.constants[expression.label])
            return codes, [names[int(number) - 1] for number in distinct]
        return codes, distinct

    def _recode(self, expression: Recoded) -> _Categories:
        """Each combination of the arguments' levels is named once, however many rows have it."""
        codes, levels = zip(
            *(self._categorize(one, expression.label) for one in expression.arguments), strict=True
        )
        cells = np.ravel_multi_index(codes, [max(len(own), 1) for own in levels], order="F")
        _, examples, cell = np.unique(cells, return_index=True, return_inverse=True)
        with within(expression.label):
            names = [
                expression.recoding.name(*(own[code[row]] for code, own in zip(codes, levels, strict=True)))
                for row in examples
            ]
        arranged = expression.recoding.arranged(list(dict.fromkeys(names)), self._text_order)
        return pd.Index(arranged).get_indexer(pd.Index(names))[cell], arranged

    def _is_level(self, expression: IsLevel) -> np.ndarray:
        (factor,) = expression.arguments
        label = getattr(factor, "label", expression.label)
        codes, names = self._categorize(factor, label)
        wanted = [as_stored(level, names) for level in expression.levels]
        if self.learning and (absent := [level for level in wanted if level not in names]):
            raise InputError(f"`{label}` is never `{absent[0]}`. Use one of {listing(names)}.")
        return np.array([name in wanted for name in names], dtype=bool)[codes]

    def _as_number(self, expression: AsNumber) -> np.ndarray:
        (argument,) = expression.arguments
        if isinstance(argument, Column) and holds_numbers(self._series(argument.name)):
            return self._column(argument.name)
        codes, names = self._categorize(argument, expression.label)
        numbers = np.array([parse_number(name) for name in names])
        are_positions = np.array_equal(numbers, np.arange(len(names)) + 1)
        if np.isnan(numbers).any() or not (expression.reads_levels or are_positions or not self.learning):
            name = quoted(argument.name) if isinstance(argument, Column) else "x"
            levels = ", ".join([*map(repr, names[:10]), *(["..."] if names[10:] else [])])
            raise InputError(
                f"`{expression.label}` is unclear for a factor with the levels {listing(names)}. For their "
                f"positions from 1, in the order that you mean, write as.numeric(factor({name}, "
                f"levels=c({levels}))). For numbers that are its levels, or the codes of its value labels, "
                f"write I({name})."
            )
        return numbers[codes]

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
        values = self.numbers(expression.arguments[0])
        with within(expression.label):
            if expression.label not in self.constants:
                self.constants[expression.label] = expression.transform.learn(values)
            return expression.transform.apply(values, self.constants[expression.label])
