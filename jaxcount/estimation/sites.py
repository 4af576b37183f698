"""The log-likelihood of a model with sites, and its information, from the sites' integrals."""

from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from jaxcount.estimation.objective import Curvature, Point
from jaxcount.estimation.rules import Nodes
from jaxcount.estimation.site_integrals import SiteIntegrals, SiteIntegrator, with_ones
from jaxcount.model.sites import site_map

# How far five nodes may be off, in their SDs: while climbing, and for the information. In a large site,
# that is a small difference of large terms.
_NEAR, _VERY_NEAR = 0.3, 0.05
# Of a log-likelihood, as nodes move.
_NOISE = 1e-3


@dataclass(frozen=True)
class SitePoint(Point):
    integrals: SiteIntegrals
    # Each person's.
    site: np.ndarray
    site_constants: np.ndarray

    @cached_property
    def logliks(self) -> np.ndarray:
        return self.integrals.logliks + self.site_constants

    @cached_property
    def posterior(self) -> np.ndarray:
        given = [self.chunks.by_person(own, attrgetter("posterior")) for own in self.integrals.results]
        mixed = np.einsum("qi,qik->ik", self.integrals.chances[:, self.site], np.nan_to_num(given))
        return mixed[:, : self.chunks.model.classes]


class SiteObjective(SiteIntegrator):
    def at(self, free: np.ndarray, nodes: Nodes) -> SitePoint:
        found = self._integrate(free, nodes, _NEAR)
        gradient, loglik = found.site_scores.sum(axis=0), float(found.logliks.sum() + self._constant)
        if not (np.isfinite(loglik) and np.isfinite(gradient).all()):
            loglik = -np.inf
        elif self._is_warm:
            self._memory.last[nodes[-1]] = found
        self._memory.evaluations += 1
        central, rounding = found.results[len(found.results) // 2], self._rounding + _NOISE
        return SitePoint(
            free,
            nodes,
            loglik,
            gradient,
            rounding,
            self._chunks,
            central,
            found,
            self._site,
            self._site_constants,
        )

    def curvature(self, free: np.ndarray, nodes: Nodes) -> Curvature:
        """Louis's formula again: the information given the factors, less the variance of the scores."""
        found, model = self._integrate(free, nodes, _VERY_NEAR), self.layout.model
        gaps = np.concatenate((found.scores - found.site_scores) * np.sqrt(found.chances)[..., None])
        information = -gaps.T @ gaps
        logits = len(self.layout.coefficients["membership"])
        bases, logit_bases = np.split(self._bases, [-logits], axis=2)
        membership = self.layout.membership_design(self.sample)
        masses, means, squares = (np.zeros(()) for _ in range(3))
        for factors, chances, first in zip(found.factors, found.chances, found.results, strict=True):
            u = with_ones(factors)
            (results,) = self._run(self._params(free, factors[None]), nodes, [first], "second_order")
            weights = np.einsum("s,sa,sb->abs", chances, u, u)
            summed = np.tensordot(
                weights, np.nan_to_num(self._sum_tiles([own.hessians for own in results])), 1
            )
            information -= (bases.mT[:, None] @ summed @ bases).sum(axis=(0, 1, 2))
            if model.classes > 1:
                own = u[self._site].T[:, None, :, None]
                scores = np.nan_to_num(self._chunks.by_person(results, attrgetter("scores"))).swapaxes(0, 1)
                of_classes, of_logits = (
                    (own * (scores @ bases)).sum(0),
                    (own * (membership @ logit_bases)).sum(0),
                )
                weights = self.sample.weights * chances[self._site]
                information += self._of_classes(results, of_classes, of_logits, weights)[0]
            # A class that the data rule out keeps the nodes' own chances.
            posterior = self._chunks.by_person(results, attrgetter("posterior"))[:, : model.classes] + 1e-200
            mass, (mean, covariance) = (
                (chances[self._site, None] * posterior)[..., None],
                self._effect_moments(results),
            )
            masses, means = masses + mass, means + mass * np.nan_to_num(mean)
            squares = squares + mass[..., None] * np.nan_to_num(
                covariance + mean[..., None] * mean[:, :, None]
            )
        means = means / masses
        moments = means, squares / masses[..., None] - means[..., None] * means[:, :, None]
        scores, between = found.site_scores, partial(self._information_between, free, nodes, found.means)
        return Curvature((information + information.T) / 2, lambda: scores, lambda: moments, between)

    def _information_between(self, free: np.ndarray, nodes: Nodes, factors: np.ndarray) -> np.ndarray:
        """[free, free]: the part that comes from comparing sites, which fixed site effects would take away.

        With H the curvature of a site's log-likelihood in its effects, C that between those and the
        parameters, and V their covariance, it is the sum of C' inverse(H + H V H) C.
        """
        layout, size, step = self.layout, len(self.layout.model.site_effects), 1e-4
        maps = site_map(layout.model, layout.slots.values(layout.raw(free)))
        # Along unit effects, which unlike the factors stay in view where a variance is zero.
        units = np.eye(*maps.shape)
        if layout.model.has_site_logits:
            units[size:, size] = maps[size:, size] / (np.linalg.norm(maps[size:, size]) or 1)
        directions = self._with_room(np.tensordot(units.T, layout.site_directions, 1))
        lengths = np.linalg.norm(directions, axis=(1, 2)) + 1e-12
        directions, loadings = directions / lengths[:, None, None], lengths[:, None] * (units.T @ maps)
        centre = self._params(free, factors[None])
        params = np.concatenate([centre, centre + step * directions[:, None]])
        here, *moved = self._gradients(self._run(params, nodes, None))
        changes = (here - np.array(moved)) / step
        crossed = np.einsum("dskp,kpf->sdf", changes, self._bases[0])
        own = np.einsum("dskp,ekp->sde", changes, directions)
        curvatures, axes = np.linalg.eigh((own + own.mT) / 2)
        # A site may say nothing of an effect, as when all its persons have one treatment.
        root = (
            axes
            / np.sqrt(np.where(curvatures > 1e-3 * np.abs(curvatures).mean(), curvatures, np.inf))[:, None]
        )
        spread = (axes * np.sqrt(np.maximum(curvatures, 0))[:, None]).mT @ loadings
        whitened = root.mT @ crossed
        return (whitened.mT @ np.linalg.solve(np.eye(len(loadings)) + spread @ spread.mT, whitened)).sum(
            axis=0
        )
