"""The whole job: from a model and its images to the explanations of its behaviours."""

import os
from collections.abc import Callable, Mapping, Sequence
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
from conxp.jobs.outputs import (
    Choice,
    chosen_outputs,
    in_own_terms,
    named_outputs,
    with_absence_named,
    without_the_obvious,
)
from conxp.models.answers.thresholds import one_output, with_both_sides
from conxp.models.subject import Subject
from conxp.report.page import write_report
from conxp.runs.cause import Advice
from conxp.runs.multi_label import MultiLabelRun
from conxp.runs.new_images import with_new_images, with_subject
from conxp.runs.preparing.preparation import INPUTS, ClassCheck, Embedded, Inputs, Look, embed_inputs
from conxp.runs.preparing.recipes import recipe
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
    outputs: Listing | None = None,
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
    outputs: those of a multi-label model to explain, or "all". Such a model gives a `MultiLabelRun`.
    behaviors: sets of images to explain by name, as masks or rows, in place of cells of the confusion matrix.
    concepts: words; a mapping from names to anything that `ask` takes; or a function that, given the
        `Subject`, returns such a mapping.
    from_run: a run whose model, reference set and words explain these new images (`--from`).
    report: with `out`, write the HTML report there too.
    client: a Dask `Client`, or a scheduler's address (`--scheduler`), to embed and enumerate on.
    options: of the model, `weights`, `layer`, `preprocess`, `probe`, `single_label`, `multi_label`,
        `threshold` and `features` (whose head is then `model`); of the data, `labels` (a matrix of 0 and 1),
        `reference`, `classes` and `names`; of CLIP, `clip`, `prompts` and `templates`; `device`; and the
        fields of `Settings`, such as `eraser`, `limit` and `paper`.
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

    choice = outputs, label, predicted
    if outputs is not None and from_run is None:
        inputs = replace(inputs, source=replace(inputs.source, multi_label=True))

    def check_classes(spellings: Mapping[str, int], present: Sequence[int], multi_label: bool) -> None:
        find_classes(spellings, label, predicted)
        if multi_label:
            named_outputs(spellings, *choice)
        if words and exact:
            _require_no_class(words, [name for name, i in spellings.items() if i in present or not present])

    def selected(run: Run) -> Sequence[Behavior]:
        lead = f"{run.subject.classes[1]}: " if run.subject.whole else ""
        if behaviors is not None:
            return [run.behavior_of(rows, lead + name if lead else name) for name, rows in behaviors.items()]
        most = len(run.subject.images) if from_run is not None else confusions
        cells = run.select_behaviors(label, predicted, correct=correct, wrong=wrong, confusions=most)
        return in_own_terms(run, cells, bool(from_run or label or predicted)) if lead else cells

    with reporting.showing(progress), cluster.using(client):
        if from_run is None:
            run = _prepared(inputs, settings, "eraser" in changes, words, exact, own, check_classes, choice)
        elif concepts is None:
            run = _on_new_images(
                from_run if isinstance(from_run, Run) else load_run(from_run), inputs, changes, choice
            )
        else:
            raise ConxpError("The saved run decides the words, so --from does not take --concepts.")
        run = _explained_outputs(run, selected) if run.subject.thresholds else _explained(run, selected(run))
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
    choice: Choice,
) -> Run:
    """With its concepts and causes, and no behaviours yet. `insisted`: the user has named the eraser."""
    look: Look = "sample" if settings.eraser_kind.takes_traits else "whole"
    if own is not None and settings.paper:
        raise ConxpError("--paper erases words in CLIP's space, so it takes no concepts of your own.")
    if own is not None and not (isinstance(own, Mapping) and any(map(is_phrase, own.values()))):
        look = "none"
    embedded = embed_inputs(inputs, settings.seed, check, look, multi_label=not settings.paper)
    table = user_path(inputs.images) if isinstance(inputs.images, str | os.PathLike) else None
    subject = replace(
        embedded.subject, table=str(table.absolute()) if table and table.suffix.lower() in TABLES else ""
    )
    if not subject.thresholds:
        return _with_concepts(replace(embedded, subject=subject), settings, insisted, words, exact, own)
    parts, subject = [], subject.noting(*subject.images.notes)
    for output in chosen_outputs(subject, choice):
        reporting.note(f"Looking into the output {subject.classes[output]}")
        one = replace(embedded, subject=one_output(subject, output))
        parts.append(without_the_obvious(_with_concepts(one, settings, insisted, words, exact, own)))
    return MultiLabelRun.of(subject, parts)


def _with_concepts(
    embedded: Embedded, settings: Settings, insisted: bool, words: Sequence[str] | None, exact: bool, own: Any
) -> Run:
    subject = embedded.subject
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
    run = with_absence_named(run) if subject.whole else run
    return with_causes(run) if settings.eraser_kind.takes_traits else run


def _on_new_images(old: Run, inputs: Inputs, changes: dict[str, Any], choice: Choice) -> Run:
    def with_own_causes(run: Run) -> Run:
        if run.found is None:
            return run
        return replace(run, causes=on_new_images(run.causes, run.subject, run.found), advice=Advice())

    if not isinstance(old, MultiLabelRun):
        if choice[0] is not None:
            raise ConxpError("The saved run is not multi-label, so it has no --outputs to choose from.")
        return with_own_causes(with_new_images(old, inputs, changes))
    named = None if choice[0] == "all" else named_outputs(with_both_sides(old.subject.spellings), *choice)
    parts = old.parts if named is None else [old.output(old.subject.classes[output]) for output in named]
    whole = with_new_images(replace(parts[0], subject=old.subject), inputs, changes).subject
    again = (with_subject(part, one_output(whole, part.subject.output), changes) for part in parts)
    return MultiLabelRun.of(whole, [*map(with_own_causes, again)])


def _explained(run: Run, selected: Sequence[Behavior]) -> Run:
    run = explain_behaviors(run, recipe(run.settings).select_images(run, selected))
    return replace(run, subject=_with_note_on_words(run.subject.noting(*run.subject.images.notes), run))


def _explained_outputs(run: Run, select: Callable[[Run], Sequence[Behavior]]) -> Run:
    """A filter may leave an output with no behaviours, but not all of them."""
    parts, refusals = list(run.parts), list[ConxpError]()
    for place, part in enumerate(parts):
        try:
            selected = select(part)
        except ConxpError as refusal:
            selected, refusals = [], [*refusals, refusal]
        try:
            parts[place] = _explained(part, selected)
        except Interrupted as stop:
            raise Interrupted(MultiLabelRun.of(run.subject, [*parts[:place], stop.run])) from None
    if len(refusals) == len(parts):
        raise refusals[0]
    return MultiLabelRun.of(run.subject, parts)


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
