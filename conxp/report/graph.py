"""Which concepts turn up together in a behaviour's short explanations."""

from __future__ import annotations

from dataclasses import dataclass

import networkx as nx
import numpy as np

from conxp.behaviors.histograms import SIGN_MARKS
from conxp.behaviors.tally import Explained
from conxp.engine import masks
from conxp.engine.results import KINDS

SHORTEST = 3
"""Of each kind, for each image. Long explanations join every concept to every other."""
NODES, EDGES = 10, 18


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


@dataclass(frozen=True)
class Node:
    word: str
    sign: int
    images: int
    x: float
    y: float
    weight: float
    """Its images, relative to the largest node's."""


@dataclass(frozen=True)
class Edge:
    ends: tuple[Node, Node]
    images: int
    weight: float


def lay_out(graph: nx.Graph) -> tuple[list[Node], list[Edge]]:
    """On the unit circle, with the concepts that go together side by side."""
    if not graph.number_of_edges():
        return [], []
    groups = nx.community.greedy_modularity_communities(graph, weight="images")
    sizes = dict(graph.nodes(data="images"))
    order = [name for group in groups for name in sorted(group, key=lambda name: (-sizes[name], name))]
    # Half a step of rotation keeps nodes off the top and the bottom, where labels would collide.
    places = nx.shell_layout(order, [order], rotate=np.pi / len(order) - np.pi / 2)
    nodes = {}
    for name in order:
        (word, sign), (x, y) = name, places[name].tolist()
        nodes[name] = Node(word, sign, sizes[name], x, y, sizes[name] / max(sizes.values()))
    heaviest = sorted(graph.edges(data="images"), key=lambda edge: -edge[2])[:EDGES]
    return list(nodes.values()), [Edge((nodes[a], nodes[b]), n, n / heaviest[0][2]) for a, b, n in heaviest]
