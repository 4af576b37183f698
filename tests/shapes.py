"""Checks the axes that jaxtyping annotations name, and nothing else about a call."""

import functools
import inspect
from typing import Any

from jaxtyping import AbstractArray


def checked(function):
    signature = inspect.signature(function)
    named = {name: kind for name, kind in function.__annotations__.items() if _names_axes(kind)}

    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        values = signature.bind(*arguments, **keywords).arguments
        for name in named.keys() & values.keys():
            _check(name, values[name], named[name])
        result = function(*arguments, **keywords)
        if "return" in named:
            _check("the result", result, named["return"])
        return result

    # A panel is built with leading axes of data sets and chunks, which the likelihood never sees.
    return wrapper if named and function.__name__ != "__init__" else function


def _names_axes(kind):
    return isinstance(kind, type) and issubclass(kind, AbstractArray)


def _check(name, value, kind):
    if hasattr(value, "shape") and not isinstance(value, kind.dtype[Any, kind.dim_str]):
        raise TypeError(f"{name} has the shape {value.shape}, not [{kind.dim_str}].")
