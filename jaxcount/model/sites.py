"""Site effects. Each shifts one coefficient, for everyone in a site and alike in all classes.

A site has standard normal factors: one for each effect, and a last one if it shifts the classes' logits.
"""

import numpy as np

from jaxcount.model.design import Design
from jaxcount.model.spec import Model, Values


def site_columns(model: Model, part: str) -> list[int]:
    """Among the part's fixed columns, those that its site effects shift."""
    names = model.parts[part].fixed_names
    return [names.index(name) for own, name in model.site_effects if own == part]


def site_design(model: Model, part: str, design: Design) -> np.ndarray:
    """[row, site effect], with zeros for those of other parts."""
    found = np.zeros((len(design.offset), len(model.site_effects)))
    found[:, [own == part for own, _ in model.site_effects]] = design.fixed[:, site_columns(model, part)]
    return found


def site_map(model: Model, values: Values) -> np.ndarray:
    """[..., effect and then class, factor]: from a site's factors to its effects, and to its logits."""
    size, loadings = len(model.site_effects), values.site_loadings[..., 0, :, :]
    found = np.zeros((*loadings.shape[:-2], size + model.classes, model.site_factors), loadings.dtype)
    found[..., :size, :size] = loadings
    if model.has_site_logits:
        found[..., size:, size] = values.site_logits
    return found


def site_effects(model: Model, values: Values, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From factors [..., factor] to effects [..., effect] and logits [..., class]."""
    effects, logits = np.split(factors @ site_map(model, values).T, [len(model.site_effects)], axis=-1)
    return effects, logits


def coefficient_shifts(model: Model, part: str, effects: np.ndarray) -> np.ndarray:
    """[..., column]: what site `effects` [..., effect] add to the part's coefficients."""
    shifts = np.zeros((*effects.shape[:-1], len(model.parts[part].fixed_names)))
    shifts[..., site_columns(model, part)] = effects[..., [own == part for own, _ in model.site_effects]]
    return shifts


def with_usual_sign(model: Model, params: np.ndarray) -> np.ndarray:
    """That of the factor on the classes is arbitrary. Here it favours the last class over the first."""
    if model.has_site_logits and params[-1, -1] < params[0, -1]:
        return np.column_stack([params[:, :-1], -params[:, -1]])
    return params
