"""Whether a model's outputs are yes-or-no answers of their own, and which labels they answer for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conxp import progress
from conxp.data.classes import class_matcher, find_class, like_lists, whole_numbers
from conxp.data.images import UNLABELLED, ImageSet
from conxp.data.marks import arranged, require_few_marks, ways_to_list, with_lists
from conxp.data.textfiles import fold, squeezed
from conxp.errors import ConxpError
from conxp.models.answers.outputs import Outputs, match_outputs
from conxp.models.classifier import Source
from conxp.wording import abridged

SEVERAL = 0.02
"""With fewer images of several classes than this share, they may be slips in a table of single labels."""
NOTHING = re.compile(r"no (findings?|labels?)|none|nothing|normal|background|unlabell?ed")
LEFT_OUT = "The model has no output for {}, so those labels are left out."
EITHER = (
    "If each output is a yes-or-no answer of its own, pass --multi-label. If each image has one class and "
    "the highest output is the model's answer,"
)


@dataclass(frozen=True)
class Signs:
    """What the model itself shows."""

    count: int | None = None
    """Its outputs. None for a probe, and for zero-shot CLIP."""
    names: Sequence[str] = ()
    sigmoid: str = ""
    """What shows it to be multi-label, in words."""
    softmax: bool = False


def read_labels(source: Source, images: ImageSet, model: Signs) -> ImageSet:
    """With rows of marks if the model is multi-label. Where that is in doubt, the user is asked."""
    asked = source.multi_label or source.threshold is not None
    if asked and source.single_label:
        raise ConxpError("--single-label takes neither --multi-label nor a threshold.")
    if images.multi_label:
        counts = (images.labels == 1).sum(1)[images.labelled]
        clear = asked or model.sigmoid or (counts > 1).mean() >= SEVERAL
        if (source.single_label or not clear or model.softmax) and len(counts):
            row = np.flatnonzero(images.labelled)[counts.argmax() if counts.max() > 1 else counts.argmin()]
            marked = [
                name for name, mark in zip(images.classes, images.labels[row], strict=True) if mark == 1
            ]
            found = f"several classes ({abridged(marked)})" if marked else "no class"
            ending = (
                ", but the model ends in a softmax. As it chooses one," if model.softmax else f". {EITHER}"
            )
            raise ConxpError(f"{images.names[row]} is marked with {found}{ending} mark one for each image.")
        return images
    if source.single_label:
        return images
    listed = like_lists(images.classes)
    lists, fits = _as_lists(images.classes, model)
    if asked or (model.sigmoid and (listed or not images.classes)) or (fits and not model.softmax):
        if model.softmax:
            raise ConxpError("The model ends in a softmax, so it chooses one class, and is not multi-label.")
        return (
            with_lists(images, lists)
            if images.classes
            else replace(images, labels=images.labels[:, None][:, :0])
        )
    if model.sigmoid:
        raise ConxpError(f"{model.sigmoid}, but each image has one label. {EITHER} pass --single-label.")
    if listed:
        items = sorted({item for items in lists for item in items})
        counts = f" As lists, the labels have {len(items):,} ({abridged(items)}), for {model.count} outputs."
        raise ConxpError(
            f"The label {listed[0]!r} lists several classes.{counts * bool(model.count)} If it is the name "
            "of one class, pass --single-label. For a multi-label model of your own, pass --multi-label."
        )
    return images


def require_single_labels(source: Source, images: ImageSet) -> None:
    """For zero-shot CLIP, whose scores have no thresholds."""
    if images.multi_label:
        raise ConxpError(
            "The images have several labels each, and zero-shot CLIP chooses one class. Give a multi-label "
            "model with --model, or fit one on any model's features with --probe."
        )
    read_labels(source, images, Signs())


def _as_lists(labels: Sequence[str], model: Signs) -> tuple[list[list[str]], bool]:
    """Each label as a list, and whether the model's outputs are those lists' classes and not the labels."""
    known, ways = {*map(squeezed, model.names)}, list(ways_to_list(labels))
    for lists in ways:
        items = [squeezed(item) for items in lists for item in items]
        classes, lengths = {*items}, {*map(len, lists)}
        spare = any(NOTHING.fullmatch(fold(item)) for items in lists for item in items)
        if known and not whole_numbers([*classes]):
            fits = classes <= known or known <= classes
        else:
            marks = lengths == {model.count} and classes <= {"0", "1", "0.0", "1.0", "true", "false"}
            fits = marks or model.count in (len(classes), len(classes) - spare)
        if fits:
            whole = {*map(squeezed, labels)} <= known if known else len(labels) == model.count
            # "red car" and "blue bus" share their words too, but all have as many.
            shared = bool(like_lists(labels)) or (len(lengths) > 1 and len(items) > len(classes))
            return lists, shared and max(lengths, default=0) > 1 and not whole
    return ways[0 if like_lists(labels) else -1], False


def match_marks(
    images: ImageSet, model: Signs, given: Sequence[str], imagenet: bool
) -> tuple[ImageSet, Outputs]:
    """The images with a column of marks for each output, and the outputs' names."""
    count, classes = model.count or len(images.classes), images.classes
    require_few_marks(len(images), count)
    known, kept = {*map(squeezed, model.names)}, [*range(len(classes))]
    if len(classes) > count and len(named := [i for i in kept if squeezed(classes[i]) in known]) == count:
        kept = named
    elif len(classes) == count + 1:
        kept = [i for i in kept if not NOTHING.fullmatch(fold(classes[i]))]
    if others := [name for i, name in enumerate(classes) if i not in kept]:
        progress.note(LEFT_OUT.format(abridged(others)))
    if not (model.names or imagenet or len(kept) == count or (len(kept) < count and whole_numbers(classes))):
        labels = (
            f"labels have {len(classes)} classes ({abridged(classes)})"
            if classes
            else "images have no labels"
        )
        raise ConxpError(
            f"The model has {count} outputs, and the {labels}. Name the outputs in order with --classes."
        )
    matched = match_outputs(count, [classes[i] for i in kept], given, model.names, imagenet)
    outputs = dict(zip(kept, matched.of_class, strict=True))
    images = arranged(images, [*map(outputs.get, range(len(classes)))], matched.names)
    return images, replace(matched, of_class=tuple(range(count)))


