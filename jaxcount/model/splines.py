"""R's `bs` and `ns`. Their constants are the knots, from one boundary to the other."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from formulaic.transforms import basis_spline

from jaxcount.errors import InputError
from jaxcount.model.transforms import MAX_DEGREE, Constants, Points, require_switch
from jaxcount.options import check_whole

MAX_SPLINE_COLUMNS = 50


@dataclass(frozen=True)
class Spline:
    """B-splines. Beyond the boundary knots the outer pieces continue."""

    df: int | None = None
    knots: Any = None
    degree: int = 3
    intercept: bool = False
    boundary_knots: Any = field(default=Points((0.0, 1.0), are_probabilities=True))
    constraints: ClassVar[int] = 0

    def __post_init__(self) -> None:
        check_whole("degree", self.degree, 1, MAX_DEGREE)
        require_switch("intercept", self.intercept)
        if len(self._boundary) != 2 or not np.isfinite(self._boundary.numbers).all():
            raise InputError("`Boundary.knots` must be two finite numbers, such as c(0, 24).")
        if self.df is not None and self._given_knots:
            raise InputError("give `df` or `knots`, not both.")
        check_whole("df", self._width, self._least_width, MAX_SPLINE_COLUMNS)

    @property
    def _given_knots(self) -> Points:
        return Points.of("knots", self.knots)

    @property
    def _boundary(self) -> Points:
        return Points.of("Boundary.knots", self.boundary_knots)

    @property
    def _least_width(self) -> int:
        return self.degree + self.intercept - self.constraints

    @property
    def _width(self) -> int:
        return self._least_width + len(self._given_knots) if self.df is None else self.df

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(f"[{column + 1}]" for column in range(self._width))

    @property
    def n_constants(self) -> int:
        return self._width - self._least_width + 2

    def learn(self, values: np.ndarray) -> Constants:
        low, high = self._boundary.on(values)
        inside = values[(low <= values) & (values <= high)]
        if len(inside) == 0:
            raise InputError(f"no value lies from {low:g} to {high:g}. Choose other `Boundary.knots`.")
        evenly = np.linspace(0, 1, self.n_constants)[1:-1]
        inner = list(self._given_knots.on(values)) or np.quantile(inside, evenly).tolist()
        if low == high or any(not low < knot < high for knot in inner):
            raise InputError(
                f"its knots {inner} must lie strictly between the boundary knots, {low:g} and {high:g}. "
                "Lower `df`, or choose other `knots`."
            )
        return (low, *inner, high)

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        knots = np.pad(constants, self.degree, mode="edge")
        state = {"lower_bound": knots[0], "upper_bound": knots[-1], "knots": knots}
        basis = basis_spline(
            values, degree=self.degree, include_intercept=self.intercept, extrapolation="extend", _state=state
        )
        return list(basis.values())


@dataclass(frozen=True)
class NaturalSpline(Spline):
    """Cubic splines that are straight at the boundary knots, and beyond them."""

    constraints: ClassVar[int] = 2

    def apply(self, values: np.ndarray, constants: Constants) -> list[np.ndarray]:
        # formulaic's natural splines span the same curves, but their coefficients are not R's.
        from scipy.interpolate import BSpline

        knots, ends = np.pad(constants, 3, mode="edge"), (constants[0], constants[-1])
        kept = np.eye(len(knots) - 4)[:, 0 if self.intercept else 1 :]
        # The combinations of B-splines whose second derivative is zero at both ends.
        straight = np.linalg.qr(BSpline(knots, kept, 3)(ends, nu=2).T, mode="complete")[0][:, 2:]
        basis, nearest = BSpline(knots, kept @ straight, 3), np.clip(values, *ends)
        return list((basis(nearest) + (values - nearest)[:, None] * basis(nearest, nu=1)).T)
