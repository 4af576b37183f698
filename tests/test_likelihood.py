"""The likelihood at given parameters, against brute force and against its own unreduced form."""

from functools import cache

import jax
import numpy as np
import pytest
from brute_force import BruteForce, as_table
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.api.prepare import prepare
from jaxcount.api.request import Request
from jaxcount.api.values import read_values
from jaxcount.estimation import chunks
from jaxcount.estimation.devices import find_device
from jaxcount.estimation.objectives import make_objectives
from jaxcount.estimation.programs import Program, Resident, in_precision
from jaxcount.estimation.rules import make_rules, uniform_nodes
from jaxcount.likelihood.mixture import evaluate, evaluate_carried
from jaxcount.likelihood.panels import make_panels
from jaxcount.likelihood.reductions import Packing
from jaxcount.model.layout import make_layout

DISPERSIONS = {
    "poisson": {},
    "nbinom2": {"size": 1.7},
    "nbinom1": {"phi": 1.3},
    "poisson_lognormal": {"sd(row)": 0.6},
    "bernoulli": {},
    "gaussian": {"sd(residual)": 0.8},
}
COUNTS = list(DISPERSIONS)[:4]
ZERO_PARTS = {"hurdle": "nonzero", "zero_inflated": "inflation"}
EFFECTS = {"": [], "(1 | id)": ["Intercept"], "(time | id)": ["Intercept", "time"]}
EFFECTS |= {"(time || id)": ["Intercept", "time"], "(0 + time | id)": ["time"]}
SDS = {"Intercept": 0.7, "time": 0.3}
slow = pytest.mark.slow


def design(subjects=15, times=(0, 0.5, 1, 1.5, 2), jitter=0.0):
    """Series of 1 to 5 rows in no order, with an offset for each part."""
    varying = {"distribution": "normal", "sd": 0.3, "time_varying": True}
    covariates = {"male": "bernoulli", "age": "normal", "shift": varying, "tilt": varying}
    frame = jc.make_design(subjects, times, lengths=(1, len(times)), jitter=jitter, covariates=covariates)
    return frame.sample(frac=1, random_state=0)


def specify(family, random="", zero=None, zero_random="", correlated=False):
    """A model with offsets, and its parameters."""
    model = {"formula": " + ".join(filter(None, ["y ~ time + male + offset(shift)", random]))}
    model |= {"family": family, "subject": "id", "correlated": correlated}
    truth = {"count": {"Intercept": 0.6, "time": -0.3, "male": 0.4}, "dispersion": DISPERSIONS[family]}
    effects = [("count", name) for name in EFFECTS[random]]
    if zero:
        model[zero] = " + ".join(filter(None, ["~ time + offset(tilt)", zero_random]))
        truth[ZERO_PARTS[zero]] = {"Intercept": 0.8 if zero == "hurdle" else -0.8, "time": -0.2}
        effects += [(ZERO_PARTS[zero], name) for name in EFFECTS[zero_random]]
    truth["random"] = {f"sd({part}:{name})": SDS[name] for part, name in effects}
    for i, (part, name) in enumerate(effects):
        for j, (other, later) in enumerate(effects[i + 1 :], i + 1):
            if (correlated or part == other) and "||" not in random:
                truth["random"][f"cor({part}:{name}, {other}:{later})"] = 0.35 - 0.15 * (i + j)
    return model, truth


def person_logliks(panel, params, rules):
    return evaluate(params, panel, rules).loglik


def settled(panel, params, rules):
    """The search's evaluation, once its nodes have found their persons."""

    def step(working, _):
        found, working = evaluate_carried(params, panel, rules, working)
        return working, found

    return jax.tree.map(lambda leaf: leaf[-1], jax.lax.scan(step, panel.first_working(), length=6)[1])


def carried_logliks(panel, params, rules):
    return settled(panel, params, rules).loglik


