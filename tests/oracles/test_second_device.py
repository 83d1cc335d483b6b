"""The code that a GPU would run, on a pretended device that refuses to mix with the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from elsewhere import DEVICE, second_device
from toy import WORDS, save_clip, save_images
from truth import linear_head, relu_head

import conxp
from conxp.engine import lockstep


def family(device, n, head, eraser, images=4):
    rng = np.random.default_rng(0)
    embeddings, concepts = rng.normal(size=(200, 24)), rng.normal(size=(n, 24))
    concepts /= np.linalg.norm(concepts, axis=1, keepdims=True)
    model = relu_head(24, 16, 4, 0) if head == "relu" else linear_head(rng.normal(size=(4, 24)), np.zeros(4))
    return conxp.head_oracles(embeddings[:images], concepts, model, eraser, embeddings, device=device)


def test_the_device_refuses_what_cuda_would():
    with second_device() as device:
        here, there = torch.arange(3), torch.arange(3).to(DEVICE)
        assert (there[here] + here[1]).tolist() == [1, 2, 3] and device.transfers == 3
        for mistake in lambda: here + there, lambda: here[there], lambda: there.gather(0, here), there.numpy:
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


@pytest.mark.parametrize("eraser", ["ortho", "splice", "leace"])
@pytest.mark.parametrize(
    ("head", "n", "options"),
    [("linear", 8, {}), ("linear", 18, {}), ("relu", 18, {}), ("relu", 8, {"assume_monotone": True})],
)
def test_explanations_equal_the_cpus(head, eraser, n, options):
    def explained(device):
        oracles = family(device, n, head, eraser, 2)
        assert oracles.device == torch.device(device)
        return conxp.explain_all(oracles, "xpsatenum", limit=3, **options)

    expected = explained("cpu")
    with second_device():
        assert explained(DEVICE) == expected


@pytest.mark.parametrize("eraser", ["ortho", "leace"])
@pytest.mark.parametrize("options", [{}, {"strategy": "minimal"}])
def test_transfers_do_not_grow_with_the_images(eraser, options, monkeypatch):
    monkeypatch.setattr(lockstep, "BATCH_SECONDS", 1e6)
    transfers = []
    with second_device() as device:
        for copies in 1, 20:
            oracles = family(DEVICE, 20, "relu", eraser).take(np.tile(np.arange(4), copies))
            device.transfers = 0
            conxp.explain_all(oracles, limit=3, assume_monotone=True, **options)
            transfers.append(device.transfers)
    assert 0 < transfers[1] < 1.5 * transfers[0]


@pytest.mark.parametrize("eraser", ["presence", "ortho"])
def test_a_whole_run_equals_the_cpus_and_verifies(tmp_path, monkeypatch, eraser):
    def explained(device):
        monkeypatch.setenv("CONXP_CACHE", str(tmp_path / device))
        return conxp.explain_model(*inputs, device=device, templates=["a {}"], concepts=WORDS, eraser=eraser)

    inputs = save_clip(tmp_path / "clip"), save_images(tmp_path / "images", 20)
    expected = explained("cpu")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which knows no meta device
    with second_device():
        run = explained(DEVICE.type)
        assert run.oracles(run.behaviors[0]).device == DEVICE
        assert not any(checked.false for checked in conxp.verify_run(run))
    assert [b.results for b in run.behaviors] == [b.results for b in expected.behaviors]
