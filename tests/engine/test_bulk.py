"""The compiled XpEnum, for oracles that are monotone or assumed to be."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from truth import brute_force, linear_families, linear_head, listed, monotone_oracles, relu_head, truth_tables

import conxp
from conxp.deciders.search import Search
from conxp.engine.compiled import bulk

aims = st.sampled_from(["both", "axp", "cxp"])


def at_least(least, n):
    return conxp.FunctionOracle(lambda kept: kept.sum(1) >= least, n, deterministic=True)


@given(monotone_oracles(most=9), st.sampled_from([63, 64, 65, 128, 200]), aims, st.integers(0, 99))
def test_concepts_scattered_over_several_words_equal_brute_force(small, n, aim, seed):
    places = np.sort(np.random.default_rng(seed).permutation(n)[: small.n])
    places[-1:] = n - 1
    wide = conxp.FunctionOracle(lambda kept: small(kept[:, places]), n)
    result = conxp.explain(wide, limit=None, assume_monotone=True, aim=aim)
    expected = tuple({tuple(places[list(s)].tolist()) for s in kind} for kind in brute_force(small))
    assert listed(result) == expected and result.complete


@given(linear_families(most=10, images=5), st.sampled_from([1, 3, 256]), st.integers(0, 20), aims)
def test_the_solver_finishes_what_the_compiled_search_cannot(family, deepest, limit, aim):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "DEEPEST", deepest)
        patch.setattr(bulk, "MOST_IMAGES", 2)
        patch.setattr(bulk, "REMEMBERED", 4)
        parts = conxp.explain_all(family, limit=limit, engine="solver", aim=aim)
        wholes = conxp.explain_all(family, limit=None, engine="solver", aim=aim, resume=parts)
        events = list(conxp.iter_explanations(family[0], engine="solver", aim=aim))
    assert len(events) == wholes[0].count
    assert {event.explanation for event in events} == {*wholes[0].axps, *wholes[0].cxps}
    for oracle, part, whole in zip(family, parts, wholes, strict=True):
        everything = brute_force(oracle)
        assert listed(whole) == everything and whole.complete
        assert part.count == min(limit, whole.count) and part.complete == (listed(part) == everything)
        assert all(found <= true for found, true in zip(listed(part), everything, strict=True))


def test_an_image_that_waits_for_the_solver_is_not_complete(monkeypatch):
    def late(self, *arguments):
        self.clock.stopped = "time"
        return collect(self, *arguments)

    collect = Search._collect
    monkeypatch.setattr(bulk, "DEEPEST", 1)
    monkeypatch.setattr(Search, "_collect", late)
    monkeypatch.setattr(Search, "width", 1)
    results = conxp.explain_all([at_least(3, 6)] * 3, limit=None, assume_monotone=True)
    assert [result.stopped for result in results] == ["time"] * 3


def test_images_with_few_and_with_thousands_equal_the_closed_form():
    """The first to end are read early, so that the room that the others need is not kept for them too."""
    rng = np.random.default_rng(0)
    embeddings = rng.uniform(1, 2, (6, 16)) * (np.arange(16) < [[3], [16], [6], [14], [1], [11]])
    embeddings = np.c_[embeddings, embeddings.sum(1) * 0.45]
    head = linear_head(np.array([[1.0] * 16 + [0], [0] * 16 + [1]]), np.zeros(2))
    family = conxp.head_oracles(embeddings, np.eye(16, 17), head)
    results, expected = (conxp.explain_all(family, limit=None, engine=e) for e in ("solver", "closed-form"))
    assert [(r.axps, r.cxps, r.complete) for r in results] == [(r.axps, r.cxps, True) for r in expected]
    assert results[1].count > 10_000 and results[4].count == 2


@given(truth_tables(most=9), aims)
def test_a_wrong_assumption_still_lists_only_sets_that_passed_their_check(oracle, aim):
    result = conxp.explain(oracle, limit=None, assume_monotone=True, aim=aim)
    assert listed(result) and result.complete
    assert oracle(result.axps.masks()).all() and not oracle(~result.cxps.masks()).any()


def test_an_image_gets_the_same_alone_as_among_others():
    rng = np.random.default_rng(0)
    family = conxp.head_oracles(rng.normal(size=(20, 96)), rng.normal(size=(80, 96)), relu_head(96, 16, 4, 0))
    together = conxp.explain_all(family, limit=40, assume_monotone=True)
    assert together == [conxp.explain(oracle, limit=40, assume_monotone=True) for oracle in family]
    assert any(result.count == 40 for result in together)


def test_one_image_fills_batches_yet_a_small_limit_costs_few_calls():
    many, few = (conxp.explain(at_least(10, 40), limit=limit, assume_monotone=True) for limit in (1000, 2))
    assert many.calls > 30 * many.batches and few.count == 2 and few.calls < 2 * 40
    everything = conxp.explain(at_least(5, 11), limit=None, assume_monotone=True)
    assert listed(everything) == (set(combinations(range(11), 5)), set(combinations(range(11), 7)))
    assert everything.calls < 2 * everything.count


def test_resuming_from_tested_axps_keeps_their_doubt_and_their_witnesses():
    oracle = conxp.FunctionOracle(lambda kept: kept[:, :2].all(1) | kept[:, 2:4].all(1), 17)
    tested = conxp.explain(oracle, limit=4)
    assert {axp.guarantee for axp in tested.axps} == {"tested"} and tested.flips
    resumed = conxp.explain(oracle, limit=None, assume_monotone=True, resume=tested)
    assert (resumed.count, resumed.stopped, resumed.complete) == (6, None, False)
    assert (resumed.shortest_through, resumed.flips) == (0, tested.flips)
