"""`conxp audit`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Option

from conxp.cli import options
from conxp.cli.model_options import Device
from conxp.cli.research.verify import FAULTS, load_on
from conxp.wording import KIND_NAMES, abridged

LEGEND = (
    "O_A, O_C: the paper's Algorithm 3. How often an AXp's or a CXp's single check still holds when up to 10 "
    "random concepts join it, with a 95% interval. A dash: no explanation is shared by 5 images.\n"
    "Not monotone: an erasure changes the answer, and erasing more brings it back. Proved explanations do "
    "not rely on monotonicity; `conxp verify` proves them again."
)


def command(
    run: options.SavedRun,
    eraser: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Erasers to audit. For one not the run's, it explains again."),
    ] = None,
    top: Annotated[
        str,
        Option(
            metavar="N|all",
            help="False explanations of each kind to diagnose in each behaviour, besides the run's findings.",
        ),
    ] = "1",
    time_limit: Annotated[
        float, Option(min=0, metavar="S", help="Seconds for each search of a behaviour.")
    ] = 3,
    seed: options.Seed = 0,
    device: Device = None,
    json: options.Json = False,
) -> None:
    """Is the model monotone, and are the run's unproved explanations true?"""
    most = options.count_or_all("--top", top)
    from rich.padding import Padding

    from conxp.checking.run_audit import audit_run
    from conxp.cli.terminal import console, print_json, text

    entries = audit_run(load_on(run, device), options.erasers(eraser), time_limit, top=most, seed=seed)
    if json:
        print_json({"behaviors": entries})
        return
    out = console()
    for entry in entries:
        about = f"{entry['images']:,} images, {len(entry['vocabulary'])} words, eraser {entry['eraser']}"
        out.print(text(f"{entry['name']}: {about}", "bold"))
        for indent, sentence in _sentences(entry):
            out.print(Padding(text(sentence), (0, 0, 0, indent), expand=False))
        out.print()
    out.print(LEGEND, style="dim")


def _listed(words: Sequence[str]) -> str:
    return abridged(words) or "nothing"


def _sentences(entry: dict[str, Any]) -> Iterator[tuple[int, str]]:
    from conxp.cli.printing import share

    yield 2, f"O_A {_rate(entry['o_a'])}, O_C {_rate(entry['o_c'])}"
    found, images = entry["monotonicity"], entry["images"]
    titles = {
        "violated": "not monotone",
        "monotone": "proved monotone",
        "no_violation_found": "no violation found",
        "not_checked": "not checked in time",
    }
    shares = [f"{title}: {share(found[key], images)}" for key, title in titles.items() if found[key]]
    yield 2, f"Images {'; '.join(shares)}."
    if pair := found["example"]:
        change = f"erase {_listed(pair['erased'])} and it becomes {pair['becomes']}"
        undoing = f"also erase {pair['restored_by']} and it is {pair['predicted']} again"
        yield 4, f"{pair['image']}: {change}; {undoing}."
        blamed = [f"{item['concept']} ({share(item['images'], images)})" for item in found["blame"]]
        yield 4, f"Most to blame: {_listed(blamed)}."
    for kind, name in KIND_NAMES.items():
        counts = entry[f"{kind}s"]
        verdicts = {
            "refuted": "false",
            "proved": "proved",
            "tested": "not refuted",
            "unchecked": "not checked in time",
        }
        parts = [f"{counts[key]:,} {title}" for key, title in verdicts.items() if counts[key]]
        yield 2, f"{name}s: {', '.join(parts) or 'none'}."
        diagnosed = [refuted for refuted in entry["refuted"] if refuted["kind"] == kind]
        for refuted in diagnosed:
            yield from _diagnosis(refuted)
        if others := counts["refuted"] - len(diagnosed):
            yield 4, f"--top N or --top all diagnoses the other {others:,}."


def _rate(rate: dict[str, Any] | None) -> str:
    return "-" if rate is None else f"{rate['value']:.1%} ({rate['low']:.1%} to {rate['high']:.1%})"


def _diagnosis(found: dict[str, Any]) -> Iterator[tuple[int, str]]:
    share = f"false for {found['false_for']:,} of the {found['listed_for']:,} images that list it"
    yield 4, f"{_listed(found['concepts'])}: {share}. In {found['image']}:"
    if example := found["counterexample"]:
        keep = "Keep these, erase" if found["kind"] == "axp" else "Not minimal: erase just"
        yield 6, f"{keep} {_listed(example['erased'])}, and it becomes {example['becomes']}."
    elif found["fault"]:
        yield 6, f"{FAULTS[found['fault']].capitalize()}."
    if measured := found["precision"]:
        kept = round(measured["estimate"] * measured["samples"])
        yield 6, f"The answer survives {kept:,} of {measured['samples']:,} random erasures of the others."
    nearest = found["nearest"]
    if nearest["concepts"] is not None and not (example and nearest["concepts"] == example["erased"]):
        added = [word for word in nearest["concepts"] if word not in found["concepts"]]
        dropped = [word for word in found["concepts"] if word not in nearest["concepts"]]
        changes = [f"{verb} {_listed(words)}" for verb, words in (("add", added), ("drop", dropped)) if words]
        title = "Nearest" if nearest["status"] == "optimal" else "Nearest found"
        yield 6, f"{title} ({nearest['guarantee']}): {'; '.join(changes)}."
