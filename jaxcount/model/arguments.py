"""The arguments of a call in a formula: which is which, and the values of those that are options."""

import ast
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcount.errors import InputError
from jaxcount.model.functions import OPERATORS
from jaxcount.model.trees import function_name, label_of

MAX_VALUES = 500

_WORDS = {"T": True, "F": False, "Inf": math.inf, "NULL": None}


def bind(call: ast.Call, names: Sequence[str], required: int = 1) -> dict[str, ast.expr]:
    """As R matches arguments: by name, or by the start of just one, and then by position."""
    given: dict[str, ast.expr] = {}
    usage = f"Write {function_name(call)}({', '.join(names)})"
    usage += f", where those after `{names[required - 1]}` may be left out." if names[required:] else "."
    for keyword in call.keywords:
        start = str(keyword.arg)
        matches = [start] if start in names else [name for name in names if name.startswith(start)]
        if len(matches) != 1 or matches[0] in given:
            raise InputError(f"`{label_of(call)}` has a repeated or unknown option, `{start}`. {usage}")
        given[matches[0]] = keyword.value
    free = [name for name in names if name not in given]
    given |= zip(free, call.args, strict=False)
    if len(call.args) > len(free) or not given.keys() >= set(names[:required]):
        raise InputError(f"`{label_of(call)}` has the wrong arguments. {usage}")
    return {name: given[name] for name in names if name in given}


def literal(node: ast.expr) -> Any:
    """The value of an option: a number, text, True, False, or a tuple of these."""
    match node:
        case ast.Constant(value=value) if value != math.inf:
            return value
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Call(ast.Name(id="c"), items, []):
            return tuple(value for item in items for value in several(literal(item)))
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
            return _calculate(node, OPERATORS[type(op)], operand)
        case ast.BinOp(left=left, op=op, right=right):
            return _calculate(node, OPERATORS[type(op)], left, right)
        case ast.Call(func=ast.Name(id=":" | "seq")):
            return _sequence(node)
    raise _not_plain(node)


def several(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _not_plain(node: ast.expr) -> InputError:
    return InputError(f"`{label_of(node)}` must be a plain value, such as 3, 'Men', True, c(6, 12) or 1:4.")


def _numbers(node: ast.expr) -> np.ndarray:
    value = literal(node)
    if not several(value) or any(type(one) not in (int, float) for one in several(value)):
        raise _not_plain(node)
    return np.array(value, float)


def _plain(numbers: np.ndarray) -> Any:
    values = tuple(int(one) if one.is_integer() else one for one in np.ravel(numbers).tolist())
    return values if numbers.ndim else values[0]


def _calculate(node: ast.expr, function: np.ufunc, *operands: ast.expr) -> Any:
    values = [_numbers(operand) for operand in operands]
    if len({value.size for value in values} - {1}) > 1:
        raise _not_plain(node)
    with np.errstate(all="ignore"):
        result = function(*values)
    if np.isnan(result).any():
        raise _not_plain(node)
    return _plain(result)


def _sequence(call: ast.Call) -> Any:
    given = {name: _numbers(node) for name, node in bind(call, ("from", "to", "by", "length.out"), 2).items()}
    if len(given) > 3 or any(value.ndim or not abs(value) < 1e100 for value in given.values()):
        raise _not_plain(call)
    start, end = float(given["from"]), float(given["to"])
    step = float(given.get("by", math.copysign(1, end - start)))
    # The allowance keeps the end of seq(0, 0.3, 0.1), which rounding would lose.
    size = float(given.get("length.out", (end - start) / step + 1 + 1e-10 if step else 0))
    if not 1 <= size < MAX_VALUES + 1:
        raise InputError(
            f"`{label_of(call)}` must give 1 to {MAX_VALUES} values. Check its ends and its step."
        )
    if "length.out" in given:
        return _plain(np.linspace(start, end, math.ceil(size)))
    return _plain(np.clip(start + step * np.arange(int(size)), min(start, end), max(start, end)))
