"""How much of each behaviour the words selected for Ortho explain and how briefly, beside random words.

python benchmarks/vocabulary.py IMAGES [IMAGES ...]
"""

import argparse
from dataclasses import replace

import numpy as np

import conxp
from conxp.runs.selection import ENOUGH_EXPLAINED, SMALLEST

SHORT = 5


def cells(behavior):
    return len(behavior.words), behavior.explained / len(behavior), behavior.median_shortest("axp") or np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--draws", type=int, default=3, help="random orderings, of which the median is shown")
    arguments = parser.parse_args()
    for images in arguments.images:
        run = conxp.explain_model(None, images, eraser="ortho")
        right, judged = run.subject.accuracy
        print(f"\n{images}: accuracy {right / judged:.1%}\n")
        print(
            "| Behaviour | Images | Words | Explained | Shortest AXp | Survive erasing all | Top CXp (flips) "
            f"| {SMALLEST} random words: explained | Random, grown: words | explained | shortest AXp |"
        )
        print("|---" * 11 + "|")
        usable = np.flatnonzero(run.pool.weights)
        orders = [np.random.default_rng(seed).permutation(usable) for seed in range(arguments.draws)]
        met = {"ours": [], "random": []}
        for behavior in run.behaviors:
            words, explained, shortest = cells(behavior)
            grown = np.median([cells(replace(run, order=o).explain(behavior, limit=4)) for o in orders], 0)
            fixed = np.median(
                [
                    cells(run.explain(behavior, run.pool.concepts.take(o[:SMALLEST]), limit=2))[1]
                    for o in orders
                ]
            )
            top = f"{behavior.cxps[0]} ({behavior.cxps[0].flips:.0%})" if behavior.cxps else ""
            print(
                f"| {behavior.name} | {len(behavior)} | {words} | {explained:.0%} | {shortest:g} "
                f"| {behavior.survivors / len(behavior):.0%} | {top} "
                f"| {fixed:.0%} | {grown[0]:g} | {grown[1]:.0%} | {grown[2]:g} |"
            )
            for name, (_, share, size) in ("ours", cells(behavior)), ("random", grown):
                met[name].append(share >= ENOUGH_EXPLAINED and size <= SHORT)
        correct = np.array([behavior.label == behavior.predicted for behavior in run.behaviors])
        print(f"\nAt least {ENOUGH_EXPLAINED:.0%} explained, with a median shortest AXp of at most {SHORT}:")
        for name, passed in met.items():
            classes, mistakes = np.array(passed)[correct], np.array(passed)[~correct]
            print(f"  {name}: {classes.sum()} of {len(classes)} classes", end=", ")
            print(f"{mistakes.sum()} of {len(mistakes)} confusions")
        print("Words:", ", ".join(run.pool.concepts.take(run.order[:SMALLEST]).words))


if __name__ == "__main__":
    main()
