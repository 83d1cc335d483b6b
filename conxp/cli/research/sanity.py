"""`conxp sanity`."""

from dataclasses import asdict
from typing import Annotated

from typer import Context, Option

from conxp.cli import model_options as shared
from conxp.cli import options

COLUMNS = {"round_trip": "round trip", "lowered": "lowered", "fall": "by", "disturbed": "disturbed"}
LEGEND = """
A CAV reads a concept from the model's features. The figures are medians over images that have the concept.
round trip: how much the reading changes with nothing erased. Less is better.
lowered, by: the images whose reading falls when the concept is erased, and by how much. More is better.
disturbed: how much it changes when an unrelated concept is erased. Less is better."""


def command(
    context: Context,
    images: shared.Images,
    model: shared.Model = None,
    weights: shared.Weights = None,
    layer: shared.Layer = None,
    preprocess: shared.Preprocess = None,
    probe: shared.Probe = False,
    single_label: shared.SingleLabel = False,
    reference: shared.Reference = None,
    classes: shared.Classes = None,
    tags: Annotated[
        str | None,
        Option(metavar="FILE", help="A CSV with the columns path, concept. Default: CLIP tags the images."),
    ] = None,
    concepts: Annotated[str | None, Option(metavar=shared.LIST, help="Check exactly these words.")] = None,
    size: Annotated[int | None, Option(metavar="N", help="Check the first N selected words.")] = None,
    eraser: Annotated[str | None, Option(metavar="ortho|splice|leace", help="Default: ortho.")] = None,
    templates: shared.Templates = None,
    clip: shared.Clip = None,
    seed: options.Seed = 0,
    device: shared.Device = None,
    json: options.Json = False,
) -> None:
    """Check that erasing a word removes it from a model's features, and leaves other words alone."""
    arguments = shared.given(context.params, "model", "json")

    from conxp.cli.terminal import console, plain_table, print_json, text
    from conxp.jobs.sanity import check_erasure

    result = check_erasure(model, progress=True, **arguments)
    medians = {erasure: result.medians(erasure) for erasure in result.checks}
    if json:
        print_json(asdict(result) | {"medians": medians})
        return
    out = console()
    out.print(text(f"Eraser: {result.eraser}. Tags: {result.tags}."))
    by_word = {check.word: asdict(check) for check in result.checks["ours"]}
    for title, rows in ("ours, by word", by_word), (f"median of {len(by_word)} words", medians):
        cells = [
            [name, *("" if row[c] is None else f"{row[c]:.0%}" for c in COLUMNS)]
            for name, row in rows.items()
        ]
        out.print()
        out.print(plain_table([title, *COLUMNS.values()], cells))
    out.print(LEGEND, style="dim")
