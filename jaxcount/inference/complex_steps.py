"""Derivatives of what is computed from the estimates in NumPy: exact, and with nothing to compile."""

from collections.abc import Callable

import numpy as np

_STEP = 1e-30


def slopes_along(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Of an analytic `function`, since f(x + ih) = f(x) + ih f'(x) to second order in h, and nothing cancels.

    `directions` may have leading axes, if the function keeps them.
    """
    return function(point + 1j * _STEP * directions).imag / _STEP
