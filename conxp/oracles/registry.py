"""The kinds of eraser: what each is called and how it is fitted. Naming one loads no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conxp.errors import ConxpError

if TYPE_CHECKING:
    from torch import Tensor

    from conxp.oracles.erasers import Eraser
    from conxp.oracles.presence import Trait

PAPER_LEACE_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class Fitting:
    """All that an eraser may be fitted from, in float64."""

    concepts: Tensor
    """[n, d]. A concept's strength is `(features - center) @ concepts.T`."""
    reference: Callable[[], Tensor]
    """Gives the features of the reference set."""
    words: Sequence[str] | None = None
    center: Tensor | None = None
    in_clip: tuple[Tensor, Tensor] | None = None
    """The concepts in CLIP's space and the map to it, where the features are not CLIP's."""
    seed: int = 0
    traits: Sequence[Trait] = ()
    """The concepts as present or absent, where they were found so."""
    mistaken: Callable[[], Mapping[bytes, int]] = dict
    """Gives the true class of each wrongly classified image, by the bytes of its features."""


@dataclass(frozen=True)
class EraserKind:
    name: str
    fit: Callable[[Fitting], Eraser]
    affine: bool = False
    """A linear head then has a closed form, and so can take many concepts."""
    growth: int = 1
    """How many words a vocabulary gains at a time, where each size costs much."""
    removed: Callable[[Fitting], np.ndarray | None] = lambda fitting: None
    """The share of each concept that is really gone, where that need not be all."""
    takes_traits: bool = False
    """Its concepts are found in the images, and not chosen from the pool by their vectors."""


def _presence(fitting: Fitting) -> Eraser:
    from conxp.oracles.presence import Presence

    if len(fitting.traits) != len(fitting.concepts):
        raise ConxpError(
            "The eraser 'presence' learns from images, so it takes no vectors. Use explain_model."
        )
    return Presence(fitting.traits, fitting.concepts.shape[1], fitting.mistaken())


def _ortho(fitting: Fitting, pseudoinverse: bool = False) -> Eraser:
    from conxp.oracles.erasers import Ortho

    return Ortho(fitting.concepts, fitting.center, fitting.words, pseudoinverse)


def _splice(fitting: Fitting, residual: bool = True) -> Any:
    from conxp.oracles.splice import Splice

    concepts, to_clip = fitting.in_clip or (fitting.concepts, None)
    return Splice(concepts, fitting.center, residual=residual, to_concepts=to_clip)


def _leace(fitting: Fitting, most: int | None = None) -> Eraser:
    from conxp.oracles.leace import Leace

    sample = fitting.reference()
    if most:
        sample = sample[np.random.default_rng(fitting.seed).permutation(len(sample))[:most]]
    return Leace(fitting.concepts, sample, fitting.words)


ERASERS = {
    "presence": EraserKind("presence", _presence, affine=True, takes_traits=True),
    "ortho": EraserKind("ortho", _ortho, affine=True),
    "splice": EraserKind("splice", _splice, True, 8, lambda fitting: _splice(fitting).removed),
    "leace": EraserKind("leace", _leace),
}
AS_IN_PAPER = {
    "ortho": replace(ERASERS["ortho"], fit=lambda fitting: _ortho(fitting, pseudoinverse=True)),
    "splice": replace(ERASERS["splice"], fit=lambda fitting: _splice(fitting, residual=False)),
    "leace": replace(ERASERS["leace"], fit=lambda fitting: _leace(fitting, PAPER_LEACE_SAMPLE)),
}


def own_eraser(given: Any) -> EraserKind:
    """From an eraser that is ready to use, or from a class or function that makes one out of a `Fitting`."""
    from conxp.oracles.erasers import AffineEraser

    ready = callable(getattr(given, "erase", None)) and not isinstance(given, type)
    if not (ready or callable(given)):
        raise ConxpError(
            f"eraser must be one of {', '.join(map(repr, ERASERS))}, an object with erase(embeddings, "
            f"masks), or a class or function that makes one, not {given!r}."
        )
    maker = type(given) if ready else given
    name = getattr(given, "name", None) or getattr(maker, "__name__", "eraser")
    affine = isinstance(maker, type) and issubclass(maker, AffineEraser)
    return EraserKind(name, (lambda fitting: given) if ready else given, affine)
