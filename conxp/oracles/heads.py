"""A head and an eraser as a family of oracles, one per embedding."""

import copy
import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from conxp.engine.oracle import MAX_NARROW, Linear, Oracles, as_masks, to_numpy
from conxp.errors import ConxpError
from conxp.oracles.devices import one_thread
from conxp.oracles.erasers import AffineEraser, DirectionEraser, Eraser
from conxp.oracles.logits import Head, as_affine, in_float64

FAR = 1e30
"""The margin of a class over itself, or over a rival whose logit is minus infinity."""
ROUNDING = 2.0**-46
"""How far a logit may be off, relative to the terms that it sums: 64 units in the last place."""
REPEATS = 32
"""Runs of a head that must agree. A layer that is dropped at random may be dropped for a whole batch."""
CPU_BATCH_BYTES = 1 << 23
"""About a cache's worth: larger batches are slower."""
SMALL_SECONDS = 0.005
"""Threads gain nothing on a batch this quick."""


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
                if not isinstance(eraser, AffineEraser):  # a group is a second or two of work on a table
                    self.shared_rows = int(np.clip(8192 // self.targets.shape[1], 32, 1024))

        self.rivals = self.forward(embeddings[:2].clone()).shape[1]
        row_bytes = 8 * (n + self.rivals + (0 if self.on_logits else embeddings.shape[1]))
        budget = (
            torch.cuda.mem_get_info(self.device)[0] // 16 if self.device.type == "cuda" else CPU_BATCH_BYTES
        )
        self.batch_size = max(16, budget // row_bytes)
        if not self.on_logits:
            self._require_repeatable()
        if predictions is None:
            predictions = self._batched(
                len(embeddings), lambda part: self._logits(embeddings[part].clone()).argmax(1)
            )
        elif predictions.shape != (len(embeddings),) or not np.isin(predictions, range(self.rivals)).all():
            raise ConxpError(f"predictions must hold one class from 0 to {self.rivals - 1} per embedding.")
        self.predictions = predictions.astype(np.int64)
        self.tables = {}
        self.rounding = ROUNDING * self._tensor(self._batched(len(embeddings), self._magnitudes))
        """float64[N, classes]. Two logits tie within the sum of theirs, so all ways of summing agree."""

    def _require_repeatable(self) -> None:
        """Four edited embeddings must get the same logits every time, whatever else is in their batch."""
        rng = np.random.default_rng(0)
        rows, masks = rng.integers(len(self), size=(REPEATS, 8)), rng.random((REPEATS, 8, self.n)) < 0.75
        rows[:, :4], masks[:, :4] = rows[0, :4], masks[0, :4]
        runs = np.array([self.logits(*batch)[:4] for batch in zip(rows, masks, strict=True)])
        sizes = np.abs(runs[0])
        if not np.allclose(runs, runs[0], atol=1e-5 * sizes[sizes < 1e4].max(initial=0)):
            raise ConxpError(
                "The same erasure gave different logits twice, so nothing can be proved. The head or the "
                "eraser is random, or depends on the rest of its batch. If dropout or batch normalisation is "
                "still on, call .eval() on the model."
            )

    def _magnitudes(self, part: slice) -> Tensor:
        embeddings = self.embeddings[part]
        if self.affine is None:
            sizes = self._logits(embeddings.clone()).nan_to_num(neginf=0).abs()
            # A logit that dwarfs another may come from a gate, which an erasure can open.
            return sizes.minimum(1024 * sizes.amin(1, keepdim=True).clamp_min(1))
        weight, bias = self.affine
        sizes = weight.abs().T
        terms = embeddings.abs() @ sizes + bias.nan_to_num(neginf=0).abs()
        if self.directional:
            assert isinstance(self.eraser, DirectionEraser)
            terms += torch.linalg.multi_dot([self.amounts[part].abs(), self.eraser.directions.abs(), sizes])
        return terms

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def on_logits(self) -> bool:
        return self.directional and self.affine is not None

    @property
    def affine_in_mask(self) -> bool:
        return self.directional and getattr(type(self.eraser), "edits", None) is AffineEraser.edits

    @cached_property
    def live(self) -> np.ndarray:
        return to_numpy(self.amounts != 0) if self.affine_in_mask else super().live

    @cached_property
    def _sparse_terms(self) -> list[np.ndarray]:
        terms = self.start, self.start - self.amounts @ self.targets, self.amounts, self.targets
        return [np.ascontiguousarray(to_numpy(term)) for term in terms]

    @cached_property
    def linear(self) -> Linear | None:
        if not (self.on_logits and self.affine_in_mask):
            return None
        tensors = self._margins(self.start, np.arange(len(self))), self.amounts, self.targets.T
        margins, amounts, effects = (np.ascontiguousarray(to_numpy(tensor)) for tensor in tensors)
        return Linear(margins, amounts, effects, self.predictions)

    def take(self, rows: np.ndarray) -> HeadOracles:
        part = copy.copy(self)
        for derived in ("linear", "live", "widths", "is_sparse", "_sparse_terms"):
            vars(part).pop(derived, None)
        for name in ("embeddings", "rounding", *(("amounts", "start") if self.directional else ())):
            setattr(part, name, getattr(self, name)[self._tensor(rows)])
        part.predictions, part.identities = self.predictions[rows], self.identities[rows]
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
        return self._batched(
            len(rows), lambda part: self._margins(self._erased_logits(rows[part], masks[part]), rows[part])
        )

    def kept(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self._batched(len(rows), lambda part: self._leads(rows[part], masks[part]))

    def kept_grid(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        if not self.on_logits or not len(rows):
            return super().kept_grid(rows, masks)
        assert isinstance(self.eraser, DirectionEraser)
        eraser, chosen = self.eraser, self._tensor(rows)
        own = self._tensor(np.arange(len(rows))), self._tensor(self.predictions[rows])
        amounts, rounding = self.amounts[chosen], self.rounding[chosen]
        rounding[own] *= -1
        start = self.start[chosen] + rounding

        def batch(part: slice) -> Tensor:
            # Minus the logits, in place: the grid is large, and each pass over it counts.
            behind = eraser.shared_edits(amounts, ~self._tensor(masks[part]), self.targets)
            lead = behind.sub_(start[..., None])[own]
            behind[own] = torch.inf
            return (behind.amin(1) > lead).T

        return self._batched(len(masks), batch, cost=max(1, len(rows) // 4)).T

    def _tensor(self, array: np.ndarray) -> Tensor:
        usable = array.flags.c_contiguous and array.flags.writeable
        return torch.from_numpy(array if usable else array.copy()).to(self.device)

    def _logits(self, embeddings: Tensor) -> Tensor:
        logits = self.forward(embeddings)
        if len(logits) and not float(logits.max()) < np.inf:  # NaN is the greatest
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
        if not self.affine_in_mask or self.device.type != "cpu":
            edited = self.start[chosen] - self.eraser.edits(self.amounts[chosen], ~kept, self.targets)
        elif self.is_narrow:
            erased = self.amounts.index_select(0, chosen).mul_(~kept)
            erased = erased.to_sparse() if self.n > MAX_NARROW and self.start.shape[1] > 128 else erased
            edited = self.start.index_select(0, chosen).addmm_(erased, self.targets, alpha=-1)
        else:
            from conxp.oracles import sparse

            # NumPy's memory, since glibc often cannot reuse torch's aligned blocks.
            room = np.empty(len(rows) * self.start.shape[1] + 8)
            first = -room.ctypes.data // 8 % 8  # on a cache line, the sums take a third less time
            out = room[first : first - 8].reshape(len(rows), self.start.shape[1])
            sparse.edited(*self._sparse_terms, chosen.numpy(), kept.numpy(), out)
            edited = torch.from_numpy(out)
        return edited if self.on_logits else self._logits(edited)

    def _leads(self, rows: np.ndarray, masks: np.ndarray) -> Tensor:
        """Whether all margins are positive, without forming them."""
        lead, rivals, _ = self._sides(self._erased_logits(rows, masks), rows)
        return lead[:, 0] > rivals.amax(1)

    def _margins(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        lead, rivals, own = self._sides(logits, rows)
        return torch.sub(lead, rivals, out=rivals).nan_to_num_(0, FAR, -FAR).scatter_(1, own, FAR)

    def _sides(self, logits: Tensor, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """The least that the prediction's logit may be, the most that each rival's may, and its class."""
        own, rivals = (
            self._tensor(self.predictions[rows, None]),
            self.rounding.index_select(0, self._tensor(rows)),
        )
        lead = logits.gather(1, own).sub_(rivals.gather(1, own))
        return lead, rivals.add_(logits).scatter_(1, own, -torch.inf), own

    def _batched(self, count: int, compute: Callable[[slice], Tensor], cost: int = 1) -> np.ndarray:
        """Running out of GPU memory halves the batch, now and for later calls."""
        answers: np.ndarray | None = None
        done = 0
        while done < count or answers is None:
            size = max(1, self.batch_size // cost)
            try:
                rows, started = min(size, count - done) * cost, time.thread_time()
                with torch.no_grad(), one_thread(rows * self.seconds_each < SMALL_SECONDS):
                    part = compute(slice(done, done + size)).cpu().numpy()
                if rows >= 64 or time.thread_time() - started > SMALL_SECONDS:
                    self.seconds_each = (time.thread_time() - started) / max(rows, 1)
                if len(part) == count:
                    return part
                # One array: small ones kept between the batches' large blocks would make the heap grow.
                if answers is None:
                    answers = np.empty((count, *part.shape[1:]), part.dtype)
                answers[done : done + size] = part
                done += size
            except torch.OutOfMemoryError:
                if min(size, count - done) <= 1:
                    raise
                self.batch_size = min(size, count - done) * cost // 2
        return answers


def _linear(weight: Tensor, bias: Tensor) -> Head:
    return partial(torch.nn.functional.linear, weight=weight, bias=bias)
