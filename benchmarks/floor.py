"""What a fit's exponentials and logarithms alone would cost, for models that no peer fits.

The count is rows x classes x nodes x the density's calls x the iterations of all starts. A mixture is
counted at one node, since its search uses few. Derivatives, modes and the Hessian are left out, and a fit
that merges equal rows can go below it.
"""

from functools import cache
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.synthetic import Model

# The calls that depend on the linear predictor, for one row at one node.
_CALLS = {"poisson": 1, "poisson_lognormal": 1, "nbinom2": 2, "nbinom1": 3, "bernoulli": 2, "gaussian": 0}
_LOGIT_CALLS = 2
# Truncating the count, or mixing the two kinds of zero.
_ZERO_CALLS = 2


@cache
def rate() -> float:
    """Calls a second: NumPy's in float64, on an array that fits the cache, times the number of cores."""
    values = np.linspace(0.1, 5, 4096)
    out, rounds = np.empty_like(values), 1000

    def work() -> None:
        for _ in range(rounds):
            np.exp(values, out)
            np.log(values, out)

    return timing.cores() * 2 * rounds * len(values) / timing.median(work).seconds


def calls(model: Model, fit: Any) -> float:
    nodes = fit.nodes if model.classes == 1 else 1
    count_nodes, zero_nodes = nodes ** len(model.count_effects), nodes ** bool(model.zero_effect)
    # Only a hurdle with independent parts splits into two integrals.
    if model.zero != "hurdle" or model.zero_effect == "linked":
        count_nodes = zero_nodes = count_nodes * zero_nodes
    if model.family == "poisson_lognormal":
        count_nodes *= nodes
    each_row = count_nodes * _CALLS[model.family]
    if model.zero:
        each_row += count_nodes * _ZERO_CALLS + zero_nodes * _LOGIT_CALLS
    return float(fit.n_obs * model.classes * each_row * fit.starts["iterations"].sum())
