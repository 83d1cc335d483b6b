"""Files of weights as libraries write them. The judge is what was saved."""

import collections
import datetime
import enum
import functools
import json
import logging
import operator
import pickle

import numpy as np
import pytest
import torch
import torchscript
from safetensors.torch import load_file
from torch import nn
from torchvision import models
from toy import WORDS, picture, save_clip

from conxp.data.sources import load_images
from conxp.errors import ConxpError
from conxp.models.clip import load_clip
from conxp.models.embedding import embed
from conxp.models.loading.checkpoints import load_weights, read_checkpoint
from conxp.models.loading.libraries import load_model

BATCH = torch.randn(2, 3, 80, 80, generator=torch.Generator().manual_seed(0))
Split = enum.Enum("Split", "train test")
SAVERS = {
    **{f"protocol {n}": functools.partial(torch.save, pickle_protocol=n) for n in (2, 4, 5)},
    "unzipped": functools.partial(torch.save, _use_new_zipfile_serialization=False),
    "pickle": lambda content, path: path.write_bytes(pickle.dumps(content)),
}
savers = pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)


def small(classes=3):
    layers = {"conv": nn.Conv2d(3, 4, 3), "values": nn.BatchNorm2d(4), "pool": nn.AdaptiveAvgPool2d(1)}
    net = nn.Sequential(collections.OrderedDict(layers, flat=nn.Flatten(), fc=nn.Linear(4, classes)))
    net.register_buffer("derived", torch.arange(3), persistent=False)
    return net.eval()


def loads_as(model, trained, content):
    """The same logits, and each tensor is where the model says that the file has it."""
    logits = [getattr(out, "logits", out) for out in (model.module.eval()(BATCH), trained.eval()(BATCH))]
    assert torch.equal(*logits)
    own = model.module.state_dict()
    assert {key for key in own if key not in model.saved_as and "aux" not in key.lower()} == set()
    for key, keys in model.saved_as.items():
        saved = functools.reduce(operator.getitem, keys, content)
        assert any(
            torch.equal(own[key], part) for part in (saved, *saved.reshape(-1, *saved.shape[1:]).chunk(2))
        )


@savers
def test_tensors_are_read_as_they_were_saved(save, tmp_path):
    whole = torch.randn(4, 6)
    tensors = [whole.T, whole[1:, ::2], whole.half(), whole.bfloat16(), whole > 0, whole[:0], torch.tensor(3)]
    tensors += [nn.Parameter(whole), whole.clone().as_subclass(torch.Tensor)]
    tensors[-1].note = "an attribute"
    save({"tensors": tensors}, tmp_path / "file")
    torch.testing.assert_close(read_checkpoint(tmp_path / "file").content["tensors"], tensors, rtol=0, atol=0)
    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-30])
    with pytest.raises(ConxpError, match="cut short"):
        read_checkpoint(tmp_path / "file")


@savers
def test_whatever_lies_beside_the_weights_is_skipped_and_never_run(save, tmp_path):
    class Calling:
        def __init__(self, function):
            self.function = function

        def __reduce__(self):
            return self.function, (str(tmp_path / "ran"), "w")

    beside = [collections.deque([1], 5), range(3), slice(2), {Split.train: {1}}, frozenset("a"), b"\xff", 1j]
    beside += [functools.partial(max, 1), np.random.default_rng(0), np.random.get_state(), np.str_("")]
    beside += [datetime.timedelta(1), np.zeros(2, "i4,O"), torch.eye(2).to_sparse(), nn.CrossEntropyLoss()]
    beside += [Calling(open), Calling(logging.FileHandler)]
    trained, fresh = small(2), small()
    extras = {"beside": beside, "classes": np.array(["bee", "ant"]), "args": {"lr": np.float64(0.5)}}
    save(extras | {"net": trained.state_dict()}, tmp_path / "net.pt")
    checkpoint = read_checkpoint(tmp_path / "net.pt")
    assert load_weights(fresh, checkpoint, "small").classes == ["bee", "ant"]
    assert torch.equal(fresh(BATCH), trained(BATCH)) and checkpoint.arguments == {"lr": 0.5}
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("export", [torchscript.script, lambda net: torchscript.trace(net, BATCH)])
def test_torchscript_gives_its_tensors_without_being_loaded(export, tmp_path, monkeypatch):
    trained, fresh = small(2), small()
    export(trained).save(tmp_path / "net.pt")
    for loader in "torch.jit._serialization.load", "torch.load", "torch._C.import_ir_module":
        monkeypatch.setattr(loader, None)
    load_weights(fresh, read_checkpoint(tmp_path / "net.pt"), "small")
    assert torch.equal(fresh(BATCH), trained(BATCH))


