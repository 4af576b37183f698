"""Maximises one log-likelihood from the host: BFGS from the exact curvature, and a check by the same."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jaxcount.estimation.objective import Curvature, Point
from jaxcount.estimation.rules import Nodes

# On twice the gain that a Newton step promises, which is the squared distance in standard errors.
TOLERANCE = 1e-7
_ACCEPTABLE = 1e-4
_MAX_STEPS = 400
_LONGEST_STEP = 2.0


class Surface(Protocol):
    def at(self, free: np.ndarray, nodes: Nodes) -> Point: ...

    def curvature(self, free: np.ndarray, nodes: Nodes) -> Curvature: ...


@dataclass(frozen=True)
class Summit:
    point: Point
    curvature: Curvature
    converged: bool


def climb(
    surface: Surface, point: Point, information: np.ndarray | None = None, tolerance: float = TOLERANCE
) -> Point:
    """`information` may come from a cheaper rule; the exact one replaces it whenever progress is slow."""
    return climb_for(_MAX_STEPS, surface, point, information, tolerance)[0]


def climb_for(
    steps: int, surface: Surface, point: Point, information: np.ndarray | None, tolerance: float = TOLERANCE
) -> tuple[Point, bool]:
    """Also whether it could go no higher within those `steps`."""
    if not np.isfinite(point.loglik) or not len(point.free):
        return point, True
    inverse = None if information is None else uphill_inverse(information)
    age, distances = 1, []
    for _ in range(steps):
        if inverse is not None:
            distances.append(point.gradient @ inverse @ point.gradient)
        if inverse is None or _too_slow(distances, tolerance, len(point.free)):
            inverse, age = uphill_inverse(surface.curvature(point.free, point.nodes).information), 0
            distances = [point.gradient @ inverse @ point.gradient]
        step = inverse @ point.gradient
        if step @ point.gradient < tolerance:
            return point, True
        higher = _line_search(surface, point, step)
        if higher is None:
            if age == 0:
                return point, True
            inverse = None
            continue
        inverse = _bfgs_update(inverse, higher.free - point.free, point.gradient - higher.gradient)
        point, age = higher, age + 1
    return point, False


def confirm(surface: Surface, point: Point, attempts: int = 4) -> Summit:
    """Go on until the exact curvature shows a maximum: a ridge or a boundary is one, and a saddle is not."""
    for attempts_left in range(attempts, -1, -1):
        curvature = surface.curvature(point.free, point.nodes)
        if not (np.isfinite(point.loglik) and np.isfinite(curvature.information).all()):
            return Summit(point, curvature, False)
        distance = point.gradient @ uphill_inverse(curvature.information) @ point.gradient
        escape = _leave_saddle(surface, point, curvature.information)
        if attempts_left == 0 or (escape is None and distance < 10 * TOLERANCE):
            break
        higher = climb(surface, escape) if escape else climb(surface, point, curvature.information)
        if higher is point:
            break
        point = higher
    return Summit(point, curvature, bool(escape is None and distance < _ACCEPTABLE))


def _too_slow(distances: list[float], tolerance: float, size: int) -> bool:
    """Whether the steps still to come, at the pace of the last two, would cost more than a Hessian."""
    if len(distances) <= max(3, size / 3) or distances[-1] < tolerance:
        return False
    pace = np.log(distances[-3] / distances[-1]) / 2
    return bool(np.log(distances[-1] / tolerance) > pace * (3 + size / 2))


def uphill_inverse(information: np.ndarray) -> np.ndarray:
    if not np.isfinite(information).all():
        return np.eye(len(information))
    values, vectors = np.linalg.eigh(information)
    sizes = np.abs(values)
    return vectors / np.maximum(sizes, max(1e-15 * sizes.max(initial=0), 1e-8)) @ vectors.T


def _line_search(surface: Surface, point: Point, step: np.ndarray) -> Point | None:
    step = step * min(1, _LONGEST_STEP / np.abs(step).max())
    for _ in range(12):
        trial, promised = surface.at(point.free + step, point.nodes), step @ point.gradient
        gain = trial.loglik - point.loglik
        if gain >= 1e-4 * promised:
            return trial
        # With huge counts, rounding hides a small gain that the slope still shows.
        if abs(gain) <= point.rounding and abs(step @ trial.gradient) < 0.9 * promised:
            return trial
        step = step * np.clip(promised / (2 * (promised - gain)), 0.1, 0.5)
    return None


def _bfgs_update(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray | None:
    """None where the log-likelihood is not concave along the step."""
    along = step @ change
    if along <= 0:
        return None
    projection = np.eye(len(step)) - np.outer(step, change) / along
    return projection @ inverse @ projection.T + np.outer(step, step) / along


def _leave_saddle(surface: Surface, point: Point, information: np.ndarray) -> Point | None:
    values, vectors = np.linalg.eigh(information)
    if not len(values) or values[0] > -1e-5:
        return None
    direction = vectors[:, 0] * (1 if vectors[:, 0] @ point.gradient >= 0 else -1)
    for length in (0.5, 0.1, 0.02):
        trial = surface.at(point.free + length * direction, point.nodes)
        if trial.loglik > point.loglik + 1e-6 + point.rounding:
            return trial
    return None
