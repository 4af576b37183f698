"""Coordinates in which any single SD or correlation can be held, where a Cholesky factor's entries cannot.

Each SD is the square of its coordinate, so that its sign cannot reverse a correlation. Each correlation
is the sine of an angle. It is the partial correlation given the earlier effects, which keeps the matrix
positive, unless it is one of the `direct` pairs that a constraint names.

A row of the root with one such pair (i, j) is sin(angle) times row j, plus cos(angle) times a unit vector
at right angles to that, so that every angle gives a positive matrix. With several, some angles give none.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

Pair = tuple[int, int]


def loadings_from_angles(
    coordinates: Mapping[Pair, Any], direct: Collection[Pair], xp: Any
) -> dict[Pair, Any]:
    """The entries of a lower triangular root of the covariance. `xp` is NumPy or jax.numpy."""
    unit: dict[Pair, Any] = {}
    for i in sorted(row for row, column in coordinates if row == column):
        # Each row of the correlation's root has length 1, of which this much is left for its later entries.
        left, partner = 1.0, _sole_partner(i, direct)
        for j in sorted(column for row, column in coordinates if row == i and column not in (i, partner)):
            angle, shared = coordinates[i, j], [k for k in range(j) if (i, k) in unit and (j, k) in unit]
            if (i, j) in direct and any((effect, k) in unit for effect in (i, j) for k in range(j)):
                unit[i, j] = (xp.sin(angle) - sum(unit[i, k] * unit[j, k] for k in shared)) / unit[j, j]
                left = xp.sqrt(left * left - unit[i, j] * unit[i, j])
            else:
                unit[i, j], left = left * xp.sin(angle), left * xp.cos(angle)
        unit[i, i] = left
        if partner is not None:
            # The rotation that takes axis j to row j = b takes v to v - (b . v) (b + axis j) / (1 + b[j]).
            angle, b = (
                coordinates[i, partner],
                {k: entry for (row, k), entry in unit.items() if row == partner},
            )
            turn = sum(unit.get((i, k), 0) * entry for k, entry in b.items()) / (1 + b[partner])
            for k in {*b, *(column for row, column in unit if row == i)}:
                across = unit.get((i, k), 0) - turn * (b.get(k, 0) + (k == partner))
                unit[i, k] = xp.sin(angle) * b.get(k, 0) + xp.cos(angle) * across
    return {(i, j): coordinates[i, i] * coordinates[i, i] * entry for (i, j), entry in unit.items()}


def angles_of(correlations: np.ndarray, direct: Collection[Pair]) -> np.ndarray:
    """[effect, effect]: the angles below the diagonal, from a positive matrix's lower triangle."""
    rows = np.linalg.cholesky(correlations)
    root = rows.copy()
    for i in range(len(rows)):
        if (j := _sole_partner(i, direct)) is not None:
            across = rows[i] - correlations[i, j] * rows[j]
            root[i] = across - across[j] * (rows[j] + np.eye(len(rows))[j]) / (1 + rows[j, j])
    left = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1])
    sines = root / np.where(left > 0, left, 1)
    for pair in direct:
        sines[pair] = correlations[pair]
    return np.arcsin(np.clip(sines, -1, 1))


def _sole_partner(effect: int, direct: Collection[Pair]) -> int | None:
    partners = [column for row, column in direct if row == effect]
    return partners[0] if len(partners) == 1 else None
