"""`conxp query`."""

from typing import Annotated, Any

from typer import Argument, Option

from conxp.cli import options
from conxp.errors import ConxpError, require_choice

CONSTRAINTS = ("include", "exclude", "weights")
# The options that each question takes. `about` is the argument after it.
QUESTIONS = {
    "smallest": ("kind", *CONSTRAINTS),
    "rather-than": ("about", "kind", *CONSTRAINTS),
    "make": ("about", *CONSTRAINTS),
    "relevance": ("about",),
    "attribution": (),
    "probable": ("delta", "samples", "seed"),
    "wcnf": ("kind", *CONSTRAINTS),
    "smtlib": ("include",),
}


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
    given = {name: value for name, value in locals().items() if value is not None}
    require_choice("The question", question, QUESTIONS)
    for name in sorted({name for names in QUESTIONS.values() for name in names} - {*QUESTIONS[question]}):
        if name in given:
            raise ConxpError(f"{question} takes no {'class or word' if name == 'about' else f'--{name}'}.")
    if about is None and question in ("rather-than", "make"):
        raise ConxpError(f"Name a class after {question}.")
    which: Any = kind and kind.lower()
    if kind is not None:
        require_choice("--kind", which, ("axp", "cxp"))

    from conxp.cli.research.answers import print_answer
    from conxp.cli.terminal import print_json
    from conxp.queries import questions
    from conxp.queries.one_image import case_of
    from conxp.runs.storage import load_run

    case = case_of(load_run(run), image)
    limits = questions.constraints(
        case, options.separated(include), options.separated(exclude), options.renaming(weights)
    )
    if question in ("wcnf", "smtlib"):
        problem = questions.problem(case, question, which, **limits)
        if not json:
            print(problem, end="")
            return
        answer: dict[str, Any] = {"problem": problem}
    elif question == "make":
        answer = questions.counterfactual(case, given["about"], time_limit, **limits)
    elif question == "relevance":
        answer = questions.relevance(case, about, time_limit)
    elif question == "attribution":
        answer = questions.attribution(case, time_limit)
    elif question == "probable":
        sampling = {name: given[name] for name in ("samples", "seed") if name in given}
        answer = questions.probable_axp(case, given.get("delta", 0.95), time_limit, **sampling)
    else:
        answer = questions.smallest(case, which, about, time_limit, **limits)
    asked = {"question": question, "image": case.image, "predicted": case.predicted}
    answer = asked | {"eraser": case.run.settings.eraser, "vocabulary": list(case.words)} | answer
    (print_json if json else print_answer)(answer)
