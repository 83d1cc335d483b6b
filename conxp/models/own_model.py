"""A user's own classifier as a subject: its features, its head, and the map from those features to CLIP."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from conxp import progress
from conxp.data.classes import Names, for_outputs
from conxp.data.images import ImageSet
from conxp.data.textfiles import Listing, read_list
from conxp.engine.oracle import to_numpy
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.answers.multi_label import Signs, match_marks, read_labels, require_fitting_order
from conxp.models.answers.outputs import Outputs, match_outputs, settle_order
from conxp.models.answers.thresholds import all_logits, last_of, read_thresholds, say_yes
from conxp.models.classifier import Classifier, Source
from conxp.models.cutting.splitting import split
from conxp.models.embedding import embed
from conxp.models.heads import last_steps, linear_head, plain_head, two_sided
from conxp.models.inputs import choose_preprocessing, sample_batch
from conxp.models.loading.libraries import Model, load_model, to_find_again
from conxp.models.probe import fit_probe, fit_probes
from conxp.models.subject import Subject, predict
from conxp.oracles.logits import Head, as_affine, in_float64

SIGMOID = "The model ends in a sigmoid, as a multi-label classifier does"


@dataclass(frozen=True, eq=False)
class Opened:
    """A model cut in two and matched to the data's classes, before any image is embedded."""

    classifier: Classifier
    head: Head | None
    """None until the probe is fitted."""
    matched: Outputs
    images: ImageSet
    """With their labels as the model reads them."""
    thresholds: tuple[float, ...] = ()
    """Those of a multi-label model."""


def open_classifier(
    source: Source, images: ImageSet, classes: Listing | None = None, names: Names | None = None
) -> Opened:
    given = () if classes is None else read_list(classes, phrases=True, distinct=False)
    if source.features is None:
        classifier, head, width = open_model(source, images)
    else:
        classifier = Classifier("features", "a head on the features given")
        width = _features(source, len(images)).shape[1]
        head = None if source.probe else _float64_head(source.model, width)

    model = classifier.model
    if head is None and given:
        raise ConxpError("A probe's classes are those of the images, so it takes no --classes.")
    signs = Signs() if head is None else _signs(source, model, head, width, given)
    images, imagenet = read_labels(source, images, signs), bool(model and model.imagenet)
    if head is None:
        images = images if images.multi_label else for_outputs(images, None)
        matched = Outputs(images.classes, tuple(range(len(images.classes))), "")
    elif images.multi_label:
        if not last_of(head)[1].weight[0].any() and signs.count == 2:
            raise ConxpError(
                "The model has one output, which is a choice between two classes. Give it a label for each "
                "image, and no threshold."
            )
        images, matched = match_marks(images, signs, given, imagenet and signs.count == 1000)
    else:
        images = for_outputs(images, signs.count)
        matched = match_outputs(signs.count or 0, images.classes, given, signs.names, imagenet)
    if not images.multi_label:
        return Opened(classifier, head, matched, images)
    shown = matched.shown(images.classes, names)
    spellings = {name: i for of in (images.classes, shown) for i, name in enumerate(of)}
    return Opened(classifier, head, matched, images, read_thresholds(source.threshold, spellings, len(shown)))


def _signs(source: Source, model: Model | None, head: Head, width: int, given: Sequence[str]) -> Signs:
    count = head(torch.zeros(2, width, dtype=torch.float64)).reshape(2, -1).shape[1]
    if model:
        own = model.classes if len(model.classes) == count else ()
        return Signs(count, given or own, model.multi_label, model.softmax)
    before, last = last_steps(source.model)
    sigmoid = isinstance(last, nn.Sigmoid) and getattr(before, "out_features", None) != 1
    return Signs(count, given, SIGMOID * sigmoid, isinstance(last, nn.Softmax | nn.LogSoftmax))


def open_model(source: Source, images: ImageSet, classes: int = 0) -> tuple[Classifier, Head | None, int]:
    """With its head, and the number of features. `classes` is the number in its run's data."""
    model = load_model(source.model, source.weights, needs_head=not source.probe)
    preprocess = choose_preprocessing(model, images, source.preprocess)
    sample = sample_batch(images, preprocess)
    halves = split(
        model.module,
        sample,
        preprocess,
        model.name,
        source.layer,
        needs_head=not source.probe,
        classes=classes or len(images.classes),
    )
    model = replace(model, last=halves.last, notes=[*model.notes, *halves.notes])
    model = replace(model, multi_label=SIGMOID) if halves.ending == "sigmoid" else model
    model = replace(model, multi_label="", softmax=True) if "softmax" in halves.ending else model
    weights = source.weights and os.path.abspath(user_path(source.weights))
    title = model.name + (f" with the weights in {Path(weights).name}" if weights else "")
    name, steps = (
        to_find_again(source.model),
        source.preprocess if isinstance(source.preprocess, str) else None,
    )
    classifier = Classifier(
        "model",
        title + ", under a linear probe" * source.probe,
        halves.encoder.fingerprint,
        halves.encoder.preprocessing or "none: the data set's tensors as they are",
        Source(name, weights, source.layer, steps, source.probe),
        encoder=halves.encoder,
        model=model,
    )
    progress.note("\n".join(_notes(classifier)))
    return classifier, halves.head, halves.width


