"""CP-SAT, Z3, MaxSAT, the bounds and the closed form, against brute force and so against one another."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import z3
from hypothesis import given, settings
from hypothesis import strategies as st
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from truth import (
    brute_force,
    every_mask,
    first,
    linear_families,
    linear_head,
    listed,
    relu_families,
    relu_head,
)

import conxp
from conxp.encodings import bounds, cpsat, prover
from conxp.encodings.inequalities import Condition
from conxp.encodings.network import network_of
from conxp.encodings.smt import Z3Question
from conxp.engine.plan import Clock

seeds = st.integers(0, 10**6)


def can_flip(oracle, erasable):
    erasures = every_mask(oracle.n)
    return not oracle(~erasures[~(erasures & ~erasable).any(1)]).all()


def relu_oracles(n, head, images=3, eraser="ortho", d=None):
    rng = np.random.default_rng(0)
    return conxp.head_oracles(rng.normal(size=(images, d or n)), rng.normal(size=(n, d or n)), head, eraser)


def deep_head(d, seed):
    torch.manual_seed(seed)
    nn, norm = torch.nn, torch.nn.BatchNorm1d(6)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.1, 0.5)
    layers = nn.ReLU(), nn.Linear(d, 6), norm, nn.ReLU(), nn.Dropout(), nn.Linear(6, 5), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(5, 3, bias=False))


@given(first(st.one_of(linear_families(), linear_families(scale=10.0), relu_families(most=5))), seeds)
def test_every_solver_decides_as_brute_force_does(oracle, seed):
    erasable, network = np.random.default_rng(seed).random(oracle.n) < 0.7, network_of(oracle)
    truth = can_flip(oracle, erasable)
    assert conxp.monotone(oracle)(~erasable[None])[0] != truth
    exported = z3.Solver()
    exported.from_string(conxp.to_smtlib(oracle, np.flatnonzero(~erasable)))
    assert (exported.check() == z3.sat) == truth
    assert Z3Question(network).can_flip(erasable) == truth
    for verdict in cpsat.decide(network, erasable), bounds.decide(network, erasable)[0]:
        assert verdict.safe != truth
        assert verdict.safe or not ((verdict.flip & ~erasable).any() or oracle(~verdict.flip[None])[0])


@settings(max_examples=16)
@given(seeds, st.sampled_from(["ortho", "splice"]))
def test_bounds_and_cpsat_hold_for_deeper_heads(seed, eraser):
    oracle = relu_oracles(10, deep_head(12, seed), eraser=eraser, d=12)[seed % 3]
    network = network_of(oracle)
    for erasable in np.random.default_rng(seed).random((4, 10)) < [[0.3], [0.5], [0.8], [1]]:
        truth = can_flip(oracle, erasable)
        assert bounds.decide(network, erasable)[0].safe != truth
        assert not (truth and bounds.safe_by_intervals(network, erasable).all())
    assert cpsat.decide(network, erasable).safe != truth


@given(seeds, st.booleans())
def test_cpsat_is_exact_in_the_last_of_sixty_digits(seed, every):
    rng = np.random.default_rng(seed)
    weights = (rng.integers(-2, 3, (2, 6)) << 55) + rng.integers(-3, 4, (2, 6))
    condition = Condition(weights, weights @ rng.integers(2, size=6) + rng.integers(-1, 3, 2), every)
    costs = rng.integers(1, 5, 6).astype(float)
    optimum = cpsat.minimize([condition], costs, Clock())
    best = min((costs @ x for x in every_mask(6) if condition.holds(x)), default=np.inf)
    assert optimum.finished and optimum.bound == best
    assert optimum.x is None or (condition.holds(optimum.x) and costs @ optimum.x == best)


@given(first(linear_families(most=5)), st.sampled_from(["axp", "cxp"]), seeds)
def test_the_wcnf_optimum_is_the_cheapest_explanation(oracle, kind, seed):
    rng = np.random.default_rng(seed)
    weights, include = rng.integers(1, 4, oracle.n), rng.integers(oracle.n, size=seed % 2).tolist()
    truth = [found for found in brute_force(oracle)[kind == "cxp"] if {*include} <= {*found}]
    with RC2(WCNF(from_string=conxp.to_wcnf(oracle, kind, weights=weights, include=include))) as solver:
        model = solver.compute()
    assert (model is None) == (not truth)
    if truth:
        found = tuple(literal - 1 for literal in model if 0 < literal <= oracle.n)
        assert found in truth and weights[[*found]].sum() == min(weights[[*t]].sum() for t in truth)


@pytest.mark.parametrize("eraser", ["ortho", "splice"])
def test_relu_heads_get_true_proofs_past_sixteen_concepts(eraser):
    oracles = relu_oracles(17, relu_head(17, 12, 4, seed=1), eraser=eraser)
    kept, long = oracles.kept_grid(np.arange(3), every_mask(17)), 0
    for answers, result in zip(kept, conxp.explain_all(oracles, limit=30), strict=True):
        assert {found.guarantee for found in [*result.axps, *result.cxps]} == {"proved"}
        for axp in listed(result)[0]:
            members = sum(1 << j for j in axp)
            assert answers[np.arange(1 << 17) & members == members].all()
            long += 17 - len(axp) > 10
    assert long


def test_the_prover_gives_up_on_a_head_that_is_too_hard(monkeypatch):
    monkeypatch.setattr(prover, "MOST_WORK", 10**5)
    monkeypatch.setattr(prover, "ALLOWANCE", 3 * 10**5)
    monkeypatch.setattr(prover, "REWARD", 0)
    calls, decide = [], bounds.decide
    monkeypatch.setattr(bounds, "decide", lambda *arguments: calls.append(1) or decide(*arguments))
    results = conxp.explain_all(relu_oracles(24, relu_head(24, 64, 4, seed=1)), limit=20)
    assert sum(found.guarantee == "tested" for result in results for found in result.axps) > 10 > len(calls)


def test_no_seconds_give_no_proof():
    oracles = relu_oracles(24, relu_head(24, 64, 4, seed=1))
    verdict, _ = bounds.decide(network_of(oracles[0]), np.ones(24, bool), seconds=0)
    assert verdict.flip is None and not verdict.safe


def test_no_model_is_built_past_the_time_limit(monkeypatch):
    monkeypatch.setattr(cpsat, "_at_least", None)
    optimum = cpsat.minimize([Condition(np.ones((1, 7), int), np.array([3]), True)], np.ones(7), Clock(0))
    assert optimum.x is None and not optimum.finished


def test_only_heads_known_by_type_are_encoded():
    hooked, plain = relu_head(4, 5, 3, 0), relu_head(4, 5, 3, 0)
    hooked[1].register_forward_hook(lambda module, given, made: -made)
    smooth = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU(), torch.nn.Linear(4, 2))
    for head, eraser in (hooked, "ortho"), (smooth, "ortho"), (plain, "leace"):
        with pytest.raises(conxp.ConxpError, match="Linear and ReLU"):
            conxp.to_smtlib(relu_oracles(4, head, 20, eraser)[0])


def test_a_head_changed_later_does_not_change_the_proofs():
    # The changed weight is behind a unit that is dead for the first image, so no probe of it would notice.
    hidden = linear_head(np.array([np.arange(20) > 0, np.zeros(20)]), np.array([-5.0, 1]))
    head = torch.nn.Sequential(hidden, torch.nn.ReLU(), linear_head(1 - np.eye(2), np.zeros(2)))
    embeddings = np.array([np.zeros(20), np.where(np.arange(20) % 2, -1.0, 1)])
    oracles = conxp.head_oracles(embeddings, np.eye(20), head)
    head[2].weight.data[1, 0] = 0
    for oracle in oracles[1], conxp.against(oracles[1], 1):
        assert not oracle(embeddings[1:] > 0)[0]
        assert bounds.decide(network_of(oracle), np.ones(20, bool))[0].flip is not None


def test_the_provers_allow_for_what_cancels_in_the_head():
    # The lead is 1e-10 in exact terms, but the head rounds it away among terms of 1e8.
    large = 2.0**26
    hidden = linear_head(np.array([[1.0, 1]]), np.array([-large]))
    head = torch.nn.Sequential(
        hidden, torch.nn.ReLU(), linear_head(np.array([[1.0], [0]]), np.array([0, 0.5]))
    )
    oracle = conxp.head_oracles(np.array([[0.5 - 1e-10, large + 0.5]]), np.eye(1, 2), head)[0]
    assert oracle(np.array([[True], [False]])).tolist() == [True, False]
    assert not bounds.decide(network_of(oracle), np.ones(1, bool))[0].safe
    assert not cpsat.decide(
        network_of(oracle), np.ones(1, bool), flips=lambda x: not oracle(~x[None])[0]
    ).safe


@given(seeds)
def test_a_huge_weight_does_not_blur_the_others(seed):
    costs = np.append(1 + 1e-5 * np.random.default_rng(seed).random(6), 1e9)
    optimum = cpsat.minimize([Condition(np.ones((1, 7), int), np.array([3]), True)], costs, Clock())
    assert optimum.finished and costs[optimum.x].sum() == pytest.approx(np.sort(costs)[:3].sum(), rel=1e-11)


def test_queries_on_a_predicate_load_no_torch():
    code = (
        "import conxp, sys; oracle = conxp.FunctionOracle(lambda kept: kept[:, :3].any(1), 20); "
        "assert len(conxp.smallest(oracle)) == 1; conxp.audit(oracle); conxp.probable_axp(oracle); "
        "assert not {'torch', 'numba', 'ortools', 'z3'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
