"""The paper's metrics (section 5.2 and Appendix G.6), each as a table with both kinds of explanation.

They count what each image's results list, as Definition 3.9 does, so they depend on the enumerator and its
limit. Except in the histogram, an empty explanation does not count as explaining an image.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from pandas import DataFrame

from conxp.behaviors.frames import table
from conxp.behaviors.histograms import Explained, Tally, tally
from conxp.behaviors.max_cover import exact_cover, greedy_cover
from conxp.data.textfiles import fold
from conxp.engine.plan import Clock
from conxp.engine.results import GUARANTEES, KINDS
from conxp.errors import ConxpError, require_count

LISTING = ("kind", "rank", "explanation", "size", "covered", "images", "coverage", "guarantee")
VERDICTS = ("plausible", "partly plausible", "implausible", "unknown")


def signed_histogram(behavior: Explained, top: int | None = None) -> DataFrame:
    """Definition 3.9: each signed explanation, and the number of images that list it."""
    return table("histogram", LISTING, _listing(behavior, top, empty=True))


def individual_coverage(behavior: Explained, top: int | None = None) -> DataFrame:
    """The share of the images that each explanation covers, best first."""
    return table("individual_coverage", LISTING, _listing(behavior, top, empty=False))


def _listing(behavior: Explained, top: int | None, empty: bool) -> Iterator[tuple[Any, ...]]:
    images = len(behavior.results)
    for kind in KINDS:
        found = tally(behavior, kind, top, empty)
        columns = found.names(), found.sizes.tolist(), found.counts.tolist(), found.codes.tolist()
        for rank, (name, size, count, code) in enumerate(zip(*columns, strict=True), 1):
            yield kind, rank, name, size, count, images, count / images, GUARANTEES[code]


def explanations_per_image(behavior: Explained) -> DataFrame:
    """How many of each kind were found, the length of the shortest, and why the search ended."""
    return table(
        "explanations_per_image",
        ("axps", "cxps", "shortest_axp", "shortest_cxp", "outcome", "stopped"),
        (
            (
                *(len(result.of(kind)) for kind in KINDS),
                *(len(result.of(kind)[0]) if result.of(kind) else None for kind in KINDS),
                result.outcome,
                result.stopped,
            )
            for result in behavior.results
        ),
    )


def time_per_image(behavior: Explained) -> DataFrame:
    """Each image's share of the enumeration's wall-clock time, and the masks put to its oracle."""
    rows = ((result.seconds, result.calls, result.engine) for result in behavior.results)
    return table("time_per_image", ("seconds", "calls", "engine"), rows)


def generalizability(first: Explained, second: Explained, k: int = 5) -> DataFrame:
    """Definition 5.1 for K up to `k`, from two disjoint halves that were explained separately.

    `iou` is NaN where neither half has an explanation of that kind.
    """
    require_count("k", k)
    if tuple(first.words) != tuple(second.words):
        raise ConxpError("The two halves have different vocabularies. Explain both in the same words.")
    rows = []
    for kind in KINDS:
        tops = [tally(half, kind, k).names() for half in (first, second)]
        for top in range(1, k + 1):
            one, other = (set(names[:top]) for names in tops)
            rows.append((kind, top, len(one & other), len(one | other)))
    frame = table("generalizability", ("kind", "k", "shared", "union"), rows)
    return frame.assign(iou=frame["shared"] / frame["union"])


def size_against_coverage(behavior: Explained) -> DataFrame:
    """For each length, the spread of the individual coverages of the explanations that long."""
    rows = []
    for kind in KINDS:
        found = tally(behavior, kind)
        sizes, coverages = found.sizes, found.counts / len(behavior.results)
        for size in np.unique(sizes).tolist():
            own = coverages[sizes == size]
            rows.append((kind, size, len(own), own.mean(), *np.quantile(own, [0, 0.25, 0.5, 0.75, 1])))
    columns = "kind", "size", "explanations", "mean", "least", "q1", "median", "q3", "most"
    return table("size_against_coverage", columns, rows)


def cumulative_coverage(behavior: Explained) -> DataFrame:
    """Appendix G.6: of all (image, explanation) pairs, the share whose explanation has up to K concepts."""
    rows = []
    for kind in KINDS:
        sizes = np.concatenate([result.of(kind).sizes for result in behavior.results])
        within = np.bincount(sizes)[1:].cumsum().tolist()
        rows += [(kind, k, count, within[-1], count / within[-1]) for k, count in enumerate(within, 1)]
    return table("cumulative_coverage", ("kind", "k", "within", "listed", "share"), rows)


def maximum_coverage(
    behavior: Explained, k: int = 10, *, exact: bool = False, time_limit: float | None = 4
) -> DataFrame:
    """Definition 5.2 for K up to `k`: the most images that K explanations cover between them.

    `greedy` is Appendix F's answer. With `exact`, CP-SAT improves on it within `time_limit` seconds in all.
    No choice covers more than `bound`, so `covered` is the maximum where `optimal` is true.
    """
    require_count("k", k)
    clock, images, rows = Clock(time_limit), len(behavior.results), []
    for kind in KINDS:
        found = tally(behavior, kind)
        greedy = greedy_cover(found.listings, k)
        seconds = clock.remaining / (len(KINDS) - KINDS.index(kind))
        best = exact_cover(found.listings, greedy, seconds) if exact else greedy
        for count, (plain, cover) in enumerate(zip(greedy, best, strict=True), 1):
            names = "; ".join(found.names(np.array(cover.chosen, int)))
            figures = cover.covered, images, cover.covered / images, plain.covered, cover.bound
            rows.append((kind, count, *figures, cover.covered == cover.bound, names))
    columns = "kind", "k", "covered", "images", "coverage", "greedy", "bound", "optimal", "explanations"
    return table("maximum_coverage", columns, rows)


def mixed_coverage(
    mixed: Explained, parts: Iterable[tuple[str, np.ndarray]], top: int | None = None
) -> DataFrame:
    """Individual coverage on a union of behaviours, beside that on the part where it is highest.

    `parts` are the behaviours' names, each with a mask over the union's images.
    """
    names, masks = zip(*parts, strict=True)
    inside, images, rows = np.array(masks, np.int64).T, len(mixed.results), []
    for kind in KINDS:
        found = tally(mixed, kind, top)
        shares = (found.listings > 0) @ inside / inside.sum(0)
        columns = found.names(), found.counts.tolist(), shares.argmax(1).tolist(), shares.max(1).tolist()
        for rank, (name, count, part, share) in enumerate(zip(*columns, strict=True), 1):
            rows.append((kind, rank, name, count, images, count / images, names[part], share))
    titles = "kind", "rank", "explanation", "covered", "images", "coverage", "best_part", "best_part_coverage"
    return table("mixed_coverage", titles, rows)


def plausibility(behavior: Explained, relevant: Mapping[str, bool], source: str = "given") -> DataFrame:
    """How many of the distinct explanations get each verdict. A word that `relevant` lacks is unknown.

    A member is valid if it is present and relevant, or absent and irrelevant. An explanation is plausible
    if all its members are valid, implausible if none is, and unknown if an unknown word leaves that open.
    """
    rows = []
    for kind in KINDS:
        found = tally(behavior, kind)
        counts = np.bincount(_judge(found, relevant)[0], minlength=len(VERDICTS)).tolist()
        for verdict, count in zip(VERDICTS, counts, strict=True):
            rows.append(
                (kind, verdict, count, len(found), count / len(found) if len(found) else np.nan, source)
            )
    return table("plausibility", ("kind", "verdict", "explanations", "of", "share", "labels"), rows)


def validity(
    behavior: Explained, relevant: Mapping[str, bool], source: str = "given", top: int | None = None
) -> DataFrame:
    """Each explanation's verdict, with its number of valid, invalid and unknown members."""
    rows = []
    for kind in KINDS:
        found = tally(behavior, kind, top)
        for name, covered, size, verdict, valid, invalid in zip(
            found.names(), found.counts, found.sizes, *_judge(found, relevant), strict=True
        ):
            rows.append(
                (kind, name, covered, VERDICTS[verdict], valid, invalid, size - valid - invalid, source)
            )
    columns = "kind", "explanation", "covered", "verdict", "valid", "invalid", "unknown", "labels"
    return table("validity", columns, rows)


def _judge(found: Tally, relevant: Mapping[str, bool]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    known = {fold(word): 1 if answer else -1 for word, answer in relevant.items() if answer is not None}
    agreement = found.signs * np.array([known.get(fold(word), 0) for word in found.words], np.int8)
    valid, invalid = (agreement > 0).sum(1), (agreement < 0).sum(1)
    verdicts = np.select(
        [valid == found.sizes, (valid > 0) & (invalid > 0), invalid == found.sizes], [0, 1, 2], 3
    )
    return verdicts, valid, invalid
