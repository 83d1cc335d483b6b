"""A run's summary on the terminal, and the report that `conxp explain` and `conxp demo` end with."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from conxp.behaviors.cells import FEW_IMAGES
from conxp.cli.terminal import console, indented, plain_table, print_json, text
from conxp.progress import printable
from conxp.report.page import write_report
from conxp.runs.run import Run
from conxp.runs.steps import Steps
from conxp.wording import abridged, percent, plural

Summary = dict[str, Any]
LONGEST_SHOWN = 8
IN_FULL, IN_BRIEF = 3, 6
"""Causes, so that they fit one screen."""
MEANINGS = {
    "cxps": "Erasing exactly these changes the answer (CXps):",
    "axps": "While these stay, no erasure of the others changes the answer (AXps):",
}
GUARANTEE_MEANINGS = {
    "proved": "proved: true and minimal for each image covered, given these words and this eraser.",
    "tested": "tested: only a candidate. A search found no counterexample, but there may be one.",
    "assumed": "assumed: checked with a single erasure, which is enough only if the model is monotone.",
}
SIGN_MEANINGS = {
    True: "(+): the image has it. (-): it lacks it, unlike most of its true class; erasing that adds it.",
    False: "(+) or (-): the image shows more or less of it than the average image does.",
}


def share(count: int, total: int) -> str:
    return f"{count} of {total}" if total < FEW_IMAGES else percent(count, total)


def finish(
    run: Run, out: Path | None, page: Path | None, no_report: bool, as_json: bool, tables: bool
) -> None:
    """Prints the findings, then writes the report. JSON is for programs, which say where they want one."""
    wanted = not no_report and (out or page or not as_json)
    try:
        print_run(run, out, as_json, tables)
    except BrokenPipeError, SystemExit:  # the reader has gone, as `head` does. Rich then exits
        if wanted:
            write_report(run, page, folder=out)
        raise
    if wanted:
        path = write_report(run, page, folder=out)
        print(printable(f"Report: {path}"), file=sys.stderr if as_json else sys.stdout)


def print_run(run: Run, folder: Path | None, as_json: bool = False, tables: bool = False) -> None:
    summary = run.summary()
    if as_json:
        print_json(summary | {"run": folder and str(folder)})
        return
    out, has_causes = console(), run.parts[0].found is not None
    for line in f"Model: {summary['model']}", *summary["notes"], *filter(None, summary["said"].values()):
        out.print(text(line))
    if "outputs" in summary:
        out.print("", _outputs_table(summary))
    if has_causes:
        print_causes(out, summary)
    if summary["behaviors"] and (tables or not has_causes):
        _print_behaviors(out, summary, has_causes)
    out.print()
    if step := Steps(run, folder).fix():
        out.print(text(f"Next: {step}" + ", after a run with --out RUN" * (not folder)), soft_wrap=True)
    if has_causes and not tables:
        out.print("--tables prints the proved explanations behind this.", style="dim")
    if folder:
        out.print(text(f"Saved in {folder}"), soft_wrap=True)


def _outputs_table(summary: Summary) -> Table:
    """Those of a multi-label model that the run explains."""
    counts = ["false alarms", "misses", "hits"] if summary["judged"] else ["yes"]
    return plain_table(
        ["output", "threshold", *counts],
        (
            [row["name"], f"{row['threshold']:g}", *(f"{row[name.replace(' ', '_')]:,}" for name in counts)]
            for row in summary["outputs"]
            if row["folder"]
        ),
    )


def print_causes(out: Console, summary: Summary) -> None:
    leading = [cause for cause in summary["causes"] if cause["shortcut"]][:IN_FULL]
    others = [cause for cause in summary["causes"] if cause not in leading]
    if summary["no_clear_cause"]:
        out.print(text(f"\n{summary['no_clear_cause']}", "bold"))
    for cause in leading:
        out.print(text(f"\n{cause['said']['finding']}", "bold"))
        for sentence in filter(None, (cause["said"]["evidence"], cause["said"]["in_training"])):
            out.print(indented(sentence))
    if summary["other_mistakes"]:
        out.print(text(f"\n{summary['other_mistakes']}"))
    if others:
        out.print("\nOther causes:" if leading else "\nWhat the answers rest on:", style="bold")
    for cause in others[:IN_BRIEF]:
        out.print(indented(f"{cause['said']['finding']} {cause['evidence'].capitalize()}."))
    if len(others) > IN_BRIEF:
        out.print(indented(f"And {len(others) - IN_BRIEF} more, in the report."))
    if said := summary["advice"]["said"]:
        out.print("\nThe data:", style="bold")
        shifts = len(summary["advice"].get("shifts", ()))  # these come first, from the worst class down
        rest = said[shifts:][-IN_FULL:]
        for sentence in said[: min(shifts, IN_FULL - len(rest))] + rest:
            out.print(indented(sentence))


def _print_behaviors(out: Console, summary: Summary, present_or_absent: bool, most: int = 128) -> None:
    behaviors = summary["behaviors"]
    for behavior in behaviors:
        out.print(text(f"\n{behavior['name']}: {plural(behavior['images'], 'image')}", "bold"))
        for sentence in _overview(behavior, summary["eraser"]):
            out.print(indented(sentence))
        for kind, meaning in MEANINGS.items():
            if behavior[kind]:
                out.print(f"\n  {meaning}")
                out.print(Padding(_table(behavior[kind], behavior), (0, 0, 0, 4), expand=False))
    words = list(dict.fromkeys(word for behavior in behaviors for word in behavior["vocabulary"]))
    same = all(behavior["vocabulary"] == words for behavior in behaviors)
    title = "Words" if same else "Words (each behaviour uses the first ones)"
    out.print(text(f"\n{title}: {abridged(words, most) or 'none'}.\n"))
    shown = {
        finding["guarantee"] for behavior in behaviors for kind in MEANINGS for finding in behavior[kind]
    }
    legend = [
        SIGN_MEANINGS[present_or_absent],
        "covers: the images for which it is a minimal explanation, with these signs.",
        "flips: the images whose answer changes when it is erased. fixes: those that get their true class.",
        *(meaning for guarantee, meaning in GUARANTEE_MEANINGS.items() if guarantee in shown),
    ]
    out.print("\n".join(legend), style="dim")


def _overview(behavior: Summary, eraser: str) -> list[str]:
    total, outcomes = behavior["images"], behavior["outcomes"]
    words = plural(len(behavior["vocabulary"]), "word")
    sentences = [
        f"{share(behavior['explained'], total)} explained with {words} "
        f"and the eraser {eraser}; {share(behavior['survive_erasing_all'], total)} survive erasing them all."
    ]
    if behavior["vocabulary_capped"]:
        sentences.append(
            f"For {share(outcomes['unchangeable'], total)}, no erasure changes the answer, and the "
            "vocabulary can grow no further. Try words of your own with --concepts."
        )
    if tied := outcomes.get("already-changed"):
        sentences.append(f"For {share(tied, total)}, the answer is tied or changed with nothing erased.")
    if late := behavior["stopped"].get("time"):
        sentences.append(f"For {share(late, total)}, the time limit cut the search short.")
    if empty := outcomes.get("stopped"):
        sentences.append(
            f"For {share(empty, total)}, the search stopped before it found anything. What it found for the "
            "others is checked on these too."
        )
    return sentences


def _table(findings: Sequence[Summary], behavior: Summary) -> Table:
    contrastive = "flipped" in findings[0]
    fixable = findings[0].get("corrected") is not None and behavior["label"] != behavior["predicted"]
    counts = {"covers": "covered"} | {"flips": "flipped"} if contrastive else {"covers": "covered"}
    counts |= {"fixes": "corrected"} if fixable else {}
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("concepts", overflow="fold")
    for title in counts:
        table.add_column(title, justify="right", no_wrap=True)
    for title in ["mostly to"] * contrastive + ["guarantee"]:
        table.add_column(title, overflow="fold")
    for finding in findings:
        words = finding["concepts"]
        cells = [share(finding[key], behavior["images"]) for key in counts.values()] + [
            finding.get("becomes")
        ] * contrastive
        name = abridged(words, LONGEST_SHOWN + (len(words) == LONGEST_SHOWN + 1))
        table.add_row(text(name, "cyan"), *(text(str(cell)) for cell in cells), finding["guarantee"])
    return table
