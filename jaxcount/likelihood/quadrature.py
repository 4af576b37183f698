"""Gauss-Hermite sums whose node count is data, so that one compiled program serves every count."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from jaxcount.likelihood import special
from jaxcount.likelihood.derivatives import change_along, stored

MAX_NODES = 99

# (inputs, data, node) to the log of the integrand, and statistics to average over the nodes.
Integrand = Callable[[PyTree, PyTree, Float[Array, " effect"]], tuple[Float[Array, "*batch"], PyTree]]


class Rule(NamedTuple):
    """A one-dimensional rule, padded to MAX_NODES. Its weights integrate f(x) dx / sqrt(2 pi)."""

    size: Int[Any, ""]
    nodes: Float[Any, " node"]
    log_weights: Float[Any, " node"]


@cache
def gauss_hermite(size: int) -> Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    padding = (0, MAX_NODES - size)
    log_weights = np.log(weights / weights.sum()) + nodes**2 / 2
    return Rule(np.int32(size), np.pad(nodes, padding), np.pad(log_weights, padding))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def log_node_sum(
    integrand: Integrand, dimension: int, inputs: PyTree, data: PyTree, rule: Rule
) -> tuple[Float[Array, "*batch"], PyTree]:
    """Log of the weighted sum of exp(integrand) over the product grid; and the mean of its statistics.

    Every array of `inputs` ends in the batch axes. Derivatives flow from them to the sum alone.
    """
    value, _, means = _sweep(integrand, dimension, inputs, data, rule)
    return value, means


@log_node_sum.defjvp
def _log_node_sum_jvp(integrand: Integrand, dimension: int, primals: tuple, tangents: tuple) -> tuple:
    value, gradient, means = _sweep(integrand, dimension, *primals)
    change = change_along(gradient, tangents[0], value.ndim)
    return (value, means), (change, jax.tree.map(jnp.zeros_like, means))


def _sweep(integrand: Integrand, dimension: int, inputs: PyTree, data: PyTree, rule: Rule) -> tuple:
    """Visit the nodes one by one, gathering the gradient on the way: memory does not grow with the grid."""
    strides = rule.size ** np.arange(dimension, dtype=np.int32)

    # Jitted so that it is traced once, for its shapes and for the loop.
    @partial(jax.jit, inline=True)
    def at_node(inputs: PyTree, node: Array) -> tuple[Array, tuple]:
        value, pull_back, statistics = jax.vjp(lambda at: integrand(at, data, node), inputs, has_aux=True)
        return value, (jnp.ones_like(value), pull_back(jnp.ones_like(value))[0], statistics)

    def visit(index: Array, carry: tuple) -> tuple:
        peak, sums = carry
        digits = lax.rem(lax.div(index, strides), rule.size)
        node, log_weights = (jnp.take(table, digits, mode="clip") for table in rule[1:])
        value, terms = at_node(inputs, node)
        value = value + log_weights.sum()
        # A peak known beforehand would not do: at far nodes, rounding alone can overflow the difference.
        new_peak = lax.stop_gradient(jnp.maximum(peak, value))
        kept, mass = _two_exponentials(peak - new_peak, value - new_peak)
        return new_peak, jax.tree.map(lambda total, term: kept * total + mass * term, sums, terms)

    zero, empty = jax.tree.map(jnp.zeros_like, at_node.eval_shape(inputs, rule.nodes[:dimension]))
    lowest = zero - 1 / special.precision().least
    peak, (total, *sums) = lax.fori_loop(np.int32(0), rule.size**dimension, visit, (lowest, empty))
    gradient, means = jax.tree.map(lambda part: part / total, sums)
    return peak + special.log(total), gradient, means


@jax.custom_jvp
def _two_exponentials(a: Array, b: Array) -> tuple[Array, Array]:
    """Of which one is exp(0)."""
    other = stored(jnp.exp(a + b))
    return jnp.where(a < b, other, 1), jnp.where(a < b, 1, other)


@_two_exponentials.defjvp
def _two_exponentials_jvp(primals: tuple, tangents: tuple) -> tuple:
    values = _two_exponentials(*primals)
    return values, tuple(map(jnp.multiply, values, tangents))
