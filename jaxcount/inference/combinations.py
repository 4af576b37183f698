"""How the classes of outcomes that have their own go together (Nagin's dual trajectories)."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from jaxcount.inference.estimates import Estimates
from jaxcount.inference.reference import critical_value
from jaxcount.model.spec import Model


def set_labels(model: Model) -> list[str]:
    """Each set of classes is known by its first outcome."""
    return [model.label_of(model.leader_of(axis).name) for axis in range(len(model.class_shape))]


def combination_table(model: Model, shares: pd.Series) -> pd.DataFrame:
    own = np.transpose(np.unravel_index(range(model.classes), model.class_shape)) + 1
    return pd.concat([pd.DataFrame(own, shares.index, set_labels(model)), shares], axis=1)


def conditional_shares(shares: np.ndarray, given: int, of: int, shape: tuple[int, ...]) -> np.ndarray:
    """[..., class of the set `given`, class of the other], from `shares` [..., class]."""
    cells = shares.reshape(*shares.shape[:-1], *shape)
    pairs = np.einsum(cells, [..., *range(len(shape))], [..., given, of])
    return pairs / pairs.sum(axis=-1, keepdims=True)


def conditional_table(
    estimates: Estimates, design: np.ndarray, weights: np.ndarray, level: float
) -> pd.DataFrame:
    """Over persons with this design of membership. Intervals are symmetric in the logit."""
    model, labels, tables = estimates.model, set_labels(estimates.model), []
    positions = estimates.slots.positions("coefficient", "membership")

    def shares(raw: np.ndarray) -> np.ndarray:
        logits = raw[..., positions] @ design.T
        odds = np.exp(logits - logits.real.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True) @ weights

    for given, of in itertools.permutations(range(len(labels)), 2):

        def chances(raw: np.ndarray, given: int = given, of: int = of) -> np.ndarray:
            return conditional_shares(shares(raw), given, of, model.class_shape)

        value, error = chances(estimates.raw), estimates.errors(estimates.slopes(chances))
        with np.errstate(all="ignore"):
            margin = critical_value(level, estimates.df) * error / (value * (1 - value))
            low, high = expit(logit(value) - margin), expit(logit(value) + margin)
        rows, columns = np.indices(value.shape).reshape(2, -1) + 1
        names = {"given": labels[given], "given_class": rows, "outcome": labels[of], "class": columns}
        numbers = {"estimate": value, "std_error": error, "ci_low": low, "ci_high": high}
        tables.append(pd.DataFrame(names | {name: own.ravel() for name, own in numbers.items()}))
    return pd.concat(tables, ignore_index=True)
