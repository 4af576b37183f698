"""One-class models that often fit better than a mixture: random slopes, and overdispersion."""

from jaxcount.likelihood.families import FAMILIES
from jaxcount.model.formula import Formula, with_random_term
from jaxcount.model.grouping import group_text
from jaxcount.model.syntax import quoted


def rival_models(
    formula: Formula, family: str, subject: str, time: str | None, site: str | None
) -> dict[str, tuple[str, str]]:
    """By label, a formula and a family. Without a time variable, the random term is an intercept."""
    effects = "intercept and slope" if time else "intercept"
    text = with_random_term(formula, f"({quoted(time) if time else 1} | {group_text(subject)})", site)
    rivals = {f"Random {effects}": (text, family)}
    if overdispersed := FAMILIES[family].overdispersed:
        rivals[f"Random {effects}, overdispersed"] = (text, overdispersed)
    return rivals
