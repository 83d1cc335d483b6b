"""A model is built and fed as it was in training. The judge is its own library."""

import argparse
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from toy import save_clip

from conxp.errors import ConxpError
from conxp.models.clip import load_clip
from conxp.models.loading.libraries import load_model
from conxp.models.loading.preprocessing import overridden
from conxp.models.loading.processors import from_hugging_face

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 131, 3), np.uint8))


@pytest.mark.parametrize(
    ("name", "arguments", "built"),
    [
        ("test_resnet", {"img_size": 40, "mean": [0.2], "std": [0.3], "gp": "max"}, {"global_pool": "max"}),
        ("test_resnet", {"input_size": [1, 32, 48], "mean": [0.2], "std": [0.3]}, {"in_chans": 1}),
        ("test_resnet", {"crop_pct": 0.7, "model_kwargs": {"act_layer": "gelu"}}, {"act_layer": "gelu"}),
        ("test_vit", {"img_size": 32, "interpolation": "nearest", "crop_mode": "squash"}, {"img_size": 32}),
        ("resnet10t.c3_in1k", {"img_size": None, "mean": None, "interpolation": ""}, {}),
        ("resnet18.tv_in1k", {}, {}),
    ],
)
def test_a_checkpoint_of_timms_trainer_is_built_and_fed_as_its_args_say(name, arguments, built, tmp_path):
    import timm

    trained = timm.create_model(name, num_classes=3, **built).eval()
    saved = {"arch": name, "args": argparse.Namespace(model=name, **arguments)}
    torch.save(saved | {"state_dict": trained.state_dict()}, tmp_path / "best.pth.tar")
    steps = timm.data.create_transform(**timm.data.resolve_data_config(arguments, model=trained))
    batch = steps(PICTURE.convert("L" if "in_chans" in built else "RGB"))[None]
    model = load_model(f"timm:{name.partition('.')[0]}", tmp_path / "best.pth.tar")
    assert torch.equal(model.preprocess(PICTURE)[None], batch)
    assert torch.equal(model.module.eval()(batch), trained(batch))
    with pytest.raises(ConxpError, match=f"Give --model timm:{name}"):
        load_model("timm:resnet34", tmp_path / "best.pth.tar")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"val_resize_size": 80, "val_crop_size": 64, "interpolation": "bicubic"}, "80% at 64×64 (bicubic)"),
        (
            {"input_size": 96, "mean": [127.5] * 3, "std": [51] * 3},
            "96×96 (bilinear), mean 0.5/0.5/0.5, std 0.2/",
        ),
        ({"mean": 0.0, "std": 0.05, "input_size": 512}, "224×224 (bilinear), mean 0.485"),
        ({"mean": 0.0, "std": 0.05, "input_size": 64, "crop_pct": 1.0}, "64×64 (bilinear), mean 0.485"),
        ({"mean": "imagenet", "interpolation": "random"}, "224×224 (bilinear), mean 0.485"),
    ],
)
def test_the_args_of_other_scripts_count_too(arguments, said, tmp_path):
    from torchvision.models import shufflenet_v2_x0_5

    torch.save({"model": shufflenet_v2_x0_5().state_dict(), "args": arguments}, tmp_path / "best.pt")
    assert said in repr(load_model("torchvision:shufflenet_v2_x0_5", tmp_path / "best.pt").preprocess)


def edge(side):
    return {"size": {"shortest_edge": side}}


@pytest.mark.parametrize(
    ("kind", "options", "override", "changed", "said"),
    [
        (
            "MobileViT",
            edge(288) | {"resample": 3},
            "size=128",
            edge(144) | {"crop_size": 128},
            "88.9% at 256×256 (bicubic), as BGR",
        ),
        ("ConvNext", edge(384), "mean=0.1", {"image_mean": [0.1] * 3}, "the whole picture at 384×384"),
        ("ConvNext", edge(384), "size=64", edge(64), "the whole picture at 384×384"),
        ("ConvNext", edge(224), "size=384", edge(384), "the central 87.5% at 224×224"),
        ("Levit", {}, "interpolation=bilinear", {"resample": 2}, "the central 87.5% at 224×224"),
        ("EfficientNet", {}, "mean=0.1", {"image_mean": [0.1] * 3}, "std 0.25/0.25/0.25"),
    ],
)
def test_an_override_keeps_a_processors_other_steps(kind, options, override, changed, said):
    processor = getattr(pytest.importorskip("transformers"), f"{kind}ImageProcessor")
    own = from_hugging_face(processor(**options))
    expected = processor(**options | changed)(PICTURE, return_tensors="pt")["pixel_values"][0]
    torch.testing.assert_close(overridden(own, override)(PICTURE), expected)
    assert said in repr(own)


def test_a_new_crop_keeps_the_order_of_channels_and_a_processor_that_pads_is_code():
    transformers = pytest.importorskip("transformers")
    flipping = overridden(
        from_hugging_face(transformers.MobileViTImageProcessor(resample=3)), "size=32,crop=none"
    )
    expected = transforms.ToTensor()(PICTURE.resize((32, 32), Image.Resampling.BICUBIC)).flip(0)
    torch.testing.assert_close(flipping(PICTURE), expected)
    padding = from_hugging_face(transformers.DonutImageProcessor(size={"height": 64, "width": 48}))
    with pytest.raises(ConxpError, match="cannot be changed in part"):
        overridden(padding, "size=32")


def test_a_clip_file_gets_the_activation_and_preprocessing_of_the_weights_it_began_from(
    tmp_path, monkeypatch
):
    import open_clip

    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    save_clip(tmp_path)
    file, config = tmp_path / "open_clip_model.safetensors", tmp_path / "open_clip_config.json"
    own = {"mean": (0, 0, 0), "std": (1, 1, 1), "interpolation": "bilinear", "resize_mode": "squash"}
    published = {"Mixed": {"quick": {"quick_gelu": True}, "own": own}, "Quick": {"a": {"quick_gelu": True}}}
    for architecture, tags in (published | {"Alike": {"a": own, "b": own}}).items():
        monkeypatch.setitem(
            open_clip.factory._MODEL_CONFIGS, architecture, json.loads(config.read_text())["model_cfg"]
        )
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, architecture, tags)

    for name in "Mixed", "Quick", "Alike.c":
        with pytest.raises(ConxpError, match=r"QuickGELU.*\.TAG/.*scratch"):
            load_clip(f"{name}/{file}")
    steps = {"force_preprocess_cfg": own}
    for name, options in ("Mixed.quick", {"force_quick_gelu": True}), ("Mixed.own", steps), ("Alike", steps):
        tower, preprocess = load_clip(f"{name}/{file}").encoder.load()
        model = open_clip.create_model("Mixed", str(file), **options).eval()
        config = open_clip.transform.PreprocessCfg(**model.visual.preprocess_cfg)
        batch = open_clip.transform.image_transform_v2(config, is_train=False)(PICTURE)[None]
        assert torch.equal(tower(preprocess(PICTURE)[None]), model.encode_image(batch))
    assert (
        load_clip(f"Quick.scratch/{file}").image_fingerprint
        == load_clip(f"local-dir:{tmp_path}").image_fingerprint
    )
