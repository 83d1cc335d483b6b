"""`conxp ask`, `conxp fix` and `conxp compare`: what to do once a run is saved."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from conxp.cli import model_options as shared
from conxp.cli import options
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.wording import abridged, percent, plural

if TYPE_CHECKING:
    from conxp.causes.fixing import Fix

CANNOT_TELL = 3
"""The exit code. 2 is for a mistake in the command."""
MOST_LINES = 12


def ask(
    run: options.SavedRun,
    concept: Annotated[
        str,
        Argument(
            metavar="CONCEPT", help="A phrase, a folder of example images, or a column: NAME or NAME=VALUE."
        ),
    ],
    table: Annotated[
        Path | None, Option(metavar="FILE", help="The table with that column. Default: the run's labels.")
    ] = None,
    fail_above: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="SHARE",
            help="Exit with 1 if it changes more answers, and with 3 if that cannot be told.",
        ),
    ] = None,
    pictures: Annotated[
        Path | None, Option(metavar="FILE.png", help="Write the edited pictures here. Default: in the cache.")
    ] = None,
    images: options.Moved = None,
    model: options.SameModel = None,
    weights: shared.Weights = None,
    preprocess: shared.Preprocess = None,
    json: options.Json = False,
) -> None:
    """Does the model rely on this? One verdict on a hunch."""
    import conxp
    from conxp.cli.terminal import console, print_json, text
    from conxp.data.cache import cache_folder, digest

    if pictures and pictures.suffix.lower() != ".png":
        raise ConxpError(f"--pictures must end in .png, unlike {pictures}.")
    name, _, value = map(str.strip, concept.partition("="))
    asked = conxp.Column(name, value or None, table) if table else concept
    answer = conxp.ask(
        conxp.load_run(run, images=images, model=model, weights=weights, preprocess=preprocess), asked
    )
    sheet = answer.write_pictures(
        pictures or cache_folder() / "reports" / f"{digest(run.absolute(), concept).hex()[:12]}.png"
    )
    if json:
        print_json(answer.summary() | {"pictures": sheet and str(sheet)})
    else:
        console().print(text(repr(answer)))
        console().print(text(f"Pictures: {sheet}" if sheet else ""), soft_wrap=True, end="\n" * bool(sheet))
    if fail_above is not None and answer.verdict == "cannot tell":
        raise Exit(CANNOT_TELL)
    if fail_above is not None and answer.verdict == "relied on":
        raise Exit(int(answer.excess > fail_above))


def fix(
    run: options.SavedRun,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the fixed model: .safetensors, .pt, or its exported format."),
    ] = None,
    cause: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A cause to remove. Default: the confirmed ones that do harm."),
    ] = None,
    no_held_out: Annotated[
        bool, Option("--no-held-out", help="Fit on the training images' labels alone.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Write the fix of --cause even if it is not recommended.")
    ] = False,
    report: options.FixPage = None,
    images: options.Moved = None,
    model: options.SameModel = None,
    weights: shared.Weights = None,
    preprocess: shared.Preprocess = None,
    json: options.Json = False,
) -> None:
    """Refit the model's head so that it stops relying on a cause."""
    if out and user_path(out).exists():
        raise ConxpError(f"{out} exists, and a fix replaces no file. Choose another name.")
    if force and not cause:
        raise ConxpError("--force writes the fix of a cause that you name. Give --cause too.")

    import conxp
    from conxp.cli.terminal import print_json
    from conxp.models.reopening import reopened
    from conxp.models.writing import require_suffix

    loaded = conxp.load_run(run, images=images, model=model, weights=weights, preprocess=preprocess)
    if out:
        if loaded.subject.classifier.kind != "features":
            loaded = replace(loaded, subject=reopened(loaded.subject))
        require_suffix(loaded.subject.classifier, out)
    fixed = conxp.fix(loaded, cause or None, held_out=not no_held_out)
    written = fixed.save(out) if out and fixed.causes and (fixed.recommended or force) else None
    if json:
        print_json(fixed.summary() | {"out": written and str(written)})
    else:
        print_fix(fixed, written, bool(out))
    if report:
        conxp.write_report(loaded, report, folder=run, fix=fixed)


def print_fix(fixed: Fix, written: Path | None, wanted: bool = False) -> None:
    from conxp.cli.terminal import console, plain_table, text

    out, lines = console(), []
    for group in fixed.scores.values():
        biggest = sorted(group, key=lambda name: -abs(group[name].after - group[name].before))[:MOST_LINES]
        for name, score in group.items():
            shares = [percent(count, score.images) for count in (score.before, score.after, score.plain)]
            change = " to ".join(f"{100 * end:+.0f}" for end in score.interval)
            lines += [[name, f"{score.images:,}", *shares[:2], change, shares[2]]] * (name in biggest)
    if lines:
        out.print(
            plain_table(
                ["held-out accuracy", "images", "before", "after", "change (95%)", "plain refit"], lines
            )
        )
        out.print(text(f"Labels used: {fixed.labels[0].lower()}{fixed.labels[1:]}\n"), style="dim")
    removed = ", ".join(dict.fromkeys(f'"{cause.words[0]}"' for cause in fixed.causes))
    verdict = f"Recommended: this removes {removed}." if fixed.recommended else "No fix is recommended."
    out.print(text(f"{verdict} {fixed.reason}", "bold"))
    if written:
        out.print(text(f"Saved in {written}"), soft_wrap=True)
    elif fixed.recommended:
        out.print("--out FILE writes it.")
    elif wanted:
        out.print("Nothing was written." + " --force writes it all the same." * bool(fixed.causes))


def compare(
    first: Annotated[Path, Argument(metavar="RUN_A", help="A saved run.")],
    second: Annotated[Path, Argument(metavar="RUN_B", help="A run of another model on the same images.")],
    json: options.Json = False,
) -> None:
    """Which causes went, came or stayed between two models, and which images changed."""
    import conxp
    from conxp.cli.terminal import console, indented, print_json, text

    found = conxp.compare(conxp.load_run(first), conxp.load_run(second))
    if json:
        return print_json(found.summary())
    out = console()
    if found.images:
        before, after = (percent(right, found.images, 1) for right in found.right)
        out.print(f"Accuracy on {plural(found.images, 'held-out image')}: {before} in A, {after} in B.")
    for status in "went", "came", "stayed":
        causes = found.with_status(status)
        out.print(f"\n{status.capitalize()}:{' none' * (not causes)}", style="bold")
        for cause in causes[:MOST_LINES]:
            said = "erasing it changes {:,} answers in A and {:,} in B".format(*cause.changed)
            said += "; it is behind {:,} mistakes in A and {:,} in B".format(*cause.mistakes) * any(
                cause.mistakes
            )
            said += (
                "; of {} edited pictures, it turns {} in A and {} in B".format(*cause.turned)
                if cause.turned
                else ""
            )
            out.print(indented(f'"{cause.words[0]}" towards {cause.toward}: {said}.'))
    out.print(f"\n{plural(len(found.changed), 'answer')} changed. --json lists the images.", style="bold")
    for title, names in ("Mended", found.mended), ("Broken", found.broken):
        out.print(text(f"  {title}: {len(names):,}" + f" ({abridged(names, 3)})" * bool(names)))
