"""`conxp query`."""

from typing import Annotated

from typer import Argument, Option

from conxp.cli import options


def command(
    run: options.SavedRun,
    image: Annotated[str, Argument(metavar="IMAGE", help="One of its images, as in cat/0001.jpg.")],
    question: Annotated[str, Argument(metavar="QUESTION", help="See above.")] = "smallest",
    about: Annotated[str | None, Argument(metavar="CLASS|WORD", help="What the question is about.")] = None,
    kind: Annotated[str | None, Option(metavar="axp|cxp", help="Default: both; for wcnf, axp.")] = None,
    include: Annotated[str | None, Option(metavar="A,B", help="Words that the answer must hold.")] = None,
    exclude: Annotated[str | None, Option(metavar="A,B", help="Words that it must not.")] = None,
    weights: Annotated[
        str | None,
        Option(metavar="FILE|A=2,..", help="Words' costs, 1 by default. A CSV has: concept, weight."),
    ] = None,
    delta: Annotated[float | None, Option(metavar="P", help="For probable. Default: 0.95.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="For probable. Default: 8192.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For probable. Default: 0.")] = None,
    time_limit: Annotated[float, Option(min=0, metavar="S", help="Seconds for each search.")] = 30,
    json: options.Json = False,
) -> None:
    """Ask about one image of a saved run.

    \b
    smallest           the AXp and the CXp of least size or weight
    rather-than CLASS  the same, against that class alone
    make CLASS         the least erasure after which that class wins outright
    relevance [WORD]   which words are in every AXp, in some, or in none
    attribution        each word's share of the AXps
    probable           a short set that keeps the answer under most random erasures
    wcnf               print `smallest` as a MaxSAT problem
    smtlib             print "can an erasure that spares --include change it?" as an SMT problem
    """
    from conxp.queries.questions import question_of

    on, off = (None if words is None else options.separated(words) for words in (include, exclude))
    given = {"include": on, "exclude": off, "weights": options.renaming(weights)}
    sampling = {"delta": delta, "samples": samples, "seed": seed}
    ask = question_of(question, about=about, kind=kind and kind.lower(), **given, **sampling)
    from conxp.cli.research.answers import print_answer
    from conxp.cli.terminal import print_json
    from conxp.queries.one_image import case_of
    from conxp.runs.storage.saving import load_run

    case = case_of(load_run(run), image)
    found = ask(case, time_limit)
    if "problem" in found and not json:
        print(found["problem"], end="")
        return
    heading = {"question": question, "image": case.image, "predicted": case.predicted}
    about_run = {"eraser": case.run.settings.eraser, "vocabulary": list(case.words)}
    (print_json if json else print_answer)(heading | about_run | found)
