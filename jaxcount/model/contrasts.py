"""Which factors of each term drop their reference level, so that the design has full rank.

The choices and their order are formulaic's, and saved fits hold the column names that follow from them.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence

from jaxcount.model.expressions import Variable
from jaxcount.model.terms import Term

# Part of a term's columns: each variable, and whether it drops its reference level.
Block = tuple[tuple[Variable, bool], ...]


def contrast_blocks(terms: Sequence[Term], factors: Collection[str]) -> Iterator[list[Block]]:
    """For each term, the blocks of columns that add its span to that of the terms before it."""
    spanned: set[frozenset[tuple[Variable, bool]]] = set()
    for term in terms:
        new = [piece for piece in _pieces(term, factors) if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, new))
        yield _merged(new)


def _pieces(term: Term, factors: Collection[str]) -> list[Block]:
    """A term's span, cut so that no two pieces overlap: each factor is in contrasts, or is left out."""
    choices = [
        [((variable, True),), ()] if variable.label in factors else [((variable, False),)]
        for variable in term
    ]
    return [sum(chosen, ()) for chosen in itertools.product(*choices)]


def _merged(blocks: list[Block]) -> list[Block]:
    """A factor's contrasts, with the same block without that factor, are all of its levels."""
    done: list[Block] = []
    for block in sorted(blocks, key=len):
        for smaller in done:
            extra = set(block) - set(smaller)
            if len(block) == len(smaller) + 1 and len(extra) == 1 and all(drops for _, drops in extra):
                whole = tuple(
                    (variable, drops and (variable, drops) not in extra) for variable, drops in block
                )
                done = _merged([*(other for other in done if other != smaller), whole])
                break
        else:
            done.append(block)
    return done
