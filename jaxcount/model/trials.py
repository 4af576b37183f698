"""The number of trials of a binomial count, from the argument `trials` or from R's `cbind(y, n - y)`.

A model holds them as a part with an offset and no coefficient, so they go wherever a design goes.
"""

from numbers import Integral
from typing import Any

from jaxcount.errors import InputError
from jaxcount.model.formula import Formula, describe, parse_formula
from jaxcount.model.syntax import is_bracketed, is_name, join_tokens, quoted, split_outside_brackets, tokenize

# A number, a column's name, or a calculation inside I().
Trials = int | str

_START = "~ 0 + offset("


def split_cbind(text: Any, argument: str = "formula") -> tuple[Any, Trials | None]:
    """The formula with the successes alone on its left, and the trials that its `cbind` gives."""
    if not (isinstance(text, str) and text.lstrip().startswith("cbind")):
        return text, None
    left = split_outside_brackets(tokenize(text), "~")[0][1]
    if left[0] != "cbind" or not is_bracketed(left[1:]):
        return text, None
    successes, *others = (tokens for _, tokens in split_outside_brackets(left[2:-1], ","))
    if len(others) == 1 and len(successes) == 1 and is_name(successes[0]):
        (failures,), rest = others, text.split("~", "".join(left).count("~") + 1)[-1]
        if failures[-2:] == ["-", *successes] and len(failures) > 2:
            return f"{successes[0]} ~{rest}", _as_argument(failures[:-2])
        if len(failures) == 1 and is_name(failures[0]):
            return f"{successes[0]} ~{rest}", _as_argument([*successes, "+", *failures])
    raise InputError(
        f"{describe(text, argument)}: write cbind(y, n - y) or cbind(successes, failures), with columns' "
        "names. Or write the count alone, and name the column of its `trials`."
    )


def trials_formula(trials: Any) -> Formula:
    if isinstance(trials, float) and trials.is_integer():
        trials = int(trials)
    if isinstance(trials, str) and trials.strip():
        text = trials if trials.startswith("I(") else quoted(trials)
    elif isinstance(trials, Integral) and not isinstance(trials, bool) and int(trials) >= 1:
        text = str(int(trials))
    else:
        raise InputError(f"`trials` is {trials!r}. Give a column's name, or a whole number above zero.")
    return parse_formula(f"{_START}{text})", "trials", outcome=False)


def trials_argument(formula: Formula) -> Trials:
    """The inverse of `trials_formula`."""
    text = formula.text[len(_START) : -1]
    return int(text) if text.isdigit() else text.strip("`")


def _as_argument(tokens: list[str]) -> Trials:
    if len(tokens) > 1:
        return f"I({join_tokens(tokens)})"
    return int(digits) if (digits := tokens[0].removesuffix("L")).isdigit() else tokens[0].strip("`")
