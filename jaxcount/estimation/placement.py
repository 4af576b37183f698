"""Where each site's nodes lie: on normals that have the means and covariances of its posterior's peaks.

The nodes find those from the values and gradients on themselves, and stand still once they are near. With
several peaks, each normal integrates the share of the posterior that their mixture assigns to it.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxcount.likelihood.quadrature import gauss_hermite

# Nodes show the posterior's moments unless it is narrower than this, in their own variances.
_RESOLVED = 0.3
# The logarithm of a share of the posterior that does not matter.
_NEGLIGIBLE = -11.0
# In SDs of a known peak: beyond this, a point is another.
_APART = 2.5
_MOST_PEAKS = 5


class Grid(NamedTuple):
    """A product rule: standard nodes [node, factor], its weights for any function, and those for a normal."""

    nodes: np.ndarray
    log_weights: np.ndarray
    normal: np.ndarray


@cache
def product_grid(count: int, dimension: int) -> Grid:
    rule = gauss_hermite(count, fixed=True)
    digits = np.array(list(itertools.product(range(count), repeat=dimension)))
    nodes, log_weights = rule.nodes[digits], rule.log_weights[digits].sum(axis=1)
    return Grid(nodes, log_weights, np.exp(log_weights - (nodes**2).sum(axis=1) / 2))


class Placement(NamedTuple):
    """Each array leads with [peak, site]. Nodes are at `centre + root @ node`, and run through the peaks."""

    centre: np.ndarray
    root: np.ndarray
    log_share: np.ndarray

    @classmethod
    def on_prior(cls, sites: int, size: int) -> "Placement":
        return cls(np.zeros((1, sites, size)), np.tile(np.eye(size), (1, sites, 1, 1)), np.zeros((1, sites)))

    def factors(self, grid: Grid) -> np.ndarray:
        """[node, site, factor]"""
        return np.concatenate(self.centre[:, None] + np.einsum("msde,qe->mqsd", self.root, grid.nodes))

    def log_weights(self, grid: Grid) -> np.ndarray:
        """[node, site], with the prior's density."""
        factors, volumes = self.factors(grid), np.linalg.slogdet(self.root)[1]
        own = grid.log_weights[:, None] + volumes[:, None]
        if len(own) > 1:
            densities = (self.log_share - volumes)[:, None] - self._distances(factors) ** 2 / 2
            shares = (densities - np.logaddexp.reduce(densities, axis=0)).reshape(len(own), *own.shape)
            own = own + shares[range(len(own)), range(len(own))]
        return np.concatenate(own) - (factors**2).sum(axis=2) / 2

    def following(self, grid: Grid, masses: np.ndarray, changes: np.ndarray, tolerance: float) -> "Placement":
        """After `changes` [node, site] of the log `masses`, to first order; where that is a long way."""
        chances, changes = self._within_peaks(masses)[0], self._by_peak(changes)
        changes = changes - (chances * changes).sum(axis=1, keepdims=True)
        means = (chances * (1 + changes)).mT @ grid.nodes
        is_far = np.abs(means).max(axis=2, keepdims=True) > tolerance
        moves = np.clip(times(self.root, np.nan_to_num(means)), -2, 2)
        return self._replace(centre=self.centre + is_far * moves)

    def improved(
        self, grid: Grid, masses: np.ndarray, slopes: np.ndarray, tolerance: float, reach: np.ndarray
    ) -> "Placement | None":
        """None if all nodes are within the `tolerance`.

        `masses` [node, site] are the posterior's logarithms, and `slopes` [node, site, factor] their
        gradients. No step is longer than 1 after `reach` [any, factor] has multiplied it.
        """
        chances, log_share = self._within_peaks(masses)
        mean = chances.mT @ grid.nodes
        gaps = grid.nodes[:, None] - mean[:, None]
        variances, axes = np.linalg.eigh(np.einsum("mqs,mqsd,mqse->msde", chances, gaps, gaps))
        shift = np.abs(mean).max(axis=2)
        misfit = np.maximum(shift, 1.5 * np.abs(variances - 1).max(axis=2))
        misfit = np.maximum(misfit, np.abs(log_share - self.log_share) / 4)
        is_resolved = (variances[..., 0] > _RESOLVED) & (shift < 1)
        if not (is_off := (~is_resolved | (misfit > tolerance)) & (log_share > _NEGLIGIBLE)).any():
            return None
        roots = self.root @ (axes * np.sqrt(np.abs(variances))[..., None, :])
        matched = Placement(self.centre + times(self.root, mean), roots, log_share)
        choices = zip(
            self, matched, (*self._newton(grid, self._by_peak(slopes), reach), log_share), strict=True
        )
        chosen = (is_off * (2 - is_resolved), *np.indices(is_off.shape))
        return Placement(*(np.array(own)[chosen] for own in choices))

    def with_peaks(self, points: np.ndarray, heights: np.ndarray) -> "Placement | None":
        """With those of the `points` [point, site, factor] that are new peaks; None if no site has one.

        Their `heights` [point, site] are logarithms, against that of the first peak.
        """
        found, sites = self, np.arange(heights.shape[1])
        while len(found.centre) < _MOST_PEAKS:
            is_new = (found._distances(points).min(axis=0) > _APART) & (heights > _NEGLIGIBLE)
            if not is_new.any():
                break
            best, has_one = np.where(is_new, heights, -np.inf).argmax(axis=0), is_new.any(axis=0)
            # The other sites get a copy of their first peak, with no share.
            centre = np.where(has_one[:, None], points[best, sites], self.centre[0])
            new = centre, self.root[0], np.where(has_one, heights[best, sites], 3 * _NEGLIGIBLE)
            found = Placement(
                *(np.concatenate([old, own[None]]) for old, own in zip(found, new, strict=True))
            )
        return None if found is self else found

    def _newton(self, grid: Grid, slopes: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A step with the slope and the curvature averaged over the nodes (Opper and Archambeau 2009)."""
        curvature = np.einsum("q,mqsd,qe->msde", grid.normal, slopes, grid.nodes) @ np.linalg.inv(self.root)
        precisions, axes = np.linalg.eigh(-(curvature + curvature.mT) / 2)
        # Never wider than the prior, and never so narrow that the root cannot be inverted.
        root = axes / np.sqrt(np.clip(precisions, 1, 1e14))[..., None, :]
        step = times(root @ root.mT, np.tensordot(grid.normal, slopes, (0, 1)))
        return self.centre + shortened(step, reach), root

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """[peak, point, site], in each peak's SDs."""
        gaps = np.einsum("msde,mqse->mqsd", np.linalg.inv(self.root), points - self.centre[:, None])
        return np.linalg.norm(gaps, axis=-1)

    def _within_peaks(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chances [peak, node, site] given each peak, and the logarithm of its share."""
        masses = np.maximum(self._by_peak(masses) - np.logaddexp.reduce(masses, axis=0), -1e300)
        peaks = masses.max(axis=1, keepdims=True)
        totals = (chances := np.exp(masses - peaks)).sum(axis=1, keepdims=True)
        return chances / totals, np.maximum(peaks + np.log(totals), 3 * _NEGLIGIBLE)[:, 0]

    def _by_peak(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.centre), -1, *values.shape[1:])


def shortened(steps: np.ndarray, reach: np.ndarray) -> np.ndarray:
    return steps / np.maximum(np.abs(steps @ reach.T).max(axis=-1, keepdims=True), 1)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]
