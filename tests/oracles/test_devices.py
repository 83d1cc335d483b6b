"""What the caller has set in torch, and the device, change no vector."""

from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from toy import WORDS, save_clip, save_images

import conxp
from conxp.cli import main
from conxp.data.sources import load_images
from conxp.models.clip import load_clip
from conxp.models.embedding import embed
from conxp.models.encoders import evaluating
from conxp.oracles.devices import encoding_device, find_device

CPU = torch.device("cpu")
NEWER = ["backends", *(f"backends.{at}" for at in ("cudnn.conv", "cuda.matmul", "mkldnn.matmul"))]
newer_torch = pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")


def precisions():
    return [attrgetter(f"{owner}.fp32_precision")(torch) for owner in NEWER]


@pytest.fixture
def lowered():
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")


def test_a_callers_autocast_and_precision_reach_no_cache(tmp_path, monkeypatch, request):
    name, images = save_clip(tmp_path / "clip"), load_images(save_images(tmp_path / "images"))

    def vectors(cache):
        monkeypatch.setenv("CONXP_CACHE", str(tmp_path / cache))
        clip = load_clip(name)
        return np.concatenate([embed(images, clip.encoder).vectors, clip.encode_words(WORDS, ["a {}"])])

    expected = vectors("first")
    request.getfixturevalue("lowered")
    with torch.autocast("cpu"):
        assert np.array_equal(vectors("second"), expected)
        assert torch.is_autocast_enabled("cpu") and torch.get_float32_matmul_precision() == "medium"


@newer_torch
@pytest.mark.parametrize("value", ["tf32", "ieee"])
@pytest.mark.parametrize("owner", NEWER)
def test_the_newer_precision_settings_are_overruled_and_restored(owner, value):
    backend, usual = attrgetter(owner)(torch), precisions()
    backend.fp32_precision = value
    try:
        before = precisions()
        with evaluating(nn.ReLU(), CPU):
            assert set(precisions()) == {"ieee"}
        assert precisions() == before
    finally:
        backend.fp32_precision = usual[NEWER.index(owner)]


def test_the_first_thread_to_finish_restores_nothing_under_the_second(lowered):
    def settings():
        return torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()

    def second():
        with evaluating(nn.ReLU(), CPU):
            begun.set()
            finished.wait()
            return settings()

    begun, finished = Event(), Event()
    with ThreadPoolExecutor(1) as pool:
        with evaluating(nn.ReLU(), CPU):
            seen = pool.submit(second)
            begun.wait()
        finished.set()
    assert (seen.result(), settings()) == ((False, "highest"), (True, "medium"))


def test_threads_that_share_a_layer_never_run_it_in_training_mode():
    def second():
        with evaluating(nn.Sequential(shared), CPU):
            begun.set()
            finished.wait()
            return shared.training

    shared, begun, finished = nn.Dropout(), Event(), Event()
    with ThreadPoolExecutor(1) as pool:
        with evaluating(shared, CPU):
            seen = pool.submit(second)
            begun.wait(0.2)  # its chance to come in too soon
        finished.set()
    assert (seen.result(), shared.training) == (False, True)


def test_linear_layers_give_torchs_answer_however_their_tensors_lie():
    torch.manual_seed(0)
    numbers = torch.randn(12, 12)
    for batch in numbers[:3, :8], numbers.T[:6, :8].unflatten(0, (2, 3)):
        for weight in numbers[:4, :8].clone(), numbers.T[:8:2, :8]:
            for bias in None, numbers[0, 1:5], numbers[:4, 0], numbers[0, :1], numbers[:3, :4].clone():
                expected = nn.functional.linear(batch, weight, bias)
                with evaluating(nn.ReLU(), CPU):
                    torch.testing.assert_close(nn.functional.linear(batch, weight, bias), expected)


def test_a_device_without_float64_encodes_and_leaves_the_oracles_to_the_cpu():
    class Apple(TorchFunctionMode):
        """With `meta` playing the part of `mps`."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            if kwargs.get("dtype") == torch.float64 and str(kwargs.get("device")) == "meta":
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            return None if func is torch.Tensor.cpu and args[0].is_meta else func(*args, **kwargs)

    with pytest.raises(conxp.ConxpError, match="not available"):
        find_device("meta")
    with Apple():
        assert encoding_device("meta").type == "meta"
        assert conxp.head_oracles(np.eye(3), np.eye(3), nn.Linear(3, 2), device="meta").device == CPU


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
    ],
)
def test_running_out_of_memory_anywhere_ends_a_command_with_advice(error, monkeypatch, capsys):
    monkeypatch.setattr("conxp.jobs.explain.explain_model", Mock(side_effect=error))
    with pytest.raises(SystemExit, match="1"):
        main(["explain", "images", "--single-label"])
    assert "CUDA_VISIBLE_DEVICES" in capsys.readouterr().err
