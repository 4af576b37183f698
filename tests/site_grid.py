"""Poisson mixtures of persons within sites on even grids, with no code of jaxcount's."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, log_softmax, logsumexp


class Integrated(NamedTuple):
    loglik: float
    # [person, class]
    posterior: np.ndarray
    # [site, effect]; a factor on the classes comes last.
    site_means: np.ndarray
    site_sds: np.ndarray
    # [row]: the posterior mean of the person's own expectation, and of the mean of all in the row's site.
    subject: np.ndarray
    site: np.ndarray


def normal_grid(points, dimension=1):
    nodes = np.array(list(itertools.product(np.linspace(-5.5, 5.5, points), repeat=dimension)))
    return nodes, log_softmax(-(nodes**2).sum(axis=1) / 2)


def integrate(data, table, points=111):
    """At the estimates of a table like `params`, whose terms are columns of `data`."""
    classes = max(table["class"].max(), 1)

    def value(part, term, klass=1):
        rows = table[(table.part == part) & (table.term == term) & table["class"].isin([0, klass])]
        return rows.estimate.sum()

    columns = data.assign(Intercept=1.0)
    terms = table.term[table.part == "count"].unique()
    varying = [term for term in terms if f"sd(count:{term})" in set(table.term[table.part == "site"])]
    sds = np.array([value("site", f"sd(count:{term})") for term in varying])
    covariance = np.outer(sds, sds)
    if len(varying) == 2:
        covariance[[0, 1], [1, 0]] *= value("site", "cor(count:{}, count:{})".format(*varying))
    each = range(1, classes + 1)
    logits, loadings = (
        np.array([value("membership", t, k) for k in each]) for t in ("Intercept", "loading(site)")
    )
    factors, log_mass = normal_grid(points, len(varying) + int(loadings.any()))
    effects = np.hstack(
        [factors[:, : len(varying)] @ np.linalg.cholesky(covariance).T, factors[:, len(varying) :]]
    )
    log_prior = log_softmax(logits + factors[:, -1:] * loadings, axis=1)
    person_sds = np.array([value("random", "sd(count:Intercept)", k) for k in each])
    u, log_own = normal_grid(61) if person_sds.any() else (np.zeros((1, 1)), np.zeros(1))
    fixed = columns[terms].to_numpy() @ np.array([[value("count", t, k) for k in each] for t in terms])

    loglik, posterior, means, squares = -gammaln(data.y + 1).sum(), {}, [], []
    subject, site = np.zeros(len(data)), np.zeros(len(data))
    for rows in data.groupby("site").indices.values():
        y, ids = data.y.to_numpy()[rows], data.id.to_numpy()[rows]
        member = 1.0 * (np.unique(ids)[:, None] == ids)
        # [row, node, class]
        eta = (
            fixed[rows, None] + (columns[varying].to_numpy()[rows] @ effects[:, : len(varying)].T)[..., None]
        )
        shift = person_sds[:, None] * u[:, 0]
        linear, rate = (
            np.tensordot(member, own, 1)[..., None] for own in (y[:, None, None] * eta, np.exp(eta))
        )
        joint = linear + (member @ y)[:, None, None, None] * shift - rate * np.exp(shift) + log_own
        joint += log_prior[..., None]
        persons = logsumexp(joint, axis=(2, 3))
        total = logsumexp(persons.sum(axis=0) + log_mass)
        chances = np.exp(persons.sum(axis=0) + log_mass - total)
        masses = np.exp(joint - persons[..., None, None]) * chances[:, None, None]
        loglik += total
        posterior |= dict(zip(np.unique(ids), masses.sum(axis=(1, 3)), strict=True))
        means.append(chances @ effects)
        squares.append(chances @ effects**2)
        subject[rows] = (np.tensordot(member.T, (masses * np.exp(shift)).sum(axis=3), 1) * np.exp(eta)).sum(
            (1, 2)
        )
        site[rows] = np.exp(eta + log_prior + person_sds**2 / 2).sum(axis=2) @ chances
    means = np.array(means)
    posterior = np.array([posterior[key] for key in sorted(posterior)])
    return Integrated(loglik, posterior, means, np.sqrt(squares - means**2), subject, site)
