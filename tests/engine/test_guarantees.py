"""Past the table and the closed form: what `tested` and `proved` claim."""

import numpy as np
import pytest
from problems import OrthoRule
from truth import brute_force, listed, relu_head

import conxp
from conxp.deciders import decider_of
from conxp.engine import lockstep, masks
from conxp.engine.counterexamples.walks import walk
from conxp.engine.plan import Clock


def needle(n, hidden):
    """Erasing 0 flips, and so does erasing exactly `hidden`, which no search is likely to hit."""
    secret = ~np.isin(np.arange(n), hidden)
    return conxp.FunctionOracle(lambda masks: masks[:, 0] & ~(masks == secret).all(1), n)


def needle_beside_a_pair(hidden):
    """Keeping 0, or both 1 and 2, suffices but for one erasure."""
    secret = ~np.isin(np.arange(12), hidden)
    return conxp.FunctionOracle(lambda m: (m[:, 0] | m[:, 1] & m[:, 2]) & ~(m == secret).all(1), 12)


def replay(events):
    standing = set()
    for event in events:
        assert (event.explanation in standing) == event.retracted
        standing ^= {event.explanation}
    return standing


@pytest.mark.parametrize("n", [32, 150])
@pytest.mark.parametrize("problem", ["made-150", "cifar10-clip"], indirect=True)
def test_a_hidden_linear_head(problem, n):
    problem = problem._replace(concepts=problem.concepts[:n])
    head, embeddings = problem.head(), problem.embeddings[::400][:6]
    results = conxp.explain_all(conxp.head_oracles(embeddings, problem.concepts, lambda x: head(x)), limit=24)
    assert any(e.guarantee == "tested" for result in results for e in result.axps)
    for x, result in zip(embeddings, results, strict=True):
        truth = OrthoRule(problem, x)
        assert all(truth.is_axp(e.concepts) for e in result.axps)
        assert all(truth.is_cxp(e.concepts) for e in result.cxps if e.guarantee == "proved")
        assert all(e.guarantee == "proved" for e in result.cxps if len(e) <= 10)


def hidden_thresholds(n, seed):
    """Five rivals that are alike, as a predicate; and whether each set of kept concepts truly suffices."""
    rng = np.random.default_rng(seed)
    drops = (rng.normal(size=(5, n)) + rng.normal(size=n)) * rng.normal(size=n)
    margins = drops.clip(0).sum(1) * rng.uniform(0.3, 0.5, 5)
    oracle = conxp.FunctionOracle(lambda kept: (~kept @ drops.T < margins).all(1), n)
    return oracle, lambda kept: (~kept @ drops.clip(0).T < margins).all(1)


@pytest.mark.parametrize(("n", "images"), [(32, 2), (64, 2), (150, 1)])
def test_a_yes_or_no_oracle_gives_true_axps(n, images):
    true = []
    for seed in range(images):
        oracle, suffices = hidden_thresholds(n, seed)
        true += suffices(conxp.explain(oracle, limit=16).axps.masks()).tolist()
    assert len(true) == 8 * images and all(true)


def test_refute_finds_the_one_flip_that_sampling_cannot():
    oracle, suffices = hidden_thresholds(64, 0)
    kept = np.ones(64, bool)
    for concept in range(64):  # down to an AXp
        kept[concept] = False
        kept[concept] = not suffices(kept[None])[0]
    assert conxp.refute(oracle, kept) is None
    for concept in np.flatnonzero(kept)[:4]:
        assert conxp.refute(oracle, kept & (np.arange(64) != concept)) is not None


@pytest.mark.parametrize("seed", range(3))
def test_walks_find_the_one_flip_in_a_fold_that_no_plane_fits(seed):
    """Two balls of flips. The larger needs concept 0 or 1 erased; the other shrinks to a point without 2."""
    rng = np.random.default_rng(seed)
    decoy, target, weights = *(rng.random((2, 48)) < 0.5), rng.uniform(0.2, 1.8, 48)

    def keeps(kept):
        far, farther = (
            ((kept[:, 3:] != center) * weights).reshape(-1, 4, 12).sum(2).max(1) for center in (target, decoy)
        )
        return (far > 3 * ~kept[:, 2]) & (kept[:, :2].all(1) | (farther > 5))

    known = np.array([[1, 0, 0, *~decoy], [0, 1, 0, *~decoy], [0, 0, 1, *~target]], bool)
    known[2, 3 + np.argsort(weights)[:4]] ^= True
    assert not keeps(~known).any()
    found = []

    def task():
        found.extend((yield from walk(np.arange(51) > 2, known, 1, rng)))

    lockstep.run(lockstep.Meter(conxp.FunctionOracle(keeps, 51).family, Clock()), [(0, task())], 1)
    assert set(found) == {masks.to_int(np.append([False] * 3, ~target))}


