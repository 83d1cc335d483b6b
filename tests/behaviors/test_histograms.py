from collections import Counter
from itertools import combinations, count

import numpy as np
import pytest
import torch
from made_up import made_up_run

import conxp
from conxp import ConxpError
from conxp.behaviors import histograms
from conxp.behaviors.cells import behavior_of, select_behaviors
from conxp.behaviors.coverage import after_erasing, top_findings
from conxp.behaviors.histograms import histogram
from conxp.deciders.search import Search
from conxp.deciders.table import Table
from conxp.engine.plan import Clock, OutOfTime

N, WORDS, CLASSES = 5, list("abcde"), ["ant", "bee", "cow"]
SETS = [frozenset(members) for size in range(N + 1) for members in combinations(range(N), size)]


@pytest.fixture(scope="module")
def problem():
    """The concepts are the first axes, so erasing one zeroes a coordinate."""
    torch.manual_seed(0)
    points, head = torch.randn(60, N + 1, dtype=torch.float64), torch.nn.Linear(N + 1, 3).double()
    points[:9, 0] = 0

    def answer(point, erased):
        return int(head(point * torch.tensor([j not in erased for j in range(N + 1)])).argmax())

    answers = [{erased: answer(point, erased) for erased in SETS} for point in points]
    return conxp.head_oracles(points, torch.eye(N + 1)[:N], head), points[:, :N].sign().numpy(), answers


def by_definition(answers, signs, kind):
    counts = Counter()
    for answer, sign in zip(answers, signs, strict=True):
        flips = [erased for erased in SETS if answer[erased] != answer[frozenset()]]
        weak = flips if kind == "cxp" else [kept for kept in SETS if all(kept & erased for erased in flips)]
        minimal = [sorted(members) for members in weak if not any(other < members for other in weak)]
        counts.update((tuple(members), tuple(sign[members])) for members in minimal)
    return counts


@pytest.mark.parametrize("kind", ["axp", "cxp"])
def test_histograms_count_as_the_definition_does(problem, kind):
    oracles, signs, answers = problem
    found = histogram(conxp.explain_all(oracles, limit=None), signs, kind)
    rows = zip(found.members(), found.signs(), found.counts, strict=True)
    assert {(tuple(np.flatnonzero(m)), tuple(s[m])): c for m, s, c in rows} == by_definition(
        answers, signs, kind
    )
    assert (np.diff(found.counts) <= 0).all()


def test_rows_whose_hashes_collide_stay_apart():
    def mixed(value):
        value = value * 0x9E3779B97F4A7C15 % 2**64
        return value ^ value >> 29

    rows = np.array([[1, mixed(1)], [2, mixed(2)], [1, mixed(1)]], np.uint64)
    assert sorted(np.diff(histograms._distinct(rows)[1], append=3)) == [1, 2]


@pytest.mark.parametrize("kind", ["axp", "cxp"])
@pytest.mark.parametrize("limit", [2, None])
def test_coverage_and_flips_hold_whatever_the_limit(problem, kind, limit):
    oracles, signs, answers = problem
    labels, truth = np.arange(60) % 3, by_definition(answers, signs, kind)
    results = conxp.explain_all(oracles, limit=limit)
    findings = top_findings(oracles, results, signs, kind, words=WORDS, classes=CLASSES, labels=labels, top=8)
    assert [f.covered for f in findings] == [truth[f.concepts, f.signs] for f in findings]
    assert {f.guarantee for f in findings} == {"proved"}
    if limit is None:
        assert [f.covered for f in findings] == sorted(c for (m, _), c in truth.items() if m)[::-1][:8]
    for finding in findings if kind == "cxp" else ():
        after = np.array([answer[frozenset(finding.concepts)] for answer in answers])
        flipped = after != [answer[frozenset()] for answer in answers]
        assert finding.flips == flipped.mean() >= finding.coverage
        assert finding.corrected == (flipped & (after == labels)).sum()
        assert finding.became == max(Counter(after[flipped]).values())
        assert finding.became == (after[flipped] == CLASSES.index(finding.becomes)).sum()


