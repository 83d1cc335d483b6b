"""Which concepts turn up together in a behaviour's short explanations."""

import networkx as nx
import numpy as np

from conxp.behaviors.histograms import SIGN_MARKS, Explained
from conxp.engine import masks
from conxp.engine.results import KINDS

SHORTEST = 3
"""Of each kind, for each image. Long explanations join every concept to every other."""


def cooccurrence(behavior: Explained, most: int | None = None) -> nx.Graph:
    """A node for each of the `most` commonest signed concepts. A node's `images` have it in one of their
    shortest explanations, and an edge's have both ends in the same one.
    """
    n, found = len(behavior.words), [r.of(kind).bits[:SHORTEST] for r in behavior.results for kind in KINDS]
    owners = np.repeat(np.arange(len(found)) // len(KINDS), [len(bits) for bits in found])
    members, signs = masks.unpack(np.concatenate(found), n), behavior.signs[owners]
    signed = np.hstack([members & (signs == sign) for sign in SIGN_MARKS])
    names = [(word, sign) for sign in SIGN_MARKS for word in behavior.words]
    graph, starts = nx.Graph(), np.flatnonzero(np.diff(owners, prepend=-1))

    def images(columns: np.ndarray) -> list[int]:
        return np.logical_or.reduceat(columns, starts).sum(0).tolist()

    counts = images(signed)
    nodes = sorted(np.flatnonzero(counts).tolist(), key=lambda node: -counts[node])[:most]
    graph.add_nodes_from((names[node], {"images": counts[node]}) for node in nodes)
    for place, node in enumerate(nodes):
        together = images(signed[:, nodes[:place]] & signed[:, [node]])
        edges = [(names[other], names[node], count) for other, count in zip(nodes, together, strict=False)]
        graph.add_weighted_edges_from((edge for edge in edges if edge[2]), "images")
    return graph
