"""Where fits run. A card's tuning is forced on the CPU, and must give the CPU's results."""

import copy
import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from catalogue import arguments, data, fitted
from jax.errors import JaxRuntimeError
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc
from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.estimation import devices, pooling, programs
from jaxcount.estimation.search import Job, make_searches
from jaxcount.estimation.starts import Starts
from jaxcount.model.layout import make_layout
from jaxcount.study.runner import shard_of

# Narrow enough for a CPU, and with a curvature from a third of the persons.
CARD = replace(
    devices.GPU,
    fusion=devices.GPU.fusion._replace(tile=5),
    most_lanes=8,
    narrowings=(1, 4),
    steering_persons=50,
)
FIT = """
import json, sys, jax, jaxcount as jc
fit = jc.fit("y ~ time", sys.argv[1], subject="id", classes=3)
draws = fit.bootstrap_intervals(draws=20)
print(json.dumps([jax.device_count(), fit.loglik, fit.replications, *fit.params.estimate, *draws.ci_low]))
"""


@contextmanager
def tuned(tuning):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "tuning_of", lambda platform: tuning)
        yield


def on_both(work):
    """On the default device with a card's tuning, and on the CPU with its own."""
    with tuned(CARD):
        ours = work(None)
    with tuned(devices.CPU):
        return ours, work("cpu")


@pytest.fixture
def calls(monkeypatch):
    """By function, how often its results came to the host."""
    counts, usual = Counter(), programs.Program.__call__

    def counted(program, *arguments):
        counts[program.function.__name__] += 1
        return usual(program, *arguments)

    monkeypatch.setattr(programs.Program, "__call__", counted)
    return counts


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "name, changes",
    [
        ("three_classes", {}),
        ("growth_mixture", {}),
        slow("growth_mixture", {"family": "nbinom2", "hurdle": "~ time", "common": "nonzero"}),
        slow("growth_mixture", {"family": "gaussian"}),
        slow("three_classes", {"formula": "y ~ time + (time | id)", "classes": 2}),
        slow("lognormal", {}),
    ],
    ids=str,
)
def test_a_cards_tuning_gives_the_cpus_fit(name, changes):
    model = arguments(name) | changes
    starts = 40 if model.get("classes") else None
    ours, usual = on_both(lambda device: jc.fit(data=data(name), starts=starts, device=device, **model))
    assert ours.loglik == pytest.approx(usual.loglik, abs=1e-5)
    # On a boundary, such as the Poisson limit, an estimate is only some huge number.
    inside = [fit.params.dropna(subset="std_error") for fit in (ours, usual)]
    pd.testing.assert_frame_equal(*inside, atol=1e-3, rtol=1e-2)
    assert abs(ours.replications - usual.replications) <= 4


def test_a_bootstrap_on_a_card_is_a_few_calls_with_the_cpus_results(calls):
    def intervals(device):
        fit = jc.fit(data=data("three_classes"), starts=40, device=device, **arguments("three_classes"))
        calls.clear()
        return fit.bootstrap_intervals(draws=24), calls.copy()

    (ours, counts), (usual, _) = on_both(intervals)
    pd.testing.assert_frame_equal(ours, usual, atol=1e-4)
    assert counts["converge"] == 1 and 0 < counts["each_request"] < 12 and len(counts) == 2


@pytest.mark.slow
def test_a_study_on_a_card_has_the_cpus_results():
    def power(device):
        options = {
            "classes": [1, 2],
            "replications": 6,
            "starts": 10,
            "device": device or jax.default_backend(),
        }
        return jc.power(fitted("growth_mixture"), subjects=80, **options)

    ours, usual = on_both(power)
    assert_allclose(ours.replications["loglik"], usual.replications["loglik"], atol=1e-4)
    pd.testing.assert_frame_equal(ours.parameters, usual.parameters, atol=1e-3, rtol=1e-2)


def searches(name, samples=lambda sample: [sample], **changes):
    prepared = prepare(Request(**arguments(name)), data(name))
    layout, device = make_layout(prepared.model, prepared.sample), devices.find_device(None)
    found = make_searches(layout, samples(prepared.sample), replace(device, tuning=replace(CARD, **changes)))
    return found, Starts(layout, prepared.sample)


@pytest.mark.parametrize("count", [1, 2, 3, 8, 9, 21])
def test_narrowing_loses_no_start_and_returns_to_the_host_once(count, calls):
    (search,), starts = searches("growth_mixture")
    job = Job(starts.draw(0, 0, count), (5, 1, 1), max_iterations=6)
    (ends,) = search.run(job)
    assert calls == {"converge": 1}
    alone = [search.run(job._replace(starts=start[None]))[0] for start in job.starts]
    assert_array_equal(ends.iterations, [one.iterations[0] for one in alone])
    assert_allclose(ends.loglik, [one.loglik[0] for one in alone], rtol=1e-3)


def test_draws_on_one_design_share_its_arrays():
    found, _ = searches("three_classes", lambda one: [one, replace(one, y=one.y[::-1].copy())])
    problem = found[0].lanes.problems[0]
    (stack,) = jax.tree.unflatten(problem.structure, problem.leaves).stacks
    shared, own = (half.blocks[0].terms[0] for half in stack)
    assert found[0].lanes is found[1].lanes
    assert own.exposure is None and own.fixed is None and shared.moments is None and len(own.moments) == 2


