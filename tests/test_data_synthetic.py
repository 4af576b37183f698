import numpy as np
import pandas as pd
import pytest

from jaxcount.data.synthetic import make_design
from jaxcount.errors import InputError


def test_balanced_design():
    design = make_design(2, [0, 6], time="month", subject="pupil")
    assert design.to_dict("list") == {"pupil": [1, 1, 2, 2], "month": [0, 6, 0, 6]}


def test_lengths_jitter_and_covariates():
    covariates = {
        "age": {"mean": 50, "sd": 10},
        "weekend": {"distribution": "bernoulli", "p": 0.3, "time_varying": True},
    }
    design = make_design(2000, 6, lengths=(2, 5), jitter=0.25, covariates=covariates)
    persons = design.groupby("id")
    assert set(persons.size()) == {2, 3, 4, 5}
    assert 0.2 < (design["time"] - persons.cumcount()).abs().max() <= 0.25
    assert persons["age"].nunique().max() == 1
    assert persons["age"].first().agg(["mean", "std"]).tolist() == pytest.approx([50, 10], abs=0.7)
    assert persons["weekend"].nunique().max() == 2
    assert design["weekend"].mean() == pytest.approx(0.3, abs=0.02)


def test_the_seed_decides_and_a_new_covariate_changes_nothing_else():
    design = make_design(20, 6, lengths=(1, 6), seed=3)
    wider = make_design(20, 6, lengths=(1, 6), seed=3, covariates={"x": "normal"})
    pd.testing.assert_frame_equal(wider[["id", "time"]], design)
    assert not design.equals(make_design(20, 6, lengths=(1, 6), seed=4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subjects": 0}, "`subjects`"),
        ({"subjects": 10**9}, "rows"),
        ({"times": []}, "`times`"),
        ({"times": 2.5}, "`times`"),
        ({"lengths": (2, 9)}, "`lengths`"),
        ({"jitter": -1}, "`jitter`"),
        ({"seed": -1}, "`seed`"),
        ({"covariates": {"time": "normal"}}, "distinct names"),
        ({"covariates": {"x": "gamma"}}, "normal or bernoulli"),
        ({"covariates": {"x": {"p": 0.5}}}, "no setting `p`"),
        ({"covariates": {"x": {"distribution": "bernoulli", "p": 2}}}, "`x.p`"),
    ],
)
def test_bad_designs(options, message):
    with pytest.raises(InputError, match=message):
        make_design(**{"subjects": 3, "times": 4} | options)


def test_a_design_too_large_for_memory_is_refused(monkeypatch):
    many = {f"x{number}": "normal" for number in range(100)}
    for arguments in ({"times": range(10**15)}, {"times": 40, "covariates": many}):
        with pytest.raises(InputError, match="Keep"):
            make_design(1_000_000, **arguments)

    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(np, "nonzero", exhausted)
    with pytest.raises(InputError, match="memory"):
        make_design(10, 3)
