"""Term algebra and the choice of contrasts, both by formulaic.

formulaic evaluates the Python in a formula, so it is shown only placeholders (`v0*v1 + v2`), never the
user's text.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from jaxcount.errors import InputError
from jaxcount.model.expressions import Variable
from jaxcount.model.syntax import closing_bracket, is_name, is_number, split_outside_brackets
from jaxcount.model.trees import COMPARISONS
from jaxcount.model.variables import parse_variable

MAX_TERMS = 500
MAX_INTERACTION_ORDER = 6
# formulaic lists every product before it drops the repeats.
_MAX_PRODUCTS = 20_000

# A product of variables. The empty product is the intercept.
Term = tuple[Variable, ...]
# Part of a term's columns: each variable, and whether it drops its reference level.
Block = tuple[tuple[Variable, bool], ...]

# These join no terms, so brackets that hold one hold a calculation.
_CALCULATING = (*COMPARISONS, "&", "!", "%%", "%/%")
_PARSER = DefaultFormulaParser(include_intercept=False)
_OPERAND = r"\(*v\d+(?:\)|\^[0-9]{1,3}(?![\^0-9]))*"
_WELL_FORMED = re.compile(rf"{_OPERAND}(?:[-+*/:]{_OPERAND})*")


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term) or "Intercept"


def expand_terms(summands: Sequence[tuple[str, list[str]]]) -> tuple[Term, ...]:
    """The terms of a sum of (sign, tokens): the intercept, main effects, then interactions by order."""
    intercept = True
    tokens: list[str] = []
    for sign, summand in summands:
        if summand in (["0"], ["1"]):
            intercept = (summand == ["1"]) != (sign == "-")
        elif tokens:
            tokens += [sign, *summand]
        elif sign != "-":
            tokens += summand
        else:
            raise InputError(f"there is no term to remove `{''.join(summand)}` from. Leave it out.")
    terms = sorted(_expand(tokens), key=len) if tokens else []
    if len(terms) > MAX_TERMS:
        raise _too_many_terms()
    if terms and len(terms[-1]) > MAX_INTERACTION_ORDER:
        raise InputError(
            f"`{term_label(terms[-1])}` joins more than {MAX_INTERACTION_ORDER} variables. "
            "Limit the order of interactions, as in (a + b + c)**2."
        )
    return ((), *terms) if intercept else tuple(terms)


def _expand(tokens: list[str]) -> list[Term]:
    skeleton, variables = _with_placeholders(tokens)
    if not _WELL_FORMED.fullmatch(skeleton):
        raise InputError(
            f"cannot read `{' '.join(tokens)}`. Join terms with + - * : or /, and put a column name "
            "that has spaces in backquotes."
        )
    if skeleton.count("v") + skeleton.count("^") > MAX_TERMS:
        raise _too_many_terms()
    try:
        _count_products(_PARSER.get_ast(skeleton), variables)
        terms: Any = _PARSER.get_terms(skeleton)
        return [tuple(variables[factor.expr] for factor in term.factors) for term in terms.root]
    except (FormulaicError, TypeError):  # Nesting within an empty set of terms raises TypeError.
        raise InputError(f"cannot expand `{' '.join(tokens)}`. Write its terms out, joined by +.") from None


def _with_placeholders(tokens: list[str]) -> tuple[str, dict[str, Variable]]:
    placeholders: dict[Variable, str] = {}
    skeleton: list[str] = []
    position = 0
    while position < len(tokens):
        token = tokens[position]
        end = position + 1
        if own := _variable_at(tokens, position):
            end, variable = own
            token = placeholders.setdefault(variable, f"v{len(placeholders)}")
        elif {"|", "||"} & set(tokens[position : end + 1]):
            raise InputError(
                "a random term needs its own brackets and a + before it: y ~ x + (1 | id). A condition with "
                "'or' belongs inside I(); a zero part, in `hurdle` or `zero_inflated`."
            )
        elif token == ".":
            raise InputError(
                "`.` would bring in every column, ids included. Name each column. Only a zero part may hold "
                "it, as a term of its own, for the terms of `formula`."
            )
        elif token in _CALCULATING or _tests_membership(tokens[position:]):
            raise InputError(
                f"`{token}` calculates a value. Put the whole calculation inside I(), as in I(x > 2)."
            )
        elif token == "%in%":
            if tokens[end : end + 1] == ["("]:
                raise InputError("`%in%` must nest within one term. Write the interaction out, as a:b:c.")
            token = ":"
        elif is_number(token) and skeleton[-1:] != ["^"]:
            raise InputError(
                f"the number {token} cannot be part of a term. Put arithmetic inside I(), as in I(x / 12); "
                "to drop the intercept, start with `0 +`."
            )
        skeleton.append("^" if token == "**" else token)
        position = end
    if len({variable.label for variable in placeholders}) < len(placeholders):
        raise InputError("a backquoted column has the same name as another term. Rename the column.")
    return "".join(skeleton), {name: variable for variable, name in placeholders.items()}


def _variable_at(tokens: list[str], start: int) -> tuple[int, Variable] | None:
    """The variable that starts there, if one does, and where it ends."""
    end = start + 1
    if is_name(tokens[start]):
        for bracket in ("(", "["):
            if tokens[end : end + 1] == [bracket]:
                end = closing_bracket(tokens, end) + 1
        return end, parse_variable(tokens[start:end])
    if tokens[start] == "(":
        end = closing_bracket(tokens, start) + 1
        pieces = split_outside_brackets(tokens[start + 1 : end - 1], "%in%", *_CALCULATING)[1:]
        if any(sign != "%in%" or _tests_membership([sign, *rest]) for sign, rest in pieces):
            return end, parse_variable(["I", *tokens[start:end]])
    return None


def _tests_membership(tokens: list[str]) -> bool:
    """Whether they start with a `%in%` that values follow. Between terms, it nests one in the other."""
    if tokens[0] != "%in%" or len(tokens) < 2:
        return False
    return tokens[1:3] in (["c", "("], ["seq", "("]) or not (is_name(tokens[1]) or tokens[1] == "(")


def _count_products(node: Any, variables: dict[str, Variable]) -> int:
    """An upper bound on the products that a node expands to. Refuses squares that crossing would drop."""
    if not isinstance(node, ASTNode):
        return 1
    symbol = node.operator.symbol
    first, second = node.args
    left, right = _count_products(first, variables), _count_products(second, variables)
    single = None if isinstance(first, ASTNode) else variables[first.token]
    if symbol == "^":
        if int(second.token) == 0:
            raise InputError("the order of a crossing must be at least 1, as in (a + b + c)**2.")
        if left == 1:
            raise _dropped_power(single.label if single else "x", second.token)
        count = left ** int(second.token)
    elif symbol in "*:" and single and not isinstance(second, ASTNode) and first.token == second.token:
        raise _dropped_power(single.label, "2")
    else:
        count = {"-": left, ":": left * right, "*": left + right + left * right}.get(symbol, left + right)
    if count > _MAX_PRODUCTS:
        raise _too_many_terms()
    return count


def _dropped_power(label: str, power: str) -> InputError:
    return InputError(
        f"outside I(), a term crossed with itself is just that term. For a power, write I({label}**{power})."
    )


def _too_many_terms() -> InputError:
    return InputError(
        f"it expands to too many terms (the limit is {MAX_TERMS}). "
        "Use fewer variables, or limit the order of interactions, as in (a + b + c)**2."
    )


@lru_cache(maxsize=256)
def contrast_blocks(terms: tuple[Term, ...], factors: frozenset[str]) -> tuple[tuple[Block, ...], ...]:
    """For each term, the blocks of columns that add its span to that of the terms before it.

    The choice depends only on which variables are factors, so two made-up rows are enough to get it.
    """
    variables = dict.fromkeys(variable for term in terms for variable in term)
    if not any(variable.label in factors for variable in variables):
        return tuple((tuple((variable, False) for variable in term),) for term in terms)
    names = {variable: f"v{number}" for number, variable in enumerate(variables)}
    by_name = {name: variable for variable, name in names.items()}
    rows = pd.DataFrame(
        {
            name: pd.Categorical([0, 1]) if variable.label in factors else [0.0, 1.0]
            for variable, name in names.items()
        }
    )
    skeleton = " + ".join(["0", *(":".join(names[variable] for variable in term) or "1" for term in terms)])
    matrix: Any = formulaic.model_matrix(skeleton, rows, context={}, output="numpy")
    return tuple(
        tuple(
            tuple((by_name[part.factor.expr], part.reduced) for part in block.factors)
            for block in encoded.scoped_terms
        )
        for encoded in matrix.model_spec.structure
    )