def _notes(classifier: Classifier) -> list[str]:
    return [f"Preprocessing: {classifier.preprocessing}", *classifier.model.notes] if classifier.model else []


def classify(
    opened: Opened, source: Source, images: ImageSet, names: Names | None, seed: int, device: str | None
) -> Subject:
    """The subject, still without its map to CLIP. Its accuracy is shown at once, in case of a mismatch."""
    classifier, head, notes = opened.classifier, opened.head, _notes(opened.classifier)
    if classifier.encoder:
        images, features = embed(images, classifier.encoder, device=device)
    else:
        features = _features(source, len(images))
    if head is None:
        head, unseen = (fit_probes if opened.thresholds else fit_probe)(images, features, seed)
        splits = np.where(unseen & images.held_out, "test", "train")
        images = replace(images, splits=tuple(splits.tolist()))
        notes.append("The behaviours and the accuracy come from images that the probe was not fitted on.")
    elif not source.single_label and _hides_sigmoid(head, features):
        raise ConxpError(
            "The model's outputs lie between 0 and 1 but do not sum to 1, as a sigmoid's do. If it is "
            "multi-label, give a head that ends in a linear layer. If each image has one class and the "
            "highest "
            "output is the model's answer, pass --single-label."
        )

    if opened.thresholds:
        logits, matched = all_logits(head, features), opened.matched
        require_fitting_order(matched, images.labels, logits)
        predictions = say_yes(logits, opened.thresholds)
    else:
        predictions = predict(head, features)
        matched = settle_order(opened.matched, images.labels, predictions)
    classes = matched.shown(images.classes, names)
    notes += [f"Outputs: {len(classes):,}, named by {matched.source}."] * bool(matched.source)
    subject = Subject(
        classifier,
        images,
        features,
        head,
        classes,
        matched.of_class,
        predictions,
        thresholds=opened.thresholds,
    )
    right, judged = subject.accuracy
    if judged:
        title = "Multi-label, with every answer right" if opened.thresholds else "Accuracy"
        progress.note(f"{title}: {right / judged:.1%} on {judged:,} images")
    return subject.noting(*notes)


def _hides_sigmoid(head: Head, features: np.ndarray) -> bool:
    """A head that is code can be judged only by what it gives for the images."""
    if isinstance(last_steps(head)[1], nn.Linear):
        return False
    with torch.no_grad():
        scores = head(torch.tensor(features[:: len(features) // 500 + 1]).double())
    return bool(((scores >= 0) & (scores <= 1)).all() and (scores.sum(1) - 1).abs().max() > 0.01)


def _features(source: Source, count: int) -> np.ndarray:
    if source.weights or source.layer or source.preprocess:
        raise ConxpError("With features there is no encoder, so weights, layer and preprocess do not apply.")
    given = source.features
    try:
        features = np.array(to_numpy(given.float()) if torch.is_tensor(given) else given, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConxpError(
            f"features must be a table of numbers, with a row for each image: {error}"
        ) from error
    if features.ndim != 2 or len(features) != count:
        raise ConxpError(
            f"features must hold one row for each of the {count:,} readable images, in their order, but "
            f"has the shape {list(features.shape)}."
        )
    if not (finite := np.isfinite(features).all(1)).all():
        raise ConxpError(f"Row {finite.argmin()} of features holds NaN or infinity.")
    return features


def _float64_head(head: Any, width: int) -> Head:
    if not callable(head):
        raise ConxpError("With features, the model is their head: a module or a function that gives logits.")
    sample = torch.zeros(2, width, dtype=torch.float64)
    if not isinstance(head, torch.nn.Module):
        return in_float64(head, sample)
    plain = two_sided(plain_head(copy.deepcopy(head).cpu().double().requires_grad_(False)))
    if affine := as_affine(plain, sample):
        return linear_head(*affine)
    checked = in_float64(plain, sample)
    checked(sample)
    # Torch's own layers stay in view, so that a ReLU head is proved and saved like that of a whole model.
    visible = all(type(layer).__module__.startswith("torch.nn.") for layer in plain.modules())
    return plain if visible else checked
