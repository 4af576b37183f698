"""The marginal likelihood by sums over dense grids, in NumPy and SciPy. It shares no code with jaxcount.

It reads raw columns and a table like `fit.params`, and has no adaptation, reduction or rescaling.
"""

import itertools
import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import RectBivariateSpline, make_interp_spline
from scipy.special import (
    betainc,
    betaincc,
    betaln,
    expit,
    gammainc,
    gammaln,
    log_expit,
    log_ndtr,
    log_softmax,
    logsumexp,
    softmax,
)

# Points in each dimension of the standard normal effects, and how far they reach.
_GRIDS = {0: (1, 0), 1: (241, 9), 2: (71, 7.5), 3: (37, 6.5), 4: (25, 6)}
_DISPERSIONS = ("size", "phi", "sd(row)", "sd(residual)", "nu")


def log_density(family, y, eta, dispersion=None, positive=False, trials=None, floor=None, ceiling=None):
    """Of `y`; with `positive`, given that it is above zero. At or beyond a limit, of that or beyond."""
    if family == "poisson_lognormal":
        return _lognormal(y, eta, dispersion, positive, ceiling)
    if positive:
        log_zero = log_density(family, 0, eta, dispersion, trials=trials)
        plain = log_density(family, y, eta, dispersion, trials=trials, ceiling=ceiling)
        return plain - np.log(-np.expm1(log_zero))
    if floor is not None:
        above = log_density(family, y, eta, dispersion, ceiling=ceiling)
        return np.where(y <= floor, log_ndtr((floor - eta) / dispersion), above)
    if ceiling is not None:
        below = log_density(family, y, eta, dispersion)
        return np.where(y >= ceiling, _log_tail(family, ceiling, eta, dispersion), below)
    if family == "compois":
        theta, log_z = _compois(eta, dispersion)
        return y * theta - dispersion * gammaln(y + 1) - log_z
    if family in ("binomial", "betabinomial"):
        choices = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
        if family == "binomial":
            return choices + y * log_expit(eta) + (trials - y) * log_expit(-eta)
        a, b = dispersion * expit(eta), dispersion * expit(-eta)
        return choices + betaln(a + y, b + (trials - y)) - betaln(a, b)
    if family == "gaussian":
        return stats.norm.logpdf(y, eta, dispersion)
    if family == "bernoulli":
        return log_expit((2 * y - 1) * eta)
    mean = np.exp(eta)
    if family == "poisson":
        return y * eta - mean - gammaln(y + 1)
    size = {"nbinom2": dispersion, "nbinom1": mean / dispersion}[family]
    choices = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return choices - size * np.log1p(mean / size) - y * np.log1p(size / mean)


def _log_tail(family, limit, eta, dispersion):
    if family == "gaussian":
        return log_ndtr((eta - limit) / dispersion)
    mean = np.exp(eta)
    if family == "compois":
        theta, log_z = _compois(eta, dispersion)

        def total(counts):
            return sum(np.exp(k * theta - dispersion * gammaln(k + 1) - log_z) for k in counts)

        chance = np.where(mean < limit / 4, total(range(limit, limit + 30)), 1 - total(range(limit)))
    elif family == "poisson":
        chance = gammainc(limit, mean)
    else:
        size = dispersion if family == "nbinom2" else mean / dispersion
        mean, size = np.broadcast_arrays(mean, size)
        chance, far = betainc(limit, size, mean / (mean + size)), mean > 1e3 * size
        chance[far] = betaincc(size[far], limit, (size / (mean + size))[far])
    return np.log(np.maximum(chance, 1e-300))


@cache
def compois_series(eta, nu):
    """Theta, log Z, and every count that matters with its chance. Theta is bracketed, and gives the mean."""
    mean = np.exp(eta)
    reach = 14 * np.sqrt(mean / nu) + 20
    counts = np.arange(max(int(mean - reach), 0), mean + min(reach + 60 / nu, 80 * mean + 40))
    centre = max(np.round(mean), counts[0])
    # From the centre, so that large counts keep their digits.
    steps = np.append(0, np.log(counts[1:]).cumsum() - np.log(centre + 1) * (counts[1:] - counts[0]))
    fixed = -nu * (steps - steps[counts == centre])
    low, high, tilt = -np.inf, np.inf, eta - np.log(centre + 1)
    for _ in range(200):
        logs = tilt * (counts - centre) + fixed
        masses = np.exp(logs - logs.max())
        chances = masses / masses.sum()
        excess = chances @ (counts - mean)
        step = np.clip(-excess / (chances @ (counts - mean - excess) ** 2 + 1e-300), -5, 5)
        if abs(step) < 1e-13:
            break
        low, high = (tilt, high) if step > 0 else (low, tilt)
        tilt = tilt + step if low < tilt + step < high else (low + high) / 2
    theta = tilt + nu * np.log(centre + 1)
    others = np.delete(masses, logs.argmax()).sum()
    return theta, theta * centre - nu * gammaln(centre + 1) + logs.max() + np.log1p(others), counts, chances


