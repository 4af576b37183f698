"""Each class's mean and chance of a non-zero count on a row, and the order of classes that follows."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from scipy.special import expit

from jaxcount.likelihood import averages
from jaxcount.likelihood.averages import (
    CENTRE,
    MOMENTS,
    VALUE,
    VARIANCE,
    normal_average,
    safe_exp,
    tilted_average,
)
from jaxcount.likelihood.families import CountFamily
from jaxcount.model.design import Design
from jaxcount.model.layout import Layout
from jaxcount.model.padding import distinct_rows
from jaxcount.model.spec import Model, Sample, Values

_SIGNS = {None: 0, "nonzero": 1, "inflation": -1}


def effect_covariances(values: Values) -> np.ndarray:
    """[..., class, effect, effect]"""
    return values.loadings @ values.loadings.mT


def dispersion_moments(model: Model, values: Values, outcome: str) -> tuple[np.ndarray, np.ndarray]:
    """By class: the variance of the row effect, and the logarithm of any other dispersion of a count."""
    family, none = model.family_of(outcome), np.zeros(values.loadings.shape[:-2])
    if family.has_row_effect:
        return values.dispersion[outcome] ** 2, none
    return none, np.log(values.dispersion[outcome]) if family.dispersion and family.link == "log" else none


def predictor_parts(model: Model, outcome: str) -> tuple[str, ...]:
    return model.row_parts if outcome == "count" else (outcome,)


def row_moments(
    model: Model,
    values: Values,
    designs: Mapping[str, Design],
    outcome: str,
    covariances: np.ndarray,
    means: np.ndarray | None = None,
) -> np.ndarray:
    """[moment, row, class], for person effects with these covariances and means, which may differ by row."""
    parts = predictor_parts(model, outcome)
    moments = np.zeros((MOMENTS, len(designs[outcome].offset), model.classes))
    for centre, part in centre_terms(parts):
        design = designs[part]
        moments[centre] = design.fixed @ values.coefficients[part].T + design.offset[:, None]
        if means is not None:
            moments[centre] += np.einsum("re,rke->rk", design.random, means[..., model.effects_of(part)])
    for moment, first, second in covariance_terms(parts):
        block = covariances[..., model.effects_of(first), :][..., model.effects_of(second)]
        moments[moment] = np.einsum(
            "...e,...kef,...f->...k", designs[first].random, block, designs[second].random
        )
    for variance in (VARIANCE, averages.ZERO_VARIANCE):
        moments[variance] = np.maximum(moments[variance], 0)
    row_variance, moments[averages.LOG_DISPERSION] = dispersion_moments(model, values, outcome)
    moments[VARIANCE] += row_variance
    return moments


def centre_terms(parts: tuple[str, ...]) -> list[tuple[int, str]]:
    """The first moments of these predictors, each with its part."""
    return list(zip((CENTRE, averages.ZERO_CENTRE), parts, strict=False))


def covariance_terms(parts: tuple[str, ...]) -> list[tuple[int, str, str]]:
    """The second moments of these predictors, each with its two parts."""
    terms = [(VARIANCE, parts[0], parts[0])]
    for zero in parts[1:]:
        terms += [(averages.ZERO_VARIANCE, zero, zero), (averages.COVARIANCE, parts[0], zero)]
    return terms


def class_averages(
    model: Model, moments: np.ndarray, outcome: str, kind: str, slopes: bool = False
) -> np.ndarray:
    """The "mean" or the "nonzero" chance: [any slope in each moment and then the value, row, class]."""
    family, zero_part = model.family_of(outcome), model.zero_part if outcome == "count" else None
    flat, sign = moments.reshape(len(moments), -1), _SIGNS[zero_part]
    if family.link == "identity":
        result = np.zeros((1 + MOMENTS * slopes, flat.shape[1]))
        result[CENTRE] = 1
        result[VALUE] = flat[CENTRE]
    elif family.link == "logit":
        result = normal_average(lambda eta, _: expit(eta), 0, flat, slopes)
    elif kind == "nonzero":
        factor = None if zero_part == "nonzero" else partial(_chance_of_nonzero, family)
        result = normal_average(factor, sign, flat, slopes)
    elif zero_part == "nonzero":
        # A truncated mean is 1 + mean times a bounded factor, and each summand has its mass elsewhere.
        factor = partial(_truncation_factor, family)
        result = normal_average(factor, sign, flat, slopes) + tilted_average(factor, sign, flat, slopes)
    else:
        result = tilted_average(None, sign, flat, slopes)
    result = result.reshape(-1, *moments.shape[1:])
    if outcome == "count" and model.never_users:
        result[..., 0] = 0
    return result


def _chance_of_nonzero(family: CountFamily, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    return family.chance_of_nonzero(safe_exp(eta), dispersion)


def _truncation_factor(family: CountFamily, eta: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    mean = safe_exp(eta)
    return mean / (1 + mean) / family.chance_of_nonzero(mean, dispersion)


def population_means(
    model: Model, values: Values, designs: Mapping[str, Design], kind: str = "mean"
) -> np.ndarray:
    """[row, class], averaged over the person and row effects. `kind` may also be "nonzero"."""
    moments = row_moments(model, values, designs, "count", effect_covariances(values))
    return class_averages(model, moments, "count", kind)[VALUE]


def typical_means(model: Model, values: Values, designs: Mapping[str, Design]) -> np.ndarray:
    """[row, class], with the person and row effects at zero."""
    moments = row_moments(model, values, designs, "count", np.zeros_like(values.loadings))
    moments[VARIANCE] = 0
    return class_averages(model, moments, "count", "mean")[VALUE]


def distinct_designs(model: Model, sample: Sample) -> tuple[np.ndarray, dict[str, Design]]:
    """Each row's place among the distinct rows of the designs, and those rows."""
    designs = {part: sample.designs[part] for part in model.row_parts}
    codes, examples = distinct_rows([c for design in designs.values() for c in design.columns], len(sample.y))
    return codes, {part: design.take(examples) for part, design in designs.items()}


def relabel(layout: Layout, sample: Sample, free: np.ndarray) -> np.ndarray:
    """Sort classes of the same form from the lowest fitted mean to the highest."""
    model, (source, constants) = layout.model, layout.slots.constraints
    if model.classes == 1:
        return free
    codes, distinct = distinct_designs(model, sample)
    counts = np.bincount(codes, sample.weights[sample.person])
    totals = counts @ population_means(model, layout.slots.values(layout.raw(free)), distinct)

    own = [slot.part != "membership" for slot in layout.slots.slots]
    forms = np.hstack([layout.slots.active, (source < 0)[:, own], constants])
    kinds = np.unique(forms, axis=0, return_inverse=True)[1].ravel()
    order = np.empty(model.classes, int)
    order[np.argsort(kinds, kind="stable")] = np.lexsort((totals, kinds))
    return layout.free(layout.params(free)[order])
