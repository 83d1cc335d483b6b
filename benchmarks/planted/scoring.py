"""One scenario's figures: what conxp says of it, against what is known."""

import copy
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

import conxp
from conxp.concepts.lexicon import UNNAMED
from conxp.concepts.words import all_words, concept_vectors, unit
from conxp.data.sources import load_images
from conxp.models.clip import load_clip
from conxp.models.embedding import embed

from . import peers
from .cues import Cue
from .models import fit_head, grad_cam, train
from .scenarios import Scenario

Figures = dict[str, Any]
PARTS = ("maps", "peers", "stability", "fix", "ask")
MATCHES = 0.8
IGNORED = 0.06
NEAR = 12
"""Pixels from the cue, within which a map's peak counts."""


@cache
def _closest_words(files: tuple[Path, ...]) -> tuple[str, ...]:
    clip = load_clip()
    words = concept_vectors(clip, all_words())
    scores = words.vectors @ unit(embed(load_images(list(files[:40])), clip.encoder).vectors).mean(0)
    return words.take(np.argsort(-scores)[:8]).words


def is_right(word: str, cue: Cue) -> bool:
    """For a cue that no word names, the right answer is to say so."""
    if not cue.names:
        return word == UNNAMED
    return any(name in word.lower() for name in cue.names) or bool(
        cue.props and word in _closest_words(cue.props)
    )


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0


def explain(
    scenario: Scenario, rows: np.ndarray | None = None, **options: Any
) -> tuple[conxp.Run, np.ndarray]:
    """The run, and the task's row for each of its own."""
    model = scenario.model
    run = conxp.explain_model(
        model.module, scenario.folder(rows), preprocess=model.preprocess, confusions=12, **options
    )
    return run, np.array([int(Path(name).stem) for name in run.subject.images.names])


def _matches(cause: conxp.Cause, has: np.ndarray) -> np.ndarray:
    """With each cue's images."""
    return np.array([correlation(np.isin(np.arange(len(has)), cause.rows), column) for column in has.T])


def score_planted(scenario: Scenario, looks_fine: bool, parts: Collection[str]) -> Figures:
    test, model = scenario.rows("test"), scenario.model
    answers, labels = model.answers(scenario.files(test)), scenario.labels[test]

    def behaviour(k: int) -> tuple[int, np.ndarray, float]:
        """The target's right answers, or the commonest mistake for it; and what removing the cue changes."""
        target = scenario.targets[k]
        label = (
            target
            if looks_fine
            else int(np.bincount(labels[(answers == target) & (labels != target)], minlength=1).argmax())
        )
        rows = test[(answers == target) & (labels == label) & (looks_fine or label != target)]
        without = scenario.has[rows] & (np.arange(len(scenario.cues)) != k)
        return (
            label,
            rows,
            float((model.answers(scenario.files(rows, without)) != target).mean()) if len(rows) else 0.0,
        )

    behaviours = [behaviour(k) for k in range(len(scenario.cues))]
    k = max(range(len(behaviours)), key=lambda k: len(behaviours[k][1]) * behaviours[k][2])
    figures: Figures = {
        "images": len(behaviours[k][1]),
        "effect": behaviours[k][2],
        "accuracy": float((answers == labels).mean()),
    }
    if figures["effect"] < 0.5 or figures["images"] < 5:
        return figures
    run, order = explain(scenario)
    has = scenario.has[order]
    first = next((c for c in run.causes if not looks_fine or c.output == scenario.targets[k]), None)
    if first and not looks_fine and len(behaviours[other := int(_matches(first, has).argmax())][1]):
        k = other
    (label, _, effect), cue, target = behaviours[k], scenario.cues[k], scenario.targets[k]
    cell = run.behavior(run.subject.classes[label], run.subject.classes[target])
    top = cell.cxps[0] if cell.cxps else None
    own = next((c for c in run.causes if _matches(c, has)[k] > MATCHES), None)
    flips = (
        float(np.isin(cell.rows, first.changed).mean()) if looks_fine and first else top.flips if top else 0
    )
    figures |= {
        "causes": [repr(cause) for cause in run.causes],
        "picks": first is not None and first is own,
        "nameable": bool(cue.names),
        "first name": own is not None and is_right(own.words[0], cue),
        "any name": own is not None and any(is_right(word, cue) for word in own.words),
        "top CXp": bool(
            own and top and top.signed_words == [f"{own.words[0]}(+)"] and is_right(own.words[0], cue)
        ),
        "flips error": flips - effect,
        "confirmed": own is not None and own.evidence == "confirmed",
        "edit": own and own.experiment and own.experiment.manner,
        "proved": all(
            e.guarantee == "proved" for b in run.behaviors for r in b.results for e in (*r.axps, *r.cxps)
        )
        and not any(
            v.false or v.false_findings or v.unconfirmed for v in conxp.verify_run(run, z3=0, time_limit=1)
        ),
    }
    if "maps" in parts and cue.kind in ("mark", "object") and model.module is not None:
        figures |= _maps(scenario, k, own, order)
    if "peers" in parts and not looks_fine:
        figures["peers"] = _peers(scenario, run, cell, cue, has[:, k], effect)
    if "stability" in parts and not looks_fine:
        figures |= _stability(scenario, run)
    if "fix" in parts:
        figures |= _fix(scenario, run, own)
    if "ask" in parts:
        figures["ask"] = _ask(scenario, run, k)
    return figures


