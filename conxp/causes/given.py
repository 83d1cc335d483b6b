"""A concept that the user gives, in any of its forms, as one that images have or lack."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from conxp import progress
from conxp.causes.testing import in_clip
from conxp.concepts.discovery import SHARP, asked_traits, trait_from, vocabulary_of
from conxp.concepts.lexicon import Lexicon
from conxp.concepts.scenes import Scene, learning_rows, logits_of, scene_of
from conxp.concepts.sources import Column, ConceptSource, checked_scores, has_column
from conxp.concepts.splits import best_cuts, one_blas_thread, sharpen, within
from conxp.concepts.traits import FEWEST, graded_traits, sharp_trait
from conxp.concepts.words import Concepts, concept_vectors
from conxp.data.label_tables import COLUMNS
from conxp.data.pictures import UnreadableImage, as_picture
from conxp.data.sources import load_images
from conxp.data.textfiles import read_table
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.clip import load_clip
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.pixels.edits import Edit, Picture
from conxp.pixels.experiments import CARRIED, Experiment, cast_for, experiment
from conxp.pixels.lab import Lab
from conxp.wording import abridged

FEWEST_EXAMPLES, MOST_EXAMPLES = 5, 100
READABLE = 3
"""Standard errors, by which the features must predict a concept's scores."""
EDITED = 40
"""Pictures that the user's edit is tried on, to learn what it does to the features."""


class Given(NamedTuple):
    trait: Trait
    examples: tuple[Picture, ...] = ()
    edit: Edit | None = None
    unread: int = 0
    """If the features do not hold it, the number of images on its rarer side, which failed to show it."""


def is_phrase(concept: Any) -> bool:
    """A path that is missing must not be taken for words."""
    if not isinstance(concept, str) or {"/", "\\"} & {*concept}:
        return False
    return not (concept and os.path.exists(user_path(concept)))


@one_blas_thread()
def own_concepts(given: ConceptSource | Mapping[str, Any], subject: Subject) -> Concepts:
    named = given if isinstance(given, Mapping) else given(subject)
    if not isinstance(named, Mapping) or not named:
        raise ConxpError("A source of concepts must give a mapping from their names, with one at least.")
    scene = scene_of(subject, learning_rows(subject))
    resolved = [
        each for name, concept in named.items() for each in resolve(subject, scene, str(name), concept)
    ]
    resolved = [_taught(subject, scene, each) for each in resolved]
    for trait in (each.trait for each in resolved if each.examples and not each.trait.sharpness):
        progress.note(
            f"The examples of {trait.words[0]!r} mark no clear group of these images, so only the "
            f"{trait.has(subject.features).sum():,} most like them count as having it."
        )
    if unread := [each.trait.words[0] for each in resolved if each.unread]:
        progress.note(f"The model's features do not show these, so they explain nothing: {abridged(unread)}.")
    return vocabulary_of([each.trait for each in resolved], scene)


def resolve(
    subject: Subject, scene: Scene, name: str, concept: Any, lexicon: Lexicon | None = None
) -> list[Given]:
    """One, but for a column of several values. `lexicon` has the words that a phrase competes with."""
    if is_phrase(concept):
        if not concept.strip():
            raise ConxpError("The concept is empty. Give a phrase, a folder of example images or a column.")
        if not subject.clip:
            raise ConxpError(
                f"{concept!r} is no folder or column, and a phrase takes a run in which CLIP has seen the "
                "images."
            )
        phrase = concept_vectors(load_clip(subject.clip), [concept], subject.templates)
        return [Given(replace(asked_traits(scene, phrase, lexicon)[0], words=(name,)))]
    if callable(concept):
        return [_from_edit(subject, scene, name, concept)]
    listed = isinstance(concept, list | tuple) and all(
        isinstance(i, Image.Image | os.PathLike | str) for i in concept
    )
    if listed or isinstance(concept, str | os.PathLike):
        pictures = _examples(name, concept, subject)
        return [Given(_from_examples(subject, scene, name, pictures), pictures)]
    count = len(subject.features)
    scores = (
        _column_scores(concept, subject)
        if isinstance(concept, Column)
        else {name: checked_scores(name, concept, count)}
    )
    own = scene if scene.rows.max() < count else scene.taking(scene.rows < count)
    # The scene is a sample, which a column's rare value may have missed.
    scores = {word: score for word, score in scores.items() if score[own.rows].any()} or scores
    return [_from_scores(own, score[own.rows], word) for word, score in scores.items()]


def _from_scores(scene: Scene, scores: np.ndarray, name: str) -> Given:
    """What the features predict no better than chance would be read as whatever it happens to go with."""
    trait, column = trait_from(scene, scores, name), scores.astype(np.float32)[:, None]
    if scene.smoother.agreement(column[:, 0]) * len(column) ** 0.5 >= READABLE:
        return Given(trait)
    nothing, has = np.zeros_like(trait.reader), column > best_cuts(column)[0]
    return Given(Trait(nothing, 0.0, 0.5, nothing, words=(name,)), unread=int(min(has.sum(), (~has).sum())))


