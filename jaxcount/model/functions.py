"""The operators and functions of a formula whose result on a row depends on that row alone."""

import ast
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}


class Function(NamedTuple):
    compute: Callable[..., np.ndarray]
    arguments: tuple[str, ...] = ("x",)
    required: int = 1


def unchanged(x: np.ndarray) -> np.ndarray:
    return x


def is_among(x: np.ndarray, *values: np.ndarray) -> np.ndarray:
    return functools.reduce(np.logical_or, (x == value for value in values))


def _is_true(x: np.ndarray) -> np.ndarray:
    return x != 0


def _log(x: np.ndarray, base: Any = None) -> np.ndarray:
    if base is None:
        return np.log(x)
    # A quotient would put log(1000, 10) just below 3.
    return np.select([base == 10, base == 2], [np.log10(x), np.log2(x)], np.log(x) / np.log(base))


def _round(x: np.ndarray, digits: Any = 0) -> np.ndarray:
    """To the nearer neighbour as stored, or else the even one. NumPy takes 0.15 to 0.2, and R to 0.1."""
    scale = 10.0 ** np.rint(digits)
    steps = np.floor(x * scale)
    low, high = steps / scale, np.ceil(x * scale) / scale
    return np.where((x - low < high - x) | ((x - low == high - x) & (steps % 2 == 0)), low, high)


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _logit(x: np.ndarray) -> np.ndarray:
    return np.log(x) - np.log1p(-x)


def _largest(*values: np.ndarray) -> np.ndarray:
    return functools.reduce(np.maximum, values)


def _smallest(*values: np.ndarray) -> np.ndarray:
    return functools.reduce(np.minimum, values)


_SAME_IN_NUMPY = "abs cos exp expm1 floor log10 log1p log2 sign sin sqrt tan tanh trunc"
_PAIR, _UP_TO_SIX = ("x", "y"), ("x", "y", "y2", "y3", "y4", "y5")

ELEMENTWISE: dict[str, Function] = {name: Function(getattr(np, name)) for name in _SAME_IN_NUMPY.split()} | {
    "%%": Function(np.mod, _PAIR, 2),
    "%/%": Function(np.floor_divide, _PAIR, 2),
    "I": Function(unchanged),
    "acos": Function(np.arccos),
    "as.logical": Function(_is_true),
    "as.vector": Function(unchanged),
    "asin": Function(np.arcsin),
    "asinh": Function(np.arcsinh),
    "atan": Function(np.arctan),
    "c": Function(unchanged),
    "ceiling": Function(np.ceil),
    "log": Function(_log, ("x", "base")),
    "plogis": Function(_logistic),
    "pmax": Function(_largest, _UP_TO_SIX, 2),
    "pmin": Function(_smallest, _UP_TO_SIX, 2),
    "qlogis": Function(_logit),
    "round": Function(_round, ("x", "digits")),
    "xor": Function(np.logical_xor, _PAIR, 2),
}

_TESTS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.And, ast.Or, ast.Not)
# Those whose result is TRUE or FALSE in R.
LOGICAL = frozenset({*(OPERATORS[test] for test in _TESTS), np.logical_xor, is_among, _is_true})