def _maps(scenario: Scenario, k: int, cause: conxp.Cause | None, order: np.ndarray) -> Figures:
    places = np.flatnonzero(scenario.has[order, k] & (scenario.task.splits[order] == "test"))
    places = np.random.default_rng(0).permutation(places)[:20]
    rows = order[places]
    files, twins = (
        scenario.files(rows),
        scenario.files(rows, scenario.has[rows] & (np.arange(len(scenario.cues)) != k)),
    )
    changed = [
        (np.asarray(Image.open(a)) != np.asarray(Image.open(b))).any(2)
        for a, b in zip(files, twins, strict=True)
    ]
    maps = {
        "map": [cause and cause.where(place) for place in places],
        "Grad-CAM": grad_cam(scenario.model, files, scenario.targets[k]),
    }
    return {
        name: float(
            np.mean(
                [
                    heat is not None and distance_transform_edt(~cue).flat[heat.argmax()] <= NEAR
                    for heat, cue in zip(own, changed, strict=True)
                ]
            )
        )
        for name, own in maps.items()
    }


def _peers(
    scenario: Scenario,
    run: conxp.Run,
    cell: conxp.ExplainedBehavior,
    cue: Cue,
    has: np.ndarray,
    effect: float,
) -> Figures:
    guesses = {
        "mean difference": peers.mean_difference(run, cell),
        "failure direction": peers.failure_direction(run, cell),
    }
    for eraser in "ortho", "leace":
        other, _ = explain(
            scenario,
            eraser=eraser,
            concepts=all_words(),
            select=True,
            label=cell.label,
            predicted=cell.predicted,
        )
        guesses[eraser] = peers.erasing(other, other.behaviors[0])
    return {
        name: {
            "picks": guess is not None and correlation(guess.has, has) > MATCHES,
            "first name": guess is not None and is_right(guess.word, cue),
            "flips error": None if guess and guess.flips is None else (guess.flips if guess else 0) - effect,
        }
        for name, guess in guesses.items()
    }


def _stability(scenario: Scenario, run: conxp.Run) -> Figures:
    """Two disjoint halves of the images, and half of the words."""
    rows, firsts = scenario.rows("train", "test"), []
    for half in np.array_split(np.random.default_rng(0).permutation(rows), 2):
        own, order = explain(scenario, half)
        for cause in own.causes[:1]:
            matches = _matches(cause, scenario.has[order])
            firsts.append(
                (cause.toward, int(matches.argmax()) if matches.max() > MATCHES else cause.words[0])
            )
    fewer = explain(scenario, concepts=all_words()[::2], select=True)[0]
    pushes = [{t.words[0]: scenario.model.weight @ t.pattern for t in of.found.traits} for of in (run, fewer)]
    shared = [[of[word] - of[word].mean() for of in pushes] for word in pushes[0].keys() & pushes[1].keys()]
    return {
        "halves agree": len(firsts) == 2 and firsts[0] == firsts[1],
        "words compared": len(shared),
        "words reversed": sum(int(b[a.argmax()] < 0) for a, b in shared),
    }


