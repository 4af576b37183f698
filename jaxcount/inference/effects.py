"""Empirical Bayes estimates of each person's random effects."""

import numpy as np
import pandas as pd

from jaxcount.estimation.newton import Summit
from jaxcount.inference.estimates import Estimates
from jaxcount.model.layout import Layout


def effect_moments(layout: Layout, summit: Summit) -> tuple[np.ndarray, np.ndarray]:
    """Posterior means [person, class, effect] and covariances on the data's scale; under Laplace, modes."""
    loadings = layout.slots.values(layout.raw(summit.point.free)).loadings
    means, covariances = summit.curvature.effect_moments
    return (loadings @ means[..., None])[..., 0], loadings @ covariances @ loadings.mT


def effects_table(
    estimates: Estimates, means: np.ndarray, covariances: np.ndarray, subjects: pd.Index
) -> pd.DataFrame:
    model = estimates.model
    exists = np.diagonal(model.correlates, axis1=1, axis2=2)
    own = np.array([model.own_classes(part) for part, _ in model.effects], int).reshape(-1, model.classes).T
    # Given its outcome's own class, an effect is the same in all combinations.
    classes, effects = np.nonzero(
        exists & ((own[:, None] == own).argmax(axis=1) == np.arange(len(own))[:, None])
    )
    repeated = {
        "class": own[classes, effects] + 1,
        "part": np.array([model.effects[effect][0] for effect in effects], object),
        "term": np.array([model.effects[effect][1] for effect in effects], object),
    }
    columns = {name: np.tile(values, len(subjects)) for name, values in repeated.items()}
    columns["estimate"] = means[:, classes, effects].ravel()
    columns["sd"] = np.sqrt(np.maximum(covariances[:, classes, effects, effects], 0)).ravel()
    return estimates.by_outcome(pd.DataFrame(columns, index=subjects.repeat(len(classes))))
