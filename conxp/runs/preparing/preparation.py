"""From a model and its images to a run that is ready to explain: its subject, pool and order of words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from conxp import progress
from conxp.concepts import alignment
from conxp.concepts.lending import lent_rows, quick_encoder
from conxp.concepts.words import all_words, read_templates, unit
from conxp.data.classes import Names, for_outputs
from conxp.data.images import ImageSet
from conxp.data.marks import with_matrix
from conxp.data.sources import load_images
from conxp.data.textfiles import Listing
from conxp.errors import ConxpError, require_options
from conxp.models.answers.multi_label import require_single_labels
from conxp.models.answers.thresholds import with_both_sides
from conxp.models.classifier import Source
from conxp.models.clip import DEFAULT_CLIP, Clip, load_clip
from conxp.models.embedding import embed
from conxp.models.own_model import classify, open_classifier
from conxp.models.subject import Subject
from conxp.oracles.devices import encoding_device
from conxp.runs.preparing.zero_shot import zero_shot, zero_shot_classes
from conxp.runs.run import Run
from conxp.runs.selection import WITHOUT_CLOSED_FORM, Pool, build_pool, order_pool
from conxp.runs.settings import Settings
from conxp.wording import abridged

MOST_NAMED = 10

ClassCheck = Callable[[Mapping[str, int], Sequence[int], bool], None]
"""Given, before any image is embedded: every spelling of every class, the outputs that the data has, and
whether the model is multi-label."""
Look = Literal["whole", "sample", "none"]
"""How much of the images CLIP sees, beside a model of the user's own."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """What is to be explained. These are options of `explain_model`."""

    source: Source
    images: Any
    labels: Any = None
    reference: Any = None
    classes: Listing | None = None
    names: Names | None = None
    prompts: Listing | None = None
    templates: Listing | None = None
    clip: str = DEFAULT_CLIP
    device: str | None = None

    @classmethod
    def of(cls, model: Any, images: Any, **options: Any) -> Inputs:
        """From the flat options of the public functions."""
        require_options(options, INPUTS)
        source = Source(
            model, **{name: options.pop(name) for name in Source.__annotations__ if name in options}
        )
        return cls(source, images, **options | ({"clip": source.clip} if source.clip else {}))

    def load(self, white: float | None = None) -> ImageSet:
        images = load_images(self.images, white)
        if self.labels is not None and images.root and images.labelled.any():
            raise ConxpError(
                "These images have labels already, and an order of their own. With labels, give their paths "
                "as a list."
            )
        return images if self.labels is None else with_matrix(images, self.labels)

    def require_consistent(self) -> None:
        source = self.source
        if source.is_zero_shot:
            if given := source.own_options:
                raise ConxpError(f"--{given[0]} needs a model of your own, such as --model timm:resnet18.")
        elif self.prompts is not None:
            raise ConxpError("--prompts are the captions of zero-shot CLIP's classes. This model needs none.")
        elif source.features is not None and self.reference is not None:
            raise ConxpError("With features, add reference images to the images themselves, with no label.")


INPUTS = [*[*Source.__annotations__][1:], *[*Inputs.__annotations__][2:]]


@dataclass(frozen=True, eq=False)
class Embedded:
    """A subject in its own feature space, with what CLIP makes of its reference set."""

    subject: Subject
    clip: Any
    """None where it has not looked."""
    clip_embeddings: np.ndarray
    """Unit rows, one for each of `subject.reference()`."""
    to_clip: alignment.Ridge | None = None
    """None for zero-shot CLIP."""


def embed_inputs(
    inputs: Inputs,
    seed: int = 0,
    check: ClassCheck | None = None,
    look: Look = "whole",
    *,
    multi_label: bool = False,
) -> Embedded:
    """`multi_label`: the caller can take such a model."""
    inputs.require_consistent()
    encoding_device(inputs.device)
    templates, prompts = read_templates(inputs.templates), read_templates(inputs.prompts)
    source, images, device = inputs.source, inputs.load(), inputs.device
    extra = None if inputs.reference is None else _not_among(load_images(inputs.reference), images)
    if source.is_zero_shot:
        require_single_labels(source, images)
    opened = None if source.is_zero_shot else open_classifier(source, images, inputs.classes, inputs.names)
    if opened and opened.thresholds and not multi_label:
        raise ConxpError("The model is multi-label, which only `conxp explain` takes, and without --paper.")
    images = opened.images if opened else for_outputs(images, None)
    if opened:
        classes, outputs = opened.matched.shown(images.classes, inputs.names), opened.matched.of_class
    else:
        classes, outputs = zero_shot_classes(images, inputs.classes, inputs.names)
    if check:
        spellings = dict(zip(images.classes, outputs, strict=True)) | {n: i for i, n in enumerate(classes)}
        check(with_both_sides(spellings) if images.multi_label else spellings, outputs, images.multi_label)
    _require_enough(images, extra, mapped=opened is not None and look != "none")
    if opened and look == "none":
        subject = classify(opened, source, images, inputs.names, seed, device)
        report_files(subject.images)
        return Embedded(replace(subject, device=device), None, np.zeros((len(subject.features), 0)))

    clip = replace(load_clip(inputs.clip), device=device)
    if opened is None:
        clip = clip.preprocessed(source.preprocess, images)
        subject = zero_shot(images, clip, classes, outputs, prompts, source, device)
        if extra:
            more = unit(embed(extra, clip.encoder, device=device).vectors).astype(np.float32)
            subject = replace(subject, extra_reference=more)
        embeddings, to_clip = subject.reference(), None
    else:
        subject = classify(opened, source, images, inputs.names, seed, device)
        subject, embeddings = _beside_clip(subject, extra, clip, look == "sample")
        seen = embeddings.any(1)
        to_clip = alignment.align(subject.reference()[seen], embeddings[seen])
        subject = replace(subject, to_clip=to_clip.matrix, clip_center=to_clip.target_mean)
        subject = replace(subject, clip_embeddings=embeddings.astype(np.float16))
    report_files(subject.images)
    _require_enough(subject.images, extra, mapped=False)
    subject = replace(subject, device=device, clip=clip.name, templates=tuple(templates))
    return Embedded(subject, clip, embeddings, to_clip)


