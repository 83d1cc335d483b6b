"""An enumerator from outside the package, as `method`."""

import numpy as np
import pytest
from hypothesis import given
from truth import any_oracles, brute_force, every_mask, listed

import conxp
from conxp.deciders import decider_of


def deletion(oracle, budget):
    kept = np.ones(oracle.n, bool)
    for concept in range(oracle.n):
        kept[concept] = False
        kept[concept] = not oracle(kept[None])[0]
    yield "axp", np.flatnonzero(kept)


def everything(oracle, budget):
    for members in every_mask(oracle.n):
        yield from (("axp", members), ("cxp", members))


def two_of(n):
    return conxp.FunctionOracle(lambda kept: kept[:, :3].sum(1) > 1, n)


@given(any_oracles)
def test_of_all_possible_claims_just_the_true_ones_are_listed(oracle):
    with pytest.warns(UserWarning, match="did not hold"):
        result = conxp.explain(oracle, everything, None)
    assert listed(result) == brute_force(oracle) and result.complete
    assert {each.guarantee for each in (*result.axps, *result.cxps)} == {"proved"}
    assert result.engine == decider_of(oracle.family).name


@pytest.mark.parametrize(
    ("n", "assumed", "guarantee"), [(5, False, "proved"), (20, False, "tested"), (20, True, "assumed")]
)
def test_a_claim_earns_the_deciders_guarantee_and_no_more(n, assumed, guarantee):
    result = conxp.explain(two_of(n), deletion, assume_monotone=assumed)
    assert [(axp.concepts, axp.guarantee) for axp in result.axps] == [((1, 2), guarantee)]
    assert result.calls == n and result.stopped == "limit" and not result.complete


def test_it_is_asked_the_monotone_question():
    oracle = conxp.FunctionOracle(lambda kept: kept[:, 0] == kept[:, 1], 2)
    assert listed(conxp.explain(oracle, deletion)) == ({(0, 1)}, set())


def test_its_results_resume_and_keep_to_the_limit():
    oracle = two_of(5)
    first = conxp.explain(oracle, deletion)
    assert listed(conxp.explain(oracle, resume=first)) == brute_force(oracle)
    pairs = [("cxp", [0, 1]), ("cxp", [0, 2]), ("cxp", [1, 2])]
    more = conxp.explain(oracle, lambda oracle, budget: pairs, 2, resume=first)
    assert listed(more) == ({(1, 2)}, {(0, 1)})


@pytest.mark.parametrize("stop", ["time", "interrupt"])
def test_a_stop_keeps_what_was_yielded(stop):
    def endless(oracle, budget):
        yield "axp", [0, 1]
        while stop == "time":
            oracle(np.ones((1, oracle.n), bool))
        raise KeyboardInterrupt

    result = conxp.explain(two_of(5), endless, time_limit=1 if stop == "time" else None)
    assert result.stopped == stop and listed(result) == ({(0, 1)}, set())


@pytest.mark.parametrize("answer", [None, [("mus", [0])], [("axp", [7])], ["axp"]])
def test_what_is_no_claim_is_named(answer):
    with pytest.raises(conxp.ConxpError, match="The enumerator"):
        conxp.explain(two_of(5), lambda oracle, budget: answer)
