"""What the engine asks its questions of. A mask is bool[n], True where the concept is kept."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from conxp.engine.results import Result
from conxp.errors import ConxpError, require_count

MAX_CONCEPTS = 20_000
MAX_TABLE = 16
"""Up to this many live concepts, trying every mask is the default."""
MAX_NARROW = 12
"""Up to this many concepts, a linear head's table is about as quick as the compiled kernels."""
FREE_REPEATS = 1024
"""A predicate is asked so many masks again, and after that one in 64, to see that it is not random."""


class Linear(NamedTuple):
    """Erasing concept j lowers image i's logit k by `amounts[i, j] * effects[k, j]`."""

    margins: np.ndarray
    amounts: np.ndarray
    effects: np.ndarray
    predictions: np.ndarray

    def drops(self, row: int) -> np.ndarray:
        """w[class, concept]: by how much erasing the concept lowers the margin over that class."""
        return (self.effects[self.predictions[row]] - self.effects) * self.amounts[row]

    def kept_live(self, rows: np.ndarray, columns: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """bool[rows, B], for masks over each row's `columns`. Only rivals within reach meet the masks."""
        kept, erased = np.ones((len(rows), len(masks)), bool), (~masks.T).astype(float)
        drops = self.effects.T[columns]
        own = self.effects[self.predictions[rows, None], columns]
        np.subtract(own[..., None], drops, out=drops)
        drops *= self.amounts[rows[:, None], columns, None]
        margins = self.margins[rows]
        owners, rivals = np.nonzero(np.maximum(drops, 0).sum(1) >= 0.999 * margins)
        step = max(1, (1 << 18) // max(len(masks), 1))
        for start in range(0, len(owners), step):
            own, rival = owners[start : start + step], rivals[start : start + step]
            firsts = np.flatnonzero(np.diff(own, prepend=-1))
            ahead = np.packbits(drops[own, :, rival] @ erased < margins[own, rival, None], axis=1)
            ahead = np.bitwise_and.reduceat(ahead, firsts)
            kept[own[firsts]] &= np.unpackbits(ahead, axis=1, count=len(masks)).view(bool)
        return kept


class Oracles(Sequence["Oracle"]):
    """Oracles over the same n concepts, one per row, that answer for many rows in one pass."""

    n: int
    rivals: int = 1
    """How many columns `margins` has."""
    graded: bool = False
    """Margins say how close a call was, so they can steer a search."""
    is_monotone: bool = False
    """Monotone by construction, so one call settles whether any erasure within a set flips."""
    batch_size: int = 1 << 16
    """The most masks that fit in memory in one pass."""
    shared_rows: int = 1
    """How many rows to give `kept_grid` at once, where they share each mask's work."""
    tables: dict[int, np.ndarray] | None = None
    """Where the rows' tables of all masks are kept between calls, if their answers cannot change."""

    @cached_property
    def linear(self) -> Linear | None:
        """Where the margins are known to be linear in the mask."""
        return None

    @cached_property
    def live(self) -> np.ndarray:
        """bool[N, n]. False where erasing the concept is known to do nothing, whatever else is erased."""
        return np.broadcast_to(True, (len(self), self.n))

    @cached_property
    def widths(self) -> np.ndarray:
        """How many live concepts each row has."""
        return self.live.sum(1)

    @property
    def is_small(self) -> bool:
        """Every mask that can matter can be tried."""
        return bool(self.widths.max(initial=0) <= MAX_TABLE)

    @cached_property
    def is_sparse(self) -> bool:
        """It is small, and some concepts are not live."""
        return self.is_small and bool((self.widths < self.n).any())

    @property
    def is_narrow(self) -> bool:
        """So few concepts are live that a compiled kernel would not repay its loading."""
        return self.n <= MAX_NARROW or self.is_sparse

    @cached_property
    def identities(self) -> np.ndarray:
        """A number of each row's own, which its results carry. A function has no content to go by."""
        return np.random.default_rng().integers(1, 1 << 63, len(self))

    @abstractmethod
    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """int[B] and bool[B, n] to float[B, rivals]. The prediction is kept where all are positive."""

    def kept(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """int[B] and bool[B, n] to bool[B]."""
        margins = self.margins(rows, masks)
        return (margins[:, 0] if margins.shape[1] == 1 else margins.min(1)) > 0

    def kept_grid(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Every row under every mask: bool[len(rows), B]."""
        grid = np.empty((len(rows), len(masks)), bool)
        step = max(1, 4096 // max(len(masks), 1))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            kept = self.kept(part.repeat(len(masks)), np.tile(masks, (len(part), 1)))
            grid[start : start + step] = kept.reshape(len(part), len(masks))
        return grid

    def kept_live(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """The same for masks over each row's live concepts alone, of which all must have equally many."""
        if self.linear is not None and self.is_narrow:
            parts = np.array_split(rows, len(rows) * self.rivals // (1 << 15) + 1)
            return np.vstack(
                [self.linear.kept_live(own, self.columns(own), masks) for own in parts if len(own)]
            )
        if masks.shape[1] == self.n:
            return self.kept_grid(rows, masks)
        whole = np.ones((len(rows), len(masks), self.n), bool)
        np.put_along_axis(whole, self.columns(rows)[:, None], masks[None], 2)
        return self.kept(rows.repeat(len(masks)), whole.reshape(-1, self.n)).reshape(len(rows), len(masks))

    def columns(self, rows: np.ndarray) -> np.ndarray:
        """int[rows, width]: the live concepts of rows that have equally many."""
        return self.live[rows].nonzero()[1].reshape(len(rows), self.widths[rows[0]])

    def parts(self, rows: np.ndarray) -> list[slice]:
        """Runs of these rows whose tables of all masks are best made together."""
        cells = (1 << self.widths[rows].clip(4)).cumsum()
        ends = cells - 1 >> 14 if self.shared_rows == 1 else np.arange(len(rows)) // self.shared_rows
        return [
            slice(*pair) for pair in pairwise([*np.unique(ends, return_index=True)[1].tolist(), len(rows)])
        ]

    def alike(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """For each part and each width in it, the places in `rows` that have that width."""
        for part in self.parts(rows):
            widths = self.widths[rows[part]]
            for width in np.unique(widths).tolist():
                yield part.start + np.flatnonzero(widths == width), width

    def take(self, rows: np.ndarray) -> Sequence[Oracle]:
        return [Oracle(self, row) for row in rows.tolist()]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            index = to_numpy(index)
            if index.ndim == 0:
                return Oracle(self, range(len(self))[index.item()])
            index = index if len(index) else slice(0)
        return self.take(np.arange(len(self))[index])


@dataclass(frozen=True)
class Oracle:
    """One image's oracle: bool[B, n], True = kept, to bool[B], True = prediction kept."""

    family: Oracles
    row: int

    @property
    def n(self) -> int:
        return self.family.n

    def __call__(self, masks: Any) -> np.ndarray:
        masks = as_masks(masks, self.n)
        return self.family.kept(np.full(len(masks), self.row), masks)


class FunctionOracle(Oracle):
    """Any batched predicate: `fn` takes bool[B, n], True = kept, and returns bool[B].

    Some masks are asked again, and a changed answer is an error. `deterministic=True` saves those calls.
    """

    def __init__(self, fn: Callable[[np.ndarray], Any], n: int, *, deterministic: bool = False) -> None:
        require_concept_count(n)
        super().__init__(_Function(fn, int(n), -np.inf if deterministic else FREE_REPEATS), 0)


class _Function(Oracles):
    def __init__(self, fn: Callable[[np.ndarray], Any], n: int, repeats: float) -> None:
        self.fn, self.n, self.repeats = fn, n, repeats
        self.batch_size = min(self.batch_size, (1 << 24) // max(n, 1))

    def __len__(self) -> int:
        return 1

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self.kept(rows, masks)[:, None] - 0.5

    def kept(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        kept = self._ask(masks)
        self.repeats += len(masks) / 64
        if count := int(min(max(self.repeats, 0), len(masks))):
            self.repeats -= count
            some = np.sort(np.random.default_rng(count).choice(len(masks), count, replace=False))
            half = some[: (count + 1) // 2]
            differs = (self._ask(masks[some]) != self._ask(masks[some])).any()
            # In a batch of another size, rounding may settle a few close calls otherwise.
            if differs or (self._ask(masks[half]) != kept[half]).sum() > 2 + len(half) / 10:
                raise ConxpError(
                    "The oracle gave two answers for one mask, so nothing can be proved. It is random, or "
                    "depends on the rest of its batch. If it runs a model, call .eval() on that."
                )
        return kept

    def _ask(self, masks: np.ndarray) -> np.ndarray:
        kept = to_numpy(self.fn(masks.copy()))  # a copy, since the engine reads its masks again
        if kept.shape != (len(masks),):
            raise ConxpError(
                f"The oracle returned shape {kept.shape} for {len(masks)} masks. "
                f"It must return one boolean per mask: shape ({len(masks)},)."
            )
        return _as_booleans(kept, "The oracle's answers").copy()  # it may write its next answers there


def require_concept_count(n: int) -> None:
    require_count("The number of concepts", n, 0, MAX_CONCEPTS)


def to_numpy(array: Any) -> np.ndarray:
    """From a list, an array or a torch tensor on any device."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def as_masks(masks: Any, n: int) -> np.ndarray:
    masks = to_numpy(masks)
    if masks.ndim != 2 or masks.shape[1] != n:
        raise ConxpError(f"Masks must have shape (B, {n}), one column per concept, not {masks.shape}.")
    return np.ascontiguousarray(_as_booleans(masks, "Masks"))


def as_members(concepts: Any, n: int) -> np.ndarray:
    """bool[n], from an explanation, from concepts' numbers or from such a mask."""
    concepts = getattr(concepts, "concepts", concepts)
    given = to_numpy(concepts if hasattr(concepts, "shape") else list(concepts))
    if given.dtype == bool:
        return as_masks(given[None], n)[0]
    if given.size and not (
        given.ndim == 1 and given.dtype.kind in "iu" and 0 <= given.min() <= given.max() < n
    ):
        raise ConxpError(f"Concepts are numbered from 0 to {n - 1}, but these were given: {given.tolist()}.")
    return np.isin(np.arange(n), given)


def concepts_of(members: np.ndarray) -> tuple[int, ...]:
    """The reverse of `as_members`."""
    return tuple(np.flatnonzero(members).tolist())


def _as_booleans(array: np.ndarray, what: str) -> np.ndarray:
    if array.dtype != bool and not (valid := np.isin(array, (0, 1))).all():
        raise ConxpError(f"{what} must be True or False, but one is {array[~valid][0]}.")
    return array.astype(bool, copy=False)


Groups = list[tuple[Oracles, np.ndarray, np.ndarray]]
"""Each family among some oracles, with the rows used and their positions in the sequence."""


def by_family(oracles: Iterable[Oracle]) -> Groups:
    if isinstance(oracles, Oracles):
        return [(oracles, np.arange(len(oracles)), np.arange(len(oracles)))] if len(oracles) else []
    if isinstance(oracles, Oracle):
        raise ConxpError("This takes a sequence of oracles. Put a single oracle in a list.")
    members: dict[int, tuple[Oracles, list[int], list[int]]] = {}
    for position, oracle in enumerate(oracles):
        if not isinstance(oracle, Oracle):
            raise ConxpError(
                f"Expected one oracle, not a {type(oracle).__name__}. Wrap a function in "
                "conxp.FunctionOracle(fn, n), and index a sequence of oracles or pass it to explain_all."
            )
        _, rows, positions = members.setdefault(id(oracle.family), (oracle.family, [], []))
        rows.append(oracle.row)
        positions.append(position)
    return [(family, np.array(rows), np.array(positions)) for family, rows, positions in members.values()]


def family_of(oracle: Oracle) -> Oracles:
    ((family, _, _),) = by_family([oracle])
    return family


def require_one_each(groups: Groups, results: Sequence[Result]) -> None:
    """The results only have to fit. They may be false, which is what audits are for."""
    if not isinstance(results, Sequence) or not all(isinstance(result, Result) for result in results):
        raise ConxpError("Give one result for one oracle, and a list of results for a sequence of oracles.")
    if len(results) != (count := sum(len(rows) for _, rows, _ in groups)):
        raise ConxpError(f"There are {count} oracles but {len(results)} results: give one result per oracle.")
    for family, _, positions in groups:
        if any(results[position].axps.n != family.n for position in positions):
            raise ConxpError(f"The oracles have {family.n} concepts, but the results have another number.")
