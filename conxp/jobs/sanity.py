"""Does erasing a word remove it from the model's features? The CAV checks, on ours and the paper's way."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from conxp import progress as reporting
from conxp.concepts.cav import Check, Edit, read_tags, sanity_checks, tags_from_clip
from conxp.concepts.words import Concepts, concept_vectors, read_words
from conxp.data.sources import load_images
from conxp.data.textfiles import Listing
from conxp.errors import ConxpError
from conxp.runs.erasure import build_eraser
from conxp.runs.preparing import paper
from conxp.runs.preparing.preparation import Embedded, Inputs, embed_inputs, prepare_run
from conxp.runs.run import Run
from conxp.runs.selection import SMALLEST, WITHOUT_CLOSED_FORM
from conxp.runs.settings import MAPS_BACK, Settings


@dataclass(frozen=True)
class SanityChecks:
    eraser: str
    tags: str
    """Where they came from."""
    checks: Mapping[str, list[Check]]
    """For our erasure, and for the paper's with each of its maps back."""

    def medians(self, erasure: str) -> dict[str, float | None]:
        """Each figure of a check, at the median over the concepts."""
        columns = {
            name: [value for check in self.checks[erasure] if (value := getattr(check, name)) is not None]
            for name in ("round_trip", "lowered", "fall", "disturbed")
        }
        return {name: float(np.median(values)) if values else None for name, values in columns.items()}


def check_erasure(
    model: Any,
    images: Any,
    *,
    tags: str | os.PathLike[str] | None = None,
    concepts: Listing | None = None,
    eraser: Any = "ortho",
    size: int | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> SanityChecks:
    """All that `conxp sanity` does. Both erasures get the same words.

    tags: a table of the images' concepts, which are then the words. Without it, CLIP tags the images.
    concepts: the words; by default, the first `size` that `explain_model` would select.
    options: those of `explain_model` for the model and the data.
    """
    settings, inputs = Settings.of(eraser=eraser, size=size, seed=seed), Inputs.of(model, images, **options)
    if settings.eraser_kind.takes_traits:
        raise ConxpError("These checks are for erasers of words: ortho, splice, leace or your own.")
    if inputs.source.is_zero_shot:
        raise ConxpError(
            "These checks judge the map from a model's features to CLIP. Name the model with --model."
        )
    if sum(option is not None for option in (tags, concepts, size)) > 1:
        raise ConxpError("--tags, --concepts and --size each decide the words. Give one of them.")
    words = None if concepts is None else read_words(concepts)
    with reporting.showing(progress):
        listed = load_images(images)
        tagged = None if tags is None else read_tags(tags, listed.names)  # first, so a bad file fails at once
        embedded = embed_inputs(replace(inputs, images=listed), seed)
        subject = embedded.subject
        if tagged:
            tagged = replace(tagged, present=tagged.present[np.isin(listed.names, subject.images.names)])
        if words := list(tagged.words) if tagged else words:
            vocabulary = concept_vectors(embedded.clip, words, subject.templates)
        else:
            vocabulary = _selected(prepare_run(embedded, None, False, settings))
        strengths = embedded.clip_embeddings[: len(subject.features)] @ vocabulary.vectors.T
        tagged = tagged or tags_from_clip(vocabulary.words, strengths)

        edits = {"ours": _edit(build_eraser(subject, vocabulary, settings))}
        for method in MAPS_BACK:
            edits[f"paper, {method}"] = _round_trip(
                embedded, vocabulary, replace(settings, paper=True), method
            )
        checks = {name: sanity_checks(subject.features, tagged, edit, seed) for name, edit in edits.items()}
    return SanityChecks(settings.eraser, tagged.source, checks)


def _selected(run: Run) -> Concepts:
    size = run.settings.size or (SMALLEST if run.settings.eraser_kind.affine else WITHOUT_CLOSED_FORM)
    return run.pool.concepts.take(run.order[:size])


def _edit(eraser: Any) -> Edit:
    def edit(features: np.ndarray, kept: np.ndarray) -> np.ndarray:
        masks = torch.tensor(kept).expand(len(features), -1)
        return eraser.erase(torch.tensor(features, dtype=torch.float64), masks).numpy()

    return edit


def _round_trip(embedded: Embedded, vocabulary: Concepts, settings: Settings, method: str) -> Edit:
    forward, back = paper.both_maps(embedded, method)
    edit = _edit(build_eraser(paper.round_trip(embedded.subject, forward, back), vocabulary, settings))
    return lambda features, kept: back(edit(forward(features), kept))
