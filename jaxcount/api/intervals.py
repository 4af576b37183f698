"""A fit's profile-likelihood and bootstrap intervals."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from jaxcount.api.fitted import FitCore
from jaxcount.errors import InputError
from jaxcount.estimation.batch import MAX_DRAWS
from jaxcount.inference.bootstrap import bootstrap_parameters
from jaxcount.inference.profile import profile_interval
from jaxcount.options import check_level, check_seed, check_whole
from jaxcount.report.progress import progress_bar

_LABELS = slice("class", "estimate")


class Intervals(FitCore):
    def profile_intervals(
        self, terms: str | Sequence[str] | None = None, level: float = 0.95, progress: bool | None = None
    ) -> pd.DataFrame:
        """Profile-likelihood intervals, which stay valid for small samples and near boundaries.

        `terms` names parts, such as "random", or terms, such as "count:time"; by default all.
        """
        fitted, estimates = self._with_data(), self.estimates
        fitted.refuse_pseudo_likelihood("A profile likelihood")
        level, rows = check_level(level), list(range(len(estimates.rows)))
        if terms is not None:
            keys = terms if is_list_like(terms) else [terms]
            wanted = {position for key in keys for position in estimates.slots.find(str(key), "terms")}
            rows = [row for row in rows if estimates.rows[row][2] in wanted]
        ends = []
        with progress_bar(progress) as report:
            for row in rows:
                ends.append(profile_interval(fitted.solution, estimates, row, level))
                report("Profiles", len(rows), 1)
        low, high = np.reshape(ends, (-1, 2)).T
        return self.params.loc[rows, _LABELS].assign(ci_low=low, ci_high=high)

    def bootstrap_intervals(
        self, draws: int = 999, level: float = 0.95, seed: int = 0, progress: bool | None = None
    ) -> pd.DataFrame:
        """Percentile intervals and standard errors from a parametric bootstrap, fitted as one batch.

        `failed` counts the draws whose refit did not converge; they are left out.
        """
        fitted = self._with_data()
        fitted.refuse_pseudo_likelihood("A parametric bootstrap")
        draws, level = check_whole("draws", draws, 2, MAX_DRAWS), check_level(level)
        with progress_bar(progress) as report:
            raw = bootstrap_parameters(
                fitted.solution, draws, check_seed(seed), partial(report, "Bootstrap", draws)
            )
        values = self.estimates.of_rows(raw[~np.isnan(raw).any(axis=(1, 2))])
        if len(values) < 2:
            raise InputError(f"{draws - len(values)} of {draws} refits failed. Simplify the model.")
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
        return self.params.loc[:, _LABELS].assign(
            std_error=values.std(axis=0, ddof=1), ci_low=low, ci_high=high, failed=draws - len(values)
        )
