"""Tokens of a formula. Nothing here evaluates anything."""

import math
import re
from collections.abc import Collection, Sequence

from jaxcount.errors import InputError

# As in R, a column of the same name takes the place of each.
CONSTANTS = {"pi": math.pi, "T": True, "F": False}

_NAME = re.compile(r"(?:[^\W\d]|\.[^\W\d])[\w.]*")
_QUALIFIED = re.compile(rf"{_NAME.pattern}::{_NAME.pattern}")
_NUMBER = re.compile(r"[0-9]+L\b|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(
    rf"""`[^`]+`|"[^"]*"|'[^']*'|{_NUMBER.pattern}|{_QUALIFIED.pattern}(?=\s*\()|{_NAME.pattern}"""
    r"|%in%|%/?%|\*\*|\|\||[<>=!]=|[-+*/^:~|&%<>=!.,()\[\]]|(?P<stray>\S)"
)
# Another package's function of the same name may mean something else.
_KNOWN_PACKAGE = re.compile(r"^(?:base|stats|splines|dplyr|lme4|glmmTMB)::")


def tokenize(text: str) -> list[str]:
    """Splits a formula into names, numbers, quoted text and operators, with brackets balanced."""
    tokens = []
    depth = 0
    for match in _TOKEN.finditer(text):
        if match["stray"]:
            raise InputError(
                f"{match[0]!r} at character {match.start() + 1} is not part of the formula language. "
                f"Name each column{' alone, as x for data$x' if match[0] == '$' else ''}, in backquotes if "
                "it has unusual characters: `days smoked`."
            )
        depth += depth_change(match[0])
        if depth < 0:
            raise InputError(f"the bracket at character {match.start() + 1} was never opened. Remove it.")
        tokens.append(_KNOWN_PACKAGE.sub("", match[0]))
    if depth:
        raise InputError("a bracket is never closed. Add the missing `)`.")
    return tokens


def join_tokens(tokens: Sequence[str]) -> str:
    signs = ("+", "-", "*", "/", "|", "||", "&", "%in%", "%%", "%/%")
    spaced = {",": ", "} | {sign: f" {sign} " for sign in signs}
    return "".join(spaced.get(token, token) for token in tokens)


def may_be_constant(tokens: Sequence[str], position: int) -> bool:
    """`T` and `F` are common names of columns, so they count only where a truth value is expected."""
    before, after = (
        tokens[place] if 0 <= place < len(tokens) else ")" for place in (position - 1, position + 1)
    )
    if tokens[position] == "pi":
        return len(tokens) > 1 and after not in ("(", "=")
    return (
        tokens[position] in CONSTANTS and before in ("==", "!=", ",") and after in (",", ")", "&", "|", "~")
    )


def constants_in(text: str) -> list[str]:
    tokens = tokenize(text)
    return sorted({token for position, token in enumerate(tokens) if may_be_constant(tokens, position)})


def as_columns(text: str, names: Collection[object]) -> str:
    """With backquotes around those of `names` that would otherwise be read as constants."""
    matches = list(_TOKEN.finditer(text))
    tokens = [match[0] for match in matches]
    for position, match in reversed(list(enumerate(matches))):
        if may_be_constant(tokens, position) and match[0] in names:
            text = f"{text[: match.start()]}`{match[0]}`{text[match.end() :]}"
    return text


def retyped(label: str) -> str:
    """A term's label, which spells logic in words, as a formula would have it."""
    return _TOKEN.sub(lambda match: {"and": "&", "or": "|", "not": "!"}.get(match[0], match[0]), label)


def is_plain_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def quoted(column: str) -> str:
    return column if is_plain_name(column) else f"`{column}`"


def depth_change(token: str) -> int:
    return (token in ("(", "[")) - (token in (")", "]"))


def is_name(token: str) -> bool:
    return token.startswith("`") or is_plain_name(token) or _QUALIFIED.fullmatch(token) is not None


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def closing_bracket(tokens: Sequence[str], opening: int) -> int:
    depth = 0
    for position in range(opening, len(tokens)):
        depth += depth_change(tokens[position])
        if depth == 0:
            return position
    raise InputError("a bracket is never closed. Add the missing `)`.")


def is_bracketed(tokens: Sequence[str]) -> bool:
    return (
        bool(tokens)
        and (tokens[0], tokens[-1]) == ("(", ")")
        and closing_bracket(tokens, 0) == len(tokens) - 1
    )


def split_outside_brackets(tokens: Sequence[str], *separators: str) -> list[tuple[str, list[str]]]:
    """The pieces between separators, each with the separator before it ("" for the first)."""
    pieces: list[tuple[str, list[str]]] = [("", [])]
    depth = 0
    for token in tokens:
        depth += depth_change(token)
        if depth == 0 and token in separators:
            pieces.append((token, []))
        else:
            pieces[-1][1].append(token)
    return pieces


def summands_of(tokens: Sequence[str]) -> list[tuple[str, list[str]]]:
    """The sign and the tokens of each."""
    pieces = split_outside_brackets(tokens, "+", "-")
    summands = []
    for position, (sign, summand) in enumerate(pieces):
        following_sign = pieces[position + 1][0] if position + 1 < len(pieces) else None
        if summand:
            summands.append((sign or "+", summand))
        elif (sign, following_sign) not in (("", "+"), ("", "-"), ("+", "-")):
            place = f"after `{sign}`" if sign else "where one is needed"
            raise InputError(f"there is no term {place}. Add one; an intercept alone is written 1.")
    return summands


def join_summands(summands: Sequence[tuple[str, list[str]]]) -> str:
    return " ".join(f"{sign} {join_tokens(summand)}" for sign, summand in summands).removeprefix("+ ") or "1"
