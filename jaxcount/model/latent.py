"""The fixed parts of a person's latent intercept and slopes (Shiyko et al., Equation 4)."""

import numpy as np
import pandas as pd

from jaxcount.data.rows import Rows
from jaxcount.data.wording import show
from jaxcount.errors import InputError
from jaxcount.model.design import Design
from jaxcount.model.spec import Model


def latent_of(model: Model, rows: Rows, wanted: np.ndarray | None = None) -> np.ndarray:
    """For a sample's `latent`, of all persons or those `wanted`.

    A person needs the first outcome's predictors on a row, but not its value.
    """
    part, size = model.parts["count"], len(rows.subjects)
    persons = np.arange(size) if wanted is None else np.unique(wanted)
    needed = {name for coding in part.distinct for name in coding.formula.predictor_columns}
    known = rows.take(np.isin(rows.person, persons)).complete_in(needed)
    if len(lacking := np.setdiff1d(persons, known.person)):
        raise InputError(
            f"{rows.subject} {show(rows.subjects[lacking[0]])} has no row with all predictors of "
            f"`{model.label_of('count')}`, and so no latent intercept or slope. Remove such persons."
        )
    latent = np.zeros((size, len(part.random_names), len(part.fixed_names)))
    person = persons.searchsorted(known.person)
    latent[persons] = _latent_design(part.design(known.frame), person, known.frame, part.fixed_names)
    return latent


def _latent_design(
    design: Design, person: np.ndarray, frame: pd.DataFrame, names: tuple[str, ...]
) -> np.ndarray:
    """[person, effect, column]. A column belongs to an effect if it is that effect's times a trait.

    So `male` belongs to the intercept, `male:time` to the slope, and a time-varying covariate to none.
    """
    first = np.unique(person, return_index=True)[1]
    numeric = frame.select_dtypes("number").to_numpy(float).T
    columns = [np.ones(len(person)), *design.fixed.T, *numeric]
    traits = [column[first] for column in columns if np.array_equal(column, column[first][person])]
    latent = np.zeros((len(first), design.random.shape[1], design.fixed.shape[1]))
    for column, (name, x) in enumerate(zip(names, design.fixed.T, strict=True)):
        for effect, z in enumerate(design.random.T):
            squares = np.bincount(person, z * z)
            seen = squares > 0
            trait = np.bincount(person, x * z) / np.where(seen, squares, 1)
            if not np.allclose(x, trait[person] * z, rtol=1e-9, atol=0):
                continue
            # A person seen only at time zero shows no trait in a product with time.
            known = [t for t in traits if np.allclose(t[seen], trait[seen], rtol=1e-9, atol=0)]
            if not (seen.all() or known):
                raise InputError(
                    f"`{name}` is part of a latent slope, but is zero on all of some persons' rows. "
                    "Add its person-level factor to the formula as a term of its own."
                )
            latent[:, effect, column] = trait if seen.all() else known[0]
            break
    return latent
