"""SpLiCE against scikit-learn and the lasso's optimality conditions; LEACE against concept_erasure."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from conxp.errors import ConxpError
from conxp.oracles import lasso
from conxp.oracles.arguments import head_oracles
from conxp.oracles.leace import Leace
from conxp.oracles.splice import Splice
from conxp.oracles.subset_solve import solve_by_lapack, solve_subsets


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def unit(vectors):
    return torch.nn.functional.normalize(vectors, dim=-1)


def correlated(rows, d, seed=0):
    return normal(rows, d, seed=seed) @ normal(d, d, seed=99) + 3


on_large_problems = pytest.mark.parametrize(
    "problem", ["made-150", "cifar10-clip", "eurosat-resnet18"], indirect=True
)


def sample_of(problem):
    embeddings = problem.embeddings[:: len(problem.embeddings) // 500][:500]
    return torch.tensor(embeddings), torch.tensor(problem.concepts)


def assert_optimal(concepts, points, weights, penalty):
    gain = (points - weights @ concepts) @ concepts.T - penalty / 2
    assert weights.min() >= 0
    assert gain.max() < 1e-9
    assert (gain * (weights > 0)).abs().max() < 1e-9


def refitted(train, labels, embedding):
    with mock.patch("torch.jit.script", lambda function: function, create=True):  # which torch has withdrawn
        from concept_erasure import LeaceEraser

    return LeaceEraser.fit(train, labels, svd_tol=1e-10)(embedding)


@on_large_problems
def test_splice_agrees_with_scikit_learn(problem):
    embeddings, concepts = sample_of(problem)
    embeddings = embeddings[::25]
    model = Lasso(0.01 / (2 * 512), positive=True, fit_intercept=False, tol=1e-12, max_iter=100_000)
    expected = torch.tensor(model.fit(concepts.T, unit(embeddings).T).coef_) * embeddings.norm(dim=1)[:, None]
    torch.testing.assert_close(Splice(concepts).amounts(embeddings), expected, rtol=0, atol=1e-9)


@given(st.integers(1, 60), st.integers(1, 12), st.sampled_from([1e-4, 0.01, 0.5]), st.integers(0, 999))
def test_lasso_is_optimal_with_duplicate_zero_and_surplus_concepts(n, d, penalty, seed):
    concepts = unit(normal(n, d, seed=seed))
    concepts = torch.cat([concepts, concepts[:2], 0 * concepts[:1], concepts[:3].mean(0, keepdim=True)])
    points = unit(normal(8, d, seed=seed + 1))
    assert_optimal(concepts, points, lasso.nonnegative_lasso(concepts, points, penalty), penalty)


def test_splice_takes_ten_thousand_concepts():
    concepts, points = unit(normal(10_000, 64)), unit(normal(11, 64, seed=1))
    assert_optimal(concepts, points, Splice(concepts).amounts(points), 0.01)


def test_splice_subtracts_scaled_terms_and_keeps_the_residual():
    concepts, center = torch.eye(3, dtype=torch.float64)[:2], torch.ones(3, dtype=torch.float64)
    embeddings = center + torch.tensor([[6.0, -8.0, 0.0]] * 3 + [[0.0, 0.0, 0.0]])
    masks = torch.tensor([[True, True], [False, True], [True, False], [False, False]])
    term = 10 * (0.6 - 0.005)
    expected = embeddings.clone()
    expected[1, 0] -= term
    torch.testing.assert_close(Splice(concepts, center).erase(embeddings, masks), expected)
    without_residual = Splice(concepts, center, residual=False).erase(embeddings, masks) - center
    torch.testing.assert_close(without_residual[:, 0], torch.tensor([term, 0, term, 0]).double())
    assert not without_residual[:, 1:].any()


def test_splice_gives_each_image_the_same_weights_in_any_batch():
    eraser, embeddings = Splice(unit(normal(40, 16))), normal(30, 16, seed=1)
    torch.testing.assert_close(eraser.amounts(embeddings)[7:9], eraser.amounts(embeddings[7:9]))
    assert torch.equal(eraser.amounts(embeddings), eraser.amounts(embeddings))


@pytest.mark.parametrize("share", [0.02, 0.5, 0.97, 1])
@on_large_problems
def test_leace_agrees_with_concept_erasure(problem, share):
    train, concepts = sample_of(problem)
    erased = normal(len(concepts)).argsort() < share * len(concepts)
    embeddings = train[:20] + train[20:40]
    ours = Leace(concepts, train).erase(embeddings, ~erased.expand(20, -1))
    assert (ours - refitted(train, train @ concepts[erased].T, embeddings)).abs().max() < 1e-8


@pytest.mark.parametrize(("images", "binary"), [(200, False), (15, False), (200, True)])
def test_leace_agrees_on_a_mixed_batch_of_masks(images, binary):
    train, concepts, embeddings = correlated(images, 24), normal(11, 24, seed=1), correlated(60, 24, seed=2)
    labels = train @ concepts.T
    labels = (labels > labels.median(0).values).double() if binary else labels
    masks = normal(60, 11, seed=3).argsort(1) >= torch.arange(60)[:, None] % 12
    ours = Leace(concepts, train, labels=labels if binary else None).erase(embeddings, masks)
    for embedding, mask, found in zip(embeddings, masks, ours, strict=True):
        if mask.all():
            assert torch.equal(found, embedding)
        else:
            assert (found - refitted(train, labels[:, ~mask], embedding)).abs().max() < 1e-8


@pytest.mark.parametrize(("n", "images", "targets"), [(1, 5, 3), (2, 5, 3), (7, 9, 3), (7, 2, 12)])
def test_leace_shares_each_solve_between_images(n, images, targets):
    eraser = Leace(normal(n, 12), correlated(50, 12))
    amounts, targets = eraser.amounts(correlated(images, 12, seed=1)), normal(n, targets, seed=2)
    erased = (torch.arange(2**n)[:, None] >> torch.arange(n) & 1).bool()
    one_by_one = torch.stack([eraser.edits(row.expand(2**n, n), erased, targets) for row in amounts])
    torch.testing.assert_close(eraser.shared_edits(amounts, erased, targets), one_by_one.mT)


@pytest.mark.parametrize("solve", [solve_subsets, solve_by_lapack])
@pytest.mark.parametrize(("n", "width", "shared"), [(9, 4, False), (9, 4, True), (130, 64, False)])
def test_subsets_are_solved_as_one_at_a_time(solve, n, width, shared):
    matrix, vectors = torch.cov(normal(n, 3 * n)), normal(1 if shared else 301, 2, n, seed=1)
    members = normal(301, n, seed=2).argsort(1) < torch.arange(301)[:, None] % (width + 1)
    solved = solve(torch.block_diag(matrix, torch.eye(width)), vectors, members, width)
    assert not (solved * ~members[:, None]).any()
    torch.testing.assert_close(solved @ matrix * members[:, None], vectors * members[:, None])


@pytest.mark.parametrize("seed", range(12))
def test_leace_leaves_no_covariance_even_on_isotropic_samples(seed):
    train, concepts = normal(300, 2, seed=seed), normal(2, 2, seed=100)
    edited = Leace(concepts, train).erase(train, torch.tensor([False, True]).expand(300, 2))
    assert ((edited - edited.mean(0)).T @ (train @ concepts[0])).abs().max() < 1e-9


def test_empty_batches_give_empty_answers():
    concepts, nothing = normal(3, 8), normal(0, 8)
    for eraser in (Splice(concepts), Leace(concepts, correlated(20, 8))):
        assert eraser.erase(nothing, torch.ones(0, 3, dtype=torch.bool)).shape == (0, 8)


def test_leace_names_what_it_cannot_use():
    concepts, train = normal(4, 8), correlated(30, 8)
    with pytest.raises(ConxpError, match="4 images for 4 concepts"):
        Leace(concepts, train[:4])
    with pytest.raises(ConxpError, match="'e' is constant or a combination"):
        Leace(torch.cat([concepts, concepts[:1] - concepts[2:3]]), train, words="abcde")
    with pytest.raises(ConxpError, match="'b' is constant or a combination"):
        head_oracles(train, concepts[[0, 0]], torch.nn.Linear(8, 2), "leace", words="ab")
    with pytest.raises(ConxpError, match="concept 0 is constant"):
        Leace(concepts, torch.ones(30, 8))
    with pytest.raises(ConxpError, match="rows of 8 features"):
        Leace(concepts, train[:, :5])
    with pytest.raises(ConxpError, match="NaN"):
        Leace(concepts, train * torch.nan)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_erasers_give_the_same_answers_on_cuda():
    concepts, train = unit(normal(20, 32)), correlated(200, 32)
    masks = normal(200, 20, seed=1).argsort(1) >= torch.arange(200)[:, None] % 21
    for eraser in (Splice(concepts), Leace(concepts, train)):
        on_gpu = eraser.to(torch.device("cuda")).erase(train.cuda(), masks.cuda())
        torch.testing.assert_close(on_gpu.cpu(), eraser.erase(train, masks))


BATCHED_LU = """
import torch, conxp
from conxp.oracles.leace import Leace

torch.manual_seed(0)
concepts, train = torch.randn(400, 420).double(), torch.randn(900, 420).double()
conxp.explain_all(conxp.head_oracles(train[:2], concepts[:4], torch.nn.Linear(420, 3), "leace", train))
systems = torch.randn(8, 200, 200).double()
torch.testing.assert_close(torch.linalg.inv(systems) @ systems, torch.eye(200).double().expand(8, -1, -1))

eraser, halves = Leace(concepts, train), torch.rand(8, 400) < 0.5
alone = torch.cat([eraser.erase(train[:1], mask[None]) for mask in halves])
torch.set_num_threads(2)
torch.testing.assert_close(eraser.erase(train[:1].expand(8, -1), halves), alone)
"""


def test_wide_solves_neither_suffer_from_set_num_threads_nor_inflict_it():
    """After that call, torch's batched LU hangs or fails with MKL, from about 150 rows."""
    env = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}  # threads that spin crawl on a busy machine
    subprocess.run([sys.executable, "-c", BATCHED_LU], check=True, env=env, timeout=3600)  # only for a hang