class Engine:
    """The value alone, which compiles in a fraction of a fit's time."""

    def __init__(self, model, data):
        prepared = prepare(Request(**model), data)
        self.sample, self.subjects = prepared.sample, prepared.rows.subjects
        self.layout = make_layout(prepared.model, self.sample)

    def params(self, truth):
        slots = self.layout.slots
        return slots.raw(np.nan_to_num(read_values(truth, slots, "params"))) @ self.layout.from_raw.T

    def logliks(self, truth, nodes, order=None, function=person_logliks, dtype=float, **packing):
        packed = make_panels(self.layout, [self.sample], Packing(**{"chunk_cells": 1 << 20} | packing))
        rules = make_rules(self.layout.model, uniform_nodes(self.layout.model, nodes))
        found = np.append(packed.constants[0], 0)
        for panel, bucket in zip(packed.panels, packed.buckets, strict=True):
            for index, persons in enumerate(bucket.persons[0]):
                own = (jax.tree.map(lambda leaf, at=index: leaf[0, at], panel), self.params(truth), rules)
                data, *arguments = in_precision(own, dtype)
                chunk = Resident(data, find_device(None))
                found[persons] += Program(function, chunk, *arguments)(chunk, *arguments)
        return found[:-1] if order is None else found[self.subjects.get_indexer(order)]


def brute_force(model, data, **settings):
    offsets = {"count": data["shift"], "nonzero": data["tilt"], "inflation": data["tilt"]}
    return BruteForce(data, model["family"], offsets=offsets, **settings)


@cache
def problem(*case):
    model, truth = specify(*case)
    data = jc.simulate(data=design(), params=truth, seed=1, **model)
    return Engine(model, data), brute_force(model, data), truth


def label(case):
    return " ".join(str(item) for item in case if item) if isinstance(case, tuple) else None


ONE, SLOPE = "(1 | id)", "(time | id)"
CASES = [
    *((family, ONE) for family in DISPERSIONS),
    *((family, ONE, zero, ONE, True) for family in COUNTS for zero in ZERO_PARTS),
    ("poisson", SLOPE),
    ("poisson", "(time || id)"),
    ("poisson", "(0 + time | id)"),
    ("gaussian", SLOPE),
    ("poisson", SLOPE, "hurdle", SLOPE),
    ("poisson", "", "zero_inflated", ONE),
    ("poisson", "", "hurdle", ONE),
    *(pytest.param((family, SLOPE), marks=slow) for family in [*COUNTS[1:], "bernoulli"]),
    pytest.param(("nbinom2", ONE, "zero_inflated", ONE), marks=slow),
    pytest.param(("nbinom1", ONE, "hurdle", ONE), marks=slow),
    pytest.param(("poisson", SLOPE, "zero_inflated", ONE, True), marks=slow),
    pytest.param(("poisson_lognormal", SLOPE, "hurdle", SLOPE, True), marks=slow),
]


@pytest.mark.parametrize("case", CASES, ids=label)
def test_quadrature_is_the_integral(case):
    engine, brute, truth = problem(*case)
    nodes = 11 if len(engine.layout.model.effects) > 2 else 25
    exact = brute.logliks(as_table(truth))
    assert_allclose(engine.logliks(truth, nodes, brute.subjects), exact, atol=1e-6 if nodes > 11 else 2e-5)


# An inflated row effect can have two peaks, so there one node is not the joint approximation.
@pytest.mark.parametrize(
    "case", [case for case in CASES if case[:3] != ("poisson_lognormal", ONE, "zero_inflated")], ids=label
)
def test_one_node_is_laplace(case):
    engine, brute, truth = problem(*case)
    expected = brute.logliks(as_table(truth), laplace=True)
    assert_allclose(engine.logliks(truth, 1, brute.subjects), expected, atol=2e-6)


CARRIED = [
    ("poisson", ONE),
    ("nbinom2", SLOPE),
    ("nbinom2", ONE, "hurdle", ONE, True),
    pytest.param(("nbinom1", ONE, "zero_inflated", ONE, True), marks=slow),
    pytest.param(("poisson_lognormal", ONE, "hurdle", ONE), marks=slow),
    pytest.param(("bernoulli", ONE), marks=slow),
]