def _compois(eta, nu):
    """Theta and log Z; where there are many predictors, from a mesh of them."""
    eta, nu = np.broadcast_arrays(eta, nu)

    def exact(etas, nus):
        theta, log_z = np.transpose([compois_series(*pair)[:2] for pair in np.broadcast(etas, nus)])
        return np.reshape([theta, np.log(log_z)], (2, *np.broadcast(etas, nus).shape))

    def mesh(values, step):
        return step * np.arange(np.floor(values.min() / step) - 3, values.max() / step + 4)

    if eta.size < 200:
        found = exact(eta, nu)
    elif len(distinct := np.unique(nu)) < 20:
        found = np.empty((2, *eta.shape))
        for one in distinct:
            etas = mesh(eta[nu == one], 0.05)
            found[:, nu == one] = make_interp_spline(etas, exact(etas, one), k=5, axis=1)(eta[nu == one])
    else:
        etas, logs = mesh(eta, 0.1), mesh(np.log(nu), 0.2)
        tables = exact(etas[:, None], np.exp(logs))
        found = [RectBivariateSpline(etas, logs, own, kx=5, ky=5).ev(eta, np.log(nu)) for own in tables]
    return found[0], np.exp(found[1])


def _lognormal(y, eta, sd, positive, ceiling):
    """The row's integral for each distinct count; where there are many predictors, on a mesh of them."""
    if np.ndim(sd):
        y, eta, sd = np.broadcast_arrays(y, eta, sd)
        result = np.empty(eta.shape)
        for one in np.unique(sd):
            result[sd == one] = _lognormal(y[sd == one], eta[sd == one], one, positive, ceiling)
        return result
    y, eta = np.broadcast_arrays(y, eta)
    u = np.linspace(-10, 10, 20 * int(np.ceil(2 + 2 * sd * np.sqrt(y.max() + 4))) + 1)
    log_weights = log_softmax(-u * u / 2)

    def integral(count, at):
        top = ceiling if ceiling and count >= ceiling else None
        logs = log_density("poisson", count, at[:, None] + sd * u, None, positive, ceiling=top)
        return logsumexp(logs + log_weights, 1)

    result = np.empty(eta.shape)
    for count in np.unique(y):
        own = eta[y == count]
        mesh = np.arange(own.min() - 0.3, own.max() + 0.4, 0.1)
        if len(own) <= len(mesh):
            result[y == count] = integral(count, own)
        else:
            result[y == count] = make_interp_spline(mesh, integral(count, mesh), k=5)(own)
    return result


def log_row(family, y, eta, dispersion=None, nonzero=None, inflation=None, **bounds):
    """`nonzero` and `inflation` are logits. `bounds` are any trials, floor and ceiling."""
    if nonzero is not None:
        above = log_expit(nonzero) + log_density(family, np.maximum(y, 1), eta, dispersion, True, **bounds)
        return np.where(y == 0, log_expit(-nonzero), above)
    plain = log_density(family, y, eta, dispersion, **bounds)
    if inflation is None:
        return plain
    counted = log_expit(-inflation) + plain
    return np.where(y == 0, np.logaddexp(log_expit(inflation), counted), counted)


def as_table(truth):
    """{part: {term: value}}, or a list of these, as a table like `fit.params`."""
    rows = [
        (klass, part, term, value)
        for klass, parts in enumerate(truth if isinstance(truth, list) else [truth], 1)
        for part, terms in parts.items()
        for term, value in terms.items()
    ]
    return pd.DataFrame(rows, columns=["class", "part", "term", "estimate"])


def _column(frame, term):
    values = np.ones(len(frame))
    for factor in [] if term == "Intercept" else term.split(":"):
        if level := re.fullmatch(r"(\w+)\[(?:T\.)?(.+)\]", factor):
            values = values * (frame[level[1]].astype(str) == level[2]).to_numpy()
        elif power := re.fullmatch(r"I\((\w+) ?\*\* ?(\d)\)", factor):
            values = values * frame[power[1]].to_numpy(float) ** int(power[2])
        else:
            values = values * frame[factor].to_numpy(float)
    return values


