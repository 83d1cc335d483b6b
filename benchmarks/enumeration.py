"""conxp's enumerators against the published method, over several vocabularies and classes.

Each time includes building the oracles. It is CPU time, but for the last line.
"""

import time
from statistics import median

import baseline
import torch
import vocabularies

import conxp
from conxp.deciders.enumerators import BlackBox

IMAGES, SATURATED, GROWN = 700, 200, 20
COLUMNS = "closed form", "NaiveEnum", "saturation", "opaque head"


def timed(work, repeats):
    """Its results, and the median seconds of CPU time and by the clock."""
    times = []
    for _ in range(repeats):
        cpu, wall = time.process_time(), time.perf_counter()
        results = work()
        times.append((time.process_time() - cpu, time.perf_counter() - wall))
    return results, *map(median, zip(*times, strict=True))


def count(results):
    return sum(result.count for result in results)


def opaque(problem):
    """Explanations a second, the calls for each, and the oracle's share of the time."""
    inside = []

    def work():
        oracles = problem.oracles(opaque=True)
        kept = oracles.kept

        def timed_kept(rows, masks):
            started, answers = time.process_time(), kept(rows, masks)
            inside[-1] += time.process_time() - started
            return answers

        inside.append(0.0)
        oracles.kept = timed_kept
        return conxp.explain_all(oracles, assume_monotone=True)

    results, seconds, _ = timed(work, 3)
    calls = sum(result.calls for result in results)
    return count(results) / seconds, calls / count(results), median(inside) / seconds


def growth(problem):
    """The general engine's time for each explanation with a limit of 2,500, over that with 250."""
    box, each = BlackBox(conxp.monotone(problem.oracles(GROWN))), []
    for limit in 250, 2500:
        results, seconds, _ = timed(lambda limit=limit: conxp.explain_all(box, limit=limit), 3)
        each.append(seconds / count(results))
    return each[1] / each[0]


def measure(problem):
    conxp.explain_all(problem.oracles(2), "xpsatenum")  # these load the compiled kernels
    conxp.explain_all(problem.oracles(2, opaque=True), assume_monotone=True)
    xpenum, naive, pairs = baseline.rates(problem)

    results, cpu, wall = timed(lambda: conxp.explain_all(problem.oracles()), 9)
    ratios = [count(results) / cpu / xpenum]
    _, seconds, _ = timed(lambda: conxp.explain_all(problem.oracles(), "naive", depth=2), 9)
    ratios.append(len(results) / seconds / naive)
    some = results[:SATURATED]
    distinct = len({e for result in some for e in (*result.axps, *result.cxps)})
    _, seconds, _ = timed(lambda: conxp.saturate(problem.oracles(SATURATED), some), 1)
    ratios.append(len(some) * distinct / seconds / pairs)
    rate, calls, share = opaque(problem)
    ratios.append(rate / xpenum)

    cells = [problem.name, len(results), f"{xpenum:,.0f}", *(f"{ratio:,.0f}×" for ratio in ratios)]
    print(*cells, f"{calls:.1f}", f"{share:.0%}", f"{10 * growth(problem):.1f}×", sep=" | ", flush=True)
    return *ratios, ratios[0] * cpu / wall


if __name__ == "__main__":
    problems = list(vocabularies.problems(vocabularies.parser(__doc__).parse_args(), IMAGES))
    torch.set_num_threads(1)
    last = "calls each", "in the oracle", "time for 10 times as many"
    print("vocabulary", "images", "baseline a second", *COLUMNS, *last, sep=" | ")
    titles = *COLUMNS, "closed form on all cores, by the clock"
    for title, ratios in zip(titles, zip(*map(measure, problems), strict=True), strict=True):
        print(f"{title}: {min(ratios):,.0f} to {max(ratios):,.0f} times the baseline")
