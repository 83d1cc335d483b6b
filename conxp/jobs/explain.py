"""The whole job: from a model and its images to the explanations of its behaviours."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conxp import cluster
from conxp import progress as reporting
from conxp.behaviors.cells import CONFUSIONS, Behavior
from conxp.causes.finding import with_causes
from conxp.causes.given import is_phrase, own_concepts
from conxp.causes.ranking import on_new_images
from conxp.concepts.sources import ConceptSource
from conxp.concepts.words import read_words
from conxp.data.classes import find_classes
from conxp.data.textfiles import Listing, fold
from conxp.errors import ConxpError, require_count, require_options
from conxp.files import user_path
from conxp.models.subject import Subject
from conxp.report.page import write_report
from conxp.runs.cause import Advice
from conxp.runs.new_images import with_new_images
from conxp.runs.preparation import INPUTS, ClassCheck, Inputs, Look, embed_inputs
from conxp.runs.recipes import recipe
from conxp.runs.run import Interrupted, Rows, Run
from conxp.runs.selection import exactly
from conxp.runs.settings import OPTIONS, Settings
from conxp.runs.storage.folders import require_writable
from conxp.runs.storage.saving import load_run
from conxp.runs.summary import share_removed

FEWEST_IMAGES = 60
TABLES = (".csv", ".tsv", ".txt")
WORDS_USED = "Words used: "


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
    concepts: Listing | ConceptSource | Mapping[str, Any] | None = None,
    select: bool = False,
    from_run: Run | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = False,
    client: Any = None,
    **options: Any,
) -> Run:
    """All that `conxp explain` does. Each option is the command's option of that name.

    model: a `torch.nn.Module`, or a name as `--model` takes it. None is zero-shot CLIP.
    images: a folder, a table of paths and labels, or a torch `Dataset`.
    behaviors: sets of images to explain by name, as masks or rows, in place of cells of the confusion matrix.
    concepts: words; a mapping from names to anything that `ask` takes; or a function that, given the
        `Subject`, returns such a mapping.
    from_run: a run whose model, reference set and words explain these new images (`--from`).
    report: with `out`, write the HTML report there too.
    client: a Dask `Client`, or a scheduler's address (`--scheduler`), to embed and enumerate on.
    options: of the model, `weights`, `layer`, `preprocess`, `probe`, `single_label` and `features` (whose
        head is then `model`); of the data, `reference`, `classes` and `names`; of CLIP, `clip`, `prompts` and
        `templates`; `device`; and the fields of `Settings`, such as `eraser`, `limit` and `paper`.
    """
    require_options(options, [*OPTIONS, *INPUTS, *explain_model.__kwdefaults__])  # type: ignore[misc]
    changes = {name: options.pop(name) for name in OPTIONS if name in options}
    settings, inputs = Settings.of(**changes), Inputs.of(model, images, **options)
    require_count("confusions", confusions, 0)
    if behaviors is not None and (label is not None or predicted is not None or correct or wrong):
        raise ConxpError(
            "`behaviors` gives the images itself, so it takes no label, predicted, correct or wrong."
        )
    if out is not None:
        require_writable(user_path(out), overwrite)
    own: Any = concepts if callable(concepts) or isinstance(concepts, Mapping) else None
    words = None if concepts is None or own is not None else read_words(concepts)  # type: ignore[arg-type]
    exact = words is not None and not select and settings.size is None

    def check_classes(spellings: Mapping[str, int], outputs: Sequence[int]) -> None:
        find_classes(spellings, label, predicted)
        if words and exact:
            _require_no_class(words, [name for name, i in spellings.items() if i in outputs or not outputs])

    with reporting.showing(progress), cluster.using(client):
        if from_run is None:
            run = _prepared(inputs, settings, "eraser" in changes, words, exact, own, check_classes)
        elif concepts is None:
            run = with_new_images(
                from_run if isinstance(from_run, Run) else load_run(from_run), inputs, changes
            )
            if run.found is not None:
                run = replace(run, causes=on_new_images(run.causes, run.subject, run.found), advice=Advice())
        else:
            raise ConxpError("The saved run decides the words, so --from does not take --concepts.")
        if behaviors is not None:
            selected = [run.behavior_of(rows, name) for name, rows in behaviors.items()]
        else:
            most = len(run.subject.images) if from_run is not None else confusions
            selected = run.select_behaviors(label, predicted, correct=correct, wrong=wrong, confusions=most)
        run = explain_behaviors(run, recipe(run.settings).select_images(run, selected))
    run = replace(run, subject=_with_note_on_words(run.subject.noting(*run.subject.images.notes), run))
    if out is not None:
        run.save(out, overwrite)
        if report:
            write_report(run, folder=out)
    return run


def _prepared(
    inputs: Inputs,
    settings: Settings,
    insisted: bool,
    words: Sequence[str] | None,
    exact: bool,
    own: Any,
    check: ClassCheck,
) -> Run:
    """With its concepts and causes, and no behaviours yet. `insisted`: the user has named the eraser."""
    look: Look = "sample" if settings.eraser_kind.takes_traits else "whole"
    if own is not None and settings.paper:
        raise ConxpError("--paper erases words in CLIP's space, so it takes no concepts of your own.")
    if own is not None and not (isinstance(own, Mapping) and any(map(is_phrase, own.values()))):
        look = "none"
    embedded = embed_inputs(inputs, settings.seed, check, look)
    table = user_path(inputs.images) if isinstance(inputs.images, str | os.PathLike) else None
    subject = replace(
        embedded.subject, table=str(table.absolute()) if table and table.suffix.lower() in TABLES else ""
    )
    if own is not None:
        pool = exactly(own_concepts(own, subject))
        run = Run(subject, pool, np.arange(len(pool.concepts)), settings)
    else:
        if settings.eraser_kind.takes_traits and len(subject.reference()) < FEWEST_IMAGES:
            few = f"Finding causes takes {FEWEST_IMAGES} images or more"
            if insisted:
                raise ConxpError(f"{few}. Give more, or --eraser ortho.")
            subject, settings = (
                subject.noting(f"{few}, so the eraser is ortho."),
                settings.changed(eraser="ortho"),
            )
        run = recipe(settings).prepare_run(replace(embedded, subject=subject), words, exact, settings)
    return with_causes(run) if settings.eraser_kind.takes_traits else run


def explain_behaviors(run: Run, behaviors: Sequence[Behavior]) -> Run:
    explained = []
    with reporting.bar("Explaining images", sum(map(len, behaviors))) as advance:
        for behavior in behaviors:
            try:
                explained.append(run.explain(behavior))
            except KeyboardInterrupt as stop:
                begun = stop.run.behaviors if isinstance(stop, Interrupted) else ()
                raise Interrupted(replace(run, behaviors=(*explained, *begun))) from None
            advance(len(behavior))
    return replace(run, behaviors=tuple(explained))


def _require_no_class(words: Sequence[str], classes: Sequence[str]) -> None:
    names = set(map(fold, classes))
    if same := [word for word in words if fold(word) in names]:
        raise ConxpError(
            f"The concept {same[0]!r} is also a class, and a class cannot explain itself. Remove it, or pass "
            "--select, which leaves out such words."
        )


def _with_note_on_words(subject: Subject, run: Run) -> Subject:
    """How well the features express the words that were used, and how much of each SpLiCE removes."""
    largest = max(run.behaviors, key=lambda behavior: len(behavior.words), default=None)
    if largest is None or (quality := largest.vocabulary.quality) is None:
        return subject
    note = (
        f"{WORDS_USED}median R² {np.median(quality):.2f}, lowest {quality.min():.2f} "
        f"({largest.words[quality.argmin()]})."
    )
    if (removed := share_removed(run, largest)) is not None:
        note += f" Erasing one removes {np.median(removed):.0%} of it (lowest {removed.min():.0%})."
    return replace(
        subject, notes=(*(line for line in subject.notes if not line.startswith(WORDS_USED)), note)
    )
