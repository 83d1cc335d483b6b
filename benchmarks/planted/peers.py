"""Other ways to name a cause, on the same words, and other ways to mend a head, on the same labels."""

from typing import NamedTuple

import numpy as np
import torch
from skimage.filters import threshold_otsu
from sklearn.svm import LinearSVC

import conxp


class Guess(NamedTuple):
    word: str
    has: np.ndarray
    """bool[N], over the run's images."""
    flips: float | None = None


def _words(run: conxp.Run) -> tuple[np.ndarray, conxp.Concepts]:
    return run.subject.in_clip(np.arange(len(run.subject.images))), run.pool.concepts.take(
        np.flatnonzero(run.pool.weights)
    )


def _split(scores: np.ndarray) -> np.ndarray:
    return scores > threshold_otsu(scores)


def _sides(run: conxp.Run, behavior: conxp.ExplainedBehavior) -> tuple[np.ndarray, np.ndarray]:
    """The behaviour's mistakes, and the held-out images of its class that are right."""
    subject = run.subject
    label = subject.labels[behavior.rows[0]]
    return behavior.rows, np.flatnonzero(
        subject.judged & (subject.labels == label) & (subject.predictions == label)
    )


def mean_difference(run: conxp.Run, behavior: conxp.ExplainedBehavior) -> Guess:
    """B2T's score (Kim et al., 2024)."""
    (embeddings, words), (wrong, right) = _words(run), _sides(run, behavior)
    best = int((words.vectors @ (embeddings[wrong].mean(0) - embeddings[right].mean(0))).argmax())
    return Guess(words.words[best], _split(embeddings @ words.vectors[best]))


def failure_direction(run: conxp.Run, behavior: conxp.ExplainedBehavior) -> Guess:
    """A linear SVM between mistakes and right answers (Jain et al., 2023)."""
    (embeddings, words), (wrong, right) = _words(run), _sides(run, behavior)
    rows = np.r_[wrong, right]
    svm = LinearSVC(class_weight="balanced", random_state=0).fit(embeddings[rows], np.isin(rows, wrong))
    return Guess(words.words[int((words.vectors @ svm.coef_[0]).argmax())], _split(embeddings @ svm.coef_[0]))


def erasing(run: conxp.Run, behavior: conxp.ExplainedBehavior) -> Guess | None:
    """The top CXp of a run with Ortho or LEACE. It has a name only if it is one word that the images have."""
    if not behavior.cxps:
        return None
    top, everyone = behavior.cxps[0], np.arange(len(run.subject.images))
    strengths = run.strengths(behavior, everyone)[:, top.concepts[0]] * top.signs[0]
    return Guess(top.words[0] if top.signs == (1,) else "", _split(strengths), top.flips)


def afr(
    features: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    gamma: float = 4,
    pull: float = 0.01,
) -> tuple[np.ndarray, np.ndarray]:
    """Automatic feature reweighting (Qiu et al., 2023): weigh each image by how badly the head did on it."""
    mean, scale = features.mean(0), np.sqrt(features.var(0).mean())
    points, targets = torch.tensor((features - mean) / scale).double(), torch.tensor(labels)
    start = torch.tensor(np.c_[weight * scale, bias + weight @ mean]).contiguous()
    points, layer = torch.cat([points, points.new_ones(len(points), 1)], 1), start.clone().requires_grad_()
    counts = (-gamma * (points @ start.T).softmax(1)[range(len(labels)), targets]).exp() / targets.bincount()[
        targets
    ]
    optimiser = torch.optim.LBFGS([layer], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        misfit = (
            torch.nn.functional.cross_entropy(points @ layer.T, targets, reduction="none")
            @ counts
            / counts.sum()
        )
        (total := misfit + pull * (layer - start)[:, :-1].square().sum()).backward()
        return total

    optimiser.step(loss)
    fitted = layer.detach().numpy()
    return fitted[:, :-1] / scale, fitted[:, -1] - fitted[:, :-1] @ mean / scale
