"""From a rough start to the maximum of a one-class model, in few evaluations of the whole data."""

import numpy as np

from jaxcount.estimation.newton import climb
from jaxcount.estimation.objective import Nodes, Objective, Point

_SCORING_STEPS = 2
# How far one step may shrink or stretch a variance.
_LEAST_FACTOR, _MOST_FACTOR = 0.02, 25
_WORTH_ANOTHER = 0.3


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
    return climb(objective, objective.at(free, nodes), information / share if informative else None, tolerance)


def _scale_variances(objective: Objective, point: Point) -> Point:
    """Fisher scoring of the covariances. Far from them, Newton's steps in their Cholesky factors go astray."""
    layout = objective.layout
    for _ in range(_SCORING_STEPS if layout.model.effects and np.isfinite(point.loglik) else 0):
        params, moved = layout.params(point.free), 0.0
        for index, (block, entries) in enumerate(zip(layout.blocks, layout.loadings, strict=True)):
            if entries:
                stretch = _stretch(*(moment[..., 0] for moment in point.normal_approximation(index)))
                own, places = params[0, block.stop - len(entries) : block.stop], tuple(np.transpose(entries))
                loadings = np.zeros_like(stretch)
                loadings[places] = own
                own[:] = (loadings @ stretch)[places]
                moved = max(moved, np.abs(stretch - np.eye(len(stretch))).max())
        trial = objective.at(layout.free(params), point.nodes)
        if trial.loglik < point.loglik:
            break
        point = trial
        if moved < _WORTH_ANOTHER:
            break
    return point


def _stretch(modes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the covariance that standardised effects seem to have, where they should have I."""
    size = modes.shape[1]
    learned = (np.eye(size) - spreads).reshape(-1, size * size)
    centred = modes - modes.mean(axis=0)
    score = (centred.T @ centred).ravel() - learned.sum(axis=0)
    information = (learned.T @ learned).reshape((size,) * 4).swapaxes(1, 2).reshape(size * size, -1)
    change = np.linalg.solve(information + np.eye(size * size), score).reshape(size, size)
    factors, axes = np.linalg.eigh(np.eye(size) + change)
    return np.linalg.cholesky(axes * np.clip(factors, _LEAST_FACTOR, _MOST_FACTOR) @ axes.T)
