"""A run's findings on the terminal, and the report that `conxp explain` and `conxp demo` end with."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from conxp.behaviors.cells import FEW_IMAGES
from conxp.cli.terminal import console, print_json, text
from conxp.progress import printable
from conxp.report.page import write_report
from conxp.wording import abridged, percent, plural

if TYPE_CHECKING:
    from conxp.behaviors.coverage import Finding
    from conxp.runs.run import ExplainedBehavior, Run

LONGEST_SHOWN = 8
MEANINGS = {
    "cxp": "Erasing exactly these changes the answer (CXps):",
    "axp": "While these stay, no erasure of the others changes the answer (AXps):",
}
GUARANTEE_MEANINGS = {
    "proved": "proved: true and minimal for each image covered, given these words and this eraser.",
    "tested": "tested: only a candidate. A search found no counterexample, but there may be one.",
    "assumed": "assumed: checked with a single erasure, which is enough only if the model is monotone.",
}


def share(count: int, total: int) -> str:
    return f"{count} of {total}" if total < FEW_IMAGES else percent(count, total)


def finish(run: Run, out: Path | None, page: Path | None, no_report: bool, as_json: bool) -> None:
    """Prints the findings, then writes the report. JSON is for programs, which say where they want one."""
    wanted = not no_report and (out or page or not as_json)
    try:
        print_run(run, out, as_json)
    except (BrokenPipeError, SystemExit):  # the reader has gone, as `head` does. Rich then exits
        if wanted:
            write_report(run, page, folder=out)
        raise
    if wanted:
        path = write_report(run, page, folder=out)
        print(printable(f"Report: {path}"), file=sys.stderr if as_json else sys.stdout)


def print_run(run: Run, folder: Path | None, as_json: bool = False) -> None:
    if as_json:
        print_json(run.summary() | {"run": folder and str(folder)})
        return
    out, subject = console(), run.subject
    right, judged = subject.accuracy
    accuracy = f", accuracy {right / judged:.1%}" if judged else ""
    accuracy += f" on the {judged:,} held out and labelled" * (0 < judged < len(subject.images))
    out.print(text(f"Model: {subject.classifier.title}"))
    classes = f" in {len(subject.outputs):,} classes" if subject.outputs else ", unlabelled"
    out.print(f"Images: {len(subject.images):,}{classes}{accuracy}")
    for note in subject.notes:
        out.print(text(note))
    for behavior in run.behaviors:
        _print_behavior(out, run, behavior)
    if not run.behaviors:
        return
    out.print()
    _print_vocabulary(out, run.behaviors)
    shown = {finding.guarantee for behavior in run.behaviors for finding in behavior.axps + behavior.cxps}
    legend = [
        "(+) or (-): the image shows more or less of it than the average image does.",
        "covers: the images for which it is a minimal explanation, with these signs.",
        "flips: the images whose answer changes when it is erased. fixes: those that get their true class.",
        *(meaning for guarantee, meaning in GUARANTEE_MEANINGS.items() if guarantee in shown),
    ]
    out.print("\n".join(legend), style="dim")
    if folder:
        out.print(text(f"\nSaved in {folder}"))


def _print_behavior(out: Console, run: Run, behavior: ExplainedBehavior) -> None:
    total = len(behavior)
    out.print()
    out.print(text(f"{behavior.name}: {plural(total, 'image')}", "bold"))
    for sentence in _overview(run, behavior):
        out.print(Padding(text(sentence), (0, 0, 0, 2), expand=False))
    for findings in behavior.cxps, behavior.axps:
        if findings:
            out.print(f"\n  {MEANINGS[findings[0].kind]}")
            out.print(Padding(_table(findings, behavior), (0, 0, 0, 4), expand=False))


def _overview(run: Run, behavior: ExplainedBehavior) -> list[str]:
    from conxp.runs.summary import falls_short

    total, outcomes = len(behavior), Counter(result.outcome for result in behavior.results)
    words = plural(len(behavior.words), "word")
    sentences = [
        f"{share(behavior.explained, total)} explained with {words} and the eraser "
        f"{behavior.settings.eraser}; {share(behavior.survivors, total)} survive erasing them all."
    ]
    if falls_short(run, behavior):
        sentences.append(
            f"For {share(outcomes['unchangeable'], total)}, no erasure changes the answer, and the "
            "vocabulary can grow no further. Try words of your own with --concepts."
        )
    if tied := outcomes["already-changed"]:
        sentences.append(f"For {share(tied, total)}, the answer is tied or changed with nothing erased.")
    stops = Counter(result.stopped for result in behavior.results if result.outcome == "stopped")
    for reason, count in stops.items():
        sentences.append(
            f"For {share(count, total)}, the search stopped ({reason}) before it found anything. What it "
            "found for the others is checked on these too."
        )
    if late := sum(result.stopped == "time" for result in behavior.results) - stops["time"]:
        sentences.append(f"For {share(late, total)}, the time limit cut the search short.")
    return sentences


def _table(findings: Sequence[Finding], behavior: ExplainedBehavior) -> Table:
    contrastive = findings[0].kind == "cxp"
    fixable = contrastive and findings[0].corrected is not None and behavior.label != behavior.predicted
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("concepts", overflow="fold")
    for title in ["covers"] + ["flips"] * contrastive + ["fixes"] * fixable:
        table.add_column(title, justify="right", no_wrap=True)
    for title in ["mostly to"] * contrastive + ["guarantee"]:
        table.add_column(title, overflow="fold")
    for finding in findings:
        counts = [finding.covered] + [finding.flipped or 0] * contrastive + [finding.corrected or 0] * fixable
        cells = [share(count, finding.images) for count in counts] + [finding.becomes or ""] * contrastive
        table.add_row(text(_abridged(finding), "cyan"), *map(text, cells), finding.guarantee)
    return table


def _abridged(finding: Finding) -> str:
    words = finding.signed_words
    return abridged(words, LONGEST_SHOWN + (len(words) == LONGEST_SHOWN + 1))


def _print_vocabulary(out: Console, behaviors: Sequence[ExplainedBehavior], most: int = 128) -> None:
    words = list(dict.fromkeys(word for behavior in behaviors for word in behavior.words))
    title = (
        "Words" if len({b.words for b in behaviors}) == 1 else "Words (each behaviour uses the first ones)"
    )
    out.print(text(f"{title}: {abridged(words, most)}.\n"))
