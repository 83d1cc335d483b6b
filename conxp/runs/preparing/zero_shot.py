"""CLIP as a classifier: each image gets the class whose captions it is closest to."""

from collections.abc import Sequence

import numpy as np
import torch

from conxp.concepts.words import caption_means, unit
from conxp.data.classes import Names, class_matcher, class_names, find_class, readable, whole_numbers
from conxp.data.images import ImageSet
from conxp.data.textfiles import Listing, read_list
from conxp.errors import ConxpError
from conxp.models.classifier import Classifier, Source
from conxp.models.clip import Clip
from conxp.models.embedding import embed
from conxp.models.heads import linear_head
from conxp.models.subject import Subject, predict
from conxp.wording import abridged

MAX_CLASSES = 25_000


def zero_shot_classes(
    images: ImageSet, classes: Listing | None = None, names: Names | None = None
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The classes to choose from, and the place among them of each class in the data."""
    known = [*images.classes, *map(readable, images.classes)]
    listed = list(images.classes) if classes is None else read_list(classes, phrases=True, known=known)
    if len(listed) > MAX_CLASSES:
        raise ConxpError(f"There are {len(listed):,} classes, and the limit is {MAX_CLASSES:,}.")
    if len(listed) < 2:
        found = f"only {listed[0]!r}" if listed else "none"
        raise ConxpError(
            f"A classifier needs two classes or more, and there is {found}. Put the images in one folder "
            "for each class, or list the classes with --classes."
        )
    if classes is None:
        return class_names(listed, names), tuple(range(len(listed)))
    places = {name: index for index, name in enumerate(listed)}
    match, outputs = class_matcher(places), []
    for folder, name in zip(images.classes, class_names(images.classes), strict=True):
        index = match(folder)
        index = match(name) if index is None else index
        if index is None:
            try:
                index = find_class(name, places)
            except ConxpError as error:
                raise ConxpError(
                    f"--classes must list every class of the images; --names renames them. {error}"
                ) from None
        if index in outputs:
            raise ConxpError(f"--classes must list {listed[index]!r} and {folder!r} as two classes.")
        listed[index] = folder
        outputs.append(index)
    return class_names(listed, names), tuple(outputs)


def zero_shot(
    images: ImageSet,
    clip: Clip,
    classes: tuple[str, ...],
    outputs: tuple[int, ...],
    prompts: Sequence[str],
    source: Source,
    device: str | None = None,
) -> Subject:
    """The classifier as open_clip builds it. Nothing in it is centred."""
    head = linear_head(torch.tensor(clip.logit_scale * unit(caption_means(clip, classes, prompts))), None)
    images, embeddings = embed(images, clip.encoder, device=device)
    if not (directed := embeddings.any(1)).all():
        raise ConxpError(
            f"CLIP {clip.name} gives zeros for {images.names[directed.argmin()]}. Check its weights."
        )
    features = unit(embeddings).astype(np.float32)
    steps = source.preprocess if isinstance(source.preprocess, str) else None
    facts = clip.image_fingerprint, clip.preprocessing, Source(preprocess=steps), tuple(prompts), clip.encoder
    classifier = Classifier("zero-shot", f"zero-shot CLIP {clip.name}", *facts)
    subject = Subject(classifier, images, features, head, classes, outputs, predict(head, features))
    if whole_numbers(classes):
        subject = subject.noting(
            "CLIP is asked for the classes' numbers. Unless it should read them, give --names."
        )
    # A stray line in the list is a class like any other, and may win.
    if others := [classes[i] for i in sorted(set(range(len(classes))) - set(outputs))]:
        title = "Further classes, which no image has" if outputs else "Classes"
        subject = subject.noting(f"{title}: {abridged(others)}.")
    return subject.noting(f"Preprocessing: {clip.preprocessing}") if steps else subject
