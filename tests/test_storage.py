import json
import pickle
from dataclasses import fields
from functools import cache
from pathlib import Path

import catalogue
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.inference.record import Record
from jaxcount.inference.saving.documents import FORMAT, checksum

STORED = Path(__file__).parent / "saved"


def assert_same_record(loaded, fit, notes=True):
    assert_frame_equal(loaded.params, fit.params, rtol=1e-12)
    assert (loaded.n_params, loaded.bic, loaded.reference_class) == (
        fit.n_params,
        fit.bic,
        fit.reference_class,
    )
    for field in fields(Record):
        new, old = getattr(loaded, field.name), getattr(fit, field.name)
        if field.name == "estimates":
            assert new.model == old.model
            for name in ("raw", "axes", "root", "flat", "on_boundary"):
                np.testing.assert_array_equal(getattr(new, name), getattr(old, name))
        elif isinstance(old, pd.DataFrame):
            assert_frame_equal(new, old, check_exact=True, check_dtype=False)
            assert [dtype.kind for dtype in new.dtypes] == [dtype.kind for dtype in old.dtypes]
        elif notes or field.name != "notes":
            assert new == old, field.name


def assert_same_persons(loaded, fit):
    assert_frame_equal(loaded.posterior, fit.posterior, atol=1e-9)
    assert_frame_equal(loaded.random_effects, fit.random_effects, atol=1e-7)


@cache
def messy():
    """Text ids that label the rows too, a factor, a missing code, and a person with no usable row."""
    data = catalogue.data("three_classes")
    data["sex"] = pd.Categorical(np.where(data["male"] == 1, "man", "woman"), ["woman", "man"])
    data.loc[data["id"] == data["id"].iloc[0], "y"] = 999
    data["id"] = "patient-" + data["id"].astype(str)
    data.index = data["id"] + "-" + data["time"].astype(str)
    return data, jc.fit("y ~ poly(time, 2) + sex", data.rename_axis(None), subject="id", missing=[999])


@pytest.fixture
def saved(tmp_path):
    messy()[1].save(tmp_path / "fit.json")
    return tmp_path / "fit.json"


@pytest.mark.parametrize("name", catalogue.MODELS)
def test_catalogue_round_trip(name, tmp_path):
    fit, path = catalogue.fitted(name), tmp_path / "fit.json"
    fit.save(path)
    assert_same_record(jc.load(path), fit)
    loaded = jc.load(path, catalogue.data(name))
    assert_same_persons(loaded, fit)
    assert_frame_equal(loaded.simulate(3), fit.simulate(3))
    assert (loaded._fitted.plan, loaded._fitted.solution.check) == (
        fit._fitted.plan,
        fit._fitted.solution.check,
    )


def random_arguments(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    family = pick("poisson", "nbinom2", "nbinom1", "gaussian")
    shape = pick("time", "poly(time, 2)", "bs(time, df=3)", "scale(time) * C(male)")
    arguments = {"formula": [f"y ~ {shape}", pick(f"y ~ {shape}", "y ~ time")], "family": family}
    if family != "gaussian":
        arguments |= pick({}, {"hurdle": "~ time"}, {"zero_inflated": "~ 1"}, {"never_users": True})
    arguments |= pick({}, {"common": "count:Intercept"}, {"fixed": {"count:Intercept": {2: 1.5}}})
    arguments |= pick({}, {"membership": "~ age"}, {"distal": "age ~ male", "distal_family": "gaussian"})
    arguments |= pick({}, {"frequency_weights": "weight"}, {"sampling_weights": "weight"})
    return arguments | {"reference_class": pick(None, 1, 2), "seed": pick(0, 2**64 - 1), "starts": 4}


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))]
)
@pytest.mark.slow
def test_random_models_round_trip(seed, tmp_path):
    data = catalogue.data("three_classes", seed).assign(weight=lambda frame: 1 + frame["id"] % 3)
    fit = jc.fit(data=data, subject="id", **random_arguments(np.random.default_rng(seed)))
    fit.save(tmp_path / "first.json")
    assert_same_record(jc.load(tmp_path / "first.json"), fit)
    assert_same_persons(jc.load(tmp_path / "first.json", data.sample(frac=1, random_state=seed)), fit)
    jc.load(tmp_path / "first.json").save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()


def test_file_is_strict_json_and_names_nobody(saved):
    data, fit = messy()
    assert sum("patient-" in note for note in fit.notes) == 2
    assert "patient" not in saved.read_text()
    json.loads(saved.read_text(), parse_constant=pytest.fail)
    assert_same_record(jc.load(saved), fit, notes=False)
    assert "Dropped 1 person with no complete row." in jc.load(saved).notes
    assert_same_record(jc.load(saved, data.rename_axis(None)), fit)


