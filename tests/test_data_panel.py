"""Whose rows are whose: repeats, totals, spellings, and values that are written once for a person."""

import numpy as np
import pandas as pd
import pytest
from panels import panel, prepared, terms, used

import jaxcount as jc

DATA = panel()
PLAIN = "y ~ month + (1 | id)"
RESTARTED = DATA.assign(id=(DATA["id"] - 1) % 20, arm=np.where(DATA["id"] > 20, "b", "a"))


def imputed(copies, name):
    rng = np.random.default_rng(0)
    sets = [DATA.assign(score=DATA["score"] + rng.normal(size=200), **{name: n}) for n in range(copies)]
    return pd.concat(sets, ignore_index=True)


FAULTS = {
    "every row twice": (pd.concat([DATA, DATA]), "Every row occurs 2 times"),
    "one row twice": (
        pd.concat([DATA, DATA.iloc[[7]]]),
        r"recurs in 1 of 201 rows \(first: id 2 at 6.*copies",
    ),
    "a batch twice, numbered": (pd.concat([DATA, DATA.head(50)]).assign(line=range(250)), "copies"),
    "imputations": (imputed(4, ".imp"), "`.imp` numbers 3 copies"),
    "imputations under another name": (imputed(10, "m"), "recurs in 1,800 of 2,000 rows"),
    "imputations with no number": (imputed(10, "m").drop(columns="m"), "stacked imputations"),
    "ids restart": (RESTARTED, "`arm` tells these rows apart"),
    "ids restart, sorted": (RESTARTED.sort_values(["id", "month"]), "`arm` tells these rows apart"),
    "ids restart, no arm": (RESTARTED.drop(columns="arm").sample(frac=1, random_state=0), "share an id"),
    "two persons with one id": (DATA.replace({"id": {40: 2}}), "recurs in 5 of 200 rows.*share an id"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_repeats_that_point_to_a_fault_are_refused_until_confirmed(fault):
    data, message = FAULTS[fault]
    for time in (None, "month"):
        with pytest.raises(jc.InputError, match=f"{message}.*repeats=True"):
            prepared(data, PLAIN, time=time)
    assert len(used(data, PLAIN, repeats=True)) == len(data)


def test_a_copied_table_is_found_without_a_person_or_a_time():
    with pytest.raises(jc.InputError, match="Every row occurs 3 times"):
        prepared(pd.concat([DATA] * 3), "y ~ male")


def diary(rate):
    data = panel(30, range(28)).rename(columns={"month": "day"})
    data["y"] = np.random.default_rng(1).poisson(rate, len(data))
    return data.assign(week=data["day"] // 7, weekend=data["day"] % 7 // 5, half=data["day"] // 2)


@pytest.mark.parametrize("rate", [0.02, 3])
@pytest.mark.parametrize(
    ("columns", "predictor"),
    [
        ({}, "weekend"),
        ({}, "week"),
        ({"day": "day"}, "week"),
        ({"half": "day", "parity": "prompt"}, "day"),
        ({"half": "day", "parity": "hand"}, "day"),
        ({"half": "time", "parity": "period", "parity ": "treatment"}, "time"),
    ],
)
def test_diaries_and_experiments_may_repeat_rows(rate, columns, predictor):
    data = diary(rate).assign(parity=lambda data: data["day"] % 2)
    kept = data[["id", "y", "weekend", "week"]].assign(
        **{new: data[old.strip()] for old, new in columns.items()}
    )
    for rows in (kept, kept.sample(frac=1, random_state=0)):
        assert len(used(rows, f"y ~ {predictor} + (1 | id)")) == len(data)


def test_a_named_time_allows_no_repeat_unless_confirmed():
    with pytest.raises(jc.InputError, match="`week` recurs in 720 of 840 rows"):
        prepared(diary(3), "y ~ weekend + (1 | id)", time="week")
    assert prepared(diary(3), "y ~ weekend + (1 | id)", time="WEEK", repeats=True).time == "week"


@pytest.mark.parametrize(
    ("time", "message"), [("moth", "Did you mean"), ("id", "not the id"), (3, "name of")]
)
def test_time_must_be_a_column_of_times(time, message):
    with pytest.raises(jc.InputError, match=message):
        prepared(DATA, time=time)


def test_the_fit_keeps_its_time_for_figures(tmp_path):
    wide = DATA.pivot(index=["id", "male"], columns="month", values="y").add_prefix("y").reset_index()
    data = jc.read(wide, wide="y", time="visit")
    fit = jc.fit("y ~ male", data, subject="id")
    fit.save(tmp_path / "fit.json")
    loaded = jc.load(tmp_path / "fit.json", data)
    assert fit.time == loaded.time == "visit"
    assert loaded.plot_individuals().axes[0].get_lines()[-1].get_xdata().max() == 12
    assert jc.fit("y ~ male", DATA, subject="id").time is None


def with_totals(name):
    sums = DATA.groupby("month", as_index=False)["y"].sum().assign(id=name)
    return pd.concat([DATA.astype({"id": str}), sums], ignore_index=True)


def test_a_person_who_is_the_sum_of_the_others_is_refused():
    data = with_totals("Insgesamt")
    gappy = data.assign(month=data["month"].mask(data.index < 20))
    for source in (data, data.sample(frac=1, random_state=0), gappy):
        with pytest.raises(jc.InputError, match=r"`y` of id 'Insgesamt' .* all others together"):
            prepared(source, PLAIN)
    assert len(used(data, PLAIN, real={"y": [data["y"].max()]})) == len(data)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("label", "summary"), [("Total", "sum"), ("All", "sum"), (None, "sum"), ("M", "mean")]
)
def test_a_summary_row_is_refused_under_any_name_and_above_a_footnote(tmp_path, ending, label, summary):
    wide = DATA[DATA["id"] < 38].pivot(index="id", columns="month", values="y").add_prefix("y")
    below = pd.DataFrame([{"id": label, **wide.agg(summary)}, {"id": "Counts are per week"}])
    table, path = pd.concat([wide.reset_index(), below]), tmp_path / f"a.{ending}"
    (table.to_csv if ending == "csv" else table.to_excel)(path, index=False)
    with pytest.raises(jc.InputError, match=r"Line 39 .* summary row"):
        jc.read(path, wide="y")


@pytest.mark.parametrize("other", ["p 1", "p1", "P\u00a01", "\uff30\uff11", "P01"])
def test_ids_that_differ_only_in_spelling(other):
    data = DATA.assign(id="P" + DATA["id"].astype(str))
    split = data.assign(id=data["id"].mask(data.index.isin([3, 4]), other))
    with pytest.raises(jc.InputError, match=r"`id` has the ids .* differ only"):
        prepared(split)
    assert prepared(split, real={"id": [other]}).sample.size == 41
    # Two persons who were both seen at the same times.
    assert prepared(data.replace({"id": {"P2": other}})).sample.size == 40


def test_levels_that_differ_only_in_spelling():
    def towns(*levels):
        return DATA.assign(town=np.array(levels)[DATA["id"] % 3])

    for other in ("new york", "New  York", "NewYork"):
        with pytest.raises(jc.InputError, match=r"`town` has the levels .* differ only"):
            prepared(towns("Boston", "New York", other), "y ~ town")
        assert len(terms(towns("Boston", "New York", other), "y ~ town", real={"town": [other]})) == 2
    assert len(terms(towns("AA", "Aa", "aa"), "y ~ town")) == 2


def test_a_covariate_from_baseline_serves_on_every_row():
    data = DATA.assign(male=np.where(DATA["male"], "yes", "no"))
    first = data["month"] == 0
    sparse = data.assign(male=data["male"].where(first), score=data["score"].where(data["month"] == 6))
    pd.testing.assert_frame_equal(used(sparse), used(data))
    # The baseline row may lack the outcome, and a person the covariate.
    sparse = sparse.assign(y=sparse["y"].mask(first), male=sparse["male"].mask(sparse["id"] == 1))
    pd.testing.assert_frame_equal(used(sparse), used(data[~first & (data["id"] > 1)]))
    # So it does for a column that only a figure uses.
    assert prepared(sparse, PLAIN).rows.other(["score"])["score"].equals(data["score"][~first])


def test_gaps_in_a_varying_covariate_or_an_outcome_are_not_filled():
    assert len(used(DATA.assign(score=DATA["score"].mask(DATA.index == 3) + (DATA.index == 9)))) == 199
    assert len(used(DATA.assign(y=DATA["y"].where(DATA["month"] == 0)), "y ~ male", subject="id")) == 40


def test_an_id_that_is_typed_once_for_several_rows():
    data = DATA.assign(id=DATA["id"].where(DATA["month"] == 0))
    assert np.array_equal(prepared(data).sample.person, DATA["id"] - 1)
    with pytest.raises(jc.InputError, match="`id` is empty in 160 of 200 rows"):
        prepared(data, "y ~ male + (1 | id)")


def test_an_error_says_which_rows_were_dropped_before_it():
    with pytest.raises(jc.InputError, match=r"`month` is 0 in every row.*Dropped 160 of 200 rows.*`male`"):
        prepared(DATA.assign(male=DATA["male"].where(DATA["month"] == 0)), "y ~ month + male")


def test_results_line_up_with_the_data_and_survive_saving(tmp_path):
    data = DATA.assign(male=DATA["male"].where(DATA["month"] == 0), y=DATA["y"].mask(DATA.index == 5, 77))
    data = data.set_axis(data["id"].to_numpy())
    fit = jc.fit("y ~ male", data, subject="id", missing={"y": [77]}, real={"id": ["secret"]})
    residuals = fit.residuals(draws=20)
    assert residuals.index.equals(data.index)
    assert np.flatnonzero(residuals["normal"].isna()).tolist() == [5]
    fit.save(path := tmp_path / "fit.json")
    assert "secret" not in path.read_text()
    assert jc.load(path, data).n_obs == 199
    expected = fit.predict(DATA).to_numpy()
    for predicted in (fit.predict(), jc.load(path).predict(data)):
        np.testing.assert_allclose(predicted, expected)
