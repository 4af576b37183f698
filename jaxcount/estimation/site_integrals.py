"""The log-likelihood of persons within sites: for each site, an integral of its persons' likelihoods.

Given a site's factors, its persons have the model within a site, at params that are shifted in proportion.
So with u = (1, factors), those params are `sum(u[a] * (origins[a] + bases[a] @ free))`.
"""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from jaxcount.estimation.chunks import Chunks
from jaxcount.estimation.devices import Device
from jaxcount.estimation.evaluators import Request, evaluate_all
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.placement import Placement, product_grid, shortened, times
from jaxcount.estimation.rules import LEAST_SITE_NODES, Nodes
from jaxcount.likelihood.mixture import Evaluation
from jaxcount.model.layout import Layout
from jaxcount.model.samples import Sample
from jaxcount.model.sites import site_map

_MOST_PASSES, _STEPS_TO_A_PEAK = 15, 4
# In a factor's SDs: no other peak is so far from the first.
_FARTHEST = 8.0
# In standardised params: the longest step of a site's nodes, and the longest move that they follow.
_LONGEST_STEP, _LONGEST_FOLLOWED = 2.0, 0.5


@dataclass(frozen=True)
class SiteIntegrals:
    free: np.ndarray
    nodes: Nodes
    placement: Placement
    # These lead with [node, site]: the factors; the logarithm of each node's part of the site's likelihood,
    # without constants; its slopes in the factors; and the scores in the free parameters, given the factors.
    factors: np.ndarray
    masses: np.ndarray
    slopes: np.ndarray
    scores: np.ndarray
    # For each node and chunk.
    results: list[list[Evaluation]]

    @cached_property
    def logliks(self) -> np.ndarray:
        return np.logaddexp.reduce(self.masses, axis=0)

    @cached_property
    def chances(self) -> np.ndarray:
        """[node, site]"""
        return np.exp(self.masses - np.nan_to_num(self.logliks))

    @property
    def site_scores(self) -> np.ndarray:
        return np.einsum("qs,qsf->sf", self.chances, self.scores)

    @property
    def means(self) -> np.ndarray:
        """[site, factor]"""
        return np.einsum("qs,qsd->sd", self.chances, self.factors)

    @property
    def mean_slopes(self) -> np.ndarray:
        """[site, factor, free]: the slope of a posterior mean is its covariance with the score."""
        return np.einsum("qs,qsd,qsf->sdf", self.chances, self.factors - self.means, self.scores)


@dataclass
class _Memory:
    """Of one climb: by the count of the sites' nodes, the last integrals."""

    last: dict[int, SiteIntegrals] = field(default_factory=dict)
    evaluations: int = 0


