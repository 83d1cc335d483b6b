"""What a run has found out about the model and its data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from conxp.concepts.splits import correlations
from conxp.data.images import UNLABELLED
from conxp.errors import ConxpError, require_count
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.pixels.edits import stretched
from conxp.pixels.experiments import DONORS, Experiment, cast_for
from conxp.pixels.lab import Lab
from conxp.pixels.maps import Finder

SAME_IMAGES = 0.7
"""A correlation."""


def _no_rows() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Cause:
    """A concept that the model's answers rest on."""

    trait: Trait
    output: int
    toward: str
    """The class that it pushes answers towards, which is that output."""
    rows: np.ndarray
    """The run's images that have it."""
    changed: np.ndarray
    """Those whose answer changes when it is erased. For each, it alone is a proved CXp."""
    mistakes: np.ndarray
    """The wrong answers that it is held responsible for: erasing it, or its absence, puts them right."""
    evidence: Literal["confirmed", "likely"] = "likely"
    doubt: str = ""
    """Why it is not confirmed."""
    experiment: Experiment | None = None
    answers: np.ndarray | None = None
    """int64[3, n]: the model's classes for the experiment's pictures."""
    is_class: bool = False
    """It was asked about, and turned out to be the class's own object."""
    subject: Subject | None = field(default=None, metadata={"saved": False})

    @property
    def words(self) -> tuple[str, ...]:
        return self.trait.words

    @property
    def output_name(self) -> str | None:
        """In a multi-label model, the output X that it bears on. `toward` is then "X" or "no X"."""
        return self.subject.classes[1] if self.subject and self.subject.whole else None

    @cached_property
    def other_label(self) -> str | None:
        """In a multi-label model, another output whose label marks nearly the same images."""
        if not (self.subject and (whole := self.subject.whole)):
            return None
        marks = np.where(whole.labels == UNLABELLED, whole.predictions, whole.labels)
        (fits,) = correlations(np.isin(np.arange(len(marks)), self.rows)[:, None], marks)
        best = int(fits.argmax())
        return whole.classes[best] if best != self.subject.output and fits[best] >= SAME_IMAGES else None

    @property
    def turned(self) -> tuple[int, int, int] | None:
        """The pictures it was added to, those that became `toward`, and those that the control made so."""
        if self.answers is None:
            return None
        _, edited, control = (self.answers == self.output).sum(1).tolist()
        return self.answers.shape[1], edited, control

    def where(self, row: int) -> np.ndarray | None:
        """float32[H, W] from 0 to 1, over the original picture. None for a look of the whole picture.

        The run keeps the maps of a few images. Any other takes the model, and a pass through it.
        """
        subject, found = self.subject, self.experiment
        assert subject
        require_count("row", row, 0, len(subject.images) - 1)
        if found and not found.has_place:
            return None
        if found and (key := subject.images.keys[row]) in found.donors:
            heat, size = (of[found.donors.index(key)] for of in (found.maps, found.sizes))
        else:
            lab, finder = self._finding
            heat, size = lab.where(self.trait, finder, int(row)), lab.size(int(row))
        return stretched(heat / max(heat.max(), 1e-12), (int(size[0]), int(size[1])))

    @cached_property
    def _finding(self) -> tuple[Lab, Finder | None]:
        assert self.subject
        lab = Lab(self.subject)
        if self.experiment:
            return lab, self.experiment.finder
        if self.subject.classifier.kind == "features":
            raise ConxpError(
                "The run was made from features alone, so there is no model to look at pictures."
            )
        cast = cast_for(self.subject, self.trait, self.output)
        return lab, cast and lab.locate(self.trait, cast.having[:DONORS], cast.recipients)[1]

    def __repr__(self) -> str:
        counts = f"{len(self.rows):,} images, {len(self.changed):,} changed, {len(self.mistakes):,} mistakes"
        return f"<{' / '.join(self.words)} towards {self.toward}, {self.evidence}: {counts}>"


@dataclass(frozen=True, eq=False)
class Shift:
    """A class whose failing images are unlike its training images."""

    label: str
    more: tuple[str, ...]
    less: tuple[str, ...]
    """The words that the failing ones show more often, and less often."""
    rows: np.ndarray
    nearest: np.ndarray
    """The failing images, and for each the closest training image of its class."""


@dataclass(frozen=True, eq=False)
class Advice:
    wrong_labels: np.ndarray = field(default_factory=_no_rows)
    """The rows whose label is probably wrong, and whose prediction probably right."""
    duplicates: np.ndarray = field(default_factory=lambda: _no_rows().reshape(0, 2))
    """Pairs of a held-out image and a training image that is nearly the same."""
    shifts: tuple[Shift, ...] = ()
