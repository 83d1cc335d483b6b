"""Repairs for a run's mistakes, found on half of its images and measured on the rest."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from conxp.analysis.holdout import Holdout
from conxp.behaviors.cells import Behavior
from conxp.behaviors.erasures import KeptCounts, count_kept, kept_after, score_subsets
from conxp.concepts.words import Concepts
from conxp.data.images import UNLABELLED
from conxp.errors import ConxpError, require_count
from conxp.models.classifier import Source
from conxp.models.encoders import Preprocess
from conxp.models.reopening import adapter, encoder_of
from conxp.oracles.erasers import Eraser
from conxp.oracles.heads import HeadOracles
from conxp.oracles.logits import Head
from conxp.runs import erasure
from conxp.runs.run import Run

Aim = Literal["fixes", "balance"]
AIMS: tuple[Aim, Aim] = ("fixes", "balance")
SEARCH_LOGITS = 10_000_000
WEIGHED = 128
"""How many of the sets that fix the most are tried on the other images too, with the best single concepts."""
MOST_LOGITS = 100_000
"""For each such set. With many classes, a sample of the other images stands for them all."""


@dataclass(frozen=True)
class Effect:
    fixed: int
    """Of the behaviour's `mistakes`, those that get their true class."""
    mistakes: int
    broken: int
    """Of the `others`, those that were right and become wrong."""
    gained: int
    """Likewise the reverse."""
    others: int
    others_right: int
    """Before the repair."""

    @property
    def cost(self) -> float:
        """The accuracy lost on all other images. It is negative if they gain."""
        return (self.broken - self.gained) / max(self.others, 1)

    @property
    def net(self) -> int:
        """The change in right answers over all the images."""
        return self.fixed + self.gained - self.broken

    @property
    def beyond_chance(self) -> bool:
        """McNemar's test at about 5%: `net` is over twice what tossing a coin for each change would give."""
        return self.net**2 > 4 * (self.fixed + self.gained + self.broken)


