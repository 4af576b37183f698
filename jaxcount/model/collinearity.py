"""A design's triangular factor, and the refusal of one whose columns are linearly dependent."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from jaxcount.errors import InputError
from jaxcount.model.evaluation import listing

# The smallest singular value of the columns at unit length. Exact dependence leaves about 1e-15;
# the years 2015 to 2020 with their square and cube, which must pass, give about 1e-10.
_TOLERANCE = 1e-12
# X'X loses half of the digits. With no eigenvalue below this at unit length, about ten are left.
_WELL_CONDITIONED = 1e-5
_BLOCK_ROWS = 4096


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    """R of the QR factorisation, up to the signs of its rows."""
    if matrix.shape[1] == 0:
        return np.zeros((0, 0))
    with np.errstate(all="ignore"):
        products = matrix.T @ matrix
        lengths = np.sqrt(products.diagonal())
        cosines = products / np.outer(lengths, lengths)
    in_range = lengths.min() > 1e-100 and lengths.max() < 1e100
    if in_range and np.linalg.eigvalsh(cosines)[0] > _WELL_CONDITIONED:
        return np.linalg.cholesky(cosines).T * lengths
    return _by_reflections(matrix)


def require_independent(factor: np.ndarray, rows: int, names: Sequence[str], part: str) -> None:
    """`factor` is the triangular factor of a design with so many rows."""
    width = len(names)
    if width == 0:
        return
    if rows < width:
        raise InputError(f"there are {width} {part} effects but only {rows} rows. Use fewer terms.")
    largest = np.abs(factor).max(axis=0)
    if not largest.all():
        raise InputError(
            f"the {part} column `{names[largest.argmin()]}` is 0 in every row. Remove the term, or merge "
            "levels so that every combination occurs."
        )
    triangle = factor / largest  # First, so that the squares below cannot overflow.
    triangle /= np.linalg.norm(triangle, axis=0)

    def dependent(last: int) -> bool:
        return bool(np.linalg.svd(triangle[: last + 1, : last + 1], compute_uv=False)[-1] < _TOLERANCE)

    if not dependent(width - 1):
        return
    last = bisect_left(range(width), True, key=dependent)
    weights = np.abs(np.linalg.svd(triangle[: last + 1, : last + 1])[2][-1, :last])
    others = [names[column] for column in np.flatnonzero(weights > 1e-5 * weights.max()).tolist()]
    raise InputError(
        f"the {part} column `{names[last]}` is collinear with {listing(others)}, so their effects cannot be "
        "told apart. Remove one of them; for powers of large numbers, use poly() or center()."
    )


def _by_reflections(matrix: np.ndarray) -> np.ndarray:
    """Several times slower than from X'X, even by these blocks, which fit the cache."""
    blocks = [
        np.asarray(np.linalg.qr(matrix[start : start + _BLOCK_ROWS], mode="r"))
        for start in range(0, len(matrix), _BLOCK_ROWS)
    ]
    return blocks[0] if len(blocks) == 1 else _by_reflections(np.concatenate(blocks))
