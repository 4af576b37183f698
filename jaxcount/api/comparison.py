"""Likelihood-ratio tests between nested fits."""

from dataclasses import dataclass
from functools import partial

from scipy.special import chdtrc

from jaxcount.api.alignment import in_order_of
from jaxcount.api.fitted import FitCore, Fitted
from jaxcount.api.pooled import PooledFit
from jaxcount.errors import InputError
from jaxcount.estimation.accuracy import STABLE
from jaxcount.estimation.batch import MAX_DRAWS
from jaxcount.estimation.rules import dimensions
from jaxcount.inference.bootstrap import bootstrap_test
from jaxcount.inference.nesting import boundary_count, same_outcomes
from jaxcount.options import check_seed, check_whole
from jaxcount.report.progress import progress_bar

_DRAWS = 499
_STARTS = 50


@dataclass(frozen=True)
class LikelihoodRatioTest:
    statistic: float
    df: int
    p_value: float
    reference: str
    """The distribution that gave the p-value."""
    failed_draws: int = 0

    def __str__(self) -> str:
        failed = f", {self.failed_draws} failed" if self.failed_draws else ""
        return (
            f"Likelihood ratio {self.statistic:.2f} for {self.df} more parameter{'s' * (self.df > 1)}: "
            f"p {f'= {self.p_value:.3g}' if self.p_value > 1e-15 else '< 1e-15'} ({self.reference}{failed})"
        )


def lr_test(
    smaller: FitCore | PooledFit,
    larger: FitCore | PooledFit,
    *,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> LikelihoodRatioTest:
    """Test a fit against a larger one that contains it, on the same rows in any order. Either may come first.

    One variance, overdispersion or zero inflation tested against zero gets the mixture of chi-squares
    that its boundary calls for. Several at once get a parametric bootstrap, of 499 draws by default;
    giving `draws` asks for the bootstrap in any case.
    """
    if isinstance(smaller, PooledFit) or isinstance(larger, PooledFit):
        raise InputError(
            "Likelihood ratios are not pooled over imputations. Use the larger fit's `wald_tests`, or "
            "compare the fits' mean `bic`."
        )
    if not (isinstance(smaller, FitCore) and isinstance(larger, FitCore)):
        raise InputError("`lr_test` compares two results of `fit`.")
    smaller, larger = sorted((smaller, larger), key=lambda fit: fit.n_params)
    small, large = smaller._with_data(), larger._with_data()
    small = small._replace(solution=in_order_of(small, large))
    _check_comparable(small, large)
    on_boundary = boundary_count(small.solution.objective, large.solution.objective)
    df, statistic = larger.n_params - smaller.n_params, 2 * (larger.loglik - smaller.loglik)
    if df == 0:
        raise InputError("The fits have the same number of parameters, so neither is a special case.")
    if statistic < -4 * STABLE or not (smaller.converged and larger.converged):
        raise InputError(
            "One of the fits is not at its maximum. Read its notes, and fit it with more starts."
        )
    statistic = max(statistic, 0.0)

    if draws is not None or on_boundary > 1:
        count = check_whole("draws", _DRAWS if draws is None else draws, 1, MAX_DRAWS)
        with progress_bar(progress) as report:
            done = partial(report, "Bootstrap", count + 1)
            test = bootstrap_test(small.solution, large.solution, count, _STARTS, check_seed(seed), done)
        return LikelihoodRatioTest(statistic, df, test.p_value, f"bootstrap, {count} draws", test.failed)
    if not on_boundary:
        return LikelihoodRatioTest(statistic, df, float(chdtrc(df, statistic)), f"chi-square({df})")
    # A chi-square with no degrees of freedom is always zero.
    lower = chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-6
    p_value = float(lower + chdtrc(df, statistic)) / 2
    return LikelihoodRatioTest(statistic, df, p_value, f"half chi-square({df - 1}), half chi-square({df})")


def _check_comparable(small: Fitted, large: Fitted) -> None:
    for fitted in (small, large):
        fitted.refuse_pseudo_likelihood("A likelihood-ratio test")
    samples = [fitted.solution.objective.sample for fitted in (small, large)]
    at_risk = [len(one.series["dropout"].y) if "dropout" in one.series else 0 for one in samples]
    if len(samples[0].y) == len(samples[1].y) and at_risk[0] != at_risk[1]:
        raise InputError(
            f"The fits model leaving at {at_risk[0]:,} and at {at_risk[1]:,} times at risk, so their "
            "likelihoods are of different events. Give both a `dropout` formula, with the same "
            "planned times, "
            "and no lag that lacks its first values."
        )
    if not same_outcomes(*samples):
        raise InputError(
            f"The fits have different rows, outcomes or weights ({len(samples[0].y):,} and "
            f"{len(samples[1].y):,} rows). Fit both to the same rows: drop those that "
            "either model lacks a value for."
        )
    integrates = all(any(dimensions(fitted.prepared.model)) for fitted in (small, large))
    if integrates and small.plan.nodes != large.plan.nodes:
        raise InputError(
            "The fits have different `nodes`, so their errors would enter the test. Use the same."
        )