@pytest.mark.parametrize("case", CARRIED, ids=label)
def test_carried_nodes_give_the_integral_in_float32(case):
    engine, brute, truth = problem(*case)
    found = engine.logliks(truth, 17, brute.subjects, carried_logliks, np.float32)
    assert_allclose(found, brute.logliks(as_table(truth)), atol=3e-4)


@pytest.mark.parametrize("case", CARRIED[:2], ids=label)
@pytest.mark.slow
def test_scores_on_carried_nodes_are_the_exact_ones(case):
    engine, _, truth = problem(*case)
    layout, params = engine.layout, engine.params(truth)
    nodes, packed = uniform_nodes(layout.model, 21), make_panels(layout, [engine.sample], Packing(1 << 20))
    chunk = Resident(jax.tree.map(lambda leaf: leaf[0, 0], packed.panels[0]), find_device(None))
    arguments = (params, make_rules(layout.model, nodes))
    scores = Program(settled, chunk, *arguments)(chunk, *arguments).scores[0].T @ layout.basis[0, :-1]
    (objective,) = make_objectives(layout, [engine.sample], find_device(None))
    persons = packed.buckets[0].persons[0, 0]
    exact = objective.curvature(layout.free(params), nodes).scores
    assert_allclose(scores[persons >= 0], exact[persons[persons >= 0]], atol=1e-6)


@pytest.mark.parametrize(
    "case", [("poisson", SLOPE), ("nbinom2", ONE, "hurdle", ONE, True), ("poisson_lognormal", ONE)], ids=label
)
@pytest.mark.parametrize("term, value", [("sd(count:Intercept)", 0.0), ("cor", 1.0), ("cor", -1.0)])
def test_singular_covariances_are_ordinary_points(case, term, value):
    engine, brute, truth = problem(*case)
    random = {name: value if name.startswith(term) else own for name, own in truth["random"].items()}
    truth = truth | {"random": random}
    assert_allclose(engine.logliks(truth, 25, brute.subjects), brute.logliks(as_table(truth)), atol=1e-5)


@pytest.mark.parametrize("family", COUNTS[1:])
def test_no_overdispersion_is_the_poisson(family):
    engine, brute, truth = problem(family, ONE)
    limit = {"nbinom2": {"size": 1e12}, "nbinom1": {"phi": 1e-12}, "poisson_lognormal": {"sd(row)": 0.0}}
    poisson = brute_force({"family": "poisson"}, brute.data).logliks(as_table(truth))
    assert_allclose(
        engine.logliks(truth | {"dispersion": limit[family]}, 25, brute.subjects), poisson, atol=1e-7
    )


@pytest.mark.parametrize("distal_family", DISPERSIONS)
def test_a_mixture_with_every_part(distal_family):
    """Never users, formulas that differ by class, membership, and a distal outcome that some persons lack."""
    model = {
        "formula": ["y ~ time + offset(shift) + (1 | id)", "y ~ time + I(time**2) + male + offset(shift)"],
        "family": "poisson",
        "never_users": True,
        "membership": "~ age + male",
        "distal": "quit ~ age",
        "distal_family": distal_family,
    }
    truth = [
        {"membership": {"Intercept": -0.5, "age": 0.5}},
        {"count": {"Intercept": -0.2, "time": 0.2}, "random": {"sd(count:Intercept)": 0.8}},
        {
            "count": {"Intercept": 1, "time": 0.5, "I(time ** 2)": -0.3, "male": 0.3},
            "membership": {"male": 1},
        },
    ]
    for klass, parts in enumerate(truth):
        dispersion = {name: value * (1 + klass / 4) for name, value in DISPERSIONS[distal_family].items()}
        parts["distal"] = {"Intercept": 0.5 * klass, "age": 0.3 - 0.2 * klass, **dispersion}
    data = jc.simulate(data=design(25), params=truth, seed=2, **model)
    data["quit"] = data["quit"].where(data["id"] % 5 > 0)
    brute = brute_force(model, data, never_users=True, distal_family=distal_family)
    found = Engine(model, data).logliks(truth, 25, brute.subjects)
    assert_allclose(found, brute.logliks(as_table(truth)), atol=1e-6)


