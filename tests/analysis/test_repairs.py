"""Behaviour-wide explanations, held-out halves, repairs and specificity, against direct computation."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
import torchscript
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from made_up import made_up_run
from truth import brute_force, every_mask, linear_families, linear_head, relu_families

import conxp
from conxp import ConxpError
from conxp.analysis.halves import explain_halves, explain_mixture
from conxp.analysis.holdout import hold_out
from conxp.behaviors import optimisation
from conxp.behaviors.optimisation import most_changing, smallest_sufficient
from conxp.concepts.alignment import fit_ridge
from conxp.runs.selection import order_pool

pytestmark = pytest.mark.usefixtures("unhurried")

families = st.one_of(linear_families(7, images=12), relu_families(6, images=8))


@pytest.fixture(scope="module")
def run():
    return made_up_run()


def suffices(oracles):
    """bool[images, sets], from the definition: every mask that keeps the set keeps the answer."""
    masks = every_mask(oracles.n)
    kept, within = np.array([oracle(masks) for oracle in oracles]), (masks[:, None] <= masks).all(2)
    return (kept[:, None] | ~within).all(2)


@given(families, st.sampled_from([0.3, 0.5, 0.75, 1]))
def test_the_smallest_sufficient_set_is_the_smallest(oracles, share):
    counts, sizes = suffices(oracles).sum(0), every_mask(oracles.n).sum(1)
    enough = counts >= share * len(oracles)
    if not enough.any():
        with pytest.raises(ConxpError, match="smaller share"):
            smallest_sufficient(oracles, share)
        return
    exact = smallest_sufficient(oracles, share, None)
    quick = smallest_sufficient(oracles, share, 0, conxp.explain_all(oracles))
    for found in exact, quick:
        index = sum(1 << concept for concept in found.concepts)
        assert enough[index] and found.count == counts[index] and found.guarantee == "proved"
        assert not found.optimal or len(found.concepts) == sizes[enough].min()
    assert len(exact.concepts) == sizes[enough].min() or not exact.optimal


def test_cp_sat_finds_and_proves_what_the_quick_searches_miss(monkeypatch):
    monkeypatch.setattr("conxp.engine.oracle.MAX_NARROW", 0)
    monkeypatch.setattr(optimisation.KeptCounts, "affordable", lambda *_: 1)
    monkeypatch.setattr(optimisation, "_eliminate", lambda owners, harm, spare: [np.ones(9, bool)])
    improved = set()
    for seed in range(12):
        random = np.random.default_rng(seed)
        head = linear_head(random.normal(size=(3, 9)), 2 * random.normal(size=3))
        oracles = conxp.head_oracles(random.normal(size=(30, 9)), np.eye(9), head)
        masks = every_mask(9)
        changed = 30 - sum(oracle(~masks) for oracle in oracles)
        found = most_changing(oracles, 4, None)
        assert found.optimal and found.count == changed[masks.sum(1) <= 4].max()
        assert found.count == changed[sum(1 << concept for concept in found.concepts)]
        improved |= {"changing"} if found.count > most_changing(oracles, 4, 0).count else set()
        found = smallest_sufficient(oracles, 0.5, None)
        assert found.optimal and len(found.concepts) == masks.sum(1)[suffices(oracles).sum(0) >= 15].min()
        quick = smallest_sufficient(oracles, 0.5, 0)
        improved |= {"sufficient"} if len(found.concepts) < len(quick.concepts) else set()
    assert improved == {"changing", "sufficient"}


@settings(max_examples=30)
@given(families, st.integers(1, 3))
def test_the_most_changing_erasure_ignores_answers_that_were_tied_already(oracles, k):
    masks = every_mask(oracles.n)
    kept = np.array([oracle(~masks) for oracle in oracles])
    assume(kept[:, 0].any())
    found = most_changing(oracles, k)
    assert found.optimal and found.count == (kept[:, :1] & ~kept).sum(0)[masks.sum(1) <= k].max()


def test_a_set_built_from_tested_axps_is_only_tested():
    random = np.random.default_rng(0)
    weight = torch.tensor(random.normal(size=(2, 24)) * 0.8 ** np.arange(24))
    oracles = conxp.head_oracles(random.normal(size=(3, 24)), np.eye(24), lambda x: x @ weight.T)
    assert (
        smallest_sufficient(oracles, 0.5, results=conxp.explain_all(oracles, limit=4)).guarantee == "tested"
    )


def answers(run, rows, erased, center):
    features = run.subject.features[rows].astype(float)
    features[:, erased] = center[erased]
    return (features @ run.subject.head.weight.numpy().T).argmax(1)


def test_a_repair_is_chosen_on_one_half_and_measured_on_the_other(run):
    analysis, subject = conxp.analyze(run, "cat", "dog"), run.subject
    held, inside = analysis.holdout.held, np.isin(np.arange(300), analysis.behavior.rows)
    assert abs(2 * (held & inside).sum() - inside.sum()) <= 1
    center = subject.features[~held].mean(0, dtype=float)

    def right(rows, erased):
        return answers(run, rows, list(erased), center) == subject.labels[rows]

    best = max(right(inside & ~held, s).sum() for k in (1, 2) for s in combinations(range(8), k))
    repair = analysis.repair(2)
    erased, effect = np.flatnonzero(repair.erased), repair.held_out
    assert "leash" in repair.words and repair.searched.fixed == best
    assert (effect.fixed, effect.mistakes) == (right(inside & held, erased).sum(), (inside & held).sum())
    before, after = right(~inside & held, []), right(~inside & held, erased)
    assert (effect.broken, effect.gained) == ((before & ~after).sum(), (after & ~before).sum())
    assert effect.cost == pytest.approx(before.mean() - after.mean())
    logits = repair.head()(torch.tensor(subject.features))
    assert (logits.argmax(1).numpy() == answers(run, slice(None), erased, center)).all()


@pytest.mark.parametrize("eraser", ["ortho", "splice", "leace"])
def test_held_out_images_have_no_say_in_the_words_or_the_search(eraser):
    run = made_up_run(exact=False, size=4, eraser=eraser)
    mistake, holdout = run.behavior("cat", "dog"), hold_out(run)
    features = run.subject.features.copy()
    features[holdout.held, 5:] *= 9
    other = replace(run, subject=replace(run.subject, features=features))
    assert not np.array_equal(run.order, order_pool(other.subject, other.pool, other.settings))

    (first, second), (same, _) = explain_halves(holdout, mistake), explain_halves(hold_out(other), mistake)
    assert first.words == second.words == same.words and first.results == same.results
    assert sorted([*first.rows, *second.rows]) == mistake.rows.tolist()
    one, two = (conxp.analyze(each, mistake).repair() for each in (run, other))
    assert (one.words, one.searched) == (two.words, two.searched)


def test_a_repair_is_a_module_under_an_eraser_that_holds_no_tensors():
    class Mute:
        def erase(self, embeddings, masks):
            return embeddings * masks

    run = made_up_run(eraser=Mute())
    repair, features = conxp.analyze(run, "cat", "dog").repair(), torch.tensor(run.subject.features)
    expected = run.subject.head(features.double() * torch.tensor(~repair.erased)).float()
    assert repair.words and torch.equal(repair.head()(features), expected)
    torch.testing.assert_close(repair.head().float()(features), expected)


def test_copies_of_a_file_fall_in_the_same_half(run):
    images = replace(run.subject.images, keys=run.subject.images.keys[:150] * 2)
    held = hold_out(replace(run, subject=replace(run.subject, images=images))).held
    assert (held[:150] == held[150:]).all() and held.sum() == 150


def test_few_images_get_no_estimates_and_right_answers_no_repair(run):
    few = conxp.analyze(run, run.behavior("cat", "dog").rows[:19])
    for estimate in few.generalizability, few.repair:
        with pytest.raises(ConxpError, match="needs 20 images"):
            estimate()
    assert not {"generalizability", "repairs"} & set(few.tables())
    with pytest.raises(ConxpError, match="classified wrongly"):
        conxp.analyze(run, "cat").repair()


def test_specificity_counts_the_same_explanation_outside(run):
    analysis = conxp.analyze(run, "dog")
    behavior, frame = analysis.behavior, analysis.specificity()
    outside = np.setdiff1d(np.arange(300), behavior.rows)
    truths, signs = list(map(brute_force, run.oracles(behavior, outside))), run.signs(behavior, outside)
    expected = [
        sum(
            finding.concepts in truth[finding.kind == "cxp"]
            and tuple(own[list(finding.concepts)]) == finding.signs
            for truth, own in zip(truths, signs, strict=True)
        )
        for finding in behavior.axps + behavior.cxps
    ]
    assert frame["covered_outside"].tolist() == expected and max(expected) > 0
    assert set(frame["images_outside"]) == {len(outside)}


def test_specificity_and_mixtures_can_share_the_words_of_the_halves():
    run = made_up_run(exact=False, size=4)
    features = run.subject.features.copy()
    features[hold_out(run).held, 5:] *= 9  # these images sway the run's words, but not those of the halves
    run = replace(run, subject=replace(run.subject, features=features))
    run = replace(run, order=order_pool(run.subject, run.pool, run.settings))
    run = replace(run, behaviors=tuple(map(run.explain, run.behaviors)))
    analysis = conxp.analyze(run, "cat", "dog")
    of_halves = set(explain_halves(analysis.holdout, analysis.behavior)[0].words)
    for held_out in False, True:
        tables = analysis.tables(held_out=held_out)
        for name in "specificity", "mixed_coverage":
            used = {word[:-3] for each in tables[name]["explanation"] for word in each.split(", ")}
            assert used and (used <= of_halves) == held_out


def test_a_behaviour_may_be_a_predicate_a_mask_or_an_unexplained_cell(run):
    by_predicate = conxp.analyze(run, lambda image: image.label == "cat" and image.predicted == "dog")
    by_mask = conxp.analyze(run, (run.subject.labels == 0) & (run.subject.predictions == 1))
    expected = conxp.analyze(run, "cat", "dog").histogram()
    assert by_predicate.histogram().equals(expected) and by_mask.histogram().equals(expected)
    assert conxp.analyze(replace(run, behaviors=()), "cat", "dog").histogram().equals(expected)
    with pytest.raises(ConxpError, match="no images"):
        conxp.analyze(run, lambda image: False)


def test_a_behaviour_that_is_part_of_a_cell_has_the_runs_split(run):
    """As the behaviours of a --paper run are."""
    part = run.explain(run.behavior("cat", "dog").rows[::2])
    run = replace(run, behaviors=(part,))
    held = hold_out(run).held
    assert (conxp.analyze(run).holdout.held == held).all() and abs(2 * held[part.rows].sum() - len(part)) <= 1


@pytest.mark.parametrize("options", [{}, {"eraser": "leace"}, {"method": "xpsatenum"}])
def test_a_mixture_is_the_same_whether_or_not_the_run_has_its_parts(options):
    run = made_up_run(count=90, limit=4, **options)
    parts = [run.behaviors[0], run.behavior_of(np.arange(0, 90, 4))]
    one, other = (explain_mixture(each, parts)[0] for each in (run, replace(run, behaviors=())))
    assert [(r.axps, r.cxps) for r in one.results] == [(r.axps, r.cxps) for r in other.results]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_exported_repair_takes_any_batch_size(run):
    head, features = conxp.analyze(run, "cat", "dog").repair().head(), torch.tensor(run.subject.features)
    assert torch.equal(torchscript.trace(head, features[:2])(features), head(features))


def test_slips_in_the_arguments_are_named(run):
    analysis = conxp.analyze(run, "cat")
    for slip, message in (
        (lambda: analysis.histogram(top=-1), "top must"),
        (lambda: analysis.generalizability(limt=3), "limt"),
        (lambda: analysis.smallest_sufficient("most"), "share must"),
        (lambda: conxp.analyze(run, analysis.behavior, "dog"), "goes with a label"),
    ):
        with pytest.raises(ConxpError, match=message):
            slip()
    assert analysis.mixed_coverage(run.behavior("dog")).equals(analysis.mixed_coverage([run.behavior("dog")]))


def test_held_out_images_have_no_say_in_the_map_to_clip():
    run = made_up_run(exact=False, size=3)
    held, random = hold_out(run).held, np.random.default_rng(1)
    embeddings = (run.subject.features + random.normal(0, 0.2, (300, 8))).astype(np.float16)
    scrambled = np.where(held[:, None], 9 * embeddings[:, ::-1], embeddings)

    def mapped(targets, **changes):
        ridge = fit_ridge(run.subject.features, targets)
        subject = replace(run.subject, to_clip=ridge.matrix, clip_center=ridge.target_mean, **changes)
        weights = 1.0 * (ridge.quality_along(np.eye(8)) > 0.5)
        return replace(run, subject=subject, pool=replace(run.pool, weights=weights))

    one, other = (hold_out(mapped(each, clip_embeddings=each)).run for each in (embeddings, scrambled))
    assert np.array_equal(one.subject.to_clip, other.subject.to_clip) and np.array_equal(
        one.order, other.order
    )
    assert np.allclose(one.subject.to_clip, np.eye(8), atol=0.15)
    with pytest.raises(ConxpError, match="does not keep CLIP"):
        hold_out(mapped(embeddings))
