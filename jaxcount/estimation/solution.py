"""A maximum, with the account of the search that found it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxcount.estimation.accuracy import NodeCheck
from jaxcount.estimation.devices import Device
from jaxcount.estimation.em import Status
from jaxcount.estimation.endpoints import Endpoints
from jaxcount.estimation.newton import Summit
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.objectives import make_objectives
from jaxcount.estimation.ranking import Optimum
from jaxcount.estimation.rules import Nodes
from jaxcount.model.layout import Layout
from jaxcount.model.samples import Sample

_NO_STARTS = pd.DataFrame()


@dataclass(frozen=True)
class Account:
    starts: pd.DataFrame
    optima: pd.DataFrame
    # [optimum, class, parameter]. A saved fit lacks them, since a tiny class would show its persons' data.
    params: np.ndarray | None = None
    # The row of `optima` that this solution is, from 1.
    chosen: int = 1


@dataclass(frozen=True)
class Solution:
    objective: Objective
    summit: Summit
    check: NodeCheck | None
    account: Account

    @property
    def params(self) -> np.ndarray:
        return self.objective.layout.params(self.summit.point.free)

    @property
    def is_spurious(self) -> bool:
        return bool(spurious_reasons(self.account.optima)[self.account.chosen - 1])

    def __reduce__(self) -> tuple:
        """Compiled programs belong to one process, so a copy evaluates the solution again."""
        point = self.summit.point
        place = (self.objective.layout, self.objective.sample, self.objective.device, point.free, point.nodes)
        return _restore, (*place, self.summit.converged, self.check, self.account)


def _restore(
    layout: Layout,
    sample: Sample,
    device: Device,
    free: np.ndarray,
    nodes: Nodes,
    converged: bool,
    check: NodeCheck | None,
    account: Account,
) -> Solution:
    (objective,) = make_objectives(layout, [sample], device)
    summit = Summit(objective.at(free, nodes), objective.curvature(free, nodes), converged)
    return Solution(objective, summit, check, account)


def spurious_reasons(optima: pd.DataFrame) -> list[str]:
    """Fits that were saved before optima were judged have no such column."""
    return list(optima.get("spurious", [""] * len(optima)))


def passed_over(optima: pd.DataFrame) -> list[int]:
    """The positions of the spurious optima that are higher than the first."""
    logliks = optima["loglik"].to_numpy()
    return [
        row for row, reason in enumerate(spurious_reasons(optima)) if reason and logliks[row] > logliks[0]
    ]


def make_solution(
    objective: Objective, ends: Endpoints, optima: list[Optimum], given: int, brief: bool
) -> Solution:
    """At the first of `optima`, which has been confirmed. A `brief` account lists that one, and no starts."""
    best, optima = optima[0], optima[:1] if brief else optima
    assert best.summit is not None
    if not best.summit.converged:
        ends.status[best.members] = Status.ITERATION_LIMIT
    replicates = (np.arange(len(ends)) >= given) & (ends.status == Status.CONVERGED)
    table = {
        "optimum": np.arange(1, len(optima) + 1),
        "loglik": np.array([one.loglik for one in optima]),
        "nodes": np.array([one.nodes for one in optima]),
        "starts": np.array([len(one.members) for one in optima]),
        "replications": np.array([replicates[one.members].sum() for one in optima]),
        "spurious": [one.fault for one in optima],
    }
    starts = _NO_STARTS if brief else _starts_table(ends, optima, given)
    account = Account(starts, pd.DataFrame(table, copy=False), np.array([one.params for one in optima]))
    return Solution(objective, best.summit, best.check, account)


def _starts_table(ends: Endpoints, optima: list[Optimum], given: int) -> pd.DataFrame:
    """A start takes the log-likelihood of its optimum, and says by its nodes how exact that is."""
    loglik, nodes, number = ends.loglik.copy(), ends.nodes.copy(), np.zeros(len(ends), int)
    for row, one in enumerate(optima, 1):
        number[one.members] = row
        loglik[one.members], nodes[one.members] = one.loglik, one.nodes
    names = np.array([member.name.lower().replace("_", " ") for member in Status])
    columns = {
        "start": np.arange(1, len(ends) + 1),
        "loglik": np.where(ends.status == Status.FAILED, np.nan, loglik),
        "nodes": nodes,
        "iterations": ends.iterations,
        "status": names[ends.status],
        "optimum": pd.arrays.IntegerArray(number, number == 0),
        "independent": np.arange(len(ends)) >= given,
    }
    return pd.DataFrame(columns)
