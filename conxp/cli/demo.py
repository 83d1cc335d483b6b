"""`conxp demo`."""

from __future__ import annotations

import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from conxp.cli import options

if TYPE_CHECKING:
    from collections.abc import Callable

    from conxp.causes.fixing import Fix
    from conxp.runs.run import Run

WIDTH = 100


def command(
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    report: options.Page = None,
    no_report: options.NoReport = False,
    json: options.Json = False,
) -> None:
    """Plant a shortcut in a small model, then find it, confirm it and fix it."""
    from conxp import progress
    from conxp.cli.terminal import print_json
    from conxp.data.cache import cache_folder
    from conxp.files import user_path
    from conxp.jobs import demo
    from conxp.report.page import write_report
    from conxp.runs.steps import Steps
    from conxp.runs.storage.folders import require_writable

    def say(paragraph: str, indent: str = "   ") -> None:
        wrapped = textwrap.fill(paragraph, WIDTH, initial_indent=indent, subsequent_indent="   ")
        print(wrapped, file=sys.stderr if json else sys.stdout, flush=True)

    folder, overwrite = (user_path(out), overwrite) if out else (cache_folder() / "demo" / "run", True)
    require_writable(folder, overwrite)
    say(
        f"1. Planting a shortcut. A small network learns to tell {', '.join(demo.CLASSES[:-1])} and "
        f"{demo.CLASSES[-1]} apart, from {demo.COUNTS['train']} crops of {len(demo.CLASSES)} photographs. We "
        f"put a yellow star on every {demo.STARRED} crop, and on no other. Among the test crops, half of "
        "each class get one.\n",
        "",
    )
    say(
        "2. Finding the cause. conxp gets the network and the crops, and is told nothing about the star. It "
        "names things with CLIP, a model that matches pictures with words (a 605 MB download, once).",
        "\n",
    )
    with progress.showing(False):
        run = demo.run_demo(out=folder, overwrite=overwrite, report=False)
        fixed, fresh = _story(run, say)
        page = None if no_report else write_report(run, report, folder=folder, fix=fixed)
    if json:
        print_json(run.summary() | {"run": str(folder), "fix": fixed and fixed.summary() | {"fresh": fresh}})
    ending = [""]
    ending += [f"See the pictures: {page}"] * bool(page)
    if not shutil.which("conxp") and (script := Path(sys.prefix, "bin", "activate")).exists():
        ending += [f"To have the conxp command in this shell: source {shlex.quote(str(script))}"]
    ending += [f"Write the fixed model: {Steps(run, folder).fix(run.causes[0])}"] if fixed else []
    ending += ["Try your own: conxp explain IMAGES --model timm:resnet18 --weights best.pt --out run"]
    print(progress.printable("\n".join(ending)), file=sys.stderr if json else sys.stdout)


def _story(run: Run, say: Callable[..., None]) -> tuple[Fix | None, dict[str, int]]:
    """What conxp found, and its fix of the first cause."""
    from conxp.causes.fixing import fix
    from conxp.jobs.demo import right_on_fresh
    from conxp.wording import percent

    summary = run.summary()
    say(f"The network gets {summary['right']} of the {summary['judged']} test crops right.")
    if summary["no_clear_cause"]:
        say(summary["no_clear_cause"])
        return None, {}
    said = summary["causes"][0]["said"]
    say(said["finding"])
    say(said["in_training"])
    say(
        "3. Checking it. conxp copies the cause into pictures that lack it, and asks the network again. As a "
        "control, it copies in something else of the same shape.",
        "\n",
    )
    say(said["evidence"])
    say("4. Fixing it. conxp refits the network's last layer so that it ignores the cause.", "\n")
    fixed = fix(run, run.causes[0])
    (before, images), (after, _) = right_on_fresh(), right_on_fresh(fixed.state_dict())
    tested = fixed.scores["overall"]["all images"]
    say(
        f"On the test crops, accuracy goes from {percent(tested.before, tested.images)} to "
        f"{percent(tested.after, tested.images)}. On {images} fresh crops, which neither the network nor "
        f"conxp has seen, it goes from {percent(before, images)} to {percent(after, images)}."
    )
    return fixed, {"images": images, "before": before, "after": after}
