"""The outcome distributions, by name. docs/maintaining.md says how to add one."""

from jaxcount.likelihood.families.base import Family
from jaxcount.likelihood.families.binomial import Bernoulli, BetaBinomial, Binomial
from jaxcount.likelihood.families.compois import ConwayMaxwellPoisson
from jaxcount.likelihood.families.gaussian import Gaussian
from jaxcount.likelihood.families.negative_binomial import NegativeBinomial1, NegativeBinomial2
from jaxcount.likelihood.families.poisson import Poisson, PoissonLognormal

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Poisson(),
        NegativeBinomial2(),
        NegativeBinomial1(),
        PoissonLognormal(),
        ConwayMaxwellPoisson(),
        Binomial(),
        BetaBinomial(),
        Bernoulli(),
        Gaussian(),
    )
}
