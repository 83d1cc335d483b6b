"""A model's map of features, found with no layer named. The judge is a hook on the layer meant."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d
from toy import save_clip
from zoo import BATCH, FORMATS, HEADS, build, exported, opened

from conxp.models.clip import load_clip
from conxp.models.patches import features_and_patches

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
close = lambda ours, theirs: torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)  # noqa: E731


def output_of(model, layer, batch):
    outputs = []
    with (
        model.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[2])),
        torch.no_grad(),
    ):
        model(batch)
    return outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]


def found(model, batch):
    classifier, _, features = opened(model, batch)
    ours, patches = features_and_patches(classifier.encoder.load()[0], batch)
    close(ours, features.float())
    return patches


def test_a_resnet_gives_its_third_stage_in_every_format(tmp_path):
    model, batch = torchvision.models.resnet18(num_classes=3).eval(), torch.randn(3, 3, 112, 144)
    expected = output_of(model, "layer3", batch).movedim(1, 3)
    for given in model, *(exported(model, form, tmp_path, batch[:2]) for form in FORMATS):
        close(found(given, batch), expected)


THIN = {"embed_dim": 24, "depth": 12, "num_heads": 2, "patch_size": 4}


@pytest.mark.parametrize(
    ("name", "options", "size", "layer", "shape"),
    [
        ("resnet50", {"channels": (8, 8, 8, 8)}, (112, 112), "layer3", "map"),
        ("resnet50", {"channels": (8, 8, 8, 8)}, (64, 64), "layer2", "map"),
        ("convnext_atto", {"dims": (8, 8, 8, 8)}, (128, 128), "stages.2", "map"),
        ("vit_tiny_patch16_224", THIN | {"img_size": 32}, (32, 32), "blocks.7", (8, 8)),
        (
            "vit_tiny_patch16_224",
            THIN | {"img_size": (28, 80), "reg_tokens": 4},
            (28, 80),
            "blocks.7",
            (7, 20),
        ),
        ("deit_tiny_distilled_patch16_224", THIN | {"img_size": 32}, (32, 32), "blocks.7", (8, 8)),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "img_size": 112}, (112, 112), "layers.2", "grid"),
    ],
)
def test_the_patches_are_a_blocks_output(name, options, size, layer, shape, tmp_path):
    model, batch = timm.create_model(name, num_classes=3, **options).eval(), torch.randn(3, 3, *size)
    own = output_of(model, layer, batch)
    own = own if isinstance(shape, str) else own[:, model.num_prefix_tokens :].unflatten(1, shape)
    own = own if shape == "map" else own.movedim(3, 1)
    expected = adaptive_avg_pool2d(own, [min(16, side) for side in own.shape[2:]]).movedim(1, 3)
    close(found(model, batch), expected)
    if name.startswith("deit"):
        close(found(exported(model, "onnx", tmp_path, batch[:1]), batch), expected)


@pytest.mark.parametrize("kind", HEADS)
def test_each_image_passes_once_and_with_no_gradient(kind):
    model, seen = build(kind), []
    first = opened(model)[0].encoder.load()[0]
    body = next(part for name, part in model.named_modules() if name.endswith("body"))
    expected = body(batch := BATCH.repeat(3, 1, 1, 1)).movedim(1, 3)
    body.register_forward_hook(lambda *call: seen.append(len(call[2])))
    features, patches = features_and_patches(first, batch)
    assert sum(seen) == len(features) == len(batch) and not features.requires_grad
    close(patches, expected)


def test_clips_tower_gives_patches_and_a_flat_model_none(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    tower = load_clip(save_clip(tmp_path / "clip")).encoder.load()[0]
    features, patches = features_and_patches(tower, BATCH)
    close(features, tower(BATCH))
    close(patches.flatten(1, 2), output_of(tower, "transformer.resblocks.0", BATCH)[:, 1:])
    assert found(nn.Sequential(nn.Flatten(), nn.Linear(768, 49), nn.ReLU(), nn.Linear(49, 3)), BATCH) is None


def test_tokens_out_of_order_are_no_patches():
    model = timm.create_model("hiera_tiny_224", img_size=(64, 64), embed_dim=8, stages=(1, 1, 1, 1))
    assert found(model.eval(), torch.randn(3, 3, 64, 64)) is None