def test_ids_as_levels_are_not_saved(tmp_path):
    data = catalogue.data("three_classes").query("id < 5")
    with pytest.raises(jc.InputError, match="holds nothing about persons"):
        jc.fit("y ~ C(id)", data, subject="id").save(tmp_path / "fit.json")
    assert not list(tmp_path.iterdir())


def test_data_may_order_levels_differently(saved, tmp_path):
    data, fit = messy()
    data.to_csv(tmp_path / "data.csv", index=False)
    assert_same_persons(jc.load(saved, tmp_path / "data.csv"), fit)


def test_other_data_are_refused(saved):
    data = messy()[0].reset_index(drop=True)
    with pytest.raises(jc.InputError, match="usable rows"):
        jc.load(saved, data.iloc[:-1])
    data.loc[50, "y"] += 1
    with pytest.raises(jc.InputError, match="their log-likelihood"):
        jc.load(saved, data)
    with pytest.raises(jc.InputError, match=r"load\(path, data\)"):
        _ = jc.load(saved).posterior


def test_save_replaces_only_when_asked(saved):
    fit = catalogue.fitted("three_classes")
    with pytest.raises(jc.InputError, match="exists"):
        fit.save(saved)
    assert jc.load(saved).classes == 1
    fit.save(saved, overwrite=True)
    assert jc.load(saved).classes == 3


