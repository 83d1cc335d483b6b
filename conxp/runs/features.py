"""The way from an image to a saved run's features, for images that the run has never seen."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conxp.concepts.words import unit
from conxp.errors import ConxpError
from conxp.models.embedding import embed
from conxp.models.encoders import Encoder
from conxp.models.heads import linear_head
from conxp.models.own_model import Source
from conxp.models.subject import Subject
from conxp.runs.new_images import reopen_model
from conxp.runs.run import Run


class Unit(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


def feature_extractor(run: Run, model: Any = None, preprocess: Any = None) -> tuple[Encoder, nn.Module]:
    """The run's encoder, and a float32 module that turns its output into the run's features."""
    subject = run.subject
    encoder, _ = reopen_model(subject, Source(model, preprocess=preprocess), subject.images)
    zero_shot = "source" not in subject.about
    steps: list[nn.Module] = [nn.Flatten(), *[Unit()] * zero_shot]
    if subject.centered:
        steps += [_papers_map(subject, encoder, zero_shot), *[Unit()] * zero_shot]
    return encoder, nn.Sequential(*steps)


def _papers_map(subject: Subject, encoder: Encoder, zero_shot: bool) -> nn.Module:
    """A run keeps only what the paper's centring or map made of each image, which determines the map."""
    images, raw = embed(subject.images, encoder)
    features = subject.features[np.isin(subject.images.names, images.names)].astype(np.float64)
    raw = raw.astype(np.float64)
    if zero_shot:  # each embedding differs from the mean only along its own features
        raw, matrix = unit(raw), np.eye(raw.shape[1])
        across = raw - features * (features * raw).sum(1, keepdims=True)
        shift = -np.linalg.solve(len(raw) * matrix - features.T @ features, across.sum(0))
    elif len(raw) <= raw.shape[1] and (subject.extra_reference is not None or len(raw) < len(subject.images)):
        raise ConxpError(
            "This --paper run has too few images to recover its map to CLIP. Use a run without it."
        )
    else:
        matrix = np.linalg.lstsq(raw - raw.mean(0), features - features.mean(0), rcond=1e-6)[0].T
        shift = features.mean(0) - matrix @ raw.mean(0)
    return linear_head(torch.tensor(matrix), torch.tensor(shift)).float()
