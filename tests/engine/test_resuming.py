"""Handing results back, to resume or to saturate."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from truth import brute_force, every_mask, linear_head, listed

import conxp
from conxp.deciders.dispatch import advance
from conxp.engine import saturation
from conxp.engine.oracle import by_family
from conxp.engine.plan import Clock, Plan


def linear_family():
    rng = np.random.default_rng(0)
    return conxp.head_oracles(
        rng.normal(size=(6, 30)), np.eye(30), linear_head(rng.normal(size=(4, 30)), np.zeros(4))
    )


def test_an_exact_decider_believes_nothing_that_was_only_tested():
    hole = np.arange(16) % 2 == 0
    oracle = conxp.FunctionOracle(lambda m: (m[:, 0] | m[:, 2]) & ~(m == hole).all(1), 16)
    tested, truth = conxp.explain(oracle, table=False), conxp.explain(oracle, limit=None)
    assert (0,) in listed(tested)[0] - listed(truth)[0] and tested.shortest_through == 0
    for options in ({}, {"strategy": "minimal"}):
        assert listed(conxp.explain(oracle, resume=tested, **options)) == listed(truth)
        events = list(conxp.iter_explanations(oracle, resume=tested, **options))
        assert {e.explanation for e in events if e.retracted} == set(tested.axps)
        assert {e.explanation for e in events if not e.retracted} | set(tested.cxps) == {
            *truth.axps,
            *truth.cxps,
        }
    assert listed(conxp.saturate([oracle, oracle], [tested, truth])[0]) == listed(truth)


def test_results_in_another_order_are_refused():
    family = linear_family()
    results = conxp.explain_all(family)[::-1]
    with pytest.raises(conxp.ConxpError, match="Result 0 does not explain"):
        conxp.saturate(family, results)
    with pytest.raises(conxp.ConxpError, match="Result 0 does not explain"):
        conxp.explain_all(family, resume=results)
    with pytest.raises(conxp.ConxpError, match="one result for one oracle"):
        conxp.explain(family[0], resume=results)


@pytest.mark.parametrize("options", [{}, {"engine": "solver"}, {"table": False}])
def test_another_oracles_result_is_decided_again(options):
    """Each of its sets passes a single check on the second oracle, but {0, 1} is not minimal there."""
    first = conxp.FunctionOracle(lambda kept: kept[:, 0] & kept[:, 1] | kept[:, 2] & kept[:, 3], 6)
    second = conxp.FunctionOracle(lambda kept: kept[:, 0] | kept[:, 2] & kept[:, 3], 6)
    foreign, truth = conxp.explain(first, limit=2, aim="axp"), brute_force(second)
    for given in foreign, replace(foreign, stopped=None), replace(foreign, origin=0):
        assert listed(conxp.explain(second, resume=given, **options)) == truth
        assert listed(conxp.saturate([second], [given], **options)[0])[0] <= truth[0]
        events = list(conxp.iter_explanations(second, resume=given, **options))
        assert [event.explanation.concepts for event in events if event.retracted] == [(0, 1)]


def test_another_oracles_half_filled_table_is_not_used():
    first, second = (conxp.FunctionOracle(lambda kept, j=j: kept[:, j], 4) for j in (0, 1))
    begun = replace(conxp.explain(first, time_limit=0), answers=first(every_mask(4)[:8]))
    assert listed(conxp.explain(second, resume=begun)) == brute_force(second)


def test_an_oracles_own_result_is_not_decided_again():
    asked = []
    oracle = conxp.FunctionOracle(lambda m: asked.append(len(m)) or m[:, 0], 12, deterministic=True)
    result = conxp.explain(oracle)
    asked.clear()
    assert conxp.explain(oracle, resume=result) == result and sum(asked) == result.count


@pytest.mark.parametrize("engine", ["auto", "solver"])
def test_going_on_from_a_table_without_it_lists_nothing_false(engine):
    hole = np.arange(16) % 2 == 0
    oracle = conxp.FunctionOracle(lambda m: (m[:, 0] | m[:, 2]) & ~(m == hole).all(1), 16)
    part, truth = conxp.explain(oracle, limit=2, aim="axp", engine=engine), conxp.explain(oracle, limit=None)
    assert listed(conxp.explain(oracle, resume=part, table=False)) == listed(truth)
    events = conxp.iter_explanations(oracle, resume=part, table=False)
    assert {event.explanation for event in events} == {*truth.axps, *truth.cxps} - {*part.axps, *part.cxps}


def test_the_results_of_a_loaded_run_resume(tmp_path):
    old = conxp.load_run(Path(__file__).parents[1] / "data" / "run-v1")
    new = replace(old, behaviors=tuple(old.explain(b, b.vocabulary, limit=2) for b in old.behaviors))
    new.save(tmp_path / "run")
    for run in old, conxp.load_run(tmp_path / "run"):
        for behavior in run.behaviors:
            oracles = run.oracles(behavior)
            resumed = conxp.explain_all(oracles, limit=None, resume=behavior.results)
            assert list(map(listed, resumed)) == list(map(brute_force, oracles))
            saturated = conxp.saturate(oracles, behavior.results)
            assert [r.complete for r in saturated] == [r.complete for r in behavior.results]


@pytest.mark.parametrize("engine", ["auto", "solver"])
def test_resuming_loses_nothing_and_respects_the_limit(engine):
    oracle = linear_family()[0]
    axps_only = conxp.explain(oracle, limit=20, aim="axp", engine=engine)
    assert conxp.explain(oracle, limit=5, resume=axps_only, engine=engine) == axps_only
    more = conxp.explain(oracle, limit=30, aim="cxp", resume=axps_only, engine=engine)
    assert more.axps == axps_only.axps and len(more.cxps) == 10


def test_a_table_goes_on_from_where_it_was_interrupted():
    asked = []

    def fitful(masks):
        asked.append(len(masks))
        if len(asked) % 3 == 0:
            raise KeyboardInterrupt
        return masks[:, :3].sum(1) > 1

    oracle, result = conxp.FunctionOracle(fitful, 10, deterministic=True), None
    for _ in range(1 << 10):
        result = conxp.explain(oracle, resume=result)
        if result.complete:
            break
    assert listed(result) == brute_force(conxp.FunctionOracle(lambda masks: masks[:, :3].sum(1) > 1, 10))
    assert result.calls == 1 << 10


def test_ctrl_c_between_enumeration_and_saturation_keeps_the_results(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    family = linear_family()
    monkeypatch.setattr(saturation, "shared_sets", interrupted)
    results = conxp.explain_all(family, "xpsatenum", limit=10)
    assert list(map(listed, results)) == list(map(listed, conxp.explain_all(family, limit=10)))
    assert {result.stopped for result in results} == {"interrupt"}


def test_a_stop_during_saturation_leaves_complete_results_complete():
    armed = []

    def head(embeddings):
        if armed:
            raise KeyboardInterrupt
        return embeddings[:, :3]

    family = conxp.head_oracles(np.tile([3.0, 2, 1, 1], (12, 1)), np.eye(4), head)
    options = {"assume_monotone": True, "engine": "solver"}
    results = conxp.explain_all(family[:6], limit=1, **options) + conxp.explain_all(family[6:], **options)
    assert [result.complete for result in results] == [False] * 6 + [True] * 6
    pool = saturation.shared_sets(results, Clock())
    armed.append(True)
    after = advance(by_family(family), results, Plan(assume_monotone=True), Clock(), pool)
    assert [result.stopped for result in after] == ["interrupt"] * 6 + [None] * 6


def test_xpsatenum_refuses_unlike_oracles_before_it_asks_them_anything():
    oracles = [conxp.FunctionOracle(lambda masks: 1 / 0, n) for n in (2, 3)]
    with pytest.raises(conxp.ConxpError, match="same concepts"):
        conxp.explain_all(oracles, "xpsatenum")