@pytest.mark.parametrize("method", ["xpenum", "xpsatenum", "naive"])
def test_a_relu_head_without_its_table(method):
    rng = np.random.default_rng(1)
    head = relu_head(20, 32, 4, 1)
    family = conxp.head_oracles(rng.normal(size=(4, 20)), rng.normal(size=(14, 20)), lambda x: head(x))
    results = conxp.explain_all(family, method, limit=30, depth=3, table=False)
    for oracle, result in zip(family, results, strict=True):
        for found, true in zip(
            (result.axps, result.cxps), listed(conxp.explain(oracle, limit=None)), strict=True
        ):
            assert all(e.concepts in true for e in found if e.guarantee == "proved")
            assert sum(e.concepts in true for e in found) >= 0.9 * len(found)
        assert not oracle(~result.cxps.masks()).any()
        assert (result.axps.masks()[:, None] & result.cxps.masks()).any(2).all()


def test_a_later_flip_retracts_and_the_generator_says_so():
    """The first search cannot see the flip, as this oracle shows it only from the second explanation on."""
    n, awake = 24, []

    def kept(masks):
        both_gone = ~masks[:, 1] & ~masks[:, 2]
        return masks[:, [0, 3]].any(1) & ~(both_gone & bool(awake))

    events = []
    for event in conxp.iter_explanations(conxp.FunctionOracle(kept, n)):
        events.append(event)
        awake += [True] * (event.explanation.kind == "axp")
    assert any(event.retracted for event in events)
    standing = {(e.kind, e.concepts) for e in replay(events)}
    assert standing == {("cxp", (0, 3)), ("cxp", (1, 2))} | {
        ("axp", s) for s in [(0, 1), (0, 2), (1, 3), (2, 3)]
    }


def test_saturation_retracts_what_a_candidate_refutes():
    n, hidden = 40, tuple(range(5, 25))
    blind = needle(n, hidden)
    sighted = conxp.FunctionOracle(lambda masks: masks[:, hidden].any(1), n)
    before = conxp.explain_all([blind, sighted])
    assert listed(before[0]) == ({(0,)}, {(0,)}) and not before[0].complete
    after = conxp.saturate([blind, sighted], before)[0]
    assert listed(after) == (set(), {(0,), hidden}) and after.stopped
    assert listed(conxp.explain(blind, resume=after))[0] == {(0, j) for j in hidden}


def test_a_smaller_flip_replaces_the_cxp_that_contains_it():
    n, outer, inner = 40, np.arange(30), np.arange(0, 30, 2)
    exactly = ~np.isin(np.arange(n), inner)
    blind = conxp.FunctionOracle(lambda masks: masks[:, outer].any(1) & ~(masks == exactly).all(1), n)
    sighted = conxp.FunctionOracle(lambda masks: masks[:, inner].any(1), n)
    before = conxp.explain_all([blind, sighted])
    assert [(e.concepts, e.guarantee) for e in before[0].cxps] == [(tuple(outer), "tested")]
    after = conxp.saturate([blind, sighted], before)[0]
    assert listed(after) == ({(j,) for j in inner}, {tuple(inner)})


def test_checking_given_sets_by_search():
    oracle = conxp.FunctionOracle(lambda masks: masks[:, 0] & masks[:, 1:3].any(1), 20)
    sets = np.zeros((4, 20), bool)
    sets[0, :2] = sets[1, :3] = sets[2, 0] = sets[3, 1:3] = True
    assert decider_of(oracle.family).judge(np.arange(1), "axp", sets).tolist() == [[2, 0, 0, 0]]
    assert decider_of(oracle.family).judge(np.arange(1), "cxp", sets).tolist() == [[0, 0, 3, 3]]
    assert conxp.monotone(oracle)(sets).tolist() == [True, True, False, False]


def test_assumed_results_become_proved_only_by_being_checked():
    rng = np.random.default_rng(0)
    family = conxp.head_oracles(3 * rng.normal(size=(4, 8)), np.eye(8), relu_head(8, 8, 3, 0))
    assumed = conxp.explain_all(family, assume_monotone=True)
    assert {e.guarantee for r in conxp.saturate(family, assumed) for e in r.axps} == {"assumed"}
    for oracle, result in zip(family, conxp.saturate(family, assumed, assume_monotone=False), strict=True):
        assert all(found <= true for found, true in zip(listed(result), brute_force(oracle), strict=True))
    with pytest.raises(conxp.ConxpError, match="assume_monotone=True"):
        conxp.explain_all(family, resume=assumed)


@pytest.mark.parametrize("hidden", [(3, 4, 5, 6, 7), (3, 5, 7, 9, 11), (4, 5, 8, 9, 10)])
def test_naive_proves_no_superset_of_what_a_false_axp_hid(hidden):
    """{0} survives the search, so no pair with it is tried. Proving {1, 2} then finds the needle."""
    result = conxp.explain(needle_beside_a_pair(hidden), "naive", depth=3, table=False)
    assert listed(result)[0] == {(0, j) for j in hidden} | {(1, 2, j) for j in hidden}
    assert {axp.guarantee for axp in result.axps} == {"proved"}


def test_a_resumed_search_remembers_the_witnesses_of_proved_axps():
    oracle = needle_beside_a_pair((3, 4, 5, 6, 7))
    first = conxp.explain(oracle, "naive", limit=3, aim="axp", table=False)
    assert [axp.guarantee for axp in first.axps] == ["proved"] * 3 and first.stopped == "limit"
    resumed = conxp.explain(oracle, "naive", depth=1, resume=first, table=False)
    assert resumed.axps == first.axps  # without {0}, which each of them shows to be false
