"""One model on a batch of replications: all of their starts run together, then each leader is finished."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcount.estimation.accuracy import refine
from jaxcount.estimation.ascent import ascend
from jaxcount.estimation.batch import Leader, find_leaders
from jaxcount.estimation.maximise import Solution
from jaxcount.estimation.newton import confirm
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.optima import same_solution
from jaxcount.estimation.programs import Device
from jaxcount.estimation.rules import dimensions, search_nodes
from jaxcount.estimation.search import Search
from jaxcount.estimation.starts import Starts
from jaxcount.model.layout import Layout
from jaxcount.model.spec import Sample
from jaxcount.study.conditions import Settings

_NO_STARTS = pd.DataFrame()


class BatchFit:
    """Compiling begins on construction, so that it overlaps with the fits of fewer classes."""

    def __init__(self, layout: Layout, samples: Sequence[Sample], settings: Settings, device: Device) -> None:
        self._layout, self._samples, self._settings = layout, samples, settings
        model = layout.model
        self._nodes, self._integrates = search_nodes(model, settings.nodes), any(dimensions(model))
        mixture = model.classes > 1 and samples
        self._search = Search(layout, samples, self._nodes, device) if mixture else None
        # A table of distinct counts has another size in each replication, and its few uses here would not
        # repay compiling for each. Other reductions follow the design, which varies little.
        reduce = bool(model.effects) or not (model.family.dispersion or model.zero_part)
        self._objectives = [Objective(layout, sample, device, reduce) for sample in samples]

    def solve(self, seeds: Sequence[int], fewer: Sequence[Solution | None]) -> list[Solution | None]:
        """None where no start gave a maximum. Splits of `fewer`, with one class less, are extra starts."""
        starts = [Starts(self._layout, sample) for sample in self._samples]
        if self._search is None:
            leaders = [[Leader(params, np.zeros(1, int)) for params in own.for_one_class()] for own in starts]
        else:
            params = list(map(self._random_and_splits, starts, seeds, fewer))
            leaders = find_leaders(self._search, params, exact=not self._integrates)
        return list(map(self._finish, self._objectives, leaders))

    def _random_and_splits(self, starts: Starts, seed: int, fewer: Solution | None) -> np.ndarray:
        splits = [starts.splits(fewer.params)] if fewer else []
        return np.concatenate([starts.draw(seed, 0, self._settings.starts), *splits])

    def _finish(self, objective: Objective, leaders: list[Leader]) -> Solution | None:
        layout, found = self._layout, []
        for leader in leaders:
            free, check = layout.free(leader.params), None
            point = (
                objective.at(free, self._nodes)
                if self._search
                else ascend(objective, free, self._nodes, 1e-3)
            )
            # With no integral there are no nodes to choose, and confirming takes the last Newton steps.
            if self._integrates:
                point, check = refine(objective, point, self._settings.nodes)
            if np.isfinite(point.loglik):
                found.append((point, check, int((leader.starts < self._settings.starts).sum())))
        if not found:
            return None
        best, check, _ = max(found, key=lambda one: one[0].loglik)
        summit = confirm(objective, best)
        if (layout.params(summit.point.free) < layout.lower_bounds).any():
            return None
        reached = sum(count for point, _, count in found if point is best or same_solution(point, best))
        return Solution(objective, summit, check, _NO_STARTS, pd.DataFrame({"replications": [reached]}))