class RepairedHead(nn.Module):
    """From features to logits, with a fixed set of concepts erased on the way."""

    kept: Tensor
    precision: Tensor
    """Empty. Its type follows the module's, as an eraser need hold no tensor of its own."""

    def __init__(self, eraser: Eraser, kept: np.ndarray, head: Head) -> None:
        super().__init__()
        self.eraser, self.head = eraser, copy.deepcopy(head)
        self.tensors = [name for name, value in vars(eraser).items() if isinstance(value, Tensor)]
        for name in self.tensors:  # as buffers, they follow the module to a device and into its state_dict
            self.register_buffer(name, getattr(eraser, name).clone())
        self.register_buffer("kept", torch.tensor(kept))
        self.register_buffer("precision", torch.zeros(0, dtype=torch.float64), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        eraser = copy.copy(self.eraser)
        vars(eraser).update({name: getattr(self, name) for name in self.tensors})
        kept = self.kept.expand(features.shape[0], -1)  # len() would fix the batch size of an export
        return self.head(eraser.erase(features.to(self.precision), kept)).to(features.dtype)


class RepairedModel(nn.Sequential):
    """From a batch of preprocessed images to logits."""

    preprocess: Preprocess | None


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    aim: Aim
    held_out: Effect
    """On the images that had no part in the search or in the choice of words."""
    searched: Effect
    """On the images of the search, which flatter it."""
    run: Run
    vocabulary: Concepts
    erased: np.ndarray

    @property
    def words(self) -> tuple[str, ...]:
        """The concepts to erase. There are none if no erasure helped in the search."""
        return self.vocabulary.take(np.flatnonzero(self.erased)).words

    def head(self) -> RepairedHead:
        run = self.run
        eraser = erasure.build_eraser(run.subject, self.vocabulary, run.settings)
        return RepairedHead(eraser, ~self.erased, run.subject.head).eval()

    def wrap(self, model: Any = None, preprocess: Any = None) -> RepairedModel:
        """The whole classifier, repaired and in eval mode. Its `preprocess` makes its input from a picture.

        A model that has a name is loaded again. Give `model` and `preprocess` if the run was given objects.
        """
        module, steps = encoder_of(self.run.subject, Source(model, preprocess=preprocess)).load()
        repaired = RepairedModel(module, adapter(self.run.subject), self.head())
        repaired.preprocess = steps
        return repaired.eval()

    def __repr__(self) -> str:
        effect = self.held_out
        return (
            f"<erase {', '.join(self.words) or 'nothing'}: fixes {effect.fixed:,} of {effect.mistakes:,} "
            f"held-out mistakes; of {effect.others:,} other images, breaks {effect.broken:,} and fixes "
            f"{effect.gained:,}>"
        )


def find_repairs(holdout: Holdout, behavior: Behavior, k: int = 3) -> dict[Aim, Repair]:
    run, subject = holdout.run, holdout.run.subject
    if not is_mistake(run, behavior):
        raise ConxpError(
            f"A repair is for labelled images that are all classified wrongly, unlike {behavior.name!r}."
        )
    vocabulary, rows = holdout.vocabulary(behavior), np.union1d(np.flatnonzero(subject.judged), behavior.rows)
    truth = erasure.build_oracles(subject, vocabulary, rows, run.settings, truth=True)
    right, held = (subject.labels == subject.predictions)[rows], holdout.held[rows]
    inside = np.isin(rows, behavior.rows)

    def effect(side: np.ndarray, erased: np.ndarray) -> Effect:
        """A tie with another class counts as wrong."""
        after = kept_after(truth, np.flatnonzero(side), erased)
        before, own = right[side], inside[side]
        counted = own & after, own, ~own & before & ~after, ~own & after & ~before, ~own, ~own & before
        return Effect(*(int(images.sum()) for images in counted))

    best = _search(truth, right, np.flatnonzero(~held & inside), np.flatnonzero(~held & ~inside), k)
    return {
        aim: Repair(aim, effect(held, erased), effect(~held, erased), run, vocabulary, erased)
        for aim, erased in best.items()
    }


def _search(
    truth: HeadOracles, right: np.ndarray, mistakes: np.ndarray, others: np.ndarray, k: int
) -> dict[Aim, np.ndarray]:
    """For each aim, up to `k` concepts to erase, as bool[n]; none at all if no erasure helps.

    `truth` are oracles that must keep each image's true class, and `right` says which images the model gets
    right. "fixes" corrects the most mistakes, and of equals costs least. "balance" corrects the most
    after taking off the right answers that the others lose. Their gain earns nothing: it is another repair's.
    """
    require_count("k", k)
    fixes = KeptCounts(truth, mistakes, k)
    sets, fixed, _ = score_subsets(fixes, truth.n, k, fixes.affordable(SEARCH_LOGITS))
    single = np.flatnonzero(sets.sum(1) == 1)[: WEIGHED // 4]
    weighed = np.union1d(np.arange(min(WEIGHED, len(sets))), single)
    weighed = weighed[fixed[weighed] > 0]
    if not len(weighed):
        return dict.fromkeys(AIMS, np.zeros(truth.n, bool))
    sets, fixed = sets[weighed], fixed[weighed]
    sample = others[:: max(1, len(others) // max(500, MOST_LOGITS // truth.rivals))]
    cost = (right[sample].sum() - count_kept(truth, sample, sets)) * len(others) / max(len(sample), 1)
    sizes, balance = sets.sum(1), fixed - cost.clip(0)
    return {
        "fixes": sets[np.lexsort((sizes, cost.clip(0), -fixed))[0]],
        "balance": sets[np.lexsort((sizes, -balance))[0]] & (balance.max() > 0),
    }


def is_mistake(run: Run, behavior: Behavior) -> bool:
    labels = run.subject.labels[behavior.rows]
    return bool(((labels != UNLABELLED) & (labels != run.subject.predictions[behavior.rows])).all())
