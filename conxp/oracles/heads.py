"""A head and an eraser as a family of oracles, one per embedding."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence, Sized
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from conxp.engine.oracle import Oracles, as_masks, require_concept_count, to_numpy
from conxp.errors import ConxpError, require_choice
from conxp.oracles import ERASERS
from conxp.oracles.devices import find_device, one_thread
from conxp.oracles.erasers import AffineEraser, DirectionEraser, Eraser, Ortho
from conxp.oracles.logits import Head, as_affine, in_float64

if TYPE_CHECKING:
    from conxp.oracles.closed_form.family import ClosedForm

FAR = 1e30
"""The margin of a class over itself, or over a rival whose logit is minus infinity."""
ROUNDING = 2.0**-46
"""Logits this close, relative to the terms that they sum, are tied: 64 units in the last place."""
CPU_BATCH_BYTES = 1 << 23
"""About a cache's worth: larger batches are slower."""
SMALL_SECONDS = 0.005
SMALL_PAIRS = 1_000_000
"""Threads gain nothing on a batch that quick, or on Ortho's set-up for so few images times concepts."""


class HeadOracles(Oracles):
    """`oracles[i](masks)` is the model's own answer for embedding i, which need not be monotone."""

    graded = True

    def __init__(
        self, embeddings: Tensor, n: int, head: Head, eraser: Eraser, predictions: np.ndarray | None = None
    ) -> None:
        self.n, self.device = n, embeddings.device
        self.affine = as_affine(head, embeddings)
        """The head's weight and bias, if it is linear by type."""
        self.head = head
        self.forward = in_float64(head if self.affine is None else _linear(*self.affine), embeddings[:2])
        self.running_head = self.forward.head
        """What the oracles really run, whatever has become of `head`."""
        self.eraser = eraser.to(self.device) if isinstance(eraser, DirectionEraser) else eraser
        self.embeddings = embeddings
        self.seconds_each = 0.0
        """How long the last batch of some size took for each row."""
        # A subclass that erases in its own way is as opaque as any other object.
        self.directional = getattr(eraser.erase, "__func__", None) is DirectionEraser.erase
        if self.directional:
            assert isinstance(self.eraser, DirectionEraser)
            self.amounts, self.start = self.eraser.amounts(embeddings), self.eraser.start(embeddings)
            self.targets = self.eraser.directions
            if self.affine is not None:  # work on the logits, and never form an edited embedding
                self.start, self.targets = self.forward(self.start), self.targets @ self.affine[0].T
                self.shared_rows = 1 if isinstance(eraser, AffineEraser) else 256

        self.rivals = self.forward(embeddings[:1].clone()).shape[1]
        row_bytes = 8 * (n + self.rivals + (0 if self.on_logits else embeddings.shape[1]))
        budget = (
            torch.cuda.mem_get_info(self.device)[0] // 16 if self.device.type == "cuda" else CPU_BATCH_BYTES
        )
        self.batch_size = max(16, budget // row_bytes)
        if predictions is None:
            predictions = self._batched(
                len(embeddings), lambda part: self._logits(embeddings[part].clone()).argmax(1)
            )
        elif predictions.shape != (len(embeddings),) or not np.isin(predictions, range(self.rivals)).all():
            raise ConxpError(f"predictions must hold one class from 0 to {self.rivals - 1} per embedding.")
        self.predictions = predictions.astype(np.int64)
        self.tables = {}
        self.rounding = ROUNDING * self._tensor(self._batched(len(embeddings), self._magnitudes))
        """float64[N]: the largest margin that is a tie, so that all ways of summing agree on ties."""

    def _magnitudes(self, part: slice) -> Tensor:
        embeddings = self.embeddings[part]
        if self.affine is None:
            return self._logits(embeddings.clone()).nan_to_num(neginf=0).abs().amax(1)
        weight, bias = self.affine
        terms = embeddings.norm(dim=1) * weight.norm(dim=1).max() + bias.nan_to_num(neginf=0).abs().max()
        return terms + self.amounts[part].abs() @ self.targets.abs().amax(1) if self.directional else terms

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def on_logits(self) -> bool:
        return self.directional and self.affine is not None

    @property
    def affine_in_mask(self) -> bool:
        return self.directional and getattr(type(self.eraser), "edits", None) is AffineEraser.edits

    @cached_property
    def _sparse_terms(self) -> list[np.ndarray]:
        terms = self.start, self.start - self.amounts @ self.targets, self.amounts, self.targets
        return [np.ascontiguousarray(to_numpy(term)) for term in terms]

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        """The exact monotone question, if the head is linear and the eraser affine in the mask."""
        if not (self.on_logits and self.affine_in_mask):
            return None
        from conxp.oracles.closed_form.family import ClosedForm

        margins = self._margins(self.start, np.arange(len(self)))
        arrays = [np.ascontiguousarray(to_numpy(array)) for array in (margins, self.amounts, self.targets.T)]
        return ClosedForm(arrays[0], arrays[1], arrays[2], self.predictions)

    def take(self, rows: np.ndarray) -> HeadOracles:
        part = copy.copy(self)
        for derived in ("closed_form", "_sparse_terms"):
            vars(part).pop(derived, None)
        for name in ("embeddings", "rounding", *(("amounts", "start") if self.directional else ())):
            setattr(part, name, getattr(self, name)[self._tensor(rows)])
        part.predictions = self.predictions[rows]
        known = self.tables or {}
        part.tables = {new: known[old] for new, old in enumerate(rows.tolist()) if old in known}
        return part

    def logits(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """int[B] and bool[B, n] to float64[B, classes]."""
        rows, masks = np.arange(len(self))[rows], as_masks(masks, self.n)
        if len(rows) != len(masks):
            raise ConxpError(f"There are {len(rows)} rows but {len(masks)} masks: give one row per mask.")
        return self._batched(len(rows), lambda part: self._erased_logits(rows[part], masks[part]))

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self._batched(len(rows), lambda part: self._erased_margins(rows[part], masks[part]))

    def kept(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self._batched(
            len(rows), lambda part: self._erased_margins(rows[part], masks[part]).amin(1) > 0
        )

    def kept_grid(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        if not self.on_logits or not len(rows):
            return super().kept_grid(rows, masks)
        assert isinstance(self.eraser, DirectionEraser)
        eraser, chosen = self.eraser, self._tensor(rows)
        amounts, start, rounding = self.amounts[chosen], self.start[chosen], self.rounding[chosen, None]
        own = self._tensor(self.predictions[rows])[:, None, None]

        def batch(part: slice) -> Tensor:
            # Minus the logits, in place: the grid is large, and each pass over it counts.
            behind = eraser.shared_edits(amounts, ~self._tensor(masks[part]), self.targets).sub_(
                start[:, None]
            )
            index = own.expand(-1, behind.shape[1], 1)
            lead = behind.gather(2, index)[..., 0]
            return (behind.scatter_(2, index, torch.inf).amin(2) - lead > rounding).T

        return self._batched(len(masks), batch, cost=max(1, len(rows) // 4)).T

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=self.device)

    def _logits(self, embeddings: Tensor) -> Tensor:
        logits = self.forward(embeddings)
        if logits.isnan().any() or logits.isposinf().any():
            raise ConxpError(
                "The head returned NaN or infinite logits, so there is no prediction to explain."
            )
        return logits

    def _erased_logits(self, rows: np.ndarray, masks: np.ndarray) -> Tensor:
        chosen, kept = self._tensor(rows), self._tensor(masks)
        if not self.directional:
            edited = torch.as_tensor(self.eraser.erase(self.embeddings[chosen], kept.clone()))
            if edited.shape != (expected := (len(rows), self.embeddings.shape[1])):
                raise ConxpError(
                    f"The eraser returned shape {tuple(edited.shape)}, where {expected} is needed."
                )
            return self._logits(edited.to(self.embeddings))
        assert isinstance(self.eraser, DirectionEraser)
        if self.affine_in_mask and self.device.type == "cpu":
            from conxp.oracles import sparse

            edited = self.start.new_empty((len(rows), self.start.shape[1]))
            start, bare, amounts, targets = self._sparse_terms
            sparse.edited(start, bare, amounts, targets, chosen.numpy(), kept.numpy(), edited.numpy())
        else:
            edited = self.start[chosen] - self.eraser.edits(self.amounts[chosen], ~kept, self.targets)
        return edited if self.on_logits else self._logits(edited)

    def _erased_margins(self, rows: np.ndarray, masks: np.ndarray) -> Tensor:
        return self._margins(self._erased_logits(rows, masks), rows)

    def _margins(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        own, rounding = self._tensor(self.predictions[rows, None]), self.rounding[self._tensor(rows), None]
        return (logits.gather(1, own) - logits).sub_(rounding).nan_to_num_(0, FAR, -FAR).scatter_(1, own, FAR)

    def _batched(self, count: int, compute: Callable[[slice], Tensor], cost: int = 1) -> np.ndarray:
        """Running out of GPU memory halves the batch, now and for later calls."""
        answers: list[np.ndarray] = []
        done = 0
        while done < count or not answers:
            size = max(1, self.batch_size // cost)
            try:
                rows, started = min(size, count - done) * cost, time.thread_time()
                with torch.no_grad(), one_thread(rows * self.seconds_each < SMALL_SECONDS):
                    answers.append(compute(slice(done, done + size)).cpu().numpy())
                if rows >= 64 or time.thread_time() - started > SMALL_SECONDS:
                    self.seconds_each = (time.thread_time() - started) / max(rows, 1)
                done += size
            except torch.OutOfMemoryError:
                if min(size, count - done) <= 1:
                    raise
                self.batch_size = min(size, count - done) * cost // 2
        return answers[0] if len(answers) == 1 else np.concatenate(answers)


def _linear(weight: Tensor, bias: Tensor) -> Head:
    return partial(torch.nn.functional.linear, weight=weight, bias=bias)


def head_oracles(
    embeddings: Any,
    concepts: Any,
    head: Head,
    eraser: str | Eraser = "ortho",
    train: Any = None,
    *,
    predictions: Any = None,
    words: Sequence[str] | None = None,
    device: str | torch.device | None = None,
) -> HeadOracles:
    """One oracle per row of `embeddings` [N, d], over `concepts` [n, d]. Both are used as given.

    head: any module or function from [B, d] to logits. A `torch.nn.Linear` takes the closed form.
    eraser: "ortho", "splice", "leace", or an object with `erase(embeddings, masks)`.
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
            concepts = _matrix("concepts", concepts, embeddings.device, embeddings.shape[1])
            train = (
                embeddings
                if train is None
                else _matrix("train", train, embeddings.device, embeddings.shape[1])
            )
            eraser = _named_eraser(eraser if n else "ortho", concepts, train, words)
        elif not callable(getattr(eraser, "erase", None)):
            raise ConxpError(f"eraser must be one of {ERASERS} or an object with erase(embeddings, masks).")
        elif isinstance(eraser, DirectionEraser) and eraser.directions.shape != (n, embeddings.shape[1]):
            raise ConxpError(
                f"The eraser's directions have shape {tuple(eraser.directions.shape)}, but there are {n} "
                f"concepts and the embeddings have {embeddings.shape[1]} dimensions."
            )
        return HeadOracles(
            embeddings, n, head, eraser, None if predictions is None else to_numpy(predictions)
        )


def _named_eraser(name: str, concepts: Tensor, train: Tensor, words: Sequence[str] | None) -> Eraser:
    if name == "splice":
        from conxp.oracles.splice import Splice

        return Splice(concepts)
    if name == "leace":
        from conxp.oracles.leace import Leace

        return Leace(concepts, train)
    return Ortho(concepts, words=words)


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
