"""conxp's enumerators against the plain baseline, on 700 images: python benchmarks/enumeration.py [PART...]

The parts are closed-form, naive, opaque and saturation. Each time includes building the oracles.
"""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median

from evaluation import BEHAVIORS, load_reference

import conxp

PARTS = ("closed-form", "naive", "opaque", "saturation")


def timed(work: Callable[[], list], repeats: int) -> tuple[list, float]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        results = work()
        times.append(time.perf_counter() - started)
    return results, median(times)


def count(results: list) -> int:
    return sum(len(result.axps) + len(result.cxps) for result in results)


def report(what: str, rate: float, unit: str, baseline: float, note: str = "") -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"  {what:<12}{rate:>12,.0f} {unit:<15}{rate / baseline:>9,.0f}x  peak {peak:.2f} GiB  {note}",
        flush=True,
    )


def measure(name: str, label: int, parts: list[str]) -> None:
    reference = load_reference()
    problem = reference.Problem.load(name)
    embeddings, head = problem.behavior(label, label)[:700], problem.head()
    baseline = reference.baseline_rates(problem, embeddings)
    print(
        f"{name}, {len(problem.concepts)} concepts:", ", ".join(f"{v:.3g} {k}" for k, v in baseline.items())
    )
    xpenum, pairs, naive = baseline.values()

    def oracles(head: Callable = head) -> Sequence:
        return conxp.head_oracles(embeddings, problem.concepts, head)

    conxp.explain_all(oracles()[:2], "xpsatenum")  # loads the compiled kernels
    if "closed-form" in parts:
        results, seconds = timed(lambda: conxp.explain_all(oracles()), 7)
        report("XpEnum", count(results) / seconds, "explanations/s", xpenum)
    if "naive" in parts:
        results, seconds = timed(lambda: conxp.explain_all(oracles(), "naive", depth=2), 7)
        report("NaiveEnum", len(results) / seconds, "images/s", naive)
    if "opaque" in parts:
        results, seconds = timed(
            lambda: conxp.explain_all(oracles(lambda x: head(x)), assume_monotone=True), 1
        )
        calls = sum(result.calls for result in results) / count(results)
        report("opaque head", count(results) / seconds, "explanations/s", xpenum, f"{calls:.1f} calls each")
    if "saturation" in parts:
        results = conxp.explain_all(oracles())
        distinct = len({e for result in results for e in (*result.axps, *result.cxps)})
        results, seconds = timed(lambda: conxp.saturate(oracles(), results), 1)
        note = f"{count(results):,} explanations in {seconds:.1f} s"
        report("saturation", len(results) * distinct / seconds, "pairs/s", pairs, note)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Unknown parts {sorted(unknown)}: choose from {', '.join(PARTS)}.")
    for behavior in BEHAVIORS:
        measure(*behavior, sys.argv[1:] or list(PARTS))
