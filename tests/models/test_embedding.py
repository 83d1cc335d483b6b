import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from toy import picture, save_clip, save_images

from conxp import ConxpError, explain_model
from conxp.data import cache
from conxp.data.sources import load_images
from conxp.models.clip import load_clip
from conxp.models.embedding import embed
from conxp.models.encoders import Encoder


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").rglob("*.safetensors"))


@pytest.fixture
def folder(tmp_path):
    return save_images(tmp_path / "images")


def to_tensor(image):
    return torch.tensor(np.array(image)) / 255


def network(activation=nn.ReLU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(16 * 24 * 3, 5), nn.Dropout(), activation())


def directly(images, module, preprocess=to_tensor):
    with torch.no_grad():
        return module.eval()(
            torch.stack([preprocess(images.open(row)) for row in range(len(images))])
        ).numpy()


def unloadable(encoder):
    return replace(encoder, load=lambda: pytest.fail("the model was loaded"), at_hand=False)


def test_equals_the_model_and_needs_it_only_once(folder):
    images, module = load_images(folder), network()
    encoder = Encoder.of(module, to_tensor, "net")
    first = embed(images, encoder, batch_size=5).vectors
    assert module.training
    np.testing.assert_allclose(first, directly(images, module), atol=1e-5)
    assert np.array_equal(
        embed(load_images(folder.rename(folder.with_name("moved"))), unloadable(encoder))[1], first
    )


def test_no_change_reuses_stale_entries(folder):
    embed(load_images(folder), Encoder.of(network(), to_tensor, "net"))
    picture(99).save(folder / "red/00.png")
    tuned = network()
    tuned[1].bias.data += 1
    hooked = network()
    hooked.register_forward_hook(lambda layer, inputs, output: 2 * output)
    cases = [(module, to_tensor) for module in (network(), tuned, network(nn.Tanh), hooked)]
    for module, preprocess in [*cases, (network(), lambda image: 1 - to_tensor(image))]:
        images, vectors = embed(load_images(folder), Encoder.of(module, preprocess, "net"))
        np.testing.assert_allclose(vectors, directly(images, module, preprocess), atol=1e-5)


def test_a_file_that_changes_during_a_run_is_not_cached_as_it_was(folder):
    images, encoder = load_images(folder), Encoder.of(network(), to_tensor, "net")
    original = (folder / "red/00.png").read_bytes()
    picture(5).save(folder / "red/00.png")
    assert list(embed(images, encoder).images.skipped) == ["red/00.png"]
    (folder / "red/00.png").write_bytes(original)
    np.testing.assert_allclose(embed(images, encoder).vectors, directly(images, network()), atol=1e-5)


def test_unreadable_files_never_shift_the_labels(folder):
    encoder = Encoder.of(network(), to_tensor, "net")
    clean = embed(load_images(folder), encoder)
    (folder / "BlueSky/0-cut.png").write_bytes((folder / "red/00.png").read_bytes()[:70])
    (folder / "green_field/empty.jpg").touch()
    for shard in cache.cache_folder().rglob("*.safetensors"):
        shard.unlink()
    for attempt in encoder, unloadable(encoder):
        images, vectors = embed(load_images(folder), attempt)
        assert sorted(images.skipped) == ["BlueSky/0-cut.png", "green_field/empty.jpg"]
        assert np.array_equal(images.labels, clean.images.labels)
        np.testing.assert_allclose(vectors, clean.vectors, atol=1e-6)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-600] + b"\x55" + b[-599:], lambda b: b""])
def test_a_damaged_entry_is_recomputed(folder, shards, damage):
    images, encoder = load_images(folder), Encoder.of(network(), to_tensor, "net")
    expected = embed(images, encoder).vectors
    shards()[0].write_bytes(damage(shards()[0].read_bytes()))
    assert np.array_equal(embed(images, encoder).vectors, expected)
    assert np.array_equal(embed(images, unloadable(encoder)).vectors, expected)


def test_an_interrupted_run_continues(folder):
    images, module, seen = load_images(folder), network(), []

    def count(layer, inputs):
        seen.append(len(inputs[0]))
        if len(seen) == 3:
            raise KeyboardInterrupt

    module.register_forward_pre_hook(count)
    encoder = Encoder.of(module, to_tensor, "net")
    with pytest.raises(KeyboardInterrupt):
        embed(images, encoder, batch_size=4)
    np.testing.assert_allclose(embed(images, encoder).vectors, directly(images, network()), atol=1e-5)
    assert seen == [4, 4, 4, 1, 4]


