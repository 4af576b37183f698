"""The formula of dropout, which alone may have `lag(x)` and `latent(term)`."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from jaxcount.errors import InputError
from jaxcount.model.formula import Formula, describe, parse_formula
from jaxcount.model.spec import Model
from jaxcount.model.syntax import is_bracketed, join_summands, summands_of, tokenize

# In a `Formula`, a lag is a column with the call for its name.
_LAG_CALL = re.compile(r"`[^`]*`|(?<![\w.])(?:dplyr::)?lag\s*\(\s*(?:`([^`]+)`|([^\W\d][\w.]*))\s*\)")
_LAG_COLUMN = re.compile(r"lag\((.+)\)")


class Hazard(NamedTuple):
    formula: Formula
    # The names of the first outcome's random effects.
    latent: tuple[str, ...]


def parse_hazard(text: Any) -> Hazard:
    if not isinstance(text, str):
        raise InputError(f'`dropout` must be a formula such as "~ time + lag(y)", not {text!r}.')
    rest = _LAG_CALL.sub(lambda call: f"`lag({call[1] or call[2]})`" if call.lastindex else call[0], text)
    if re.search(r"(?<![\w.`])lag\s*\(", rest):
        raise InputError(
            f"{describe(text, 'dropout')}: lag() takes one column, and gives its last value. Put "
            "any function "
            "outside it, as in log(lag(y) + 1)."
        )
    latent = []
    if re.match(r"\s*~.*\blatent\s*\(", rest, re.DOTALL):
        kept = []
        try:
            for sign, summand in summands_of(tokenize(rest)[1:]):
                if sign == "+" and summand[0] == "latent" and is_bracketed(summand[1:]):
                    latent.append("".join(summand[2:-1]))
                elif ("latent", "(") in pairwise(summand):
                    raise InputError("add latent() as a term of its own, outside any product or function.")
                else:
                    kept.append((sign, summand))
        except InputError as error:
            raise InputError(f"{describe(text, 'dropout')}: {error}") from None
        rest = f"~ {join_summands(kept)}"
    return Hazard(parse_formula(rest, "dropout", outcome=False), tuple(dict.fromkeys(latent)))


def dropout_text(model: Model) -> str:
    """The inverse of `parse_hazard`."""
    text = as_typed(model.parts["dropout"].distinct[0].formula.text)
    names = model.parts["count"].random_names
    return " + ".join([text, *(f"latent({names[index]})" for index in model.outcome_of("dropout").latent)])


def as_typed(text: str) -> str:
    """With lags as calls, and not as columns in backquotes."""
    return re.sub(r"`lag\(([^\W\d][\w.]*)\)`", r"lag(\1)", text)


def lagged(column: str) -> str | None:
    """The data's column, if this one is a lag of it."""
    found = _LAG_COLUMN.fullmatch(column)
    return found[1] if found else None