def test_truncated_files(saved):
    whole = saved.read_bytes()
    for size in (0, 1, 9, 40, len(whole) // 2, len(whole) - 3):
        saved.write_bytes(whole[:size])
        with pytest.raises(jc.InputError, match="cut short"):
            jc.load(saved)


@pytest.mark.parametrize("content", [b"id,y\n1,2\n", b'{"a": 1}', b"[1]", b"{a}", pickle.dumps({"a": 1})])
def test_foreign_files(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(jc.InputError, match="not a saved jaxcount fit"):
        jc.load(tmp_path / "other")


def test_absent_newer_and_edited_files(saved, tmp_path):
    with pytest.raises(jc.InputError, match="Cannot read"):
        jc.load(tmp_path / "absent.json")
    document = json.loads(saved.read_text())
    saved.write_text(json.dumps(document | {"jaxcount_format": FORMAT + 1}))
    with pytest.raises(jc.InputError, match=f"format {FORMAT + 1}.*Upgrade"):
        jc.load(saved)
    document["fit"]["estimates"]["parameters"][0]["value"] += 1e-9
    saved.write_text(json.dumps(document))
    with pytest.raises(jc.InputError, match="damaged"):
        jc.load(saved)


def rewrite(path, change):
    document = json.loads(path.read_text())
    change(document["fit"])
    document["sha256"] = checksum(document["fit"])
    path.write_text(json.dumps(document, sort_keys=True), encoding="utf-8-sig")


def test_parameters_are_found_by_name(saved):
    rewrite(saved, lambda fit: fit["estimates"]["parameters"].reverse())
    assert_same_record(jc.load(saved), messy()[1], notes=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda fit: fit.pop("starts"),
        lambda fit: fit["estimates"]["parameters"].pop(),
        lambda fit: fit["estimates"]["parameters"][0].update(scale="log"),
        lambda fit: fit["estimates"].update(reference_class=2),
        lambda fit: fit["model"].update(family="weibull"),
        lambda fit: fit["model"]["parts"]["count"]["codings"][0].update(formula="y ~ print('ran')"),
    ],
)
def test_content_is_checked_and_never_run(change, saved, capsys):
    rewrite(saved, change)
    with pytest.raises(jc.InputError, match="damaged"):
        jc.load(saved)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_stored_files_still_open(path):
    """These files are what users hold. Never write them again; add one for each new format."""
    expected = pd.read_csv(path.with_suffix(".csv"))
    assert_frame_equal(jc.load(path).params[expected.columns], expected, rtol=1e-7)
    loaded = jc.load(path, STORED / "simulated.csv")
    assert loaded.posterior.mean().tolist() == pytest.approx(loaded.class_shares.tolist(), abs=1e-6)


def test_every_format_has_a_stored_file():
    numbers = {json.loads(path.read_text())["jaxcount_format"] for path in STORED.glob("*.json")}
    assert numbers == set(range(1, FORMAT + 1))


def test_stored_values_are_on_the_documented_scales():
    path = STORED / "format_1_mixed.json"
    estimates = json.loads(path.read_text())["fit"]["estimates"]
    value = {(one["part"], one["term"]): one["value"] for one in estimates["parameters"]}
    table = jc.load(path).params.set_index(["part", "term"])
    terms = ("sd(count:Intercept)", "cor(count:Intercept, count:time)", "sd(count:time)")
    first, below, second = (value["random", term] for term in terms)
    spread = np.hypot(below, second)
    expected = [abs(first), np.sign(first) * below / spread, spread]
    assert [table.loc[("random", term), "estimate"] for term in terms] == pytest.approx(expected)
    assert table.loc[("dispersion", "size"), "estimate"] == pytest.approx(value["dispersion", "size"] ** -2)
    slope = next(one for one in estimates["parameters"] if one["term"] == "time")
    error = np.linalg.norm(slope["axes"] @ np.array(estimates["covariance_root"]))
    assert table.loc[("count", "time"), "std_error"] == pytest.approx(error)


def test_fit_of_an_enumeration_keeps_its_rows(tmp_path):
    data = catalogue.data("three_classes").assign(
        dose=lambda d: (d["age"] * d["time"]).where(d.index % 50 > 0)
    )
    options = {"subject": "id", "structures": ["y ~ time + dose"], "rivals": False}
    fit = jc.enumerate_classes("y ~ time", data, [1], **options).fits[0]
    assert fit.n_obs < len(data)
    fit.save(tmp_path / "fit.json")
    assert_same_record(jc.load(tmp_path / "fit.json", data), fit)


@pytest.mark.parametrize("suffix", ["csv", "sav", "dta"])
def test_posterior_exports_by_id(suffix, tmp_path):
    fit, path = catalogue.fitted("three_classes"), tmp_path / f"posterior.{suffix}"
    fit.export_posterior(path)
    table = pd.read_csv(path) if suffix == "csv" else getattr(pyreadstat, f"read_{suffix}")(path)[0]
    assert list(table) == ["id", "posterior_1", "posterior_2", "posterior_3", "assigned_class"]
    assert table["id"].tolist() == fit.posterior.index.tolist()
    np.testing.assert_allclose(table.iloc[:, 1:4], fit.posterior, atol=1e-15)
    assert (
        table["assigned_class"].value_counts().sort_index().tolist()
        == fit.classification["assigned"].tolist()
    )
    with pytest.raises(jc.InputError, match="exists"):
        fit.export_posterior(path)


def test_loaded_fit_gives_the_same_summary_and_predictions(tmp_path):
    fit, data = catalogue.fitted("growth_mixture"), catalogue.data("growth_mixture")
    fit.save(tmp_path / "fit.json")
    loaded = jc.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert_frame_equal(loaded.predict(data.head(9)), fit.predict(data.head(9)))


@pytest.mark.slow
def test_distal_outcome_on_latent_effects_round_trip(tmp_path):
    data = catalogue.data("growth_mixture")
    fit = jc.fit("y ~ time + male + (1 | id)", data, distal="quit ~ 1", nodes=5)
    fit.save(tmp_path / "fit.json")
    loaded = jc.load(tmp_path / "fit.json", data)
    assert_same_record(loaded, fit)
    assert_same_persons(loaded, fit)


def test_a_loaded_fit_knows_its_missing_codes_and_distal_values(tmp_path):
    data = catalogue.data("three_classes")
    data["quit"] = np.where((data.true_class == 1) ^ (data.id % 5 == 0), "yes", "no")
    fit = jc.fit("y ~ time", data, subject="id", classes=3, distal="quit ~ 1", missing=[999], starts=30)
    fit.save(tmp_path / "fit.json")
    loaded = jc.load(tmp_path / "fit.json")
    assert loaded.predict(pd.DataFrame({"time": [1, 999]})).estimate.isna().tolist() == [False, True]
    assert "`quit` being 'yes'" in str(loaded.summary())
    np.testing.assert_allclose(loaded.class_probabilities(data, distal=True), fit.posterior, atol=1e-8)


@pytest.mark.parametrize("name", ["lognormal", "growth_mixture"])
def test_a_pickled_fit_keeps_its_persons(name):
    fit = catalogue.fitted(name)
    own = fit.predict(effects="subject")
    copy = pickle.loads(pickle.dumps(fit))
    assert_same_record(copy, fit)
    assert_frame_equal(copy.posterior, fit.posterior, atol=1e-8)
    assert_frame_equal(copy.random_effects, fit.random_effects, atol=1e-8)
    assert_frame_equal(copy.predict(effects="subject"), own, atol=1e-8)
    assert str(copy.summary()) == str(fit.summary())
