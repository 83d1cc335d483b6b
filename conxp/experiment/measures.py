"""The paper's tables for one cell of the experiment, from the metrics in `conxp.analysis`."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from pandas import DataFrame

from conxp.analysis import metrics
from conxp.analysis.judgements import Relevance
from conxp.behaviors.histograms import tally
from conxp.checking.claims import verdicts_of
from conxp.checking.relaxation import EXPLANATIONS, relaxation_rate
from conxp.checking.verification import TRUE, UNDECIDED
from conxp.engine.results import KINDS, Explanations, Kind
from conxp.experiment.grid import Cell
from conxp.oracles.heads import HeadOracles

TOP = 10
SHORT = 2
"""The length up to which section 5.2.3 calls an explanation short."""
JUDGED_IMAGES, JUDGED_EACH, JUDGING_SECONDS = 10, 10, 0.5


def measure(cell: Cell, oracles: HeadOracles, relevance: Relevance | None, seed: int) -> dict[str, DataFrame]:
    """Each metric's table, and under `cells` a line of headline figures for each kind."""
    tables = {
        "generalizability": metrics.generalizability(*cell.halves),
        "maximum_coverage": metrics.maximum_coverage(cell.whole),
        "individual_coverage": metrics.individual_coverage(cell.whole, TOP),
        "size_against_coverage": metrics.size_against_coverage(cell.whole),
        "cumulative_coverage": metrics.cumulative_coverage(cell.whole),
    }
    if relevance is not None:
        tables["plausibility"] = metrics.plausibility(cell.whole, *relevance)
    verdicts = _judge_sample(cell, oracles, seed)
    lines = [
        _counts(cell, kind)
        | _headlines({name: frame[frame.kind == kind] for name, frame in tables.items()})
        | verdicts[kind]
        for kind in KINDS
    ]
    return {"cells": DataFrame(lines)} | tables


def _counts(cell: Cell, kind: Kind) -> dict[str, Any]:
    """Tables 2 and 6, and RQ5. They are over the images that the enumerator reached in its time."""
    results = cell.whole.results
    reached = list(compress(results, cell.reached))
    counts = np.array([int(np.count_nonzero(result.of(kind).sizes)) for result in reached] or [0])
    return {
        "kind": kind,
        "words": len(cell.whole.words),
        "images": len(results),
        "reached": len(reached),
        "timed_out": cell.timed_out,
        "seconds_per_image": cell.seconds,
        "mean": counts.mean(),
        "std": counts.std(),
    }


def _headlines(tables: dict[str, DataFrame]) -> dict[str, float]:
    sizes, maximum = tables["size_against_coverage"], tables["maximum_coverage"].set_index("k").coverage
    line = {
        "distinct": int(sizes.explanations.sum()),
        "gen_at_5": tables["generalizability"].set_index("k").iou[5],
        "top_coverage": maximum[1],
        "max_coverage_at_5": maximum[5],
        "max_coverage_at_10": maximum[10],
    }
    for name, part in ("short", sizes[sizes["size"] <= SHORT]), ("long", sizes[sizes["size"] > SHORT]):
        line[f"{name}_coverage"] = (
            np.average(part["mean"], weights=part.explanations) if len(part) else np.nan
        )
    if "plausibility" in tables:
        shares = tables["plausibility"].set_index("verdict").share.drop("unknown")
        line |= {verdict.replace(" ", "_"): share for verdict, share in shares.items()}
    return line


def _judge_sample(cell: Cell, oracles: HeadOracles, seed: int) -> dict[Kind, dict[str, int]]:
    """How many of a random sample meet the definition. The paper has no such figure."""
    random, results = np.random.default_rng(seed), cell.whole.results
    explained = np.flatnonzero([result.outcome == "explained" for result in results])
    rows = random.permutation(explained)[:JUDGED_IMAGES]
    if not len(rows):
        return {kind: {"judged": 0, "valid": 0, "undecided": 0} for kind in KINDS}

    def some(found: Explanations) -> Explanations:
        return found[random.permutation(len(found))[:JUDGED_EACH]]

    sample = [
        replace(results[row], axps=some(results[row].axps), cxps=some(results[row].cxps)) for row in rows
    ]
    verdicts = {
        k: np.concatenate(of) for k, of in verdicts_of(oracles[rows], sample, JUDGING_SECONDS).items()
    }
    return {
        kind: {"judged": len(of), "valid": int((of == TRUE).sum()), "undecided": int((of == UNDECIDED).sum())}
        for kind, of in verdicts.items()
    }


def monotonicity(cell: Cell, oracles: HeadOracles, assume_monotone: bool, seed: int) -> DataFrame:
    """Table 3: Algorithm 3 on the commonest explanations."""
    lines = []
    for kind in KINDS:
        top = tally(cell.whole, kind, EXPLANATIONS).members
        if rate := relaxation_rate(oracles, kind, top, assume_monotone, seed):
            lines.append({"kind": kind, **vars(rate)})
    return DataFrame(lines)
