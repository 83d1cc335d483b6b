"""`conxp analyze`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from conxp.cli import options
from conxp.errors import ConxpError

if TYPE_CHECKING:
    from pandas import DataFrame

    from conxp.analysis.analyses import Analysis

SHOWN = {
    "most_changing": (
        "Erasing these changes the most answers",
        ["concepts", "k", "covered", "images", "optimal"],
    ),
    "smallest_sufficient": (
        "Keeping these is enough",
        ["concepts", "covered", "images", "guarantee", "optimal"],
    ),
    "specificity": (
        "How often the top explanations hold elsewhere",
        ["explanation", "kind", "covered", "images", "covered_outside", "images_outside"],
    ),
    "repairs": (
        "Repairs, on held-out images",
        ["concepts", "aim", "fixed", "mistakes", "broken", "gained", "others"],
    ),
    "generalizability": ("Top explanations that two halves share", ["kind", "k", "shared", "union"]),
    "plausibility": ("Plausibility", ["verdict", "kind", "explanations", "of", "labels"]),
}


def command(
    run: options.SavedRun,
    label: Annotated[str | None, Option(metavar="CLASS", help="The behaviour's true class.")] = None,
    predicted: Annotated[
        str | None, Option(metavar="CLASS", help="Its prediction. Default: the same.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write each table as CSV and as a plot here.")
    ] = None,
    relevance: Annotated[
        Path | None,
        Option(metavar="FILE", help="For plausibility: a CSV with the columns concept, relevant."),
    ] = None,
    llm: Annotated[
        str | None, Option(metavar="URL", help="Or ask a language model at this OpenAI-compatible address.")
    ] = None,
    llm_model: Annotated[str | None, Option(metavar="NAME", help="That model's name.")] = None,
    held_out: Annotated[
        bool,
        Option(
            "--held-out", help="Specificity and mixed coverage in words chosen without the held-out half."
        ),
    ] = False,
    edits: Annotated[
        Path | None, Option(metavar="DIR", help="Edited copies of the images, to compare with the top CXp.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="With --edits, the run's model again, if it is code.")
    ] = None,
    preprocess: Annotated[str | None, Option(metavar="SETTINGS", help="Likewise its preprocessing.")] = None,
    images: options.Moved = None,
    json: options.Json = False,
) -> None:
    """Analyse one behaviour of a saved run: the paper's metrics, specificity and repairs."""
    if (llm is None) != (llm_model is None) or (llm and relevance):
        raise ConxpError("For plausibility, give either --relevance, or both --llm and --llm-model.")
    if (model or preprocess) and not edits:
        raise ConxpError(
            "--model and --preprocess are only for --edits. The run has all that the rest needs."
        )

    import conxp
    from conxp.behaviors.frames import records
    from conxp.cli.terminal import print_json

    labels = conxp.LanguageModel(llm, llm_model or "") if llm else relevance
    analysis = conxp.analyze(conxp.load_run(run, images=images), label, predicted)
    edited = [analysis.pixel_edits(edits, model=model, preprocess=preprocess)] if edits else []
    tables = analysis.tables(labels, held_out=held_out) | {frame.attrs["metric"]: frame for frame in edited}

    if out:
        from conxp.report.plots import save_tables

        save_tables(tables, out, analysis.behavior.name)
    if json:
        print_json({name: records(frame) for name, frame in tables.items()})
    else:
        _show(analysis, tables, out)


def _show(analysis: Analysis, tables: Mapping[str, DataFrame], out: Path | None) -> None:
    from conxp.cli.terminal import console, plain_table, text

    terminal, behavior = console(), analysis.behavior
    about = (
        f"{len(behavior):,} images, {len(behavior.words)} words, the eraser {analysis.run.settings.eraser}"
    )
    terminal.print(text(f"{behavior.name}: {about}", "bold"))
    for name, (title, columns) in SHOWN.items():
        if name in tables:
            rows = tables[name][columns].replace("", "none").astype(str).to_numpy().tolist()
            terminal.print(f"\n{title}:")
            terminal.print(plain_table(columns, rows))
    if (frame := tables.get("pixel_edits")) is not None:
        each = frame.drop_duplicates("image")
        terminal.print(
            f"\nPixel edits changed {each['changed'].sum():,} of {len(each):,} answers. Mean strengths:"
        )
        means = frame.groupby("concept", sort=False)[["strength_before", "strength_after"]].mean()
        rows = [[str(word), f"{before:.3f}", f"{after:.3f}"] for word, before, after in means.itertuples()]
        terminal.print(plain_table(["concept", "before", "after"], rows))
    ending = (
        f"Wrote {len(tables)} tables, each with its plot, in {out}"
        if out
        else "--out DIR writes all the tables, with plots."
    )
    terminal.print(text(f"\n{ending}"))
