"""The paper's metrics, on a case small enough to count on paper, and against brute force."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from conxp import ConxpError
from conxp.analysis import metrics
from conxp.analysis.metrics import plausibility, validity
from conxp.behaviors.max_cover import exact_cover, greedy_cover
from conxp.engine.results import PROVED, TESTED, Explanations, Result
from conxp.report.graph import cooccurrence

pytestmark = pytest.mark.usefixtures("unhurried")

WORDS = "abcd"


def behavior(*images):
    """Each image is its signs, its AXps and its CXps. An explanation in capitals is only tested."""

    def sets(kind, names):
        codes = {
            sum(1 << WORDS.index(c) for c in s.lower()): TESTED if s.isupper() else PROVED for s in names
        }
        return Explanations.from_ints(kind, len(WORDS), codes)

    results = [
        Result(sets("axp", axps), sets("cxp", cxps), None, "table", seconds=i / 2)
        for i, (_, axps, cxps) in enumerate(images)
    ]
    signs = np.array([["-0+".index(sign) - 1 for sign in image[0]] for image in images], np.int8)
    return SimpleNamespace(results=results, signs=signs, words=tuple(WORDS))


IMAGES = [
    ("++++", ["a", "bc"], ["ab", "ac"]),
    ("++-+", ["a", "bc"], ["ab", "ac"]),
    ("+++0", ["A", "bcd"], ["ab"]),
    ("-+++", ["a", "bc"], ["ab"]),
    ("++++", [""], []),
]
CASE = behavior(*IMAGES)


def rows(frame, kind, *columns):
    return list(frame[frame["kind"] == kind][list(columns)].itertuples(index=False, name=None))


def test_the_histogram_counts_each_signing_apart_with_its_weakest_guarantee():
    frame = metrics.signed_histogram(CASE)
    assert sorted(rows(frame, "axp", "explanation", "covered", "guarantee")) == [
        ("(empty)", 1, "proved"),
        ("a(+)", 3, "tested"),
        ("a(-)", 1, "proved"),
        ("b(+), c(+)", 2, "proved"),
        ("b(+), c(+), d(0)", 1, "proved"),
        ("b(+), c(-)", 1, "proved"),
    ]
    assert rows(frame, "cxp", "explanation", "covered", "images")[0] == ("a(+), b(+)", 3, 5)


def test_individual_coverage_leaves_out_the_empty_explanation():
    frame = metrics.individual_coverage(CASE)
    assert rows(frame, "axp", "size", "coverage") == [(1, 0.6), (2, 0.4), (1, 0.2), (2, 0.2), (3, 0.2)]
    assert len(metrics.individual_coverage(CASE, top=1)) == 2


def test_explanations_and_time_per_image():
    frame = metrics.explanations_per_image(CASE)
    assert frame["axps"].tolist() == [2, 2, 2, 2, 1] and frame["cxps"].tolist() == [2, 2, 1, 1, 0]
    assert frame["shortest_axp"].tolist() == [1, 1, 1, 1, 0] and np.isnan(frame["shortest_cxp"][4])
    assert frame["outcome"].tolist() == ["explained"] * 4 + ["unchangeable"]
    assert metrics.time_per_image(CASE)["seconds"].tolist() == [0, 0.5, 1, 1.5, 2]


def test_generalizability_is_the_overlap_of_the_top_sets():
    def half(*names):
        return behavior(*(("++++", names[:count], []) for count in range(1, len(names) + 1)))

    frame = metrics.generalizability(half("a", "b", "c"), half("b", "a", "d"), 4)
    assert rows(frame, "axp", "shared", "union", "iou") == [(0, 2, 0), (2, 2, 1), (2, 4, 0.5), (2, 4, 0.5)]
    assert frame[frame["kind"] == "cxp"]["iou"].isna().all()
    opposite = metrics.generalizability(half("a"), behavior(("-+++", ["a"], [])), 1)
    assert opposite["iou"][0] == 0
    with pytest.raises(ConxpError, match="different vocabularies"):
        metrics.generalizability(CASE, SimpleNamespace(words="wxyz"))


def test_size_against_coverage_and_cumulative_coverage():
    frame = metrics.size_against_coverage(CASE)
    expected = [(1, 2, 0.2, 0.4, 0.6), (2, 2, 0.2, 0.3, 0.4), (3, 1, 0.2, 0.2, 0.2)]
    assert np.allclose(rows(frame, "axp", "size", "explanations", "least", "median", "most"), expected)
    frame = metrics.cumulative_coverage(CASE)
    assert rows(frame, "axp", "k", "share") == [(1, 4 / 8), (2, 7 / 8), (3, 1)]
    assert rows(frame, "cxp", "k", "within") == [(1, 0), (2, 6)]


def test_mixing_behaviours_dilutes_coverage():
    parts = [("first", np.arange(5) < 2), ("second", np.arange(5) >= 2)]
    frame = metrics.mixed_coverage(CASE, parts, top=1)
    assert rows(frame, "axp", "coverage", "best_part", "best_part_coverage") == [(0.6, "first", 1)]


def test_exact_coverage_beats_the_greedy_choice():
    # a covers four images, and greedy takes it first. b and c cover all six.
    case = behavior(*(("++++", list(names), []) for names in ("ab", "ab", "b", "ac", "ac", "c")))
    greedy, exact = (metrics.maximum_coverage(case, 3, exact=exact) for exact in (False, True))
    assert rows(greedy, "axp", "covered", "optimal") == [(4, True), (5, False), (6, True)]
    assert rows(exact, "axp", "covered", "greedy", "optimal") == [(4, 4, True), (6, 5, True), (6, 6, True)]
    assert sorted(exact["explanations"][1].split("; ")) == ["b(+)", "c(+)"]
    assert rows(exact, "cxp", "covered", "optimal") == [(0, True)] * 3


@given(st.integers(0, 10**6), st.sampled_from([0.15, 0.3, 0.5]))
def test_covers_and_their_bounds_agree_with_brute_force(seed, density):
    sets = np.random.default_rng(seed).random((9, 20)) < density
    greedy = greedy_cover(csr_array(sets), 4)
    for k, (plain, exact) in enumerate(zip(greedy, exact_cover(csr_array(sets), greedy, 60), strict=True), 1):
        best = max(sets[list(chosen)].any(0).sum() for chosen in combinations(range(9), k))
        assert plain.covered <= best <= plain.bound and exact.covered == best == exact.bound
        for cover in plain, exact:
            assert len(cover.chosen) <= k and sets[list(cover.chosen)].any(0).sum() == cover.covered


def test_plausibility_follows_the_signs_and_keeps_unknown_words_apart():
    relevant = {"A": True, "b": True, "c": False}
    assert dict(rows(validity(CASE, relevant), "axp", "explanation", "verdict")) == {
        "a(+)": "plausible",
        "a(-)": "implausible",
        "b(+), c(+)": "partly plausible",
        "b(+), c(-)": "plausible",
        "b(+), c(+), d(0)": "partly plausible",
    }
    assert rows(plausibility(CASE, relevant), "axp", "share") == [(0.4,), (0.4,), (0.2,), (0,)]
    assert rows(plausibility(CASE, {"b": True}), "axp", "explanations") == [(0,), (0,), (0,), (5,)]


def test_the_graph_counts_images_not_explanations():
    graph = cooccurrence(CASE)
    assert graph.nodes["a", 1]["images"] == 3 and graph.nodes["b", 1]["images"] == 4
    assert graph.edges[("b", 1), ("c", 1)]["images"] == 3 and graph.edges[("a", 1), ("c", -1)]["images"] == 1
    assert not graph.has_edge(("a", 1), ("d", 0))
    assert list(cooccurrence(CASE, 1)) == [("b", 1)]
