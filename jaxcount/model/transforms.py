"""The functions that a formula may call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import basis_spline, poly

from jaxcount.errors import InputError
from jaxcount.options import check_whole

MAX_DEGREE = 10
MAX_SPLINE_COLUMNS = 50

# Each row's result depends on that row alone. A ufunc's `nin` is its number of arguments.
ELEMENTWISE: dict[str, np.ufunc] = {
    "I": np.positive,
    "abs": np.absolute,
    "ceiling": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "round": np.rint,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}

Constants = tuple[float, ...]


def _require_switch(name: str, value: Any) -> None:
    """0 and 1 do not pass: in R, scale(x, 1) subtracts 1."""
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False, not {value!r}.")


@dataclass(frozen=True)
class Scale:
    """Subtracts the fitted rows' mean and divides by their spread, as R's `scale` does."""

    center: bool = True
    scale: bool = True
    suffixes = ("",)
    n_constants = 2

    def __post_init__(self) -> None:
        _require_switch("center", self.center)
        _require_switch("scale", self.scale)

    def learn(self, values: np.ndarray) -> Constants:
        mean = float(values.mean()) if self.center else 0.0
        if not self.scale:
            return mean, 1.0
        if values.min() == values.max():
            raise InputError(f"it is {values[0]:g} in every row, so it cannot be scaled. Remove the term.")
        return mean, float(np.sqrt(np.sum((values - mean) ** 2) / (len(values) - 1)))

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        mean, spread = constants
        return [(values - mean) / spread]


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the fitted rows, or plain powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        check_whole("degree", self.degree, 1, MAX_DEGREE)
        _require_switch("raw", self.raw)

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
class Spline:
    """B-splines. Beyond the fitted range the outer pieces continue, as in R."""

    df: int | None = None
    knots: tuple[float, ...] | float = ()
    degree: int = 3

    def __post_init__(self) -> None:
        check_whole("degree", self.degree, 1, MAX_DEGREE)
        if any(type(knot) not in (int, float) for knot in self._given_knots):
            raise InputError(f"`knots` must be numbers, such as knots=[6, 12], not {self.knots!r}.")
        if self.df is not None and self._given_knots:
            raise InputError("give `df` or `knots`, not both.")
        check_whole("df", self._width, self.degree, MAX_SPLINE_COLUMNS)

    @property
    def _given_knots(self) -> tuple[float, ...]:
        return self.knots if isinstance(self.knots, tuple) else (self.knots,)

    @property
    def _width(self) -> int:
        return self.degree + len(self._given_knots) if self.df is None else self.df

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(f"[{column + 1}]" for column in range(self._width))

    @property
    def n_constants(self) -> int:
        return self._width - self.degree + 2

    def learn(self, values: np.ndarray) -> Constants:
        low, high = values.min(), values.max()
        inner = sorted(self._given_knots) or np.quantile(values, np.linspace(0, 1, self.n_constants)[1:-1])
        if low == high or any(not low < knot < high for knot in inner):
            raise InputError(
                f"its knots {[float(knot) for knot in inner]} must lie strictly between the smallest value "
                f"({low:g}) and the largest ({high:g}). Lower `df`, or choose other `knots`."
            )
        return tuple(float(knot) for knot in (low, *inner, high))

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        knots = np.pad(constants, self.degree, mode="edge")
        state = {"lower_bound": knots[0], "upper_bound": knots[-1], "knots": knots}
        return list(basis_spline(values, degree=self.degree, extrapolation="extend", _state=state).values())


Transform = Scale | Polynomial | Spline

# Each learns constants from the fitted rows, and uses the same ones on new data.
LEARNED: Mapping[str, Callable[..., Transform]] = {
    "bs": Spline,
    "center": lambda: Scale(scale=False),
    "poly": Polynomial,
    "scale": Scale,
}
