"""Where the same formula on the same data would be another model in R, and how to write R's."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxcount.data.labels import value_labels
from jaxcount.data.rows import Rows
from jaxcount.model.design import Coding
from jaxcount.model.evaluation import Evaluator, listing
from jaxcount.model.expressions import Column, Position, Recoded, Variable, columns_of, is_logical, walk
from jaxcount.model.formula import Formula
from jaxcount.model.syntax import quoted, retyped
from jaxcount.model.terms import Term, term_label

# The order of Unicode's collation, which R follows in most locales. Digits and letters come after these.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def convention_notes(coding: Coding, rows: Rows) -> list[str]:
    formula = coding.formula
    logical = [name for name in formula.predictor_columns if _holds_truths(rows, name)]
    sums = [formula.fixed, *(term.terms for term in formula.random)]
    return [
        *(note for terms in sums for note in _of_contrasts(terms, coding.levels, logical)),
        *_of_level_order(coding, rows),
        *_of_counted_references(coding, rows),
        *_of_factors_as_numbers(coding, rows),
        *_of_hurdle_offset(formula),
    ]


def event_notes(column: str | None, levels: Sequence[Any], rows: Rows) -> list[str]:
    """Of a two-valued outcome, whose later level is the event."""
    if not (column and levels and _is_text(rows, column)) or sorted(levels, key=_collated) == list(levels):
        return []
    return [
        f"The levels of `{column}` sort by code point, so the event is `{levels[1]}`. In R it would usually "
        f"be `{levels[0]}`, with every sign reversed. To choose, code the column as 0 and 1."
    ]


def _as_written(variable: Variable) -> str:
    """What to put inside C()."""
    if isinstance(variable.expression, Column):
        return quoted(variable.expression.name)
    return retyped(variable.label)


def _holds_truths(rows: Rows, name: str) -> bool:
    if isinstance(rows.columns[name], pd.Categorical) or name not in rows.source:
        return False
    return str(rows.source[name].iloc[rows.positions[0]]).strip().lower() in ("true", "false")


def _is_text(rows: Rows, name: str) -> bool:
    """Whether it is a factor whose order nobody declared."""
    return isinstance(rows.columns[name], pd.Categorical) and not _is_declared(rows, name)


def _is_declared(rows: Rows, name: str) -> bool:
    if name not in rows.source:
        return False
    # Value labels order the levels by their codes.
    return isinstance(rows.source[name].dtype, pd.CategoricalDtype) or bool(value_labels(rows.source, name))


def _of_contrasts(
    terms: tuple[Term, ...], factors: Collection[str], logical: Collection[str]
) -> Iterator[str]:
    """R drops a factor's first level from a term if an earlier term holds all of its other variables."""

    def is_factor_in_r(variable: Variable) -> bool:
        return variable.label in factors or is_logical(variable.expression, logical)

    # Without an intercept, R's first factor takes its place.
    candidates = ((term, one) for term in terms for one in term if is_factor_in_r(one))
    first = None if () in terms else next(candidates, None)
    for place, term in enumerate(terms):
        for variable in filter(is_factor_in_r, term):
            others = set(term) - {variable}
            earlier = [set(one) - others for one in terms[:place] if others <= set(one)]
            keeps_all = (term, variable) == first or bool(others and not earlier)
            if variable.label not in factors and keeps_all:
                yield (
                    f"In the term `{term_label(term)}`, `{variable.label}` is a number, 0 or 1. R would make "
                    f"it a factor there, with a coefficient for FALSE too. For R's model, write "
                    f"C({_as_written(variable)})."
                )
            # In truth, an earlier term spans the others only if all that it adds to them is factors.
            is_spanned = not others or any(all(map(is_factor_in_r, extra)) for extra in earlier)
            if variable.label in factors and not keeps_all and not is_spanned:
                rest = term_label(tuple(one for one in term if one != variable))
                yield (
                    f"`{term_label(term)}` has a coefficient for every level of `{variable.label}`. R would "
                    f"hold the first at zero. With the term `{rest}` added, both fit the model fitted here."
                )


