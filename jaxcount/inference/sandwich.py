"""The middle of a sandwich for clusters within strata, as a jackknife that needs no refits.

Dropping cluster g, and scaling the other n - 1 of its stratum by r = n / (n - 1), takes r (s_g - s) from
the score and r (J_g - J) from the information H, where s and J are the stratum's means. One Newton step
then moves the estimates by H^-1 r (I - r (J_g - J) H^-1)^-1 (s_g - s), and the jackknife sums the squares
of these moves over r. Where a stratum's clusters are alike, that is the usual sandwich times r. Where they
are not, it undoes each cluster's pull of the fit towards itself, which hides most of a large one's score.

The leverages J_g H^-1 come from the scatter of the units' scores, so only scores are needed, and any linear
map of them gives the same map of the result.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

# A leverage whose trace is below this changes a variance by under 2%. Ignoring it bounds the work.
_NEGLIGIBLE = 0.01
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Clusters:
    """Each array has an entry for each unit: a person, or whatever else has one score."""

    # Numbered from 0 without gaps, and through all strata. None if each unit is a cluster.
    cluster: np.ndarray | None
    # Numbered from 0 without gaps. Each has two clusters or more.
    stratum: np.ndarray
    # In the likelihood, and so times the frequencies.
    weights: np.ndarray
    # How many identical units each stands for. Without `cluster`, each of them is a cluster.
    frequencies: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of clusters in each stratum."""
        return np.bincount(self._strata, self._copies)

    @property
    def df(self) -> float:
        return float(self.sizes.sum() - len(self.sizes))

    def divided(self, units: np.ndarray, frequencies: np.ndarray) -> Self:
        """With each unit's copies in several groups, each given by its unit and its size."""
        return replace(
            self,
            cluster=None if self.cluster is None else self.cluster[units],
            stratum=self.stratum[units],
            weights=(self.weights / self.frequencies)[units] * frequencies,
            frequencies=frequencies,
        )

    def deviations(self, scores: np.ndarray) -> np.ndarray:
        """[cluster, free], from unweighted `scores` [unit, free]. `this.T @ this` is their sum's variance."""
        white, _, back = self._whitened(scores)
        totals = _sums(self._codes, self.weights[:, None] * white)
        stratum_means = _sums(self._strata, totals) / self.sizes[:, None]
        gaps = totals / self._copies[:, None] - stratum_means[self._strata]
        scale = (self.sizes / (self.sizes - 1))[self._strata]
        chosen, excess = self._excess_leverages(white, totals)
        remaining = np.eye(len(back)) - scale[chosen, None, None] * excess
        gaps[chosen] = np.linalg.solve(remaining, gaps[chosen, :, None])[..., 0]
        return np.sqrt(scale * self._copies)[:, None] * gaps @ back

    def lone_directions(self, scores: np.ndarray) -> np.ndarray:
        """[free, direction], orthonormal: those along which only one cluster has any score.

        That cluster's total is zero at the maximum, so differences between clusters show no error there.
        """
        white, forth, _ = self._whitened(scores)
        shares = self.weights / self.weights.sum()
        traces = np.bincount(self._codes, shares * (white**2).sum(axis=1)) / self._copies
        values, vectors = np.linalg.eigh(_scatters(self._codes, white, shares, np.flatnonzero(traces > 0.99)))
        return np.linalg.qr(forth @ vectors.mT[values > 1 - _ROUNDING].T)[0]

    def _excess_leverages(self, white: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The clusters for which it matters, and (J_g - J) H^-1 for each."""
        codes, weights, size = self._codes, self.weights, white.shape[1]
        masses = np.bincount(codes, weights)
        # About a cluster's own mean, or its error would pass for information. That loses one unit's worth
        # of scatter, which comes back as an average unit's. So a lone unit's leverage is its weight's share.
        centred = white - (totals / masses[:, None])[codes]
        lost = np.bincount(codes, weights**2 / self.frequencies) / masses * self._copies
        traces = np.bincount(codes, weights * (centred**2).sum(axis=1)) + size * lost
        usual = (np.bincount(self._strata, traces) / self.sizes)[self._strata]
        chosen = np.flatnonzero(np.maximum(traces / self._copies, usual) > _NEGLIGIBLE * weights.sum())

        def information(units: np.ndarray, clusters: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            restored = np.bincount(clusters, lost)[wanted, None, None] * np.eye(size)
            return _scatters(units, centred, weights, wanted) + restored

        strata, places = np.unique(self._strata[chosen], return_inverse=True)
        own = information(codes, np.arange(len(lost)), chosen) / self._copies[chosen, None, None]
        means = information(self.stratum, self._strata, strata) / self.sizes[strata, None, None]
        whole = centred.T * weights @ centred + lost.sum() * np.eye(size)
        return chosen, (own - means[places]) @ np.linalg.inv(whole)

    def _whitened(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With a mean square of I, in as many dimensions as they span; and the maps there and back."""
        squares = scores.T * (self.weights / self.weights.sum()) @ scores
        units = np.sqrt(np.where(squares.diagonal() > 0, squares.diagonal(), 1))
        values, vectors = np.linalg.eigh(squares / np.outer(units, units))
        roots, vectors = np.sqrt(values[values > _ROUNDING]), vectors[:, values > _ROUNDING]
        forth = vectors / roots / units[:, None]
        return scores @ forth, forth, (vectors * roots).T * units

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.arange(len(self.weights)) if self.cluster is None else self.cluster

    @cached_property
    def _strata(self) -> np.ndarray:
        """Of each cluster."""
        return self.stratum[np.unique(self._codes, return_index=True)[1]]

    @cached_property
    def _copies(self) -> np.ndarray:
        """Of each cluster."""
        return self.frequencies if self.cluster is None else np.ones(len(self._strata))


def _sums(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums


def _scatters(groups: np.ndarray, values: np.ndarray, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[wanted group, free, free]: weighted sums of outer products."""
    found = np.zeros((len(wanted), values.shape[1], values.shape[1]))
    for scatter, group in zip(found, wanted, strict=True):
        own = np.flatnonzero(groups == group)
        scatter += values[own].T * weights[own] @ values[own]
    return found
