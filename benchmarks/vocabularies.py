"""The paper's set-up from a folder of images, under several vocabularies and classes."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch

import conxp
from conxp.runs.preparing.paper import has_trivial_explanation, prepare_run
from conxp.runs.preparing.preparation import Inputs, embed_inputs
from conxp.runs.settings import Settings
from conxp.wording import plural

VOCABULARIES = (("strongest", 150), ("strongest", 300), ("random", 64), ("random", 150), ("random", 300))
FEWEST_IMAGES, ENOUGH_IMAGES = 20, 200


@dataclass(frozen=True)
class Problem:
    """Correctly classified images whose answer changes when Ortho erases every concept."""

    name: str
    embeddings: torch.Tensor
    concepts: torch.Tensor
    head: torch.nn.Linear

    def oracles(self, images=None, opaque=False):
        head = (lambda x: self.head(x)) if opaque else self.head
        return conxp.head_oracles(self.embeddings[:images], self.concepts, head, "ortho", device="cpu")


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("images", help="a folder with a folder of images for each class")
    parser.add_argument("--model", help="as for `conxp explain`, with a probe; by default, zero-shot CLIP")
    parser.add_argument("--seed", type=int, default=0, help="for the random words and the classes")
    return parser


def problems(arguments: argparse.Namespace, most: int) -> Iterator[Problem]:
    """Each vocabulary takes the next classes of a random order, until it has enough images."""
    inputs = Inputs.of(arguments.model, arguments.images, **({"probe": True} if arguments.model else {}))
    run = prepare_run(embed_inputs(inputs), None, False, Settings.of(paper=True, size=300))
    subject, rng = run.subject, np.random.default_rng(arguments.seed)
    labels, features = (
        cycle(rng.permutation(subject.classes_in_data)),
        torch.tensor(subject.features).double(),
    )
    for order, size in VOCABULARIES:
        words = run.order if order == "strongest" else rng.permutation(run.order)
        concepts = torch.tensor(run.pool.concepts.vectors[words[:size]]).double()
        changing = has_trivial_explanation(conxp.head_oracles(features, concepts, subject.head, device="cpu"))
        changing &= subject.predictions == subject.labels
        rows: list[int] = []
        for label in islice(labels, len(subject.classes_in_data)):
            rows += np.flatnonzero(changing & (subject.labels == label)).tolist()
            if len(rows) >= min(ENOUGH_IMAGES, most):
                break
        name = f"{size} {order} words"
        if len(rows) < FEWEST_IMAGES:
            print(f"Left out: {name}, whose erasure changes only {len(rows)} answers.", file=sys.stderr)
            continue
        chosen = rng.permutation(rows)[:most]
        name += f", {plural(len(set(subject.labels[chosen])), 'class')}"
        yield Problem(name, features[chosen], concepts, subject.head)
