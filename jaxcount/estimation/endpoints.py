"""Where starts ended, and which of them ended together."""

from dataclasses import dataclass, fields

import numpy as np

from jaxcount.estimation.em import Status

SAME_LOGLIK = 0.01


@dataclass(frozen=True)
class Endpoints:
    """Each array has a row for each start."""

    params: np.ndarray
    loglik: np.ndarray
    masses: np.ndarray
    iterations: np.ndarray
    status: np.ndarray
    # The most nodes that any integral had.
    nodes: np.ndarray

    def __len__(self) -> int:
        return len(self.loglik)

    def __getitem__(self, starts: np.ndarray) -> "Endpoints":
        return Endpoints(*(column[starts] for column in self._columns))

    def __setitem__(self, starts: np.ndarray, other: "Endpoints") -> None:
        for column, values in zip(self._columns, other._columns, strict=True):
            column[starts] = values

    @property
    def usable(self) -> np.ndarray:
        return (self.status == Status.CONVERGED) | (self.status == Status.ITERATION_LIMIT)

    @property
    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, column.name) for column in fields(self)]

    def continue_as(self, groups: list[np.ndarray], later: "Endpoints") -> None:
        """Starts that have met share one continuation, of which `later` has one for each group."""
        if groups:
            members = np.concatenate(groups)
            shared = later[np.repeat(range(len(groups)), list(map(len, groups)))]
            shared.iterations[:] += self.iterations[members]
            self[members] = shared


def join_endpoints(*parts: Endpoints) -> Endpoints:
    return Endpoints(*map(np.concatenate, zip(*(part._columns for part in parts), strict=True)))


def group_endpoints(ends: Endpoints, among: np.ndarray, noise: float = 0.0) -> list[np.ndarray]:
    """Starts with one log-likelihood and fingerprint of posteriors, whatever their labels; best first."""
    order = among[ends.usable[among]]
    order = order[np.argsort(-ends.loglik[order], kind="stable")]
    depths = -ends.loglik[order]
    stops = np.searchsorted(depths, depths + SAME_LOGLIK + noise, side="right")
    fingerprints = np.sort(ends.masses[order], axis=1)
    # A class's mass has a standard error near the root of the sample size.
    allowed = 0.05 * np.sqrt(ends.masses[order[:1], :, 0].sum())
    taken, groups = np.zeros(len(order), bool), []
    for leader in range(len(order)):
        if taken[leader]:
            continue
        near = leader + np.flatnonzero(~taken[leader : stops[leader]])
        members = near[np.abs(fingerprints[near] - fingerprints[leader]).max(axis=(1, 2)) <= allowed]
        taken[members] = True
        groups.append(order[members])
    return groups
