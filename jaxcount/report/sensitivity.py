"""The result of a sensitivity analysis for dropout."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxcount.inference.sensitivity import FARTHEST_FACTOR, FARTHEST_SHIFT
from jaxcount.report import cells
from jaxcount.report.cells import Column, numbers
from jaxcount.report.display import ShownAsSummary
from jaxcount.report.document import Paragraph, Section, Table
from jaxcount.report.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(ShownAsSummary):
    table: pd.DataFrame
    """The contrast at each `delta` of the second group and `delta_against` of the first."""
    tipping_points: pd.DataFrame
    """For each `delta_against`, the `delta` nearest to no change at which the conclusion changes."""
    # Such as "the mean `y` at `week` 12", and the two groups, such as "`arm` 0".
    _quantity: str
    _groups: tuple[str, str]
    _shares_left: tuple[float, float]
    _is_ratio: bool
    _is_shift: bool
    _level: float

    def summary(self) -> Summary:
        """Where the conclusion tips, and the contrast at each pair of deltas."""
        first, second = self._groups
        lead = [Paragraph(self._finding()), Paragraph(self._tipping())]
        grid = self.table.assign(
            cell=[
                cells.number(row["estimate"]) + ("*" if self._is_clear(row) else " ")
                for row in self.table.to_dict("records")
            ]
        ).pivot(index="delta_against", columns="delta", values="cell")
        columns = [
            numbers(f"For {first}", pd.Series(grid.index), "{:.3g}".format),
            *(Column(f"{delta:.3g}", list(grid[delta])) for delta in grid),
            numbers("Tips at", self.tipping_points["delta"], "{:.3g}".format),
        ]
        note = (
            f"The columns are the {self._noun}s for {second}. A star marks a {100 * self._level:g}% interval "
            f"that excludes {self._null:g}. The data cannot say which {self._noun}s are right."
        )
        table = Table(
            f"The {self._scale}, by the {self._noun} on the outcomes of those who left", columns, note
        )
        return Summary("Sensitivity to dropout", [Section("", [*lead, table])])

    def plot(self) -> "Figure":
        """The contrast over the second group's deltas, with a line for each of the first group's."""
        from jaxcount.report.figures.dropout import plot_sensitivity

        first, second = (f"{self._noun.capitalize()} for {group}".replace("`", "") for group in self._groups)
        return plot_sensitivity(self.table, second, self._scale.capitalize(), first, self._null)

    def _finding(self) -> str:
        (first, second), row = self._groups, self._unchanged(self.table[self.table["delta"] == self._neutral])
        interval = cells.interval(row["ci_low"], row["ci_high"])
        left = " and ".join(map(cells.percent, self._shares_left[::-1]))
        return (
            f"Under the model, the {self._scale} of {self._quantity}, for {second} against {first}, is "
            f"{cells.number(row['estimate'])} ({interval}). By then, {left} of them had left."
        )

    def _tipping(self) -> str:
        delta, second = self._unchanged(self.tipping_points)["delta"], self._groups[1]
        is_clear = self._is_clear(self._unchanged(self.table[self.table["delta"] == self._neutral]))
        if np.isnan(delta):
            reach = f"{FARTHEST_SHIFT} SDs" if self._is_shift else str(FARTHEST_FACTOR)
            return f"No {self._noun} for {second} alone, up to {reach} either way, changes the conclusion."
        size = (
            f"{abs(delta):.3g} {'above' if delta > 0 else 'below'}"
            if self._is_shift
            else f"{delta:.3g} times"
        )
        return (
            f"The interval comes to {'include' if is_clear else 'exclude'} {self._null:g} if those who left "
            f"{second} had outcomes {size} what the model expects of them."
        )

    def _unchanged(self, table: pd.DataFrame) -> dict:
        return table[table["delta_against"] == self._neutral].to_dict("records")[0]

    def _is_clear(self, row: dict) -> bool:
        return row["p_value"] < 1 - self._level

    @property
    def _noun(self) -> str:
        return "shift" if self._is_shift else "factor"

    @property
    def _neutral(self) -> float:
        return float(not self._is_shift)

    @property
    def _scale(self) -> str:
        return "ratio" if self._is_ratio else "difference"

    @property
    def _null(self) -> float:
        return float(self._is_ratio)
