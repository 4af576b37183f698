"""From the columns `cluster` and `strata` to each person's cluster, and what a fit says of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.data.checks import person_values
from jaxcount.data.rows import Rows
from jaxcount.data.wording import counted, show
from jaxcount.errors import InputError
from jaxcount.inference.sandwich import Clusters


class Survey(NamedTuple):
    """The columns, and how many clusters and strata the errors rest on. It holds no ids."""

    cluster: str | None
    strata: str | None
    n_clusters: int
    n_strata: int

    @property
    def df(self) -> int:
        return self.n_clusters - self.n_strata

    def __str__(self) -> str:
        clusters = f"{self.n_clusters:,} " + (f"clusters (`{self.cluster}`)" if self.cluster else "persons")
        strata = f"{self.n_strata:,} {'stratum' if self.n_strata == 1 else 'strata'} (`{self.strata}`)"
        return f"{clusters} in {strata}" if self.strata else clusters

    @property
    def reference(self) -> str:
        return f"t and F distributions on {counted(self.df, 'degree')} of freedom"


def read_survey(
    rows: Rows, cluster: str | None, strata: str | None, weights: np.ndarray, frequencies: np.ndarray
) -> tuple[Survey | None, Clusters | None, list[str]]:
    """With notes on how the columns were read."""
    if cluster is None and strata is None:
        return None, None, []
    stratum = _numbered(rows, strata) if strata is not None else np.zeros(len(weights), int)
    codes, notes = None, []
    if cluster is not None:
        ids = _numbered(rows, cluster)
        codes = np.unique(stratum * len(ids) + ids, return_inverse=True)[1]
        if codes.max() > ids.max():
            notes.append(
                f"Values of `{cluster}` recur in several strata of `{strata}`, and are read as different "
                f"clusters: {codes.max() + 1:,} in all. If a value is one cluster throughout, leave out "
                "`strata`."
            )
    sizes = Clusters(codes, stratum, weights, frequencies).sizes
    if sizes.sum() < 2:
        column = cluster or strata
        raise InputError(
            f"`{column}` is {show(person_values(rows, str(column))[0])} for every person, and errors need "
            "two clusters or more. Leave out `cluster` and `strata`, or name the column of the sampled units."
        )
    if (single := sizes == 1).any():
        stratum = _collapsed(sizes)[stratum]
        others = "They were joined into one" if single.sum() > 1 else "It was joined to the smallest other"
        notes.append(
            f"{single.sum():,} of {len(sizes):,} strata of `{strata}` had one "
            f"{'person' if cluster is None else 'cluster'}, which shows no variance. {others} stratum, "
            "which tends to enlarge the errors."
        )
    clusters = Clusters(codes, stratum, weights, frequencies)
    return Survey(cluster, strata, int(sizes.sum()), len(clusters.sizes)), clusters, notes


def _numbered(rows: Rows, column: str) -> np.ndarray:
    values = person_values(rows, column)
    if values.dtype.kind == "f" and (largest := np.abs(values).max()) >= 2**53:
        raise InputError(
            f"`{column}` has ids as long as {show(largest)}, which lose their last digits as numbers. "
            "Make the column categorical, or number them from 1."
        )
    return pd.factorize(values, sort=True)[0]


def _collapsed(sizes: np.ndarray) -> np.ndarray:
    """Each stratum's new number. Those with one cluster join each other, or else the next smallest."""
    numbers, joined = np.arange(len(sizes)), np.argsort(sizes, kind="stable")[: max((sizes == 1).sum(), 2)]
    numbers[joined] = joined[0]
    return np.unique(numbers, return_inverse=True)[1]
