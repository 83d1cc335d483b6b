"""Families in which each image has few concepts, out of any number, against brute force on those few."""

import subprocess
import sys
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import brute_force, every_mask, linear_head, listed, table_oracle

import conxp
from conxp.behaviors.coverage import top_findings
from conxp.behaviors.optimisation import most_changing, smallest_sufficient
from conxp.deciders import decider_of
from conxp.engine.results import KINDS, PROVED, Explanations

HEADS = ("linear", "opaque", "gelu")
FEATURES = 6


class Present(conxp.AffineEraser):
    """The amounts follow the features in each embedding."""

    name = "present"

    def __init__(self, directions):
        self.directions = directions

    def amounts(self, embeddings):
        return embeddings[:, FEATURES:]


def sparse_family(head, n, widths, seed=0, among=None):
    torch.manual_seed(seed)
    rng, amounts = np.random.default_rng(seed), np.zeros((len(widths), n))
    among = np.arange(n) if among is None else among
    for row, width in zip(amounts, np.minimum(widths, len(among)), strict=True):
        row[rng.permutation(among)[:width]] = rng.normal(size=width)
    embeddings = np.hstack([rng.normal(size=(len(widths), FEATURES)), amounts])
    directions = torch.nn.functional.pad(torch.randn(n, FEATURES).double(), (0, n))
    first = torch.nn.Linear(FEATURES + n, 5 if head == "gelu" else 3).double()
    first.weight.data = torch.randn_like(first.weight) * (torch.arange(FEATURES + n) < FEATURES)
    heads = {
        "linear": first,
        "opaque": lambda x: first(x).sin(),
        "gelu": torch.nn.Sequential(first, torch.nn.GELU(), torch.nn.Linear(5, 3, bias=False)),
    }
    return conxp.head_oracles(embeddings, directions, heads[head], Present(directions))


def answers(family, row, masks):
    """The logits, from the eraser's definition and the head alone."""
    embedding = family.embeddings[row]
    edits = (embedding[FEATURES:] * torch.tensor(~masks)) @ family.eraser.directions
    return family.running_head(embedding - edits).detach().numpy()


def own_masks(family, row):
    """The row's concepts, every mask over them, and whether each keeps the prediction."""
    own = np.flatnonzero(family.embeddings[row, FEATURES:])
    masks = np.ones((1 << len(own), family.n), bool)
    masks[:, own] = every_mask(len(own))
    return own, masks, answers(family, row, masks).argmax(1) == family.predictions[row]


def truth(family, row):
    own, _, kept = own_masks(family, row)
    return tuple(
        {tuple(own[list(each)].tolist()) for each in found} for found in brute_force(table_oracle(kept))
    )


families = st.builds(
    sparse_family,
    st.sampled_from(HEADS),
    st.sampled_from([0, 1, 5, 40, 150]),
    st.lists(st.integers(0, 7), min_size=1, max_size=6),
    st.integers(0, 10**6),
)


@given(families)
def test_everything_is_listed_proved_and_verified(family):
    truths, results = (
        [truth(family, row) for row in range(len(family))],
        conxp.explain_all(family, limit=None),
    )
    assert list(map(listed, results)) == truths and decider_of(family).exact
    assert all(r.complete and {*r.axps.codes, *r.cxps.codes} == {PROVED} for r in results)
    assert all(r.axps == r.axps | r.axps and r.cxps == r.cxps | r.cxps for r in results)  # in order
    assert list(map(listed, conxp.explain_all(family, limit=None, engine="solver"))) == truths
    assert {event.explanation for event in conxp.iter_explanations(family[0])} == {
        *results[0].axps,
        *results[0].cxps,
    }
    checked = conxp.verify(family, results, z3=2)
    assert not checked.false and not checked.undecided


@given(families)
def test_saturation_and_coverage(family):
    truths, before = [truth(family, row) for row in range(len(family))], conxp.explain_all(family, limit=2)
    after, signs = conxp.saturate(family, before), np.ones((len(family), family.n), np.int8)
    names = {"words": ["word"] * family.n, "classes": "abc", "labels": np.zeros(len(family), int)}
    for side, kind in enumerate(KINDS):
        offered = set().union(*(listed(result)[side] for result in before))
        for result, true in zip(after, truths, strict=True):
            assert offered & true[side] <= listed(result)[side] <= true[side]
        found = top_findings(family, before, signs, kind, top=100, **names)
        counts = {each: (sum(each in true[side] for true in truths), "proved") for each in offered - {()}}
        assert {f.concepts: (f.covered, f.guarantee) for f in found} == counts


@given(families, st.integers(0, 10**6))
def test_the_monotone_question_and_the_audit(family, seed):
    rng, assumed = np.random.default_rng(seed), conxp.explain_all(family, limit=6, assume_monotone=True)
    report = conxp.audit(family, assumed)
    checked = conxp.verify(family, assumed, z3=0)
    for row, oracle in enumerate(family):
        true, sets = truth(family, row), rng.random((4, family.n)) < 0.5
        safe = [all(kept[list(cxp)].any() for cxp in true[1]) for kept in sets]
        assert conxp.monotone(oracle)(sets).tolist() == safe
        for kept, suffices in zip(sets, safe, strict=True):
            flip = conxp.refute(oracle, kept)
            assert flip is None if suffices else flip[kept].all() and not oracle(flip[None])[0]
        for side, kind in enumerate(KINDS):
            holds = [each.concepts in true[side] for each in assumed[row].of(kind)]
            assert report.verdicts[kind][row].tolist() == [PROVED * each for each in holds]
            assert (checked.verdicts[kind][row] == 0).tolist() == holds
        own, _, kept = own_masks(family, row)
        undone = any(kept[m & ~(1 << j)] > kept[m] for m in range(len(kept)) for j in range(len(own)))
        assert report.monotonicity.findings[row] == ("violated" if undone else "monotone")
        if pair := report.monotonicity.violations[row]:
            assert oracle(np.array([pair.changed, pair.restored])).tolist() == [False, True]


