"""The course of a search: from folds to all persons, and from few nodes to many.

At each stage, starts that have met go on as one, so that the costly stages have few to carry.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from jaxcount.estimation.em import Status
from jaxcount.estimation.endpoints import SAME_LOGLIK, Endpoints, group_endpoints, join_endpoints
from jaxcount.estimation.queues import EVERYONE, Fold
from jaxcount.estimation.rules import Nodes
from jaxcount.estimation.search import TOLERANCE, Job, Search

# Enough for starts to be seen to have met, where a later stage follows.
_ROUGH_TOLERANCE = 1e-3
# A fold's optima go on to a fold so many times as large, and at last to all persons.
GROWTH = 3
# Starts take turns at folds of these sizes, in least folds, so that a rare class is not lost to them all.
_FOLD_SIZES = (np.inf, *[1] * 7, GROWTH, *[1] * 7, GROWTH**2, *[1] * 7, GROWTH, *[1] * 7)
# How many optima go on beyond the second rule.
_MOST_SHARPENED = 20
# In log-likelihood. A rule is too small if the next one's peak is so much higher than the point it chose.
_MOST_DRIFT = 1.0
# How long carried nodes settle. A random start needs little of that care.
_NEAR_A_PEAK, _FOR_A_VALUE = 3, 8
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
        """To peaks of the first rule. The starts are numbered from `first`; `growth` widens their folds.

        Also, for each start, the number of the one whose path over all persons it shares.
        """
        turns = [
            self._fold(turn // 2, growth * size * self.search.fold_share)
            for turn, size in enumerate(_FOLD_SIZES)
        ]
        waiting: dict[Fold, list[np.ndarray]] = {}
        for fold in dict.fromkeys(turns):
            is_turn = np.array([own == fold for own in turns])
            waiting[fold] = [np.flatnonzero(is_turn[(first + np.arange(len(starts))) % len(turns)])]
        jobs = [self._job(starts[own], fold) for fold, (own,) in waiting.items()]
        order = np.argsort(np.concatenate([own for (own,) in waiting.values()]))
        ends = join_endpoints(*self.search.run(*jobs, on_finish=on_finish))[order]
        paths = first + np.arange(len(starts))
        waiting.pop(EVERYONE, None)
        # The starts that have ended on each fold move up together, from the smallest folds first.
        while waiting:
            least, moves = min(share for _, share in waiting), []
            for number, share in [fold for fold in waiting if fold[1] == least]:
                own = np.concatenate(waiting.pop((number, share)))
                # A class may collapse on a fold for want of persons. Such a start begins again.
                collapsed = own[~ends.usable[own]]
                ends.params[collapsed] = starts[collapsed]
                larger = self._fold(number // GROWTH, GROWTH * share)
                moves.append((larger, [*self.group(ends, own), *collapsed[:, None]]))
            jobs = [
                self._job(ends.params[_leaders(groups)], fold)._replace(settling=_NEAR_A_PEAK)
                for fold, groups in moves
            ]
            for (fold, groups), later in zip(moves, self.search.run(*jobs), strict=True):
                ends.continue_as(groups, later)
                for group in groups:
                    paths[group] = first + group[0]
                if groups and fold != EVERYONE:
                    waiting.setdefault(fold, []).extend(groups)
        return ends, paths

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
        fold = self._fold(0, 2 * self.search.fold_share)
        while len(self.ladder) > 2:
            (ends,) = self.search.run(self._job(starts, fold))
            if self._compare(ends, starts[:0], fold)[1]:
                break
            del self.ladder[0]
        self.error /= fold[1]

    def check(self, ends: Endpoints, given: np.ndarray) -> Endpoints | None:
        """The `given` starts and then `ends`, with the leading optima taken on to peaks of the second rule.

        None if that showed the first rule to be too small. It is dropped, and the starts must climb again.
        """
        checked, is_adequate = self._compare(ends, given, EVERYONE)
        if is_adequate or len(self.ladder) <= 2:
            return checked
        del self.ladder[0]
        return None

    def _compare(self, rough: Endpoints, given: np.ndarray, fold: Fold) -> tuple[Endpoints, bool]:
        job = Job(given, self.ladder[:2][-1], fold, self._tolerance, settling=_NEAR_A_PEAK)
        # The first rule has no chance to mislead a given start.
        (own,) = self.search.run(job)
        ends, drifts = rough[np.arange(len(rough))], np.full(len(rough), np.nan)
        waiting = self.group(rough, np.arange(len(rough))) if len(self.ladder) > 1 else []
        best, margin = self._best(rough, waiting), 2 + 2 * self.error
        checked: list[np.ndarray] = []
        # The leader may fall under the second rule, or turn spurious, and bring others within reach.
        while groups := [group for group in waiting if rough.loglik[group[0]] >= best - margin]:
            job = job._replace(starts=rough.params[_leaders(groups)])
            peaks, there = self.search.run(job, job._replace(max_iterations=1, settling=_FOR_A_VALUE))
            ends.continue_as(groups, peaks)
            for index in np.flatnonzero(peaks.usable & there.usable):
                drifts[groups[index]] = peaks.loglik[index] - there.loglik[index]
            waiting, checked = waiting[len(groups) :], checked + groups
            best = self._best(ends, self.group(ends, np.concatenate(checked)))
        if not (kept := ~np.isnan(drifts)).any():
            return join_endpoints(own, ends), True
        self.error = float(np.abs(ends.loglik[kept] - rough.loglik[kept]).max())
        # Not the largest drift: under any rule, a start now and then stalls near a saddle and later moves on.
        typical, at_best = np.median(drifts[kept]), drifts[kept & (ends.loglik >= best - _CLOSE)]
        # The same small shift of a peak costs more with more persons, and misleads no more.
        allowed = _MOST_DRIFT * max(fold[1] / self.search.fold_share / 4, 1)
        is_adequate = typical <= allowed and at_best.min(initial=np.inf) <= 5 * allowed
        return join_endpoints(own, ends), bool(is_adequate)

    def sharpen(self, ends: Endpoints) -> float:
        """Takes the optima that may be the best up the ladder. Returns how far they may yet be off."""
        error = self.error if len(self.ladder) > 1 else 0.0
        among = np.flatnonzero(ends.nodes == max(self.ladder[:2][-1]))
        for nodes in self.ladder[2:]:
            groups = self.group(ends, among)
            least = self._best(ends, groups) - _CLOSE - error
            near = [group for group in groups if ends.loglik[group[0]] >= least]
            sound = (group for group in near if not self.is_spurious(ends.params[group[0]]))
            groups = list(islice(sound, _MOST_SHARPENED))
            if len(groups) < 2 or error < _CLOSE:
                break
            leaders = _leaders(groups)
            (peaks,) = self.search.run(
                Job(ends.params[leaders], nodes, tolerance=self._tolerance, settling=_NEAR_A_PEAK)
            )
            error = float(np.abs(peaks.loglik - ends.loglik[leaders])[peaks.usable].max(initial=0))
            ends.continue_as(groups, peaks)
            among = np.concatenate(groups)
        return error + self.search.rounding

    def group(self, ends: Endpoints, among: np.ndarray) -> list[np.ndarray]:
        return group_endpoints(ends, among, 2 * self.search.rounding)

    def _best(self, ends: Endpoints, groups: list[np.ndarray]) -> float:
        """The highest log-likelihood that is not spurious."""
        sound = (start for start in _leaders(groups) if not self.is_spurious(ends.params[start]))
        return next((ends.loglik[start] for start in sound), -np.inf)

    def _job(self, starts: np.ndarray, fold: Fold = EVERYONE) -> Job:
        return Job(starts, self.ladder[0], fold, self._tolerance if fold == EVERYONE else _ROUGH_TOLERANCE)

    @property
    def _tolerance(self) -> float:
        return TOLERANCE if len(self.ladder) == 1 else _ROUGH_TOLERANCE

    def _fold(self, number: int, share: float) -> Fold:
        """In whole chunks. Beyond a half of the persons, it might as well have all."""
        if self.search.lanes.chunks is None:
            return EVERYONE
        chunks = int(self.search.lanes.chunks.max())
        count = max(round(min(share, 1) * chunks), 1)
        return (number % (chunks // count), count / chunks) if 2 * count <= chunks else EVERYONE


def _leaders(groups: list[np.ndarray]) -> np.ndarray:
    return np.array([group[0] for group in groups], int)
