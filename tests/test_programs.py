"""The engine as a JAX program: right sums, the caller's settings, threads, and lowering for a GPU."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from catalogue import arguments, data, fitted
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import jaxcount as jc
from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.estimation import devices, programs, threads
from jaxcount.estimation.maximise import Estimator, Plan
from jaxcount.likelihood import matrices
from jaxcount.likelihood.quadrature import gauss_hermite, log_node_sum
from jaxcount.model.layout import make_layout

DEVICE = devices.find_device(None)


def run(function, arrays):
    resident = programs.Resident(arrays, DEVICE)
    return programs.Program(function, resident)(resident)


@pytest.mark.parametrize("rows", [16_385, 32_771])
def test_the_canary_for_wrong_sums(rows):
    """jaxlib 0.10.2 gets some of these rows wrong under its default options (jax issue 39103)."""
    rng = np.random.default_rng(0)
    matrices, vectors = rng.normal(size=(rows, 3, 3)), rng.normal(size=(rows, 3))

    def squares(arrays):
        each = jax.vmap(lambda matrix, vector: jnp.sum((matrix @ vector) ** 2), (0, 0))(*arrays)
        shared = jax.vmap(lambda vector: jnp.sum((arrays[0][0] @ vector) ** 2))(arrays[1])
        return each, shared

    each, shared = run(squares, (matrices, vectors))
    assert each.dtype == np.float64
    assert_allclose(each, (np.einsum("rij,rj->ri", matrices, vectors) ** 2).sum(axis=1), rtol=1e-10)
    assert_allclose(shared, ((vectors @ matrices[0].T) ** 2).sum(axis=1), rtol=1e-10)


@pytest.mark.parametrize("nodes", [15, 99])
def test_a_node_sum_and_its_derivatives(nodes):
    """The log of E exp(a'u) is a'a / 2 for a standard normal u."""

    def total(slopes, rule):
        def integrand(slopes, _, u):
            return slopes @ u - u @ u / 2, u

        return log_node_sum(integrand, 2, slopes, None, rule)

    def expansion(arrays):
        return *total(*arrays), jax.hessian(lambda slopes: total(slopes, arrays[1])[0])(arrays[0])

    slopes = np.array([0.7, -1.1])
    value, mean, hessian = run(expansion, (slopes, gauss_hermite(nodes)))
    assert_allclose([value, *mean], [slopes @ slopes / 2, *slopes], atol=1e-10)
    assert_allclose(hessian, np.eye(2), atol=1e-9)


def test_importing_does_no_jax_work():
    code = (
        "import importlib, pkgutil, sys, jaxcount\n"
        "assert 'jax' not in sys.modules\n"
        "import jax\n"
        "before = dict(jax.config.values)\n"
        "for module in pkgutil.walk_packages(jaxcount.__path__, 'jaxcount.'):\n"
        "    module.name.endswith('__main__') or importlib.import_module(module.name)\n"
        "assert before.items() <= jax.config.values.items()\n"
    )
    # With no usable platform, any computation raises.
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"JAX_PLATFORMS": "absent"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.fixture
def strict_jax():
    strict = {
        "jax_enable_x64": False,
        "jax_numpy_rank_promotion": "raise",
        "jax_numpy_dtype_promotion": "strict",
        "jax_debug_nans": True,
        "jax_debug_infs": True,
    }
    before = {name: jax.config.values[name] for name in strict}
    for name, value in strict.items():
        jax.config.update(name, value)
    yield
    for name, value in before.items():
        jax.config.update(name, value)


def test_the_callers_settings_neither_change_nor_matter(strict_jax):
    before = dict(jax.config.values)
    frame = jc.make_design(7, 3).assign(y=lambda rows: np.where(rows["id"] <= 3, 0, 1000) + rows["time"])
    fit = jc.fit("y ~ 1", frame, subject="id", classes=2, starts=20)
    assert_allclose(fit.params.query("part == 'count'")["estimate"], np.log([1, 1001]), atol=1e-4)
    assert jax.config.values == before
    assert jnp.zeros(1).dtype == np.float32


@pytest.mark.parametrize("context", [jax.disable_jit, lambda: jax.transfer_guard("disallow")])
def test_the_callers_contexts_do_not_matter(context):
    expected = fitted("intercept").loglik
    with context():
        assert jc.fit(data=data("intercept"), **arguments("intercept")).loglik == expected


def test_fits_in_threads_equal_fits_in_turn():
    def fit(job):
        name, seed = job
        return jc.fit(
            data=data(name, seed), starts=40 if name == "three_classes" else None, **arguments(name)
        )

    jobs = [(name, seed) for seed in range(3) for name in ("intercept", "three_classes")]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, jobs))
    for job, found in zip(jobs, together, strict=True):
        alone = fit(job)
        pd.testing.assert_frame_equal(found.params, alone.params, check_exact=True)
        pd.testing.assert_frame_equal(found.starts, alone.starts, check_exact=True)


def test_new_outcomes_and_node_counts_compile_nothing(monkeypatch):
    fitted("intercept")
    monkeypatch.setattr(programs, "_compile", lambda *_: pytest.fail("compiled again"))
    for seed, nodes in enumerate([1, 9, "auto"]):
        assert jc.fit(data=data("intercept", seed), nodes=nodes, **arguments("intercept")).converged


def test_similar_formulas_and_data_compile_nothing(monkeypatch):
    fitted("intercept")
    monkeypatch.setattr(programs, "_compile", lambda *_: pytest.fail("compiled again"))
    frame = data("intercept")
    for terms in ("time", "time + age", "time * male"):
        assert jc.fit(f"y ~ {terms} + (1 | id)", frame[frame["id"] > 5]).converged


def test_blas_gets_its_threads_back():
    def counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    with threadpool_limits(2, "blas"):
        before = counts()
        first, second = threads.one_blas_thread(), threads.one_blas_thread()
        # As two fits in two threads do, the first leaves while the second is at work.
        for holder in (first, second):
            holder.__enter__()
        first.__exit__(None, None, None)
        assert 1 in counts()
        second.__exit__(None, None, None)
        with pytest.raises(jc.InputError):
            jc.fit("y ~ absent", data("intercept"))
        assert counts() == before


@pytest.mark.parametrize(
    "name, changes",
    [
        ("growth_mixture", {}),
        ("three_classes", {"family": "nbinom1", "zero_inflated": "~ time", "common": "inflation"}),
        pytest.param("slopes", {"family": "nbinom2", "classes": 2}, marks=pytest.mark.slow),
        pytest.param("hurdle", {"family": "poisson_lognormal", "correlated": True}, marks=pytest.mark.slow),
    ],
)
def test_programs_lower_for_cuda_with_no_host_callback(monkeypatch, name, changes):
    texts = {}

    def lower(program, resident, examples):
        with programs.settings():
            traced = programs.trace(program, resident, examples)
            texts[program.function.__name__] = traced.lower(lowering_platforms=("cuda",)).as_text()

    monkeypatch.setattr(programs.Program, "_request", lower)
    card = replace(DEVICE, tuning=replace(devices.GPU, narrowings=(1,)))
    prepared = prepare(Request(**arguments(name) | changes), data(name))
    layout = make_layout(prepared.model, prepared.sample)
    Estimator(layout, [prepared.sample], Plan(starts=2), card)
    assert set(texts) == {"converge", "first_order", "second_order"}
    for name, text in texts.items():
        assert ("xf32" in text, "xf64" in text) == (name == "converge", name != "converge")
        assert not any(word in text for word in ("callback", "custom_call", "infeed", "outfeed"))


def test_the_tests_check_the_axes_that_annotations_name():
    with pytest.raises(TypeError, match="vector"):
        matrices.times(np.ones((2, 3, 5)), np.ones((2, 5)))
