"""`conxp explain`."""

from typing import Annotated

from typer import Context, Option, echo

from conxp.cli import model_options as shared
from conxp.cli import options


def command(
    context: Context,
    images: shared.Images,
    model: shared.Model = None,
    weights: shared.Weights = None,
    layer: shared.Layer = None,
    preprocess: shared.Preprocess = None,
    probe: shared.Probe = False,
    single_label: shared.SingleLabel = False,
    multi_label: shared.MultiLabel = False,
    threshold: shared.Threshold = None,
    outputs: Annotated[
        str | None,
        Option(
            metavar=f"{shared.LIST}|all", help="The multi-label outputs to explain. Default: the worst 10."
        ),
    ] = None,
    reference: shared.Reference = None,
    from_run: Annotated[
        str | None,
        Option("--from", metavar="RUN", help="Explain new images with a saved run's model and words."),
    ] = None,
    label: Annotated[str | None, Option(metavar="CLASS", help="Only images of this class.")] = None,
    predicted: Annotated[str | None, Option(metavar="CLASS", help="Only images given this class.")] = None,
    correct: Annotated[bool, Option("--correct", help="Only images classified correctly.")] = False,
    wrong: Annotated[bool, Option("--wrong", help="Only mistakes.")] = False,
    confusions: Annotated[int, Option(min=0, metavar="N", help="How many kinds of mistake to explain.")] = 5,
    classes: shared.Classes = None,
    names: shared.Names = None,
    prompts: shared.Prompts = None,
    concepts: Annotated[
        str | None, Option(metavar=shared.LIST, help="Explain in exactly these words.")
    ] = None,
    examples: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]DIR", help="A concept shown by example images. Repeat for more."),
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="A concept from a column of the labels table.")
    ] = None,
    select: Annotated[
        bool, Option("--select", help="Select from --concepts instead of using them all.")
    ] = False,
    size: Annotated[int | None, Option(metavar="N", help="Use this many concepts at most.")] = None,
    order: shared.Order = None,
    templates: shared.Templates = None,
    clip: shared.Clip = None,
    eraser: options.Eraser = None,
    method: Annotated[
        str | None, Option(metavar="xpenum|naive|xpsatenum", help="The enumerator. Default: xpenum.")
    ] = None,
    engine: Annotated[
        str | None, Option(metavar="auto|solver|closed-form", help="What runs it. Default: auto.")
    ] = None,
    limit: Annotated[
        str | None, Option(metavar="N|all", help="Explanations for each image. Default: 250.")
    ] = None,
    depth: Annotated[
        int | None, Option(metavar="K", help="The longest explanation that naive tries. Default: 2.")
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(metavar="S", help="Seconds to enumerate a behaviour, and again to rank each kind."),
    ] = None,
    paper: shared.Paper = False,
    map_back: shared.MapBack = None,
    seed: Annotated[int | None, Option(metavar="N", help="For every random choice. Default: 0.")] = None,
    tables: Annotated[
        bool, Option("--tables", help="Print each behaviour's AXps and CXps, as --label and --predicted do.")
    ] = False,
    top: Annotated[int, Option(metavar="N", help="Explanations of each kind to show.")] = 5,
    device: shared.Device = None,
    client: Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="Embed and enumerate on this Dask cluster.")
    ] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    report: options.Page = None,
    no_report: options.NoReport = False,
    json: options.Json = False,
) -> None:
    """Find what causes a classifier's mistakes and its right answers.

    By default the classifier is zero-shot CLIP. Its commonest mistakes and each class are explained.
    """
    arguments = shared.given(
        context.params, "model", "json", "report", "no_report", "tables", "examples", "column"
    )
    tables = tables or bool(label or predicted or from_run)
    if examples or column:
        arguments["concepts"] = options.own_concepts(arguments.get("concepts"), examples, column)

    from conxp.cli.printing import finish
    from conxp.jobs.explain import explain_model
    from conxp.runs.run import Interrupted

    try:
        run = explain_model(model, progress=True, report=False, **arguments)
    except Interrupted as stop:
        finish(stop.run, None, None, True, json, True)
        echo("Interrupted: that is what had been found. Run the same command again to finish.", err=True)
        raise
    finish(run, out, report, no_report, json, tables)
