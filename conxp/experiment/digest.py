"""The experiment's tables, condensed to what a person reads."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pandas import DataFrame

from conxp.wording import number, share

Section = tuple[str, list[str], list[list[str]]]
"""A title, the columns' titles, and the rows."""
WHOSE = ["data", "model", "behavior"]
METHODS = ("xpenum", "xpsatenum", "naive", "union")
SHARES = {
    "gen_at_5": "Gen@5",
    "max_coverage_at_5": "cover@5",
    "max_coverage_at_10": "cover@10",
    "short_coverage": "short",
    "long_coverage": "long",
    "plausible": "plausible",
    "partly_plausible": "partly",
    "implausible": "implausible",
}


def digest(tables: Mapping[str, DataFrame]) -> Iterator[Section]:
    for way, title in ("paper", "The paper's settings"), ("defaults", "Our settings"):
        own = {name: frame[frame.settings == way] for name, frame in tables.items() if "settings" in frame}
        for name, section in SECTIONS:
            if len(own.get(name, ())):
                what, columns, rows = section(own[name])
                yield f"{title}: {what}", columns, rows
    if "sanity" in tables:
        frame = tables["sanity"]
        rows = [[" ".join(line[:3]), *map(share, line[3:])] for line in frame.itertuples(index=False)]
        yield "Tables 4 and 5, the CAV checks of `conxp sanity`", ["", *frame.columns[3:]], rows


def _grouped(frame: DataFrame, keys: list[str]) -> Iterator[tuple[str, DataFrame]]:
    for values, part in frame.groupby(keys, sort=False):
        yield " · ".join(values), part


def _both(part: DataFrame, cell: Callable[[DataFrame], str]) -> str:
    return " / ".join(cell(of) if len(of := part[part.kind == kind]) else "-" for kind in ("axp", "cxp"))


def _counts(cells: DataFrame) -> Section:
    def count(line: DataFrame) -> str:
        return f"{number(line['mean'].item())}±{number(line['std'].item())}"

    rows = []
    for name, part in _grouped(cells, [*WHOSE, "eraser"]):
        lines = [part[part.method == method] for method in METHODS]
        counts = [_both(line, count) + "*" * bool(line.timed_out.any()) for line in lines]
        rows.append([name, str(part.images.max()), str(part.words.max()), *counts])
    return (
        "Tables 2 and 6, AXps / CXps per image. * hit the time limit",
        ["", "images", "words", *METHODS],
        rows,
    )


def _questions(cells: DataFrame) -> Section:
    columns = [column for column in SHARES if column in cells]
    rows = []
    for name, part in _grouped(cells, ["eraser", "method"]):
        shares = [_both(part, lambda of, c=column: share(of[c].mean())) for column in columns]  # type: ignore[misc]
        valid = _both(part, lambda of: f"{of.valid.sum()} of {of.judged.sum() - of.undecided.sum()}")
        late = f"{part.timed_out.sum() // 2} of {len(part) // 2}"
        rows.append([name, *shares, number(1000 * part.seconds_per_image.median()), late, valid])
    titles = [
        "",
        *(SHARES[column] for column in columns),
        "median ms an image",
        "out of time",
        "valid of decided",
    ]
    return "RQ1 to RQ5, AXps / CXps, means over the behaviours", titles, rows


def _mixed(frame: DataFrame) -> Section:
    rows = []
    for name, part in _grouped(frame[frame["rank"] == 1], WHOSE[:2]):
        own = _both(part, lambda of: share(of.best_part_coverage.item()))
        rows.append([name, own, _both(part, lambda of: share(of.coverage.item()))])
    return (
        "the top AXp's / CXp's coverage when behaviours are mixed",
        ["", "of its own", "of the mixture"],
        rows,
    )


def _monotonicity(frame: DataFrame) -> Section:
    rows = [[name, _both(part, lambda of: share(of.value.item()))] for name, part in _grouped(frame, WHOSE)]
    return "Table 3, monotonicity with Ortho", ["", "O_A / O_C"], rows


def _commonest(frame: DataFrame) -> Section:
    def shown(line: Any) -> str:
        words = line.explanation if line.size <= 5 else f"{line.size} concepts"
        return f"{words} {share(line.coverage)}"

    rows = []
    for name, part in _grouped(frame[(frame.method == "union") & (frame["rank"] == 1)], [*WHOSE, "eraser"]):
        rows += [[f"{name} · {line.kind}", shown(line)] for line in part.itertuples()]
    return "Tables 7 to 9, the commonest explanations", ["", "explanation and coverage"], rows


def _skipped(frame: DataFrame) -> Section:
    rows = [[name, part.reason.item()] for name, part in _grouped(frame, [*WHOSE, "eraser"])]
    return "what could not be run", ["", "reason"], rows


SECTIONS = (
    ("cells", _counts),
    ("cells", _questions),
    ("mixed_coverage", _mixed),
    ("monotonicity", _monotonicity),
    ("individual_coverage", _commonest),
    ("skipped", _skipped),
)
