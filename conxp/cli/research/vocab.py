"""`conxp vocab`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from conxp.cli import model_options as shared
from conxp.cli import options
from conxp.errors import ConxpError
from conxp.files import user_path, write_output
from conxp.wording import abridged

if TYPE_CHECKING:
    from conxp.jobs.sizing import VocabularyStudy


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
    names: shared.Names = None,
    prompts: shared.Prompts = None,
    base: Annotated[
        str | None, Option(metavar=shared.LIST, help="Words, commonest first. Default: the pool that ships.")
    ] = None,
    rarest_first: Annotated[
        bool, Option("--rarest-first", help="The base list is the other way round.")
    ] = False,
    lexicon: Annotated[
        str | None, Option(metavar=shared.LIST, help="Keep only these: a plain list, or Core WordNet.")
    ] = None,
    order: shared.Order = None,
    eraser: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Erasers to test. Default: all."),
    ] = None,
    alpha: Annotated[
        float, Option(metavar="SHARE", help="The share of answers that erasing every word must change.")
    ] = 0.75,
    max_size: Annotated[int, Option(metavar="N", help="The most words to try.")] = 500,
    templates: shared.Templates = None,
    clip: shared.Clip = None,
    paper: shared.Paper = False,
    map_back: shared.MapBack = None,
    seed: options.Seed = 0,
    device: shared.Device = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the words, for `explain --concepts`.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save the curves as PNG, SVG or PDF.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace those files.")] = False,
    json: options.Json = False,
) -> None:
    """Prune and order a word list, and test how many of its words each eraser needs."""
    arguments = shared.given(context.params, "model", "eraser", "out", "plot", "overwrite", "json")
    arguments |= {"erasers": options.erasers(eraser)} if eraser else {}
    for path in filter(None, (out, plot)):
        if user_path(path).exists() and not overwrite:
            raise ConxpError(f"{path} exists. Choose another name, or pass --overwrite.")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConxpError(f"--plot must end in .png, .svg or .pdf, unlike {plot}.")

    from conxp.cli.terminal import print_json
    from conxp.jobs.sizing import study_vocabulary

    study = study_vocabulary(model, progress=True, **arguments)
    if json:
        print_json(asdict(study) | {"vocabulary": study.vocabulary})
    else:
        _print(study)
    if out:
        write_output(out, "".join(f"{word}\n" for word in study.vocabulary).encode())
    if plot:
        from conxp.report.alpha import alpha_plot

        write_output(plot, alpha_plot(study, plot.suffix[1:].lower()))


def _print(study: VocabularyStudy, most: int = 128) -> None:
    from conxp.cli.terminal import console, plain_table, text

    out, curves = console(), study.curves
    out.print(f"Words: {'; '.join(f'{count:,} {step}' for step, count in study.steps.items())}.")
    out.print(f"\nThe share of {study.images:,} answers that change when the first words are all erased:")
    sizes = sorted({size for curve in curves.values() for size in curve.alphas})
    rows = [
        [str(n), *(f"{c.alphas[n]:.1%}" if n in c.alphas else "" for c in curves.values())] for n in sizes
    ]
    needs = [f"{study.alpha:.0%} needs", *(str(curve.size or "not reached") for curve in curves.values())]
    out.print(plain_table([f"words ({study.order} order)", *curves], [*rows, needs]))
    for eraser, curve in curves.items():
        if curve.stopped:
            out.print(text(f"\n{eraser}: {curve.stopped}"))
    if not study.size:
        out.print(
            "\nThe test is strict: erasing only some of the words changes more answers than erasing all."
        )
    words = study.vocabulary
    verdict = (
        f"These {len(words):,} words pass"
        if study.size
        else f"No size passes. The {len(words):,} words tried"
    )
    out.print(text(f"\n{verdict}: {abridged(words, most)}."))
