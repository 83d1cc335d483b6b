"""Counts as a reader should see them."""

from __future__ import annotations

from conxp.analysis.behaviors import FEW_IMAGES


def percent(count: int, total: int) -> str:
    """Never rounded up to all or down to none."""
    if count and count < total / 100:
        return "<1%"
    return f"{min(count / max(total, 1), 0.99 if count < total else 1):.0%}"


def share(count: int, total: int) -> str:
    """A share of a few images would claim too much, so they get the count alone."""
    counted = f"{count:,} of {total:,}"
    return counted if total < FEW_IMAGES else f"{percent(count, total)} ({counted})"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"
