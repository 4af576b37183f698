"""A model's integrals, and the quadrature rule of each."""

from jaxcount.likelihood.mixture import Rules
from jaxcount.likelihood.quadrature import gauss_hermite
from jaxcount.model.spec import Model

# Nodes for each dimension of each integral: one count for each block, then one for the row effect.
Nodes = tuple[int, ...]


def dimensions(model: Model) -> tuple[int, ...]:
    """Of each integral that `Nodes` counts for."""
    families = (model.family, model.distal_family)
    row = any(family and family.has_row_effect for family in families)
    return (*(len(model.effects_of(*block)) for block in model.blocks), int(row))


def uniform_nodes(model: Model, count: int) -> Nodes:
    return tuple(count if dimension else 1 for dimension in dimensions(model))


def search_nodes(model: Model, asked: int | None) -> Nodes:
    """The cheapest rule that finds the right hills. Laplace's does not for zeros and ones."""
    counts = []
    for parts, dimension in zip((*model.blocks, ()), dimensions(model), strict=True):
        binary = model.zero_part in parts or ("count" in parts and model.family.link == "logit")
        counts.append((5 if dimension == 1 else 3) if binary and dimension else 1)
    return tuple(min(count, asked or count) for count in counts)


def make_rules(model: Model, nodes: Nodes, for_these_only: bool = False) -> Rules:
    """A program compiled with these serves any node counts, unless it may keep to Laplace's cheaper form."""
    pairs = zip(nodes, dimensions(model), strict=True)
    rules = [
        gauss_hermite(count) if size and (count > 1 or not for_these_only) else None for count, size in pairs
    ]
    return Rules(tuple(rules[:-1]), rules[-1])
