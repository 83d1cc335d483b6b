"""The scenarios' figures, summed up as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]


def _count(values: Iterable[Any]) -> str:
    values = [value for value in values if value is not None]
    return f"{sum(values)} of {len(values)}" if values else ""


def _points(values: Iterable[float | None]) -> str:
    values = [abs(value) for value in values if value is not None]
    return f"{100 * np.mean(values):.1f}" if values else ""


def _won_back(rows: Sequence[Row], method: str) -> str:
    fresh = [row["fresh"] for row in rows if "fresh" in row]
    lost = sum(own["clean"] - own["before"] for own in fresh)
    return f"{sum(own[method] - own['before'] for own in fresh) / lost:.0%}" if fresh else ""


def _table(title: str, columns: dict[str, list[Row]], lines: dict[str, Callable[[list[Row]], str]]) -> str:
    columns = {name: rows for name, rows in columns.items() if rows}
    cells = [[name, *map(figure, columns.values())] for name, figure in lines.items()]
    table = [[title, *columns], ["---", *["--:"] * len(columns)], *(line for line in cells if any(line[1:]))]
    return "\n".join(f"| {' | '.join(line)} |" for line in table) + "\n" if columns else ""


def _counted(key: str) -> Callable[[list[Row]], str]:
    return lambda rows: _count(row.get(key) for row in rows)


def summarise(everything: Sequence[Row]) -> str:
    def by_model(situation: str) -> dict[str, list[Row]]:
        rows = [row for row in everything if row["situation"] == situation and "causes" in row]
        return {"All": rows} | {row["model"]: [r for r in rows if r["model"] == row["model"]] for row in rows}

    def total(part: str, whole: str) -> Callable[[list[Row]], str]:
        return lambda rows: (
            " of ".join(str(sum(row.get(key, 0) for row in rows)) for key in (part, whole))
            * any(row.get(whole) for row in rows)
        )

    planted = {
        "The first cause picks out the cue's images": _counted("picks"),
        "The top CXp is the cue alone, rightly named": _counted("top CXp"),
        "Error of `flips`, in points": lambda rows: _points(row.get("flips error") for row in rows),
        "The first name is right": _counted("first name"),
        "The same, where a word of the pool names the cue": lambda rows: _count(
            r["first name"] for r in rows if r.get("nameable")
        ),
        "One of the three is": _counted("any name"),
        "Confirmed": _counted("confirmed"),
        "The map's peak is on a local cue, %": lambda rows: _points(row.get("map") for row in rows),
        "Grad-CAM's is, %": lambda rows: _points(row.get("Grad-CAM") for row in rows),
        "Two halves give the same first cause": _counted("halves agree"),
        "Words that reverse when half the pool goes": total("words reversed", "words compared"),
        "All proved, and `verify` passes": _counted("proved"),
        **{
            f"Lost accuracy won back: {m}": lambda rows, m=m: _won_back(rows, m)
            for m in ("fix", "plain refit", "AFR")
        },
        "`compare` shows the cause gone": _counted("gone"),
        "`ask`: relied on": lambda rows: _count(row["ask"] == "relied on" for row in rows if "ask" in row),
        "`ask`: cannot tell": lambda rows: _count(
            row["ask"] == "cannot tell" for row in rows if "ask" in row
        ),
    }
    innocent = {
        "A concept is blamed": _counted("blamed"),
        "A decoy is confirmed": _counted("confirmed"),
        "`ask`: not relied on": lambda rows: _count(
            row["ask"] == "not relied on" for row in rows if "ask" in row
        ),
        "`ask`: cannot tell": planted["`ask`: cannot tell"],
        "Labels listed as wrong that were flipped": lambda rows: total("listed and flipped", "listed")(
            [r for r in rows if r["flipped"]]
        ),
        "Flipped labels that are listed": total("listed and flipped", "flipped"),
        "Points that `fix` loses": lambda rows: _points(row.get("fix loses") for row in rows),
    }
    compared = [row for row in everything if "peers" in row]
    peers = {"conxp": compared} | {
        name: [row["peers"][name] for row in compared] for row in compared[:1] for name in row["peers"]
    }
    shared = (
        "The first cause picks out the cue's images",
        "The first name is right",
        "Error of `flips`, in points",
    )
    tables = [
        _table("The cue causes mistakes", by_model("mistakes"), planted),
        _table("Accuracy looks fine", by_model("looks fine"), planted),
        _table("Peers", peers, {name: planted[name] for name in shared}),
        _table("Nothing to blame", {s: by_model(s)["All"] for s in ("decoy", "wrong labels")}, innocent),
        _table("Styles", by_model("styles"), planted),
    ]
    weak = sum("causes" not in row for row in everything)
    return (
        "\n".join(filter(None, tables))
        + f"\nLeft out: {weak} of {len(everything)}, as the cue was not learnt or the decoy not ignored."
    )
