"""A comparison as rows of text."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conxp.bench.figures import Figures, OfKind

ENDINGS = ("done", "time", "killed")
TITLES = (
    "contender", "sees", "found", "per s", "first ms", "calls each", "MiB", "valid", "unknown", "size A/C",
    "cover A/C", "end",
)  # fmt: skip


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(share: float | None) -> str:
    """Never rounded up to all or down to none."""
    if share is None:
        return "-"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def ending(row: Figures) -> str:
    return row.ending if row.ending in ENDINGS else "failed"


def cells(row: Figures) -> list[str]:
    kinds: list[OfKind] = list(row.kinds.values())
    return [
        row.contender,
        row.sees,
        f"{row.explanations:,}",
        number(row.per_second),
        number(None if row.first_seconds is None else 1000 * row.first_seconds),
        number(row.calls_each),
        f"{row.peak_bytes / 2**20:.0f}",
        percent(row.valid_share),
        percent(row.unknown_share or None),
        "/".join(number(of.median_size) for of in kinds),
        "/".join(percent(of.coverage) for of in kinds),
        ending(row),
    ]
