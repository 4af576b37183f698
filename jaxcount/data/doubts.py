"""Cells of one column that could be values or gaps, or numbers or levels. The user must say which."""

import numpy as np
import pandas as pd

from jaxcount.data.cells import parse_number, resembles_na
from jaxcount.data.codes import LONG_CODES, suspect_codes
from jaxcount.data.declared import argument, codes_of, missing_or_real
from jaxcount.data.labels import means_missing, stored_codes, used_codes, value_labels
from jaxcount.data.provenance import TABLE, recall
from jaxcount.data.rows import Rows
from jaxcount.data.wording import offenders, show
from jaxcount.errors import InputError


def check_numbers(rows: Rows, name: str, counts: bool, times: bool = False) -> list[str]:
    """Refuse what looks like a code such as 999, and give a note on what only might be one."""
    values, vouched = np.asarray(rows.columns[name]), rows.vouched_numbers(name)
    suspects = suspect_codes(values, rows.person, counts, times)
    improbable = [code for code in suspects.improbable if code not in vouched]
    if improbable:
        suspect = np.isin(values, improbable)
        others = values[~suspect]
        raise InputError(
            f"{offenders(name, 'suspect value', suspect, values, rows.frame.index)}. The others, from "
            f"{np.nanmin(others):.4g} to {np.nanmax(others):.4g}, would hardly produce it by chance. "
            f"{missing_or_real(name, improbable)}"
        )
    if not (kept := sorted([*suspects.improbable, *suspects.outlying])):
        return []
    remedy = f"If it means missing, pass {argument('missing', name, kept)}."
    return [f"`{name}` has the outlying value {kept[0]}, taken as real. {remedy}"]


def check_missing_labels(rows: Rows, name: str) -> None:
    """Stata cannot declare a number missing, and SPSS's users often do not."""
    is_factor, vouched = isinstance(rows.columns[name], pd.Categorical), rows.vouched(name)
    numbers = rows.vouched_numbers(name)
    labels = {
        code: label
        for code, label in value_labels(rows.source, name).items()
        if means_missing(label, whole=is_factor) and not (code in numbers or {code, label} & set(vouched))
    }
    if not labels:
        return
    codes = stored_codes(rows.source, name, rows.missing_codes(name)).iloc[rows.positions]
    if (coded := codes.isin(list(labels)).to_numpy()).any():
        found = offenders(name, "coded value", coded, codes.array, rows.frame.index)
        raise InputError(
            f"{found}, which the file labels {show(labels[codes.iloc[coded.argmax()]])}. "
            f"{missing_or_real(name, used_codes(codes[coded]))}"
        )


def check_stray_codes(rows: Rows, name: str) -> None:
    """A few values without a label would turn a factor into a slope. A scale's labelled ends enclose them."""
    if not (labels := value_labels(rows.source, name)):
        return
    codes = stored_codes(rows.source, name, rows.missing_codes(name))
    used = used_codes(codes)
    worded = [code for code in used if code in labels and np.isnan(parse_number(labels[code].strip()))]
    strays = [code for code in used if code not in labels]
    if not 0 < len(strays) < len(worded):
        return
    outside = not any(worded[0] < code < worded[-1] for code in strays)
    if outside or (len(strays) == 1 and len(worded) > 2):
        found = offenders(name, "unlabelled value", codes.isin(strays).to_numpy(), codes.array, codes.index)
        raise InputError(
            f"{found} among labelled ones, such as {show(worded[0])} for {show(labels[worded[0]])}. If it "
            f"means missing, pass {argument('missing', name, strays)}. Otherwise write C({name}) for a "
            f"factor, or I({name}) for a number."
        )


def check_words(rows: Rows, name: str, values: pd.Categorical) -> None:
    """Refuse a code such as -99 among words, and an NA among levels like it, such as EU and SA."""
    vouched, levels = rows.vouched(name), values.categories
    if levels.dtype.kind != "O":
        return
    numbers = np.array([parse_number(str(level)) for level in levels])
    coded = np.isin(numbers, list(LONG_CODES)) & ~np.isin(numbers, rows.vouched_numbers(name))
    if coded.any() and np.isnan(numbers[~np.isin(numbers, list(LONG_CODES))]).all() and not coded.all():
        found = offenders(name, "suspect value", values.isin(levels[coded]), values, rows.frame.index)
        raise InputError(f"{found} among words. {missing_or_real(name, numbers[coded].tolist())}")
    settled = "NA" in (*vouched, *codes_of(rows.missing, name))
    if not settled and resembles_na(levels) and (cells := rows.source[name].isin(["NA"]).to_numpy()).any():
        found = offenders(name, "doubtful value", cells, rows.source[name].array, rows.source.index)
        raise InputError(f"{found} among levels such as {show(levels[0])}. {missing_or_real(name, ['NA'])}")


def check_decoded(rows: Rows, name: str, words: pd.Index) -> None:
    """Different words can be garbled into the same."""
    if recall(rows.source, TABLE).get("decoded") and words.dtype.kind == "O":
        for word in (word for word in words if "\ufffd" in str(word)):
            raise InputError(
                f"`{name}` holds {show(word)}, with a byte that is no letter in the encoding that was used. "
                'Name the right one, as in jc.read(path, encoding="cp1252") (--encoding cp1252).'
            )
