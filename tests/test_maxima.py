"""The search finds the true maximum, passes over spurious ones, and is the same wherever it is used."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from brute_force import BruteForce
from catalogue import CURVES, arguments, data, design, fitted
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.estimation import maximise, programs, schedule, search
from jaxcount.estimation.devices import CPU, find_device
from jaxcount.inference import bootstrap

SPARSE = {"formula": "y ~ time + (1 | id)", "classes": 2}
GAUSSIAN = {"formula": "y ~ time", "subject": "id", "family": "gaussian"}

on_a_cpu = pytest.mark.skipif(find_device(None).tuning != CPU, reason="a card is tuned otherwise")


def growth(intercept, slope, sd, share=1.0):
    return {
        "count": {"Intercept": intercept, "time": slope},
        "random": {"sd(count:Intercept)": sd},
        "membership": {"Intercept": np.log(share)},
    }


@cache
def sparse():
    truth = [growth(-3.1, -0.1, 1.8, 13), growth(0.3, -0.1, 0.9)]
    return jc.simulate(SPARSE["formula"], jc.make_design(1000, 5), truth, seed=3)


@cache
def two_on_a_line():
    """Two Gaussian classes, and two more persons whose four rows lie almost on one line."""
    truth = [
        {"count": {"Intercept": mean, "time": -0.2}, "dispersion": {"sd(residual)": 1}} for mean in (0, 3)
    ]
    frame = jc.simulate(data=jc.make_design(80, 4), params=truth, seed=1, **GAUSSIAN)
    pair = {"id": [901, 901, 902, 902], "time": [0, 1, 2, 3], "y": [1.5, 1.7003, 1.8998, 2.1]}
    return pd.concat([frame, pd.DataFrame(pair)], ignore_index=True)


@cache
def passing_over():
    return jc.fit(data=two_on_a_line(), classes=3, starts=3000, **GAUSSIAN)


def leavers():
    """Half of the persons rise steeply and then are never seen again, except one who returns with a zero."""
    rng = np.random.default_rng(0)
    frame = jc.make_design(60, 12)
    frame = frame[(frame["id"] > 30) | (frame["time"] < 4) | ((frame["id"] == 1) & (frame["time"] == 11))]
    rising = (frame["id"] <= 30) & (frame["time"] < 4)
    y = rng.poisson(np.where(rising, np.exp(1.1 * frame["time"].clip(upper=3)), 1.0))
    return frame.assign(y=np.where((frame["id"] == 1) & ~rising, 0, y))


@pytest.mark.parametrize("name, loglik, smallest", [("a", -2492.125, 0.057), ("b", -2585.211, 0.076)])
def test_sparse_data_whose_peaks_laplace_misplaces(shared_data, name, loglik, smallest):
    fit = jc.fit(data=shared_data / f"sparse_{name}.csv", starts=100, **SPARSE)
    assert fit.loglik == pytest.approx(loglik, abs=0.02) and fit.replications >= 5
    assert fit.class_shares.min() == pytest.approx(smallest, abs=0.005)


def test_a_rule_that_is_too_small_is_dropped(monkeypatch):
    fit = jc.fit(data=sparse(), starts=80, **SPARSE)
    assert fit.starts["nodes"].min() > 5 and fit.replications >= 5
    assert fit.loglik == pytest.approx(BruteForce(sparse()).logliks(fit.params).sum(), abs=0.02)
    ladder = maximise.search_ladder
    monkeypatch.setattr(maximise, "search_ladder", lambda *given: ladder(*given)[3:])
    assert jc.fit(data=sparse(), starts=80, **SPARSE).loglik == pytest.approx(fit.loglik, abs=0.02)


def test_no_fit_ends_below_a_given_start(monkeypatch):
    """Even if the search loses it."""
    best = fitted("three_classes")
    run = search.Search.run

    def astray(self, *jobs, **options):
        return run(
            self, *(job._replace(starts=job.starts[:, :1].repeat(3, axis=1)) for job in jobs), **options
        )

    monkeypatch.setattr(search.Search, "run", astray)
    fit = jc.fit(data=data("three_classes"), start_values=best.params, starts=8, **arguments("three_classes"))
    assert fit.loglik == pytest.approx(best.loglik, abs=1e-6) and fit.replications == 0
    assert fit.starts["optimum"][0] == 1 and "not replicated" in fit.notes[0]


def test_a_lone_outlier_is_found_behind_a_wide_effect():
    frame = jc.simulate(SPARSE["formula"], jc.make_design(1000, 5), growth(-2.5, -0.1, 1.5), seed=2)
    frame.loc[frame["id"] == 7, "y"] = [300, 310, 290, 305, 295]
    fit = jc.fit(data=frame, starts=100, **SPARSE)
    assert fit.class_shares.min() * 1000 == pytest.approx(1, abs=0.05) and fit.replications >= 5


@on_a_cpu
def test_folds_find_a_rare_class_and_what_all_persons_find(monkeypatch):
    truth = [
        {"count": curve, "membership": {"Intercept": logit}}
        for curve, logit in zip(CURVES, (4.2, 3.5, 0), strict=True)
    ]
    model = {"formula": "y ~ time", "subject": "id"}
    frame = jc.simulate(data=design(3000), params=truth, **model)
    folds, run = set(), search.Search.run

    def watched(self, *jobs, **options):
        folds.update(job.fold for job in jobs if len(job.starts))
        return run(self, *jobs, **options)

    monkeypatch.setattr(search.Search, "run", watched)
    fit = jc.fit(data=frame, classes=3, starts=64, **model)
    assert len(folds) > 5 and (0, 1.0) in folds
    assert fit.class_shares.min() == pytest.approx(0.01, abs=0.005)
    monkeypatch.setattr(schedule, "_FOLD_SIZES", (np.inf,))
    assert jc.fit(data=frame, classes=3, starts=64, **model).loglik == pytest.approx(fit.loglik, abs=1e-5)


def test_a_collapsed_gaussian_class_is_passed_over():
    fit = passing_over()
    spurious = fit.optima[fit.optima["spurious"] != ""]
    highest = spurious.iloc[0]
    assert highest["loglik"] > fit.loglik + 5 and "about 2 persons" in highest["spurious"]
    assert list(spurious.index) == list(fit.optima.index[-len(spurious) :]) and not fit.spurious
    assert fit.params.query("part == 'dispersion'")["estimate"].min() > 0.05
    assert f"optimum({highest['optimum']})" in " ".join(fit.notes) and "passed over" in str(fit.summary())


def test_any_optimum_is_a_fit(tmp_path):
    fit = passing_over()
    assert fit.optimum(1) is fit
    for number in (2, int(fit.optima["loglik"].idxmax()) + 1):
        other, row = fit.optimum(number), fit.optima.iloc[number - 1]
        assert (
            other.loglik == pytest.approx(row["loglik"], abs=0.01)
            and other.replications == row["replications"]
        )
        exact = BruteForce(two_on_a_line(), "gaussian").logliks(other.params).sum()
        assert other.loglik == pytest.approx(exact, abs=1e-6)
        assert other.spurious == row["spurious"] and f"This is optimum {number}" in " ".join(other.notes)
        assert other.notes[0].startswith("This solution is spurious") == bool(row["spurious"])
        other.save(tmp_path / f"{number}.json")
        assert str(jc.load(tmp_path / f"{number}.json").summary()) == str(other.summary())
        assert other.optimum(1).loglik == pytest.approx(fit.loglik, abs=1e-6)
    for number in (0, len(fit.optima) + 1, 1.5, "2"):
        with pytest.raises(jc.InputError, match="`number`"):
            fit.optimum(number)


def test_a_loaded_or_pickled_fit_has_its_optima(tmp_path):
    fit = passing_over()
    fit.save(tmp_path / "fit.json")
    for copy in (jc.load(tmp_path / "fit.json", two_on_a_line()), pickle.loads(pickle.dumps(fit))):
        assert_allclose(copy.optimum(2).params["estimate"], fit.optimum(2).params["estimate"], atol=1e-4)
    with pytest.raises(jc.InputError, match="with its data"):
        jc.load(tmp_path / "fit.json").optimum(2)


def test_a_wild_mean_on_a_members_row_is_spurious():
    """Inflation excuses the one late zero, under a curve that is by then in the thousands."""
    model = {"formula": "y ~ time", "subject": "id", "zero_inflated": "~ 1", "classes": 2, "starts": 200}
    fit = jc.fit(data=leavers(), **model)
    reasons = fit.optima.set_index("loglik")["spurious"]
    assert "over ten times the largest count" in reasons[reasons.index.max()]
    assert bool(fit.spurious) == all(reasons)
    # The same curve is harmless where no member is seen so late.
    clean = jc.fit(data=leavers().query("id > 1"), **model)
    assert not clean.spurious and clean.loglik == clean.optima["loglik"].max()
    assert clean.params.query("part == 'count' and term == 'time'")["estimate"].max() > 1


def test_the_summary_opens_with_a_remedy_if_every_optimum_is_spurious():
    model = {"formula": "y ~ time", "subject": "id", "zero_inflated": "~ 1"}
    fit = jc.fit(data=leavers().query("id <= 30"), **model)
    assert (
        fit.spurious
        and fit.notes[0].startswith("This solution is spurious")
        and "Use a simpler" in fit.notes[0]
    )
    assert "spurious" in str(fit.summary()).splitlines()[2]


def test_bic_and_the_bootstrap_pass_over_spurious_maxima(monkeypatch):
    seen, refit = [], bootstrap._refit
    monkeypatch.setattr(bootstrap, "_refit", lambda *given: seen.append(refit(*given)) or seen[-1])
    found = jc.enumerate_classes(
        data=two_on_a_line(), classes=[2, 3], starts=3000, blrt=3, blrt_starts=3000, rivals=False, **GAUSSIAN
    )
    assert found.best.classes == 2 and found.fits[1].optima["loglik"].max() > found.fits[1].loglik + 5
    observed = seen[1][0]
    assert (
        not observed.is_spurious and observed.summit.point.loglik < found.fits[1].optima["loglik"].max() - 5
    )


def test_cubic_classes_of_offenders(shared_data):
    model = {"formula": "offenses ~ poly(age, 3)", "subject": "id", "zero_inflated": "~ poly(age, 2)"}
    fit = jc.fit(data=shared_data / "toronto.csv", classes=4, **model)
    assert fit.loglik == pytest.approx(-11005.988, abs=0.01)
    highest = fit.optima["loglik"].max()
    assert highest == pytest.approx(-10986.406, abs=0.01)
    assert f"{highest:.3f}" in fit.notes[0] and "1.9e+09" in fit.notes[0]


@pytest.mark.slow
def test_two_wide_effects_under_inflation_do_not_run_away(shared_data):
    fit = jc.fit(
        "y ~ time + (1 | id)",
        shared_data / "inflated_100.csv",
        zero_inflated="~ time + (1 | id)",
        correlated=True,
    )
    assert fit.converged and fit.loglik == pytest.approx(-393.588, abs=0.02)
    assert fit.params.query("part == 'random'")["estimate"].max() < 5


def test_weak_inflation_finds_its_peak_at_the_last_wave():
    rng = np.random.default_rng(54)
    frame = jc.make_design(100, 5)
    frame["y"] = rng.poisson(0.5, 500) * (
        rng.random(500) > np.array([0.15, 0, 0, 0, 0.3])[frame["time"].astype(int)]
    )
    model = {"formula": "y ~ time", "data": frame, "zero_inflated": "~ time"}
    fit = jc.fit(**model)
    assert len(fit.optima) > 1 and fit.loglik >= jc.fit(**model, starts=200).loglik - 0.01


@on_a_cpu
def test_an_enumeration_compiles_once_and_equals_its_fits(monkeypatch):
    """No other test has this shape of data."""
    frame = jc.simulate(
        "y ~ time", jc.make_design(45, 7), [{"count": curve} for curve in CURVES], subject="id"
    )
    compiled, compile_ = [], programs._compile
    monkeypatch.setattr(
        programs, "_compile", lambda *given: compiled.append(given[0].function.__name__) or compile_(*given)
    )
    model = {"formula": "y ~ time", "data": frame, "subject": "id", "common": "count:time", "starts": 60}
    found = jc.enumerate_classes(classes=range(2, 5), rivals=False, blrt=3, **model)
    assert sorted(compiled) == ["converge", "first_order", "second_order"]
    alone, shared = jc.fit(classes=2, **model), found.fits[0]
    assert shared.loglik == pytest.approx(alone.loglik, abs=1e-7) and shared.n_params == alone.n_params
    pd.testing.assert_frame_equal(shared.params, alone.params, atol=1e-4)
    assert_allclose(shared.posterior, alone.posterior, atol=1e-4)


def test_a_study_measures_the_estimator_that_users_run(monkeypatch):
    seen, solve_all = [], maximise.Estimator.solve_all

    def watched(self, tasks, *rest):
        seen.append((tasks, solve_all(self, tasks, *rest)))
        return seen[-1][1]

    monkeypatch.setattr(maximise.Estimator, "solve_all", watched)
    study = jc.power(fitted("three_classes"), 160, classes=3, replications=2, starts=30)
    for task, solution, row in zip(*seen[0], study.replications.to_dict("records"), strict=True):
        sample = solution.objective.sample
        frame = pd.DataFrame(
            {"id": sample.person, "time": sample.designs["count"].fixed[:, 1], "y": sample.y}
        )
        fit = jc.fit(data=frame, starts=30, seed=task.seed, **arguments("three_classes"))
        assert row["loglik"] == pytest.approx(fit.loglik, abs=1e-6)
        assert abs(row["starts_at_best"] - fit.replications) <= 2
