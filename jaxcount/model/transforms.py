"""Functions of a formula that learn constants from the fitted rows, and use the same ones on new data."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from formulaic.transforms import poly

from jaxcount.errors import InputError
from jaxcount.model.arguments import several
from jaxcount.options import check_whole

MAX_DEGREE = 10

Constants = tuple[float, ...]


class Transform(Protocol):
    @property
    def suffixes(self) -> tuple[str, ...]:
        """What follows the label in the name of each column."""

    @property
    def n_constants(self) -> int: ...

    def learn(self, values: np.ndarray) -> Constants: ...

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]: ...


def require_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False, not {value!r}.")


@dataclass(frozen=True)
class Points:
    """Knots or breaks: numbers, or the probabilities at which to take the fitted values' quantiles."""

    numbers: tuple[float, ...] = ()
    are_probabilities: bool = False

    @classmethod
    def of(cls, name: str, given: Any, are_probabilities: bool = False) -> "Points":
        if isinstance(given, Points):
            return given
        if any(type(number) not in (int, float) for number in several(given)):
            raise InputError(f"`{name}` must be numbers, such as {name}=c(6, 12), not {given!r}.")
        if are_probabilities and not (several(given) and all(0 <= one <= 1 for one in several(given))):
            raise InputError(f"`{name}` must lie from 0 to 1, such as 0.25, not {given!r}.")
        return cls(tuple(sorted(map(float, several(given)))), are_probabilities)

    def __len__(self) -> int:
        return len(self.numbers)

    def on(self, values: np.ndarray) -> Constants:
        return tuple(np.quantile(values, self.numbers).tolist()) if self.are_probabilities else self.numbers


@dataclass(frozen=True)
class Scale:
    """Subtracts the fitted rows' mean and divides by their spread, or uses given numbers, as R's does."""

    center: bool | float = True
    scale: bool | float = True
    suffixes = ("",)
    n_constants = 2

    def __post_init__(self) -> None:
        for name, value in (("center", self.center), ("scale", self.scale)):
            if not isinstance(value, int | float) or not np.isfinite(float(value)):
                raise InputError(f"`{name}` must be True, False or a number, not {value!r}.")

    def learn(self, values: np.ndarray) -> Constants:
        mean = float(values.mean() if self.center is True else self.center)
        if self.scale is not True:
            return mean, 1.0 if self.scale is False else float(self.scale)
        if values.min() == values.max():
            raise InputError(f"it is {values[0]:g} in every row, so it cannot be scaled. Remove the term.")
        return mean, float(np.sqrt(np.sum((values - mean) ** 2) / (len(values) - 1)))

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        mean, spread = constants
        return [(values - mean) / spread]


@dataclass(frozen=True)
class Summary:
    """One number for all rows: the fitted rows' "mean", "sd", "var" or "IQR", or one of their quantiles."""

    statistic: str | Points
    suffixes = ("",)
    n_constants = 1

    def __post_init__(self) -> None:
        if isinstance(self.statistic, Points) and len(self.statistic) != 1:
            raise InputError("there must be one value, as in quantile(x, 0.75). For groups, use cut().")

    def learn(self, values: np.ndarray) -> Constants:
        if isinstance(self.statistic, Points):
            return self.statistic.on(values)
        if self.statistic == "IQR":
            return (float(np.ptp(np.quantile(values, [0.25, 0.75]))),)
        variance = np.sum((values - values.mean()) ** 2) / (len(values) - 1)
        return (float({"mean": values.mean(), "var": variance, "sd": np.sqrt(variance)}[self.statistic]),)

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        return [np.full(len(values), constants[0])]


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the fitted rows, or plain powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        check_whole("degree", self.degree, 1, MAX_DEGREE)
        require_switch("raw", self.raw)

    @property
    def suffixes(self) -> tuple[str, ...]:
        first = 0 if self.raw else 1  # As formulaic numbers them.
        return tuple(f"[{first + power}]" for power in range(self.degree))

    @property
    def n_constants(self) -> int:
        return 0 if self.raw else 2 * self.degree + 1

    def learn(self, values: np.ndarray) -> Constants:
        # Past this degree the recurrence would normalise rounding noise into a plausible column.
        distinct = len(pd.unique(values))
        if distinct <= self.degree:
            raise InputError(
                f"degree {self.degree} needs {self.degree + 1} distinct values, and there are {distinct}. "
                "Lower the degree."
            )
        if self.raw:
            return ()
        state: dict[str, dict[int, float]] = {}
        poly(values, self.degree, _state=state)
        return tuple(float(state[key][power]) for key in ("alpha", "norms2") for power in sorted(state[key]))

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        state = {"alpha": constants[: self.degree], "norms2": constants[self.degree :]}
        return list(np.asarray(poly(values, self.degree, raw=self.raw, _state=state)).T)


