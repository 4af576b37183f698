"""Checks of scalar arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from jaxcount.errors import InputError


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` is {value!r}; it must be one of {', '.join(map(repr, choices))}.")
    return value


def check_whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"`{name}` is {value!r}; it must be a whole number {span}.")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"`{name}` is {value!r}; it must be True or False.")
    return bool(value)


def check_seed(value: Any) -> int:
    return check_whole("seed", value, 0, 2**64 - 1)


def check_level(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"`level` is {value!r}; it must lie between 0 and 1, as in 0.95.")
    return float(value)
