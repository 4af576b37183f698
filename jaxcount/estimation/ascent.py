"""From a rough start to the maximum of a one-class model, in few evaluations of the whole data."""

import numpy as np

from jaxcount.estimation.newton import climb
from jaxcount.estimation.objective import Objective, Point
from jaxcount.estimation.rules import Nodes

# How far one step may shrink or stretch a variance.
_LEAST_FACTOR, _MOST_FACTOR = 0.02, 25


def ascend(objective: Objective, free: np.ndarray, nodes: Nodes, tolerance: float) -> Point:
    thinned = objective.thinned()
    if thinned is None:
        return climb(objective, _scale_variances(objective, objective.at(free, nodes)), None, tolerance)
    # On large data, a few of the persons lead most of the way, and show the curvature there.
    thin, share = thinned
    free = ascend(thin, free, nodes, tolerance=1).free
    information = thin.curvature(free, nodes).information
    # They may lack something that the others have, such as a rare level.
    informative = np.isfinite(information).all() and (np.linalg.eigvalsh(information) > 1).all()
    guide = information / share if informative else None
    return climb(objective, objective.at(free, nodes), guide, tolerance)


def _scale_variances(objective: Objective, point: Point) -> Point:
    """One step of Fisher scoring. Far from the covariances, Newton's steps in their factors go astray."""
    layout = objective.layout
    if not layout.model.effects or not np.isfinite(point.loglik):
        return point
    params = layout.params(point.free)
    for index, (block, entries) in enumerate(zip(layout.blocks, layout.loadings, strict=True)):
        if entries:
            stretch = _stretch(*point.normal_approximation(index))
            own, places = params[0, block.stop - len(entries) : block.stop], tuple(np.transpose(entries))
            loadings = np.zeros_like(stretch)
            loadings[places] = own
            own[:] = (loadings @ stretch)[places]
    trial = objective.at(layout.free(params), point.nodes)
    return trial if trial.loglik > point.loglik else point


def _stretch(modes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the covariance that the standardised effects seem to have."""
    size = modes.shape[1]
    learned = (np.eye(size) - spreads).reshape(-1, size * size)
    centred = modes - modes.mean(axis=0)
    score = (centred.T @ centred).ravel() - learned.sum(axis=0)
    information = (learned.T @ learned).reshape((size,) * 4).swapaxes(1, 2).reshape(size * size, -1)
    change = np.linalg.solve(information + np.eye(size * size), score).reshape(size, size)
    factors, axes = np.linalg.eigh(np.eye(size) + change)
    return np.linalg.cholesky(axes * np.clip(factors, _LEAST_FACTOR, _MOST_FACTOR) @ axes.T)
