"""Value labels: when they make a factor, and which numbers they stand for."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.data.cells import MissingCodes, parse_number
from jaxcount.data.declared import argument
from jaxcount.data.names import fold
from jaxcount.data.provenance import recall, remember
from jaxcount.data.wording import show
from jaxcount.errors import InputError

_NO_ANSWER = re.compile(
    r"[-\d\W]*(?:refus(?:ed?|al)|declined|(?:system |user )?missing|sysmis|unknown|skip(?:ped)?|dk|n/?a|niu"
    r"|(?:do|does|did)(?:n.?t| not) (?:know|answer|apply|remember|recall)|can(?:.?t|not) (?:say|remember)"
    r"|no (?:answer|response|data|information)|non-?response|inapplicable|(?:legitimate|valid) skip"
    r"|not (?:applicable|answered|ascertained|asked|assessed|available|known|recorded|reported|stated"
    r"|in universe)|prefer(?:s|red)? not|wei(?:ss|ß) nicht|keine angabe|verweigert|ne sait pas|refus"
    r"|no sabe|no contesta)(?: to (?:answer|say|respond))?(?: (?:data|value|answer))?\b"
)


def apply_labels(frame: pd.DataFrame, name: str, labels: Mapping[Any, str]) -> None:
    """Make a column a factor, in the order of its codes, if all of its values have labels.

    Labels on some values only, such as 0 for "none", annotate a quantity.
    """
    levels = _levels(frame[name], labels)
    remember(frame, name, labels=[*map(list, labels.items())], codes={v: k for k, v in levels.items()})
    if levels:
        frame[name] = _factor(frame[name], levels)


def value_labels(frame: pd.DataFrame, name: str) -> dict[Any, str]:
    """By code. There are none once the user has replaced the factor that they made, or made another."""
    facts = recall(frame, name)
    if "labels" not in facts:
        return {}
    dtype, codes = frame[name].dtype, facts["codes"]
    intact = set(dtype.categories) <= set(codes) if isinstance(dtype, pd.CategoricalDtype) else not codes
    return dict(facts["labels"]) if intact else {}


def stored_codes(frame: pd.DataFrame, name: str, missing: MissingCodes | None = None) -> pd.Series:
    """The column as its file held it. `missing` may name a label, or the code of one that is no number."""
    column, labels = frame[name], value_labels(frame, name)
    if not labels:
        return column
    if codes := recall(frame, name)["codes"]:
        column = column.astype(object).map(codes)
    if missing is None:
        return column

    def is_missing(code: Any) -> bool:
        label = labels.get(code, "").strip()
        named = bool(label) and missing.covers(label)
        return named or (bool(np.isnan(parse_number(label))) and missing.covers(str(code).strip()))

    candidates = [*labels, *missing.numbers, *missing.words]
    return column.mask(column.isin([code for code in candidates if is_missing(code)]))


def model_column(frame: pd.DataFrame, name: str, missing: MissingCodes, numeric: bool) -> pd.Series:
    """A labelled column without its missing values: a factor if all the rest have labels, or else numbers."""
    labels = value_labels(frame, name)
    if not labels:
        return frame[name]
    codes = stored_codes(frame, name, missing)
    if not numeric and isinstance(frame[name].dtype, pd.CategoricalDtype):
        return frame[name].mask(codes.isna()).cat.remove_unused_categories()
    if not numeric and (levels := _levels(codes, labels)):
        return pd.Series(_factor(codes, levels), codes.index)
    numbers = _labelled_numbers(codes, labels, name)
    return codes.map(numbers) if numbers else codes


def means_missing(label: str, whole: bool = False) -> bool:
    """Whether a label starts as "Refused" does. With `whole`, "Refused treatment" does not count."""
    parts = re.split(r" or | ?[/,;] (?=\w)|(?<=\w\w)/", fold(label).strip(" .()[]"))
    return all(map(_NO_ANSWER.fullmatch, parts)) if whole else bool(_NO_ANSWER.match(parts[0]))


def label_notes(frame: pd.DataFrame, name: str, values: np.ndarray | pd.Categorical) -> list[str]:
    labels = value_labels(frame, name)
    in_labels = any(_differs(code, label) for code, label in labels.items())
    if isinstance(values, np.ndarray):
        return [f"`{name}` takes the numbers in its value labels, not their codes."] if in_labels else []
    if labels and len(values.categories) > 2:
        held = "the numbers in them" if in_labels else "its codes"
        return [f"`{name}` has value labels, so it is a factor. For {held}, write I({name})."]
    return []


def used_codes(codes: pd.Series) -> list[Any]:
    return sorted(codes.dropna().unique().tolist())


def _levels(codes: pd.Series, labels: Mapping[Any, str]) -> dict[Any, str]:
    """The level of each code that occurs; none if one of them has no label."""
    if not (codes.isin(list(labels)) | codes.isna()).all():
        return {}
    used = used_codes(codes)
    shared = Counter(labels[code] for code in used)
    return {
        code: labels[code] if shared[labels[code]] == 1 else f"{labels[code]} ({show(code)})" for code in used
    }


def _factor(codes: pd.Series, levels: Mapping[Any, str]) -> pd.Categorical:
    return pd.Categorical(codes.map(levels), categories=list(levels.values()))


def _differs(code: Any, label: str) -> bool:
    number = parse_number(label.strip())
    return not np.isnan(number) and number != parse_number(str(code))


def _labelled_numbers(codes: pd.Series, labels: Mapping[Any, str], name: str) -> dict[Any, float]:
    """Where codes only count the answers, as after Stata's `encode`, the numbers are in the labels."""
    differing = [code for code, label in labels.items() if _differs(code, label)]
    if not (differing and codes.isin(differing).any()):
        return {}
    numbers = {code: parse_number(labels.get(code, "").strip()) for code in used_codes(codes)}
    if wordy := [code for code, number in numbers.items() if np.isnan(number)]:
        example, other = next(code for code in differing if code in numbers), wordy[0]
        raise InputError(
            f"`{name}` is needed as a number, and its codes are not the numbers in its labels: the code "
            f"{show(example)} is labelled {show(labels[example])}. But the code {show(other)} "
            f"{f'is labelled {show(labels[other])}' if other in labels else 'has no label'}. If that means "
            f"missing, pass {argument('missing', name, [other])}; otherwise label it with a number."
        )
    return numbers
