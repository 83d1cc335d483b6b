"""Counts and lists as a reader should see them."""

from collections.abc import Sequence

KIND_NAMES = {"axp": "AXp", "cxp": "CXp"}


def percent(count: int, total: int, decimals: int = 0) -> str:
    """Never rounded up to all or down to none."""
    step = 0.01 / 10**decimals
    if 0 < count < total * step:
        return f"<{step:.{decimals}%}"
    return f"{min(count / max(total, 1), 1 - step * (count < total)):.{decimals}%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def abridged(items: Sequence[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
