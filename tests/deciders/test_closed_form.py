import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import MADE, REAL, OrthoRule, made_problem
from truth import brute_force, every_mask, linear_families, linear_head, listed

import conxp
from conxp.deciders.closed_form.decider import ClosedForm
from conxp.engine import masks
from conxp.engine.results import PROVED


def random_family(n, classes, images=1, seed=0, lead=0.0):
    rng = np.random.default_rng(seed)
    head = linear_head(rng.normal(size=(classes, n)), np.eye(classes)[0] * lead)
    return conxp.head_oracles(rng.normal(size=(images, n)), np.eye(n), head)


@settings(max_examples=300)
@given(linear_families(most=9))
@pytest.mark.parametrize("table", [False, True], ids=["kernels", "narrow"])
def test_complete_enumeration_equals_brute_force(table, family):
    result = conxp.explain(family[0], limit=None, table=table)
    assert listed(result) == brute_force(family[0])
    assert result.complete and result.engine == "closed-form"
    assert {e.guarantee for e in [*result.axps, *result.cxps]} == {"proved"}


@given(family=linear_families(most=9))
def test_complete_enumeration_equals_the_reference(reference, family):
    expected = reference.brute_force(family[0](every_mask(family.n)))
    found = listed(conxp.explain(family[0], limit=None, table=False))
    assert tuple({frozenset(s) for s in kind} for kind in found) == expected


@settings(max_examples=150)
@given(linear_families(most=9), st.integers(0, 20), st.sampled_from(["both", "axp", "cxp"]))
@pytest.mark.parametrize("table", [False, True], ids=["kernels", "narrow"])
def test_a_limit_is_shared_and_keeps_the_shortest(table, family, limit, aim):
    result = conxp.explain(family[0], limit=limit, aim=aim, table=table)
    everything = brute_force(family[0])
    total = sum(map(len, everything))
    assert result.count == min(limit, total)
    assert result.complete == (limit >= total)
    for found, expected in zip((result.axps, result.cxps), everything, strict=True):
        assert {e.concepts for e in found} <= expected
        assert found.sizes.tolist() == sorted(map(len, expected))[: len(found)]
        quota = {"both": limit // 2, found.kind: limit}.get(aim, 0)
        assert len(found) >= min(len(expected), quota)


@pytest.mark.parametrize("seed", range(4))
def test_the_heuristic_path_is_complete_and_in_order(seed):
    """A hundred concepts that can all be erased at once make the exact search run out of its budget."""
    rng = np.random.default_rng(seed)
    core = rng.integers(-9, 10, (4, 13)) * 1000.0
    bias = np.eye(4)[0] * (np.abs(core).sum(1).max() // 4000 * 1000 + 500) - core.sum(1)
    small = conxp.head_oracles(np.ones((1, 13)), np.eye(13), linear_head(core, bias))
    dust = np.zeros((4, 100))
    dust[0], bias[0] = 1, bias[0] - 100
    large = conxp.head_oracles(np.ones((1, 113)), np.eye(113), linear_head(np.hstack([core, dust]), bias))
    result = conxp.explain(large[0], limit=None)
    assert result.complete and listed(result) == brute_force(small[0])


@pytest.mark.parametrize("n", [32, 70, 200])
def test_results_are_distinct_in_a_fixed_order_and_grow_with_the_limit(n):
    family = random_family(n, 6, images=5, lead=n / 10)
    for short, long in zip(conxp.explain_all(family, limit=50), conxp.explain_all(family), strict=True):
        assert all(a <= b for a, b in zip(listed(short), listed(long), strict=True))
        for found in (long.axps, long.cxps):
            assert masks.distinct_in_order(found.bits).tolist() == list(range(len(found)))


def test_the_plain_rule_equals_brute_force():
    problem, sets = made_problem(8, 12, 3, 10), [np.flatnonzero(mask).tolist() for mask in every_mask(8)]
    oracles = conxp.head_oracles(problem.embeddings, problem.concepts, problem.head())
    for x, oracle in zip(problem.embeddings, oracles, strict=True):
        rule = OrthoRule(problem, x)
        accepted = tuple({tuple(s) for s in sets if holds(s)} for holds in (rule.is_axp, rule.is_cxp))
        assert accepted == brute_force(oracle)


@pytest.mark.parametrize("problem", [*MADE, *REAL], indirect=True)
def test_large_problems_pass_the_plain_rule(problem):
    embeddings = problem.embeddings[:: len(problem.embeddings) // 12]
    results = conxp.explain_all(conxp.head_oracles(embeddings, problem.concepts, problem.head()))
    assert any(result.count == 250 for result in results)
    for x, result in zip(embeddings, results, strict=True):
        truth = OrthoRule(problem, x)
        assert result.complete or result.count == 250
        assert all(truth.is_axp(e.concepts) for e in result.axps[::6])
        assert all(truth.is_cxp(e.concepts) for e in result.cxps)
        lacking, greedy = truth.harm.sum(1) - truth.margin, []
        while (lacking >= 0).any():
            gains = np.minimum(truth.harm, lacking.clip(0)[:, None]).sum(0)
            gains[greedy] = -1
            greedy.append(gains.argmax())
            lacking = lacking - truth.harm[:, greedy[-1]]
        assert len(result.axps[0]) <= len(greedy)


@pytest.mark.parametrize("table", [False, True], ids=["kernels", "narrow"])
def test_the_outcomes_are_distinct(table):
    def outcome(bias, **options):
        oracles = conxp.head_oracles([[1.0, 1.0]], np.eye(2), linear_head(np.array([[1.0, 1], [0, 0]]), bias))
        result = conxp.explain(oracles[0], table=table, **options)
        return result.outcome, *listed(result)

    assert outcome(np.array([0.0, 0])) == ("explained", {(0,), (1,)}, {(0, 1)})
    assert outcome(np.array([1.0, 0])) == ("unchangeable", {()}, set())
    assert outcome(np.array([0.0, 2])) == ("already-changed", set(), {()})
    assert outcome(np.array([0.0, 0]), time_limit=0) == ("stopped", set(), set())


@pytest.mark.parametrize("table", [False, True], ids=["kernels", "narrow"])
def test_a_tiny_margin_is_not_lost_to_rounding(table):
    head = linear_head(np.array([[1.0, 1e-3, -1.0], [0, 0, 0]]), np.array([-1e-3 + 1e-12, 0]))
    result = conxp.explain(conxp.head_oracles(np.ones((1, 3)), np.eye(3), head)[0], table=table)
    assert listed(result) == ({(0, 1)}, {(0,), (1,)})


def test_an_endless_enumeration_stops_with_both_kinds(monkeypatch):
    one_round = ClosedForm._round

    def until_time_runs_out(self, rows, limit):
        results, self.clock.deadline = one_round(self, rows, limit), -np.inf
        return results

    monkeypatch.setattr(ClosedForm, "_round", until_time_runs_out)
    result = conxp.explain(random_family(200, 5, lead=30)[0], limit=None)
    assert result.stopped == "time" and not result.complete
    assert min(len(result.axps), len(result.cxps)) > 1000
    assert (result.axps.codes == PROVED).all()


def test_dependent_concepts_are_named():
    concepts = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 1, 0, 0]])
    with pytest.raises(conxp.ConxpError, match="'teal' is a combination of 'blue', 'green'"):
        conxp.head_oracles(
            np.ones((1, 4)), concepts, torch.nn.Linear(4, 2), words=["blue", "red", "green", "teal"]
        )
    with pytest.raises(conxp.ConxpError, match="at most 2 concepts"):
        conxp.head_oracles(np.ones((1, 2)), np.array([[1.0, 0], [0, 1], [1, 2]]), torch.nn.Linear(2, 2))


