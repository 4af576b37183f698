"""The arguments that only some families take."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from jaxcount.errors import InputError
from jaxcount.likelihood.families import FAMILIES
from jaxcount.likelihood.families.base import Family
from jaxcount.likelihood.tails import MAX_CEILING
from jaxcount.model.formula import Formula
from jaxcount.model.trials import Trials, trials_formula
from jaxcount.options import check_whole


def checked_trials(family: Family, argument: Any, from_cbind: Sequence[Trials | None]) -> Formula | None:
    given = [own for own in (argument, *from_cbind) if own is not None]
    formulas = {formula.text: formula for formula in map(trials_formula, given)}
    if len(formulas) > 1:
        raise InputError(f"The trials are given as both {given[0]!r} and {given[-1]!r}. Give them once.")
    if family.needs_trials and not formulas:
        raise InputError(
            f"Family {family.name!r} counts successes out of a number of trials. Give `trials`, a column "
            "or a number, or write cbind(y, n - y) ~ in the formula."
        )
    if formulas and not family.needs_trials:
        raise InputError(
            f"Family {family.name!r} has no trials. Choose {_families(lambda own: own.needs_trials)}, "
            "or leave out `trials` and cbind()."
        )
    return next(iter(formulas.values()), None)


def check_limits(family: Family, floor: Any, ceiling: Any) -> None:
    for name, limit in (("floor", floor), ("ceiling", ceiling)):
        if limit is None:
            continue
        if name not in family.limits:
            raise InputError(
                f"Family {family.name!r} takes no `{name}`. Leave it out, or choose "
                f"{_families(lambda own, name=name: name in own.limits)}."
            )
        if isinstance(limit, bool) or not (isinstance(limit, Real) and math.isfinite(limit)):
            raise InputError(f"`{name}` is {limit!r}; it must be one finite number.")
        if family.support.is_count:
            check_whole(name, int(float(limit)) if float(limit).is_integer() else limit, 2, MAX_CEILING)
    if floor is not None and ceiling is not None and floor >= ceiling:
        raise InputError(f"`floor` is {floor:g}, which is not below the `ceiling` of {ceiling:g}.")


def check_dispersion(family: Family, formulas: Sequence[Formula | None] | None) -> None:
    if formulas and not family.dispersion:
        raise InputError(
            f"Family {family.name!r} has no dispersion for a `dispersion` formula to describe. Choose "
            f"{_families(lambda own: own.dispersion)}."
        )
    if family.has_row_effect and any(formula and formula.random for formula in formulas or ()):
        raise InputError(
            f"With a random term in `dispersion`, family {family.name!r} would have an infinite mean. Remove "
            'the term, or choose "nbinom2".'
        )


def _families(suits: Callable[..., Any]) -> str:
    *names, last = (f'"{name}"' for name, family in FAMILIES.items() if suits(family))
    return f"{', '.join(names)} or {last}" if names else last
