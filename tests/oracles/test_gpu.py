"""A GPU must give the CPU's explanations. `make gpu` runs these and the GPU benchmark."""

import numpy as np
import pytest
import torch
from toy import WORDS, save_clip, save_images
from truth import linear_head, listed, relu_head

import conxp
from conxp.data.sources import load_images
from conxp.models.clip import load_clip
from conxp.models.embedding import embed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = "cuda"


def on_both(n, head, eraser):
    rng = np.random.default_rng(0)
    embeddings, concepts = rng.normal(size=(200, 24)), rng.normal(size=(n, 24))
    concepts /= np.linalg.norm(concepts, axis=1, keepdims=True)
    model = relu_head(24, 16, 4, 0) if head == "relu" else linear_head(rng.normal(size=(4, 24)), np.zeros(4))
    return [
        conxp.head_oracles(embeddings[:8], concepts, model, eraser, embeddings, device=device)
        for device in ("cpu", GPU)
    ]


@pytest.mark.parametrize("eraser", ["ortho", "splice", "leace"])
@pytest.mark.parametrize("head", ["linear", "relu"])
def test_logits_and_proved_explanations_equal_the_cpus(head, eraser):
    cpu, gpu = on_both(12, head, eraser)
    assert gpu.device.type == GPU
    masks, rows = np.random.default_rng(1).random((64, 12)) < 0.5, np.arange(64) % 8
    np.testing.assert_allclose(gpu.logits(rows, masks), cpu.logits(rows, masks), atol=1e-7)
    assert conxp.explain_all(gpu, "xpsatenum", limit=10) == conxp.explain_all(cpu, "xpsatenum", limit=10)


@pytest.mark.parametrize("eraser", ["ortho", "leace"])
def test_the_general_engine_and_its_saturation_equal_the_cpus(eraser):
    cpu, gpu = (
        conxp.explain_all(family, "xpsatenum", limit=10, assume_monotone=True)
        for family in on_both(20, "relu", eraser)
    )
    assert list(map(listed, gpu)) == list(map(listed, cpu))


def test_embeddings_equal_the_cpus(tmp_path, monkeypatch):
    encoder, images = (
        load_clip(save_clip(tmp_path / "clip")).encoder,
        load_images(save_images(tmp_path / "images")),
    )
    vectors = []
    for index, device in enumerate(("cpu", GPU)):
        monkeypatch.setenv("CONXP_CACHE", str(tmp_path / f"cache{index}"))
        vectors.append(embed(images, encoder, device=device).vectors)
    np.testing.assert_allclose(*vectors, atol=1e-4 * np.abs(vectors[0]).max())


def test_a_head_too_wide_for_one_batch_halves_it():
    width = torch.cuda.mem_get_info()[0] // (8 * 2000)  # so about 2,000 masks fill the memory

    def wide(x):
        return x[:, :2] + x.new_zeros(len(x), width)[:, :2]

    embeddings, concepts = np.random.default_rng(0).normal(size=(1, 14)), np.tri(14)
    cramped = conxp.head_oracles(embeddings, concepts, wide, device=GPU)
    masks = np.random.default_rng(1).random((10_000, 14)) < 0.5
    assert (cramped[0](masks) == conxp.head_oracles(embeddings, concepts, lambda x: x[:, :2])[0](masks)).all()
    assert cramped.batch_size < 2500


@pytest.mark.parametrize("eraser", ["ortho", "splice", "leace"])
def test_a_whole_run_equals_the_cpus_and_verifies(tmp_path, monkeypatch, eraser):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))  # so both explain the same embeddings
    inputs = save_clip(tmp_path / "clip"), save_images(tmp_path / "images", 20)
    options = {"templates": ["a {}"], "concepts": WORDS, "eraser": eraser}
    cpu, gpu = (conxp.explain_model(*inputs, device=device, **options) for device in ("cpu", GPU))
    assert [run.oracles(run.behaviors[0]).device.type for run in (cpu, gpu)] == ["cpu", GPU]
    assert [b.results for b in gpu.behaviors] == [b.results for b in cpu.behaviors]
    assert not any(checked.false for checked in conxp.verify_run(gpu))
