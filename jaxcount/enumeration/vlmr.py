"""The Vuong-Lo-Mendell-Rubin test. Its p-values are not uniform under the null (Vermunt 2024)."""

import numpy as np

from jaxcount.estimation.solution import Solution
from jaxcount.inference.estimates import FLAT

_TERMS = 20_000


def vlmr_p_value(fewer: Solution, more: Solution, score_weights: np.ndarray) -> float:
    """Vuong (1989, Theorem 3.3): twice the likelihood ratio is a weighted sum of chi-squares."""
    curvatures = (more.summit.curvature, fewer.summit.curvature)
    # Its reference needs many independent units, and the same ones in both models.
    if more.objective.layout.model.site or not all(
        np.isfinite(curvature.information).all() for curvature in curvatures
    ):
        return np.nan
    influences, signs = [], []
    for sign, curvature in zip((1, -1), curvatures, strict=True):
        values, vectors = np.linalg.eigh(curvature.information)
        kept = values > FLAT
        influences.append(curvature.scores @ vectors[:, kept] / np.sqrt(values[kept]))
        signs += [sign] * kept.sum()
    root = np.asarray(np.linalg.qr(np.sqrt(score_weights)[:, None] * np.hstack(influences), mode="r"))
    statistic = 2 * (more.summit.point.loglik - fewer.summit.point.loglik)
    return weighted_chi_square_tail(np.linalg.eigvalsh(root * signs @ root.T), statistic)


def weighted_chi_square_tail(weights: np.ndarray, value: float) -> float:
    """By inverting the characteristic function with the midpoint rule (Davies 1973)."""
    reach = abs(weights.sum()) + 60 * np.abs(weights).max() + 10 * np.linalg.norm(weights)
    if abs(value) >= reach:
        return float(value <= 0)
    halves = np.arange(_TERMS) + 0.5
    frequencies = halves * np.pi / reach
    scaled = 2 * np.outer(weights, frequencies)
    angles = np.arctan(scaled).sum(axis=0) / 2 - frequencies * value
    sizes = np.exp(-np.log1p(scaled**2).sum(axis=0) / 4)
    return float(np.clip(0.5 + np.sum(sizes * np.sin(angles) / halves) / np.pi, 0, 1))
