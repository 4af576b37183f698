"""What a model, its checks and its reports know of a family. The arithmetic is in likelihood/families."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from jaxcount.model.links import Link

# Keeps logarithms finite at the Poisson limit, where it changes a log density by about 1e-10 y.
LEAST_OVERDISPERSION = 1e-10


@dataclass(frozen=True)
class Support:
    """The values that an outcome can take."""

    is_whole: bool
    is_binary: bool = False

    @property
    def is_count(self) -> bool:
        return self.is_whole and not self.is_binary


COUNTS, BINARY, REALS = Support(True), Support(True, is_binary=True), Support(False)


@dataclass(frozen=True)
class Dispersion(ABC):
    """A family's second parameter, and the unconstrained coordinate in which it is estimated."""

    name: str
    # One sentence, for the table of parameters.
    meaning: str = ""
    start: float = 0.5
    # A coordinate below this makes the likelihood unbounded.
    least: float = -np.inf
    # The coordinate's name in a saved fit.
    scale: ClassVar[str]
    # Whether a coordinate of zero is the family without overdispersion. It is then an ordinary stationary
    # point for the optimiser, like a random effect's SD of zero, but a boundary for inference.
    has_boundary: ClassVar[bool] = True
    may_be_zero: ClassVar[bool] = False

    @abstractmethod
    def natural(self, coordinate: Any) -> np.ndarray:
        """Analytic, for complex-step derivatives."""

    @abstractmethod
    def coordinate(self, value: float) -> float: ...

    def varied(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Coordinates for random starts."""
        return self.start * np.exp(rng.uniform(-1, 1, shape))


class InverseRoot(Dispersion):
    scale = "inverse root"

    def natural(self, coordinate: Any) -> np.ndarray:
        return 1 / (coordinate * coordinate + LEAST_OVERDISPERSION)

    def coordinate(self, value: float) -> float:
        return np.sqrt(max(1 / value - LEAST_OVERDISPERSION, 0))


class Root(Dispersion):
    scale = "root"

    def natural(self, coordinate: Any) -> np.ndarray:
        return coordinate * coordinate + LEAST_OVERDISPERSION

    def coordinate(self, value: float) -> float:
        return np.sqrt(max(value - LEAST_OVERDISPERSION, 0))


class Signed(Dispersion):
    scale = "signed"
    may_be_zero = True

    def natural(self, coordinate: Any) -> np.ndarray:
        return np.sqrt(coordinate * coordinate)

    def coordinate(self, value: float) -> float:
        return value


class Logarithm(Dispersion):
    scale = "log"
    has_boundary = False

    def natural(self, coordinate: Any) -> np.ndarray:
        return np.exp(coordinate)

    def coordinate(self, value: float) -> float:
        return np.log(value)

    def varied(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.start - rng.uniform(0, 1, shape)


class Distribution:
    # As users write it, and as a manuscript does.
    name: ClassVar[str]
    title: ClassVar[str]
    link: ClassVar[Link]
    support: ClassVar[Support]
    dispersion: ClassVar[Dispersion | None] = None
    needs_trials: ClassVar[bool] = False
    # Whether each row has a normal effect of its own, whose SD is the dispersion.
    has_row_effect: ClassVar[bool] = False
    # Whether the outcome is normal given the effects. It then has units, and is fitted in those of its SD.
    is_normal: ClassVar[bool] = False
    # The names of the family without a dispersion that this one contains, of the rival that adds one, and
    # of this family with a row effect.
    plain: ClassVar[str | None] = None
    overdispersed: ClassVar[str | None] = None
    with_row_effect: ClassVar[str | None] = None

    def contains(self, other: "Distribution") -> bool:
        return other.name in (self.name, self.plain)
