"""Linear algebra for a batch of matrices of at most 4 x 4.

The matrices lead their arrays, so the algebra is elementwise and vectorises along the batch.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcount.likelihood.fusion import stored

Vector = Float[Array, "effect *#batch"]
Matrix = Float[Array, "effect effect *#batch"]
Oblong = Float[Array, "row column *#batch"]

# The prior alone gives every pivot 1, so only a density that is not log-concave can fall below it.
SMALLEST_PIVOT = 1e-2


def times(matrix: Oblong, vector: Float[Array, "column *#batch"]) -> Float[Array, "row *#batch"]:
    return stored(jnp.sum(matrix * vector[None], axis=1))


def transposed_times(matrix: Oblong, vector: Float[Array, "row *#batch"]) -> Float[Array, "column *#batch"]:
    return stored(jnp.sum(matrix * vector[:, None], axis=0))


def product(left: Oblong, right: Float[Array, "column other *#batch"]) -> Float[Array, "row other *#batch"]:
    return stored(jnp.sum(left[:, :, None] * right[None], axis=1))


def transposed_product(
    left: Oblong, right: Float[Array, "row other *#batch"]
) -> Float[Array, "column other *#batch"]:
    return stored(jnp.sum(left[:, :, None] * right[:, None], axis=0))


def identity(vector: Vector) -> np.ndarray:
    return np.eye(len(vector)).reshape(len(vector), len(vector), *[1] * (vector.ndim - 1))


def diagonal(matrix: Matrix) -> Vector:
    return jnp.sum(matrix * identity(matrix[0]), axis=1)


def factor_inverse(precision: Matrix, floor: float | Array = SMALLEST_PIVOT) -> tuple[Matrix, Vector]:
    """Unit lower triangular `basis` and `pivots` with inverse(precision) = basis diag(1 / pivots) basis'."""
    size = len(precision)
    basis = jnp.broadcast_to(identity(precision[0]), precision.shape)
    for j in range(size - 1, 0, -1):
        earlier = (np.arange(size) < j).reshape(-1, *[1] * (precision.ndim - 2))
        ratios = earlier * precision[j] / jnp.maximum(precision[j, j], floor)[None]
        precision = precision - precision[:, j, None] * ratios[None]
        basis = basis - basis[:, j, None] * ratios[None]
    return basis, jnp.maximum(diagonal(precision), floor)


@jax.custom_jvp
def inverse_root(precision: Matrix, floor: Array | None = None) -> Matrix:
    """The Cholesky factor of the inverse. Pivots are raised to `floor`, if they may fall so low.

    Its derivative is stated, since that of the elimination takes ten times as long.
    """
    basis, pivots = factor_inverse(precision, SMALLEST_PIVOT if floor is None else floor)
    return stored(basis * lax.rsqrt(pivots)[None])


@inverse_root.defjvp
def _inverse_root_jvp(primals: tuple, tangents: tuple) -> tuple[Matrix, Matrix]:
    root, floor = inverse_root(*primals), primals[1]
    change = transposed_product(root, product(tangents[0], root))
    if floor is not None:
        # A pivot at its floor stays there: what was added to the diagonal to raise it gives way.
        pivots = diagonal(root) ** -2
        raised = jnp.where(pivots < floor * (1 + 1e-12), pivots, 0)
        for _ in root:
            change = change - transposed_product(root, (raised * diagonal(change))[:, None] * root)
    unit = identity(root[0])
    return root, product(root, change * (unit / 2 - np.cumsum(unit, axis=0)))


def solve(root: Matrix, target: Vector) -> Vector:
    """With the precision whose `inverse_root` is `root`."""
    return times(root, transposed_times(root, target))
