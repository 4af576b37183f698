"""The cells of the matrix. `CELLS[name].case` gives a cell's data and fit, as for profiling."""

from typing import Any, NamedTuple

import pandas as pd

from benchmarks.cases import Case, Maker, shared_file
from benchmarks.synthetic import Model, Simulated

# `data` is a file, or a number of simulated persons; `x` is a time-varying covariate; "own" times are
# continuous. A * marks the cells that are timed cold by default. synthetic.Model explains the other columns.
_TABLE = """
name                     data   times  family            terms        effects zero          zero_effect classes nodes
poisson_plain_100000     100000 own    poisson           time+group+x -       -             -           1       -
nbinom2_plain_5000       5000   own    nbinom2           time+group+x -       -             -           1       -
bernoulli_plain_ctn      ctn    shared bernoulli         time+group   -       -             -           1       -
gaussian_plain_100000    100000 own    gaussian          time+group+x -       -             -           1       -
zinb1_plain_medfly       medfly shared nbinom1           time+square  -       zero_inflated -           1       -
poisson_laplace_50*      50     shared poisson           time+group   1       -             -           1       1
poisson_laplace_100000   100000 shared poisson           time+group   1       -             -           1       1
poisson_slope_laplace    5000   own    poisson           time+group+x time    -             -           1       1
poisson_laplace_ctn*     ctn    shared poisson           time+group   time    -             -           1       1
poisson_three_laplace    5000   own    poisson           time+group+x time+x  -             -           1       1
nbinom2_laplace          5000   own    nbinom2           time+group+x 1       -             -           1       1
nbinom2_laplace_medfly   medfly shared nbinom2           time+square  time    -             -           1       1
nbinom1_laplace          500    shared nbinom1           time+group   time    -             -           1       1
lognormal_laplace        500    own    poisson_lognormal time+group+x 1       -             -           1       1
bernoulli_laplace        5000   own    bernoulli         time+group+x 1       -             -           1       1
bernoulli_laplace_ctn    ctn    shared bernoulli         time+group   time    -             -           1       1
gaussian_intercept       5000   shared gaussian          time+group   1       -             -           1       1
gaussian_slope_100000    100000 own    gaussian          time+group+x time    -             -           1       1
gaussian_three           5000   own    gaussian          time+group+x time+x  -             -           1       1
hurdle_poisson_laplace   500    own    poisson           time+group+x time    hurdle        own         1       1
hurdle_nbinom1_laplace   500    shared nbinom1           time+group   1       hurdle        own         1       1
zinb2_laplace*           500    shared nbinom2           time+group   1       zero_inflated own         1       1
poisson_nodes            5000   own    poisson           time+group+x 1       -             -           1       11
poisson_slope_nodes*     500    own    poisson           time+group+x time    -             -           1       11
poisson_three_nodes      500    own    poisson           time+group+x time+x  -             -           1       7
nbinom2_nodes_ctn        ctn    shared nbinom2           time+group   1       -             -           1       11
nbinom2_slope_nodes      500    own    nbinom2           time+group+x time    -             -           1       11
bernoulli_nodes          5000   shared bernoulli         time+group   1       -             -           1       11
bernoulli_slope_nodes    500    own    bernoulli         time+group+x time    -             -           1       11
lognormal_rows_nodes     500    own    poisson_lognormal time+group+x -       -             -           1       11
zip_lognormal_nodes      500    shared poisson_lognormal time+group   1       zero_inflated -           1       7
hurdle_linked_medfly     medfly shared nbinom2           time+square  1       hurdle        linked      1       7
hurdle_lognormal_linked  50     own    poisson_lognormal time+group+x time    hurdle        linked      1       5
zip_linked               500    own    poisson           time+group+x 1       zero_inflated linked      1       7
poisson_3_classes_ctn*   ctn    shared poisson           time         -       -             -           3       -
poisson_6_classes        500    own    poisson           time+x       -       -             -           6       -
bernoulli_3_classes      500    shared bernoulli         time         -       -             -           3       -
gaussian_6_classes       500    own    gaussian          time+x       -       -             -           6       -
gaussian_3_intercepts    50     shared gaussian          time         1       -             -           3       1
nbinom2_6_classes_medfly medfly shared nbinom2           time+square  -       hurdle        -           6       -
zip_3_classes            5000   shared poisson           time         -       zero_inflated -           3       -
poisson_3_slopes*        500    own    poisson           time+x       time    -             -           3       5
"""  # noqa: E501
STARTS = 40


def medfly() -> pd.DataFrame:
    """Times are scaled, here and below, since some peers converge badly on raw ones."""
    data = pd.read_csv(shared_file("medfly.csv"))
    time = data["day"] / 25
    return pd.DataFrame({"id": data["id"], "time": time, "square": time**2, "y": data["eggs"]})


def ctn() -> pd.DataFrame:
    data = pd.read_csv(shared_file("ctn0094_weekly.csv"))
    male = (data["is_male"] == "Yes").astype(int)
    return pd.DataFrame(
        {"id": data["who"], "time": data["week"] / 24, "group": male, "y": data["substance_days"]}
    )


def ctn_any_use() -> pd.DataFrame:
    data = ctn()
    return data.assign(y=data["y"].clip(upper=1))


class Cell(NamedTuple):
    model: Model
    case: Case
    cold: bool

    @property
    def nodes(self) -> int:
        return self.case.arguments.get("nodes", 1)

    @property
    def group(self) -> str:
        if self.model.classes > 1:
            return "mixtures"
        if self.nodes > 1:
            return "quadrature"
        return "laplace" if self.model.n_effects else "regressions"


def _cell(row: dict[str, str], seed: int) -> Cell:
    factors: dict[str, Any] = {**row, "classes": int(row["classes"])}
    model = Model(*(factors[name] for name in Model._fields))
    source: Maker
    if row["data"].isdigit():
        persons = int(row["data"])
        source = Simulated(model, persons, (8 if persons <= 5000 else 5,), row["times"] == "own", seed=seed)
    else:
        source = {"medfly": medfly, "ctn": ctn_any_use if model.family == "bernoulli" else ctn}[row["data"]]
    case = Case.of(model, source, STARTS)
    return Cell(model, case.but(nodes=int(row["nodes"])) if row["nodes"] else case, row["name"].endswith("*"))


_COLUMNS, *_ROWS = ([word.strip("-") for word in line.split()] for line in _TABLE.strip().splitlines())
CELLS = {
    row[0].rstrip("*"): _cell(dict(zip(_COLUMNS, row, strict=True)), seed) for seed, row in enumerate(_ROWS)
}
