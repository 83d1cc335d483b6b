"""`conxp bench`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conxp.cli import options

LEGEND = """
sees: the monotone oracle; that with its margins; the model's own answer taken as monotone (shortcut); all
masks; or the weights, as the closed form does. Only rows that see the same thing compete on equal terms.
valid: meets the definition, by an independent check. A/C: AXps and CXps. cover: images that the best five
valid explanations cover. MiB: growth of peak memory."""


def command(
    workloads: Annotated[
        list[str] | None,
        Argument(
            metavar="[WORKLOAD]...",
            help="A run's folder or a .npz problem, each with :label=CLASS,predicted=CLASS if wanted; a "
            "DIMACS file; or synthetic:concepts=64,classes=10,hidden=0,seed=0. Default: synthetic.",
        ),
    ] = None,
    contenders: Annotated[
        str | None, Option(metavar="A,B", help="The built-in ones to run. Default: all that suit.")
    ] = None,
    own: Annotated[
        list[str] | None,
        Option(
            metavar="FILE.py:FUNCTION", help="Add a function of (oracle, budget) that yields explanations."
        ),
    ] = None,
    images: Annotated[int, Option(metavar="N", help="Images of each workload.")] = 20,
    limit: Annotated[int, Option(metavar="N", help="Explanations for each image.")] = 250,
    time_limit: Annotated[float, Option(metavar="S", help="Seconds for each contender and workload.")] = 5,
    eraser: Annotated[
        str | None, Option(metavar="ortho|splice|leace", help="Default: the run's, or ortho.")
    ] = None,
    shortcut: Annotated[
        bool, Option("--shortcut", help="Give contenders the model's own answer as if it were monotone.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write bench.json and plots here.")] = None,
    json: options.Json = False,
) -> None:
    """Compare enumerators, yours among them, on the same oracles."""
    from conxp.bench.harness import benchmark
    from conxp.cli.terminal import console, plain_table, print_json, text

    result = benchmark(
        *workloads or (),
        contenders=None if contenders is None else options.separated(contenders),
        own=own or (),
        images=images,
        limit=limit,
        time_limit=time_limit,
        eraser=eraser,
        shortcut=shortcut,
        progress=True,
    )
    if json:
        print_json(result.summary())
    else:
        terminal = console()
        terminal.width = max(terminal.width, 140)  # folded figures cannot be read
        for each in result.comparisons:
            searched = "" if each.exact_oracle else ". The monotone oracle is a search here, and may err"
            terminal.print(text(f"\n{each.title}{searched}"))
            if lines := [row.cells() for row in each.rows]:
                terminal.print(plain_table([*lines[0]], ([*line.values()] for line in lines)))
            for row in each.rows:
                if row.end == "failed":
                    terminal.print(text(f"{row.contender} failed: {row.ending}"), soft_wrap=True)
        terminal.print(LEGEND, style="dim")
    if out is not None:
        result.save(out)
