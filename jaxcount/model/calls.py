"""The options of the calls that learn from the fitted rows, and of those that choose a reference level."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from jaxcount.errors import InputError
from jaxcount.model.advice import why_refused
from jaxcount.model.arguments import bind, literal
from jaxcount.model.splines import NaturalSpline, Spline
from jaxcount.model.transforms import Bins, Points, Polynomial, Scale, Summary, Transform
from jaxcount.model.trees import function_name, label_of

# The probabilities that each stands for, unless it is given others.
_QUANTILES = {"min": 0, "median": 0.5, "max": 1, "range": (0, 1), "quantile": (0, 0.25, 0.5, 0.75, 1)}
_STATISTICS = ("mean", "sd", "var", "IQR")

# What makes each transform, and R's names for its options, in order.
_TRANSFORMS: dict[str, tuple[Callable[..., Transform], str]] = {
    "bs": (Spline, "df knots degree intercept Boundary.knots"),
    "center": (partial(Scale, scale=False), ""),
    "cut": (Bins, "breaks labels include.lowest right"),
    "ns": (NaturalSpline, "df knots intercept Boundary.knots"),
    "poly": (Polynomial, "degree raw"),
    "scale": (Scale, "center scale"),
}
LEARNED = (*_TRANSFORMS, *_STATISTICS, *_QUANTILES)


@contextmanager
def within(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"in `{label}`, {error}") from None


def read_transform(call: ast.Call) -> tuple[ast.expr, Transform]:
    """The argument of a call of one of `LEARNED`, and what is done to it."""
    name = str(function_name(call))
    if name not in _TRANSFORMS:
        argument, statistic = _statistic(call)
        with within(label_of(call)):
            return argument, Summary(statistic)
    if name == "poly" and any(isinstance(one, ast.Name) for one in call.args[1:2]):
        raise InputError(
            f"`{label_of(call)}` takes one column, and a number for its degree. For a surface, write its "
            "terms, as in poly(x, 2) + poly(z, 2) + x:z."
        )
    make, names = _TRANSFORMS[name]
    given = bind(call, ["x", *names.split()], required=2 if name == "cut" else 1)
    argument = given.pop("x")
    with within(label_of(call)):
        options = {key.lower().replace(".", "_"): _option(node, argument) for key, node in given.items()}
        return argument, make(**options)


def _statistic(call: ast.Call) -> tuple[ast.expr, str | Points]:
    name = str(function_name(call))
    if name in ("min", "max") and len(call.args) > 1:
        raise InputError(f"`{label_of(call)}` is one number for all rows. For each row's own, use p{name}().")
    # Only complete rows are fitted, so `na.rm` changes nothing.
    given = bind(call, ("x", "probs", "na.rm") if name == "quantile" else ("x", "na.rm"))
    if len(call.args) > 1 + (name == "quantile"):
        raise InputError(f"`{label_of(call)}` has too many arguments. Write {name}(x).")
    if name in _STATISTICS:
        return given["x"], name
    probabilities = literal(given["probs"]) if "probs" in given else _QUANTILES[name]
    return given["x"], Points.of("probs", probabilities, are_probabilities=True)


def _option(node: ast.expr, argument: ast.expr) -> Any:
    """Knots and breaks may be quantiles of the argument."""
    if isinstance(node, ast.Call) and function_name(node) in _QUANTILES:
        of, points = _statistic(node)
        if label_of(of) == label_of(argument):
            return points
    return literal(node)


def read_reference(call: ast.Call) -> tuple[Any, bool]:
    """The reference level of `C(x, ref="b")` or `C(x, contr.treatment("b"))`; and whether R counts to it."""
    options = _reference_options(call.args[1:], call.keywords)
    counted = function_name(call) == "relevel" or any(keyword.arg == "base" for keyword in call.keywords)
    if len(options) == 1 and isinstance(coding := options[0], ast.Call):
        treatment = function_name(coding) in ("contr.treatment", "Treatment")
        options = _reference_options(coding.args, coding.keywords) if treatment else options
    if not options or [label_of(option) for option in options] in (["contr.treatment"], ["treatment"]):
        return None, False
    if len(options) > 1 or not isinstance(options[0], ast.Constant | ast.UnaryOp):
        raise _unknown_option(call)
    reference = literal(options[0])
    if reference in ("contr.sum", "contr.poly", "contr.helmert", "contr.SAS"):
        raise _unknown_option(call)
    return reference, counted and type(reference) is int


def _unknown_option(call: ast.Call) -> InputError:
    return InputError(
        f"`{label_of(call)}` has an unknown option. Factors are coded against a reference level: write C(x) "
        "or C(x, ref='level'). Other contrasts give the same fit, and `linear_combination` estimates them."
    )


def _reference_options(arguments: list[ast.expr], keywords: list[ast.keyword]) -> list[ast.expr]:
    for keyword in keywords:
        if keyword.arg == "ordered":
            raise InputError(f"an ordered factor {why_refused('ordered', ())}")
        if keyword.arg not in ("ref", "reference", "base", "contrasts"):
            raise InputError(
                f"`{keyword.arg}` is not an option of a factor. Write C(x, ref='level'), or "
                "factor(x, levels=c('low', 'high')) for an order."
            )
    return [*arguments, *(keyword.value for keyword in keywords)]
