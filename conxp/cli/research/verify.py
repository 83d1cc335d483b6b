"""`conxp verify`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from conxp.cli import options
from conxp.cli.model_options import Device
from conxp.wording import KIND_NAMES

if TYPE_CHECKING:
    from conxp.checking.run_verification import VerifiedBehavior
    from conxp.runs.run import Run

FALSE, UNCONFIRMED = 1, 3
MOST_SHOWN = 10
FAULTS = {
    "insufficient": "erasing other concepts changes the answer",
    "no-flip": "erasing it does not change the answer",
    "not-minimal": "it is not minimal",
}
METHODS = {
    "arithmetic": "arithmetic with a bound on its rounding, and each close call to Z3",
    "every erasure": "the head itself, under every erasure, in float64. Z3 was not used",
    "CP-SAT": "CP-SAT, or with few concepts to erase, to every erasure. Z3 was not used",
    "subsets": "the head itself, wherever up to 16 concepts can be erased. Z3 was not used",
}


def command(
    run: options.SavedRun,
    z3: Annotated[
        str,
        Option("--z3", metavar="N|all", help="Listed explanations that Z3 proves, besides the findings."),
    ] = "300",
    time_limit: Annotated[
        float | None,
        Option(min=0, metavar="S", help="Seconds for the solvers. Default: 60; with --z3 all, none."),
    ] = None,
    device: Device = None,
    json: options.Json = False,
) -> None:
    """Prove a saved run's explanations again, with no decision code of the enumerator's.

    Exits with 1 if one is false, and with 3 if a proved one could be neither confirmed nor refuted.
    """
    quota = options.count_or_all("--z3", z3)
    from conxp.checking.entry_points import verify
    from conxp.cli.terminal import print_json

    behaviors = verify(load_on(run, device), "auto" if time_limit is None else time_limit, z3=quota)
    false = any(behavior.false or behavior.false_findings for behavior in behaviors)
    status = FALSE if false else UNCONFIRMED * any(behavior.unconfirmed for behavior in behaviors)
    if json:
        verified = not false and not any(b.undecided or b.undecided_findings for b in behaviors)
        print_json({"verified": verified, "behaviors": [asdict(behavior) for behavior in behaviors]})
    else:
        _print(behaviors)
    raise Exit(status)


def load_on(folder: Path, device: str | None) -> Run:
    from conxp.runs.storage.saving import load_run

    run = load_run(folder)
    return replace(run, subject=replace(run.subject, device=device))


def _total(behaviors: list[VerifiedBehavior], *names: str) -> int:
    return sum(getattr(behavior, name) for behavior in behaviors for name in names)


def _how(behaviors: list[VerifiedBehavior]) -> Iterator[str]:
    methods = dict.fromkeys(behavior.method for behavior in behaviors)
    yield from (f"Every explanation and finding was put to {METHODS[method]}." for method in methods)
    if linear := [behavior for behavior in behaviors if behavior.method == "arithmetic"]:
        findings, covers, listed = (
            f"{_total(linear, by_z3):,} of the {_total(linear, *names):,}"
            for by_z3, *names in (
                ("findings_by_z3", "findings"),
                ("covers_by_z3", "covers"),
                ("by_z3", "true", "false", "undecided"),
            )
        )
        yield (
            f"Z3 also proved, from scratch and in exact rationals, {findings} findings ({covers} true pairs "
            f"of a finding and an image), and decided {listed} listed explanations."
        )
        if _total(linear, "covers_by_z3") < _total(linear, "covers"):
            yield "--time-limit stopped it."
    yield "Not checked: that no explanation is missing."


def _print(behaviors: list[VerifiedBehavior]) -> None:
    from conxp.cli.terminal import console, plain_table, text

    out = console()
    rows = [
        [b.name, *(f"{n:,}" for n in (b.true, b.false, b.undecided, b.by_z3)), b.method] for b in behaviors
    ]
    out.print(plain_table(["behaviour", "true", "false", "undecided", "also by Z3", "decided by"], rows), "")
    examples = [example for behavior in behaviors for example in behavior.examples]
    findings = [f"{b.name}: {finding}" for b in behaviors for finding in b.false_findings]
    for example in examples[:MOST_SHOWN]:
        claim = f"the {example.guarantee} {KIND_NAMES[example.kind]} {{{', '.join(example.concepts)}}}"
        out.print(text(f"{example.image}: {claim} is false: {FAULTS[example.fault]}."))
    for finding in findings[:MOST_SHOWN]:
        out.print(text(finding))
    if examples or findings:
        out.print()
    for sentence in _how(behaviors):
        out.print(sentence, style="dim")
    false, undecided, open_findings = (
        _total(behaviors, name) for name in ("false", "undecided", "undecided_findings")
    )
    total = _total(behaviors, "true") + false + undecided
    if false or findings:
        out.print(
            f"False: {false:,} of {total:,} explanations, and {len(findings):,} findings.", style="bold red"
        )
        if any(example.guarantee != "proved" for example in examples):
            out.print("The run did not call all of them proved. `conxp audit` gives counterexamples.")
    elif undecided or open_findings:
        out.print(
            f"None was refuted, but {undecided:,} of {total:,} explanations and {open_findings:,} findings "
            "are undecided: no proof is known for them, or --time-limit came first."
        )
    else:
        out.print(f"All {total:,} explanations are true, and so are the findings' counts.", style="bold")
