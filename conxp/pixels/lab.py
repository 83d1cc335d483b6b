"""A run's model and pictures, at hand for experiments."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from conxp import cluster
from conxp.data.cache import digest
from conxp.models.encoders import evaluating
from conxp.models.inputs import input_function
from conxp.models.patches import features_and_patches
from conxp.models.reopening import adapter, encoder_of
from conxp.models.subject import Subject
from conxp.oracles.devices import encoding_device
from conxp.oracles.presence import Trait
from conxp.pixels.edits import SIDE, Edit, Picture, stretched, surroundings
from conxp.pixels.looks import measures
from conxp.pixels.maps import Box, Finder, contrast, fit_finder, over_picture, seen_part

BATCH = 16
STRIPS = 7
"""Where the model's patches cannot be read, so many strips of a picture are covered in turn, each way."""


class Seen(NamedTuple):
    features: np.ndarray
    patches: np.ndarray | None


class Lab:
    """Rows past the subject's own are `examples`. The model is loaded when it is first needed."""

    def __init__(self, subject: Subject, examples: Sequence[Picture] = ()) -> None:
        self.subject, self.examples, self.passes = subject, examples, 0
        self._pictures: dict[int, Picture] = {}
        self._squares: dict[int, Picture] = {}
        self._measures: dict[tuple[int, Edit | None], np.ndarray] = {}
        self._plain: dict[int, Seen] = {}
        self._parts: dict[tuple[int, int], Box] = {}

    @cached_property
    def _model(self) -> tuple[torch.nn.Module, Any]:
        module, preprocess = encoder_of(self.subject).load()
        return module, input_function(self.subject.images, preprocess)

    @cached_property
    def _side(self) -> int:
        """Larger pictures are shrunk to this, which the model cannot tell and the edits are quicker for."""
        return max(384, 3 * max(self._model[1](self.subject.images.open(0)).shape[-2:]) // 2)

    def picture(self, row: int) -> Picture:
        if row not in self._pictures:
            images = self.subject.images
            picture = images.open(row, self._side) if row < len(images) else self.examples[row - len(images)]
            if (shrink := self._side / min(picture.size)) < 1:
                picture = picture.resize((round(picture.width * shrink), round(picture.height * shrink)))
            self._pictures[row] = picture
        return self._pictures[row]

    def pictures(self, rows: Sequence[int] | np.ndarray) -> list[Picture]:
        return [self.picture(int(row)) for row in rows]

    def squares(self, rows: np.ndarray) -> list[Picture]:
        """At the size at which pictures are compared place by place."""
        for row in {*rows.tolist()} - self._squares.keys():
            self._squares[row] = self.picture(row).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        return [self._squares[row] for row in rows.tolist()]

    def measures(self, rows: np.ndarray, look: Edit | None = None) -> np.ndarray:
        """Of the pictures' looks. A run's experiments ask for mostly the same ones."""
        for row in (row for row in rows.tolist() if (row, look) not in self._measures):
            self._measures[row, look] = measures([look(self.picture(row)) if look else self.picture(row)])[0]
        return np.array([self._measures[row, look] for row in rows.tolist()])

    def key(self, row: int) -> bytes:
        keys = self.subject.images.keys
        return keys[row] if row < len(keys) else digest(self.picture(row).tobytes())

    def size(self, row: int) -> tuple[int, int]:
        """The original's."""
        return (self.subject.images.open(row) if row < len(self.subject.images) else self.picture(row)).size

    def see(self, pictures: Sequence[Picture]) -> Seen:
        module, prepare = self._model
        self.passes += len(pictures)
        alike = (torch.stack(list(run)) for _, run in groupby(map(prepare, pictures), lambda t: t.shape))
        batches, model = [part for run in alike for part in run.split(BATCH)], (module, self.subject.device)
        if cluster.current() is None:
            answers = {place: _forward(model, batch) for place, batch in enumerate(batches)}
        else:
            answers = dict(cluster.spread(cluster.current(), _forward, model, enumerate(batches)))
        features, patches = zip(*(answers[place] for place in range(len(batches))), strict=True)
        return Seen(adapter(self.subject)(torch.cat(features)).numpy(), _joined(patches))

    def plain(self, rows: np.ndarray) -> Seen:
        """Unedited pictures, each of which goes through the model once."""
        if new := [row for row in dict.fromkeys(rows.tolist()) if row not in self._plain]:
            features, patches = self.see(self.pictures(new))
            for i, row in enumerate(new):
                self._plain[row] = Seen(features[i, None], None if patches is None else patches[i, None])
        features, patches = zip(*(self._plain[row] for row in rows.tolist()), strict=True)
        return Seen(np.concatenate(features), _joined(patches))

    def locate(
        self, trait: Trait, having: np.ndarray, lacking: np.ndarray
    ) -> tuple[list[np.ndarray], Finder | None]:
        """Maps of SIDE × SIDE for the first rows of `having`, and what finds it in other pictures."""
        ours, theirs = self.plain(having).patches, self.plain(lacking).patches
        if ours is None or theirs is None or ours.shape[1:] != theirs.shape[1:] or len(having) < 3:
            return [self.where(trait, None, row) for row in having[:5]], None
        scores = contrast(ours, theirs)
        maps = [self._laid_over(grid, row) for grid, row in zip(scores, having, strict=True)]
        return maps, fit_finder(ours, theirs, scores)

    def around(self, having: np.ndarray, lacking: np.ndarray) -> tuple[list[np.ndarray], Finder | None]:
        """The same for a background, whose patches need not recur from one picture to the next."""
        ours, theirs, outside = self.plain(having).patches, self.plain(lacking).patches, surroundings()
        if ours is None or theirs is None or ours.shape[1:] != theirs.shape[1:]:
            return [outside.astype(np.float32)] * min(len(having), 5), None
        finder = fit_finder(
            ours, theirs, np.broadcast_to(stretched(outside, ours.shape[2:0:-1]), ours.shape[:3])
        )
        return [self._laid_over(grid, row) for grid, row in zip(finder(ours), having, strict=True)], finder

    def where(self, trait: Trait, finder: Finder | None, row: int) -> np.ndarray:
        patches = None if finder is None else self.plain(np.array([row])).patches
        if finder is not None and patches is not None:
            return self._laid_over(finder(patches[0]), row)
        picture = self.picture(row)
        edges = [np.linspace(0, length, STRIPS + 2).round().astype(int).tolist() for length in picture.size]
        strips = [(a, 0, b, picture.height) for a, b in zip(edges[0], edges[0][2:], strict=False)]
        strips += [(0, a, picture.width, b) for a, b in zip(edges[1], edges[1][2:], strict=False)]
        covered, grey = [picture.copy() for _ in strips], picture.resize((1, 1), Image.Resampling.BOX)
        for copy, strip in zip(covered, strips, strict=True):
            copy.paste(grey.getpixel((0, 0)), strip)  # type: ignore[arg-type]
        readings = trait.read(self.see(covered).features).reshape(2, STRIPS)
        across, down = readings.max(1, keepdims=True) - readings
        margin = 0.5 / (STRIPS + 1)
        return over_picture(np.outer(down, across), (margin, margin, 1 - margin, 1 - margin), (SIDE, SIDE))

    def _laid_over(self, grid: np.ndarray, row: int) -> np.ndarray:
        size = self.picture(int(row)).size
        if size not in self._parts:
            self._parts[size] = seen_part(self._model[1], size)
        return over_picture(grid, self._parts[size], (SIDE, SIDE))


def _forward(model: tuple[torch.nn.Module, str | None], batch: torch.Tensor) -> tuple[torch.Tensor, Any]:
    module, device = model[0], encoding_device(model[1])
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), batch.dtype)
    with evaluating(module, device):
        features, patches = features_and_patches(module, batch.to(device, dtype))
    return features.float().cpu(), None if patches is None else patches.float().cpu().numpy()


def _joined(patches: Sequence[np.ndarray | None]) -> np.ndarray | None:
    parts = [part for part in patches if part is not None]
    return (
        np.concatenate(parts)
        if len(parts) == len(patches) and len({p.shape[1:] for p in parts}) == 1
        else None
    )
