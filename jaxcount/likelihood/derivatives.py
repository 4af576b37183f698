"""Ways of differentiating elementwise functions that keep programs small and their loops fast."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxcount.likelihood.fusion import stored, sum_products

Arrays = tuple[Array, ...]


def change_along(gradient: PyTree, step: PyTree, batch_axes: int) -> Array:
    """The inner product of two like trees, for each member of a batch that lies on their last axes."""
    products = map(jnp.multiply, jax.tree.leaves(gradient), jax.tree.leaves(step))
    flat = (own.reshape(-1, *own.shape[max(own.ndim - batch_axes, 0) :]) for own in products)
    return reduce(jnp.add, (sum_products(own, 0) for own in flat))


def expand(
    function: Callable[[Arrays], Array], point: Arrays, moving: list[int]
) -> tuple[Array, dict[int, Array], dict[tuple[int, int], Array]]:
    """An elementwise function, with its first and second derivatives in the `moving` arguments."""

    def along(of: Callable[[Arrays], PyTree], index: int, at: Arrays) -> tuple[PyTree, PyTree]:
        return jax.jvp(
            lambda own: of((*at[:index], own, *at[index + 1 :])), (at[index],), (jnp.ones_like(at[index]),)
        )

    slopes, curvatures = {}, {}
    for i, j in combinations_with_replacement(moving, 2):
        (value, slopes[i]), (_, curvatures[i, j]) = along(partial(along, function, i), j, point)
    return value, slopes, curvatures


def elementwise(function: Callable[[PyTree, Array, Array], Array]) -> Callable[[PyTree, Array, Array], Array]:
    """A costly elementwise `function(data, a, b)`, whose derivatives in a and b are each computed once.

    Plain forward mode would repeat the whole computation for every direction of a Hessian.
    """

    def value_and_slopes(data: PyTree, a: Array, b: Array) -> Arrays:
        value, pull_back = jax.vjp(partial(function, data), a, b)
        return tuple(map(stored, (value, *pull_back(jnp.ones_like(value)))))

    first_order = jax.custom_jvp(value_and_slopes)

    @first_order.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Arrays, Arrays]:
        data, a, b = primals
        ones = jnp.ones_like(a)
        along = partial(jax.jvp, partial(value_and_slopes, data), (a, b))
        axes = np.eye(2).reshape(2, 2, *[1] * a.ndim) * ones[None, None]
        results, (_, of_a, of_b) = jax.vmap(lambda axis: along(tuple(axis)), out_axes=(None, 0))(axes)
        rows = (results[1:], of_a, of_b)
        return results, tuple(row[0] * tangents[1] + row[1] * tangents[2] for row in rows)

    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value, by_a, by_b = first_order(*primals)
        return value, by_a * tangents[1] + by_b * tangents[2]

    return lambda data, a, b: wrapped(data, *jnp.broadcast_arrays(a, b))