def _linear(frame, coefficients):
    return sum((value * _column(frame, term) for term, value in coefficients.items()), np.zeros(len(frame)))


def _effects(parts):
    """The (part, term) of each random effect, and a root of their covariance."""
    random = parts.get("random", {})
    names = [term[3:-1] for term in random if term.startswith("sd(")]
    sds = np.array([random[f"sd({name})"] for name in names])
    correlations = np.eye(len(names))
    for (i, a), (j, b) in itertools.combinations(enumerate(names), 2):
        correlations[i, j] = correlations[j, i] = np.nan_to_num(random.get(f"cor({a}, {b})", 0))
    values, vectors = np.linalg.eigh(correlations)
    return [tuple(name.split(":", 1)) for name in names], sds[:, None] * vectors * np.sqrt(values.clip(0))


@dataclass
class BruteForce:
    """Persons are in order of first appearance. The zero part, if any, is the one that the table has."""

    data: pd.DataFrame
    family: str = "poisson"
    outcome: str = "y"
    subject: str = "id"
    # By part, a value for each row.
    offsets: dict = field(default_factory=dict)
    never_users: bool = False
    distal: str = "quit"
    distal_family: str = "bernoulli"
    # For each person.
    weights: np.ndarray | float = 1.0
    grid: tuple[int, float] | None = None
    # A column.
    trials: str | None = None
    floor: float | None = None
    ceiling: float | None = None

    def __post_init__(self):
        self.person, self.subjects = pd.factorize(self.data[self.subject])
        self.persons = self.data.drop_duplicates(self.subject)
        self.y = self.data[self.outcome].to_numpy(float)[:, None]
        self._owns = 1.0 * (self.person == np.arange(len(self.subjects))[:, None])

    def loglik(self, table):
        return float(np.sum(self.weights * self.logliks(table)))

    def logliks(self, table, laplace=False):
        return logsumexp(self._with_class(table, laplace), axis=1)

    def posterior(self, table):
        return softmax(self._with_class(table, False), axis=1)

    def effects(self, table, klass=1):
        """For each (part, term), the persons' posterior means and SDs, given the class."""
        names, draws, log_joint = self._on_grid(self._classes(table)[klass - 1])
        chances = softmax(log_joint, axis=1)
        means, squares = chances @ draws, chances @ draws**2
        return {name: (means[:, i], np.sqrt(squares - means**2)[:, i]) for i, name in enumerate(names)}

    def derivatives(self, table, held=(), step=1e-3, laplace=False):
        """The persons' scores and the Hessian in the table's estimates, but for the rows `held`."""
        centre = table["estimate"].to_numpy()
        steps = step * np.delete(np.eye(len(table)), held, axis=0)

        def at(shift):
            return self.logliks(table.assign(estimate=centre + shift), laplace)

        scores, hessians = _differences(at, steps, step)
        return scores, np.sum(np.reshape(self.weights, (-1, 1, 1)) * hessians, axis=0)

    def _classes(self, table):
        classes = [{} for _ in range(max(table["class"].max(), 1))]
        for klass, part, term, value in zip(
            *(table[c] for c in ("class", "part", "term", "estimate")), strict=True
        ):
            for parts in [classes[klass - 1]] if klass else classes:
                parts.setdefault(part, {})[term] = value
        return classes

    def _with_class(self, table, laplace):
        """[person, class]: the log probability of each person's outcomes and class."""
        classes, given = self._classes(table), []
        for klass, parts in enumerate(classes):
            if klass == 0 and self.never_users:
                zeros = np.where(self._owns @ self.y == 0, 0, -np.inf)
                given.append((zeros + self._of_distal(parts, {}))[:, 0])
            else:
                given.append(self._laplace(parts) if laplace else logsumexp(self._on_grid(parts)[2], axis=1))
        logits = [_linear(self.persons, parts.get("membership", {})) for parts in classes]
        return (np.array(given) + log_softmax(logits, axis=0)).T

    def _on_grid(self, parts):
        names, root = _effects(parts)
        points, reach = self.grid or _GRIDS[len(names)]
        u = np.array(list(itertools.product(np.linspace(-reach, reach, points), repeat=len(names))))
        u = u[np.linalg.norm(u, axis=1) <= reach]
        draws, given = u @ root.T, []
        for some in np.array_split(draws, 1 + draws.shape[0] * len(self.y) // 2_000_000):
            effects = np.broadcast_to(some.T[:, None], (len(names), len(self.subjects), len(some)))
            given.append(self._given(parts, dict(zip(names, effects, strict=True))))
        return names, draws, np.hstack(given) + log_softmax(-(u * u).sum(axis=1) / 2)

    def _given(self, parts, effects, row_effects=None):
        """[person, point], for effects that are each [person, point]."""
        etas = {
            part: (_linear(self.data, parts[part]) + np.asarray(self.offsets.get(part, 0)))[:, None]
            for part in ("count", "nonzero", "inflation", "dispersion")
            if set(parts.get(part, ())) - set(_DISPERSIONS) or (part in parts and part != "dispersion")
        }
        for (part, term), values in effects.items():
            etas[part] = etas[part] + _column(self.data, term)[:, None] * values[self.person]
        family, eta = self.family, etas.pop("count")
        dispersion = next(iter(parts.get("dispersion", {}).values()), None)
        if "dispersion" in etas:
            dispersion = np.exp(etas.pop("dispersion"))
        trials = self.data[[self.trials]].to_numpy(float) if self.trials else None
        bounds = {"trials": trials, "floor": self.floor, "ceiling": self.ceiling}
        if row_effects is not None:
            family, eta = "poisson", eta + dispersion * row_effects
        rows = log_row(family, self.y, eta, dispersion, **etas, **bounds)
        return self._owns @ rows + self._of_distal(parts, effects)

    def _of_distal(self, parts, effects):
        if "distal" not in parts:
            return 0
        terms = dict(parts["distal"])
        dispersion = next((terms.pop(name) for name in _DISPERSIONS if name in terms), None)
        slopes = {name[7:-1]: terms.pop(name) for name in list(terms) if name.startswith("latent(")}
        eta = _linear(self.persons, terms)[:, None]
        for name, slope in slopes.items():
            # The latent intercept is the person's curve at time 0, and the slope its rise by time 1.
            start, later = (_linear(self.persons.assign(time=time), parts["count"]) for time in (0, 1))
            fixed = {"Intercept": start, "time": later - start}[name]
            eta = eta + slope * (fixed[:, None] + effects["count", name])
        y = self.persons[self.distal].to_numpy(float)[:, None]
        return np.where(np.isnan(y), 0, log_density(self.distal_family, np.nan_to_num(y), eta, dispersion))

    def _laplace(self, parts):
        """One approximation over a person's effects, those of their rows included, as in lme4."""
        names, root = _effects(parts)
        occasion = self.data.groupby(self.subject).cumcount().to_numpy()
        rows = occasion.max() + 1 if self.family == "poisson_lognormal" else 0
        size, step = len(names) + rows, 1e-3

        def log_joint(u):
            effects = dict(zip(names, (root @ u[:, : len(names)].T)[..., None], strict=True))
            of_rows = u[self.person, len(names) + occasion, None] if rows else None
            return self._given(parts, effects, of_rows)[:, 0] - (u * u).sum(axis=1) / 2

        u = np.zeros((len(self.subjects), size))
        for _ in range(100):
            gradient, hessian = _differences(lambda by, u=u: log_joint(u + by), step * np.eye(size), step)
            values, vectors = np.linalg.eigh(-hessian)
            move = (vectors / np.abs(values)[:, None] @ vectors.mT @ gradient[..., None])[..., 0]
            if np.abs(move).max(initial=0) < 1e-8:
                return log_joint(u) - np.log(values).sum(axis=1) / 2
            u = u + move / np.maximum(np.abs(move).max(axis=1, keepdims=True), 1)
        raise RuntimeError("Newton's method found no mode.")


def _differences(function, steps, length):
    """Gradients [person, i] and Hessians [person, i, j] at zero, by central differences."""
    centre = function(np.zeros(steps.shape[1]))
    up, down = ([function(sign * step) for step in steps] for sign in (1, -1))
    gradient = np.zeros((len(centre), len(steps)))
    hessian = np.zeros((*gradient.shape, len(steps)))
    bends = [above + below - 2 * centre for above, below in zip(up, down, strict=True)]
    for i, step in enumerate(steps):
        gradient[:, i], hessian[:, i, i] = (up[i] - down[i]) / 2, bends[i]
        for j in range(i):
            both = function(step + steps[j]) + function(-step - steps[j]) - 2 * centre
            hessian[:, i, j] = hessian[:, j, i] = (both - bends[i] - bends[j]) / 2
    return gradient / length, hessian / length**2
