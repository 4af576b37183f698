"""Which classes of one solution are which of another."""

from collections.abc import Sequence

import numpy as np

# With less in common than this, two classes are not taken to be the same one.
SAME_CLASS = 0.75


def best_order(overlap: np.ndarray) -> np.ndarray:
    """For each row its column, such that their total is highest."""
    # Slow to import, and few fits need it.
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(overlap, maximize=True)[1]


def align(
    posteriors: np.ndarray, weights: np.ndarray, kinds: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Orders [solution, class] that give all the classes of the most typical one; and their agreement.

    `posteriors` is [solution, person, class], and `kinds` is as in `Restrictions`. A class's agreement is
    the share of its members that the typical solution's class has too (Dice's coefficient).
    """

    def matched(target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        orders = np.array([_order(target, own, weights, kinds) for own in posteriors])
        return orders, np.take_along_axis(posteriors, orders[:, None], axis=2)

    _, aligned = matched(posteriors[0])
    typical = posteriors[(np.abs(aligned - np.median(aligned, axis=0)).sum(axis=2) @ weights).argmin()]
    orders, aligned = matched(typical)
    # A millionth of the sample is added, so that two empty classes agree.
    shared, sizes = (
        weights @ one + 1e-6 * weights.sum()
        for one in (np.minimum(aligned, typical), (aligned + typical) / 2)
    )
    return orders, shared / sizes


def _order(
    target: np.ndarray, own: np.ndarray, weights: np.ndarray, kinds: Sequence[np.ndarray]
) -> np.ndarray:
    """Within each set of classes, and only among those that can change places."""
    shape = tuple(map(len, kinds))
    cells, numbers = np.arange(own.shape[1]).reshape(shape), np.indices(shape).reshape(len(shape), -1)
    for axis, kind in enumerate(kinds):
        members = numbers[axis][:, None] == np.arange(len(kind))
        overlap = (target @ members).T * weights @ (own @ members)
        cells = cells.take(best_order(np.where(kind[:, None] == kind, overlap, -np.inf)), axis)
    return cells.ravel()
