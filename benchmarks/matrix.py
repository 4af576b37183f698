"""Every family, zero part and random structure, beside its fastest peer at equal nodes or beside a floor."""

import math
from typing import Any, NamedTuple

from benchmarks import floor, other_tools
from benchmarks.cells import CELLS, Cell
from benchmarks.printing import (
    duration,
    figure,
    loglik,
    parser_with_names,
    print_header,
    print_machine,
    print_row,
    verdict,
)
from benchmarks.synthetic import Model

EXEMPT_SECONDS = 0.025
# No fit is repeated, and no start of flexmix is begun, after this long.
REPEAT_SECONDS = 1.5


class Peer(NamedTuple):
    name: str
    seconds: float
    loglik: float


def is_plain(model: Model) -> bool:
    """Whether it has no zero part, and a family that every peer knows."""
    return model.family in other_tools.R_FAMILIES and not model.zero


def peers(cell: Cell) -> list[Peer]:
    """Times those that fit the model at its nodes. Where glmm does so directly, glmmTMB is far slower."""
    model, case = cell.model, cell.case
    row_effect = model.family == "poisson_lognormal"
    plain = is_plain(model)
    if model.classes > 1:
        if not plain or (model.effects and model.family != "gaussian"):
            return []
        starts = other_tools.flexmix(case, REPEAT_SECONDS, model.effects)
        name = f"flexmix, from {len(starts.seconds)} of {case.arguments['starts']} starts"
        return [Peer(name, starts.seconds.mean() * case.arguments["starts"], starts.best)]
    found = {}
    # glmm's quadrature takes one grouping factor, and a row effect is one.
    two_factors = row_effect and model.effects
    if model.family != "nbinom1" and not model.zero and (cell.nodes == 1 or not two_factors):
        found["glmm"] = other_tools.glmm(case, REPEAT_SECONDS)
    if cell.nodes == 1 and model.zero_effect != "linked" and (row_effect or not found):
        found["glmmTMB"] = other_tools.glmmtmb(case, REPEAT_SECONDS)
    if plain and not model.effects:
        found["R's stats"] = other_tools.regression(case, REPEAT_SECONDS)
    return [Peer(name, fits.median, fits.best) for name, fits in found.items()]


def comparison(cell: Cell, seconds: float, fit: Any) -> tuple[str, ...]:
    peer = min(peers(cell), key=lambda one: one.seconds, default=None)
    if peer is None:
        calls = floor.calls(cell.model, fit)
        least = calls / floor.rate()
        return f"floor of {calls:.1e} calls", "", duration(least), f"{figure(least / seconds)}x", "no peer"
    ratio, target = peer.seconds / seconds, 10 if cell.model.n_effects > 1 and cell.nodes > 1 else 2
    met = "exempt" if seconds < EXEMPT_SECONDS else verdict(f"{target}x", ratio >= target)
    if math.isnan(peer.loglik):
        met = "**the peer failed**"
    return peer.name, f"{peer.loglik:.2f}", duration(peer.seconds), f"{figure(ratio)}x", met


def print_warm(name: str, with_peers: bool) -> None:
    cell = CELLS[name]
    seconds, fit, compiled = cell.case.warm(REPEAT_SECONDS)
    theirs = comparison(cell, seconds, fit) if with_peers else ()
    print_row(f"`{name}`", f"{fit.n_obs:,}", cell.nodes, loglik(fit), duration(seconds, compiled), *theirs)


def print_cold(name: str, with_peers: bool) -> None:
    model, case, _ = CELLS[name]
    ours = [duration(one.seconds) for one in (case.cold_python(), *case.cold_and_cached())]
    shared = model.classes == 1 and is_plain(model)
    print_row(f"`{name}`", *ours, duration(other_tools.glmm_cold(case)) if with_peers and shared else "")


def labels(name: str) -> tuple[str, ...]:
    return CELLS[name].group, CELLS[name].model.family, name


def main() -> None:
    known = dict.fromkeys(label for kind in zip(*map(labels, CELLS), strict=True) for label in kind)
    parser = parser_with_names(__doc__, known)
    parser.add_argument("--no-peers", action="store_true", help="time only jaxcount")
    parser.add_argument(
        "--cold",
        choices=["marked", "all", "none"],
        default="marked",
        help="the cells to time in new processes",
    )
    options = parser.parse_args()
    names = [name for name in CELLS if not options.names or set(labels(name)) & set(options.names)]
    print_machine("glmm")
    columns = ["Cell", "Rows", "Nodes", "Log-likelihood", "Warm"]
    if not options.no_peers:
        other_tools.require_glmm()
        print(f"{other_tools.r_versions()}.")
        print(f"The floor is at {figure(floor.rate() / 1e6)} million exponentials or logarithms a second.")
        columns += ["Peer", "Peer's log-likelihood", "Peer's time", "Ratio", "Target"]
    print_header(*columns)
    for name in names:
        print_warm(name, not options.no_peers)
    cold = {"marked": [name for name in names if CELLS[name].cold], "all": names, "none": []}[options.cold]
    if cold:
        print_header("Cell", "Python, empty cache", "Command, empty cache", "Command, filled cache", "glmm")
    for name in cold:
        print_cold(name, not options.no_peers)


if __name__ == "__main__":
    main()
