"""Brute force straight from the definitions, and small oracles to try it on."""

from itertools import product

import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import conxp


def every_mask(n):
    """Row m keeps the concepts that are bits of m."""
    return np.array([row[::-1] for row in product([False, True], repeat=n)], bool).reshape(1 << n, n)


def minimal_sets(holds):
    """Of the rows of `every_mask` for which something monotone holds, the minimal ones, as tuples."""
    concepts = range(len(holds).bit_length() - 1)
    return {
        tuple(j for j in concepts if m >> j & 1)
        for m in np.flatnonzero(holds)
        if not any(m >> j & 1 and holds[m ^ 1 << j] for j in concepts)
    }


def brute_force(oracle):
    """All AXps and all CXps, as sets of tuples."""
    flips, sets = np.flatnonzero(~oracle(~every_mask(oracle.n))), np.arange(1 << oracle.n)[:, None]
    return minimal_sets((sets & flips != 0).all(1)), minimal_sets((sets & flips == flips).any(1))


def listed(result):
    axps, cxps = [e.concepts for e in result.axps], [e.concepts for e in result.cxps]
    assert len(set(axps)) == len(axps) and len(set(cxps)) == len(cxps)
    return set(axps), set(cxps)


def linear_head(weight, bias):
    head = torch.nn.Linear(*np.shape(weight)[::-1], dtype=torch.float64)
    head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return head.requires_grad_(False)


def relu_head(d, hidden, classes, seed):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(d, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, classes, bias=False)
    return torch.nn.Sequential(*layers).double().requires_grad_(False)


def table_oracle(answers):
    n = len(answers).bit_length() - 1
    return conxp.FunctionOracle(lambda masks: answers[masks @ (1 << np.arange(n))], n)


@st.composite
def linear_families(draw, most=8, images=1, scale=1.0):
    """Small whole numbers over `scale`, so that ties and zero weights are common."""
    n, classes = draw(st.integers(1, most)), draw(st.integers(2, 5))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    span = draw(st.sampled_from([1, 3, 20]))
    weight = rng.integers(-span, span + 1, (classes, n)) / scale
    bias = draw(arrays(float, classes, elements=st.integers(-2, 2))) / scale
    embeddings = rng.integers(-2, 4, (images, n)).astype(float)
    return conxp.head_oracles(embeddings, np.eye(n), linear_head(weight, bias))


@st.composite
def monotone_oracles(draw, most=7):
    n = draw(st.integers(0, most))
    terms = np.array(draw(st.lists(st.integers(0, (1 << n) - 1), max_size=6)), int)
    return table_oracle((np.arange(1 << n)[:, None] & terms == terms).any(1))


@st.composite
def truth_tables(draw, most=7):
    n = draw(st.integers(0, most))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    answers = rng.random(1 << n) < draw(st.sampled_from([0.0, 0.5, 0.8, 0.95, 1.0]))
    answers[-1] |= draw(st.integers(0, 9)) > 0
    return table_oracle(answers)


@st.composite
def relu_families(draw, most=7, images=1):
    n, seed = draw(st.integers(1, most)), draw(st.integers(0, 10**6))
    rng = np.random.default_rng(seed)
    return conxp.head_oracles(
        3 * rng.normal(size=(images, n)), rng.normal(size=(n, n)), relu_head(n, 6, 3, seed)
    )


def first(families):
    return families.map(lambda family: family[0])


any_oracles = st.one_of(monotone_oracles(), first(linear_families()), first(relu_families()), truth_tables())
