"""Models named by their factors, and seeded data drawn from them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxcount as jc

DISPERSIONS: dict[str, dict[str, float]] = {
    "poisson": {},
    "nbinom2": {"size": 3.0},
    "nbinom1": {"phi": 1.0},
    "poisson_lognormal": {"sd(row)": 0.5},
    "gaussian": {"sd(residual)": 1.0},
    "bernoulli": {},
}
_ZERO_PARTS = {"hurdle": "nonzero", "zero_inflated": "inflation"}
_SDS = {"Intercept": 0.5, "time": 0.5, "x": 0.3}
_COVARIATE_EFFECT = 0.3


class Model(NamedTuple):
    family: str = "poisson"
    terms: str = "time+group"
    # The count part's random effects: none, "1", or the slopes beside an intercept.
    effects: str = ""
    # "hurdle" or "zero_inflated", over time.
    zero: str = ""
    # The zero part's random intercept: none, its "own", or "linked" to the count part's effects.
    zero_effect: str = ""
    classes: int = 1

    @property
    def count_effects(self) -> list[str]:
        return ["Intercept", *(t for t in self.effects.split("+") if t != "1")] if self.effects else []

    @property
    def n_effects(self) -> int:
        return len(self.count_effects) + bool(self.zero_effect)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that `jc.fit` and `jc.simulate` share."""
        formula = f"y ~ {self.terms}" + f" + ({self.effects} | id)" * bool(self.effects)
        arguments: dict[str, Any] = {"formula": formula, "family": self.family}
        if self.zero:
            arguments[self.zero] = "~ time" + " + (1 | id)" * bool(self.zero_effect)
        if self.zero_effect == "linked":
            arguments["correlated"] = True
        if self.classes > 1:
            arguments["subject"] = "id"
        return arguments

    def truth(self, number: int) -> dict[str, dict[str, float]]:
        """The classes' first and last levels lie on a circle, so that some of their lines cross."""
        centre, radius, scale = (0.0, 1.5, 2.0) if self.family == "bernoulli" else (1.0, 1.0, 1.0)
        angle = 2 * np.pi * number / self.classes
        first, last = centre + radius * np.cos(angle), centre + radius * np.sin(angle)
        count = dict.fromkeys(self.terms.split("+"), _COVARIATE_EFFECT)
        random = {f"sd(count:{term})": scale * _SDS[term] for term in self.count_effects}
        truth = {
            "count": count | {"Intercept": first, "time": last - first},
            "random": random,
            "dispersion": DISPERSIONS[self.family],
        }
        if self.zero:
            part, sign = _ZERO_PARTS[self.zero], 1 if self.zero == "hurdle" else -1
            truth[part] = {"Intercept": 1.2 * sign, "time": -0.8 * sign}
            if self.zero_effect:
                random[f"sd({part}:Intercept)"] = 1.0
            if self.zero_effect == "linked":
                random[f"cor(count:Intercept, {part}:Intercept)"] = 0.4 * sign
        return truth


class Simulated(NamedTuple):
    """Calling it draws the data. `group` is binary and constant in a person; `x` and `z` vary by row."""

    model: Model
    persons: int
    # The persons take these numbers of rows in turn.
    lengths: tuple[int, ...] = (8,)
    # Whether each row has a time of its own. Times run from 0 to 1.
    continuous: bool = False
    # The rows of one more person.
    longest: int = 0
    seed: int = 1

    def __call__(self) -> pd.DataFrame:
        truths = [self.model.truth(number) for number in range(self.model.classes)]
        params = truths if len(truths) > 1 else truths[0]
        return jc.simulate(data=self._design(), params=params, seed=self.seed, **self.model.arguments)

    def _design(self) -> pd.DataFrame:
        # A stream apart from that of the outcomes.
        rng = np.random.default_rng([self.seed, 1])
        lengths = np.append(np.resize(self.lengths, self.persons), self.longest)
        person = np.repeat(np.arange(len(lengths)), lengths)
        occasion = np.arange(len(person)) - (lengths.cumsum() - lengths)[person]
        span = np.maximum(lengths, max(self.lengths))[person]
        return pd.DataFrame(
            {
                "id": person + 1,
                "time": (occasion + self.continuous * rng.random(len(person))) / span,
                "group": rng.integers(2, size=len(lengths))[person],
                "x": rng.normal(size=len(person)),
                "z": rng.normal(size=len(person)),
            }
        )
