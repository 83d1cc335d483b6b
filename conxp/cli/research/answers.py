"""The answers of `conxp query`, in words."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from conxp.cli.printing import GUARANTEE_MEANINGS
from conxp.cli.terminal import console, plain_table, text
from conxp.wording import KIND_NAMES

Answer = dict[str, Any]
MOST_SHARES = 20


def print_answer(answer: Answer) -> None:
    out = console()
    about = f"{len(answer['vocabulary'])} words, eraser {answer['eraser']}"
    out.print(text(f"{answer['image']}: predicted {answer['predicted']} ({about})", "bold"))
    sentences = {"relevance": _relevance, "attribution": _attribution, "probable": _probable}
    for sentence in sentences.get(answer["question"], _smallest)(answer):
        out.print(text(sentence))
    if shares := [row for row in answer.get("shares", ()) if row["share"]]:
        rows = [
            [row["concept"], f"{row['share']:.1%}", f"{row['weighted']:.3f}"] for row in shares[:MOST_SHARES]
        ]
        out.print(plain_table(["concept", "share of AXps", "weighted by 1/size"], rows))
        if len(shares) > MOST_SHARES:
            out.print(f"--json lists the other {len(shares) - MOST_SHARES}.", style="dim")


def _words(words: Sequence[str]) -> str:
    return ", ".join(words) or "none"


def _smallest(answer: Answer) -> Iterator[str]:
    own, rival = answer["predicted"], answer.get("rival")
    change = f"brings {rival} level with {own} or ahead" if rival else "changes the answer"
    meanings = {
        "axp": f"While these stay, no erasure of the others {change} (AXp)",
        "cxp": f"Erasing exactly these {change} (CXp)",
        "counterfactual": f"Erasing exactly these makes it {answer.get('target')}",
    }
    for best in answer["answers"]:
        yield f"\n{meanings[best['kind']]}:"
        if best["status"] == "none":
            yield "  There is no such set (proved)."
        elif best["status"] == "unknown":
            bound = f" Any would cost at least {best['bound']:g}." if best["bound"] else ""
            yield f"  None was found, nor ruled out.{bound}"
        else:
            yield f"  {', '.join(best['concepts']) or 'the empty set'}"
            measure = "size" if best["cost"] == len(best["concepts"]) else "weight"
            status = (
                "optimal"
                if best["status"] == "optimal"
                else f"the best found; the bound is {best['bound']:g}"
            )
            yield f"  {best['guarantee'].capitalize()}; {measure} {best['cost']:g}, {status}."
            if best.get("then_leading"):
                yield f"  The leading class is then {best['then_leading']}."
    if any(best["guarantee"] == "tested" for best in answer["answers"]):
        yield f"\n{GUARANTEE_MEANINGS['tested']}"


def _relevance(answer: Answer) -> Iterator[str]:
    optional = [word for word in answer["relevant"] if word not in answer["necessary"]]
    lists = {
        "Necessary (in every AXp)": answer["necessary"],
        "Relevant (in some AXp, but not all)": optional,
        "Irrelevant (in no explanation)": answer["irrelevant"],
        "Not necessary, but neither proved relevant nor irrelevant": answer["undecided"],
    }
    yield from (f"{title}: {_words(words)}" for title, words in lists.items() if words)
    if len(optional) == len(answer["witnesses"]) == 1:
        witness = answer["witnesses"][optional[0]]
        yield f"For one, it is in the {KIND_NAMES[witness['kind']]}: {_words(witness['concepts'])}"


def _attribution(answer: Answer) -> Iterator[str]:
    if answer["exact"]:
        yield f"Exact, over all {answer['axps']:,} AXps."
    elif answer["axps"]:
        found = f"the first {answer['axps']:,} AXps found ({answer['guarantee']})"
        yield f"Not exact: over {found}, which favours short ones."
    else:
        yield "No AXp was found in time. Raise --time-limit."


def _probable(answer: Answer) -> Iterator[str]:
    found = answer["precision"]
    scale = 10 ** max(3, min(len(f"{answer['delta']:f}".rstrip("0")) - 2, 6))  # as many digits as delta has
    low = f"{100 * math.floor(scale * found['low']) / scale:g}%"
    how = (
        f"all {found['samples']:,} tried"
        if found["exact"]
        else f"{found['confidence']:.0%} confidence, from {found['samples']:,} fresh samples"
    )
    yield f"While these stay, at least {low} of random erasures of the others keep the answer ({how}):"
    yield f"  {', '.join(answer['concepts']) or 'the empty set'}"
    if not answer["met"]:
        yield f"That falls short of delta = {answer['delta']:g}."
    yield "This is not an AXp: some erasures of the others may change the answer."
