"""Functions of a formula that make a factor's level from the levels of their arguments, row by row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxcount.errors import InputError

TextOrder = Callable[[str], Any]


def level_name(value: Any) -> str:
    """Levels are matched by name, so 1, 1.0 and "1" are one level whatever type new data use."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def as_stored(name: str, levels: Sequence[str]) -> str:
    """R calls the levels of a logical "FALSE" and "TRUE". Here they are 0 and 1."""
    return {"FALSE": "0", "TRUE": "1"}.get(name.upper(), name) if set(levels) <= {"0", "1"} else name


class Recoding(Protocol):
    def name(self, *levels: str) -> str: ...

    def arranged(self, names: list[str], text_order: TextOrder) -> list[str]:
        """`names` come in the order of the arguments' levels, with the first argument's varying fastest."""


@dataclass(frozen=True)
class Listed:
    """`factor(x, levels, labels)`. Levels with the same label merge."""

    levels: tuple[str, ...]
    labels: tuple[str, ...]

    def name(self, *levels: str) -> str:
        listed = [as_stored(level, levels) for level in self.levels]
        if levels[0] not in listed:
            raise InputError(f"the level `{levels[0]}` is not among `levels`. Add it, or drop its rows.")
        return self.labels[listed.index(levels[0])]

    def arranged(self, names: list[str], text_order: TextOrder) -> list[str]:
        return sorted(names, key=self.labels.index)


@dataclass(frozen=True)
class Joined:
    """`interaction`; or `paste` and `as.character`, which give text."""

    separator: str
    is_text: bool

    def name(self, *levels: str) -> str:
        return self.separator.join(levels)

    def arranged(self, names: list[str], text_order: TextOrder) -> list[str]:
        return sorted(names, key=text_order) if self.is_text else names


@dataclass(frozen=True)
class Picked:
    """`ifelse` with text for its results."""

    def name(self, *levels: str) -> str:
        test, yes, no = levels
        return no if test == "0" else yes

    def arranged(self, names: list[str], text_order: TextOrder) -> list[str]:
        return sorted(names, key=text_order)
