"""Matching a model's outputs to the data's classes. Where names do not settle it, the user is told."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conxp.errors import ConxpError
from conxp.vision.textfiles import fold, squeezed
from conxp.wording import abridged


@dataclass(frozen=True)
class Outputs:
    names: tuple[str, ...]
    """One for each output. Those that the data has no images of stay rivals."""
    of_class: tuple[int, ...]
    """The output for each of the data's classes."""
    source: str
    """Where the order came from, in words."""
    assumed: bool = False
    numbered: bool = False
    """The data's classes are numbers, which make poorer names than `names`."""


def match_outputs(
    count: int,
    classes: Sequence[str],
    given: Sequence[str] = (),
    own: Sequence[str] = (),
    imagenet: bool = False,
) -> Outputs:
    """Name `count` outputs from the user's list, else the model's `own`, else the order of `classes`."""
    if count < 2:
        raise ConxpError(
            "The model has one output, and no linear layer before it. Give it a logit for each class."
        )
    if given:
        if len(given) != count:
            raise ConxpError(
                f"The model has {count} outputs, but --classes names {len(given)}. Name them all, in order."
            )
        return _listed(given, classes, "--classes", "Spell each as in the data.")

    remedy = "Name the outputs in order with --classes, or fit a head for these classes with --probe."
    own = own if len(own) == count else ()
    if (own and own[0].startswith("tench")) or (imagenet and not own):
        known = _imagenet_names(count)
        # A model fine-tuned on 1,000 classes of its own is no ImageNet model.
        if known and (count != len(classes) or _all_known(known, classes)):
            return _by_name(known, classes, "ImageNet's order", remedy)
    if own:
        return _listed(own, classes, "the model's own class names", remedy)
    if count != len(classes):
        raise ConxpError(
            f"The model has {count} outputs, but the images have {len(classes)} classes. {remedy}"
        )
    source = "the data's order, as torchvision numbers classes (--classes gives another)"
    return Outputs(tuple(classes), tuple(range(count)), source, assumed=True)


def require_plausible_order(outputs: Outputs, labels: np.ndarray, predictions: np.ndarray) -> None:
    """Refuse an assumed order when the predictions fit another one far better than chance could explain."""
    from scipy.optimize import linear_sum_assignment

    count, labelled = len(outputs.names), labels >= 0
    if not outputs.assumed or not labelled.any():
        return
    confusion = np.zeros((count, count), np.int64)
    np.add.at(confusion, (predictions[labelled], labels[labelled]), 1)
    _, best = linear_sum_assignment(confusion, maximize=True)
    moved = np.flatnonzero(best != np.arange(count))
    fitting, assumed = confusion[moved, best[moved]].sum(), confusion[moved, moved].sum()
    if fitting >= max(10, 3 * assumed, 0.6 * confusion[:, moved].sum()):
        order = [outputs.names[i] for i in best]
        remedy = "Name the data's classes." if outputs.numbered else "Give the true order with --classes."
        raise ConxpError(
            f"The model's outputs seem to be in another order than the data's classes: its accuracy is "
            f"{confusion.trace() / labelled.sum():.0%}, but would be "
            f"{confusion[np.arange(count), best].sum() / labelled.sum():.0%} with the order "
            f"{','.join(order[:20])}{',...' * (count > 20)}. {remedy}"
        )


def _imagenet_names(count: int) -> list[list[str]]:
    """For each output, its name and then whatever else a folder may call it."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not (subset := infer_imagenet_subset({"num_classes": count})):
        return []
    info = ImageNetInfo(subset)
    synonyms = [info.index_to_description(i).split(", ") for i in range(count)]
    uses = Counter(fold(names[0]) for names in synonyms)
    return [
        [names[0] if uses[fold(names[0])] == 1 else f"{names[0]} {wnid}", wnid, ", ".join(names), *names]
        for wnid, names in zip(info.label_names(), synonyms, strict=True)
    ]


def _listed(names: Sequence[str], classes: Sequence[str], source: str, remedy: str) -> Outputs:
    """By name, unless the data only numbers its classes, as a `Dataset` with no `classes` does."""
    numbers = {str(output): output for output in range(len(names))}
    if set(classes) == set(numbers) and not set(names) & set(numbers):
        of_class = tuple(numbers[name] for name in classes)
        return Outputs(tuple(names), of_class, f"{source}, with label i as output i", True, numbered=True)
    return _by_name([[name] for name in names], classes, source, remedy)


def _all_known(names: Sequence[Sequence[str]], classes: Sequence[str]) -> bool:
    return {*map(squeezed, classes)} <= {squeezed(name) for spellings in names for name in spellings}


def _by_name(names: Sequence[Sequence[str]], classes: Sequence[str], source: str, remedy: str) -> Outputs:
    called: dict[str, set[int]] = {}
    for output, spellings in enumerate(names):
        for name in spellings:
            called.setdefault(squeezed(name), set()).add(output)
    if missing := [name for name in classes if squeezed(name) not in called]:
        listed = abridged(missing, 5)
        examples = ", ".join(spellings[0] for spellings in names[:3])
        raise ConxpError(
            f"Going by {source} ({examples}, ...), the model has no output for {listed}. {remedy}"
        )
    for name in classes:
        if len(found := sorted(called[squeezed(name)])) > 1:
            both = " and ".join(f"{names[output][0]!r} (output {output})" for output in found[:2])
            raise ConxpError(
                f"Going by {source}, the class {name!r} could be {both}. Give it a name of its own."
            )
    return Outputs(tuple(n[0] for n in names), tuple(min(called[squeezed(name)]) for name in classes), source)