def _collated(text: str) -> tuple[Any, ...]:
    """A key that sorts by letters first, then by accents, then with small letters before capitals."""
    spelled = unicodedata.normalize("NFD", text.casefold())
    letters = [letter for letter in spelled if not unicodedata.combining(letter)]
    ranks = [
        (_PUNCTUATION + letter).index(letter) if letter.isascii() else _rank(letter) for letter in letters
    ]
    return list(zip(ranks, letters, strict=True)), spelled, text.swapcase()


def _rank(character: str) -> float:
    """Of one beyond ASCII. Symbols, such as the sign for 'at most', come just before the digits."""
    return len(_PUNCTUATION) - (0 if character.isalnum() else 0.5)


def _of_level_order(coding: Coding, rows: Rows) -> Iterator[str]:
    numbered = {part.factor for part in coding.formula.parts if isinstance(part, Position)}
    for variable in coding.formula.variables:
        if variable.label not in coding.levels or (
            variable.reference is not None and variable not in numbered
        ):
            continue
        names = list(columns_of(variable.expression))
        orders = {name: rows.frame[name].cat.categories.tolist() for name in names if _is_text(rows, name)}
        moved = {name: new for name, old in orders.items() if (new := sorted(old, key=_collated)) != old}
        if not moved and not any(isinstance(part, Recoded) for part in walk(variable.expression)):
            continue
        frame = rows.frame[names].copy()
        for name, order in moved.items():
            frame[name] = frame[name].cat.reorder_categories(order)
        ours = coding.levels[variable.label]
        theirs = Evaluator(frame, coding.constants, text_order=_collated).learn_levels(variable)
        lead = f"The levels of `{variable.label}` sort by code point"
        if variable in numbered and ours != theirs:
            yield (
                f"{lead}, and are numbered in the order {listing(ours)}. R would usually have "
                f"{listing(theirs)}. To choose, list them in factor(x, levels=c(...))."
            )
        elif ours[0] != theirs[0] and _has_reference_level(coding, variable):
            yield (
                f"{lead}, so the reference is `{ours[0]}`. In R it would usually be `{theirs[0]}`. For R's "
                f"coefficients, write C({_as_written(variable)}, ref={theirs[0]!r})."
            )


def _has_reference_level(coding: Coding, variable: Variable) -> bool:
    return any(f":{variable.label}[T." in f":{name}" for name in (*coding.fixed_names, *coding.random_names))


def _of_counted_references(coding: Coding, rows: Rows) -> Iterator[str]:
    for variable in coding.formula.variables:
        if variable.reference is not None and (position := variable.reference_position):
            ours = coding.levels[variable.label][0]
            plain = replace(variable, reference=None, reference_position=None)
            levels = Evaluator(rows.frame, coding.constants).learn_levels(plain)
            if 0 < position <= len(levels) and levels[position - 1] != ours:
                yield (
                    f"In `{variable.label}`, the reference is the level named `{ours}`. R would count to "
                    f"level number {position}, `{levels[position - 1]}`. Put the level that you mean in "
                    "quotes."
                )


def _of_factors_as_numbers(coding: Coding, rows: Rows) -> Iterator[str]:
    for variable in coding.formula.variables:
        is_number = isinstance(variable.expression, Column) and variable.label not in coding.levels
        calculated = variable.label in coding.formula.numeric_columns
        if is_number and calculated and _is_declared(rows, variable.label):
            yield (
                f"`{variable.label}` is categorical, but it is a number in every term, because one "
                f"calculates with it. For a coefficient at each level, write C({_as_written(variable)})."
            )


def _of_hurdle_offset(formula: Formula) -> Iterator[str]:
    """Every other term of a hurdle just changes its coefficient's sign."""
    if formula.argument == "hurdle" and formula.offsets:
        yield (
            "The hurdle's offset raises the odds of a count above zero. With glmmTMB, R would raise the odds "
            "of a zero. For that model, negate the offset, as in offset(-log(days))."
        )