@pytest.mark.parametrize("zero", ZERO_PARTS)
@pytest.mark.slow
def test_a_mixture_whose_classes_differ_in_random_effects(zero):
    model, first = specify("nbinom2", SLOPE, zero)
    other, second = specify("nbinom2", "", zero, "" if zero == "zero_inflated" else ONE)
    model |= {name: [model[name], other[name]] for name in ("formula", zero)}
    truth = [first, second | {"dispersion": {"size": 6.0}, "membership": {"Intercept": 0.4}}]
    data = jc.simulate(data=design(), params=truth, seed=3, **model)
    brute = brute_force(model, data)
    found = Engine(model, data).logliks(truth, 21, brute.subjects)
    assert_allclose(found, brute.logliks(as_table(truth)), atol=1e-6)


@pytest.mark.parametrize(
    "family, random, zero, distal_family",
    [
        ("poisson", "(time || id)", None, "bernoulli"),
        ("gaussian", SLOPE, None, "gaussian"),
        pytest.param("nbinom2", ONE, "hurdle", "poisson", marks=slow),
        pytest.param("poisson", ONE, "zero_inflated", "nbinom2", marks=slow),
    ],
)
def test_a_distal_outcome_on_the_latent_curve(family, random, zero, distal_family):
    model, truth = specify(family, random, zero, ONE, correlated=bool(zero))
    model |= {"distal": "quit ~ age", "distal_family": distal_family}
    slopes = {f"latent({name})": 0.8 + i for i, name in enumerate(EFFECTS[random])}
    truth["distal"] = {"Intercept": -0.3, "age": 0.4, **slopes, **DISPERSIONS[distal_family]}
    if len(slopes) > 1:
        model["formula"] += " + time:male"
        truth["count"]["time:male"] = 0.25
    data = jc.simulate(data=design(), params=truth, seed=4, **model)
    data["quit"] = data["quit"].where(data["id"] % 5 > 0)
    engine, brute = Engine(model, data), brute_force(model, data, distal_family=distal_family)
    assert_allclose(engine.logliks(truth, 25, brute.subjects), brute.logliks(as_table(truth)), atol=1e-6)
    laplace = brute.logliks(as_table(truth), laplace=True)
    assert_allclose(engine.logliks(truth, 1, brute.subjects), laplace, atol=2e-6)


def test_an_all_zero_person_with_two_peaks():
    model = {"formula": "y ~ 1 + (1 | id)", "zero_inflated": "~ 1"}
    truth = {
        "count": {"Intercept": np.log(10)},
        "inflation": {"Intercept": np.log(0.3 / 0.7)},
        "random": {"sd(count:Intercept)": 1.5},
    }
    data = jc.make_design(2, 5).assign(y=[0, 0, 0, 0, 0, 8, 0, 12, 9, 0])
    engine, exact = Engine(model, data), BruteForce(data).logliks(as_table(truth))
    errors = [np.abs(engine.logliks(truth, nodes) - exact).max() for nodes in (1, 11, 31, 99)]
    assert np.all(errors < np.array([2, 0.1, 1e-2, 1e-4]))


def forms(engine, **packing):
    packed = make_panels(engine.layout, [engine.sample], Packing(**{"chunk_cells": 1 << 20} | packing))
    terms = [term for block in packed.panels[0].blocks for term in block.terms]
    return [type(term).__name__ + " table" * getattr(term, "tabulated", False) for term in terms]


def repeated_rows(case, jitter=0.0, subjects=60):
    """Persons have the same design row several times, and no offset sets those rows apart."""
    model, truth = specify(*case)
    frame = design(subjects, (0, 0, 0, 1, 1, 1, 1, 2), jitter).assign(tilt=0.3)
    frame["shift"] = frame["shift"] if case[0] == "poisson" and len(case) < 3 else 0.2 * frame["male"]
    data = jc.simulate(data=frame, params=truth, seed=5, **model)
    return Engine(model, data), brute_force(model, data), truth


