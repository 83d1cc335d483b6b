"""`conxp experiment`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conxp.cli import model_options as shared
from conxp.cli import options

EACH = " Give it once, or once for each image set."


def command(
    image_sets: Annotated[list[str], Argument(metavar="IMAGES...", help="Labelled images, as for explain.")],
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Repeatable. Default: clip, and timm:resnet18.a1_in1k under a probe."),
    ] = None,
    concepts: Annotated[list[str] | None, Option(metavar="FILE", help="Words to select from." + EACH)] = None,
    templates: Annotated[
        list[str] | None, Option(metavar="FILE|TEXT", help="Captions for concepts." + EACH)
    ] = None,
    prompts: Annotated[
        list[str] | None, Option(metavar="FILE|TEXT", help="Captions for zero-shot classes." + EACH)
    ] = None,
    relevance: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="For plausibility: a CSV of concept, relevant, behavior." + EACH),
    ] = None,
    clip: shared.Clip = None,
    images: Annotated[int, Option(metavar="N", help="Images of a behaviour, with our settings.")] = 700,
    paper_images: Annotated[int, Option(metavar="N", help="The same, with the paper's settings.")] = 100,
    time_limit: Annotated[
        float, Option(metavar="S", help="Seconds for each enumerator, eraser and behaviour.")
    ] = 12,
    seed: options.Seed = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write CSV tables, JSON and a plot here.")] = None,
    json: options.Json = False,
) -> None:
    """Run the paper's experiment, with the paper's settings and with ours."""
    from conxp.cli.terminal import console, plain_table, print_json, text
    from conxp.experiment.digest import digest
    from conxp.experiment.running import MODELS, run_experiment

    result = run_experiment(
        *image_sets,
        models=model or MODELS,
        concepts=concepts or (),
        templates=[options.captions(each) for each in templates or ()],
        prompts=[options.captions(each) for each in prompts or ()],
        relevance=relevance or (),
        clip=clip,
        images=images,
        paper_images=paper_images,
        time_limit=time_limit,
        seed=seed,
        out=out,
        progress=True,
    )
    if json:
        print_json(result.summary())
        return
    terminal = console()
    terminal.width = max(terminal.width, 200)  # folded figures cannot be read
    for title, columns, rows in digest(result.tables):
        terminal.print(text(f"\n{title}", "bold"), soft_wrap=True)
        terminal.print(plain_table(columns, rows))
