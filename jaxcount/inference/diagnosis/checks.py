"""Tables that set a fit against its data."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammainc, gammaincc

from jaxcount.inference.diagnosis.observations import bins_table
from jaxcount.inference.diagnosis.replicates import Evidence, Replicates
from jaxcount.model.distributions import Support

# A statistic with less than this share of its variance left is one that the fit matches by construction.
_LEAST_FREE = 0.02
_LEAST_RELIABILITY = 1e-4


def frequency_table(replicates: Replicates, support: Support, level: float) -> pd.DataFrame:
    expected = replicates.expected
    low, high = expected + np.quantile(replicates.deviations, [(1 - level) / 2, (1 + level) / 2], axis=0)
    columns = {
        "observed": replicates.observed,
        "expected": expected,
        "low": low.clip(0).round(9),
        "high": high,
    }
    return bins_table(replicates.edges, support).assign(**columns)


def count_tests(evidence: Evidence, replicates: Replicates) -> pd.DataFrame:
    """Moment tests (Newey 1985; Tauchen 1985), with the null moments taken from simulations."""
    weights, variance_weights = evidence.sample.weights, evidence.variance_weights
    first, second, third = replicates.moments
    variances = (second - first**2) @ variance_weights
    thirds = (third - 3 * first * second + 2 * first**3) @ (variance_weights**2 / weights)
    rows = []
    for index, name in enumerate(("zeros", "dispersion")):
        observed, excess = replicates.statistics[index] @ weights, -first[index] @ weights
        # A zero that was never simulated still has a chance of about one in all the draws.
        variance = max(variances[index], 1 / replicates.draws)
        free = _free_share(evidence, -first[index])
        # Half a count corrects for continuity.
        z = (
            np.sign(excess)
            * max(abs(excess) - (name == "zeros") / 2, 0)
            / np.sqrt(variance * max(free, 1e-9))
        )
        fitted = free < _LEAST_FREE or (name == "zeros" and evidence.model.repeated.has_hurdle)
        # What the scores leave of a statistic is less skewed than the whole of it.
        p_value = np.nan if fitted else _two_sided(z, free * thirds[index] / variance**1.5)
        # Under wide random effects a few simulated persons hold most of the mean scatter.
        expected = max(observed - excess, 0) if name == "zeros" else replicates.medians[index]
        ratio = observed / expected if expected > 1e-9 else np.nan
        rows.append(
            {"test": name, "observed": observed, "expected": expected, "ratio": ratio, "p_value": p_value}
        )
    return pd.DataFrame(rows)


def _free_share(evidence: Evidence, excess: np.ndarray) -> float:
    """The share of a statistic's variance that is left once the parameters are fitted to the same data."""
    weights, scores = evidence.sample.weights, evidence.scores
    # On a boundary a parameter is not free, and its scores do not sum to zero.
    scores = scores[:, np.abs(weights @ scores) < 0.01 * np.sqrt(weights @ scores**2)]
    centred = excess - np.average(excess, weights=weights)
    root = np.sqrt(weights)
    slopes, _, rank, _ = np.linalg.lstsq(root[:, None] * scores, root * centred)
    whole, left = (evidence.variance_weights @ terms**2 for terms in (centred, centred - scores @ slopes))
    spare = 1 - rank / (weights.sum() - 1) if weights.sum() > 1 else 0
    if spare <= 0 or not excess.any():
        return 0.0
    return float(min(left / whole / spare, 1)) if whole > 0 else 1.0


def _two_sided(z: float, skewness: float) -> float:
    """From a gamma distribution with mean 0, variance 1 and this skewness."""
    shape = 4 / max(skewness**2, 1e-6)
    # The smallest value that such a gamma takes is no limit to the statistic itself.
    shape = max(shape, 4 * z * z) if z * skewness < 0 else shape
    x = shape + np.sqrt(shape) * (z if skewness >= 0 else -z)
    return 1.0 if z == 0 else float(min(2 * min(gammainc(shape, max(x, 0)), gammaincc(shape, max(x, 0))), 1))


def _effect_sds(evidence: Evidence) -> np.ndarray:
    """[class, effect]"""
    return np.linalg.norm(evidence.values.loadings, axis=2)


def standardised_effects(evidence: Evidence) -> np.ndarray:
    """[person, effect] in the assigned class: each estimate over its SD; NaN where the data say nothing."""
    own = np.arange(evidence.sample.size), evidence.posterior.argmax(axis=1)
    prior = _effect_sds(evidence)[own[1]] ** 2
    variance = prior - np.diagonal(evidence.effect_covariances[own], axis1=1, axis2=2)
    return evidence.effect_means[own] / np.sqrt(
        np.where(variance > _LEAST_RELIABILITY * prior, variance, np.nan)
    )


def normality_table(evidence: Evidence) -> pd.DataFrame:
    """The shape of the persons' posteriors taken together, which is normal if the model holds."""
    model, sds, rows = evidence.model, _effect_sds(evidence), []
    for klass, effect in zip(*np.nonzero(np.diagonal(model.correlates, axis1=1, axis2=2)), strict=True):
        part, term = model.effects[effect]
        own = model.own_classes(part)
        if part not in model.repeated.predictors or own[klass] in own[:klass]:
            continue
        chances, sd = evidence.posterior[:, own == own[klass]].sum(axis=1), sds[klass, effect]
        weights = evidence.sample.weights * chances
        row = {"class": own[klass] + 1, "part": part, "term": term, "persons": weights.sum(), "sd": sd}
        if sd > 0 and weights.sum() > 2:
            means = evidence.effect_means[:, klass, effect] / sd
            variances = evidence.effect_covariances[:, klass, effect, effect] / sd**2
            gaps = means - np.average(means, weights=weights)
            second, third, fourth = (
                np.average(terms, weights=weights)
                for terms in (
                    gaps**2 + variances,
                    gaps**3 + 3 * gaps * variances,
                    gaps**4 + 6 * gaps**2 * variances + 3 * variances**2,
                )
            )
            reliability = np.average(gaps**2, weights=weights) / second
            skewness, kurtosis = third / second**1.5, fourth / second**2 - 3
            persons = weights.sum() ** 2 / (evidence.variance_weights @ chances)
            p_value = chdtrc(2, persons * (skewness**2 / 6 + kurtosis**2 / 24))
            row["reliability"] = reliability
            if reliability > _LEAST_RELIABILITY:
                row |= {"skewness": skewness, "excess_kurtosis": kurtosis, "p_value": p_value}
        rows.append(row)
    names = ["class", "part", "term", "persons", "sd", "reliability"]
    names += ["skewness", "excess_kurtosis", "p_value"]
    return pd.DataFrame(rows, columns=names)
