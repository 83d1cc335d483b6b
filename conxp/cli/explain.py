"""`conxp explain`."""

from typing import Annotated

from typer import Argument, Option

from conxp.cli import options

LIST = "FILE|A,B"


def command(
    images: Annotated[
        str,
        Argument(
            metavar="IMAGES",
            help="A folder with one folder for each class (also under train/, val/, test/), a folder of "
            "unlabelled images, a CSV of paths and labels, torchvision:cifar10 or torchvision:eurosat.",
        ),
    ],
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="An open_clip model to use zero-shot, as ARCHITECTURE/WEIGHTS."),
    ] = None,
    label: Annotated[str | None, Option(metavar="CLASS", help="Only images of this class.")] = None,
    predicted: Annotated[str | None, Option(metavar="CLASS", help="Only images given this class.")] = None,
    correct: Annotated[bool, Option("--correct", help="Only images classified correctly.")] = False,
    wrong: Annotated[bool, Option("--wrong", help="Only mistakes.")] = False,
    confusions: Annotated[int, Option(min=0, metavar="N", help="How many kinds of mistake to explain.")] = 5,
    classes: Annotated[
        str | None, Option(metavar=LIST, help="The classes. Default: the folders' names.")
    ] = None,
    names: Annotated[
        str | None,
        Option(
            metavar="FILE|OLD=NEW,..", help="Better names for classes; a CSV has the columns folder, name."
        ),
    ] = None,
    prompts: Annotated[
        str | None,
        Option(metavar="FILE|TEXT", help="Captions for zero-shot classes, as in 'a satellite photo of {}.'"),
    ] = None,
    concepts: Annotated[str | None, Option(metavar=LIST, help="Explain in exactly these words.")] = None,
    select: Annotated[
        bool, Option("--select", help="Select from --concepts instead of using them all.")
    ] = False,
    size: Annotated[
        int | None, Option(metavar="N", help="Select this many words. Default: from 32 up, as needed.")
    ] = None,
    templates: Annotated[str | None, Option(metavar="FILE|TEXT", help="Captions for concepts.")] = None,
    eraser: Annotated[str, Option(metavar="ortho|splice|leace", help="How concepts are erased.")] = "ortho",
    method: Annotated[str, Option(metavar="xpenum|naive|xpsatenum", help="The enumerator.")] = "xpenum",
    engine: Annotated[str, Option(metavar="auto|solver|closed-form", help="What runs it.")] = "auto",
    limit: Annotated[
        str | None, Option(metavar="N|all", help="Explanations for each image. Default: 250.")
    ] = None,
    depth: Annotated[int, Option(metavar="K", help="The longest explanation that naive tries.")] = 2,
    time_limit: Annotated[
        float | None, Option(metavar="S", help="Seconds to enumerate each behaviour.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="For every random choice.")] = 0,
    top: Annotated[int, Option(metavar="N", help="Explanations of each kind to show.")] = 5,
    device: Annotated[
        str | None, Option(metavar="NAME", help="For embedding. Default: a GPU if any.")
    ] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Explain a classifier's behaviours on a set of images.

    By default the classifier is zero-shot CLIP, and the behaviours are its commonest mistakes and each class.
    """
    from conxp.cli.printing import print_run
    from conxp.pipeline.explain import explain_model

    run = explain_model(
        model,
        images,
        label=label,
        predicted=predicted,
        correct=correct,
        wrong=wrong,
        confusions=confusions,
        classes=options.listing(classes),
        names=options.renaming(names),
        prompts=options.captions(prompts),
        concepts=options.listing(concepts),
        select=select,
        size=size,
        templates=options.captions(templates),
        eraser=eraser,
        method=method,
        engine=engine,
        limit=options.limit(limit),
        depth=depth,
        time_limit=time_limit,
        seed=seed,
        top=top,
        device=device,
        out=out,
        overwrite=overwrite,
        progress=True,
    )
    print_run(run, out, json)