class SiteIntegrator(Objective):
    """With one node for the sites, they are left out."""

    def __init__(self, layout: Layout, sample: Sample, device: Device, chunks: Chunks) -> None:
        super().__init__(layout, sample, device, chunks)
        self._site, self._memory = np.asarray(sample.site), _Memory()
        self._is_warm = False
        self._site_constants = np.bincount(self._site, sample.weights * chunks.constants)
        # A tile's first person is real unless all are padding, which weighs nothing in any site.
        self._tile_sites = [self._site[chunk.persons.reshape(chunk.tiles, -1)[:, 0]] for chunk in chunks.each]
        tiles = np.concatenate(self._tile_sites)
        self._by_site = np.argsort(tiles, kind="stable")
        self._firsts = np.searchsorted(tiles[self._by_site], np.arange(sample.sites))

        raw = np.concatenate([layout.raw(np.zeros((1, layout.n_free))), np.moveaxis(layout.raw_basis, -1, 0)])
        maps = site_map(layout.model, layout.slots.values(raw))
        shifts = np.einsum("fed,ekp->dkpf", maps, self._with_room(layout.site_directions))
        self._origins = np.concatenate([chunks.params.origin[None], shifts[..., 0]])
        self._bases = np.concatenate([chunks.params.basis[None], shifts[..., 1:]])

    @property
    def weights(self) -> np.ndarray:
        return np.ones(self.sample.sites)

    def warmed(self) -> Self:
        warm = copy(self)
        warm._memory, warm._is_warm = _Memory(), True
        return warm

    @property
    def evaluations(self) -> int:
        return self._memory.evaluations

    def thinned(self) -> None:
        return None

    def _integrate(self, free: np.ndarray, nodes: Nodes, tolerance: float) -> SiteIntegrals:
        model, count = self.layout.model, nodes[-1]
        tolerance *= np.sqrt(count / LEAST_SITE_NODES)
        if earlier := self._guide(free, count):
            if earlier.nodes == nodes and np.array_equal(earlier.free, free):
                return self._settled(earlier, tolerance)
            grid, changes = (
                product_grid(earlier.nodes[-1], model.site_factors),
                earlier.scores @ (free - earlier.free),
            )
            placement = earlier.placement.following(grid, earlier.masses, changes, tolerance / 2)
            results = earlier.results if earlier.nodes[-1] == count else None
            return self._settled(self._on_nodes(free, nodes, placement, results), tolerance)
        prior = Placement.on_prior(self.sample.sites, model.site_factors)
        found = self._settled(self._on_nodes(free, nodes, prior, None), tolerance)
        if count > 1 and model.classes > 1 and model.site_effects and (more := self._other_peaks(found)):
            return self._settled(self._on_nodes(free, nodes, more, None), tolerance)
        return found

    def _guide(self, free: np.ndarray, count: int) -> SiteIntegrals | None:
        """An earlier evaluation, if it shows the way."""
        model, last = self.layout.model, self._memory.last
        if model.classes == 1 and not model.inflation_parts:
            return last.get(count) or (last[max(last)] if min(count, max(last, default=1)) > 1 else None)
        # Where a posterior can have several peaks, a new rule or a far move looks for them all again.
        earlier = last.get(count)
        return earlier if earlier and np.abs(free - earlier.free).max() <= _LONGEST_FOLLOWED else None

    def _settled(self, found: SiteIntegrals, tolerance: float) -> SiteIntegrals:
        grid = product_grid(found.nodes[-1], self.layout.model.site_factors)
        for number in range(_MOST_PASSES if found.nodes[-1] > 1 else 0):
            # Nodes may swing between two places, so later passes ask less and move less.
            patience = 1 + max(number - 3, 0) / 2
            limits = tolerance * patience, self._reach(found.free) * patience
            is_finite = np.isfinite(found.logliks).all()
            if not (
                better := is_finite and found.placement.improved(grid, found.masses, found.slopes, *limits)
            ):
                break
            found = self._on_nodes(found.free, found.nodes, better, found.results)
        return found

    def _on_nodes(
        self, free: np.ndarray, nodes: Nodes, placement: Placement, earlier: list[list[Evaluation]] | None
    ) -> SiteIntegrals:
        grid = product_grid(nodes[-1], self.layout.model.site_factors)
        factors = placement.factors(grid)
        results = self._run(self._params(free, factors), nodes, earlier)
        heights, slopes, scores = self._at_factors(free, factors, results)
        masses = heights + placement.log_weights(grid)
        return SiteIntegrals(free, nodes, placement, factors, masses, slopes, scores, results)

    def _at_factors(
        self, free: np.ndarray, factors: np.ndarray, results: list[list[Evaluation]]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By node and site: the log-likelihood, the log posterior's slopes in the factors, and the scores."""
        logliks = np.array([self._sum_tiles(self._tile_logliks(own)) for own in results])
        gradients = self._gradients(results)
        is_lost = ~np.isfinite(logliks + gradients.sum(axis=(2, 3)))
        logliks[is_lost], gradients[is_lost] = -np.inf, 0
        slopes = np.tensordot(gradients, self._shifts(free), ((2, 3), (1, 2))) - factors
        scores = np.tensordot(gradients, self._bases, ((2, 3), (1, 2)))
        return logliks, slopes, np.einsum("qsa,qsaf->qsf", with_ones(factors), scores)

    def _other_peaks(self, found: SiteIntegrals) -> Placement | None:
        """A site's outcomes may be of one class, or of another with a site effect that makes up the gap."""
        free, model, (centre, root, _) = found.free, self.layout.model, found.placement
        size, logits = len(model.site_effects), len(self.layout.coefficients["membership"])
        params = self._params(free, np.zeros(model.site_factors))[: model.classes, :-logits]
        gaps = (params[:, None] - params)[~np.eye(model.classes, dtype=bool)]
        moves = np.linalg.lstsq(self._shifts(free)[:size, 0, :-logits].T, gaps.T)[0].T
        moves = np.pad(moves, ((0, 0), (0, model.site_factors - size)))
        points = (
            centre
            + np.vstack([np.zeros(model.site_factors), moves[np.abs(moves).max(axis=1) < _FARTHEST]])[:, None]
        )
        if len(points) == 1 or not np.isfinite(found.logliks).all():
            return None
        results, best, highest = None, points, np.full(points.shape[:2], -np.inf)
        for _ in range(_STEPS_TO_A_PEAK):
            results = self._run(self._params(free, points), found.nodes, results)
            logliks, slopes, _ = self._at_factors(free, points, results)
            heights = logliks - (points**2).sum(axis=2) / 2
            best, highest = (
                np.where((heights > highest)[..., None], points, best),
                np.maximum(heights, highest),
            )
            points = points + shortened(times(root @ root.mT, slopes), self._reach(free))
        return found.placement.with_peaks(best[1:], highest[1:] - highest[0])

    def _shifts(self, free: np.ndarray) -> np.ndarray:
        """[factor, class, parameter]"""
        return (self._origins + self._bases @ free)[1:]

    def _reach(self, free: np.ndarray) -> np.ndarray:
        return self._shifts(free).reshape(self.layout.model.site_factors, -1).T / _LONGEST_STEP

    def _params(self, free: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """[node, site, class, parameter]"""
        return np.tensordot(with_ones(factors), self._origins + self._bases @ free, 1)

    def _run(
        self,
        params: np.ndarray,
        nodes: Nodes,
        earlier: list[list[Evaluation]] | None,
        order: str = "first_order",
    ) -> list[list[Evaluation]]:
        """For each node and chunk. The search for the persons' modes begins at the `earlier` ones."""
        chunks = self._chunks.each
        # Where a person's posterior can have two peaks, the one found must not depend on earlier calls.
        if earlier is None or (self.layout.model.inflation_parts and order == "first_order"):
            modes = [[chunk.zero_modes for chunk in chunks]] * len(params)
        else:
            modes = [[result.modes for result in own] for own in earlier]
        calls = [
            (getattr(chunk, order), chunk.data, Request(0, at_node[sites], start))
            for at_node, own in zip(params, modes, strict=True)
            for chunk, sites, start in zip(chunks, self._tile_sites, own, strict=True)
        ]
        results = evaluate_all(calls, nodes[:-1], self._chunks.workers_for(nodes[:-1]))
        return [results[first : first + len(chunks)] for first in range(0, len(results), len(chunks))]

    def _tile_logliks(self, results: list[Evaluation]) -> list[np.ndarray]:
        pairs = zip(results, self._chunks.each, strict=True)
        return [(own.loglik * chunk.weights).reshape(chunk.tiles, -1).sum(axis=1) for own, chunk in pairs]

    def _gradients(self, results: list[list[Evaluation]]) -> np.ndarray:
        """[node, site, class, parameter]"""
        return np.array([self._sum_tiles([own.gradient for own in of_node]) for of_node in results])

    def _sum_tiles(self, values: list[np.ndarray]) -> np.ndarray:
        """[site, ...], from each chunk's [tile, ...]."""
        return np.add.reduceat(np.concatenate(values)[self._by_site], self._firsts)

    def _with_room(self, directions: np.ndarray) -> np.ndarray:
        return np.pad(directions, ((0, 0), (0, self.room - directions.shape[1]), (0, 0)))


def with_ones(factors: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones_like(factors[..., :1]), factors], axis=-1)
