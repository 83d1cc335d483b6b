"""The whole job: from a model and its images to the explanations of its behaviours."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from conxp.analysis.behaviors import CONFUSIONS, Behavior, select_behaviors
from conxp.errors import ConxpError
from conxp.pipeline.folders import require_writable
from conxp.pipeline.run import Rows, Run
from conxp.pipeline.selection import build_pool, order_pool
from conxp.pipeline.settings import Settings
from conxp.pipeline.zero_shot import zero_shot, zero_shot_classes
from conxp.vision import progress as reporting
from conxp.vision.classes import Names, find_class
from conxp.vision.clip import DEFAULT_CLIP, load_clip
from conxp.vision.concepts import read_templates, read_words
from conxp.vision.images import ImageSet
from conxp.vision.sources import load_images
from conxp.vision.textfiles import Listing, fold

MOST_NAMED = 10


def explain_model(
    model: Any,
    images: Any,
    *,
    label: str | None = None,
    predicted: str | None = None,
    correct: bool = False,
    wrong: bool = False,
    confusions: int = CONFUSIONS,
    behaviors: Mapping[str, Rows] | None = None,
    classes: Listing | None = None,
    names: Names | None = None,
    prompts: Listing | None = None,
    concepts: Listing | None = None,
    select: bool = False,
    templates: Listing | None = None,
    clip: str = DEFAULT_CLIP,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """All that `conxp explain` does. Each option is the command's option of that name.

    `model` is None or "clip" for zero-shot CLIP, or an open_clip name. `images` is a folder, a table of paths
    and labels, or a torch `Dataset`. `behaviors` names sets of images to explain, as masks or rows, in place
    of cells of the confusion matrix. `settings` are the fields of `Settings`, such as `eraser` and `limit`.
    """
    if unknown := sorted(set(settings) - {field.name for field in fields(Settings)}):
        raise ConxpError(f"explain_model has no option {unknown[0]!r}.")
    chosen = Settings(**settings)
    if out is not None:
        require_writable(Path(out).expanduser(), overwrite)
    words = None if concepts is None else read_words(concepts)
    exact = words is not None and not select and chosen.size is None
    captions = read_templates(templates)
    class_captions = read_templates(prompts)
    if model not in (None, "clip"):
        clip = str(model).removeprefix("clip:")

    with reporting.showing(progress):
        images = load_images(images)
        class_list, outputs = zero_shot_classes(images, classes, names)
        spellings = dict(zip(images.classes, outputs, strict=True)) | {n: i for i, n in enumerate(class_list)}
        wanted = [None if name is None else find_class(str(name), spellings) for name in (label, predicted)]
        _require_two_images(images)
        if exact:
            _require_no_class(
                words or (), {name: i for name, i in spellings.items() if i in outputs or not outputs}
            )

        text_model = load_clip(clip)
        subject = zero_shot(images, text_model, class_list, outputs, class_captions, device)
        subject = replace(subject, about={**subject.about, "templates": captions})
        _report_files(subject.images)
        _require_two_images(subject.images)
        pool = build_pool(subject, text_model, words, captions, exact)
        run = Run(subject, pool, order_pool(subject, pool, chosen), chosen)
        if behaviors is not None:
            selected = [run.behavior_of(rows, name) for name, rows in behaviors.items()]
        else:
            selected = select_behaviors(
                subject.labels,
                subject.predictions,
                subject.classes,
                subject.images.held_out,
                label=wanted[0],
                predicted=wanted[1],
                correct=correct,
                wrong=wrong,
                confusions=confusions,
            )
        run = explain_behaviors(run, selected)
    if out is not None:
        run.save(out, overwrite)
    return run


def explain_behaviors(run: Run, behaviors: Sequence[Behavior]) -> Run:
    explained = []
    with reporting.bar("Explaining images", sum(map(len, behaviors))) as advance:
        for behavior in behaviors:
            explained.append(run.explain(behavior))
            advance(len(behavior))
    return replace(run, behaviors=tuple(explained))


def _require_two_images(images: ImageSet) -> None:
    if len(set(images.keys)) < 2:
        raise ConxpError(
            "A concept's strength is measured against the other images, and there is only one. Give a folder "
            "of images."
        )


def _require_no_class(words: Sequence[str], spellings: Mapping[str, int]) -> None:
    names = set(map(fold, spellings))
    if same := [word for word in words if fold(word) in names]:
        raise ConxpError(
            f"The concept {same[0]!r} is also a class, and a class cannot explain itself. Remove it, or pass "
            "--select, which leaves out such words."
        )


def _report_files(images: ImageSet) -> None:
    problems = {
        "Files skipped": [f"{name}: {reason}" for name, reason in images.skipped.items()],
        "Identical images with different labels": [" = ".join(names[:4]) for names in images.conflicts()],
    }
    for title, lines in problems.items():
        if lines:
            more = [f"and {len(lines) - MOST_NAMED:,} more, listed by --json"] * (len(lines) > MOST_NAMED)
            reporting.note("\n  ".join([f"{title}: {len(lines):,}", *lines[:MOST_NAMED], *more]))
