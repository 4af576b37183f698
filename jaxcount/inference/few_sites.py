"""Errors that allow for there being few sites.

Maximum likelihood divides the sites' squared effects by their number, though some went into estimating means.
What rests on comparing sites gets those degrees of freedom back, and a t reference on the rest. In a balanced
normal trial that is the exact t test on the sites' means, while comparisons within sites keep their z.
"""

import numpy as np


def between_and_within(
    root: np.ndarray, information: np.ndarray, of_sites: np.ndarray, sites: int, factors: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The covariance's new root, that of its part between sites, and the degrees of freedom of that part.

    `information` is that from comparing sites, and `of_sites` has the slopes of their variance parameters.
    """
    _, sizes, directions = np.linalg.svd(of_sites @ root, full_matrices=False)
    directions = directions[sizes > 1e-9]
    variances = directions.T @ directions
    others = np.eye(len(root)) - variances
    shares, axes = np.linalg.eigh(others @ root.T @ np.nan_to_num(information) @ root @ others + variances)
    shares = shares.clip(0, 1)
    df = max(sites - (shares.sum() - len(directions)) / factors, 1.0)
    return (
        root @ axes * np.sqrt(1 + shares * (sites / df - 1)),
        root @ axes * np.sqrt(shares * sites / df),
        float(df),
    )
