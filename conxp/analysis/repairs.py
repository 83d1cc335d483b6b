"""Repairs for a run's mistakes, found on half of its images and measured on the rest."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from conxp.analysis.holdout import Holdout
from conxp.behaviors.cells import Behavior
from conxp.behaviors.repairs import Aim, Effect, measure_repair, search_repairs
from conxp.concepts.words import Concepts
from conxp.data.images import UNLABELLED
from conxp.errors import ConxpError
from conxp.models.classifier import Source
from conxp.models.reopening import adapter, encoder_of
from conxp.oracles.erasers import Eraser
from conxp.oracles.logits import Head
from conxp.runs import erasure
from conxp.runs.run import Run

if TYPE_CHECKING:
    from conxp.models.encoders import Preprocess


class RepairedHead(nn.Module):
    """From features to logits, with a fixed set of concepts erased on the way."""

    kept: Tensor

    def __init__(self, eraser: Eraser, kept: np.ndarray, head: Head) -> None:
        super().__init__()
        self.eraser, self.head = eraser, copy.deepcopy(head)
        self.tensors = [name for name, value in vars(eraser).items() if isinstance(value, Tensor)]
        for name in self.tensors:  # as buffers, they follow the module to a device and into its state_dict
            self.register_buffer(name, getattr(eraser, name).clone())
        self.register_buffer("kept", torch.tensor(kept))

    def forward(self, features: Tensor) -> Tensor:
        eraser = copy.copy(self.eraser)
        vars(eraser).update({name: getattr(self, name) for name in self.tensors})
        kept = self.kept.expand(features.shape[0], -1)  # len() would fix the batch size of an export
        precise = features.to(self.get_buffer("directions").dtype)
        return self.head(eraser.erase(precise, kept)).to(features.dtype)


class RepairedModel(nn.Sequential):
    """From a batch of preprocessed images to logits."""

    preprocess: Preprocess | None


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    aim: Aim
    words: tuple[str, ...]
    """The concepts to erase. There are none if no erasure helped in the search."""
    held_out: Effect
    """On the images that had no part in the search or in the choice of words."""
    searched: Effect
    """On the images of the search, which flatter it."""
    run: Run
    vocabulary: Concepts
    erased: np.ndarray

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
    right, inside, held = (
        (subject.labels == subject.predictions)[rows],
        np.isin(rows, behavior.rows),
        holdout.held[rows],
    )
    seen, unseen = ((np.flatnonzero(side & inside), np.flatnonzero(side & ~inside)) for side in (~held, held))
    return {
        aim: Repair(
            aim,
            vocabulary.take(np.flatnonzero(erased)).words,
            measure_repair(truth, right, *unseen, erased),
            measure_repair(truth, right, *seen, erased),
            run,
            vocabulary,
            erased,
        )
        for aim, erased in search_repairs(truth, right, *seen, k).items()
    }


def is_mistake(run: Run, behavior: Behavior) -> bool:
    labels = run.subject.labels[behavior.rows]
    return bool(((labels != UNLABELLED) & (labels != run.subject.predictions[behavior.rows])).all())
