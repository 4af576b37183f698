"""Draws outcomes from a model, on a given design."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from jaxcount.model.spec import Model, Sample, Values


def class_priors(values: Values, sample: Sample) -> np.ndarray:
    """[person, class]: the chance of each class before any outcome is seen."""
    design = (
        sample.designs["membership"].fixed if "membership" in sample.designs else np.ones((sample.size, 1))
    )
    return softmax(design @ values.coefficients["membership"].T, axis=1)


def draw_sample(
    model: Model, values: Values, sample: Sample, rng: np.random.Generator, largest_eta: float = np.inf
) -> tuple[Sample, np.ndarray]:
    """`sample` with new outcomes, and each person's class from 0. A missing distal outcome stays missing."""
    thresholds = class_priors(values, sample).cumsum(axis=1)[:, :-1]
    klass = (rng.random((sample.size, 1)) > thresholds).sum(axis=1)
    effects = np.einsum(
        "ief,if->ie", values.loadings[klass], rng.normal(size=(sample.size, len(model.effects)))
    )

    def predictor(part: str, person: np.ndarray) -> np.ndarray:
        design = sample.designs[part]
        fixed = np.einsum("rc,rc->r", design.fixed, values.coefficients[part][klass[person]])
        return (
            fixed + design.offset + (design.random * effects[:, model.effects_of(part)][person]).sum(axis=1)
        )

    def dispersion(part: str, person: np.ndarray) -> np.ndarray:
        return values.dispersion.get(part, np.zeros(model.classes))[klass[person]]

    person = sample.person
    counted = (klass[person] > 0) | (not model.never_users)
    if model.zero_part:
        happens = rng.random(len(person)) < expit(predictor(model.zero_part, person))
        counted &= happens if model.zero_part == "nonzero" else ~happens
    draw = model.family.draw_positive if model.zero_part == "nonzero" else model.family.draw
    y = np.zeros(len(person))
    eta = np.minimum(predictor("count", person)[counted], largest_eta)
    y[counted] = draw(rng, eta, dispersion("count", person)[counted])

    distal = None
    if sample.distal is not None:
        everyone = np.arange(sample.size)
        eta = predictor("distal", everyone)
        if sample.latent is not None:
            latent = np.einsum("iec,ic->ie", sample.latent, values.coefficients["count"][klass])
            latent += effects[:, model.effects_of("count")]
            eta += (latent * values.coefficients["latent"][klass]).sum(axis=1)
        drawn = model.distal_family.draw(rng, eta, dispersion("distal", everyone))
        distal = np.where(np.isnan(sample.distal), np.nan, drawn)
    return replace(sample, y=y, distal=distal), klass
