"""Checks the axes that jaxtyping annotations name, and nothing else about a call."""

import functools
import inspect
import sys
from typing import Any

from jaxtyping import AbstractArray, jaxtyped


def check_shapes(modules):
    """Wraps their functions and methods in place. jaxtyping's own import hook fails on Python 3.15."""
    owners = [module for name, module in sys.modules.items() if name.startswith("jaxcount.")]
    classes = (
        value for name in modules for value in vars(sys.modules[name]).values() if inspect.isclass(value)
    )
    wrapped = functools.cache(jaxtyped(typechecker=_checked))
    for owner in (*owners, *{one for one in classes if one.__module__ in modules}):
        for name, value in list(vars(owner).items()):
            is_own = inspect.isfunction(value) and value.__module__ in modules and not name.startswith("__")
            if is_own and any(map(_names_axes, value.__annotations__.values())):
                setattr(owner, name, wrapped(value))


def _checked(function):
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

    return wrapper


def _names_axes(kind):
    return isinstance(kind, type) and issubclass(kind, AbstractArray)


def _check(name, value, kind):
    if hasattr(value, "shape") and not isinstance(value, kind.dtype[Any, kind.dim_str]):
        raise TypeError(f"{name} has the shape {value.shape}, not [{kind.dim_str}].")