def test_pooled_requests_get_their_own_answers():
    batches, answers = [], {}

    def serve(requests):
        batches.append(len(requests))
        return [10 * request for request in requests]

    def job(number):
        answers[number] = [pooling.pooled("kind", serve, [number, step]) for step in range(number)]

    pooling.run_pooled(lambda number=number: job(number) for number in range(4))
    assert answers == {number: [[10 * number, 10 * step] for step in range(number)] for number in range(4)}
    assert batches == [6, 4, 2]


def out_of_memory_above(cells, monkeypatch):
    usual = programs.run_all

    def run_all(calls, workers=1):
        if calls[0][1].device.tuning.chunk_cells > cells:
            raise JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8GiB.")
        return usual(calls, workers)

    monkeypatch.setattr(programs, "run_all", run_all)


def test_a_fit_runs_narrower_before_it_is_refused(monkeypatch):
    expected, model = fitted("three_classes").loglik, arguments("three_classes") | {"starts": 40}
    with tuned(CARD):
        out_of_memory_above(CARD.chunk_cells // 10, monkeypatch)
        fit = jc.fit(data=data("three_classes"), **model)
        assert fit.loglik == pytest.approx(expected) and fit._device.tuning == CARD.scaled(1 / 16)
        out_of_memory_above(0, monkeypatch)
        with pytest.raises(jc.InputError, match="needs more memory than is free"):
            jc.fit(data=data("three_classes"), **model)


@pytest.mark.parametrize("gigabytes, share", [(60, 1), (18, 1), (6, 1 / 4), (3, 1 / 8)])
def test_a_small_card_gets_less_at_once(gigabytes, share, monkeypatch):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes * 1e9})
    monkeypatch.setattr(jax, "local_devices", lambda backend: [card])
    assert devices.find_device("gpu").tuning == devices.GPU.scaled(share)


def test_all_that_follows_a_fit_stays_on_its_device(tmp_path, monkeypatch):
    frame = data("intercept")
    fit = jc.fit(data=frame, device="cpu", **arguments("intercept"))
    fit.save(tmp_path / "fit.json")
    usual = jax.local_devices
    monkeypatch.setattr(
        jax, "local_devices", lambda backend: usual(backend=backend or pytest.fail("default"))
    )
    loaded = [jc.load(tmp_path / "fit.json", own, device="cpu") for own in (frame, None)]
    expected = fit.forecast(frame, frame)
    for other in (
        *loaded,
        copy.deepcopy(fit),
        *(pickle.loads(pickle.dumps(own)) for own in (fit, loaded[1])),
    ):
        pd.testing.assert_frame_equal(other.forecast(frame, frame), expected, atol=1e-6)
    assert fit.predict(effects="subject").notna().all(axis=None)


def test_a_pickle_from_a_machine_with_another_device_opens():
    absent = replace(devices.find_device(None), name="tpu")
    assert pickle.loads(pickle.dumps(absent)) == devices.find_device(None)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX can use the card")
def test_a_card_without_a_plug_in_is_named(tmp_path, monkeypatch, recwarn):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_CARDS", [str(tmp_path / "nvidia[0-9]*")])
    monkeypatch.setattr(devices, "_warn_of_unused_card", devices._warn_of_unused_card.__wrapped__)
    monkeypatch.setattr(devices, "_is_card_hidden", lambda: False)
    devices.find_device("cpu")
    assert not recwarn
    with pytest.warns(UserWarning, match='NVIDIA card that JAX cannot use.*"cuda12"'):
        devices.find_device(None)
    with pytest.raises(jc.InputError, match="cannot use this machine's NVIDIA card"):
        devices.find_device("gpu")


@pytest.mark.parametrize(
    "conditions, batches, shards", [(4, 2, 16), (2, 12, 4), (9, 5, 7), (1, 5, 2), (4, 4, 4)]
)
def test_batches_are_dealt_evenly(conditions, batches, shards):
    jobs = [(condition, batch) for condition in range(1, conditions + 1) for batch in range(1, batches + 1)]
    dealt = [shard_of(*job, conditions, shards) for job in jobs]
    assert (
        np.ptp(np.bincount(dealt, minlength=shards + 1)[1:]) <= 1 and 1 <= min(dealt) <= max(dealt) <= shards
    )
    if batches >= shards:
        assert len({job[0] for job, shard in zip(jobs, dealt, strict=True) if shard == 1}) > conditions // 2


@pytest.mark.slow
def test_a_fit_over_several_devices_equals_the_fit_on_one(tmp_path):
    data("three_classes").to_csv(tmp_path / "data.csv", index=False)
    environment = os.environ | {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=3",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, "-c", FIT, tmp_path / "data.csv"]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    count, loglik, replications, *numbers = json.loads(output)

    with tuned(devices.CPU):
        fit = jc.fit(data=data("three_classes"), device="cpu", **arguments("three_classes"))
    assert (count, replications) == (3, fit.replications)
    assert loglik == pytest.approx(fit.loglik, abs=1e-8)
    np.testing.assert_allclose(
        numbers, [*fit.params.estimate, *fit.bootstrap_intervals(draws=20).ci_low], atol=1e-5
    )
