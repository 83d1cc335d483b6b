"""The audit and the verifier, against brute force and a plain rule."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import MADE, REAL, OrthoRule
from truth import (
    any_oracles,
    brute_force,
    every_mask,
    first,
    linear_families,
    linear_head,
    relu_families,
    relu_head,
)

import conxp
from conxp.checking.auditing import REFUTED
from conxp.checking.referees import NO, YES, by_arithmetic
from conxp.checking.relaxation import relaxation_rate
from conxp.checking.verification import TRUE, UNDECIDED
from conxp.encodings.network import Network
from conxp.engine import masks
from conxp.engine.results import ASSUMED, KINDS, PROVED, TESTED, Explanations, Result


def claiming_everything(n):
    """A result that lists every set, as both kinds."""
    return Result(
        *(Explanations.sorted(k, n, masks.pack(every_mask(n)), ASSUMED) for k in KINDS), None, "solver"
    )


def passing(result, kind, passed):
    return {found.concepts for found, passes in zip(result.of(kind), passed, strict=True) if passes}


def assert_violates(oracle, pair):
    assert oracle(np.array([pair.changed, pair.restored])).tolist() == [False, True]
    assert (pair.changed.astype(int) - pair.restored).tolist() == np.eye(oracle.n)[pair.concept].tolist()


@settings(max_examples=150)
@given(st.one_of(any_oracles, first(linear_families(scale=10.0))), st.booleans())
def test_monotonicity_is_exact(oracle, with_results):
    kept, numbers = oracle(every_mask(oracle.n)), np.arange(1 << oracle.n)
    culprits = {j for j in range(oracle.n) if (kept[numbers & ~(1 << j)] & ~kept).any()}
    found = conxp.monotonicity(oracle, [conxp.explain(oracle)] if with_results else None)
    assert found.findings == ("violated" if culprits else "monotone",)
    assert {concept for concept, _ in found.blame} <= culprits and bool(found.blame) == bool(culprits)
    if culprits:
        assert_violates(oracle, found.violations[0])


def test_heads_built_to_be_monotone_have_no_violation():
    rng = np.random.default_rng(0)
    weight = np.vstack([1 + rng.random(40), rng.random((4, 40))])
    head, embeddings = linear_head(weight, np.array([0.0, 9, 9, 9, 9])), rng.random((8, 40))
    for built, finding in (head, "monotone"), (lambda x: head(x), "no violation found"):
        oracles = conxp.head_oracles(embeddings, np.eye(40), built)
        report = conxp.audit(oracles, conxp.explain_all(oracles, limit=6, assume_monotone=True))
        assert report.monotonicity.findings == (finding,) * 8 and not report.monotonicity.blame
        assert report.counts("axp")["refuted"] == report.counts("cxp")["refuted"] == 0
    same = conxp.head_oracles(embeddings[[0] * 5], np.eye(40), head)
    assert [rate.value for rate in conxp.audit(same).rates.values()] == [1, 1]


def test_algorithm_3_on_a_rate_that_is_known():
    # The one single-pass AXp is {0}. A chain fails from where concept 1 joins it until concept 2 does.
    oracle = conxp.FunctionOracle(lambda kept: kept[:, 0] & (~kept[:, 1] | kept[:, 2]), 21)
    claimed = replace(Result.empty(21, None, "solver"), axps=Explanations.from_ints("axp", 21, {1: ASSUMED}))
    top = {"axp": np.tile(np.arange(21) == 0, (3000, 1)), "cxp": np.zeros((0, 21), bool)}
    rates = conxp.audit(oracle, claimed, top=top).rates
    expected = 1 - np.mean([i / 20 * (20 - i) / 19 for i in range(1, 11)])
    assert rates["axp"].low < expected < rates["axp"].high < rates["axp"].low + 0.04
    assert rates["axp"].checks == 30_000 and rates["cxp"] is None


@pytest.mark.parametrize("single", [True, False])
def test_algorithm_3s_interval_allows_for_images_that_differ(single):
    # Erasing concept 0 flips every image. In half of them, erasing any other as well brings the answer back.
    embeddings = np.ones((40, 12))
    embeddings[:, 1:] = np.where(np.arange(40) % 2, -2, 0)[:, None]
    embeddings = np.hstack([embeddings, -embeddings[:, 1:].sum(1, keepdims=True)])
    head = linear_head(np.array([np.ones(13), np.zeros(13)]), np.array([0, 0.5]))
    oracles, sets = conxp.head_oracles(embeddings, np.eye(12, 13), head), np.tile(np.arange(12) == 0, (50, 1))
    rates = [relaxation_rate(oracles, "cxp", sets, single, seed) for seed in range(10)]
    assert sum(rate.low < 0.5 < rate.high for rate in rates) >= 8


@given(any_oracles)
def test_the_audit_refutes_exactly_the_false_claims(oracle):
    claims = claiming_everything(oracle.n)
    verdicts = conxp.audit(oracle, claims).verdicts
    for kind, truth in zip(KINDS, brute_force(oracle), strict=True):
        assert passing(claims, kind, verdicts[kind][0] == PROVED) == truth
        assert np.isin(verdicts[kind][0], (PROVED, REFUTED)).all()


def test_a_search_refutes_an_axp_only_with_a_counterexample():
    oracle = conxp.FunctionOracle(lambda kept: kept[:, 3] | ~kept[:, 0], 30)
    axps = Explanations.from_ints("axp", 30, {0b1: ASSUMED, 0b1010: ASSUMED})
    report = conxp.audit(oracle, replace(Result.empty(30, None, "solver"), axps=axps))
    assert report.verdicts["axp"][0].tolist() == [REFUTED, TESTED]
    (mask,) = report.counterexamples.values()
    assert mask[0] and not oracle(mask[None])[0]


@settings(max_examples=150)
@given(any_oracles, st.sampled_from(KINDS), st.integers(0, 10**6))
def test_diagnosis(oracle, kind, seed):
    (axps, cxps), everything = brute_force(oracle), every_mask(oracle.n)
    members = everything[seed % len(everything)]
    claimed, truth = {*np.flatnonzero(members).tolist()}, axps if kind == "axp" else cxps
    found = conxp.diagnose(oracle, kind, sorted(claimed))
    assert (found.fault is None) == (found.guarantee == "proved") == (found.concepts in truth)
    inside = [c for c in cxps if (claimed.isdisjoint(c) if kind == "axp" else {*c} < claimed)]
    assert (found.counterexample is None) == (not inside)
    if inside:
        erased = tuple(np.flatnonzero(~found.counterexample).tolist())
        assert erased in inside and len(erased) == min(map(len, inside)) and found.least

    def distance(concepts):
        return len({*concepts} - claimed), len(concepts)

    assert bool(found.nearest) == bool(truth)
    if truth:
        assert found.nearest.concepts in truth and distance(found.nearest.concepts) == min(
            map(distance, truth)
        )
    if kind == "axp":
        assert found.precision.estimate == oracle(everything[everything[:, members].all(1)]).mean()


@pytest.mark.parametrize("problem", [*MADE, *REAL], indirect=True)
def test_the_audit_agrees_with_the_plain_rule(problem):
    embeddings, inverse = problem.classified_correctly(1)[:4], np.linalg.pinv(problem.concepts)
    oracles = conxp.head_oracles(embeddings, problem.concepts, problem.head())
    results = conxp.explain_all(oracles, limit=24, assume_monotone=True, strategy="paper")
    report, refuted = conxp.audit(oracles, results), 0
    for row, (x, result) in enumerate(zip(embeddings, results, strict=True)):
        truth = OrthoRule(problem, x)
        for kind, holds in ("axp", truth.is_axp), ("cxp", truth.is_cxp):
            for claim, verdict in zip(result.of(kind), report.verdicts[kind][row], strict=True):
                assert verdict == (PROVED if holds(claim.concepts) else REFUTED)
                if verdict == REFUTED:
                    found, refuted = conxp.diagnose(oracles[row], kind, claim, 0, samples=16), refuted + 1
                    edited = x - inverse @ (~found.counterexample * (problem.concepts @ x))
                    assert (problem.weight @ edited + problem.bias).argmax() != 1
                    assert kind == "cxp" or found.counterexample[list(claim.concepts)].all()
                    assert holds(found.nearest.concepts)
        assert_violates(oracles[row], report.monotonicity.violations[row])
    assert refuted


@given(
    st.one_of(linear_families(most=5), linear_families(most=5, scale=10.0), relu_families(most=6)),
    st.sampled_from([0, None]),
)
def test_verify_passes_exactly_the_true_claims(oracles, z3):
    claims = claiming_everything(oracles.n)
    found = conxp.verify(oracles, [claims], z3=z3)
    for kind, truth in zip(KINDS, brute_force(oracles[0]), strict=True):
        assert passing(claims, kind, found.verdicts[kind][0] == TRUE) == truth
    assert not found.undecided
    assert found.by_z3 == (2 << oracles.n if z3 is None and found.method == "arithmetic" else 0)


def test_a_close_call_is_decided_in_exact_rationals():
    gains = np.array([[0, 0], [1 - 2.0**-53, 2.0**-54 + 2.0**-60]])
    assert gains.sum() == 1  # only by rounding
    both = np.ones((1, 2), bool)
    assert by_arithmetic(Network(((gains, np.array([1.0, 0])),), 0))(both) == NO
    assert by_arithmetic(Network(((gains, np.array([1 - 2.0**-53, 0])),), 0))(both) == YES


def test_ties_in_tenths_are_ties_for_every_check():
    head = linear_head(np.array([[0.1] * 20, [0.0] * 20]), np.array([0, 1.7]))
    oracles = conxp.head_oracles(np.ones((1, 20)), np.eye(20), head)
    results = conxp.explain_all(oracles, limit=20)
    assert len(results[0].cxps[0]) == len(conxp.smallest(oracles[0], "cxp")) == 3
    assert len(conxp.counterfactual(oracles[0], 1)) == 4
    assert not conxp.verify(oracles, results, z3=0).false


@pytest.mark.parametrize("method", ["CP-SAT", "subsets"])
def test_verify_past_sixteen_concepts_without_a_closed_form(method):
    rng, relu = np.random.default_rng(0), relu_head(22, 8, 3, seed=1)
    head = relu if method == "CP-SAT" else lambda x: relu(x)
    oracles = conxp.head_oracles(3 * rng.normal(size=(2, 22)), np.eye(22), head)
    results = conxp.explain_all(oracles, limit=2)
    found = conxp.verify(oracles, results)
    assert found.method == method and not found.false
    for kind in KINDS:
        for result, verdicts in zip(results, found.verdicts[kind], strict=True):
            assert UNDECIDED not in verdicts[result.of(kind).codes == PROVED]
    swapped = [replace(r, cxps=Explanations.from_ints("cxp", 22, {0: PROVED})) for r in results]
    assert conxp.verify(oracles, swapped).false == 2


def test_verify_runs_without_the_enumerators_decision_code():
    code = """
import sys
for name in "deciders", "engine.xpenum", "encodings.bounds":
    sys.modules[f"conxp.{name}"] = None
import conxp, numpy, torch
from conxp.engine.results import Explanations, Result
claims = Result(*(Explanations.from_ints(kind, 3, {1: 3, 7: 3}) for kind in ("axp", "cxp")), None, "table")
oracles = conxp.head_oracles(numpy.ones((1, 3)), numpy.eye(3), torch.nn.Linear(3, 2))
found = conxp.verify(oracles, [claims], z3=None)
assert found.by_z3 == 4 and found.false >= 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_monotone_question_passes_the_papers_test_in_full():
    head = linear_head(np.array([[1.0, 1, 0, 0], [0, 0, 0, 0]]), np.array([0, 0.5]))
    question = conxp.monotone(conxp.head_oracles(np.ones((6, 4)), np.eye(4), head))
    report = conxp.audit(question, conxp.explain_all(question, assume_monotone=True))
    assert [(rate.value, rate.explanations) for rate in report.rates.values()] == [(1, 2), (1, 1)]
