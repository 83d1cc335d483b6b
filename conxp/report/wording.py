"""Counts as a reader should see them."""

from __future__ import annotations

from conxp.analysis.behaviors import FEW_IMAGES


def percent(count: int, total: int, decimals: int = 0) -> str:
    """Never rounded up to all or down to none."""
    step = 0.01 / 10**decimals
    if 0 < count < total * step:
        return f"<{step:.{decimals}%}"
    return f"{min(count / max(total, 1), 1 - step * (count < total)):.{decimals}%}"


def share(count: int, total: int) -> str:
    """A share of a few images would claim too much, so they get the count alone."""
    counted = f"{count:,} of {total:,}"
    return counted if total < FEW_IMAGES else f"{percent(count, total)} ({counted})"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"