def _not_among(extra: ImageSet, images: ImageSet) -> ImageSet | None:
    known = set(images.keys)
    rows = [row for row, key in enumerate(extra.keys) if key not in known]
    return extra.take(rows) if rows else None


def _beside_clip(
    subject: Subject, extra: ImageSet | None, clip: Clip, sample: bool
) -> tuple[Subject, np.ndarray]:
    """The subject with its further reference images, and CLIP's unit embeddings of the reference set."""
    looking, device = quick_encoder(clip) if sample else clip.encoder, clip.device
    rows = lent_rows(subject) if sample else np.arange(len(subject.images))
    # With given features nothing has read the files before, so some may drop out now.
    whole = len(rows) == len(subject.images)
    readable, vectors = embed(subject.images.take(rows), looking, device=device)
    rows = np.isin(subject.images.names, readable.names)
    if whole and not rows.all():
        features, predictions = subject.features[rows], subject.predictions[rows]
        subject, rows = (
            replace(subject, images=readable, features=features, predictions=predictions),
            rows[rows],
        )
    embeddings = np.zeros((len(rows), vectors.shape[1]), np.float32)
    embeddings[rows] = vectors
    if extra and (encoder := subject.classifier.encoder):
        if extra.root and encoder.load()[1] is None:
            raise ConxpError(
                "The model takes the data set's tensors as they are, and the reference images are files. "
                "Give `preprocess`, which turns a picture into such a tensor."
            )
        extra, more = embed(extra, looking, device=device)
        report_files(extra)
        subject = replace(subject, extra_reference=embed(extra, encoder, device=device).vectors)
        embeddings = np.concatenate([embeddings, more])
    return subject, unit(embeddings)


def prepare_run(embedded: Embedded, words: Sequence[str] | None, exact: bool, settings: Settings) -> Run:
    """A run with no behaviours yet. `words` are the pool, by default the one that ships."""
    subject = embedded.subject
    if settings.eraser_kind.takes_traits:
        pool = build_pool(subject, embedded.clip, words or all_words(), exact, rare=2)
        return Run(subject, pool, np.zeros(0, np.int64), settings)
    pool = build_pool(subject, embedded.clip, words, exact)
    if embedded.to_clip is not None:
        subject, pool = _expressible(*with_quality(subject, pool, embedded.to_clip))
    return Run(subject, pool, order_pool(subject, pool, settings), settings)


def with_quality(subject: Subject, pool: Pool, to_clip: alignment.Ridge) -> tuple[Subject, Pool]:
    quality = to_clip.quality_along(pool.concepts.vectors)
    subject = replace(subject, map_quality=to_clip.quality).noting(
        f"Map to CLIP: held-out R² {to_clip.quality:.2f}; the features express "
        f"{np.count_nonzero(quality >= alignment.EXPRESSIBLE):,} of the {len(quality):,} words."
    )
    return subject, replace(pool, concepts=replace(pool.concepts, quality=quality))


def _expressible(subject: Subject, pool: Pool) -> tuple[Subject, Pool]:
    """Words that the features cannot express are never selected. Those that the user insists on are named."""
    good = np.asarray(pool.concepts.quality) >= alignment.EXPRESSIBLE
    if good.sum() < (1 if pool.exact else min(WITHOUT_CLOSED_FORM, len(good) / 4)):
        raise ConxpError(
            f"From these images, the model's features predict only {good.sum()} of the {len(good):,} words "
            f"(held-out R² of {alignment.EXPRESSIBLE} or more), too few to explain it. {alignment.REMEDY}"
        )
    if pool.exact and (poor := [pool.concepts.words[j] for j in np.flatnonzero(~good)]):
        subject = subject.noting(
            f"The features hardly express these words, so do not rely on them: {abridged(poor)}."
        )
    return subject, replace(pool, weights=pool.weights * good)


def _require_enough(images: ImageSet, extra: ImageSet | None, mapped: bool) -> None:
    count = len({*images.keys, *(extra.keys if extra else ())})
    if count < 2:
        raise ConxpError(
            "A concept's strength is measured against the other images, and there is only one. Give a folder "
            "of images, or explain this one against a saved run with --from RUN."
        )
    if mapped:
        alignment.require_enough_images(count)


def report_files(images: ImageSet) -> None:
    problems = {
        "Files skipped": [f"{name}: {reason}" for name, reason in images.skipped.items()],
        "Identical images with different labels": [" = ".join(names[:4]) for names in images.conflicts()],
    }
    for title, lines in problems.items():
        if lines:
            more = [f"and {len(lines) - MOST_NAMED:,} more, listed by --json"] * (len(lines) > MOST_NAMED)
            progress.note("\n  ".join([f"{title}: {len(lines):,}", *lines[:MOST_NAMED], *more]))
