"""Linear maps between a model's features and CLIP's space (the paper's section 2.2.1 and Appendix D.1)."""

from dataclasses import dataclass

import numpy as np
import torch

from conxp.errors import ConxpError, require_choice

MIN_IMAGES = 100
MIN_SPREAD = 0.02
"""The least total variance of unit CLIP embeddings. Frames of one scene fall below it; one class is above."""
EXPRESSIBLE = 0.2
"""The held-out R² from which the features count as expressing a concept."""
PENALTIES = np.logspace(-5, 2, 15)  # relative to the mean eigenvalue of the features' scatter matrix
JUDGES = 1000  # images whose held-out errors choose the penalty
REMEDY = "Add more varied images with --reference DIR; they need no labels."


@dataclass(frozen=True, eq=False)
class AffineMap:
    """`(x - source_mean) @ matrix.T + target_mean`."""

    matrix: np.ndarray
    source_mean: np.ndarray
    target_mean: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (points - self.source_mean) @ self.matrix.T + self.target_mean


@dataclass(frozen=True, eq=False)
class Ridge(AffineMap):
    """A fitted map, with the scatter matrices of its targets and of its leave-one-out errors."""

    target_scatter: np.ndarray
    error_scatter: np.ndarray

    @property
    def quality(self) -> float:
        """The share of the targets' variance that it predicts for images left out of the fit: held-out R²."""
        return float(1 - self.error_scatter.trace() / self.target_scatter.trace())

    def quality_along(self, directions: np.ndarray) -> np.ndarray:
        """The same for the strength along each of `directions` [n, d]."""
        error, total = (
            ((directions @ s) * directions).sum(1) for s in (self.error_scatter, self.target_scatter)
        )
        return 1 - error / total.clip(min=1e-300)


def fit_ridge(sources: np.ndarray, targets: np.ndarray) -> Ridge:
    """Ridge regression with the penalty of least leave-one-out error, all from one eigendecomposition."""
    x, y = (torch.tensor(points, dtype=torch.float64) for points in (sources, targets))
    source_mean, target_mean = x.mean(0), y.mean(0)
    x, y, (images, d) = x.sub_(source_mean), y.sub_(target_mean), x.shape

    # x = basis · diag(√spectrum) · Vᵀ, from whichever Gram matrix is smaller.
    spectrum, vectors = torch.linalg.eigh(x.T @ x if d < images else x @ x.T)
    real = spectrum > 1e-12 * spectrum[-1]
    spectrum, vectors = spectrum[real], vectors[:, real]
    basis = x @ (vectors / spectrum.sqrt()) if d < images else vectors
    projected = basis.T @ y

    def held_out_errors(penalty: float, rows: slice) -> torch.Tensor:
        damped = basis[rows] * (spectrum / (spectrum + penalty))
        leverage = (damped * basis[rows]).sum(1, keepdim=True) + 1 / images
        return (y[rows] - damped @ projected) / (1 - leverage)

    judges = slice(None, None, -(-images // JUDGES))
    penalties = (PENALTIES * float(spectrum.sum()) / min(d, images)).tolist()
    penalty = min(penalties, key=lambda penalty: float(held_out_errors(penalty, judges).square().sum()))
    errors = held_out_errors(penalty, slice(None))
    matrix = (projected / (spectrum + penalty)[:, None]).T @ (basis.T @ x)
    return Ridge(*(t.numpy() for t in (matrix, source_mean, target_mean, y.T @ y, errors.T @ errors)))


def require_enough_images(count: int) -> None:
    if count < MIN_IMAGES:
        raise ConxpError(
            f"Learning what words mean to a model takes at least {MIN_IMAGES} different images, and there "
            f"are {count}. {REMEDY}"
        )


def align(features: np.ndarray, clip_embeddings: np.ndarray) -> Ridge:
    """The map from features to CLIP's unit embeddings, or a refusal if these images cannot give one."""
    # A copy of an image would predict it when it is left out.
    _, first = np.unique(clip_embeddings @ np.cos(np.arange(clip_embeddings.shape[1])), return_index=True)
    features, clip_embeddings = features[np.sort(first)], clip_embeddings[np.sort(first)]
    require_enough_images(len(features))
    if clip_embeddings.var(0).sum() < MIN_SPREAD:
        raise ConxpError(f"The images look too much alike to CLIP for words to tell them apart. {REMEDY}")
    if not np.ptp(features, axis=0).any():
        raise ConxpError(
            "The model gives every image the same features. Check its weights and preprocessing."
        )
    return fit_ridge(features, clip_embeddings)


def map_back(
    forward: AffineMap, features: np.ndarray, embeddings: np.ndarray, method: str = "learned"
) -> AffineMap:
    """From CLIP's space to the features: a second regression, or the first one's least-squares inverse."""
    require_choice("map_back", method, ("learned", "lstsq"))
    if method == "learned":
        return fit_ridge(embeddings, features)
    return AffineMap(np.linalg.pinv(forward.matrix, rtol=1e-6), forward.target_mean, forward.source_mean)
