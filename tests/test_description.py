"""Descriptives and per-person regressions, against hand counts and direct maximisation."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import jaxcount as jc
from jaxcount.inference.diagnosis.descriptives import two_part_table
from jaxcount.inference.diagnosis.observations import bin_of, likeliest_time, observe, outcome_bins
from jaxcount.inference.diagnosis.regressions import person_regressions
from jaxcount.likelihood.families import FAMILIES
from jaxcount.model.distributions import COUNTS

SMALL = pd.DataFrame(
    {
        "id": ["a", "a", "a", "b", "b", "c", "c", "c"],
        "wave": [0, 1, 2, 0, 1, 0, 1, 2],
        "arm": ["x"] * 5 + ["y"] * 3,
        "y": [0, 2, 4, 6, 999, 0, 0, 3],
    }
)


def small(**changes):
    arguments = {"outcome": "y", "subject": "id", "time": "wave", "by": "arm", "missing": [999]}
    return jc.describe(SMALL, **arguments | changes)


def test_tables_match_hand_counts():
    found = small()
    overall, waves = found.overall.iloc[0], found.waves
    assert overall[["persons", "rows", "missing_rows", "zeros"]].tolist() == [3, 7, 1, 3]
    assert overall["variance"] == pytest.approx(np.var([0, 2, 4, 6, 0, 0, 3], ddof=1))
    assert found.groups["positive_mean"].tolist() == [4, 3]
    assert waves["mean"].tolist() == [3, 2, 4, 0, 0, 3]
    assert waves["share_absent"].tolist() == [0, 0.5, 0.5, 0, 0, 0]
    assert waves["missing_rows"].tolist() == [0, 1, 0, 0, 0, 0]
    assert found.lengths[["length", "persons"]].to_numpy().tolist() == [[1, 1], [3, 2]]
    assert found.person_regressions()["slope"].notna().to_dict() == {"a": True, "b": False, "c": False}
    assert "By wave" in str(found)


def test_continuous_times_are_binned():
    frame = jc.make_design(100, 8, jitter=0.3).assign(y=1)
    waves = jc.describe(frame, "y", subject="id", time="time").waves
    assert waves["rows"].tolist() == [100] * 8
    assert np.allclose(waves["time"], range(8), atol=0.1)
    assert (waves["time_to"].to_numpy()[:-1] < waves["time_from"].to_numpy()[1:]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"by": "id"}, "person column"),
        ({"time": "y"}, "different columns"),
        ({"time": 3}, "name of a column"),
        ({"by": "amr"}, "amr"),
        ({"missing": [0, 2, 3, 4, 6, 999], "time": None}, "missing on every row"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(jc.InputError, match=message):
        small(**changes)


@pytest.mark.parametrize("link", ["log", "logit", "identity"])
def test_person_regressions_match_direct_maximisation(link):
    family = FAMILIES[{"log": "poisson", "logit": "bernoulli", "identity": "gaussian"}[link]]
    rng = np.random.default_rng(0)
    person, time, offset = np.repeat(np.arange(12), 9), rng.uniform(0, 4, 108), rng.normal(0, 0.3, 108)
    y = np.minimum(rng.poisson(0.7, 108), 1 if link == "logit" else 99).astype(float)
    y[:9] = 0
    dates, nothing = pd.Series(2000 + time, name="year"), pd.DataFrame(index=range(108))
    found = person_regressions(observe("y", y, person, dates, nothing, (np.ones(12),) * 2, family), offset)
    cumulant = {"log": np.exp, "logit": lambda e: np.logaddexp(0, e), "identity": lambda e: e * e / 2}[link]

    def loss(line, own):
        eta = line[0] + line[1] * time[own] + offset[own]
        return (cumulant(eta) - y[own] * eta).sum()

    assert np.isnan(found["slope"][0]) == (link != "identity")
    assert found["slope"].notna().sum() >= 9
    for who, row in found.dropna().iterrows():
        best = minimize(loss, [0, 0], args=(person == who,), tol=1e-10).x
        assert [row["intercept"] + 2000 * row["slope"], row["slope"]] == pytest.approx(best, abs=1e-4)


def test_two_part_intervals_cover_although_a_persons_rows_correlate():
    rng, waves, persons = np.random.default_rng(1), 40, 80
    covered = []
    for _ in range(15):
        heavy = np.repeat(rng.random(waves * persons) < 0.5, 4)
        y = (rng.random(len(heavy)) < np.where(heavy, 0.9, 0.3)) * (1.0 + rng.poisson(np.where(heavy, 6, 2)))
        person = np.arange(len(y)) // 4
        time, ones = pd.Series(person // persons, name="t"), np.ones(waves * persons)
        table = two_part_table(observe("y", y, person, time, pd.DataFrame(), (ones, ones)), 0.95)
        truth = {"nonzero": 0.6, "positive_mean": 6}
        covered += [[((table[f"{k}_low"] < v) & (v < table[f"{k}_high"])).mean() for k, v in truth.items()]]
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(("centre", "spread"), [(0, 0.5), (4, 0.5), (14, 0.01), (3, 3.5)])
def test_bins_are_few_and_keep_zero_apart(centre, spread):
    rng = np.random.default_rng(2)
    y = rng.poisson(np.exp(rng.normal(centre, spread, 5000))).astype(float)
    edges = outcome_bins(y, COUNTS)
    bins = bin_of(y, edges)
    assert edges[:2].tolist() == [0, 1] and len(edges) <= 82
    assert ((edges[bins] <= y) & (y < np.r_[edges[1:], np.inf][bins])).all()
    assert np.bincount(bins).max() < 0.5 * len(y)


def test_time_is_told_from_covariates():
    covariates = {"age": "normal", "stress": {"distribution": "normal", "time_varying": True}}
    frame = jc.make_design(30, 5, covariates=covariates).astype(float)
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        person = rows["id"].to_numpy(int) - 1
        assert likeliest_time(rows[["age", "stress", "time"]], person) == "time"
        assert likeliest_time(rows[["age"]], person) is None


def test_the_descriptives_of_atkins_et_al(shared_data):
    found = jc.describe(shared_data / "rapi.csv", "rapi", subject="id", time="time").overall.iloc[0]
    assert found[["persons", "rows", "zeros"]].tolist() == [818, 3616, 756]
    assert found[["mean", "variance"]].round(1).tolist() == [6.3, 82.9]