def test_a_full_disk_leaves_nothing_half_written(folder, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ConxpError, match="No space left"):
        embed(load_images(folder), Encoder.of(network(), to_tensor, "net"))
    assert not [path for path in cache.cache_folder().rglob("*") if path.is_file()]


def test_runs_share_a_cache(folder, monkeypatch):
    monkeypatch.setattr(cache, "SECONDS_PER_SHARD", 0)
    images, encoders = load_images(folder), [Encoder.of(network(), to_tensor, "net") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda i: embed(images, encoders[i], batch_size=i + 1), range(3)))
    for result in *results, embed(images, unloadable(encoders[0])):
        np.testing.assert_allclose(result.vectors, directly(images, network()), atol=1e-5)


def test_nan_features_are_refused_and_not_cached(folder, shards):
    module = network()
    module[1].bias.data[0] = torch.nan
    with pytest.raises(ConxpError, match="NaN"):
        embed(load_images(folder), Encoder.of(module, to_tensor, "net"))
    assert not shards()


def test_clip_equals_open_clip_even_after_its_weights_change(folder, tmp_path):
    import open_clip

    words, templates = ["fur", "a very long and winding road"], ["a {}", "{} at night, in {}"]
    for seed in 0, 1:
        name = save_clip(tmp_path / "clip", seed, custom_text=bool(seed))
        model, _, preprocess = open_clip.create_model_and_transforms(name)
        images, vectors = embed(load_images(folder), load_clip(name).encoder)
        np.testing.assert_allclose(vectors, directly(images, model.visual, preprocess), atol=1e-5)
        with torch.no_grad():
            captions = [open_clip.tokenize([t.replace("{}", word) for t in templates]) for word in words]
            expected = [model.encode_text(tokens, normalize=True).mean(0) for tokens in captions]
        np.testing.assert_allclose(
            load_clip(name).encode_words(words, templates), np.stack(expected), atol=1e-5
        )


@pytest.mark.parametrize(
    "name, damage, cause",
    [
        ("text_projection", lambda weight: weight * np.nan, "NaN for text"),
        ("logit_scale", lambda weight: weight * np.nan, "logit scale"),
        ("visual.proj", lambda weight: weight * 0, "gives zeros"),
        ("visual.proj", lambda weight: weight[:9], "fit the architecture"),
    ],
)
def test_clip_with_weights_that_make_no_sense(folder, tmp_path, name, damage, cause):
    clip, path = save_clip(tmp_path / "clip"), tmp_path / "clip/open_clip_model.safetensors"
    weights = load(path.read_bytes())
    path.write_bytes(save(weights | {name: damage(weights[name])}))
    with pytest.raises(ConxpError, match=cause):
        explain_model(clip, folder)


def test_clip_that_cannot_load(monkeypatch):
    import open_clip

    for name, cause in ("ViT-B-32", "with its weights"), ("Vit/x", "no model"), ("ViT-B-32/laion", "laion2b"):
        with pytest.raises(ConxpError, match=cause):
            load_clip(name)

    def offline(*arguments, **options):
        raise FileNotFoundError("Failed to download")

    monkeypatch.setattr(open_clip, "create_model_and_transforms", offline)
    with pytest.raises(ConxpError, match="needs a network"):
        load_clip("ViT-B-16/laion400m_e32")


def test_running_out_of_memory_halves_the_batch_once_and_for_all(tmp_path, monkeypatch):
    sizes = []

    def cramped(module, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 5:
            raise torch.OutOfMemoryError

    def pixels(picture):
        return torch.tensor(np.array(picture)).float()

    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    module, images = torch.nn.Flatten(), load_images(save_images(tmp_path / "many", 22))
    module.register_forward_pre_hook(cramped)
    vectors = embed(images, Encoder.of(module, pixels, "pixels")).vectors
    assert [size for size in sizes if size > 5] == [32, 16, 8]
    assert np.array_equal(vectors, [pixels(images.open(row)).flatten() for row in range(len(images))])


def test_a_clip_overwritten_in_place_is_noticed_where_ctime_is_the_time_of_creation(tmp_path, monkeypatch):
    def as_on_windows(path, **options):
        real = os.stat(path, **options)
        return os.stat_result(real, {"st_mtime_ns": real.st_mtime_ns, "st_ctime_ns": 0})

    monkeypatch.setattr("pathlib.Path.stat", as_on_windows)
    assert len({load_clip(save_clip(tmp_path / "clip", seed)).image_fingerprint for seed in (0, 1)}) == 2
