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


def align(posteriors: np.ndarray, weights: np.ndarray, kinds: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """Orders [solution, class] that give all the classes of the most typical solution; and which that is.

    `posteriors` is [solution, person, class], and `kinds` is as in `Restrictions`.
    """

    def orders(target: int) -> np.ndarray:
        return np.array([_order(posteriors[target], own, weights, kinds) for own in posteriors])

    aligned = np.take_along_axis(posteriors, orders(0)[:, None], axis=2)
    typical = int((np.abs(aligned - np.median(aligned, axis=0)).sum(axis=2) @ weights).argmin())
    return orders(typical), typical


def agreement(one: np.ndarray, other: np.ndarray, weights: np.ndarray) -> float:
    """Of two posteriors: the least share of its members that a class has in both (Dice's coefficient)."""
    # So that two empty classes agree.
    least = 1e-6 * weights.sum()
    return float(np.min((weights @ np.minimum(one, other) + least) / (weights @ (one + other) / 2 + least)))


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
