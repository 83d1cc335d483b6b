"""`conxp verify`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from conxp.cli import options
from conxp.errors import ConxpError

if TYPE_CHECKING:
    from conxp.pipeline.verify import VerifiedBehavior

FALSE, UNCONFIRMED = 1, 3
MOST_SHOWN = 10
FAULTS = {
    "insufficient": "erasing other concepts changes the answer",
    "no-flip": "erasing it does not change the answer",
    "not-minimal": "it is not minimal",
}
KIND_NAMES = {"axp": "AXp", "cxp": "CXp"}


def command(
    folder: Annotated[Path, Argument(metavar="RUN", help="A folder saved by explain --out.")],
    z3: Annotated[
        str,
        Option(
            "--z3", metavar="N|all", help="Explanations that Z3 proves from scratch, besides close calls."
        ),
    ] = "300",
    time_limit: Annotated[
        float | None,
        Option(min=0, metavar="S", help="Seconds for the solvers. Default: 60; with --z3 all, none."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Prove a saved run's explanations again, with no decision code of the enumerator's.

    Exits with 1 if one is false, and with 3 if a proved one could be neither confirmed nor refuted.
    """
    if z3.lower() != "all" and not z3.isdecimal():
        raise ConxpError(f"--z3 is a whole number or 'all', not {z3!r}.")
    quota = int(z3) if z3.isdecimal() else None
    from conxp.cli.printing import print_json
    from conxp.pipeline.storage import load_run
    from conxp.pipeline.verify import verify_run

    seconds = 60 if time_limit is None and quota is not None else time_limit
    behaviors = verify_run(load_run(folder), seconds, z3=quota)
    false = any(behavior.false or behavior.false_findings for behavior in behaviors)
    status = FALSE if false else UNCONFIRMED * any(behavior.unconfirmed for behavior in behaviors)
    if json:
        verified = not false and not any(behavior.undecided for behavior in behaviors)
        print_json({"verified": verified, "behaviors": [asdict(behavior) for behavior in behaviors]})
    else:
        _print(behaviors)
    raise Exit(status)


def _print(behaviors: list[VerifiedBehavior]) -> None:
    from conxp.cli.printing import console, text
    from conxp.cli.tables import plain_table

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
    true, false, undecided = (
        sum(getattr(b, name) for b in behaviors) for name in ("true", "false", "undecided")
    )
    total = true + false + undecided
    if false or findings:
        out.print(
            f"False: {false:,} of {total:,} explanations, and {len(findings):,} findings.", style="bold red"
        )
        if any(example.guarantee != "proved" for example in examples):
            out.print("The run did not call all of them proved. `conxp audit` gives counterexamples.")
    elif undecided:
        out.print(
            f"None was refuted, but {undecided:,} of {total:,} explanations are undecided: no proof is "
            "known for them, or --time-limit came first."
        )
    else:
        out.print(f"All {total:,} explanations are true, and so are the findings' counts.", style="bold")
