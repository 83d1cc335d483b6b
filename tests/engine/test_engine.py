"""Every enumerator and strategy against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysat.examples.hitman import Hitman
from pysat.formula import CNF
from pysat.solvers import Solver
from truth import (
    any_oracles,
    brute_force,
    every_mask,
    linear_families,
    linear_head,
    listed,
    monotone_oracles,
    relu_families,
    table_oracle,
)

import conxp
from conxp.deciders import decider_of, explainable
from conxp.engine import masks
from conxp.engine.plan import Plan
from conxp.engine.seeds import maxsat

STRATEGIES = ["maximal", "minimal", "minimum", "paper"]
aims = st.sampled_from(["both", "axp", "cxp"])
families = st.one_of(linear_families(images=4), relu_families(images=4))
routes = st.sampled_from([{}, {"engine": "solver"}, {"table": False}])


def minimal_hitting_sets(family):
    if () in family:
        return set()
    with Hitman(bootstrap_with=family, htype="lbx") as hitman:
        return {tuple(sorted(found)) for found in hitman.enumerate()} if family else {()}


@given(any_oracles)
def test_the_default_is_proved_and_the_kinds_are_dual(oracle):
    result = conxp.explain(oracle, limit=None)
    axps, cxps = listed(result)
    assert (axps, cxps) == brute_force(oracle) and result.complete
    assert axps == minimal_hitting_sets(cxps) and cxps == minimal_hitting_sets(axps)


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(oracle=any_oracles, aim=aims, table=st.booleans())
def test_every_strategy_equals_brute_force(strategy, oracle, aim, table):
    result = conxp.explain(oracle, limit=None, strategy=strategy, aim=aim, table=table)
    assert listed(result) == brute_force(oracle)
    assert result.complete and result.engine == "solver"


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(oracle=monotone_oracles(), aim=aims)
def test_assuming_monotonicity_is_right_when_it_holds(strategy, oracle, aim):
    result = conxp.explain(oracle, limit=None, strategy=strategy, aim=aim, assume_monotone=True)
    assert listed(result) == brute_force(oracle) and result.complete
    assert {e.guarantee for e in [*result.axps, *result.cxps]} == {"assumed"}


@given(any_oracles, st.integers(0, 8), routes)
def test_naive_lists_everything_up_to_its_depth(oracle, depth, route):
    result = conxp.explain(oracle, "naive", depth=depth, **route)
    everything = brute_force(oracle)
    assert listed(result) == tuple({s for s in kind if len(s) <= depth} for kind in everything)
    assert result.complete == (listed(result) == everything)


@given(any_oracles, st.integers(0, 12), routes)
def test_a_limit_is_shared_and_the_rest_can_follow(oracle, limit, route):
    everything = brute_force(oracle)
    part = conxp.explain(oracle, limit=limit, **route)
    assert part.count == min(limit, sum(map(len, everything)))
    assert part.complete == (listed(part) == everything)
    for found, expected in zip(listed(part), everything, strict=True):
        assert found <= expected and len(found) >= min(len(expected), limit // 2)
    assert listed(conxp.explain(oracle, limit=None, resume=part, **route)) == everything


@given(any_oracles, routes)
def test_the_generator_yields_everything_once(oracle, route):
    events = list(conxp.iter_explanations(oracle, **route))
    found = [
        [e.explanation.concepts for e in events if e.explanation.kind == kind] for kind in ("axp", "cxp")
    ]
    assert [sorted(kind) for kind in found] == [sorted(kind) for kind in brute_force(oracle)]


@given(any_oracles, st.data(), st.sampled_from(["axp", "cxp"]))
def test_minimum_seeds_find_the_lightest_first(oracle, data, kind):
    weights = np.array(
        data.draw(st.lists(st.sampled_from([0.1, 1, 2.5, 7]), min_size=oracle.n, max_size=oracle.n))
    )
    events = conxp.iter_explanations(oracle, weights=weights, aim=kind)
    costs = [weights[list(e.explanation.concepts)].sum() for e in events if e.explanation.kind == kind]
    expected = brute_force(oracle)[kind == "cxp"]
    assert costs == pytest.approx(sorted(weights[list(s)].sum() for s in expected))


@pytest.mark.parametrize("most_nodes", [maxsat.MOST_NODES, 5])
@pytest.mark.parametrize("scales", [0.1, np.pi ** np.arange(9), 10.0 ** np.arange(-40, 50, 10)])
def test_any_weights_list_everything_lightest_first(scales, most_nodes, monkeypatch):
    """With few nodes allowed, CP-SAT takes over."""
    monkeypatch.setattr(maxsat, "MOST_NODES", most_nodes)
    rng = np.random.default_rng(0)
    votes, weights = rng.integers(3, 16, 9), rng.integers(1, 10, 9) * scales
    oracle = conxp.FunctionOracle(lambda kept: kept @ votes >= 0.6 * votes.sum(), 9)
    events = [event.explanation for event in conxp.iter_explanations(oracle, weights=weights, aim="axp")]
    axps = [found.concepts for found in events if found.kind == "axp"]
    assert set(axps) == brute_force(oracle)[0]
    costs = [weights[list(axp)].sum() for axp in axps]
    assert costs == pytest.approx(sorted(costs), rel=1e-9, abs=0)


@pytest.mark.parametrize("kind", ["axp", "cxp"])
def test_real_weights_find_the_closed_forms_cheapest(kind):
    rng = np.random.default_rng(0)
    head, weights = linear_head(rng.normal(size=(3, 24)), np.array([4.0, 0, 0])), rng.random(24)
    oracle = conxp.head_oracles(rng.normal(size=(1, 24)), np.eye(24), head)[0]
    predicate = conxp.FunctionOracle(conxp.monotone(oracle), 24)
    found = conxp.smallest(predicate, kind, weights=weights, assume_monotone=True)
    assert len(found) > 1 and found.concepts == conxp.smallest(oracle, kind, weights=weights).concepts


@given(families, routes)
def test_saturation_adds_only_true_explanations_and_misses_none(family, route):
    before = conxp.explain_all(family, limit=2, **route)
    after = conxp.saturate(family, before, **route)
    assert after == conxp.explain_all(family, "xpsatenum", limit=2, **route)
    pool = [set().union(*kind) for kind in zip(*map(listed, before), strict=True)]
    for oracle, old, new in zip(family, before, after, strict=True):
        for was, now, true, offered in zip(listed(old), listed(new), brute_force(oracle), pool, strict=True):
            assert was | (offered & true) <= now <= true


@given(linear_families(images=5))
def test_general_saturation_equals_the_closed_form(family):
    before = conxp.explain_all(family, limit=3)
    narrow, kernels, general = (
        list(map(listed, conxp.saturate(family, results, **route)))
        for results, route in [(before, {}), (before, {"table": False}), (before, {"engine": "solver"})]
    )
    assert narrow == kernels == general


@given(families, st.sampled_from(["axp", "cxp"]), st.booleans())
def test_checking_given_sets(family, kind, table):
    sets = every_mask(family.n)
    codes = decider_of(family, Plan(table=table)).judge(np.arange(len(family)), kind, sets)
    for oracle, row, changeable in zip(family, codes, explainable(family), strict=True):
        expected = brute_force(oracle)
        assert {tuple(np.flatnonzero(s)) for s in sets[row > 0]} == expected[kind == "cxp"]
        assert changeable == bool(expected[1])


@given(any_oracles, st.data())
def test_the_monotone_question_and_its_counterexamples(oracle, data):
    sets = every_mask(oracle.n)
    cxps = masks.from_indices(list(brute_force(oracle)[1]), oracle.n)
    safe = conxp.monotone(oracle)(sets)
    assert safe.tolist() == (sets[:, None] & cxps).any(2).all(1).tolist()
    index = data.draw(st.integers(0, len(sets) - 1))
    mask = conxp.refute(oracle, np.flatnonzero(sets[index]))
    assert (mask is None) == safe[index]
    assert mask is None or (mask[sets[index]].all() and not oracle(mask[None])[0])


@pytest.mark.parametrize("options", [{}, {"engine": "solver"}, {"table": False}, {"method": "naive"}])
@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([True], ({()}, set())),
        ([False], (set(), {()})),
        ([False, True], ({(0,)}, {(0,)})),
        ([True, False], (set(), {()})),
        ([True] * 8, ({()}, set())),
    ],
)
def test_empty_constant_and_single_concept_oracles(answers, expected, options):
    result = conxp.explain(table_oracle(np.array(answers)), **options)
    assert listed(result) == expected and result.complete


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_unsatisfiable_formulas_give_their_known_answers(formulas, strategy):
    for clauses, axps, cxps in formulas:
        switches = CNF(from_clauses=clauses).nv + 1 + np.arange(len(clauses))
        solver = Solver(bootstrap_with=[[*c, -int(s)] for c, s in zip(clauses, switches, strict=True)])

        def unsatisfiable(kept, solver=solver, switches=switches):
            return [not solver.solve(switches[row].tolist()) for row in kept]

        oracle = conxp.FunctionOracle(unsatisfiable, len(clauses))
        result = conxp.explain(oracle, limit=None, strategy=strategy, assume_monotone=True)
        assert listed(result) == (axps, cxps)


@pytest.mark.parametrize("strategy", ["maximal", "minimal"])
@pytest.mark.parametrize("graded", [False, True])
def test_long_explanations_equal_the_closed_forms(strategy, graded):
    """Long enough that shrinking settles most members in one batch."""
    weight = np.array([[0.0] * 26, [-1.0] * 13 + [0] * 13, [0] * 13 + [-1.0] * 13])
    oracle = conxp.head_oracles(np.ones((1, 26)), np.eye(26), linear_head(weight, np.array([0, 11.0, 1])))[0]
    question = conxp.monotone(oracle) if graded else conxp.FunctionOracle(conxp.monotone(oracle), 26)
    result = conxp.explain(question, limit=None, strategy=strategy, assume_monotone=True)
    assert listed(result) == listed(conxp.explain(oracle, limit=None))
    assert {*result.axps.sizes} == {14} and {*result.cxps.sizes} == {2, 12}
