"""Heads of whole numbers, rescaled and with classes ruled out, against tables in exact integers."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import brute_force, every_mask, linear_head, listed, relu_head, table_oracle

import conxp

RULED_OUT = [-1e9, -1e12, -1e18, torch.finfo(torch.float32).min, -1e300, -np.inf]
ROUTES = [{}, {"engine": "solver"}, {"table": False}, {"strategy": "minimum"}]


@st.composite
def rescaled(draw):
    """Three images' oracles, and their exact logits under every mask. No scale changes any answer."""
    n, classes = draw(st.integers(1, 6)), draw(st.integers(2, 4))
    rng, form = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.sampled_from(FORMS))
    span = draw(st.sampled_from([2, 1000]))
    weight, bias = rng.integers(-span, span + 1, (classes, n)), rng.integers(-span, span + 1, classes)
    embeddings = rng.integers(-2, 4, (3, n))
    exact = (embeddings[:, None] * every_mask(n)) @ weight.T + bias

    # Only where the terms are in sight can a tie be told from rounding, so other heads are scaled exactly.
    base = 10.0 if form is linear else 2.0
    features, concepts = base ** rng.integers(-12, 13, (2, n))
    whole = base ** draw(st.sampled_from([-30, -8, 0, 8, 20]))
    weight, bias = weight * whole / features, bias * whole
    if (out := draw(st.sampled_from([None, *RULED_OUT]))) is not None:
        weight, bias = np.vstack([weight, weight[0]]), np.append(bias, out * max(whole, 1))
    head = form(linear_head(weight, bias))
    oracles = conxp.head_oracles(
        embeddings * features, np.diag(concepts), head, predictions=exact[:, -1].argmax(1)
    )
    return oracles, exact


def linear(head):
    return head


def hidden(head):
    return lambda x: head(x)


def with_relu(head):
    both = np.vstack([np.eye(head.in_features), -np.eye(head.in_features)])
    last = linear_head(head.weight.numpy() @ both.T, head.bias.numpy())
    return torch.nn.Sequential(linear_head(both, np.zeros(len(both))), torch.nn.ReLU(), last)


FORMS = [linear, linear, hidden, with_relu]


def leads(logits, leader):
    return logits[:, leader] > np.delete(logits, leader, 1).max(1)


def within(results, truths):
    pairs = zip(map(listed, results), truths, strict=True)
    return all(axps <= true[0] and cxps <= true[1] for (axps, cxps), true in pairs)


@settings(max_examples=120)
@given(rescaled(), st.sampled_from(ROUTES), st.sampled_from(ROUTES), st.integers(0, 5))
def test_resuming_and_saturation_at_any_scale(problem, first, then, limit):
    oracles, exact = problem
    truths = [brute_force(table_oracle(leads(logits, logits[-1].argmax()))) for logits in exact]
    begun = conxp.explain_all(oracles, limit=limit, **first)
    saturated = conxp.saturate(oracles, begun, table=then.get("table", True))
    assert within(begun, truths) and within(saturated, truths)
    finished = conxp.explain_all(oracles, limit=None, resume=saturated, **then)
    assert list(map(listed, finished)) == truths and all(result.complete for result in finished)
    checked = conxp.verify(oracles, finished, z3=4)
    assert not checked.false and not checked.undecided

    for others in begun[::-1], finished[::-1]:
        with suppress(conxp.ConxpError):
            assert within(conxp.saturate(oracles, others), truths)
            assert list(map(listed, conxp.explain_all(oracles, limit=None, resume=others, **then))) == truths


@given(rescaled())
def test_counterfactuals_at_any_scale(problem):
    oracles, (logits, *_) = problem
    target, erased = logits[-1].argmax() - 1, (~every_mask(oracles.n)).sum(1)
    found = conxp.counterfactual(oracles[0], int(target % logits.shape[1]))
    assert found.cost == min(erased[leads(logits, target)], default=np.inf)


@pytest.mark.parametrize("out", RULED_OUT)
def test_a_class_that_an_erasure_lets_in_does_not_tie(out):
    def gated(x):
        return torch.stack([0 * x[:, 0] + 1e-5, (0 * x[:, 0]).masked_fill(x[:, 0] > 0, out)], 1)

    oracles = conxp.head_oracles([[1.0]], [[1.0]], gated)
    results = conxp.explain_all(oracles)
    assert results[0].outcome == "unchangeable" and not conxp.verify(oracles, results).false


def test_a_class_that_is_ruled_out_costs_a_relu_head_no_proofs():
    head, embeddings = relu_head(20, 8, 4, seed=1), np.random.default_rng(0).normal(size=(3, 20))
    head[2].bias = torch.nn.Parameter(torch.tensor([0, 0, 0, -1e12]).double())
    oracles = conxp.head_oracles(embeddings, np.eye(20), head)
    results = conxp.explain_all(oracles, limit=4)
    assert {axp.guarantee for result in results for axp in result.axps} == {"proved"}
    checked = conxp.verify(oracles, results)
    assert not checked.false and not checked.undecided


@pytest.mark.parametrize("form", [linear, hidden, with_relu])
def test_verify_has_ties_of_its_own(form):
    head = form(linear_head(np.array([[0.5], [0]]), np.array([1e-5, 0])))
    oracles = conxp.head_oracles([[1.0]], [[1.0]], head)
    oracles.rounding += 1e-3
    results = conxp.explain_all(oracles)
    assert results[0].cxps and conxp.verify(oracles, results).false == 2