@pytest.mark.parametrize(
    "case, jitter, expected",
    [
        (("poisson", ""), 0, ["Pooled table"]),
        (("poisson", ONE), 0, ["Pooled table"]),
        (("poisson", ONE), 0.1, ["Pooled"]),
        (("poisson", SLOPE, "hurdle"), 0, ["Cells", "Table"]),
        (("nbinom2", "", "zero_inflated"), 0, ["Table"]),
        (("nbinom1", "", "hurdle"), 0, ["Table", "Table"]),
        (("bernoulli", ONE), 0, ["Cells"]),
        (("nbinom2", ONE), 0.1, ["Cells"]),
        (("poisson", "", "zero_inflated"), 0, ["Table"]),
    ],
    ids=label,
)
def test_reductions_change_nothing(case, jitter, expected):
    engine, brute, truth = repeated_rows(case, jitter)
    assert forms(engine) == expected
    assert set(forms(engine, reduce=False)) == {"Cells"}
    assert_allclose(engine.logliks(truth, 21), engine.logliks(truth, 21, reduce=False), atol=1e-9)
    assert_allclose(engine.logliks(truth, 21, brute.subjects), brute.logliks(as_table(truth)), atol=1e-5)


def test_a_gaussian_table_of_three_anchors_changes_nothing():
    engine, _, truth = repeated_rows(("gaussian", ""))
    engine.sample.designs["count"].offset[:] = 0
    assert forms(engine) == ["Cells"] and forms(engine, squares=True) == ["Table"]
    assert_allclose(engine.logliks(truth, 1, squares=True), engine.logliks(truth, 1), atol=1e-9)


@pytest.mark.parametrize(
    "case",
    [("poisson", ""), ("nbinom2", "", "hurdle"), pytest.param(("poisson", ONE), marks=slow)],
    ids=label,
)
@pytest.mark.slow
def test_reductions_keep_the_derivatives(case, monkeypatch):
    monkeypatch.setattr(chunks, "_FEW_ROWS", 0)
    engine, _, truth = repeated_rows(case)
    free, nodes = engine.layout.free(engine.params(truth)), uniform_nodes(engine.layout.model, 7)
    reduced, plain = (
        make_objectives(engine.layout, [engine.sample], find_device(None), reduce=flag)[0]
        for flag in (True, False)
    )
    assert_allclose(reduced.at(free, nodes).gradient, plain.at(free, nodes).gradient, atol=1e-8)
    one, other = reduced.curvature(free, nodes), plain.curvature(free, nodes)
    assert_allclose(one.information, other.information, atol=1e-7)
    assert_allclose(one.scores, other.scores, atol=1e-8)


def test_buckets_and_chunks_change_nothing():
    model, truth = specify("nbinom2")
    frame = jc.make_design(401, 400, covariates={"male": "bernoulli"}).assign(tilt=0.0)
    frame = frame[frame["time"] < np.select([frame["id"] % 200 == 7, frame["id"] % 9 == 0], [400, 120], 3)]
    frame = frame.assign(time=frame["time"] / 200, shift=np.sin(np.arange(len(frame))))
    data = jc.simulate(data=frame, params=truth, seed=6, **model)
    engine = Engine(model, data)
    buckets = make_panels(engine.layout, [engine.sample], Packing(500)).buckets
    assert len(buckets) > 1 and all(bucket.persons.shape[1] > 1 for bucket in buckets)
    exact = brute_force(model, data).logliks(as_table(truth))
    for chunk_cells in (500, 1 << 20):
        assert_allclose(engine.logliks(truth, 1, chunk_cells=chunk_cells), exact, rtol=1e-9)


@pytest.mark.parametrize("case", [("poisson", ONE), ("poisson", SLOPE, "hurdle", ONE, True)], ids=label)
@pytest.mark.slow
def test_every_person_of_a_large_odd_sample(case):
    """Copies of a few persons, so that one wrong entry among 16,395 shows."""
    small, brute, truth = problem(*case)
    copies = 1093
    data = brute.data.loc[brute.data.index.repeat(copies)].reset_index(drop=True)
    data["id"] += 100 * (data.index % copies)
    found = Engine(specify(*case)[0], data).logliks(truth, 3)
    assert_allclose(found, np.tile(small.logliks(truth, 3), copies), atol=1e-8)