def _column_scores(column: Column, subject: Subject) -> dict[str, np.ndarray]:
    if (table := column.table or subject.table) and not has_column(os.fspath(table), column.name):
        known = abridged([*read_table(table, {"path": COLUMNS["path"]}, or_any=True)[0].cells])
        raise ConxpError(f"{table} has no column {column.name!r}. It has: {known}.")
    return column.scores(subject)


def _examples(name: str, given: Any, subject: Subject) -> tuple[Picture, ...]:
    if isinstance(given, str) and not os.path.exists(user_path(given)):
        raise ConxpError(f"{given} does not exist. If it is a phrase, write it with no slash.")
    if isinstance(given, list | tuple):
        given = [user_path(item) if isinstance(item, str | os.PathLike) else item for item in given]
    images, pictures = load_images(given, subject.images.white), []
    for row in np.random.default_rng(0).permutation(len(images))[:MOST_EXAMPLES].tolist():
        with suppress(UnreadableImage):
            pictures.append(images.open(row, 512))
    if len(pictures) < FEWEST_EXAMPLES:
        raise ConxpError(
            f"{name!r} has {len(pictures)} example images that can be read. Give {FEWEST_EXAMPLES} at least, "
            "and 20 if you can."
        )
    return tuple(pictures)


def _from_examples(subject: Subject, scene: Scene, name: str, pictures: tuple[Picture, ...]) -> Trait:
    """The clear group that the examples fall in, or else the images most like them."""
    lab = Lab(subject, pictures)
    features = lab.see(lab.pictures(len(subject.images) + np.arange(len(pictures)))).features
    # As a class of their own, they have no say in what the concept does within classes.
    classes, example = (
        np.full(len(pictures), len(subject.classes)),
        np.arange(len(scene.rows) + len(pictures)) >= len(scene.rows),
    )
    more = Scene(
        classes, features, in_clip(subject, pictures), logits_of(subject, features), classes, classes < 0
    )
    both = scene.joined(more)
    spread = within(both.views, np.r_[scene.classes, more.logits.argmax(1)])
    scores = np.c_[
        both.joint_smoother.left_out(example[:, None]),
        both.views @ both.views[example].mean(0),
        spread @ spread[example].mean(0),
    ]
    seeds = [
        scores > best_cuts(scores)[0],
        *(scores > np.quantile(scores, q, axis=0) for q in (0.5, 0.7, 0.9)),
    ]
    groups, sharpness = sharpen(both.joint_smoother, np.hstack([*seeds, example[:, None]]))
    sharpness = sharpness * (groups[example].mean(0) >= 0.8) * (groups.mean(0) <= 0.75)
    if sharpness.max() >= SHARP - 0.04:
        trait = sharp_trait(both, groups[:, sharpness.argmax()])
    else:
        (trait,) = graded_traits(both, example[:, None], np.array([2 * len(pictures)]), groups[:, :0])
    return replace(trait, words=(name,), usual=tuple(c for c in trait.usual if c < len(subject.classes)))


def tried_on_pictures(subject: Subject, given: Given, recipients: int) -> Experiment | None:
    examples = len(subject.images) + np.arange(len(given.examples)) if given.examples else None
    cast = subject.classifier.encoder and cast_for(subject, given.trait, None, recipients, having=examples)
    if not cast:
        return None
    # Examples may show any kind of thing, so every edit is tried.
    trait = replace(given.trait, sharpness=1) if given.examples else given.trait
    to_clip = partial(in_clip, subject) if trait.tied else None  # it only tells a class from a thing apart
    return experiment(Lab(subject, given.examples), trait, cast, to_clip, own=given.edit)


def _taught(subject: Subject, scene: Scene, given: Given) -> Given:
    """Where examples fall in no clear group, copying them onto the run's pictures shows what to look for."""
    found = given.examples and not given.trait.sharpness and tried_on_pictures(subject, given, EDITED)
    if not found or found.features is None:
        return given
    added = found.pairs.mean(0)
    scores = (scene.features @ added)[:, None]
    has = sharpen(scene.smoother, scores > best_cuts(scores)[0])[0][:, 0]
    if min(has.sum(), (~has).sum()) < FEWEST:
        return given
    trait = replace(sharp_trait(scene, has), words=given.trait.words)
    # Where no image has the concept, the group is whatever lies nearest.
    return (
        given._replace(trait=trait) if trait.sharpness >= 0.75 and trait.reader @ added >= CARRIED else given
    )


def _from_edit(subject: Subject, scene: Scene, name: str, function: Any) -> Given:
    edit, lab = partial(_edited, function), Lab(subject)
    rows = np.random.default_rng(0).permutation(len(subject.images))[:EDITED]
    pictures = tuple(map(edit, lab.pictures(rows)))
    pattern = (lab.see(pictures).features - lab.plain(rows).features).mean(0)
    return Given(replace(_from_examples(subject, scene, name, pictures), pattern=pattern), pictures, edit)


def _edited(function: Any, picture: Picture) -> Picture:
    if (edited := function(picture.copy())) is None:
        raise ConxpError("The editing function returned None. It must return the edited picture.")
    return as_picture(edited)
