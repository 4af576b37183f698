"""Where each site's nodes lie: on the normal that has the mean and covariance of its factors' posterior.

The nodes find that normal from the values and gradients on themselves, and stand still once they are near.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxcount.likelihood.quadrature import gauss_hermite

# Nodes show the posterior's moments unless it is narrower than this, in their own variances.
_RESOLVED = 0.3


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
    """For each site, nodes are at `centre + root @ node`."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def on_prior(cls, sites: int, dimension: int) -> "Placement":
        return cls(np.zeros((sites, dimension)), np.tile(np.eye(dimension), (sites, 1, 1)))

    def factors(self, grid: Grid) -> np.ndarray:
        """[node, site, factor]"""
        return self.centre + np.einsum("sde,qe->qsd", self.root, grid.nodes)

    def log_weights(self, grid: Grid) -> np.ndarray:
        """[node, site], with the prior's density."""
        volume = np.linalg.slogdet(self.root)[1]
        return grid.log_weights[:, None] + volume - (self.factors(grid) ** 2).sum(axis=2) / 2

    def following(self, means: np.ndarray, tolerance: float) -> "Placement":
        """With the centres at `means`, where those are more than `tolerance` SDs away."""
        gaps = np.linalg.solve(self.root, (means - self.centre)[..., None])[..., 0]
        is_far = np.abs(gaps).max(axis=1, keepdims=True) > tolerance
        return self._replace(centre=np.where(is_far, means, self.centre))

    def improved(
        self, grid: Grid, chances: np.ndarray, slopes: np.ndarray, tolerance: float, reach: np.ndarray
    ) -> "Placement | None":
        """None if every site's nodes are within the `tolerance`.

        `chances` [node, site] are the posterior's, and `slopes` [node, site, factor] those of its logarithm.
        No step is longer than 1 after `reach` [any, factor] has multiplied it.
        """
        mean = chances.T @ grid.nodes
        gaps = grid.nodes[:, None] - mean
        variances, axes = np.linalg.eigh(np.einsum("qs,qsd,qse->sde", chances, gaps, gaps))
        misfit = np.maximum(np.abs(mean).max(axis=1), 1.5 * np.abs(variances - 1).max(axis=1))
        is_resolved = (variances[:, 0] > _RESOLVED) & (np.abs(mean).max(axis=1) < 1)
        if not (is_off := ~is_resolved | (misfit > tolerance)).any():
            return None
        matched = Placement(
            self.centre + (self.root @ mean[..., None])[..., 0],
            self.root @ (axes * np.sqrt(np.abs(variances))[:, None]),
        )
        choices = zip(self, matched, self._newton(grid, slopes, reach), strict=True)
        which = is_off * (2 - is_resolved)
        return Placement(*(np.array(own)[which, np.arange(len(which))] for own in choices))

    def _newton(self, grid: Grid, slopes: np.ndarray, reach: np.ndarray) -> "Placement":
        """A step with the slope and the curvature averaged over the nodes (Opper and Archambeau 2009)."""
        curvature = np.einsum("q,qsd,qe->sde", grid.normal, slopes, grid.nodes) @ np.linalg.inv(self.root)
        precisions, axes = np.linalg.eigh(-(curvature + curvature.mT) / 2)
        # Never wider than the prior, and never so narrow that the root cannot be inverted.
        root = axes / np.sqrt(np.clip(precisions, 1, 1e14))[:, None]
        step = (root @ root.mT @ np.tensordot(grid.normal, slopes, 1)[..., None])[..., 0]
        lengths = np.abs(step @ reach.T).max(axis=1, keepdims=True)
        return Placement(self.centre + step / np.maximum(lengths, 1), root)