def marks_for(images: ImageSet, spellings: Mapping[str, int], names: Sequence[str]) -> ImageSet:
    """New images for a model whose outputs have these names."""
    if images.classes and not images.multi_label:
        images = with_lists(images, _as_lists(images.classes, Signs(len(names), [*spellings]))[0])
    outputs = [*map(class_matcher(spellings), images.classes)]
    if images.classes == tuple(map(str, range(len(names)))) and None in outputs:
        outputs = [*range(len(names))]
    if others := [name for name, output in zip(images.classes, outputs, strict=True) if output is None]:
        if len(others) == len(outputs):
            find_class(others[0], spellings)
        progress.note(LEFT_OUT.format(abridged(others)))
    return replace(arranged(images, outputs, names), classes=tuple(names))


def require_fitting_order(outputs: Outputs, marks: np.ndarray, logits: np.ndarray) -> None:
    """Refuses an assumed order if the outputs follow the labels far better in another."""
    from scipy.optimize import linear_sum_assignment

    rows = np.flatnonzero((marks != UNLABELLED).any(1))
    if not outputs.assumed or len(rows) < 2:
        return
    rows = rows[:: len(rows) // 5000 + 1]
    known = marks[rows] != UNLABELLED
    truth = (marks[rows] - (marks[rows] == 1).sum(0) / known.sum(0).clip(1)) * known
    scores = logits[rows] - logits[rows].mean(0)
    fits = scores.T @ truth / (np.outer(*(np.linalg.norm(of, axis=0) for of in (scores, truth))) + 1e-12)
    _, best = linear_sum_assignment(fits, maximize=True)
    gains = fits[np.arange(len(best)), best] - np.diag(fits)[best]
    # Where one label is missing, its place in a cycle gains nothing.
    clear = gains > max(0.3, 5 / np.sqrt(len(rows)))
    if clear.sum() >= 2:
        order = [outputs.names[place] for place in best]
        raise ConxpError(
            "The model's outputs seem to be in another order than the labels: they fit far better as "
            f"{','.join(order[:20])}{',...' * (len(order) > 20)}. Give the true order with --classes."
        )