@dataclass(frozen=True)
class Bins:
    """R's `cut`. `breaks` are points, or a number of intervals of equal width."""

    breaks: Any
    labels: Any = None
    include_lowest: bool = False
    right: bool = True
    suffixes = ("",)

    def __post_init__(self) -> None:
        require_switch("include.lowest", self.include_lowest)
        require_switch("right", self.right)
        check_whole("the number of intervals", self._size, 2, 500)
        if self.labels not in (None, False) and len(several(self.labels)) != self._size:
            raise InputError(f"there are {self._size} intervals. Give as many `labels`.")

    @property
    def _points(self) -> Points | None:
        return Points.of("breaks", self.breaks) if isinstance(self.breaks, tuple | Points) else None

    @property
    def _size(self) -> int:
        return self.breaks if self._points is None else len(self._points) - 1

    @property
    def n_constants(self) -> int:
        """Given breaks are not stored, since they may be infinite."""
        return self._size + 1 if self._points is None or self._points.are_probabilities else 0

    def learn(self, values: np.ndarray) -> Constants:
        if self._points is None:
            edges = np.linspace(values.min(), values.max(), self._size + 1)
            edges[[0, -1]] += np.ptp(values) / 1000 * np.array([-1, 1])
        else:
            edges = np.array(self._points.on(values))
        if len(set(edges)) < len(edges):
            raise InputError(f"the breaks {edges.tolist()} are not all different. Give fewer, or others.")
        return tuple(edges.tolist())[: self.n_constants]

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        """The number of each value's interval, from 1."""
        edges = self._edges(constants)
        numbers = np.searchsorted(edges, values, side="left" if self.right else "right")
        end = edges[0 if self.right else -1]
        if self.include_lowest:
            numbers[values == end] = 1 if self.right else self._size
        if len(outside := values[(numbers < 1) | (numbers > self._size)]):
            remedy = (
                "Add include.lowest=TRUE" if outside[0] == end else "Widen the breaks, as to -Inf and Inf"
            )
            raise InputError(
                f"the value {outside[0]:g} is in none of the intervals from {edges[0]:g} to {edges[-1]:g}. "
                f"{remedy}, or drop such rows."
            )
        return [numbers.astype(np.float64)]

    def names(self, constants: Constants) -> list[Any]:
        if self.labels is not None:
            return list(several(self.labels or tuple(range(1, self._size + 1))))
        spellings = ([f"{edge:.{digits}g}" for edge in self._edges(constants)] for digits in range(3, 18))
        edges = [
            edge.replace("inf", "Inf") for edge in next(one for one in spellings if len(set(one)) == len(one))
        ]
        closed = {0 if self.right else self._size - 1} if self.include_lowest else set()
        brackets = ["[]" if place in closed else "(]" if self.right else "[)" for place in range(self._size)]
        return [f"{pair[0]}{edges[place]},{edges[place + 1]}{pair[1]}" for place, pair in enumerate(brackets)]

    def _edges(self, constants: Constants) -> Constants:
        return constants or Points.of("breaks", self.breaks).numbers
