"""Which of a model's grouping factors is the person and which the site. Only the data can tell."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxcount.api.request import Request
from jaxcount.data.cells import clean_ids
from jaxcount.data.combined import combined_ids, members_of
from jaxcount.data.names import fold
from jaxcount.data.tables import load_table
from jaxcount.data.wording import show
from jaxcount.errors import InputError
from jaxcount.model.formula import Formula, with_groups
from jaxcount.model.grouping import ROW
from jaxcount.model.syntax import quoted

# From a request and a new text for each formula of its outcomes, to the request that has those.
Rewrite = Callable[[Request, Callable[[Formula], str]], Request]


def with_levels(request: Request, data: Any, rewrite: Rewrite) -> Request:
    """With its `site`, and with one name for the person."""
    groups = request.groups
    if request.site or (len(groups) < 2 and ":" not in "".join(groups)):
        return request
    table = load_table(data, [name for name in groups if ":" not in name and name != ROW], None)
    # Without a column, "row" stands for each row.
    groups = [name for name in groups if name != ROW or ROW in map(fold, table.columns)]
    ids = {name: _ids(table, name) for name in groups}
    names = _plain_names(table, ids, request.subject)
    request = rewrite(request, lambda formula: with_groups(formula, names))
    request = replace(request, subject=names.get(str(request.subject), request.subject))
    ids = {name: _ids(table, name) for name in request.groups if name != ROW or ROW in groups}
    levels = [name for name, own in ids.items() if name == request.subject or not _is_each_row(own)]
    levels.sort(key=lambda name: (ids[name].nunique(), name == request.subject))
    if len(levels) < 2:
        return request
    if len(levels) > 2:
        raise InputError(
            f"The model groups rows by {', '.join(f'`{name}`' for name in levels)}. jaxcount fits persons "
            f"and one level above them. Enter the others as fixed effects, such as C({quoted(levels[0])})."
        )
    _check_nested(ids, levels[0], levels[1], request.subject)
    return replace(request, site=levels[0])


def _ids(table: pd.DataFrame, name: str) -> pd.Series:
    members = members_of(name, table)
    column = combined_ids(table, members) if len(members) > 1 else load_table(table, [name], None)[name]
    return pd.Series(pd.Categorical.from_codes(*clean_ids(column, name)))


def _is_each_row(ids: pd.Series) -> bool:
    return ids.nunique() == ids.count()


def _plain_names(table: pd.DataFrame, ids: Mapping[str, pd.Series], subject: str | None) -> dict[str, str]:
    """A joined id becomes the one member that says as much. Where none does, the person's id becomes it."""
    names = {}
    for name, own in ids.items():
        if len(members := members_of(name, table)) == 1:
            continue
        enough = [one for one in members if _ids(table, one)[own.notna()].nunique() == own.nunique()]
        if enough:
            names[name] = enough[-1]
        elif subject in members and not (_is_each_row(own) and len(ids) == 2):
            names[str(subject)] = name
        elif _is_each_row(own):
            names[name] = ROW if len(ids) > 1 and ROW not in map(fold, table.columns) else name
        elif {*members} <= ids.keys():
            names[members[-1]] = name
    return names


def _check_nested(ids: Mapping[str, pd.Series], site: str, person: str, subject: str | None) -> None:
    pairs = pd.DataFrame({"site": ids[site], "person": ids[person]}).dropna().drop_duplicates()
    moved = pairs[pairs["person"].duplicated(keep=False)]
    if len(moved):
        first = moved["person"].iloc[0]
        one, other = moved["site"][moved["person"] == first].iloc[:2]
        raise InputError(
            f"`{person}` is crossed with `{site}`, not nested in it: {moved['person'].nunique():,} of its "
            f"{pairs['person'].nunique():,} values occur in more than one (first: {show(first)}, in "
            f"{show(one)} and {show(other)}). If `{person}` restarts in each `{site}`, write "
            f"(1 | {quoted(site)}/{quoted(person)}). If they are crossed, make one a fixed effect, as in "
            f"C({quoted(site)}); for persons who moved, use their first `{site}`."
        )
    if len(pairs) == pairs["site"].nunique():
        raise InputError(f"`{site}` and `{person}` make the same groups. Use one of them throughout.")
    if subject == site:
        raise InputError(f"`subject` is `{site}`, which has several of `{person}`. Name the innermost.")
    if ":" in site:
        raise InputError(f"The sites are `{site}`. Make one column of their ids, and group by that.")
