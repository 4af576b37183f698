"""The scales on which predictors are linear. Each function also takes complex numbers, for derivatives."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Link:
    name: str
    # From a mean, or a share of trials, to the linear predictor; and back.
    forward: Function
    inverse: Function
    # The derivative of `inverse`, as a function of the mean. It is also the quasi-likelihood's variance.
    slope: Function
    # The range of the mean.
    bottom: float
    top: float
    # Beyond this predictor, a rough regression loses its weights to rounding.
    reach: float
    # What the exponential of a coefficient is a ratio of, if anything.
    ratio: str | None
    # Of a name: what the predictor is, and what `inverse` gives.
    quantity: str
    mean_title: str

    @property
    def is_linear(self) -> bool:
        return self.inverse is np.positive

    def pulled_in(self, y: np.ndarray, trials: np.ndarray | float = 1.0) -> np.ndarray:
        """A finite predictor that fits y closely."""
        return self.forward((y + np.isfinite(self.bottom) / 2) / (trials + np.isfinite(self.top)))


def _logit(share: np.ndarray) -> np.ndarray:
    return np.log(share / (1 - share))


def _logistic(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))


def _bernoulli_variance(share: np.ndarray) -> np.ndarray:
    return share * (1 - share)


IDENTITY = Link(
    "identity", np.positive, np.positive, np.ones_like, -np.inf, np.inf, np.inf, None, "mean of", "Mean"
)
LOG = Link("log", np.log, np.exp, np.positive, 0, np.inf, 25, "rate", "log mean of", "Mean")
LOGIT = Link("logit", _logit, _logistic, _bernoulli_variance, 0, 1, 12, "odds", "logit of", "Probability")
LOG_DISPERSION = replace(LOG, ratio="dispersion", quantity="log of")
