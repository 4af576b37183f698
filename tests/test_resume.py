import pandas as pd
import pytest
from catalogue import data

import jaxcount as jc
from jaxcount.api import enumeration, model_folder

TEST = {"blrt": 19, "blrt_starts": 12}


class Killed(BaseException):
    pass


def enumerate_in(out, classes=(1, 2), frame=None, **arguments):
    frame = data("three_classes") if frame is None else frame
    arguments = {"subject": "id", "rivals": False, "starts": 20} | arguments
    return jc.enumerate_classes("y ~ time", frame, classes, out=out, **arguments)


@pytest.fixture
def fitted(monkeypatch):
    """The numbers of classes of the models that are really fitted."""
    counts, fit_prepared = [], enumeration.fit_prepared

    def counting(prepared, *arguments, **named):
        counts.append(prepared.model.classes)
        return fit_prepared(prepared, *arguments, **named)

    monkeypatch.setattr(enumeration, "fit_prepared", counting)
    return counts


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.glob("models/*.json")}


def test_a_killed_run_resumes_with_more_classes_and_gives_the_same_table(tmp_path, monkeypatch, fitted):
    straight, bootstrap_test, tested = enumerate_in(None, range(1, 5), **TEST), enumeration.bootstrap_test, []

    def dying_once(null, larger, *arguments):
        tested.append(len(larger.params))
        if tested == [2, 3]:
            raise Killed
        return bootstrap_test(null, larger, *arguments)

    monkeypatch.setattr(enumeration, "bootstrap_test", dying_once)
    with pytest.raises(Killed):
        enumerate_in(tmp_path, range(1, 4), **TEST)
    index = pd.read_csv(tmp_path / "models" / "index.csv")
    assert index["blrt_p"][1] == straight.table["blrt_p"][1]
    assert [jc.load(tmp_path / "models" / name).classes for name in index["file"]] == [1, 2]

    fitted.clear()
    resumed = enumerate_in(tmp_path, range(1, 5), **TEST)
    assert (fitted, tested) == ([4], [2, 3, 3, 4])
    pd.testing.assert_frame_equal(resumed.table, straight.table, rtol=0, atol=1e-6)
    pd.testing.assert_frame_equal(resumed.best.posterior, straight.best.posterior)
    assert str(resumed.summary()) == str(straight.summary())


@pytest.mark.slow
def test_rivals_and_messy_files_resume_too(tmp_path, fitted):
    frame = data("three_classes").assign(arm=lambda rows: rows["male"].map({0: "b", 1: "a"}))
    frame.loc[frame.index[:3], "y"] = 999
    frame.rename(columns=str.upper).to_csv(tmp_path / "data.csv", sep=";", decimal=",", index=False)
    arguments = {"rivals": True, "missing": [999], "membership": "~ age + arm"}
    first = enumerate_in(tmp_path, frame=tmp_path / "data.csv", **arguments)
    fitted.clear()
    again = enumerate_in(tmp_path, frame=tmp_path / "data.csv", **arguments)
    assert not fitted
    pd.testing.assert_frame_equal(again.table, first.table, check_exact=True)
    assert [str(fit.summary()) for fit in again.fits] == [str(fit.summary()) for fit in first.fits]


@pytest.mark.parametrize("change", ["data", "seed", "starts", "bic_n", "release", "splits"])
def test_other_models_are_neither_used_nor_replaced(tmp_path, monkeypatch, fitted, change):
    enumerate_in(tmp_path)
    before, frame = stored(tmp_path), data("three_classes").copy()
    frame.loc[frame.index[0], "y"] += 1
    if change == "release":
        monkeypatch.setattr(model_folder, "version_of", lambda _: "99")
    changes = {"data": {"frame": frame}, "seed": {"seed": 1}, "starts": {"starts": 21}}
    changes |= {"bic_n": {"bic_n": "rows"}, "release": {}, "splits": {"classes": [2]}}
    fitted.clear()
    result = enumerate_in(tmp_path, **changes[change])
    assert fitted == result.table["classes"].tolist()
    assert before.items() < stored(tmp_path).items()


def test_adding_the_bootstrap_reuses_the_fits(tmp_path, fitted):
    enumerate_in(tmp_path)
    assert enumerate_in(tmp_path, **TEST).table["blrt_p"][1] == 0.05
    assert fitted == [1, 2]


@pytest.mark.parametrize("place", [0, 1])
def test_an_edited_file_is_named_and_kept(tmp_path, place):
    enumerate_in(tmp_path, 1)
    path = sorted(tmp_path.glob("models/*.json"))[place]
    edited = path.read_text().replace('"loglik": -', '"loglik": -1')
    path.write_text(edited)
    with pytest.raises(jc.InputError, match=path.name):
        enumerate_in(tmp_path, 1)
    assert path.read_text() == edited
    path.unlink()
    enumerate_in(tmp_path, 1)


def test_the_users_own_index_stays(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "index.csv").write_text("mine")
    enumerate_in(tmp_path, 1)
    assert (tmp_path / "models" / "index.csv").read_text() == "mine"


def test_a_bad_folder_is_refused_before_any_fit(tmp_path, fitted):
    (tmp_path / "file").touch()
    with pytest.raises(jc.InputError, match="not a folder"):
        enumerate_in(tmp_path / "file")
    assert not fitted
