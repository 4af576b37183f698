"""The starts of a model with sites. Each climbs the whole likelihood, from the host.

The lanes leave the sites out, and their peaks need not be those of the model. So they only take a random
start's first steps, and offer their leading optima as further starts, which are no replications.
"""

from collections.abc import Callable

import numpy as np

from jaxcount.estimation.endpoints import Endpoints, group_endpoints, join_endpoints
from jaxcount.estimation.newton import climb_for
from jaxcount.estimation.ranking import Ranking, status_of
from jaxcount.estimation.rules import rough_nodes
from jaxcount.estimation.search import Job, Search

FIRST_SITE_STARTS, MOST_SITE_STARTS = 20, 160
# For each random start, so many more run on the lanes.
SCREENED = 10
# In log-likelihood: how far apart two climbs to one peak may end, and how far off the rough rule may be.
NOISE, ERROR = 0.2, 2.0
_MOST_OFFERED = 4
_FIRST_STEPS, _MOST_STEPS = 4, 80
_TOLERANCE = 1e-3


def offered_starts(search: Search, ranking: Ranking, starts: np.ndarray) -> np.ndarray:
    (ends,) = search.run(_job(ranking, starts))
    groups = group_endpoints(ends, np.arange(len(ends)), 2 * search.rounding)
    return ends.params[[group[0] for group in groups[:_MOST_OFFERED]]]


def first_steps(search: Search, ranking: Ranking, starts: np.ndarray) -> np.ndarray:
    return search.run(_job(ranking, starts)._replace(max_iterations=_FIRST_STEPS))[0].params


def climb_with_sites(ranking: Ranking, starts: np.ndarray, on_finish: Callable[[int], None]) -> Endpoints:
    """Of at least one start."""
    layout, ends = ranking.objective.layout, []
    nodes, weights = rough_nodes(layout.model, ranking.nodes), ranking.objective.sample.weights
    tilted = np.column_stack([weights, weights * np.cos(range(len(weights)))])
    for params in starts:
        objective = ranking.objective.warmed()
        point, _ = climb_for(
            _MOST_STEPS, objective, objective.at(layout.free(params), nodes), None, _TOLERANCE
        )
        found = layout.params(point.free), point.loglik, point.posterior.T @ tilted, objective.evaluations
        ends.append(Endpoints(*(np.array([own]) for own in (*found, status_of(layout, point), max(nodes)))))
        on_finish(1)
    return join_endpoints(*ends)


def _job(ranking: Ranking, starts: np.ndarray) -> Job:
    return Job(starts, rough_nodes(ranking.objective.layout.model, ranking.nodes)[:-1], tolerance=_TOLERANCE)
