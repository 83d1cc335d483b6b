"""Each query against brute force."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import any_oracles, brute_force, every_mask, first, linear_families, linear_head, relu_families

import conxp
from conxp import ConxpError
from conxp.deciders.cheapest import Wanted
from conxp.deciders.hitting_sets import by_hitting_sets
from conxp.deciders.search import Search
from conxp.engine.ledger import Ledger
from conxp.engine.lockstep import Meter
from conxp.engine.plan import Clock, Plan
from conxp.queries import roles

seeds, kinds = st.integers(0, 10**6), st.sampled_from(["axp", "cxp"])
heads = first(st.one_of(linear_families(), linear_families(scale=10.0), relu_families()))


def limits(n, seed):
    """Weights, and concepts to include and to exclude, each given only half of the time."""
    rng = np.random.default_rng(seed)
    order, (weighted, included, excluded) = rng.permutation(n).tolist(), rng.integers(2, size=3)
    weights = rng.integers(1, 9, n) / 4 if weighted else np.ones(n)
    return {"weights": weights, "include": order[:included], "exclude": order[1 : 1 + 2 * excluded]}


def check_best(best, truth, weights, include, exclude):
    allowed = [found for found in truth if {*include} <= {*found} and not {*exclude} & {*found}]
    if not allowed:
        assert (best.status, best.concepts, bool(best)) == ("none", None, False)
        return
    assert best.concepts in allowed and best.optimal and best.guarantee == "proved"
    assert best.cost == best.bound == min(weights[[*found]].sum() for found in allowed)


def real_sized(n=40, classes=10, seed=0):
    rng = np.random.default_rng(seed)
    head = linear_head(rng.normal(size=(classes, n)), np.zeros(classes))
    return conxp.head_oracles(rng.normal(size=(1, n)), np.eye(n), head)[0]


@settings(max_examples=200)
@given(st.one_of(any_oracles, first(linear_families(scale=10.0))), kinds, seeds)
def test_smallest(oracle, kind, seed):
    options = limits(oracle.n, seed)
    check_best(conxp.smallest(oracle, kind, **options), brute_force(oracle)[kind == "cxp"], **options)


@settings(max_examples=150)
@given(any_oracles, kinds, seeds)
def test_smallest_by_hitting_sets(oracle, kind, seed):
    options = limits(oracle.n, seed)
    checks = Search(oracle.family, Plan(), Clock()).checks(oracle.row, Ledger(oracle.n))
    best = by_hitting_sets(
        checks, Meter(oracle.family, Clock()), oracle.row, kind, Wanted.of(oracle.n, **options)
    )
    check_best(best, brute_force(oracle)[kind == "cxp"], **options)


def test_a_large_predicate_is_never_called_optimal_without_a_proof():
    oracle = conxp.FunctionOracle(lambda kept: kept[:, [3, 9]].all(1) | kept[:, [20, 21, 22]].all(1), 40)
    axp, cxp = conxp.smallest(oracle), conxp.smallest(oracle, "cxp")
    assert (axp.concepts, axp.guarantee, axp.status, axp.bound) == ((3, 9), "tested", "best-found", 2)
    assert (len(cxp), cxp.guarantee, cxp.optimal) == (2, "proved", True)
    assumed = conxp.smallest(oracle, assume_monotone=True, exclude=[9])
    assert (assumed.concepts, assumed.guarantee, assumed.optimal) == ((20, 21, 22), "assumed", True)


def test_with_no_time_the_answer_is_true_and_the_bound_valid():
    oracle = real_sized()
    hurried, best = conxp.smallest(oracle, time_limit=0), conxp.smallest(oracle)
    assert hurried.status == "best-found" and hurried.bound <= best.cost <= hurried.cost and best.optimal
    assert conxp.diagnose(oracle, "axp", hurried).guarantee == "proved"
    opaque = conxp.FunctionOracle(oracle, oracle.n)
    assert conxp.smallest(opaque, time_limit=0).status == conxp.smallest(opaque, "cxp", 0).status == "unknown"
    assert conxp.counterfactual(oracle, (oracle.family.predictions[0] + 1) % 10, 0).status == "unknown"


def test_weights_that_nearly_tie_are_decided_as_the_enumerator_decides_them():
    oracle = conxp.head_oracles(
        np.full((1, 30), 0.1), np.eye(30), linear_head([[1.0] * 30, [0.0] * 30], [0, 1.5])
    )[0]
    assert len(conxp.smallest(oracle)) == len(conxp.explain(oracle, limit=2).axps[0])


def all_logits(oracle):
    erased = every_mask(oracle.n)
    return erased, oracle.family.logits(np.full(len(erased), oracle.row), ~erased)


def another_class(oracle, seed):
    own = oracle.family.predictions[oracle.row]
    return own, (own + 1 + seed % (oracle.family.rivals - 1)) % oracle.family.rivals


@given(heads, kinds, seeds)
def test_against_one_rival(oracle, kind, seed):
    (own, rival), (_, logits) = another_class(oracle, seed), all_logits(oracle)
    ahead = (logits[:, own] > logits[:, rival] + 1e-9)[::-1]
    truth = brute_force(conxp.FunctionOracle(lambda kept: ahead[kept @ (1 << np.arange(oracle.n))], oracle.n))
    duel, options = conxp.against(oracle, rival), limits(oracle.n, seed)
    assert (duel.family.linear is None) == (oracle.family.linear is None)
    assert {found.concepts for found in conxp.explain(duel, limit=None).of(kind)} == truth[kind == "cxp"]
    check_best(conxp.smallest(duel, kind, **options), truth[kind == "cxp"], **options)


@settings(max_examples=120)
@given(heads, seeds)
def test_counterfactual(oracle, seed):
    (_, target), (erased, logits) = another_class(oracle, seed), all_logits(oracle)
    wins = logits[:, target] > np.delete(logits, target, 1).max(1) + 1e-9
    options = limits(oracle.n, seed)
    truth = [tuple(np.flatnonzero(members).tolist()) for members in erased[wins]]
    check_best(conxp.counterfactual(oracle, target, **options), truth, **options)


def test_overtaking_the_answer_is_not_becoming_it():
    head = linear_head([[3.0, 0], [0, 0], [0, 2]], [0.0, 1, 0])
    oracle = conxp.head_oracles(np.ones((1, 2)), np.eye(2), head)[0]
    assert conxp.smallest(conxp.against(oracle, 1), "cxp").concepts == (0,)
    assert conxp.counterfactual(oracle, 1).concepts == (0, 1)


def test_an_opaque_head_gets_a_real_counterfactual_and_a_valid_bound():
    oracle = real_sized(classes=4)
    family = oracle.family
    opaque = conxp.head_oracles(family.embeddings, torch.eye(40), lambda x: family.head(x))[0]
    target = int(family.logits([0], np.ones((1, 40), bool)).argmin())
    best, found = conxp.counterfactual(oracle, target), conxp.counterfactual(opaque, target)
    assert found.bound <= best.cost <= found.cost
    assert family.logits([0], ~np.isin(range(40), found.concepts)[None]).argmax() == target


@given(any_oracles)
def test_relevance_and_attribution(oracle):
    axps, cxps = brute_force(oracle)
    counts = np.array([sum(j in axp for axp in axps) for j in range(oracle.n)])
    found, shares = conxp.relevance(oracle), conxp.attribution(oracle)
    assert list(found.relevant) == np.flatnonzero(counts).tolist() and not found.undecided
    assert list(found.irrelevant) == np.flatnonzero(counts == 0).tolist()
    assert list(found.necessary) == np.flatnonzero((counts == len(axps)) & (counts > 0)).tolist()
    for concept, witness in found.witnesses.items():
        assert concept in witness.concepts and witness.concepts in (axps if witness.kind == "axp" else cxps)
    assert shares.exact and shares.axps == len(axps) and np.allclose(shares.shares * len(axps), counts)
    weighted = [sum(1 / len(axp) for axp in axps if j in axp) for j in range(oracle.n)]
    assert np.allclose(shares.weighted * len(axps), weighted)


@given(heads)
def test_relevance_where_the_listing_settles_nothing(oracle):
    axps, cxps = brute_force(oracle)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            roles, "explain", lambda *_, **__: replace(conxp.explain(oracle, limit=0), stopped="limit")
        )
        found = conxp.relevance(oracle)
    assert {*found.relevant} == {j for axp in axps for j in axp} and not found.undecided
    assert all(j in witness.concepts and witness.concepts in cxps for j, witness in found.witnesses.items())


def test_attribution_from_part_of_the_axps_says_so():
    found = conxp.attribution(real_sized(), limit=50)
    assert (found.exact, found.axps) == (False, 50)


@given(any_oracles, st.sampled_from([0.6, 0.95]))
def test_probable_axps_of_small_oracles_are_exact(oracle, delta):
    masks, found = every_mask(oracle.n), conxp.probable_axp(oracle, delta)

    def truth(concepts):
        return oracle(masks[masks[:, list(concepts)].all(1)]).mean()

    assert found.precision.exact and found.precision.low == truth(found.concepts)
    assert found.met == (truth(found.concepts) >= delta) and (found.met or not oracle(masks[-1:])[0])
    assert not found.met or all(truth({*found.concepts} - {j}) < delta for j in found.concepts)


def test_the_confidence_bound_of_probable_axps_holds():
    from scipy.stats import binom

    oracle, misses = conxp.FunctionOracle(lambda kept: kept.sum(1) >= 17, 40), 0
    for seed in range(60):
        found = conxp.probable_axp(oracle, 0.9, samples=400, confidence=0.8, seed=seed)
        assert found.met and len(found) < 17 and not found.precision.exact
        misses += binom.sf(16 - len(found), 40 - len(found), 0.5) < found.precision.low
    assert misses <= 12


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda o: conxp.smallest(o, "both"), "kind must be"),
        (lambda o: conxp.smallest(o, include=[1], exclude=[1]), "both included and excluded"),
        (lambda o: conxp.smallest(o, include=[40]), "from 0 to 39"),
        (lambda o: conxp.smallest(o, exclude=["fog"]), "are numbered"),
        (lambda o: conxp.smallest(o, weights=[1, 2]), "each of the 40"),
        (lambda o: conxp.smallest(o, weights=np.zeros(40)), "positive"),
        (lambda o: conxp.smallest(o, time_limit=-1), "time_limit"),
        (lambda o: conxp.smallest(o.family), "one oracle"),
        (lambda o: conxp.against(o, o.family.predictions[0]), "predicted class itself"),
        (lambda o: conxp.counterfactual(o, 10), "from 0 to 9"),
        (lambda o: conxp.counterfactual(conxp.FunctionOracle(o, 40), 1), "about classes"),
        (lambda o: conxp.probable_axp(o, 95), "such as 0.95"),
        (lambda o: conxp.probable_axp(o, 0.9999), "at least 36,887 samples"),
        (lambda o: conxp.to_wcnf(conxp.FunctionOracle(o, 40)), "linear head"),
    ],
)
def test_bad_questions_name_the_cause(ask, message):
    with pytest.raises(ConxpError, match=message):
        ask(real_sized())
