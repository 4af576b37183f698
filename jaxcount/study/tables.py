"""The tables of a study, which follow from its replications."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from jaxcount.study import summaries
from jaxcount.study.conditions import Description, Settings


@dataclass(frozen=True, eq=False, repr=False)
class StudyTables:
    """All that a study's summary and report are made from."""

    conditions: pd.DataFrame
    settings: Settings
    notes: tuple[str, ...]
    _fits: pd.DataFrame
    _estimates: pd.DataFrame
    description: Description = field(default_factory=dict)

    @property
    def replications(self) -> pd.DataFrame:
        """One row for each fit, failed ones included."""
        return self._labelled(self._fits)

    @property
    def estimates(self) -> pd.DataFrame:
        """Each replication's estimates at the true number of classes, under the true classes' labels."""
        return self._labelled(self._estimates)

    @cached_property
    def choices(self) -> pd.DataFrame:
        """How often each criterion chose each number of classes; 0 stands for no choice."""
        return self._labelled(summaries.choice_rates(self._fits, self.settings))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Bias, RMSE, coverage and power at the true number of classes."""
        return self._labelled(summaries.parameter_recovery(self._fits, self._estimates, self.settings))

    @cached_property
    def fits(self) -> pd.DataFrame:
        """For each model and number of classes: failures, replicated solutions, entropy and accuracy."""
        return self._labelled(summaries.fit_rates(self._fits))

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.conditions.merge(table, on="condition")