def replacing(model, name, part):
    setattr(model, name, part(getattr(model, name)))
    return model


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("mnasnet0_5", lambda: models.mnasnet0_5(num_classes=3)),
        ("squeezenet1_1", lambda: models.squeezenet1_1(num_classes=3)),
        ("inception_v3", lambda: models.inception_v3(num_classes=3, aux_logits=False, init_weights=False)),
        ("squeezenet1_1", lambda: replacing(models.squeezenet1_1(), "features", nn.DataParallel)),
        ("mnasnet0_5", lambda: replacing(models.mnasnet0_5(), "classifier", lambda _: nn.Linear(1280, 3))),
        (
            "shufflenet_v2_x0_5",
            lambda: replacing(models.shufflenet_v2_x0_5(), "fc", lambda fc: nn.Sequential(nn.Dropout(), fc)),
        ),
    ],
)
def test_torchvisions_architectures_load_and_remember_the_files_keys(name, build, tmp_path):
    trained = build().cpu()
    content = [{"model": {f"net.{key}": tensor for key, tensor in trained.state_dict().items()}}, 9]
    torch.save(content, tmp_path / "net.pt")
    loads_as(load_model(f"torchvision:{name}", tmp_path / "net.pt"), trained, content)


def test_a_deeper_head_with_other_steps_is_not_taken_for_the_architectures(tmp_path):
    trained = models.mobilenet_v3_small()
    trained.classifier = nn.Sequential(trained.classifier[0], nn.ReLU(), nn.Linear(1024, 3))
    torch.save(trained.state_dict(), tmp_path / "net.pt")
    with pytest.raises(ConxpError, match=r"architecture, such as classifier\.2"):
        load_model("torchvision:mobilenet_v3_small", tmp_path / "net.pt")


@pytest.mark.parametrize(("kind", "options"), [("ViT", {}), ("Dinov2", {"use_swiglu_ffn": True})])
def test_a_hugging_face_model_takes_the_safetensors_that_transformers_saved(kind, options, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 80}
    config = getattr(transformers, f"{kind}Config")(num_labels=3, **sizes, **options)
    trained = transformers.AutoModelForImageClassification.from_config(config)
    trained.save_pretrained(tmp_path / "tuned")
    config.num_labels = 5
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "base")
    file = tmp_path / "tuned" / "model.safetensors"
    loads_as(load_model(f"hf:{tmp_path / 'base'}", file), trained, load_file(file))


@pytest.mark.parametrize("names", [["bee", "ant"], {"1": "ant", "0": "bee"}])
def test_a_model_that_timm_saved_for_the_hub_loads_through_either_library(names, tmp_path):
    import timm

    pytest.importorskip("transformers")
    trained = timm.create_model("test_resnet", num_classes=2)
    timm.models._hub.save_for_hf(trained, tmp_path, {"label_names": names}, safe_serialization=False)
    file = tmp_path / "pytorch_model.bin"
    ours, theirs = load_model(f"timm:local-dir:{tmp_path}"), load_model(f"hf:{tmp_path}", file)
    loads_as(theirs, trained, torch.load(file))
    assert list(ours.classes) == list(theirs.classes) == ["bee", "ant"]
    assert torch.equal(ours.preprocess(picture(0)), theirs.preprocess(picture(0)))


def test_coca_gives_its_own_embeddings(tmp_path, monkeypatch):
    import open_clip

    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    name, config = save_clip(tmp_path), open_clip.get_model_config("coca_ViT-B-32")
    for tower in "vision_cfg", "text_cfg", "multimodal_cfg":
        config[tower] |= {"layers": 1, "width": 64}
    config["vision_cfg"] |= {"image_size": 64}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config | {"embed_dim": 64}}))
    model, _, preprocess = open_clip.create_model_and_transforms(name, load_weights=False)
    (tmp_path / "open_clip_model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "open_clip_pytorch_model.bin")
    clip, pictures = load_clip(name), [picture(0), picture(1)]
    with torch.no_grad():
        images = model.eval().encode_image(torch.stack([*map(preprocess, pictures)]), normalize=False)
        words = model.encode_text(open_clip.get_tokenizer(name)(WORDS))
    np.testing.assert_allclose(embed(load_images(pictures), clip.encoder).vectors, images, atol=1e-5)
    np.testing.assert_allclose(clip.encode_words(WORDS, ["{}"]), words, atol=1e-5)


def test_a_hub_timeout_that_means_never_becomes_one_that_a_socket_takes(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    load_clip(save_clip(tmp_path / "clip"))
    assert 3600 < constants.HF_HUB_ETAG_TIMEOUT < 2**31 / 1000