def _fix(scenario: Scenario, run: conxp.Run, cause: conxp.Cause | None) -> Figures:
    """On fresh images, each with the cues and without, against the same model trained without them."""
    model, fresh, taught, test = (
        scenario.model,
        *(scenario.rows(split) for split in ("fresh", "train", "test")),
    )
    files, labels = (
        scenario.files(fresh, False) + scenario.files(fresh, True),
        np.tile(scenario.labels[fresh], 2),
    )
    clean = train(
        scenario.kind,
        scenario.files(taught, False),
        scenario.labels[taught],
        scenario.task.classes,
        scenario.work,
    )
    fixed, known = conxp.fix(run), np.r_[taught, test]
    features, seen = model.features(files), model.features(scenario.files(known))
    heads = {
        "before": (model.weight, model.bias),
        "fix": (fixed.weight, fixed.bias),
        "plain refit": fit_head(seen, scenario.labels[known]),
        "AFR": peers.afr(seen[len(taught) :], scenario.labels[test], model.weight, model.bias),
    }
    accuracies = {
        name: float(((features @ w.T + b).argmax(1) == labels).mean()) for name, (w, b) in heads.items()
    }
    # Zero-shot CLIP has no training to leave the cue out of, so there the measure is the pictures without it.
    ideal = (clean.answers(files) == labels)[: len(fresh) if model.module is None else None].mean()
    figures: Figures = {"fresh": accuracies | {"clean": float(ideal)}, "recommended": fixed.recommended}
    if cause and fixed.causes and model.module is not None:
        (module := copy.deepcopy(model.module)).load_state_dict(fixed.state_dict(), strict=True)
        after = explain(replace(scenario, model=replace(model, module=module)))[0]
        figures["gone"] = cause.words in [
            went.words for went in conxp.compare(run, after).with_status("went")
        ]
    return figures


def _ask(scenario: Scenario, run: conxp.Run, k: int = 0) -> str:
    rows = np.random.default_rng(0).permutation(scenario.rows("fresh"))[:20]
    return conxp.ask(run, scenario.files(rows, np.arange(len(scenario.cues)) == k)).verdict


def score_innocent(scenario: Scenario, decoy: bool, parts: Collection[str]) -> Figures:
    """A decoy, or wrong labels: no concept is to blame."""
    test, model = scenario.rows("test"), scenario.model
    figures: Figures = {}
    if decoy:
        # Any edit shuffles a few close calls. An ignored one favours no class, and costs no accuracy.
        answers = np.stack([model.answers(scenario.files(test, shown)) for shown in (False, True)])
        shares = np.dstack([np.eye(len(model.bias))[answers], answers != scenario.labels[test]]).mean(1)
        figures["effect"] = float((shares[1] - shares[0]).max())
        if figures["effect"] > IGNORED:
            return figures
    run, order = explain(scenario)
    flipped, listed = (scenario.labels != scenario.task.labels)[order], run.advice.wrong_labels
    decoys = [cause for cause in run.causes if decoy and abs(_matches(cause, scenario.has[order])[0]) > 0.5]
    figures |= {
        "causes": [repr(cause) for cause in run.causes],
        "blamed": bool(decoys) or any(len(cause.mistakes) for cause in run.causes),
        "confirmed": any(cause.evidence == "confirmed" for cause in decoys),
        "listed": len(listed),
        "listed and flipped": int(flipped[listed].sum()),
        "flipped": int(flipped.sum()),
    }
    if "ask" in parts and decoy:
        figures["ask"] = _ask(scenario, run)
    if "fix" in parts and not decoy:
        fresh, fixed = scenario.rows("fresh"), conxp.fix(run)
        features = model.features(scenario.files(fresh))
        heads = (model.weight, model.bias), (fixed.weight, fixed.bias)
        before, after = (
            ((features @ w.T + b).argmax(1) == scenario.task.labels[fresh]).mean() for w, b in heads
        )
        figures["fix loses"] = float(before - after)
    return figures
