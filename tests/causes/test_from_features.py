"""Causes from features alone, where the planted direction and each image's twin are known."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from shortcuts import fitted, planted_features
from torch import nn

import conxp
from conxp.models.subject import predict
from conxp.oracles.presence import Presence, Trait


@pytest.fixture(scope="module")
def planted():
    return planted_features()


def test_the_first_cause_is_the_planted_one(planted):
    run, subject = planted.run, planted.run.subject
    first = run.causes[0]
    assert (first.words[0], first.toward, first.evidence) == ("stamp", "dog", "likely")
    assert "no model" in first.doubt and np.array_equal(first.rows, np.flatnonzero(planted.has))
    really = predict(subject.head, planted.plain) != subject.predictions
    assert (np.isin(np.arange(len(really)), first.changed) == really).mean() > 0.95
    assert (subject.labels != subject.predictions)[first.mistakes].all() and subject.images.held_out[
        first.mistakes
    ].all()
    for label in "cat", "fox":
        behavior = run.behavior(label, "dog")
        assert (str(behavior.cxps[0]), behavior.cxps[0].guarantee) == ("stamp(+)", "proved")
        assert behavior.cxps[0].flips == pytest.approx(really[behavior.rows].mean(), abs=0.1)
    assert str(run.behavior("dog", "cat").cxps[0]) == "stamp(-)"
    assert not any(each.false or each.false_findings or each.unconfirmed for each in conxp.verify_run(run))


def test_an_absent_concept_takes_no_part_unless_the_true_class_usually_has_it(planted):
    run = planted.run
    for behavior in run.behaviors:
        signs, has = behavior.signs[:, behavior.words.index("stamp")], planted.has[behavior.rows]
        assert (signs[has] == 1).all() and (
            signs[~has] == -(behavior.label == "dog" != behavior.predicted)
        ).all()


@pytest.mark.parametrize("situation", ["decoy", "wrong labels", "nothing"])
@pytest.mark.parametrize("seed", range(3))
def test_no_concept_is_blamed_where_none_is_to_blame(situation, seed):
    made = planted_features(situation, seed)
    assert not any(len(cause.mistakes) or made.has[cause.rows].mean() > 0.8 for cause in made.run.causes)
    assert made.run.summary()["no_clear_cause"].startswith("No clear cause")
    if situation == "wrong labels":
        listed, flipped = made.run.advice.wrong_labels, made.truth != made.run.subject.labels
        assert flipped[listed].mean() > 0.9 and len(listed) > 0.5 * flipped.sum()


def test_a_direction_does_not_depend_on_the_other_words(planted):
    fewer = planted_features(words=slice(0, None, 2)).run
    ours, theirs = (
        {trait.words[0]: trait.pattern for trait in of.found.traits} for of in (planted.run, fewer)
    )
    assert len(shared := ours.keys() & theirs.keys()) > 3
    assert all(np.corrcoef(ours[word], theirs[word])[0, 1] > 0.99 for word in shared)


def test_overlapping_concepts_erase_their_shared_part_once_and_sixteen_at_most_take_part():
    twice = [Trait(np.array([1.0, 0]), 0, 0.5, np.array([1.0, 0]))] * 2
    erased = Presence(twice, 2).erase(
        torch.tensor([[2.0, 3], [0.2, 3]]).double(), torch.zeros(2, 2, dtype=bool)
    )
    assert erased.tolist() == [[0, 3], [pytest.approx(0.2), 3]]
    apart = [Trait(axis, 0, 0.5, axis) for axis in np.eye(20)]
    assert Presence(apart, 20).amounts(torch.ones(1, 20).double()).tolist() == [[1] * 16 + [0] * 4]


def test_any_head_gets_proofs_with_the_whole_vocabulary():
    def curved(features, labels):
        return nn.Sequential(fitted(features, labels), nn.Softplus())

    run = planted_features(head=curved).run
    behavior = run.behavior("cat", "dog")
    assert len(behavior.words) > 16 and str(behavior.cxps[0]) == "stamp(+)"
    assert {e.guarantee for b in run.behaviors for r in b.results for e in (*r.axps, *r.cxps)} == {"proved"}
    for oracle, signs, result in list(
        zip(run.oracles(behavior), behavior.signs, behavior.results, strict=True)
    )[:20]:
        live = np.flatnonzero(signs).tolist()
        sets = [s for size in range(len(live) + 1) for s in itertools.combinations(live, size)]
        kept = oracle(np.array([~np.isin(range(len(signs)), s) for s in sets]))
        flipping = [set(s) for s, same in zip(sets, kept, strict=True) if not same]
        assert {cxp.concepts for cxp in result.cxps} == {
            tuple(sorted(s)) for s in flipping if not any(t < s for t in flipping)
        }


def test_a_saved_run_keeps_its_causes_and_takes_every_question(planted, tmp_path):
    planted.run.save(tmp_path / "run")
    run = conxp.load_run(tmp_path / "run")
    assert run.summary() == planted.run.summary()
    behavior = run.behavior("cat", "dog")
    assert run.explain(behavior).cxps == behavior.cxps
    assert (
        conxp.smallest(
            conxp.case_of(run, int(np.intersect1d(run.causes[0].changed, behavior.rows)[0])).oracle, "cxp"
        ).cost
        == 1
    )
    repair = conxp.analyze(run, behavior).repair(k=1)
    assert repair.words == ("stamp",) and repair.held_out.fixed > repair.held_out.mistakes / 2
    assert {"generalizability", "repairs", "specificity"} <= conxp.analyze(run, behavior).tables().keys()
    names = {path.name for path in conxp.export_csv(run, tmp_path / "tables")}
    assert {"causes.csv", "cause_images.csv", "wrong_labels.csv", "duplicates.csv"} <= names
    with pytest.raises(conxp.ConxpError, match="features alone"):
        run.causes[0].where(0)


def accuracy(weight, bias, made):
    twins = np.r_[made.plain, made.plain + made.pattern]
    return ((twins @ weight.T + bias).argmax(1) == np.tile(made.truth, 2)).mean()


@pytest.mark.parametrize("held_out", [True, False])
def test_a_fix_wins_back_what_the_shortcut_cost(planted, held_out):
    subject, clean = planted.run.subject, fitted(planted.plain[:450], planted.truth[:450])
    default = conxp.fix(planted.run)
    assert not default.causes and "name it (--cause): stamp" in default.reason  # none is confirmed
    fixed = conxp.fix(planted.run, "stamp", held_out=held_out)
    before, ideal = (
        accuracy(head.weight.numpy(), head.bias.numpy(), planted) for head in (subject.head, clean)
    )
    assert (
        fixed.recommended
        and accuracy(fixed.weight, fixed.bias, planted) > before + 0.7 * (ideal - before) > before
    )


def test_a_fix_without_held_out_labels_does_not_depend_on_them(planted):
    run, images = planted.run, planted.run.subject.images
    labels = np.where(images.held_out, (images.labels + 1) % 3, images.labels)
    other = replace(run, subject=replace(run.subject, images=replace(images, labels=labels)))
    assert np.array_equal(*(conxp.fix(of, "stamp", held_out=False).weight for of in (run, other)))


def test_near_copies_across_the_splits_are_listed(planted):
    from conxp.causes.finding import with_causes

    features = planted.run.subject.features.copy()
    features[[500, 800]] = features[[2, 5]] + 0.02
    advice = with_causes(replace(planted.run, subject=replace(planted.run.subject, features=features))).advice
    assert advice.duplicates.tolist() == [[500, 2], [800, 5]] and not len(planted.run.advice.duplicates)


def test_the_terminal_keeps_the_worst_class_that_is_unlike_its_training_images(planted, capsys):
    from conxp.cli.printing import print_run
    from conxp.runs.cause import Advice, Shift

    shifts = tuple(
        Shift(label, ("snow",), (), np.arange(count), np.arange(count))
        for label, count in (("dog", 30), ("cat", 20), ("fox", 10))
    )
    print_run(replace(planted.run, advice=Advice(np.array([1]), np.array([[500, 2]]), shifts)), None)
    said = capsys.readouterr().out.partition("The data:")[2]
    assert "30 failing images of dog" in said and "1 label may be wrong" in said and "fox" not in said
