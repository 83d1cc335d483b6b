"""Writing a new head. The judge is a fresh copy of the architecture, or the written file's own library."""

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn
from zoo import (
    BATCH,
    HEADS,
    NO_ONNX,
    assert_same_answers,
    build,
    exported,
    linear,
    logits_of,
    opened,
    run_file,
)

from conxp import ConxpError
from conxp.models.classifier import Classifier
from conxp.models.writing import with_head, write_model

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
FIXED_FORMS = {"clipped": "ReLU", "cosine": "normalises", "spectral": "normalises", "mirrored": "shares"}


def new_head(count, features):
    generator = torch.Generator().manual_seed(1)
    weight = (
        torch.randn(count, features.shape[1] + 1, generator=generator).double() / features.shape[1] ** 0.5
    )
    return weight[:, 1:], weight[:, 0], features @ weight[:, 1:].T + weight[:, 0]


@pytest.mark.parametrize("kind", [k for k in HEADS if k not in FIXED_FORMS])
def test_the_architecture_computes_the_new_head(kind):
    classifier, head, features = opened(model := build(kind))
    weight, bias, expected = new_head(head.out_features, features)
    state, fresh = with_head(classifier, weight, bias), build(kind)
    torch.testing.assert_close(model.state_dict(), fresh.state_dict(), rtol=0, atol=0)
    changed = {key for key, value in fresh.state_dict().items() if not value.equal(state[key])}
    assert not any(part in key for key in changed for part in ("body", "neck", "lora_", "running"))
    fresh.load_state_dict(state, strict=True)
    assert_same_answers(logits_of(fresh(BATCH)), expected)


@pytest.mark.parametrize("kind", FIXED_FORMS)
def test_a_head_that_the_architecture_cannot_compute_is_refused(kind):
    classifier, _, features = opened(build(kind))
    with pytest.raises(ConxpError, match=FIXED_FORMS[kind]):
        with_head(classifier, *new_head(3, features)[:2])


def test_a_layer_without_a_bias_takes_none():
    classifier, _, features = opened(linear(nn.Linear(6, 3, bias=False)))
    weight, bias, _ = new_head(3, features)
    assert with_head(classifier, weight, 0 * bias + 2)["fc.weight"].equal(weight.float())
    for head, message in ((weight, bias), "has no bias"), ((weight[:2], bias[:2]), r"shape \[3, 6\]"):
        with pytest.raises(ConxpError, match=message):
            with_head(classifier, *head)


@pytest.mark.parametrize(
    ("form", "kind"),
    [("onnx", kind) for kind in HEADS if kind not in NO_ONNX]
    + [("script", "averaged"), ("script", "pruned"), ("program", "temperature")],
)
def test_an_exported_model_is_written_in_its_own_format(form, kind, tmp_path):
    classifier, head, features = opened(path := exported(build(kind), form, tmp_path))
    weight, bias, expected = new_head(head.out_features, features)
    write_model(classifier, weight, bias, fixed := path.with_stem("fixed"))
    assert_same_answers(run_file(fixed), expected)
    _, head, features = opened(fixed)
    assert_same_answers(head(features), expected)
    if form == "onnx":
        pytest.importorskip("onnx").checker.check_model(fixed, full_check=True)


def test_the_last_layer_of_a_deeper_head_is_the_one_written():
    def deep():
        return linear(nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 3)))

    classifier, head, features = opened(deep(), layer="fc.0")
    weight, bias, expected = new_head(3, head[:-1](features))
    (fresh := deep()).load_state_dict(with_head(classifier, weight, bias))
    assert_same_answers(logits_of(fresh(BATCH)), expected)


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize(
    ("name", "classes", "options"),
    [
        ("test_resnet", 7, {}),
        ("test_resnet", 0, {}),
        ("test_convnext", 0, {}),
        ("deit_tiny_distilled_patch16_224", 7, {"img_size": 32, "depth": 1}),
        ("dla46_c", 7, {}),
    ],
)
def test_a_probe_gives_the_architecture_with_its_last_layer_resized(name, classes, options, count):
    batch = torch.randn(4, 3, 32, 32)
    classifier, _, features = opened(
        timm.create_model(name, num_classes=classes, **options), batch, probe=True
    )
    weight, bias, expected = new_head(count, features)
    fresh = timm.create_model(name, num_classes=count, **options).eval()
    fresh.load_state_dict(with_head(classifier, weight, bias))
    assert_same_answers(fresh(batch).double(), expected)


@pytest.mark.parametrize(("form", "backbone"), [("script", False), ("onnx", False), ("onnx", True)])
def test_a_probe_on_an_exported_model(form, backbone, tmp_path):
    path = exported(linear(nn.Identity() if backbone else None).eval(), form, tmp_path)
    classifier, _, features = opened(path, probe=True)
    weight, bias, expected = new_head(5, features)
    write_model(classifier, weight, bias, path.with_stem("fixed"))
    assert_same_answers(run_file(path.with_stem("fixed")), expected)


def test_the_keys_are_those_of_the_users_checkpoint(tmp_path):
    def wrapped():
        net = timm.create_model("test_resnet")
        net.fc = nn.Sequential(nn.Dropout(), nn.Linear(net.num_features, 3))
        return nn.ModuleDict({"net": net, "loss": nn.CrossEntropyLoss(torch.ones(3))}).eval()

    torch.save({"epoch": 3, "state_dict": wrapped().state_dict()}, path := tmp_path / "best.pt")
    classifier, _, features = opened("timm:test_resnet", weights=path)
    weight, bias, expected = new_head(3, features)
    for name, read in ("fixed.safetensors", load_file), ("fixed.pt", torch.load):
        write_model(classifier, weight, bias, tmp_path / name)
        (fresh := wrapped()).load_state_dict(read(tmp_path / name))
        assert_same_answers(fresh.net(BATCH).double(), expected)
    torch.save({"state_dict": wrapped().state_dict()}, path)
    with pytest.raises(ConxpError, match="has changed"):
        with_head(classifier, weight, bias)


def test_no_file_is_ever_replaced(tmp_path):
    head = torch.eye(2), torch.zeros(2)
    write_model(Classifier("zero-shot", "CLIP"), *head, path := tmp_path / "classes.safetensors")
    for name, message in (path, "exists already"), (tmp_path / "classes.onnx", "must end in .safetensors"):
        with pytest.raises(ConxpError, match=message):
            write_model(Classifier("zero-shot", "CLIP"), 2 * head[0], head[1], name)
    assert [*tmp_path.iterdir()] == [path] and load_file(path)["weight"].equal(head[0])
