"""`head_oracles`: from a user's arrays, head and eraser, checked, to a family of oracles."""

from collections.abc import Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conxp.engine.oracle import require_concept_count, to_numpy
from conxp.errors import ConxpError, require_choice
from conxp.oracles.devices import find_device, one_thread
from conxp.oracles.erasers import DirectionEraser
from conxp.oracles.heads import HeadOracles
from conxp.oracles.logits import Head
from conxp.oracles.registry import ERASERS, Fitting, own_eraser

SMALL_PAIRS = 1_000_000
"""Threads gain nothing on Ortho's set-up for so few images times concepts."""


def head_oracles(
    embeddings: Any,
    concepts: Any,
    head: Head,
    eraser: Any = "ortho",
    train: Any = None,
    *,
    predictions: Any = None,
    words: Sequence[str] | None = None,
    device: str | torch.device | None = None,
) -> HeadOracles:
    """One oracle per row of `embeddings` [N, d], over `concepts` [n, d]. Both are used as given.

    head: any module or function from [B, d] to logits. A `torch.nn.Linear` takes the closed form.
    eraser: "ortho", "splice", "leace", an object with `erase(embeddings, masks)`, or a class or function
        that makes one from a `Fitting`.
    train: the sample that LEACE is fitted on; by default, the embeddings.
    predictions: the class that each oracle must keep; by default, the head's own.
    words: the concepts' names, for error messages.
    device: by default a GPU if there is one. A function cannot move, so it gets the embeddings' device.
    """
    if not callable(head):
        raise ConxpError(f"head must be a module or a function, not a {type(head).__name__}.")
    if device is None and isinstance(head, torch.nn.Module) and isinstance(eraser, str | DirectionEraser):
        device = "cuda" if torch.cuda.is_available() else None
    if not isinstance(concepts, Sized):
        raise ConxpError(f"concepts must have shape (concepts, dimensions), but is {concepts!r}.")
    require_concept_count(n := len(concepts))
    small = eraser == "ortho" and isinstance(embeddings, Sized) and len(embeddings) * n < SMALL_PAIRS
    with torch.no_grad(), one_thread(small):
        embeddings = _matrix("embeddings", embeddings, device and find_device(device))
        if not len(embeddings):
            raise ConxpError("There are no embeddings to explain.")
        if isinstance(eraser, str):
            require_choice("eraser", eraser, ERASERS)
        if isinstance(eraser, str | type) or not hasattr(eraser, "erase"):
            kind = ERASERS[eraser if n else "ortho"] if isinstance(eraser, str) else own_eraser(eraser)
            matrix = partial(_matrix, device=embeddings.device, width=embeddings.shape[1])
            sample = embeddings if train is None else matrix("train", train)
            eraser = kind.fit(Fitting(matrix("concepts", concepts), lambda: sample, words))
        if isinstance(eraser, DirectionEraser) and eraser.directions.shape != (n, embeddings.shape[1]):
            raise ConxpError(
                f"The eraser's directions have shape {tuple(eraser.directions.shape)}, but there are {n} "
                f"concepts and the embeddings have {embeddings.shape[1]} dimensions."
            )
        return HeadOracles(
            embeddings, n, head, eraser, None if predictions is None else to_numpy(predictions)
        )


def _matrix(name: str, array: Any, device: str | torch.device | None, width: int | None = None) -> Tensor:
    """A float64 copy, which later changes to the caller's array cannot reach."""
    if not isinstance(array, Tensor):
        try:
            array = torch.from_numpy(np.array(array, np.float64))
        except (TypeError, ValueError) as error:
            raise ConxpError(f"{name} must be a table of numbers with rows of one length: {error}") from error
    matrix = array.detach().to(device=device, dtype=torch.float64, copy=True).contiguous()
    if matrix.ndim != 2:
        raise ConxpError(f"{name} must have shape (rows, dimensions), not {tuple(matrix.shape)}.")
    if width is not None and matrix.shape[1] != width:
        raise ConxpError(f"{name} has {matrix.shape[1]} dimensions, but the embeddings have {width}.")
    if not matrix.sum().isfinite():
        raise ConxpError(
            f"Row {int(matrix.sum(1).isfinite().int().argmin())} of {name} holds NaN or infinity."
        )
    return matrix