@given(families)
def test_every_query_is_exact(family):
    oracle, true, (own, masks, kept) = family[0], truth(family, 0), own_masks(family, 0)
    for kind, sets in zip(KINDS, true, strict=True):
        best = conxp.smallest(oracle, kind, None)
        assert (best.cost, best.status) == ((min(map(len, sets)), "optimal") if sets else (np.inf, "none"))
    roles, shares = conxp.relevance(oracle, None, None), conxp.attribution(oracle, None)
    assert set(roles.relevant) == set().union(*true[0]) and not roles.undecided
    assert shares.exact and shares.axps == len(true[0])
    target = (int(family.predictions[0]) + 1) % 3
    logits, made = answers(family, 0, masks), conxp.counterfactual(oracle, target, None)
    assert made.cost == made.bound == min((~masks[logits.argmax(1) == target]).sum(1), default=np.inf)
    duel = table_oracle(logits[:, family.predictions[0]] > logits[:, target])
    assert conxp.smallest(conxp.against(oracle, target), "axp", None).cost == min(
        map(len, brute_force(duel)[0])
    )
    measured, probable = conxp.precision(oracle, []), conxp.probable_axp(oracle, 0.9, None)
    assert measured.exact and measured.estimate == kept.mean()
    assert probable.precision.exact and probable.met and set(probable.concepts) <= set(own)
    assert (conxp.diagnose(oracle, "axp", min(true[0])).guarantee) == "proved"


@settings(max_examples=25)
@given(st.sampled_from(HEADS), st.sampled_from([0, 7, 70]), st.integers(0, 10**6))
def test_the_sets_for_a_whole_behaviour_are_optimal(head, n, seed):
    among = np.arange(0, n, n // 8 + 1)
    family = sparse_family(head, n, [0, 2, 3, 4, 5] * 4, seed, among)
    rows, cxps = range(len(family)), [truth(family, row)[1] for row in range(len(family))]
    sets = [set(each) for size in range(len(among) + 1) for each in combinations(among.tolist(), size)]

    def served(kept):
        return sum(all(set(kept) & set(cxp) for cxp in own) for own in cxps)

    def changed(erased):
        mask = ~np.isin(range(n), list(erased))[None]
        return sum(answers(family, row, mask).argmax() != family.predictions[row] for row in rows)

    quick, best = (smallest_sufficient(family, 0.8, seconds) for seconds in (0, None))
    assert [served(found.concepts) for found in (quick, best)] == [
        quick.count,
        best.count,
    ] and quick.count >= 16
    assert best.optimal and len(best.concepts) == min(len(kept) for kept in sets if served(kept) >= 16)
    most = max(changed(erased) for erased in sets if len(erased) <= 3)
    for logits in 1, 10**9:
        with mock.patch("conxp.behaviors.optimisation.SEARCH_LOGITS", logits):
            found = most_changing(family, 3, None)
        assert found.optimal and found.count == changed(found.concepts) == most


def test_a_table_asks_only_what_can_matter_and_for_many_images_at_once():
    family = sparse_family("gelu", 300, [4] * 500 + [16, 0])
    results = conxp.explain_all(family)
    assert [result.calls for result in results] == [16] * 500 + [1 << 16, 1]
    assert {result.engine for result in results} == {"table"} and results[0].batches <= 16
    assert not conxp.verify(family[-2:], results[-2:]).false
    lacking = int(np.flatnonzero(family.amounts[0] == 0)[0])
    padded = Explanations.from_ints(
        "axp", 300, {1 << lacking | sum(1 << j for j in results[0].axps[0].concepts): 3}
    )
    assert conxp.verify(family[:1], [conxp.Result(padded, results[0].cxps, None, "table")]).false == 1


@pytest.mark.parametrize("head", HEADS[1:])
def test_beside_an_image_with_too_many_concepts_the_others_are_still_proved(head):
    family = sparse_family(head, 60, [17, 3, 6, 0])
    results = conxp.explain_all(family, limit=30)
    assert not decider_of(family).exact
    assert [listed(result) for result in results[1:]] == [truth(family, row) for row in (1, 2, 3)]
    assert all(result.complete for result in results[1:])


def test_a_linear_head_of_many_classes_equals_the_kernels():
    rng, family = np.random.default_rng(0), sparse_family("linear", 64, [0, 2, 6, 11, 16] * 3)
    head = linear_head(np.pad(rng.normal(size=(300, FEATURES)), ((0, 0), (0, 64))), np.zeros(300))
    family = conxp.head_oracles(family.embeddings, range(64), head, family.eraser)
    narrow, kernels = (conxp.explain_all(family, limit=None, table=table) for table in (True, False))
    assert narrow == kernels and max(result.count for result in narrow) > 10


def test_a_default_run_and_its_report_load_no_compiler():
    program = (
        "import sys, shortcuts\n"
        "run = shortcuts.planted_features().run\n"
        "assert run.behavior('cat', 'dog').cxps and run._repr_html_() and run.summary()\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[1])
