"""Which of the bounded, censored and constrained models contain each other, and on what boundary."""

import pytest
from family_cases import design, simulated, specify
from scipy import stats
from test_likelihood import Engine

import jaxcount as jc
from jaxcount.inference.nesting import boundary_count

DATA = simulated(*specify("binomial"), design(60, trials=(7, 9))).eval("m = n + 1")
SLOPE = {"formula": "y ~ time + male + (time | id)"}
SD, COR = "random:sd(count:time)", "random:cor(count:Intercept, count:time)"
EQUAL = "count:time = count:male"


def model(family="poisson", **changes):
    trials = {"trials": "n"} if family.endswith("binomial") else {}
    return {"formula": "y ~ time + male", "subject": "id", "family": family} | trials | changes


def on_boundary(smaller, larger):
    return boundary_count(Engine(smaller, DATA), Engine(larger, DATA))


@pytest.mark.parametrize(
    "smaller, larger, expected",
    [
        (model("binomial"), model("betabinomial"), 1),
        (model("binomial"), model("binomial", zero_inflated="~ 1"), 1),
        (model("binomial"), model("betabinomial", dispersion="~ 1"), 1),
        (model("binomial"), model("betabinomial", dispersion="~ male"), 2),
        (model(), model("compois"), 0),
        (model(), model("compois", dispersion="~ male"), 0),
        (model(ceiling=4), model("nbinom2", ceiling=4), 1),
        (model("nbinom2"), model("nbinom2", dispersion="~ male"), 0),
        (model("nbinom2", fixed={"dispersion:size": 2}), model("nbinom2", dispersion="~ male"), 0),
        (model("nbinom2", dispersion="~ male"), model("nbinom2", dispersion="~ male * time"), 0),
        (model("gaussian"), model("gaussian", dispersion="~ 1 + (1 | id)"), 1),
        (
            model("gaussian", classes=2, common="dispersion"),
            model("gaussian", classes=2, dispersion="~ male", common="dispersion"),
            0,
        ),
        (model(constraints=EQUAL), model(), 0),
        (model(constraints=[EQUAL, "count:time = 1"]), model(constraints=EQUAL), 0),
        (model(formula="y ~ 1"), model(constraints=EQUAL), 0),
        (
            model(classes=2, common="count:time"),
            model(classes=2, constraints="count:time@1 = count:time@2", formula="y ~ time * male"),
            0,
        ),
        (model(**SLOPE, fixed={SD: 0.3}), model(**SLOPE), 0),
        (model(**SLOPE, fixed={COR: 0}), model(**SLOPE), 0),
        (model(**SLOPE, fixed={COR: 1}), model(**SLOPE), 1),
        (model(**SLOPE, fixed={COR: 0.2, SD: 0.3}), model(**SLOPE, fixed={SD: 0.3}), 0),
        (model(**SLOPE, classes=2, common=SD), model(**SLOPE, classes=2), 0),
    ],
)
def test_nested_models(smaller, larger, expected):
    assert on_boundary(smaller, larger) == expected


@pytest.mark.parametrize(
    "smaller, larger",
    [
        (model(), model("betabinomial")),
        (model("nbinom2"), model("compois", dispersion="~ male")),
        (model("binomial"), model("betabinomial", trials="m")),
        (model(), model("nbinom2", ceiling=4)),
        (model("gaussian", floor=0), model("gaussian", floor=1, dispersion="~ male")),
        (model(), model("compois", fixed={"dispersion:nu": 2}, formula="y ~ time * male")),
        (model(), model("compois", dispersion="~ male", fixed={"dispersion:male": 1})),
        (model(), model("nbinom2", dispersion="~ 0 + time")),
        (model(), model("nbinom2", dispersion="~ male", fixed={"dispersion:Intercept": 0})),
        (model("nbinom2"), model("nbinom2", dispersion="~ 0 + time + male")),
        (model("nbinom2", dispersion="~ time"), model("nbinom2", dispersion="~ male + n")),
        (model("nbinom2", dispersion="~ time"), model("nbinom2", formula="y ~ time * male + n")),
        (
            model("gaussian", classes=2),
            model("gaussian", classes=2, dispersion="~ male + time", common="dispersion"),
        ),
        (model(formula="y ~ time"), model(formula="y ~ time * male", constraints=EQUAL)),
        (model(constraints=EQUAL), model(formula="y ~ time * male", constraints=f"{EQUAL} + 1")),
        (model(hurdle="~ time"), model(hurdle="~ time + male + n", constraints="count:time = nonzero:time")),
        (model(**SLOPE, fixed={COR: 0.2, SD: 0.3}), model(**SLOPE, fixed={SD: 0.4})),
        (model(formula="y ~ time + (time || id)"), model(**SLOPE, fixed={COR: 0.5})),
    ],
)
def test_models_that_are_not_nested(smaller, larger):
    with pytest.raises(jc.InputError, match="not nested"):
        on_boundary(smaller, larger)


@pytest.mark.parametrize(
    "plain, family, share", [("binomial", "betabinomial", 0.5), ("poisson", "compois", 1)]
)
def test_p_values(plain, family, share):
    data = simulated(*specify(family), design(30, trials=(2, 3)))
    smaller, larger = (jc.fit(data=data, **model(name)) for name in (plain, family))
    test, statistic = jc.lr_test(smaller, larger), 2 * (larger.loglik - smaller.loglik)
    assert statistic > 0.5 and test.p_value == pytest.approx(share * stats.chi2.sf(statistic, 1))
