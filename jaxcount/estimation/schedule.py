"""The course of a search: from folds to all persons, and from few nodes to many.

At each stage, starts that have met go on as one, so that the costly stages have few to carry.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jaxcount.estimation.em import Status
from jaxcount.estimation.endpoints import SAME_LOGLIK, Endpoints, group_endpoints, join_endpoints
from jaxcount.estimation.rules import Nodes
from jaxcount.estimation.search import TOLERANCE, Job, Search

# Enough for starts to be seen to have met, where a later stage follows.
_ROUGH_TOLERANCE = 1e-3
# Starts take turns at folds of these sizes, in least folds. The first of each sixteen sees all persons.
_FOLD_SIZES = (np.inf, 1, 1, 1, 1, 1, 1, 1, 4, 1, 1, 1, 1, 1, 1, 1)
# How many optima go on beyond the second rule.
_MOST_SHARPENED = 20
# In log-likelihood. A rule is too small if the next one's peak is so much higher than the point it chose.
_MOST_DRIFT = 1.0
_CLOSE = 5 * SAME_LOGLIK


@dataclass
class Schedule:
    search: Search
    # The rules, from the search's own upwards. The first is dropped when it proves too small.
    ladder: list[Nodes]
    is_spurious: Callable[[np.ndarray], bool]
    # How far the first rule's log-likelihood was from the second's, at most.
    error: float = field(default=np.inf, init=False)

    def climb(
        self, starts: np.ndarray, first: int, growth: int, on_finish: Callable[[int], None]
    ) -> tuple[Endpoints, np.ndarray]:
        """To peaks of the first rule, from the starts numbered from `first`, on folds `growth` times the least.

        Also, for each start, the number of the one whose path over all persons it shares.
        """
        numbers = np.arange(len(starts))
        folds = [self._fold(turn, growth) for turn in range(len(_FOLD_SIZES))]
        distinct = list(dict.fromkeys(folds))
        fold_of = np.array(list(map(distinct.index, folds)))[(first + numbers) % len(_FOLD_SIZES)]
        members = [np.flatnonzero(fold_of == index) for index in range(len(distinct))]
        jobs = [self._job(starts[own], fold) for own, fold in zip(members, distinct, strict=True)]
        ends = join_endpoints(*self.search.run(*jobs, on_finish=on_finish))[
            np.argsort(np.concatenate(members))
        ]
        # A class may collapse on a fold for want of persons. Such a start begins again, on all of them.
        collapsed = np.flatnonzero(~ends.usable & (fold_of > 0))
        ends.params[collapsed] = starts[collapsed]
        groups = [group for own in members[1:] for group in self.group(ends, own)] + list(collapsed[:, None])
        if groups:
            leaders = ends.params[[group[0] for group in groups]]
            ends.continue_as(groups, *self.search.run(self._job(leaders)._replace(near=True)))
        for group in groups:
            numbers[group] = group[0]
        return ends, first + numbers

    def climb_finalists(
        self, starts: np.ndarray, iterations: int, on_finish: Callable[[int], None]
    ) -> Endpoints:
        """The first stage of the two-stage schedule. Its starts are compared, so all see the same persons."""
        return self.search.run(self._job(starts)._replace(max_iterations=iterations), on_finish=on_finish)[0]

    def continue_finalists(self, ends: Endpoints, count: int) -> None:
        """The second stage; all other starts stop where they are."""
        candidates = np.flatnonzero(ends.usable)
        finalists = candidates[np.argsort(-ends.loglik[candidates], kind="stable")[:count]]
        ends.status[candidates] = Status.STOPPED
        ends.continue_as(list(finalists[:, None]), *self.search.run(self._job(ends.params[finalists])))

    def choose_rule(self, starts: np.ndarray) -> None:
        """Drops the rules under which these `starts`, on a fold, end too far from the next rule's peaks."""
        fold = self._fold(1, 2)
        while len(self.ladder) > 2:
            (ends,) = self.search.run(self._job(starts, fold))
            if self._compare(ends, starts[:0], fold)[1]:
                break
            del self.ladder[0]
        self.error /= fold[1]

    def check(self, ends: Endpoints, given: np.ndarray) -> Endpoints | None:
        """The `given` starts and then `ends`, with the leading optima taken on to peaks of the second rule.

        None if that showed the first rule to be too small. It is then dropped, and the starts must climb again.
        """
        checked, is_adequate = self._compare(ends, given, (0, 1.0))
        if is_adequate or len(self.ladder) <= 2:
            return checked
        del self.ladder[0]
        return None

    def _compare(self, ends: Endpoints, given: np.ndarray, fold: tuple[int, float]) -> tuple[Endpoints, bool]:
        every = np.arange(len(ends))
        groups = self._leading(ends, every, 2 + 2 * self.error) if len(self.ladder) > 1 else []
        ends, before = ends[every], ends[np.array([group[0] for group in groups], int)]
        job = Job(before.params, self.ladder[:2][-1], fold, self._tolerance, near=True)
        # The first rule has no chance to mislead a given start.
        own, peaks, there = self.search.run(job._replace(starts=given), job, job._replace(max_iterations=1))
        ends.continue_as(groups, peaks)
        if not (kept := there.usable & peaks.usable).any():
            return join_endpoints(own, ends), True
        self.error = float(np.abs(peaks.loglik[kept] - before.loglik[kept]).max())
        drifts, heights = peaks.loglik[kept] - there.loglik[kept], peaks.loglik[kept]
        # Not the largest drift: under any rule, a start now and then stalls near a saddle and later moves on.
        typical = np.median(np.repeat(drifts, np.array(list(map(len, groups)))[kept]))
        at_best = drifts[heights > heights.max() - _CLOSE].min()
        # The same small shift of a peak costs more with more persons, and misleads no more.
        allowed = _MOST_DRIFT * max(fold[1] / self.search.fold_share / 4, 1)
        return join_endpoints(own, ends), max(typical, at_best / 2) <= allowed

    def sharpen(self, ends: Endpoints) -> float:
        """Takes the optima that may be the best up the ladder. Returns how far their values may yet be off."""
        error = self.error if len(self.ladder) > 1 else 0.0
        among = np.flatnonzero(ends.nodes == max(self.ladder[:2][-1]))
        for nodes in self.ladder[2:]:
            groups = self._leading(ends, among, _CLOSE + error)[:_MOST_SHARPENED]
            if len(groups) < 2 or error < _CLOSE:
                break
            leaders = [group[0] for group in groups]
            (peaks,) = self.search.run(Job(ends.params[leaders], nodes, tolerance=self._tolerance, near=True))
            error = float(np.abs(peaks.loglik - ends.loglik[leaders])[peaks.usable].max(initial=0))
            ends.continue_as(groups, peaks)
            among = np.concatenate(groups)
        return error + self.search.rounding

    def group(self, ends: Endpoints, among: np.ndarray) -> list[np.ndarray]:
        return group_endpoints(ends, among, 2 * self.search.rounding)

    def _leading(self, ends: Endpoints, among: np.ndarray, margin: float) -> list[np.ndarray]:
        """The groups within `margin` of the best that is not spurious, and then those above it."""
        groups = self.group(ends, among)
        best = next((n for n, group in enumerate(groups) if not self.is_spurious(ends.params[group[0]])), 0)
        near = [
            group for group in groups[best:] if ends.loglik[group[0]] >= ends.loglik[groups[best][0]] - margin
        ]
        return near + groups[:best]

    def _job(self, starts: np.ndarray, fold: tuple[int, float] = (0, 1.0)) -> Job:
        return Job(starts, self.ladder[0], fold, self._tolerance if fold[1] == 1 else _ROUGH_TOLERANCE)

    @property
    def _tolerance(self) -> float:
        return TOLERANCE if len(self.ladder) == 1 else _ROUGH_TOLERANCE

    def _fold(self, turn: int, growth: int) -> tuple[int, float]:
        """Its number, and its share of the persons. Beyond a half, it might as well have all."""
        chunks = int(self.search.chunks.max())
        count = max(round(min(growth * _FOLD_SIZES[turn] * self.search.fold_share, 1) * chunks), 1)
        return (turn // 2 % (chunks // count), count / chunks) if 2 * count <= chunks else (0, 1.0)
