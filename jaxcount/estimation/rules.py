"""A model's integrals, and the quadrature rule of each."""

from itertools import zip_longest

import numpy as np

from jaxcount.likelihood.mixture import Rules
from jaxcount.likelihood.quadrature import MAX_NODES, gauss_hermite
from jaxcount.model.spec import Model

# Nodes for each dimension of each integral: one count for each effect group, then one for the row effect.
Nodes = tuple[int, ...]

# By the number of effects in the integral.
_PERSON_LADDERS = ((1,), (5, 9, 17, 33, 65), (3, 5, 9, 17), (3, 5, 7), (3, 5))
_ROW_LADDER = (1, 5, 9)


def dimensions(model: Model) -> tuple[int, ...]:
    """Of each integral that `Nodes` counts for."""
    row = any(outcome.family.has_row_effect for outcome in model.outcomes)
    return (*(len(group.effects) for group in model.groups), int(row))


def uniform_nodes(model: Model, count: int) -> Nodes:
    return tuple(count if dimension else 1 for dimension in dimensions(model))


def rough_nodes(model: Model, asked: Nodes | None) -> Nodes:
    """The rule of the first climb from the host, and of the curvature that guides the later ones."""
    counts = search_ladder(model, asked)[0]
    if model.classes == 1:
        # Laplace's approximation finds the one hill, except among zeros and ones.
        binary = [
            any(model.link_of(part).top < np.inf for part in own.parts if part != "distal")
            for own in model.groups
        ]
        counts = tuple(count if wanted else 1 for count, wanted in zip(counts, [*binary, False], strict=True))
    return tuple(map(min, counts, asked or counts))


def search_ladder(model: Model, asked: Nodes | None) -> list[Nodes]:
    """The rules that a search may use, from the least. Each integral's nodes nearly double at each rung."""
    ladders = [(1,) if group.is_normal else _PERSON_LADDERS[len(group.effects)] for group in model.groups]
    ladders.append(_ROW_LADDER if dimensions(model)[-1] else (1,))
    # Carried nodes need three to follow a posterior's spread.
    most = [
        min(own[-1], max(count, min(own[0], 3)))
        for own, count in zip(ladders, asked or [MAX_NODES] * len(ladders), strict=True)
    ]
    rungs = (tuple(map(min, rung, most)) for rung in zip_longest(*ladders, fillvalue=MAX_NODES))
    return list(dict.fromkeys(rungs))


def make_rules(model: Model, nodes: Nodes, fixed: bool = False) -> Rules:
    """A program compiled with these serves any node counts, unless they are `fixed`."""
    pairs = zip(nodes, dimensions(model), strict=True)
    rules = [gauss_hermite(count, fixed) if size else None for count, size in pairs]
    return Rules(tuple(rules[:-1]), rules[-1])
