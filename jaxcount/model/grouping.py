"""Random terms: their effects, and the column that they group by."""

from dataclasses import dataclass

from jaxcount.errors import InputError
from jaxcount.model.syntax import (
    is_bracketed,
    is_name,
    join_tokens,
    split_outside_brackets,
    summands_of,
)
from jaxcount.model.terms import Term, expand_terms

MAX_RANDOM_EFFECTS = 4

# glmmTMB's other covariance structures.
_SERIAL = ("ar1", "hetar1", "ou", "exp", "gau", "mat", "toep", "homtoep")
_CONSTRAINED = ("cs", "homcs", "homdiag", "rr", "propto", "equalto")
_ROW_ADVICE = 'If it singles out each row, write (1 | row) or set family="poisson_lognormal".'


@dataclass(frozen=True)
class RandomTerm:
    terms: tuple[Term, ...]
    correlated: bool
    group: str


def random_term(summand: list[str]) -> RandomTerm | None:
    """The random term that a summand is, if it is one: `(time | id)`, or `diag(time | id)`."""
    structure = summand[0] if summand[0] in ("us", "diag", *_SERIAL, *_CONSTRAINED) else ""
    tokens = summand[bool(structure) :]
    if not is_bracketed(tokens):
        return None
    (_, effects), *groups = split_outside_brackets(tokens[1:-1], "|", "||")
    if not groups:
        return None
    written, (bar, group) = join_tokens(summand), groups[-1]
    if structure in _SERIAL:
        raise InputError(
            f"{written} is a serial correlation, which is not supported. A random slope, as in (time | id), "
            "is another model, but it too lets rows that are close in time be more alike."
        )
    if structure in _CONSTRAINED:
        raise InputError(
            f"{written} has a covariance structure that is not supported. Effects either correlate freely, "
            "(time | id), or are independent with a variance each, diag(time | id)."
        )
    if len(groups) > 1:
        raise InputError(f"{written} has more than one bar. Put a condition with 'or' inside I().")
    column = _group_column(group, written)
    terms = expand_terms(summands_of(effects))
    if not terms:
        raise InputError(f"{written} has no random effect. Remove it.")
    return RandomTerm(terms, correlated=bar == "|" and structure != "diag", group=column)


def _group_column(group: list[str], written: str) -> str:
    if group[:1] in (["factor"], ["as.factor"], ["as.character"], ["C"]) and is_bracketed(group[1:]):
        group = group[2:-1]
    if len(group) == 1 and is_name(group[0]):
        return group[0].strip("`")
    problem = f"{written} must group by one column, the person, as in (1 | id)."
    if len(group) == 3 and group[1] in (":", "/") and is_name(group[0]) and is_name(group[2]):
        outer, inner = group[0].strip("`"), group[2].strip("`")
        # Grouping by the inner column alone would merge persons whose numbers restart in each site.
        fixed = f" + C({group[0]}), which makes the outer effects fixed" if group[1] == "/" else ""
        raise InputError(
            f"{problem} Nested and crossed grouping factors are not supported. If the pair identifies a "
            f"person, add the column data['person'] = data.groupby([{outer!r}, {inner!r}]).ngroup() and "
            f"write (... | person){fixed}. {_ROW_ADVICE}"
        )
    raise InputError(f"{problem} Make that column in the data. A condition with 'or' belongs inside I().")


def check_random_names(names: list[str], subject: str | None) -> None:
    for position, name in enumerate(names):
        if name in names[:position]:
            raise InputError(
                f"the random effect `{name}` appears twice. Keep one; every random term has an intercept "
                f"unless it starts with 0, as in (1 | {subject}) + (0 + time | {subject})."
            )
    if len(names) > MAX_RANDOM_EFFECTS:
        raise InputError(
            f"there are {len(names)} random effects ({', '.join(names[:8])}), and the limit is "
            f"{MAX_RANDOM_EFFECTS}. Keep the others as fixed effects only."
        )
