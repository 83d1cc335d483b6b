"""Matching a model's outputs to the data's classes. Where names do not settle it, the user is told."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conxp.data.classes import Names, class_names, whole_numbers
from conxp.data.textfiles import fold, squeezed
from conxp.errors import ConxpError
from conxp.wording import abridged, plural

DOUBT = 0.01
"""The most that luck may explain, where the predictions settle an order."""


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
    rivals: tuple[Outputs, ...] = ()
    """The orders that other libraries give the same classes."""
    doubtful: bool = False
    """This order is no likelier than its rivals, so the predictions must speak for it."""

    def shown(self, classes: Sequence[str], names: Names | None = None) -> tuple[str, ...]:
        """What to call each output, given the data's classes and the user's names for them."""
        spelt = {} if self.numbered else dict(zip(self.of_class, classes, strict=True))
        return class_names([spelt.get(output, name) for output, name in enumerate(self.names)], names)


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
    if given and len(given) != count:
        raise ConxpError(
            f"The model has {count} outputs, but --classes names {len(given)}. Name them all, in order."
        )
    remedy = "Name the outputs in order with --classes, or fit a head for these classes with --probe."
    own = own if len(own) == count else ()
    names, source = [[name] for name in given or own], "the model's own class names"
    if given:
        source, remedy = "--classes", "Spell each as in the data."
    elif (own and own[0].startswith("tench")) or (imagenet and not own):
        known = _imagenet_names(count)
        # A model fine-tuned on 1,000 classes of its own is no ImageNet model.
        if known and (count != len(classes) or _all_known(known, classes)):
            names, source = known, "ImageNet's order"
    firsts = tuple(spellings[0] for spellings in names)
    orders = _orders(count, classes)
    if names and not (orders and whole_numbers(classes) and not set(firsts) & set(classes)):
        return _by_name(names, classes, source, remedy)
    if not orders:
        raise ConxpError(
            f"The model has {count} outputs, but the images have {plural(len(classes), 'class')}. {remedy}"
        )

    def matched(order: tuple[int, ...]) -> Outputs:
        if names:
            return Outputs(firsts, order, f"{source}, taking {orders[order]}", True, numbered=True)
        spelt, first = dict(zip(order, classes, strict=True)), sum(whole_numbers(classes)[:1]) - order[0]
        listed = tuple(spelt.get(output, str(output + first)) for output in range(count))
        return Outputs(listed, order, f"{orders[order]} (--classes gives another order)", assumed=True)

    first, *rivals = map(matched, orders)
    doubtful = count > len(classes) or (bool(rivals) and list(classes) == sorted(classes))
    return replace(first, rivals=tuple(rivals), doubtful=doubtful)


def _orders(count: int, classes: Sequence[str]) -> dict[tuple[int, ...], str]:
    """Each way in which trainers number such classes, as the output of each class. The data's comes first."""
    numbers, orders = whole_numbers(classes), dict[tuple[int, ...], str]()
    if count > len(classes):
        for first in 0, 1:
            if numbers and first <= min(numbers) and max(numbers) - first < count:
                orders[tuple(n - first for n in numbers)] = f"the classes as outputs counted from {first}"
    elif count == len(classes):
        orders[tuple(range(count))] = "the classes in the data's order"
        if numbers or list(classes) == sorted(classes):
            natural = sorted(classes, key=int if numbers else _naturally)
            for listed, how in (
                (sorted(classes), "text order, as torchvision"),
                (natural, "natural order, as timm"),
            ):
                places = {name: place for place, name in enumerate(listed)}
                orders.setdefault(tuple(map(places.__getitem__, classes)), f"the classes in {how} does")
    return orders


def _naturally(name: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))]


def settle_order(outputs: Outputs, labels: np.ndarray, predictions: np.ndarray) -> Outputs:
    """The usual order that the predictions clearly follow. `labels` are into the data's classes."""
    from scipy.stats import binom

    predictions, labels, orders = predictions[labels >= 0], labels[labels >= 0], (outputs, *outputs.rivals)
    if not outputs.assumed or not len(labels):
        return outputs
    hits = np.array([np.array(order.of_class)[labels] == predictions for order in orders])
    best = int(hits.sum(1).argmax())
    others = np.delete(hits, best, 0)
    clear = (binom.sf((hits[best] > others).sum(1) - 1, (hits[best] != others).sum(1), 0.5) < DOUBT).all()
    if len(outputs.names) > len(outputs.of_class):  # the numbers may have nothing to do with the outputs
        clear &= binom.sf(hits[best].sum() - 1, len(labels), max(0.05, 1 / len(outputs.names))) < DOUBT
    elif best:  # a model that follows a shortcut may well swap two classes
        clear &= np.not_equal(outputs.of_class, orders[best].of_class).sum() > 2
    if not clear and outputs.doubtful:
        fits = "; ".join(
            f"{hit.mean():.0%} by {o.source.split(' (')[0]}" for o, hit in zip(orders, hits, strict=True)
        )
        raise ConxpError(
            "The model's outputs may be in another order than the data's classes, and the predictions do not "
            f"settle the order. Its accuracy is {fits}. Name every output in order with --classes, as the "
            "data spells them, or fit a head with --probe."
        )
    outputs = orders[best] if clear else outputs
    require_plausible_order(outputs, np.array(outputs.of_class)[labels], predictions)
    return outputs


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
    claimed: dict[int, str] = {}
    for name in classes:
        found = sorted(called[squeezed(name)])
        found = [output for output in found if names[output] == [name]] or found
        if len(found) > 1:
            both = " and ".join(f"{names[output][0]!r} (output {output})" for output in found[:2])
            raise ConxpError(
                f"Going by {source}, the class {name!r} could be {both}. Give it a name of its own."
            )
        if (other := claimed.setdefault(found[0], name)) != name:
            raise ConxpError(
                f"Going by {source}, {other!r} and {name!r} are one class. Merge or rename them."
            )
    return Outputs(tuple(spellings[0] for spellings in names), tuple(claimed), source)
