"""Term algebra: from a sum such as `a*b + (c + d)^2` to its products of variables."""

import math
import re
from collections.abc import Iterable, Sequence

from jaxcount.errors import InputError
from jaxcount.model.expressions import Variable, parse_variable
from jaxcount.model.syntax import closing_bracket, is_name, is_number

MAX_TERMS = 500
MAX_INTERACTION_ORDER = 6
# Of one crossing, before its repeats are dropped.
_MAX_PRODUCTS = 20_000

# A product of variables. The empty product is the intercept.
Term = tuple[Variable, ...]

_PRECEDENCE = {"(": 0, "+": 1, "-": 1, "*": 2, "/": 2, ":": 3}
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
    operands: list[list[Term]] = []
    waiting: list[str] = []

    def apply_waiting(precedence: int) -> None:
        while waiting and _PRECEDENCE[waiting[-1]] >= precedence:
            operands[-2:] = [_combine(waiting.pop(), *operands[-2:])]

    for token in re.findall(r"[v^]\d+|.", f"({skeleton})"):
        if token in variables:
            operands.append([(variables[token],)])
        elif token.startswith("^"):
            operands[-1] = _power(operands[-1], int(token[1:]))
        elif token == "(":
            waiting.append(token)
        elif token == ")":
            apply_waiting(1)
            waiting.pop()
        else:
            apply_waiting(_PRECEDENCE[token])
            waiting.append(token)
    return operands[0]


def _with_placeholders(tokens: list[str]) -> tuple[str, dict[str, Variable]]:
    """The operators around a name for each variable, as in `v0*v1+v2`; and the variables by those names."""
    placeholders: dict[Variable, str] = {}
    skeleton: list[str] = []
    position = 0
    while position < len(tokens):
        token = tokens[position]
        end = position + 1
        if is_name(token):
            if tokens[end : end + 1] == ["("]:
                end = closing_bracket(tokens, end) + 1
            variable = parse_variable(tokens[position:end])
            token = placeholders.setdefault(variable, f"v{len(placeholders)}")
        elif {"|", "||"} & set(tokens[position : end + 1]):
            raise InputError("a random term needs its own brackets and a + before it: y ~ x + (1 | id).")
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


def _combine(operator: str, left: list[Term], right: list[Term]) -> list[Term]:
    if operator == "+":
        return _distinct(left + right)
    if operator == "-":
        removed = set(map(frozenset, right))
        return [term for term in left if frozenset(term) not in removed]
    if operator == "/":
        return _distinct(left + _cross([sum(left, ())], right))
    if left == right and list(map(len, left)) == [1]:
        raise _dropped_power(term_label(left[0]), 2)
    return _cross(left, right) if operator == ":" else _distinct(left + right + _cross(left, right))


def _power(terms: list[Term], order: int) -> list[Term]:
    if order == 0:
        raise InputError("the order of a crossing must be at least 1, as in (a + b + c)**2.")
    if len(terms) == 1:
        raise _dropped_power(term_label(terms[0]) if len(terms[0]) == 1 else "x", order)
    return _cross(*[terms] * order)


def _cross(*operands: list[Term]) -> list[Term]:
    if math.prod(map(len, operands)) > _MAX_PRODUCTS:
        raise _too_many_terms()
    products: list[Term] = [()]
    for terms in operands:
        products = _distinct(tuple(dict.fromkeys(product + term)) for product in products for term in terms)
    return products


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """a:b and b:a are one term, which keeps its first spelling."""
    first: dict[frozenset[Variable], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    if len(first) > MAX_TERMS:
        raise _too_many_terms()
    return list(first.values())


def _dropped_power(label: str, power: int) -> InputError:
    return InputError(
        f"outside I(), a term crossed with itself is just that term. For a power, write I({label}**{power})."
    )


def _too_many_terms() -> InputError:
    return InputError(
        f"it expands to too many terms (the limit is {MAX_TERMS}). "
        "Use fewer variables, or limit the order of interactions, as in (a + b + c)**2."
    )