@pytest.fixture(scope="module")
def hidden():
    """Past a table's size, one head as the closed form has it and as only a search can."""
    torch.manual_seed(0)
    embeddings, head = torch.randn(30, 18) + torch.eye(18)[0] * 3, torch.nn.Linear(18, 3).double()
    plain, opaque = (
        conxp.head_oracles(embeddings, torch.eye(18), each) for each in (head, lambda x: head(x))
    )
    results, signs = conxp.explain_all(plain, limit=8), embeddings.sign().numpy().astype(np.int8)
    names = {"words": list("abcdefghijklmnopqr"), "classes": CLASSES, "labels": np.zeros(30, int), "top": 3}

    def ranked(oracles, kind, **options):
        found = top_findings(oracles, results, signs, kind, **names | options)
        return [(f.concepts, f.signs, f.covered) for f in found]

    return plain, opaque, ranked


@pytest.mark.parametrize("kind", ["axp", "cxp"])
def test_a_search_ranks_as_the_closed_form_does(hidden, kind):
    plain, opaque, ranked = hidden
    assert ranked(opaque, kind) == ranked(plain, kind) != []


@pytest.mark.parametrize(("stop", "reason"), [(OutOfTime, "time"), (KeyboardInterrupt, "interrupt")])
def test_a_stopped_ranking_shows_only_what_was_checked_on_every_image(hidden, monkeypatch, stop, reason):
    plain, opaque, ranked = hidden
    real, calls, clock = Search.judge, count(), Clock()

    def stopping(*arguments):
        if next(calls) == 1:
            raise stop
        return real(*arguments)

    monkeypatch.setattr(Search, "judge", stopping)
    (found,) = ranked(opaque, "cxp", clock=clock)
    assert found in ranked(plain, "cxp", top=1000) and clock.stopped == reason
    assert ranked(opaque, "cxp", clock=Clock(0)) == []


def test_ctrl_c_while_ranking_keeps_the_results(monkeypatch):
    run = made_up_run(eraser="leace")

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Table, "judge", interrupted)
    with pytest.raises(KeyboardInterrupt) as stop:
        run.explain(run.behaviors[0])
    assert stop.value.run.behaviors[0].explained == run.behaviors[0].explained > 0


def test_a_tie_goes_to_the_rival():
    head = torch.nn.Linear(2, 2, bias=False)
    head.weight.data = torch.eye(2)
    oracles = conxp.head_oracles(torch.tensor([[1.0, 0.0]]), torch.eye(2), head)
    assert after_erasing(oracles, np.array([True, False])).tolist() == [1]


LABELS, PREDICTIONS = np.array([0, 0, 0, 1, 1, 1, 2, -1]), np.array([0, 0, 1, 0, 0, 1, 2, 2])


def selected(labels=LABELS, **filters):
    behaviors = select_behaviors(labels, PREDICTIONS, CLASSES, np.ones(8, bool), **filters)
    return [(b.label, b.predicted, b.rows.tolist()) for b in behaviors]


def test_choosing_behaviours():
    mistakes = [("bee", "ant", [3, 4]), ("ant", "bee", [2])]
    correct = [("ant", "ant", [0, 1]), ("bee", "bee", [5]), ("cow", "cow", [6])]
    assert selected() == mistakes + correct
    assert selected(correct=True) == correct
    assert selected(wrong=True, confusions=1) == mistakes[:1]
    assert selected(label=0) == [mistakes[1], correct[0]]
    assert selected(label=1, predicted=0) == selected(predicted=0, wrong=True) == mistakes[:1]
    assert selected(np.full(8, -1), predicted=2) == [(None, "cow", [6, 7])]
    assert behavior_of(LABELS == 1, LABELS, PREDICTIONS, CLASSES).predicted is None


def test_an_empty_behaviour_shows_the_confusions_that_exist():
    with pytest.raises(
        ConxpError, match=r"No image of 'ant' is classified as 'cow'.*ant as bee \(1\), bee as"
    ):
        selected(label=0, predicted=2)
    with pytest.raises(ConxpError, match="no labels"):
        selected(np.full(8, -1), wrong=True)
