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


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def share(value: float | None) -> str:
    """For a table, where None and NaN are a dash. Never rounded up to all or down to none."""
    if value is None or value != value:
        return "-"
    return "<1%" if 0 < value < 0.01 else ">99%" if 0.99 < value < 1 else f"{value:.0%}"