def test_linearity_is_recognised_by_type():
    class Squashed(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.tanh())

    torch.manual_seed(0)
    plain, hooked = torch.nn.Linear(5, 3), torch.nn.Linear(5, 3)
    hooked.register_forward_hook(lambda module, inputs, output: output.abs())
    stack = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(5, 4), torch.nn.Linear(4, 3))
    heads = [
        (plain, True),
        (stack, True),
        (hooked, False),
        (Squashed(5, 3), False),
        (lambda x: plain(x), False),
    ]
    for head, linear in heads:
        oracle = conxp.head_oracles(5 * torch.randn(1, 5), torch.randn(5, 5), head)[0]
        result = conxp.explain(oracle, limit=None)
        assert (result.engine == "closed-form") == linear
        assert listed(result) == brute_force(oracle)
    assert stack.training and plain.weight.dtype == torch.float32


@settings(max_examples=200)
@given(linear_families(scale=10.0))
def test_ties_that_floats_cannot_hold_exactly_are_still_ties(tenths):
    weight, bias = (array.numpy() * 10 for array in tenths.affine)
    whole = linear_head(weight.round(), bias.round())
    exact = conxp.head_oracles(tenths.embeddings, np.eye(tenths.n), whole)[0]
    narrow, kernels = (listed(conxp.explain(tenths[0], limit=None, table=table)) for table in (True, False))
    assert narrow == kernels == brute_force(tenths[0]) == brute_force(exact)


@pytest.mark.parametrize("hidden", [False, True])
def test_erasing_everything_from_a_head_without_bias_is_a_tie(hidden):
    rng = np.random.default_rng(0)
    head = linear_head(np.vstack([rng.random(6) + 1, rng.random(6)]), np.zeros(2))
    concepts = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    family = conxp.head_oracles(rng.random((100, 6)), concepts, (lambda x: head(x)) if hidden else head)
    assert not family.kept(np.arange(100), np.zeros((100, 6), bool)).any()
    assert {result.outcome for result in conxp.explain_all(family)} == {"explained"}
