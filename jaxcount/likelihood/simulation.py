"""Draws outcomes from a model, on a given design."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from jaxcount.likelihood.averages import Given, safe_exp
from jaxcount.model.spec import Model, Outcome, Sample, Values

_SURELY_AT_CEILING = 25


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

    def draw(outcome: Outcome) -> np.ndarray:
        family, (_, person, trials) = outcome.family, sample.observed(outcome)
        counted = (klass[person] > 0) | (outcome.is_per_person or not model.never_users)
        if outcome.zero_part:
            happens = rng.random(len(person)) < expit(predictor(outcome.zero_part, person))
            counted &= happens if outcome.zero_part == "nonzero" else ~happens
        eta = np.minimum(predictor(outcome.name, person), largest_eta)
        if outcome.is_per_person and sample.latent is not None:
            latent = np.einsum("iec,ic->ie", sample.latent, values.coefficients["count"][klass])
            eta += (
                (latent + effects[:, model.effects_of("count")]) * values.coefficients["latent"][klass]
            ).sum(axis=1)
        if outcome.dispersion_part:
            dispersion = safe_exp(predictor(outcome.dispersion_part, person))
        else:
            dispersion = values.dispersion.get(outcome.name, np.zeros(model.classes))[klass[person]]
        if family.is_exponential and outcome.is_censored:
            # So large a mean is at the ceiling whatever it is.
            eta = np.minimum(eta, _SURELY_AT_CEILING)
        y, given = np.zeros(len(person)), Given(eta, dispersion, trials).take(counted)
        y[counted] = (family.draw_positive if outcome.zero_part == "nonzero" else family.draw)(rng, given)
        return np.clip(y, outcome.floor, outcome.ceiling) if outcome.is_censored else y

    y, distal = draw(model.repeated), None
    if sample.distal is not None:
        distal = np.where(np.isnan(sample.distal), np.nan, draw(model.outcome_of("distal")))
    return replace(sample, y=y, distal=distal), klass
