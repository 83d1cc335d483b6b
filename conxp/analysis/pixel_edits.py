"""Erasing a CXp from the pixels instead of the features (the paper's Appendix G.8.2)."""

import os
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from pandas import DataFrame
from PIL import Image

from conxp import progress
from conxp.analysis.specificity import holds
from conxp.behaviors.coverage import Finding, after_erasing
from conxp.behaviors.frames import table
from conxp.data.images import ImageSet
from conxp.data.pictures import as_picture
from conxp.data.sources import load_images
from conxp.engine.oracle import as_members
from conxp.errors import ConxpError
from conxp.models.classifier import Source
from conxp.models.embedding import embed
from conxp.models.reopening import adapter, encoder_of
from conxp.models.subject import predict
from conxp.runs.run import ExplainedBehavior, Run

Editor = Callable[[Image.Image, str], Any]
"""Given a picture and a prompt, returns the edited picture."""


def edit_prompt(cxp: Finding) -> str:
    """Erasing moves a strength to the average, so an absent concept is added, not removed."""
    present, absent = (
        [w for w, s in zip(cxp.words, cxp.signs, strict=True) if s == sign] for sign in (1, -1)
    )
    steps = [f"Take out anything that looks like: {', '.join(present)}."] * bool(present)
    steps += [f"Put in a hint of: {', '.join(absent)}."] * bool(absent)
    return " ".join(["Edit this picture.", *steps, "Leave the rest of it exactly as it is."])


def pixel_edits(
    run: Run,
    behavior: ExplainedBehavior,
    edits: str | os.PathLike[str] | Editor,
    cxp: Finding,
    most: int,
    model: Any = None,
    preprocess: Any = None,
) -> DataFrame:
    subject = run.subject
    encoder, adapt = encoder_of(subject, Source(model, preprocess=preprocess)), adapter(subject)
    if callable(edits):
        covered = behavior.rows[holds(run, behavior, behavior.rows, [cxp])[:, 0]][:most]
        if not len(covered):
            raise ConxpError(f"{cxp} covers no image of {behavior.name!r}. Choose one of its own CXps.")
        edited = load_images(
            [_edited(edits, subject.images, row, edit_prompt(cxp)) for row in covered.tolist()]
        )
        originals = dict(zip(edited.names, covered.tolist(), strict=True))
    else:
        edited = load_images(edits, subject.images.white)
        originals = _originals(edited, subject.images, behavior)
        edited = edited.take([row for row, name in enumerate(edited.names) if name in originals])
    edited, raw = embed(edited, encoder)
    for name, reason in edited.skipped.items():
        progress.note(f"Skipped {name}: {reason}.")

    rows = np.array([originals[name] for name in edited.names])
    features = adapt(torch.tensor(raw)).numpy()
    before, after = predict(subject.head, subject.features[rows]), predict(subject.head, features)
    erased = after_erasing(run.oracles(behavior, rows), as_members(cxp, len(behavior.words)))
    readers, classes, lines = behavior.vocabulary.among(subject), subject.classes, []
    old, new = ((of - subject.center) @ readers.T for of in (subject.features[rows], features))
    for i, row in enumerate(rows.tolist()):
        answers = classes[before[i]], classes[after[i]], before[i] != after[i], classes[erased[i]]
        for concept, word in zip(cxp.concepts, cxp.signed_words, strict=True):
            name = progress.printable(subject.images.names[row])
            lines.append((name, *answers, word, old[i, concept], new[i, concept]))
    columns = "image", "before", "after", "changed", "after_erasure", "concept"
    return table("pixel_edits", (*columns, "strength_before", "strength_after"), lines)


def _edited(editor: Editor, images: ImageSet, row: int, prompt: str) -> Image.Image:
    if (picture := editor(images.open(row), prompt)) is None:
        raise ConxpError("The editing function returned None. It must return the edited picture.")
    return as_picture(picture)


def _originals(edited: ImageSet, images: ImageSet, behavior: ExplainedBehavior) -> dict[str, int]:
    """A copy has its original's path, or the end of it, in any image format."""
    endings: dict[tuple[str, ...], list[int]] = {}
    for row in behavior.rows.tolist():
        parts = _parts(images.names[row])
        for start in range(len(parts)):
            endings.setdefault(parts[start:], []).append(row)
    found = {name: endings[_parts(name)] for name in edited.names if _parts(name) in endings}
    for name, rows in found.items():
        if len(rows) > 1:
            raise ConxpError(
                f"{name} could be a copy of {images.names[rows[0]]} or of {images.names[rows[1]]}. Keep the "
                "copies in folders like those of the originals."
            )
    if not found:
        raise ConxpError(
            f"No file in {edited.root} is named like an image of {behavior.name!r}, such as "
            f"{images.names[behavior.rows[0]]}. Give each edited copy its original's name."
        )
    if len(found) < len(edited):
        progress.note(f"{len(edited) - len(found):,} of the edited files are not of {behavior.name!r}.")
    return {name: rows[0] for name, rows in found.items()}


def _parts(name: str) -> tuple[str, ...]:
    return PurePath(name.casefold()).with_suffix("").parts
