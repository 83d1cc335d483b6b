"""What an enumeration returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, overload

import numpy as np

from conxp.engine import masks

Kind = Literal["axp", "cxp"]
Guarantee = Literal["assumed", "tested", "proved"]
Outcome = Literal["explained", "unchangeable", "already-changed", "stopped"]
EngineName = Literal["closed-form", "table", "solver"]
Stop = Literal["limit", "depth", "time", "size", "interrupt"]

KINDS: tuple[Kind, Kind] = ("axp", "cxp")
OTHER: dict[Kind, Kind] = {"axp": "cxp", "cxp": "axp"}
# Arrays hold a guarantee as its code. A larger code claims more, and 0 is free to mean "no explanation".
ASSUMED, TESTED, PROVED = 1, 2, 3
GUARANTEES: dict[int, Guarantee] = {ASSUMED: "assumed", TESTED: "tested", PROVED: "proved"}


@dataclass(frozen=True, slots=True)
class Explanation:
    """An AXp: while these stay, no erasure of the others changes the answer.
    Or a CXp: erasing exactly these changes it.
    """

    kind: Kind
    concepts: tuple[int, ...]
    guarantee: Guarantee

    def __len__(self) -> int:
        return len(self.concepts)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Explanations(Sequence[Explanation]):
    """One image's explanations of one kind, shortest first, as rows of bits with their guarantees' codes."""

    kind: Kind
    n: int
    bits: np.ndarray
    codes: np.ndarray

    def __post_init__(self) -> None:
        self.bits.setflags(write=False)
        self.codes.setflags(write=False)

    @classmethod
    def sorted(cls, kind: Kind, n: int, bits: np.ndarray, codes: np.ndarray | int) -> Explanations:
        """From rows in any order. Of equal rows, the first stays."""
        order = masks.distinct_in_order(bits)
        return cls(kind, n, bits[order], np.broadcast_to(codes, len(bits))[order].astype(np.uint8))

    @classmethod
    def from_ints(cls, kind: Kind, n: int, codes: Mapping[int, int]) -> Explanations:
        return cls.sorted(kind, n, masks.from_ints(codes, n), np.array(list(codes.values()), np.uint8))

    @property
    def sizes(self) -> np.ndarray:
        return masks.sizes(self.bits)

    def masks(self) -> np.ndarray:
        """bool[m, n], True where the concept is a member."""
        return masks.unpack(self.bits, self.n)

    def __or__(self, other: Explanations) -> Explanations:
        bits, codes = np.concatenate([self.bits, other.bits]), np.concatenate([self.codes, other.codes])
        return Explanations.sorted(self.kind, self.n, bits, codes)

    def __len__(self) -> int:
        return len(self.bits)

    @overload
    def __getitem__(self, index: int) -> Explanation: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray) -> Explanations: ...
    def __getitem__(self, index: int | slice | np.ndarray) -> Explanation | Explanations:
        if isinstance(index, slice | np.ndarray):
            return Explanations(self.kind, self.n, self.bits[index], self.codes[index])
        members = masks.unpack(self.bits[index][None], self.n)[0].nonzero()[0]
        return Explanation(self.kind, tuple(members.tolist()), GUARANTEES[self.codes[index]])

    def __iter__(self) -> Iterator[Explanation]:
        for start in range(0, len(self), 4096):
            block = self[start : start + 4096]
            members = block.masks().nonzero()[1].tolist()
            end = 0
            for size, code in zip(block.sizes.tolist(), block.codes.tolist(), strict=True):
                end += size
                yield Explanation(self.kind, tuple(members[end - size : end]), GUARANTEES[code])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Explanations):
            return isinstance(other, list | tuple) and list(self) == list(other)
        same_sets = (self.kind, self.n) == (other.kind, other.n) and np.array_equal(self.bits, other.bits)
        return same_sets and np.array_equal(self.codes, other.codes)

    def __repr__(self) -> str:
        shown = [f"{list(item.concepts)} {item.guarantee}" for item in self[:3]] + ["..."] * (len(self) > 3)
        return f"<{len(self)} {self.kind}s{': ' * bool(shown)}{', '.join(shown)}>"


@dataclass(frozen=True, slots=True)
class Result:
    """One image's explanations, and what they cost."""

    axps: Explanations
    cxps: Explanations
    stopped: Stop | None
    """Why the search ended early; None if it ran out of explanations."""
    engine: EngineName
    calls: int = field(default=0, compare=False)
    """Masks put to this image's oracle."""
    batches: int = field(default=0, compare=False)
    """Forward passes that held some of those masks."""
    seconds: float = field(default=0.0, compare=False)
    """This image's share of the wall-clock time."""
    shortest_through: int = 0
    """No AXp of 1 to this many concepts is missing."""
    flips: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The witnesses of the AXps' members, for a search that continues from here."""
    answers: np.ndarray | None = field(default=None, compare=False, repr=False)
    """The start of a table of all masks that was cut short, likewise."""
    origin: int = field(default=0, compare=False, repr=False)
    """The identity of the oracle that it is about. For any other, it is decided again before it is used."""

    @classmethod
    def empty(cls, n: int, stopped: Stop | None, engine: EngineName) -> Result:
        return cls(
            Explanations.from_ints("axp", n, {}), Explanations.from_ints("cxp", n, {}), stopped, engine
        )

    def costing(self, earlier: Result | None, calls: int, batches: int, seconds: float) -> Result:
        """With these costs added to those of the result that it continues."""
        if earlier is not None:
            calls, batches, seconds = (
                calls + earlier.calls,
                batches + earlier.batches,
                seconds + earlier.seconds,
            )
        return self._with(calls, batches, seconds, self.origin)

    def about(self, origin: int) -> Result:
        return self._with(self.calls, self.batches, self.seconds, origin)

    def _with(self, calls: int, batches: int, seconds: float, origin: int) -> Result:
        """Twice as quick as `replace`, which would take as long as finding an image's explanations."""
        found = self.axps, self.cxps, self.stopped, self.engine
        return Result(
            *found, calls, batches, seconds, self.shortest_through, self.flips, self.answers, origin
        )

    def cut_short(self, stopped: Stop | None) -> Result:
        """After a stop that came before its turn. A complete result had nothing to wait for."""
        return self if self.complete else replace(self, stopped=stopped)

    def of(self, kind: Kind) -> Explanations:
        return self.axps if kind == "axp" else self.cxps

    @property
    def count(self) -> int:
        return len(self.axps) + len(self.cxps)

    @property
    def complete(self) -> bool:
        """Nothing is left, and all is proved (or assumed, where that was asked for)."""
        return self.stopped is None and TESTED not in self.axps.codes and TESTED not in self.cxps.codes

    @property
    def outcome(self) -> Outcome:
        """`unchangeable`: no erasure changes the prediction, so the one AXp is empty.
        `already-changed`: it is tied or changed with nothing erased, so the one CXp is empty.
        `stopped`: the search ended before it found anything.
        """
        if self.cxps and not self.cxps.bits[0].any():
            return "already-changed"
        if self.axps and not self.axps.bits[0].any():
            return "unchangeable"
        return "explained" if self.axps or self.cxps else "stopped"
