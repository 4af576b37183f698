"""How well the classes are told apart."""

import numpy as np
import pandas as pd

from jaxcount.model.spec import Model

_EMPTY = 0.5
_TWINS = 0.02


def class_shares(posterior: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ posterior / weights.sum()


def by_set(model: Model, chances: np.ndarray) -> list[np.ndarray]:
    """From [person, class] to [person, own class], for each of the model's sets of classes."""
    cells, sets = chances.reshape(len(chances), *model.class_shape), range(1, len(model.class_shape) + 1)
    return [cells.sum(axis=tuple(other for other in sets if other != axis)) for axis in sets]


def total_entropy(posterior: np.ndarray, weights: np.ndarray) -> float:
    logs = np.log(np.where(posterior > 0, posterior, 1))
    return abs(float((weights @ (posterior * logs)).sum()))


def classification_table(posterior: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """By assigned class: mean posteriors, their diagonal (AvePP), and the odds of correct classification."""
    classes = posterior.shape[1]
    assigned = (posterior.argmax(axis=1) == np.arange(classes)[:, None]) * weights
    sizes = assigned.sum(axis=1)
    shares, labels = class_shares(posterior, weights), pd.RangeIndex(1, classes + 1, name="class")
    with np.errstate(all="ignore"):
        means = assigned @ posterior / sizes[:, None]
        correct = means.diagonal()
        odds_ratio = correct / (1 - correct) / (shares / (1 - shares))
    names = ["share", "assigned", "avepp", "occ", *(f"posterior_{k}" for k in labels)]
    return pd.DataFrame(np.column_stack([shares, sizes, correct, odds_ratio, means]), labels, names)


def empty_classes(posterior: np.ndarray, weights: np.ndarray) -> list[int]:
    """Those that hold less than half a person, numbered from 1."""
    return [int(k) + 1 for k in np.flatnonzero(weights @ posterior < _EMPTY * min(weights.min(), 1))]


def twin_classes(posterior: np.ndarray, prior: np.ndarray, weights: np.ndarray) -> list[tuple[int, int]]:
    """Pairs under which their members' data are equally likely, numbered from 1."""
    empty, twins = empty_classes(posterior, weights), []
    for a, b in zip(*np.triu_indices(posterior.shape[1], 1), strict=True):
        if a + 1 in empty or b + 1 in empty:
            continue
        members = weights * (posterior[:, a] + posterior[:, b])
        one, other = posterior[:, a] * prior[:, b], posterior[:, b] * prior[:, a]
        if members @ (np.abs(one - other) / (one + other + 1e-300)) < _TWINS * members.sum():
            twins.append((int(a) + 1, int(b) + 1))
    return twins
