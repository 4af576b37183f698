"""How the likelihood's arithmetic is cut into kernels. No choice here changes a value, beyond rounding."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jaxtyping import PyTree

_UNROLLED, _MOST_PASSES = 8, 4
# By primitive, the parameter that holds its body.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_ELEMENTWISE = {
    *("add", "add_any", "sub", "neg", "mul", "div", "integer_pow", "rsqrt", "exp", "log", "log1p"),
    *("abs", "max", "min", "eq", "ne", "lt", "le", "gt", "ge", "select_n", "stop_gradient"),
}


class Fusion(NamedTuple):
    # On a CPU, XLA would fuse values into a sum, where they do not vectorise, or repeat them for every cell.
    # On a GPU, memory traffic is the greater cost.
    stores_cells: bool = True
    # Quadrature nodes in one pass.
    tile: int = 1


# What a program is traced under. Traces that JAX keeps depend on it.
fusion = jax.make_user_context(Fusion())


def stored(values: Array) -> Array:
    """The same values, written to memory where that is quicker; and so are their derivatives."""
    return lax.optimization_barrier(values) if fusion.value.stores_cells else values


def in_one_kernel(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """For arithmetic on each person apart, which a GPU can do without storing anything but the results.

    XLA does not fuse across a change of shape, and a model with one effect gains and loses axes of length
    one at every step. So each elementwise operation runs without them, and the reshapes between cancel.
    """

    def fused(*arguments: PyTree) -> PyTree:
        if fusion.value.stores_cells:
            return function(*arguments)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _squeezed(closed, jax.tree.leaves(arguments))
        held = lax.optimization_barrier([jnp.squeeze(one) for one in results])
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.reshape, held, map(jnp.shape, results)))

    return fused


def _squeezed(closed: core.ClosedJaxpr, arguments: list) -> list:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atoms: list) -> list:
        return [atom.val if isinstance(atom, core.Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, params, inputs = equation.primitive, equation.params, read(equation.invars)
        if primitive.name in _CALLS:
            outputs = _squeezed(params[_CALLS[primitive.name]], inputs)
        elif primitive.name in _ELEMENTWISE:
            shape = jnp.broadcast_shapes(*map(jnp.shape, inputs))
            outputs = [
                primitive.bind(*(jnp.broadcast_to(x, shape).squeeze() for x in inputs), **params).reshape(
                    shape
                )
            ]
        else:
            found = primitive.bind(*inputs, **params)
            outputs = found if primitive.multiple_results else [found]
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def narrow_product(left: Array, right: Array) -> Array:
    """Of two matrices. A GPU writes out a matrix product, but can fuse a sum of a few outer products."""
    if fusion.value.stores_cells or not 0 < len(right) <= _UNROLLED:
        return left @ right
    return reduce(jnp.add, map(jnp.outer, left.T, right))


def unrolled_passes(count: int) -> int:
    """Of a loop over a small matrix. On a GPU each pass would launch several kernels."""
    return 1 if fusion.value.stores_cells else min(count, _MOST_PASSES)


def apart(values: Array) -> Array:
    """A GPU would write out what is added to a matrix product, in order to add it within the product."""
    return values if fusion.value.stores_cells else lax.optimization_barrier(values)


@jax.custom_jvp
def with_stored_slope(values: Array) -> Array:
    """Like `stored`, for the derivatives alone."""
    return values


@with_stored_slope.defjvp
def _with_stored_slope_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return with_stored_slope(*primals), stored(*tangents)


def sum_products(products: Array, axis: int) -> Array:
    """The sum over an axis of cells, of values that XLA will compute as it sums."""
    groups = _groups(products.shape[axis])
    if len(groups) == 1:
        return products.sum(axis)
    return stored(
        jnp.reshape(products, (*products.shape[:axis], *groups, *products.shape[axis + 1 :])).sum(axis)
    ).sum(axis)


def repeat_for_cells(values: Array, cells: int) -> Array:
    """With a new first axis. Its derivative is summed as by `sum_products`."""
    first, *rest = _groups(cells)
    if rest:
        values = with_stored_slope(lax.broadcast(values, rest))
    return lax.collapse(lax.broadcast(values, [first]), 0, 1 + len(rest))


def _groups(cells: int) -> tuple[int, ...]:
    """A CPU vectorises such a sum only if it is short enough to unroll."""
    if not fusion.value.stores_cells or cells <= _UNROLLED:
        return (cells,)
    size = max(size for size in range(1, _UNROLLED + 1) if cells % size == 0)
    return size, cells // size
